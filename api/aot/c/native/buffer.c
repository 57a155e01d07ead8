/* A model with no heap. One buffer holds its state, its variables and its derived values, and then the arena. */

static int reaches(Model *model, uint64_t end); /* whether the buffer goes on to this address, or can be made to */

static uintptr_t aligned(uintptr_t number) { return (number + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static void *take_memory(Model *model, size_t bytes) {
    char *memory = model->spare;
    if (aligned(bytes) > (size_t)(model->arena - memory)) return NULL;
    model->spare += aligned(bytes);
    return memset(memory, 0, bytes);
}

static int grow_arena(Model *model, int64_t bytes) { return reaches(model, (uintptr_t)model->arena + (uint64_t)bytes); }
static void *borrow(Model *model, size_t bytes) { return grow_arena(model, bytes) ? model->arena : NULL; }
static void give_back(void *borrowed) {}

/* The build computes the buffer's size from these. */
_Static_assert(sizeof(Model) <= STATE_BYTES && sizeof(Tensor) <= TENSOR_BYTES && sizeof(Record) <= RECORD_BYTES, "sizes");

static Model *empty_model(void *buffer) {
    Model *model = memset((void *)aligned((uintptr_t)buffer), 0, sizeof(Model));
    model->threads = 1, model->spare = (char *)model + aligned(STATE_BYTES);
    return model;
}

static int settle(Model *model, int unfreezes) {
    model->arena = model->spare + LASTING_BYTES + (unfreezes ? FROZEN_BYTES : 0);
    int status = create_variables(model, unfreezes);
    model->is_ready = !status;
    return status;
}
