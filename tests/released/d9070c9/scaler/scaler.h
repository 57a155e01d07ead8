/* A model compiled by forno 0.1.0, for baseline. Link with -lscaler.
 *
 *     scaler_model *model;
 *     if (scaler_create(&model, "weights.safetensors", 0, 0)) puts(scaler_error(model));
 *     ...
 *     scaler_free(model);
 *
 * A model is one state: weights, optimiser state, random streams and scratch memory. A process may hold many. Each is
 * for one thread at a time, and different ones may run at once.
 */

#ifndef FORNO_scaler_H
#define FORNO_scaler_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct scaler_model scaler_model;

/* What every function that returns an int returns. After an error the model's variables are as they were. */
enum {
    SCALER_OK = 0,
    SCALER_ERROR_ARGUMENT = 1, /* a NULL pointer or a negative count */
    SCALER_ERROR_SHAPE = 2,    /* extents that the function does not take */
    SCALER_ERROR_INDEX = 3,    /* an index or a label out of range */
    SCALER_ERROR_CAPACITY = 4, /* too little room for an output */
    SCALER_ERROR_FILE = 5,     /* a file that cannot be read or written, or that does not fit */
    SCALER_ERROR_MEMORY = 6,   /* no room in the machine or its container, or a call beyond largest_batch */
    SCALER_ERROR_CPU = 7       /* the library holds no code that this CPU runs */
};

/* Make a model from a file of weights. Even if that fails, *model is set: ask it for the error, then free it.
 *
 * threads: 0 stands for FORNO_NUM_THREADS, or else all the CPUs that the process may use.
 * largest_batch: with 0, scratch memory grows as calls need it. Otherwise it is reserved now, for calls in which no
 * free extent is larger, and never grows. Then, with one thread, the model's own functions (at the end of this file)
 * never allocate, lock or make a system call.
 */
int scaler_create(scaler_model **model, const char *weights, int threads, int64_t largest_batch);

/* NULL is allowed. */
void scaler_free(scaler_model *model);

/* The message of the model's last error. It lasts until the next one. */
const char *scaler_error(const scaler_model *model);

/* Set every variable from a safetensors file, or write them all to one. A failed save leaves the old file whole. */
int scaler_load(scaler_model *model, const char *path);
int scaler_save(scaler_model *model, const char *path);

/* Restart the model's random streams. Until then they go on from the state in its file. */
int scaler_seed(scaler_model *model, uint64_t seed);

/* The target whose code runs on this CPU, or NULL. FORNO_CPU can name another. */
const char *scaler_target(void);

/* The model's functions take the free extents (n, n2...), then the inputs, then the outputs.
 *
 * Arrays are in C order, and no output may overlap an input. An array output comes with its capacity, in elements, and
 * a place for its shape, which may be NULL. The shape is filled in even if the capacity is too small, and nothing runs
 * in that case: so a call with capacity 0 asks for an extent that is shown as ? here. Booleans are 0 or 1.
 */

/* The function 'scale'.
 *   x_in: float32 of shape [3]
 *   output_out: float32 of shape [3]
 */
int scaler_scale(
    scaler_model *model,
    const float *x_in,
    float *output_out, int64_t output_capacity, int64_t *output_shape);

/* The function 'grow', which updates the model.
 */
int scaler_grow(
    scaler_model *model);

#ifdef __cplusplus
}
#endif

#endif
