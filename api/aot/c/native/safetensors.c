/* Reading and checking a safetensors file that is in memory, as runtime/weights.py does. */

/* The CRC-32 of zlib. With eight tables it takes eight bytes at a step; a small stack has room for one. */
static uint32_t checksum(const char *content, size_t size) {
    uint32_t tables[CHECKSUM_TABLES][256], crc = ~0u;
    for (uint32_t entry = 0; entry < CHECKSUM_TABLES * 256; entry++) {
        uint32_t value = entry < 256 ? entry : tables[entry / 256 - 1][entry % 256];
        for (int bit = 0; bit < 8; bit++) value = value >> 1 ^ (value & 1) * 0xEDB88320;
        tables[entry / 256][entry % 256] = value;
    }
#if CHECKSUM_TABLES == 8
    for (uint64_t word; size >= 8; size -= 8, content += 8) {
        memcpy(&word, content, 8);
        word ^= crc;
#define BYTE(position) tables[7 - position][word >> 8 * position & 0xFF]
        crc = BYTE(0) ^ BYTE(1) ^ BYTE(2) ^ BYTE(3) ^ BYTE(4) ^ BYTE(5) ^ BYTE(6) ^ BYTE(7);
#undef BYTE
    }
#endif
    while (size--) crc = crc >> 8 ^ tables[0][(crc ^ *content++) & 0xFF];
    return ~crc;
}

/* Print, in hex, the checksum of a file whose header starts with CHECKSUM_PREFIX. */
static void print_checksum(const char *content, size_t size, char digits[8]) {
    uint32_t crc = checksum(content + CHECKSUM_END, size - CHECKSUM_END);
    for (int position = 0; position < 8; position++) digits[position] = "0123456789abcdef"[crc >> 4 * (7 - position) & 15];
}

/* A reader of JSON. Once `at` is NULL, it has failed for good. */
typedef struct {
    char *at, *end;
} Reader;

/* Take the next character if it is one of these. */
static int take_any(Reader *reader, const char *characters) {
    if (!reader->at || reader->at == reader->end || !*reader->at || !strchr(characters, *reader->at)) return 0;
    return *reader->at++;
}

/* The character after any white space, which is skipped. */
static char peek(Reader *reader) {
    while (take_any(reader, " \t\r\n")) {}
    return reader->at && reader->at < reader->end ? *reader->at : 0;
}

static int take(Reader *reader, const char *word) {
    size_t length = strlen(word);
    if (!peek(reader) || (size_t)(reader->end - reader->at) < length || memcmp(reader->at, word, length)) return 0;
    reader->at += length;
    return 1;
}

static void expect(Reader *reader, int holds) {
    if (!holds) reader->at = NULL;
}

/* Whether an item follows in a list or object, which opens here if no item has been `seen`. */
static int more(Reader *reader, int64_t seen, const char *opening, const char *closing) {
    if (!seen) expect(reader, take(reader, opening));
    if (take(reader, closing)) return 0;
    if (seen) expect(reader, take(reader, ","));
    return reader->at != NULL;
}

static unsigned code_unit(Reader *reader) {
    unsigned unit = 0;
    for (int position = 0; position < 4; position++) {
        int digit = take_any(reader, "0123456789abcdefABCDEF");
        expect(reader, digit);
        unit = unit << 4 | ((digit & 15) + 9 * (digit > '9'));
    }
    return unit;
}

/* Copy a character of UTF-8 that is not ASCII, and return the end of the output. */
static char *wide_character(Reader *reader, char *out) {
    unsigned lead = (unsigned char)*reader->at, following = (lead >= 0xC2) + (lead >= 0xE0) + (lead >= 0xF0);
    unsigned point = lead & 0x7F >> following;
    int valid = following && reader->end - reader->at > following;
    *out++ = *reader->at++;
    for (unsigned position = 0; valid && position < following; position++) {
        valid = (*reader->at & 0xC0) == 0x80;
        point = point << 6 | (*reader->at & 0x3F);
        *out++ = *reader->at++;
    }
    expect(reader, valid && point >= 2u << 5 * following && point <= 0x10FFFF && point >> 11 != 0x1B);
    return out;
}

/* A string, decoded in place, as no escape is shorter than its UTF-8. A zero becomes two bytes, so it cannot end it. */
static const char *text(Reader *reader) {
    expect(reader, take(reader, "\""));
    char *start = reader->at, *out = start;
    while (reader->at && reader->at < reader->end && *reader->at != '"') {
        int character = (unsigned char)*reader->at;
        if (character >= 0x80) {
            out = wide_character(reader, out);
        } else if (!take_any(reader, "\\")) {
            *out++ = *reader->at++;
            expect(reader, character >= ' ');
        } else if ((character = take_any(reader, "bfnrt\"\\/u")) != 'u') {
            *out++ = "\b\f\n\r\t\"\\/"[strcspn("bfnrt\"\\/", (char[]){(char)character, 0})];
            expect(reader, character);
        } else {
            unsigned point = code_unit(reader);
            Reader pair = *reader;
            if (point >> 10 == 0x36 && take_any(&pair, "\\") && take_any(&pair, "u")) {
                unsigned low = code_unit(&pair);
                if (low >> 10 == 0x37) *reader = pair, point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
            }
            if (!reader->at) break;
            int following = (point >= 0x80 || !point) + (point >= 0x800) + (point >= 0x10000);
            *out++ = (char)("\x00\xC0\xE0\xF0"[following] | point >> 6 * following);
            while (following--) *out++ = (char)(0x80 | (point >> 6 * following & 0x3F));
        }
    }
    expect(reader, take_any(reader, "\""));
    if (!reader->at) return "";
    *out = 0;
    return start;
}

static const char *key(Reader *reader) {
    const char *name = text(reader);
    expect(reader, take(reader, ":"));
    return name;
}

static void skip_digits(Reader *reader) {
    expect(reader, take_any(reader, "0123456789"));
    while (take_any(reader, "0123456789")) {}
}

static void skip_value(Reader *reader, int depth) {
    char first = peek(reader);
    expect(reader, depth < 128);
    if (first == '"') {
        text(reader);
    } else if (first == '[') {
        for (int64_t seen = 0; more(reader, seen, "[", "]"); seen++) skip_value(reader, depth + 1);
    } else if (first == '{') {
        for (int64_t seen = 0; more(reader, seen, "{", "}"); seen++) key(reader), skip_value(reader, depth + 1);
    } else if (!take(reader, "null") && !take(reader, "true") && !take(reader, "false")) {
        take_any(reader, "-");
        if (!take_any(reader, "0")) skip_digits(reader);
        if (take_any(reader, ".")) skip_digits(reader);
        if (take_any(reader, "eE")) take_any(reader, "+-"), skip_digits(reader);
    }
}

/* A list of sizes, of which the first `room` are kept. Returns their number. The `product` saturates on overflow. */
static int sizes(Reader *reader, int64_t *values, int room, uint64_t *product) {
    int count = 0;
    for (*product = 1; more(reader, count, "[", "]"); count++) {
        uint64_t value = 0;
        expect(reader, peek(reader) >= '0' && peek(reader) <= '9');
        if (!take_any(reader, "0"))
            for (int digit; (digit = take_any(reader, "0123456789"));)
                expect(reader, !__builtin_mul_overflow(value, 10, &value) && !__builtin_add_overflow(value, digit - '0', &value));
        if (__builtin_mul_overflow(*product, value, product)) *product = UINT64_MAX;
        if (count < room) values[count] = (int64_t)value;
    }
    return count;
}

typedef struct {
    const char *name, *dtype;
    int rank, whole; /* whether its span is as long as its elements */
    int64_t shape[MOST_AXES], span[2];
} Tensor;

typedef struct {
    Tensor *tensors;
    Record *records;
    int64_t tensor_count, record_count;
    const char *format;
    int is_checkpoint;
    const char *data;
} Contents;

static void read_tensor(Reader *reader, const char *name, Tensor *tensor) {
    uint64_t count = 0, unused, bits = 0;
    int offsets = 0;
    *tensor = (Tensor){.name = name, .dtype = "", .rank = -1};
    for (int64_t seen = 0; more(reader, seen, "{", "}"); seen++) {
        const char *field = key(reader);
        if (!strcmp(field, "dtype")) tensor->dtype = text(reader);
        else if (!strcmp(field, "shape")) tensor->rank = sizes(reader, tensor->shape, MOST_AXES, &count);
        else if (!strcmp(field, "data_offsets")) offsets = sizes(reader, tensor->span, 2, &unused);
        else skip_value(reader, 2);
    }
    for (size_t number = 0; number < sizeof DTYPES / sizeof *DTYPES; number++)
        if (!strcmp(tensor->dtype, DTYPES[number].code)) bits = DTYPES[number].bits;
    expect(reader, bits && tensor->rank >= 0 && offsets == 2);
    tensor->whole = !__builtin_mul_overflow(count, bits, &bits) && bits % 8 == 0 &&
                    bits / 8 == (uint64_t)tensor->span[1] - (uint64_t)tensor->span[0];
}

static void read_metadata(Reader *reader, Contents *contents) {
    for (int64_t seen = 0; more(reader, seen, "{", "}"); seen++) {
        const char *name = key(reader), *value = text(reader);
        if (!strcmp(name, FORMAT_KEY)) contents->format = value;
        contents->is_checkpoint |= !strcmp(name, CHECKPOINT_KEY);
        if (!strncmp(name, RECORD_PREFIX, sizeof RECORD_PREFIX - 1))
            contents->records[contents->record_count++] = (Record){name + sizeof RECORD_PREFIX - 1, value};
    }
}

static int lies_after(const Tensor *first, const Tensor *second) {
    int position = first->span[0] == second->span[0];
    return (uint64_t)first->span[position] > (uint64_t)second->span[position];
}

/* Shell's sort. */
static void sort_by_span(Tensor *tensors, size_t count) {
    for (size_t gap = count; gap > 1;) {
        gap = gap / 3 + 1;
        for (size_t next = gap, at; next < count; next++) {
            Tensor moved = tensors[next];
            for (at = next; at >= gap && lies_after(&tensors[at - gap], &moved); at -= gap) tensors[at] = tensors[at - gap];
            tensors[at] = moved;
        }
    }
}

static size_t occurrences(char character, const char *text, size_t length, size_t most) {
    size_t count = 0;
    while (length-- && count < most) count += *text++ == character;
    return count;
}

static Tensor *tensor_named(const Contents *contents, const char *name) {
    for (int64_t number = 0; number < contents->tensor_count; number++)
        if (!strcmp(contents->tensors[number].name, name)) return &contents->tensors[number];
    return NULL;
}

/* Check a file and list what it holds. The caller gives back `contents->tensors`. */
static int parse(Model *model, const char *path, const char *content, uint64_t size, Contents *contents) {
    const char *const cut = "%s is cut short, or is not a safetensors file";
    uint64_t length = 0, end = 0;
    if (size >= 8) memcpy(&length, content, 8);
    if (size < 8 || length > size - 8 || length > LONGEST_HEADER) return fail(model, ERROR_FILE, cut, path);
    char digits[8];
    int has_checksum = size >= CHECKSUM_END && !memcmp(content + 8, CHECKSUM_PREFIX, sizeof CHECKSUM_PREFIX - 1);
    if (has_checksum) print_checksum(content, size, digits);
    int damaged = has_checksum && memcmp(digits, content + CHECKSUM_END - 8, 8);

    /* A tensor takes a brace and at least 40 bytes of the header, and a record a colon and at least its prefix. */
    size_t most_tensors = occurrences('{', content + 8, length, length / 40 + 1);
    size_t most_records = occurrences(':', content + 8, length, length / sizeof RECORD_PREFIX + 1);
    size_t needed = most_tensors * sizeof(Tensor) + most_records * sizeof(Record) + length;
    if (!(contents->tensors = borrow(model, needed)))
        return fail(model, ERROR_MEMORY, "there is no memory for the %lld bytes that reading %s takes", (long long)needed, path);
    contents->records = (Record *)(contents->tensors + most_tensors);
    contents->data = content + 8 + length;
    char *header = memcpy(contents->records + most_records, content + 8, length); /* since strings are decoded in place */
    Reader reader = {header, header + length};
    for (int64_t seen = 0; more(&reader, seen, "{", "}"); seen++) {
        const char *name = key(&reader);
        if (strcmp(name, "__metadata__")) {
            Tensor *earlier = tensor_named(contents, name);
            read_tensor(&reader, name, earlier ? earlier : &contents->tensors[contents->tensor_count++]);
        } else if (!take(&reader, "null")) {
            read_metadata(&reader, contents);
        }
    }
    peek(&reader);
    if (reader.at != reader.end) return fail(model, ERROR_FILE, cut, path);
    sort_by_span(contents->tensors, contents->tensor_count);
    for (const Tensor *each = contents->tensors; each < contents->tensors + contents->tensor_count; each++) {
        if ((uint64_t)each->span[0] != end || (uint64_t)each->span[1] < end || !each->whole)
            return fail(model, ERROR_FILE, "%s gives wrong data offsets for '%s'", path, each->name);
        end = each->span[1];
    }
    if (end != size - 8 - length) return fail(model, ERROR_FILE, cut, path);
    if (contents->format && strcmp(contents->format, BY_POSITION) && strcmp(contents->format, BY_CREATION))
        return fail(model, ERROR_FILE, "%s has weights of format %s, but this model reads formats 1 and 2", path,
                    contents->format);
    return damaged ? fail(model, ERROR_FILE, "%s is damaged: its checksum does not match its content", path) : OK;
}
