/* Which tensor of a weight file belongs to which variable, by the rules of runtime/identity.py. */

typedef struct {
    const char *name, *text;
} Record;

/* A record is a list of words: its group, its position and its marks. Returns the one after `word`, or "". */
static const char *next_word(const char *word) {
    word += strcspn(word, " ");
    return word + (*word == ' ');
}

static int same_word(const char *first, const char *second) {
    size_t length = strcspn(first, " ");
    return length == strcspn(second, " ") && !memcmp(first, second, length);
}

/* How many marks of each kind two records share, in 16 bits a kind, with the most reliable kind in the highest bits. */
static uint64_t shared_marks(const char *own, const char *other) {
    uint64_t score = 0;
    for (const char *mark = next_word(next_word(own)); *mark; mark = next_word(mark)) {
        const char *found = next_word(next_word(other));
        while (*found && !same_word(mark, found)) found = next_word(found);
        if (*found) score += (uint64_t)1 << 16 * (3 - strcspn(MARK_KINDS, (char[]){*mark, 0}));
    }
    return score;
}

static int same_position(const char *first, const char *second) {
    return same_word(first, second) && same_word(next_word(first), next_word(second));
}

/* Whether a record fits a variable better than its own does, and better than it fits the variable at its position. */
static int is_rival(const Variable *variable, const Record *positional, const Record *record) {
    uint64_t score = shared_marks(variable->record, record->text) >> 16;
    if (score <= shared_marks(variable->record, positional->text) >> 16) return 0;
    for (const Variable *other = VARIABLES; other < VARIABLES + VARIABLE_COUNT; other++)
        if (same_position(other->record, record->text)) return score > shared_marks(other->record, record->text) >> 16;
    return 1;
}

/* Set `chosen` to the variable's record, or to NULL if the file does not know its group. Returns an error or NULL. */
static const char *choose(const Variable *variable, const Record *records, int64_t count, const Record **chosen) {
    const Record *best = NULL, *positional = NULL, *each;
    uint64_t highest = 0;
    int64_t rivals = 0, ties = 0, twins = 0;
    for (each = records; !positional && each < records + count; each++)
        if (same_position(variable->record, each->text)) positional = each;
    if ((*chosen = positional) && !strcmp(variable->record, positional->text)) return NULL;
    for (each = records; each < records + count; each++) {
        if (!same_word(variable->record, each->text)) continue;
        if (positional) {
            if (is_rival(variable, positional, each)) *chosen = rivals++ ? positional : each;
            continue;
        }
        uint64_t score = shared_marks(variable->record, each->text);
        if (!best || score > highest) *chosen = best = each, highest = score, ties = 0;
        ties += score == highest;
        twins += (score >> 32 & 0xFFFF) != 0;
    }
    if (positional) return rivals && !variable->is_random ? SWAPPED : NULL;
    return best && (!highest || ties > 1 || (twins > 1 && !(highest & 0xFFFF))) ? AMBIGUOUS : NULL;
}
