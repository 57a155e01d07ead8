/* A model in a buffer that its caller provides. */

static int reaches(Model *model, uint64_t end) { return end <= (uintptr_t)model->end; }

#ifdef __arm__
enum { LOOP_STATE = 7 << 16 }; /* the bits of FPSCR that the vector unit keeps for itself */

static uint64_t exchange_mode(uint64_t mode) {
    uint32_t old;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(old));
    __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)mode | (old & LOOP_STATE)) : "memory");
    return old;
}
#else
static uint64_t exchange_mode(uint64_t mode) { return mode; }
#endif

int API(create_in)(Model **made, void *buffer, size_t bytes) {
    if (!made) return ERROR_ARGUMENT;
    *made = NULL;
    if (!buffer) return ERROR_ARGUMENT;
    if (bytes < ALIGNMENT + sizeof(Model)) return ERROR_MEMORY;
    Model *model = *made = empty_model(buffer);
    if (bytes < BUFFER_BYTES) return fail(model, ERROR_MEMORY, "the buffer has %d bytes of the %d needed", (int)bytes, BUFFER_BYTES);
    model->end = (char *)buffer + bytes;
    return settle(model, bytes >= BUFFER_BYTES + FROZEN_BYTES);
}
