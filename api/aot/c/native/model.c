/* A model's state, and its error messages. */

typedef struct API(model) {
    int64_t frame[FRAME_WORDS];           /* see runtime/program.py */
    int64_t versions[VARIABLE_COUNT + 1]; /* each grows whenever its variable changes */
    int64_t arena_bytes;
    uint64_t fork_entropy; /* as it was when the random streams were last set */
    int target, threads, is_ready, is_seeded;
    int is_fixed; /* whether calls may take no more memory */
    int64_t *pool;
    Entry parallel;
    char *spare, *end; /* of the buffer that a model with no heap lives in */
    char *arena;
    void *variables[VARIABLE_COUNT + 1], *derived[PROGRAM_COUNT];
    char message[MESSAGE_BYTES];
} Model;

/* All that the core asks of the part around it, which is machine.c and cpu.c, or buffer.c. Memory is aligned. */
static void *take_memory(Model *model, size_t bytes); /* zeros that last as long as the model, or NULL */
static int grow_arena(Model *model, int64_t bytes);   /* whether there is room; what the arena held is lost */
static void *borrow(Model *model, size_t bytes);      /* for use between calls, or NULL */
static void give_back(void *borrowed);
static uint64_t exchange_mode(uint64_t mode); /* of the floating-point unit */

static uint64_t fork_entropy; /* drawn at the latest fork, so that a call needs no system call to see that */

/* Add to the message. Of printf's conversions, this knows %s, %d and %lld. */
static void append_values(Model *model, const char *format, va_list values) {
    char *out = model->message + strlen(model->message), *last = model->message + MESSAGE_BYTES - 1;
    for (; *format; format++) {
        char digits[21], *piece = digits + sizeof digits - 1;
        *piece = 0;
        if (*format != '%') {
            *--piece = *format;
        } else if (*++format == 's') {
            piece = va_arg(values, char *);
        } else {
            long long number = *format == 'd' ? va_arg(values, int) : (format += 2, va_arg(values, long long));
            uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
            do *--piece = (char)('0' + rest % 10);
            while (rest /= 10);
            if (number < 0) *--piece = '-';
        }
        while (*piece && out < last) *out++ = *piece++;
    }
    *out = 0;
}

__attribute__((format(printf, 2, 3))) static void append(Model *model, const char *format, ...) {
    va_list values;
    va_start(values, format);
    append_values(model, format, values);
    va_end(values);
}

__attribute__((format(printf, 3, 4))) static int fail(Model *model, int code, const char *format, ...) {
    va_list values;
    va_start(values, format);
    model->message[0] = 0;
    append_values(model, format, values);
    va_end(values);
    return code;
}

static void append_shape(Model *model, int rank, const int64_t *shape) {
    append(model, "(");
    for (int axis = 0; axis < rank; axis++) append(model, "%s%lld", axis ? ", " : "", (long long)shape[axis]);
    append(model, rank == 1 ? ",)" : ")");
}

static int64_t element_count(int rank, const int64_t *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) count *= shape[axis];
    return count;
}

/* If a model's creation failed, its message goes on saying why. */
static int is_usable(const Model *model) { return model && model->is_ready; }

const char *API(error)(const Model *model) { return model ? model->message : "there is no model"; }
