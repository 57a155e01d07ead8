/* What the core needs of <string.h>, where there is none. Every C compiler brings the first three. */

void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);

static size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}

static int strncmp(const char *first, const char *second, size_t most) {
    for (; most && *first && *first == *second; most--) first++, second++;
    return most ? (unsigned char)*first - (unsigned char)*second : 0;
}

static int strcmp(const char *first, const char *second) { return strncmp(first, second, SIZE_MAX); }

static const char *strchr(const char *text, int character) {
    while (*text && *text != (char)character) text++;
    return *text == (char)character ? text : NULL;
}

static size_t strcspn(const char *text, const char *stops) {
    size_t length = 0;
    while (!strchr(stops, text[length])) length++;
    return length;
}
