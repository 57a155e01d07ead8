/* Uses the libraries of test_c_interface.py. Each failed check prints its line. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "noisy.h"
#include "other.h"

#define CHECK(condition) ((condition) ? 0 : (printf("line %d: %s\n", __LINE__, #condition), failures++))
#define SAYS(model, text) (strstr(noisy_error(model), text) != NULL)

enum { ROWS = 300, WIDTH = 512 };

static int failures, allocations;
static const char *weights;
static int32_t rows[ROWS];
static float looked[ROWS * WIDTH];

/* Every allocation of the process comes through here. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
int posix_memalign(void **memory, size_t alignment, size_t size) {
    return allocations++, !(*memory = __libc_memalign(alignment, size));
}

static noisy_model *created(int threads, int64_t largest_batch) {
    noisy_model *model;
    CHECK(noisy_create(&model, weights, threads, largest_batch) == NOISY_OK);
    return model;
}

static float first_weight(noisy_model *model) {
    float row[WIDTH];
    CHECK(noisy_look(model, 1, (int32_t[]){0}, row, WIDTH, NULL) == NOISY_OK);
    return row[0];
}

static void errors(void) {
    noisy_model *model;
    int64_t shape[2];
    float total;
    CHECK(noisy_create(&model, "missing.safetensors", 1, 0) == NOISY_ERROR_FILE && SAYS(model, "cannot read missing"));
    CHECK(noisy_step(model, 1, rows, 1, &total) == NOISY_ERROR_ARGUMENT);
    noisy_free(model);
    noisy_free(NULL);

    model = created(1, 0);
    CHECK(noisy_step(model, 2, (int32_t[]){0, 4}, 1, &total) == NOISY_ERROR_INDEX && SAYS(model, "index 4 is out of"));
    CHECK(noisy_step(model, -1, rows, 1, &total) == NOISY_ERROR_SHAPE && SAYS(model, "but got (-1,)"));
    CHECK(noisy_step(model, 1, NULL, 1, &total) == NOISY_ERROR_ARGUMENT && SAYS(model, "input 1 is NULL"));
    CHECK(noisy_step(model, 1, rows, 1, NULL) == NOISY_ERROR_CAPACITY);
    CHECK(noisy_look(model, 3, rows, looked, 3 * WIDTH - 1, shape) == NOISY_ERROR_CAPACITY);
    CHECK(shape[0] == 3 && shape[1] == WIDTH && looked[0] == 0);
    CHECK(noisy_look(model, 0, NULL, NULL, 0, shape) == NOISY_OK && shape[0] == 0);
    CHECK(noisy_save(model, "no/such/folder") == NOISY_ERROR_FILE);
    CHECK(first_weight(model) == 1);
    noisy_free(model);
}

static void saves_follow_links_and_keep_permissions(void) {
    noisy_model *model = created(1, 0);
    struct stat facts;
    CHECK(!close(creat("private", 0600)) && !symlink("private", "link") && noisy_save(model, "link") == NOISY_OK);
    CHECK(!lstat("private", &facts) && facts.st_size > 0 && (facts.st_mode & 0777) == 0600);
    CHECK(!lstat("link", &facts) && S_ISLNK(facts.st_mode));
    CHECK(!mkdir("runs", 0700) && !symlink("first", "runs/next") && !symlink("runs/next", "latest"));
    CHECK(noisy_save(model, "latest") == NOISY_OK && !lstat("runs/first", &facts) && S_ISREG(facts.st_mode));
    noisy_free(model);
}

static void denormals_count_as_zero_inside_only(void) {
    noisy_model *model = created(1, 0);
    volatile double tiny = 1e-310;
    double kept;
    int64_t count;
    CHECK(noisy_positive(model, 1, (double[]){tiny}, &kept, 1, &count) == NOISY_OK && count == 0 && tiny > 0);
    noisy_free(model);
}

static void sizes_that_depend_on_data(void) {
    noisy_model *model = created(1, 0);
    double kept[3];
    int64_t count;
    CHECK(noisy_positive(model, 4, (double[]){1, -2, 3, 0}, NULL, 0, &count) == NOISY_ERROR_CAPACITY && count == 2);
    CHECK(noisy_positive(model, 4, (double[]){1, -2, 3, 0}, kept, 3, NULL) == NOISY_OK && kept[0] == 1 && kept[1] == 3);
    noisy_free(model);
}

static void *walk(void *model) {
    float total;
    for (int step = 0; step < 50; step++) CHECK(noisy_step(model, ROWS, rows, 0.5f, &total) == NOISY_OK);
    return NULL;
}

static float after_a_step(noisy_model *model) {
    float total;
    CHECK(noisy_step(model, 1, rows, 1, &total) == NOISY_OK);
    return first_weight(model);
}

static void unseeded_states_and_children_draw_their_own_noise(void) {
    noisy_model *one = created(1, 0), *other = created(1, 0);
    CHECK(after_a_step(one) != after_a_step(other));
    CHECK(noisy_load(one, weights) == NOISY_OK && noisy_load(other, weights) == NOISY_OK);
    float in_parent = after_a_step(one);
    int status;
    if (!fork()) _exit(after_a_step(other) == in_parent);
    CHECK(wait(&status) > 0 && status == 0 && after_a_step(other) == in_parent);
    noisy_free(one), noisy_free(other);
}

static void states_and_models_live_apart(void) {
    noisy_model *states[4];
    pthread_t threads[3];
    for (int each = 0; each < 4; each++) CHECK(noisy_seed(states[each] = created(2, 0), each ? 7 : 8) == NOISY_OK);
    for (int each = 0; each < 3; each++) pthread_create(&threads[each], NULL, walk, states[each]);
    for (int each = 0; each < 3; each++) pthread_join(threads[each], NULL);
    CHECK(first_weight(states[1]) == first_weight(states[2]) && first_weight(states[0]) != first_weight(states[1]));
    CHECK(first_weight(states[3]) == 1);
    CHECK(noisy_save(states[1], "walked.safetensors") == NOISY_OK);

    int status;
    if (!fork()) _exit((walk(states[3]), first_weight(states[3]) != first_weight(states[1])));
    CHECK(wait(&status) > 0 && status == 0);

    other_model *other;
    float scaled[3];
    CHECK(other_create(&other, "other/weights.safetensors", 0, 0) == OTHER_OK && other_grow(other) == OTHER_OK);
    CHECK(other_scale(other, (float[]){1, 1, 2}, scaled, 3, NULL) == OTHER_OK && scaled[0] == 1 && scaled[2] == 6);
}

/* In strict mode, the kernel kills a process for any system call but read, write and exit. */
static int real_time(void) {
    noisy_model *model = created(1, ROWS - 100), *small = created(1, 1);
    double values[ROWS] = {1, 2}, kept[ROWS];
    float total;
    int before = allocations, status = 0;
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) return 77;
    for (int count = 0; count <= ROWS - 100; count++) {
        status |= noisy_step(model, count, rows, 1, &total) | noisy_look(model, count, rows, looked, ROWS * WIDTH, NULL);
        status |= noisy_positive(model, count, values, kept, ROWS, NULL);
    }
    status |= noisy_step(model, 1, (int32_t[]){9}, 1, &total) != NOISY_ERROR_INDEX;
    status |= noisy_step(small, ROWS, rows, 1, &total) != NOISY_ERROR_MEMORY;
    return syscall(SYS_exit, status ? 1 : !before || allocations != before ? 2 : 0);
}

/* Load each file into a model, and print the outcome and then the first weight. */
static void load_each(char **paths) {
    for (; *paths; paths++) {
        noisy_model *model = created(1, 0);
        const char *outcome = noisy_load(model, *paths) ? noisy_error(model) : "loaded";
        printf("%s|%g\n", outcome, first_weight(model));
        noisy_free(model);
    }
}

int main(int count, char **words) {
    weights = "noisy/weights.safetensors";
    for (int row = 0; row < ROWS; row++) rows[row] = row % 4;
    if (count > 1 && !strcmp(words[1], "real-time")) return real_time();
    if (count > 1) return load_each(words + 1), failures;
    errors();
    saves_follow_links_and_keep_permissions();
    denormals_count_as_zero_inside_only();
    sizes_that_depend_on_data();
    unseeded_states_and_children_draw_their_own_noise();
    states_and_models_live_apart();
    return failures;
}
