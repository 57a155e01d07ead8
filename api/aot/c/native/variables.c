/* A model's variables: their first values, access by name, streaming state and random streams. */

static const Layout *layout_of(const Model *model, int number) { return &LAYOUTS[model->target][number]; }
static size_t stored_bytes(const Model *model, int number) {
    return stored_count(layout_of(model, number)) * VARIABLES[number].itemsize;
}
static size_t logical_bytes(int number) {
    return element_count(VARIABLES[number].rank, VARIABLES[number].shape) * VARIABLES[number].itemsize;
}

static int is_in_flash(const Model *model, int number) {
    return VARIABLES[number].is_frozen && model->variables[number] == VARIABLES[number].initial;
}

static void read_variable(const Model *model, int number, void *values) {
    transfer(&VARIABLES[number], layout_of(model, number), model->variables[number], values, UNPACKING, OWN_DTYPE);
}

/* A variable in flash takes only the value that it has. */
static int check_writable(Model *model, int number, const void *values, Encoding encoding) {
    const Variable *variable = &VARIABLES[number];
    if (!is_in_flash(model, number)) return OK;
    if (transfer(variable, layout_of(model, number), model->variables[number], (char *)values, COMPARING, encoding)) return OK;
    return fail(model, ERROR_MEMORY, "'%s' is frozen in flash; to change it, create the model in UNFROZEN_BYTES", variable->name);
}

/* Every write that no program makes comes through here. NULL stands for zeros. */
static void write_variable(Model *model, int number, const void *values, Encoding encoding) {
    if (is_in_flash(model, number)) return;
    if (values) transfer(&VARIABLES[number], layout_of(model, number), model->variables[number], (char *)values, PACKING, encoding);
    else memset(model->variables[number], 0, stored_bytes(model, number));
    model->versions[number]++;
}

/* Give each variable its memory, and any value that the library holds. `unfreezes` keeps none in flash. */
static int create_variables(Model *model, int unfreezes) {
    for (int number = 0; number < VARIABLE_COUNT; number++) {
        const Variable *variable = &VARIABLES[number];
        size_t bytes = stored_bytes(model, number);
        model->variables[number] = variable->is_frozen && !unfreezes ? (void *)variable->initial : take_memory(model, bytes);
        if (!model->variables[number]) return fail(model, ERROR_MEMORY, "there is no memory for '%s'", variable->name);
        if (variable->is_frozen && unfreezes) memcpy(model->variables[number], variable->initial, bytes);
        else if (variable->initial) write_variable(model, number, variable->initial, OWN_DTYPE);
    }
    return OK;
}

static int find_variable(Model *model, const char *name, const void *values, size_t bytes, int *number) {
    if (!is_usable(model)) return ERROR_ARGUMENT;
    if (!name || (!values && bytes)) return fail(model, ERROR_ARGUMENT, "the name or the array is NULL");
    for (*number = 0; *number < VARIABLE_COUNT; ++*number) {
        const Variable *variable = &VARIABLES[*number];
        if (strcmp(name, variable->name)) continue;
        if (bytes == logical_bytes(*number)) return OK;
        fail(model, ERROR_SHAPE, "'%s' is %s of shape ", name, variable->dtype);
        append_shape(model, variable->rank, variable->shape);
        append(model, ", which takes %lld bytes and not %lld", (long long)logical_bytes(*number), (long long)bytes);
        return ERROR_SHAPE;
    }
    return fail(model, ERROR_ARGUMENT, "there is no variable '%s'", name);
}

int API(get_variable)(Model *model, const char *name, void *values, size_t bytes) {
    int number, status = find_variable(model, name, values, bytes, &number);
    if (!status) read_variable(model, number, values);
    return status;
}

int API(set_variable)(Model *model, const char *name, const void *values, size_t bytes) {
    int number, status = find_variable(model, name, values, bytes, &number);
    if (!status && !(status = check_writable(model, number, values, OWN_DTYPE))) write_variable(model, number, values, OWN_DTYPE);
    return status;
}

int API(reset_streaming)(Model *model) {
    if (!is_usable(model)) return ERROR_ARGUMENT;
    for (int number = 0; number < VARIABLE_COUNT; number++)
        if (VARIABLES[number].is_streaming) write_variable(model, number, VARIABLES[number].initial, OWN_DTYPE);
    return OK;
}

/* SplitMix64, as in runtime/package/model.py. */
static void restart_streams(Model *model, uint64_t seed) {
    model->fork_entropy = fork_entropy;
    for (int number = 0; number < VARIABLE_COUNT; number++) {
        if (!VARIABLES[number].is_random) continue;
        uint64_t bits = seed += 0x9E3779B97F4A7C15;
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
        bits ^= bits >> 31;
        write_variable(model, number, &bits, OWN_DTYPE);
    }
}

int API(seed)(Model *model, uint64_t seed) {
    if (!is_usable(model)) return ERROR_ARGUMENT;
    restart_streams(model, seed);
    model->is_seeded = 1;
    return OK;
}
