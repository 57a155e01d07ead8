/* How many threads a model takes if it is not told. */

static const char SPACES[] = " \t\n\v\f\r";

/* The positive integer that `text` holds before its end or `separator`, ignoring white space; or 0 if there is none. */
static int count_in(const char *text, char separator) {
    char *end;
    text += strspn(text, SPACES);
    long count = strtol(text, &end, 10);
    end += strspn(end, SPACES);
    return *text >= '0' && *text <= '9' && (!*end || *end == separator) && count <= INT32_MAX ? count : 0;
}

/* As `thread_count` in runtime/cpu/pool.py. It is 0 if FORNO_NUM_THREADS is set to anything but a count. */
static int usual_threads(void) {
    const char *asked = getenv("FORNO_NUM_THREADS"), *openmp = getenv("OMP_NUM_THREADS");
    if (asked && asked[strspn(asked, SPACES)]) return count_in(asked, 0);
    int cpus = usable_cpus();
    int outermost = openmp ? count_in(openmp, ',') : 0; /* OpenMP allows a count for each level of nesting */
    return outermost && outermost < cpus ? outermost : cpus;
}
