/* The functions that every model's header declares. */

enum { FEW_ROWS = 8192 }; /* up to here, every batch size is planned for */

const char *API(target)(void) {
    int target = choose_target();
    return target < 0 ? NULL : TARGETS[target];
}

static int prepare(Model *model, const char *weights, int threads, int64_t largest_batch) {
    int status;
    if (!weights || threads < 0 || largest_batch < 0)
        return fail(model, ERROR_ARGUMENT, "weights must name a file, and threads and largest_batch cannot be negative");
    if ((model->target = choose_target()) < 0)
        return fail(model, ERROR_CPU, "the library is built for " TARGET_NAMES ", which this CPU (or FORNO_CPU) rules out");
    if (!(model->threads = threads ? threads : usual_threads()))
        return fail(model, ERROR_ARGUMENT, "FORNO_NUM_THREADS must be a whole number from 1 up, not '%s'", getenv("FORNO_NUM_THREADS"));
    for (int number = 0; number < VARIABLE_COUNT; number++) {
        const Variable *variable = &VARIABLES[number];
        model->variables[number] = allocate(stored_count(&LAYOUTS[model->target][number]) * variable->itemsize);
        if (!model->variables[number]) return fail(model, ERROR_MEMORY, "there is no memory for '%s'", variable->name);
    }
    if ((status = load(model, weights))) return status;
    static int has_state; /* only the first model continues the file's random streams, or all would draw the same noise */
    if (__atomic_exchange_n(&has_state, 1, __ATOMIC_RELAXED)) restart_streams(model, entropy());
    /* Within a program the arena grows with the batch, but a program for fewer rows may need more. */
    for (int64_t rows = largest_batch; largest_batch && rows >= 0; rows = rows > FEW_ROWS ? rows / 2 : rows - 1)
        for (int number = 0; number < FUNCTION_COUNT; number++)
            if ((status = reserve_batch(model, &FUNCTIONS[number], rows))) return status;
    model->fixed = largest_batch > 0;
    model->pool = pool_of(model->threads);
    return model->pool ? OK : fail(model, ERROR_MEMORY, "there is no memory for %d threads", model->threads);
}

int API(create)(Model **model, const char *weights, int threads, int64_t largest_batch) {
    if (!model) return ERROR_ARGUMENT;
    *model = allocate(sizeof(Model));
    return *model ? prepare(*model, weights, threads, largest_batch) : ERROR_MEMORY;
}

void API(free)(Model *model) {
    if (!model) return;
    for (int number = 0; number < VARIABLE_COUNT; number++) free(model->variables[number]);
    for (int number = 0; number < PROGRAM_COUNT; number++) free(model->derived[number]);
    free(model->arena);
    free(model);
}

const char *API(error)(const Model *model) { return model ? model->message : "there is no model"; }

static int use_file(Model *model, const char *path, int (*action)(Model *, const char *)) {
    if (!model || !model->pool) return ERROR_ARGUMENT;
    return path ? action(model, path) : fail(model, ERROR_ARGUMENT, "the path is NULL");
}

int API(load)(Model *model, const char *path) { return use_file(model, path, load); }
int API(save)(Model *model, const char *path) { return use_file(model, path, save); }

/* SplitMix64, as in runtime/package/model.py. */
static void restart_streams(Model *model, uint64_t seed) {
    model->fork_entropy = fork_entropy;
    for (int number = 0; number < VARIABLE_COUNT; number++) {
        if (!VARIABLES[number].random) continue;
        uint64_t bits = seed += 0x9E3779B97F4A7C15;
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
        bits ^= bits >> 31;
        transfer(&VARIABLES[number], &LAYOUTS[model->target][number], model->variables[number], (char *)&bits, 1);
        model->versions[number]++;
    }
}

int API(seed)(Model *model, uint64_t seed) {
    if (!model || !model->pool) return ERROR_ARGUMENT;
    restart_streams(model, seed);
    model->seeded = 1;
    return OK;
}

/* How the Python package finds the programs and the driver. */
const void *API(address)(const char *name) {
    for (size_t number = 0; number < sizeof SYMBOLS / sizeof *SYMBOLS; number++)
        if (!strcmp(name, SYMBOLS[number].name)) return SYMBOLS[number].address;
    return NULL;
}
