/* Makes a large call of the library of test_limits.py, in the container that the working folder describes. */

#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>

#include "hungry.h"

enum { ROWS = 10000 };

FILE *fopen(const char *path, const char *mode) {
    return fopen64(path + (!strncmp(path, "/proc/", 6) || !strncmp(path, "/sys/", 5)), mode);
}

int main(int count, char **words) {
    static float x[ROWS], total, calls;
    hungry_model *model;
    int status = hungry_create(&model, words[count - 1], 1, 0), is_made = !status;
    if (is_made) status = hungry_scratch(model, ROWS, x, &total);
    if (status == HUNGRY_ERROR_MEMORY) printf("%s", hungry_error(model));
    return is_made && (hungry_scratch(model, 9, x, &total) || hungry_counted(model, &calls) || calls != 1 + !status);
}
