/* `loader WEIGHTS FILE...` loads each file and saves it again as FILE.by-c. It prints each error, ended by a zero. */

#include <stdio.h>

#include "PACKAGE.h"

int main(int count, char **words) {
    PACKAGE_model *model;
    if (PACKAGE_create(&model, words[1], 1, 0)) return puts(PACKAGE_error(model)), 1;
    for (int number = 2; number < count; number++) {
        char copy[4096];
        snprintf(copy, sizeof copy, "%s.by-c", words[number]);
        int failed = PACKAGE_load(model, words[number]) || PACKAGE_save(model, copy);
        printf("%s%c", failed ? PACKAGE_error(model) : "", 0);
    }
    PACKAGE_free(model);
    return 0;
}
