/* Calls of a model's functions. runtime/program.py describes the frame. */

#define AS_WORD(pointer) ((int64_t)(uintptr_t)(pointer))

static int64_t *put_operand(int64_t *word, Argument operand) {
    *word++ = AS_WORD(operand.data);
    for (int axis = 0; axis < operand.rank; axis++) *word++ = operand.shape[axis];
    return word;
}

/* Plans the program that accepts the arguments, or gives NULL. `results` gets the frame's word for its first result. */
static const Program *plan(Model *model, const Stage *stage, const Argument *arguments, int count, int64_t **results) {
    int64_t *frame = model->frame, *word = frame + WORD_COUNT;
    frame[WORD_THREADS] = model->threads;
    frame[WORD_PARALLEL] = AS_WORD(model->parallel);
    frame[WORD_POOL] = AS_WORD(model->pool);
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
        if (!program->plan(AS_WORD(frame))) return program;
    }
    return NULL;
}

/* Give the planned program the memory for its derived values, and an arena as large as it needs. */
static int reserve(Model *model, const Program *program) {
    int64_t bytes = model->frame[WORD_ARENA_BYTES];
    void **derived = &model->derived[program->number];
    if (program->derived_bytes && !*derived) {
        if (model->is_fixed) return fail(model, ERROR_MEMORY, "the call needs more memory than largest_batch reserved");
        if (!(*derived = take_memory(model, program->derived_bytes)))
            return fail(model, ERROR_MEMORY, "there is no memory for %lld bytes of values derived from the weights",
                        (long long)program->derived_bytes);
    }
    if (bytes <= model->arena_bytes) return OK;
    if (model->is_fixed) return fail(model, ERROR_MEMORY, "the call needs more memory than largest_batch reserved");
    model->arena_bytes = grow_arena(model, bytes) ? bytes : 0;
    return model->arena_bytes ? OK : fail(model, ERROR_MEMORY, "there is no memory for %lld bytes of scratch", (long long)bytes);
}

/* As in runtime/values/faults.py. The check of the loss has no text. */
static int report_fault(Model *model, const char *check) {
    long long index = model->frame[WORD_FAULT_INDEX], extent = model->frame[WORD_FAULT_EXTENT];
    if (!check) return fail(model, ERROR_LOSS, "the loss is NaN or infinite, so the step changed nothing");
    if (index == REFUSAL_INDEX) return fail(model, ERROR_INDEX, "%s", check);
    return fail(model, ERROR_INDEX, "%s: index %lld is out of range for an axis of size %lld", check, index, extent);
}

static int run_stage(Model *model, const Function *function, const Stage *stage, const Argument *arguments, int count,
                     const Result *results, int result_count) {
    int64_t *frame = model->frame, *word;
    const Program *program = plan(model, stage, arguments, count, &word);
    if (!program) {
        fail(model, ERROR_SHAPE, "%s, but got ", function->takes);
        for (int number = 0; number < function->argument_count; number++) {
            append(model, "%s", number ? ", " : "");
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
        *word = AS_WORD(result->data);
    }
    if (status || (status = reserve(model, program))) return status;
    frame[WORD_ARENA] = AS_WORD(model->arena);
    frame[WORD_DERIVED] = AS_WORD(model->derived[program->number]);
    frame[WORD_VERSION] = 1;
    for (int position = 0; position < stage->variable_count; position++) {
        int64_t *version = &model->versions[stage->variables[position]];
        *version += program->written[position];
        frame[WORD_VERSION] += *version * program->sources[position];
    }
    uint64_t mode = exchange_mode(FLUSHING);
    int64_t (*through)(int64_t, int64_t) = (int64_t (*)(int64_t, int64_t))(uintptr_t)(model->pool ? model->pool[POOL_RUN] : 0);
    int64_t fault = through ? through(AS_WORD(frame), AS_WORD(program->run)) : program->run(AS_WORD(frame));
    exchange_mode(mode);
    return fault ? report_fault(model, program->checks[fault - 1]) : OK;
}

/* Give the arguments the shapes that follow from the free sizes. Those beyond the function's own are scalars. */
static void shape_arguments(const Function *function, const int64_t *free_extents, int64_t *extents,
                            Argument *arguments) {
    function->extents(free_extents, extents);
    for (int number = 0; number < MOST_ARGUMENTS; extents += arguments[number++].rank)
        arguments[number] = (Argument){NULL, number < function->argument_count ? function->ranks[number] : 0, extents};
}

static int call(Model *model, const Function *function, const int64_t *free_extents, const void *const *data,
                const Result *results) {
    Argument arguments[MOST_ARGUMENTS];
    int64_t extents[MOST_EXTENTS], sizes[MOST_ARGUMENTS] = {0};
    int count = function->argument_count;
    if (!is_usable(model)) return ERROR_ARGUMENT;
    shape_arguments(function, free_extents, extents, arguments);
    for (int number = 0; number < count; number++) {
        arguments[number].data = data[number];
        if (!data[number] && element_count(arguments[number].rank, arguments[number].shape))
            return fail(model, ERROR_ARGUMENT, "input %d is NULL", number + 1);
    }
    if (!model->is_seeded && model->fork_entropy != fork_entropy) restart_streams(model, fork_entropy ^ (uintptr_t)model);
    const Stage *stage = function->stages;
    for (; stage < function->stages + function->stage_count - 1; stage++, count++) {
        Result size = {&sizes[count], 0, 1, NULL};
        int status = run_stage(model, function, stage, arguments, count, &size, 1);
        if (status) return status;
        arguments[count].data = &sizes[count];
    }
    return run_stage(model, function, stage, arguments, count, results, function->result_count);
}
