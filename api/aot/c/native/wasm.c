/* A model whose buffer is all of a WebAssembly instance's free memory, which grows as calls need it. */

enum { PAGE_BYTES = 65536 };
extern char __heap_base[];

static uint64_t exchange_mode(uint64_t mode) { return mode; }

static int reaches(Model *model, uint64_t end) {
    uint64_t pages = (end + PAGE_BYTES - 1) / PAGE_BYTES, present = __builtin_wasm_memory_size(0);
    return pages <= present || (end <= INT32_MAX && __builtin_wasm_memory_grow(0, pages - present) != SIZE_MAX);
}

/* NULL if there is no memory. */
Model *API(create)(void) {
    if (!reaches(NULL, (uintptr_t)__heap_base + 2ull * ALIGNMENT + STATE_BYTES + LASTING_BYTES)) return NULL;
    Model *model = empty_model(__heap_base);
    if (settle(model, 0)) return NULL;
    model->end = model->arena;
    return model;
}

/* Room for what JavaScript passes to the next call and gets from it, or NULL. The arena moves to its end. */
void *API(stage)(Model *model, size_t bytes) {
    if (!reaches(model, (uintptr_t)model->end + (uint64_t)bytes + ALIGNMENT)) return NULL;
    model->arena = model->end + aligned(bytes), model->arena_bytes = 0;
    return model->end;
}

_Static_assert(sizeof(Result) == 24, "the JavaScript writes these");

int API(call)(Model *model, int function, const int64_t *free_extents, const void *const *data, const Result *results) {
    return call(model, &FUNCTIONS[function], free_extents, data, results);
}
