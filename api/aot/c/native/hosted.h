/* Make a model from a file of weights, on disk or in memory. If the library was built with --embed-weights, NULL stands
 * for those. Even if it fails, *model is set: ask it for the error, then free it.
 *
 *     ${prefix}_model *model;
 *     if (${prefix}_create(&model, "weights.safetensors", 0, 0)) puts(${prefix}_error(model));
 *     ...
 *     ${prefix}_free(model);
 *
 * threads: 0 stands for FORNO_NUM_THREADS, or else the CPUs that the process may use, at most OMP_NUM_THREADS.
 * largest_batch: with 0, scratch memory grows as calls need it. Otherwise it is reserved now, for calls in which no
 * free dimension is larger, nor any integer that a size follows, and never grows. Then, with one thread, the model's own
 * functions (at the end of this file) never allocate, lock or make a system call.
 *
 * A process's first model continues the random streams of its weights. Unless they are seeded, each later model and each
 * forked child draws numbers of its own.
 */
int ${prefix}_create(${prefix}_model **model, const char *weights, int threads, int64_t largest_batch);
int ${prefix}_create_from_bytes(${prefix}_model **model, const void *weights, size_t size, int threads, int64_t largest_batch);

/* NULL is allowed. */
void ${prefix}_free(${prefix}_model *model);

/* Set every variable from a safetensors file, or write them all to one. A failed save leaves the old file whole. */
int ${prefix}_load(${prefix}_model *model, const char *path);
int ${prefix}_save(${prefix}_model *model, const char *path);

/* The target whose code runs on this CPU, or NULL. FORNO_CPU can name another. */
const char *${prefix}_target(void);
