/* Reserves the memory for all calls up to a batch size, so that none of them allocates. */

enum { FEW_ROWS = 8192 }; /* up to here, every batch size is planned for */

/* Grow the arena for the calls in which each free size is `rows` or 1, and each scalar is `rows` or 0. */
static int reserve_calls(Model *model, const Function *function, int64_t rows) {
    enum { MOST_CHOICES = 6 }; /* bounds the number of patterns; further operands reuse the earlier ones' bits */
    Argument arguments[MOST_ARGUMENTS];
    int64_t free_extents[MOST_FREE], extents[MOST_EXTENTS], *unused, scalars[] = {rows, 0};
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

/* As above, with the integer variables as they are and as `rows`: sizes can follow one, such as a cache's length. */
static int reserve_batch(Model *model, const Function *function, int64_t rows) {
    void *own[VARIABLE_COUNT + 1];
    int status = reserve_calls(model, function, rows), integer_count = 0;
    memcpy(own, model->variables, sizeof own);
    for (int number = 0; number < VARIABLE_COUNT; number++)
        if (!VARIABLES[number].rank && VARIABLES[number].is_integer) model->variables[number] = &rows, integer_count++;
    if (!status && integer_count) status = reserve_calls(model, function, rows);
    memcpy(model->variables, own, sizeof own);
    return status;
}

static int reserve_all(Model *model, int64_t largest_batch) {
    /* Within a program the arena grows with the batch, but a program for fewer rows may need more. */
    for (int64_t rows = largest_batch; rows >= 0; rows = rows > FEW_ROWS ? rows / 2 : rows - 1)
        for (int number = 0, status; number < FUNCTION_COUNT; number++)
            if ((status = reserve_batch(model, &FUNCTIONS[number], rows))) return status;
    model->is_fixed = 1;
    return OK;
}
