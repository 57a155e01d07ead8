/* Loading and saving safetensors files, as weights.py does. */

/* The shape of the C-ordered array that holds a variable, as in runtime/layout.py, is this many elements. */
static int64_t stored_count(const Variable *variable, const Layout *layout) {
    int64_t count = 1;
    for (int place = 0; place < variable->rank; place++) {
        int64_t extent = variable->shape[layout->order[place]], width = layout->width;
        count *= place == variable->rank - 1 ? (extent + width - 1) / width * width : extent;
    }
    return count;
}

/* Copy a variable from its logical order to its layout if `packing`, and otherwise back. */
static void transfer(const Variable *variable, const Layout *layout, char *stored, char *logical, int packing) {
    int rank = variable->rank, size = variable->itemsize;
    int64_t index[MOST_AXES] = {0}, count = element_count(rank, variable->shape), width = layout->width;
    for (int64_t element = 0; element < count; element++) {
        int64_t offset = 0;
        if (rank) {
            int64_t fast = index[layout->order[rank - 1]], extent = variable->shape[layout->order[rank - 1]];
            offset = layout->panelled ? fast / width : 0;
            for (int place = 0; place < rank - 1; place++)
                offset = offset * variable->shape[layout->order[place]] + index[layout->order[place]];
            offset = layout->panelled ? offset * width + fast % width : offset * ((extent + width - 1) / width * width) + fast;
        }
        char *here = stored + offset * size, *there = logical + element * size;
        memcpy(packing ? here : there, packing ? there : here, size);
        for (int axis = rank - 1; axis >= 0 && ++index[axis] == variable->shape[axis]; axis--) index[axis] = 0;
    }
}

/* A reader of the little JSON that a header may hold. Once `at` is NULL, it has failed for good. */
typedef struct {
    char *at, *end;
} Reader;

static int take(Reader *reader, char wanted) {
    while (reader->at && reader->at < reader->end && *reader->at && strchr(" \t\r\n", *reader->at)) reader->at++;
    if (!reader->at || reader->at == reader->end || *reader->at != wanted) return 0;
    reader->at++;
    return 1;
}

static void expect(Reader *reader, char wanted) {
    if (!take(reader, wanted)) reader->at = NULL;
}

/* Whether an item follows in a list or object, which opens here if no item has been `seen`. */
static int more(Reader *reader, int seen, const char brackets[2]) {
    if (!seen) expect(reader, brackets[0]);
    if (take(reader, brackets[1])) return 0;
    if (seen) expect(reader, ',');
    return reader->at != NULL;
}

static unsigned code_unit(Reader *reader) {
    char digits[5] = {0};
    if (reader->end - reader->at < 4) return reader->at = reader->end, 0;
    memcpy(digits, reader->at, 4);
    reader->at += 4;
    return (unsigned)strtoul(digits, NULL, 16) & 0xFFFF;
}

/* A string, decoded where it lies: no escape is shorter than its UTF-8. */
static const char *text(Reader *reader) {
    expect(reader, '"');
    char *start = reader->at, *out = start;
    while (reader->at && reader->end - reader->at > 1 && *reader->at != '"') {
        char letter = *reader->at++;
        if (letter != '\\') {
            *out++ = letter;
        } else if ((letter = *reader->at++) != 'u') {
            const char *letters = "bfnrt", *found = strchr(letters, letter);
            *out++ = found ? "\b\f\n\r\t"[found - letters] : letter;
        } else {
            unsigned point = code_unit(reader);
            if (point >> 10 == 0x36 && reader->end - reader->at > 2 && !memcmp(reader->at, "\\u", 2))
                reader->at += 2, point = 0x10000 + ((point & 0x3FF) << 10 | (code_unit(reader) & 0x3FF));
            int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
            *out++ = (char)("\x00\xC0\xE0\xF0"[following] | point >> 6 * following);
            while (following--) *out++ = (char)(0x80 | (point >> 6 * following & 0x3F));
        }
    }
    expect(reader, '"');
    if (!reader->at) return "";
    *out = 0;
    return start;
}

/* A list of whole numbers, of which the first `room` are kept. Returns how many there are. */
static int numbers(Reader *reader, int64_t *values, int room) {
    int count = 0;
    for (; more(reader, count, "[]"); count++) {
        int64_t value = 0;
        take(reader, ' '); /* passes over white space */
        const char *first = reader->at;
        for (; reader->at < reader->end && reader->at - first < 18 && *reader->at >= '0' && *reader->at <= '9'; reader->at++)
            value = 10 * value + (*reader->at - '0');
        if (reader->at == first) reader->at = NULL;
        if (count < room) values[count] = value;
    }
    return count;
}

/* Find where each variable's elements lie in a file's content. */
static int locate(Model *model, const char *path, char *content, int64_t size, char **places) {
    uint64_t length = 0;
    if (size >= 8) memcpy(&length, content, 8);
    Reader reader = {NULL, NULL};
    if (size >= 8 && length <= (uint64_t)size - 8) reader = (Reader){content + 8, content + 8 + length};
    int64_t room = size - 8 - (reader.at ? (int64_t)length : 0), used = 0;
    for (int entries = 0; more(&reader, entries, "{}"); entries++) {
        const char *name = text(&reader), *dtype = "";
        int64_t shape[MOST_AXES], span[2] = {0, 0};
        int rank = -1, is_metadata = !strcmp(name, "__metadata__");
        expect(&reader, ':');
        for (int fields = 0; more(&reader, fields, "{}"); fields++) {
            const char *key = text(&reader);
            expect(&reader, ':');
            if (is_metadata) {
                const char *value = text(&reader);
                if (reader.at && !strcmp(key, FORMAT_KEY) && strcmp(value, FORMAT))
                    return fail(model, ERROR_FILE, "%s has weights of format %s, but this model reads format " FORMAT,
                                path, value);
            } else if (!strcmp(key, "dtype")) {
                dtype = text(&reader);
            } else if (!strcmp(key, "shape")) {
                rank = numbers(&reader, shape, MOST_AXES);
            } else if (strcmp(key, "data_offsets") || numbers(&reader, span, 2) != 2) {
                reader.at = NULL;
            }
        }
        if (span[1] > used) used = span[1];
        for (int number = 0; reader.at && used <= room && number < VARIABLE_COUNT; number++) {
            const Variable *variable = &VARIABLES[number];
            if (strcmp(name, variable->name)) continue;
            if (strcmp(dtype, variable->dtype) || rank != variable->rank || memcmp(shape, variable->shape, 8 * rank)) {
                fail(model, ERROR_FILE, "'%s' is %s of shape ", name, variable->dtype);
                append_shape(model, variable->rank, variable->shape);
                APPEND(model, ", but %s has %s of shape ", path, dtype);
                append_shape(model, rank < MOST_AXES ? rank : MOST_AXES, shape);
                return ERROR_FILE;
            }
            if (span[1] - span[0] != element_count(rank, shape) * variable->itemsize)
                return fail(model, ERROR_FILE, "%s gives a wrong place for '%s'", path, name);
            places[number] = reader.end + span[0];
        }
    }
    if (!reader.at || used != room) return fail(model, ERROR_FILE, "%s is cut short, or is not a safetensors file", path);
    for (int number = 0; number < VARIABLE_COUNT; number++)
        if (!places[number]) return fail(model, ERROR_FILE, "%s has no value for '%s'", path, VARIABLES[number].name);
    return OK;
}

static int load(Model *model, const char *path) {
    char *places[VARIABLE_COUNT + 1] = {0}, *content = NULL;
    struct stat facts;
    int status;
    FILE *file = fopen(path, "rbe");
    if (!file || fstat(fileno(file), &facts))
        status = fail(model, ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
    else if (!(content = allocate(facts.st_size)))
        status = fail(model, ERROR_MEMORY, "there is no memory to read %s", path);
    else
        status = locate(model, path, content, fread(content, 1, facts.st_size, file), places);
    for (int number = 0; !status && number < VARIABLE_COUNT; number++)
        transfer(&VARIABLES[number], &LAYOUTS[model->target][number], model->variables[number], places[number], 1);
    if (file) fclose(file);
    free(content);
    return status;
}

/* Returns 0, or -1 with errno set. The steps are those of write_atomically in runtime/files.py. */
static int write_atomically(const char *path, const char *content, size_t size) {
    struct stat old;
    int exists = !stat(path, &old), in_place = exists && !S_ISREG(old.st_mode);
    char *real = realpath(path, NULL), *draft = NULL;
    const char *target = real ? real : path;
    if (asprintf(&draft, "%s.%d-%p.draft", target, (int)getpid(), (void *)content) < 0) return free(real), -1;
    FILE *file = exists && access(path, W_OK) ? NULL : fopen(in_place ? path : draft, "wbe");
    if (file && exists && !in_place) fchmod(fileno(file), old.st_mode & 0777);
    int written = file && fwrite(content, 1, size, file) == size && !fflush(file) && (in_place || !fsync(fileno(file)));
    int failed = (file && fclose(file)) || !written || (!in_place && rename(draft, target)), cause = errno;
    if (failed) remove(draft);
    free(draft), free(real);
    errno = cause;
    return -failed;
}

static int save(Model *model, const char *path) {
    size_t size = sizeof HEADER - 1;
    char *content = allocate(size + WEIGHT_BYTES);
    if (!content) return fail(model, ERROR_MEMORY, "there is no memory to write %s", path);
    memcpy(content, HEADER, size);
    for (int number = 0; number < VARIABLE_COUNT; number++) {
        const Variable *variable = &VARIABLES[number];
        transfer(variable, &LAYOUTS[model->target][number], model->variables[number], content + size, 0);
        size += element_count(variable->rank, variable->shape) * variable->itemsize;
    }
    int status = OK;
    if (write_atomically(path, content, size))
        status = fail(model, ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
    free(content);
    return status;
}
