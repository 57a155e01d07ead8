/* A model compiled by forno $version, for $targets. Link with -l$prefix.
 *
 * A model is one state: weights, optimiser state, random streams and scratch memory. A program may hold many. Each is
 * for one thread at a time, and different ones may run at once.
 */

#ifndef FORNO_${prefix}_H
#define FORNO_${prefix}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${prefix}_model ${prefix}_model;

/* What every function that returns an int returns. After an error the model's variables are as they were. */
enum {
    ${PREFIX}_OK = 0,
    ${PREFIX}_ERROR_ARGUMENT = 1, /* a NULL pointer, a negative count or an unknown name */
    ${PREFIX}_ERROR_SHAPE = 2,    /* sizes that the function or the variable does not take */
    ${PREFIX}_ERROR_INDEX = 3,    /* an index, a label or another value out of range */
    ${PREFIX}_ERROR_CAPACITY = 4, /* too little room for an output */
    ${PREFIX}_ERROR_FILE = 5,     /* weights that cannot be read or written, or that do not fit */
    ${PREFIX}_ERROR_MEMORY = 6,   /* no room in the machine, its container or the buffer, or a call beyond largest_batch */
    ${PREFIX}_ERROR_CPU = 7,      /* the library holds no code that this CPU runs */
    ${PREFIX}_ERROR_LOSS = 8      /* a training step whose loss is NaN or infinite */
};

$creation
/* The message of the model's last error. It lasts until the next one. */
const char *${prefix}_error(const ${prefix}_model *model);

/* Set every variable from a safetensors file in memory, or write one of ${PREFIX}_FILE_BYTES there. */
#define ${PREFIX}_FILE_BYTES $file_bytes
int ${prefix}_load_bytes(${prefix}_model *model, const void *bytes, size_t size);
int ${prefix}_save_bytes(${prefix}_model *model, void *bytes, size_t capacity);

/* Copy one variable, in C order. `bytes` must be its exact size. The variables are:
$variables */
int ${prefix}_get_variable(${prefix}_model *model, const char *name, void *values, size_t bytes);
int ${prefix}_set_variable(${prefix}_model *model, const char *name, const void *values, size_t bytes);

/* Start a new sequence: give the streaming state, as marked above, the values that it had when the model was built. */
int ${prefix}_reset_streaming(${prefix}_model *model);

/* Restart the model's random streams. Loading weights always restores the streams that were saved with them. */
int ${prefix}_seed(${prefix}_model *model, uint64_t seed);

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
