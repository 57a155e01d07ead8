/* A model compiled by forno $version, for $targets. Link with -l$prefix.
 *
 *     ${prefix}_model *model;
 *     if (${prefix}_create(&model, "weights.safetensors", 0, 0)) puts(${prefix}_error(model));
 *     ...
 *     ${prefix}_free(model);
 *
 * A model is one state: weights, optimiser state, random streams and scratch memory. A process may hold many. Each is
 * for one thread at a time, and different ones may run at once.
 */

#ifndef FORNO_${prefix}_H
#define FORNO_${prefix}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${prefix}_model ${prefix}_model;

/* What every function that returns an int returns. After an error the model's variables are as they were. */
enum {
    ${PREFIX}_OK = 0,
    ${PREFIX}_ERROR_ARGUMENT = 1, /* a NULL pointer or a negative count */
    ${PREFIX}_ERROR_SHAPE = 2,    /* sizes that the function does not take */
    ${PREFIX}_ERROR_INDEX = 3,    /* an index or a label out of range */
    ${PREFIX}_ERROR_CAPACITY = 4, /* too little room for an output */
    ${PREFIX}_ERROR_FILE = 5,     /* a file that cannot be read or written, or that does not fit */
    ${PREFIX}_ERROR_MEMORY = 6,   /* no room in the machine or its container, or a call beyond largest_batch */
    ${PREFIX}_ERROR_CPU = 7       /* the library holds no code that this CPU runs */
};

/* Make a model from a file of weights. Even if that fails, *model is set: ask it for the error, then free it.
 *
 * threads: 0 stands for FORNO_NUM_THREADS, or else the CPUs that the process may use, at most OMP_NUM_THREADS.
 * largest_batch: with 0, scratch memory grows as calls need it. Otherwise it is reserved now, for calls in which no
 * free dimension is larger, nor any integer that a size follows, and never grows. Then, with one thread, the model's own
 * functions (at the end of this file) never allocate, lock or make a system call.
 */
int ${prefix}_create(${prefix}_model **model, const char *weights, int threads, int64_t largest_batch);

/* NULL is allowed. */
void ${prefix}_free(${prefix}_model *model);

/* The message of the model's last error. It lasts until the next one. */
const char *${prefix}_error(const ${prefix}_model *model);

/* Set every variable from a safetensors file, or write them all to one. A failed save leaves the old file whole. */
int ${prefix}_load(${prefix}_model *model, const char *path);
int ${prefix}_save(${prefix}_model *model, const char *path);

/* Restart the model's random streams. Without that, a process's first model continues from the state in its file, and
 * each later model and each forked child draws numbers of its own. Loading a file always restores its streams.
 */
int ${prefix}_seed(${prefix}_model *model, uint64_t seed);

/* The target whose code runs on this CPU, or NULL. FORNO_CPU can name another. */
const char *${prefix}_target(void);

/* The model's functions take the sizes of the free dimensions (n, n2...), then the inputs, then the outputs.
 *
 * Arrays are in C order, and no output may overlap an input. An array output comes with its capacity, in elements, and
 * an array for its shape, which may be NULL. The shape is filled in even if the capacity is too small, and nothing runs
 * in that case: so a call with capacity 0 asks for a size that is shown as ? here. Booleans are 0 or 1.
 */

$functions
#ifdef __cplusplus
}
#endif

#endif
