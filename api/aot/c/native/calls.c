/* A model's state, and calls of its functions. runtime/program.py describes the frame. */

enum { MESSAGE_BYTES = 1024 };

typedef struct API(model) {
    int64_t frame[FRAME_WORDS];
    int target, threads, fixed; /* a fixed arena never grows */
    int seeded;
    uint64_t fork_entropy; /* as it was when the random streams were last set */
    int64_t *pool, arena_bytes;
    void *arena, *variables[VARIABLE_COUNT + 1], *derived[PROGRAM_COUNT];
    int64_t versions[VARIABLE_COUNT + 1]; /* each grows whenever its variable changes */
    char message[MESSAGE_BYTES];
} Model;

__attribute__((format(printf, 3, 4))) static int fail(Model *model, int code, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(model->message, MESSAGE_BYTES, format, values);
    va_end(values);
    return code;
}

#define APPEND(model, ...) \
    snprintf((model)->message + strlen((model)->message), MESSAGE_BYTES - strlen((model)->message), __VA_ARGS__)

static void append_shape(Model *model, int rank, const int64_t *shape) {
    APPEND(model, "(");
    for (int axis = 0; axis < rank; axis++) APPEND(model, "%s%lld", axis ? ", " : "", (long long)shape[axis]);
    APPEND(model, rank == 1 ? ",)" : ")");
}

static int64_t element_count(int rank, const int64_t *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) count *= shape[axis];
    return count;
}

static int64_t *put_operand(int64_t *word, Argument operand) {
    *word++ = (int64_t)operand.data;
    for (int axis = 0; axis < operand.rank; axis++) *word++ = operand.shape[axis];
    return word;
}

/* Plans the program that accepts the arguments, or gives NULL. `results` gets the frame's word for its first result. */
static const Program *plan(Model *model, const Stage *stage, const Argument *arguments, int count, int64_t **results) {
    int64_t *frame = model->frame, *word = frame + WORD_COUNT;
    frame[WORD_THREADS] = model->threads;
    frame[WORD_PARALLEL] = (int64_t)forno_parallel;
    frame[WORD_POOL] = (int64_t)model->pool;
    frame[WORD_FAULT] = 0;
    for (int number = 0; number < count; number++) word = put_operand(word, arguments[number]);
    for (int position = 0; position < stage->variable_count; position++) {
        int64_t number = stage->variables[position];
        word = put_operand(word, (Argument){model->variables[number], VARIABLES[number].rank, VARIABLES[number].shape});
    }
    for (int number = 0; number < stage->program_counts[model->target]; number++) {
        const Program *program = &stage->programs[model->target][number];
        *results = word;
        for (int each = 0; each < program->constant_count; each++) *results = put_operand(*results, program->constants[each]);
        if (!program->plan(frame)) return program;
    }
    return NULL;
}

/* Give the planned program the memory for its derived values, and an arena as large as it needs. */
static int reserve(Model *model, const Program *program) {
    int64_t bytes = model->frame[WORD_ARENA_BYTES];
    void **derived = &model->derived[program->number];
    if (program->derived_bytes && !*derived) {
        if (model->fixed) return fail(model, ERROR_MEMORY, "the call needs more memory than largest_batch reserved");
        if (!(*derived = allocate(program->derived_bytes)))
            return fail(model, ERROR_MEMORY, "there is no memory for %lld bytes of values derived from the weights",
                        (long long)program->derived_bytes);
    }
    if (bytes <= model->arena_bytes) return OK;
    if (model->fixed) return fail(model, ERROR_MEMORY, "the call needs more memory than largest_batch reserved");
    free(model->arena); /* first, so that the two need not fit together */
    model->arena = allocate(bytes), model->arena_bytes = model->arena ? bytes : 0;
    return model->arena ? OK : fail(model, ERROR_MEMORY, "there is no memory for %lld bytes of scratch", (long long)bytes);
}

static int run_stage(Model *model, const Function *function, const Stage *stage, const Argument *arguments, int count,
                     const Result *results, int result_count) {
    int64_t *frame = model->frame, *word;
    const Program *program = plan(model, stage, arguments, count, &word);
    if (!program) {
        fail(model, ERROR_SHAPE, "%s, but got ", function->takes);
        for (int number = 0; number < function->argument_count; number++) {
            APPEND(model, "%s", number ? ", " : "");
            append_shape(model, arguments[number].rank, arguments[number].shape);
        }
        return ERROR_SHAPE;
    }
    int status = OK;
    for (int number = 0; number < result_count; word += 1 + results[number++].rank) {
        const Result *result = &results[number];
        int64_t needed = element_count(result->rank, word + 1), room = result->data ? result->capacity : 0;
        if (result->shape) memcpy(result->shape, word + 1, 8 * result->rank);
        if (needed > room)
            status = fail(model, ERROR_CAPACITY, "output %d has %lld elements, but there is room for %lld", number + 1,
                          (long long)needed, (long long)room);
        *word = (int64_t)result->data;
    }
    if (status || (status = reserve(model, program))) return status;
    frame[WORD_ARENA] = (int64_t)model->arena;
    frame[WORD_DERIVED] = (int64_t)model->derived[program->number];
    frame[WORD_VERSION] = 1;
    for (int position = 0; position < stage->variable_count; position++) {
        int64_t *version = &model->versions[stage->variables[position]];
        *version += program->written[position];
        frame[WORD_VERSION] += *version * program->sources[position];
    }
    uint64_t mode = exchange_mode(FLUSHING);
    int64_t fault = program->run(frame);
    exchange_mode(mode);
    if (!fault) return OK;
    return fail(model, ERROR_INDEX, "%s: index %lld is out of range for an axis of size %lld",
                program->checks[fault - 1], (long long)frame[WORD_FAULT_INDEX], (long long)frame[WORD_FAULT_EXTENT]);
}

/* Give the arguments the shapes that follow from the free sizes. Those beyond the function's own are scalars. */
static void shape_arguments(const Function *function, const int64_t *free_extents, int64_t *extents,
                            Argument *arguments) {
    function->extents(free_extents, extents);
    for (int number = 0; number < MOST_ARGUMENTS; extents += arguments[number++].rank)
        arguments[number] = (Argument){NULL, number < function->argument_count ? function->ranks[number] : 0, extents};
}

static void restart_streams(Model *model, uint64_t seed);

static int call(Model *model, const Function *function, const int64_t *free_extents, const void *const *data,
                const Result *results) {
    Argument arguments[MOST_ARGUMENTS];
    int64_t extents[FRAME_WORDS], sizes[MOST_ARGUMENTS] = {0};
    int count = function->argument_count;
    if (!model || !model->pool) return ERROR_ARGUMENT; /* if its creation failed, the message still says why */
    shape_arguments(function, free_extents, extents, arguments);
    for (int number = 0; number < count; number++) {
        arguments[number].data = data[number];
        if (!data[number] && element_count(arguments[number].rank, arguments[number].shape))
            return fail(model, ERROR_ARGUMENT, "input %d is NULL", number + 1);
    }
    if (!model->seeded && model->fork_entropy != fork_entropy) restart_streams(model, fork_entropy ^ (uint64_t)model);
    const Stage *stage = function->stages;
    for (; stage < function->stages + function->stage_count - 1; stage++, count++) {
        Result size = {&sizes[count], 0, 1, NULL};
        int status = run_stage(model, function, stage, arguments, count, &size, 1);
        if (status) return status;
        arguments[count].data = &sizes[count];
    }
    return run_stage(model, function, stage, arguments, count, results, function->result_count);
}

/* Grow the arena for the calls in which each free size is `rows` or 1, and each scalar is `rows` or 0. */
static int reserve_calls(Model *model, const Function *function, int64_t rows) {
    enum { MOST_CHOICES = 6 }; /* bounds the number of patterns; further operands reuse the earlier ones' bits */
    Argument arguments[MOST_ARGUMENTS];
    int64_t free_extents[MOST_FREE], extents[FRAME_WORDS], *unused, scalars[] = {rows, 0};
    for (int pattern = 0, choices = 0; pattern < 1 << (choices < MOST_CHOICES ? choices : MOST_CHOICES); pattern++) {
        choices = 0;
        for (int number = 0; number < function->free_count; number++)
            free_extents[number] = pattern >> choices++ % MOST_CHOICES & 1 ? 1 : rows;
        shape_arguments(function, free_extents, extents, arguments);
        for (int number = 0; number < function->argument_count + function->stage_count - 1; number++)
            arguments[number].data = &scalars[!arguments[number].rank && pattern >> choices++ % MOST_CHOICES & 1];
        for (int stage = 0, status; stage < function->stage_count; stage++) {
            const Program *program = plan(model, &function->stages[stage], arguments, function->argument_count + stage, &unused);
            if (program && (status = reserve(model, program))) return status;
        }
    }
    return OK;
}

/* As above, with the scalar variables as they are and as `rows`: sizes can follow one, such as a cache's length. */
static int reserve_batch(Model *model, const Function *function, int64_t rows) {
    void *own[VARIABLE_COUNT + 1];
    int status = reserve_calls(model, function, rows), scalar_count = 0;
    memcpy(own, model->variables, sizeof own);
    for (int number = 0; number < VARIABLE_COUNT; number++)
        if (!VARIABLES[number].rank) model->variables[number] = &rows, scalar_count++;
    if (!status && scalar_count) status = reserve_calls(model, function, rows);
    memcpy(model->variables, own, sizeof own);
    return status;
}
