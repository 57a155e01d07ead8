/* The functions of a library that has an operating system: models on the heap, threads, and weight files. */

int64_t forno_parallel(int64_t); /* only programs call it, and with its real arguments */

const char *API(target)(void) {
    int target = choose_target();
    return target < 0 ? NULL : TARGETS[target];
}

static int load_file(Model *model, const char *path) {
    uint64_t size;
    FILE *file = open_for_reading(path, &size);
    if (!file) return fail(model, ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
    char *content = allocate(size);
    int status = content ? load_content(model, path, content, fread(content, 1, size, file))
                         : fail(model, ERROR_MEMORY, "there is no memory to read %s", path);
    fclose(file);
    free_aligned(content);
    return status;
}

static int save_file(Model *model, const char *path) {
    char *content = allocate(FILE_BYTES);
    if (!content) return fail(model, ERROR_MEMORY, "there is no memory to write %s", path);
    int status = API(save_bytes)(model, content, FILE_BYTES);
    if (write_atomically(path, content, FILE_BYTES))
        status = fail(model, ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
    free_aligned(content);
    return status;
}

static int use_file(Model *model, const char *path, int (*action)(Model *, const char *)) {
    if (!is_usable(model)) return ERROR_ARGUMENT;
    return path ? action(model, path) : fail(model, ERROR_ARGUMENT, "the path is NULL");
}

int API(load)(Model *model, const char *path) { return use_file(model, path, load_file); }
int API(save)(Model *model, const char *path) { return use_file(model, path, save_file); }

/* The weights come from `path`, or from `bytes`, or else from the library. */
static int create(Model **made, const char *path, const void *bytes, size_t size, int threads, int64_t largest_batch) {
    int status;
    if (!made) return ERROR_ARGUMENT;
    Model *model = *made = allocate(sizeof(Model));
    if (!model) return ERROR_MEMORY;
    if (!path && !bytes && !HOLDS_WEIGHTS)
        return fail(model, ERROR_ARGUMENT, "the weights are NULL, and the library was built without --embed-weights");
    if (threads < 0 || largest_batch < 0) return fail(model, ERROR_ARGUMENT, "threads and largest_batch cannot be negative");
    if ((model->target = choose_target()) < 0)
        return fail(model, ERROR_CPU, "the library is built for " TARGET_NAMES ", which this CPU (or FORNO_CPU) rules out");
    if (!(model->threads = threads ? threads : usual_threads()))
        return fail(model, ERROR_ARGUMENT, "FORNO_NUM_THREADS must be a whole number from 1 up, not '%s'", getenv("FORNO_NUM_THREADS"));
    model->parallel = forno_parallel, model->fork_entropy = fork_entropy;
    if ((status = create_variables(model, 0))) return status;
    if ((status = path ? load_file(model, path) : bytes ? load_bytes(model, bytes, size) : OK)) return status;
    static int has_state; /* only the first model continues the file's random streams, or all would draw the same noise */
    if (__atomic_exchange_n(&has_state, 1, __ATOMIC_RELAXED)) restart_streams(model, entropy());
    if (largest_batch && (status = reserve_all(model, largest_batch))) return status;
    if (!(model->pool = pool_of(model->threads)))
        return fail(model, ERROR_MEMORY, "there is no memory for %d threads", model->threads);
    model->is_ready = 1;
    return OK;
}

int API(create)(Model **model, const char *weights, int threads, int64_t largest_batch) {
    return create(model, weights, NULL, 0, threads, largest_batch);
}

int API(create_from_bytes)(Model **model, const void *weights, size_t size, int threads, int64_t largest_batch) {
    return create(model, NULL, weights, size, threads, largest_batch);
}

void API(free)(Model *model) {
    if (!model) return;
    for (int number = 0; number < VARIABLE_COUNT; number++) free_aligned(model->variables[number]);
    for (int number = 0; number < PROGRAM_COUNT; number++) free_aligned(model->derived[number]);
    free_aligned(model->arena);
    free_aligned(model);
}
