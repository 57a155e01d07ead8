/* The types of the tables that describe a model. They mirror manifest.py and runtime/program.py. */

typedef int64_t (*Entry)(int64_t *frame);
int64_t forno_parallel(void *pool, void *task, int64_t *frame, int64_t count);

typedef struct {
    const char *name, *dtype;
    int itemsize, rank, random;
    const int64_t *shape;
} Variable;

typedef struct {
    const int64_t *order;
    int64_t width;
    int panelled;
} Layout;

typedef struct {
    const void *data;
    int rank;
    const int64_t *shape;
} Argument;

typedef struct {
    void *data;
    int rank;
    int64_t capacity; /* elements */
    int64_t *shape;   /* may be NULL */
} Result;

typedef struct {
    Entry plan, run;
    int constant_count;
    const Argument *constants;
    const char *const *checks;
} Program;

typedef struct {
    int variable_count;
    const int64_t *variables;
    int program_counts[TARGET_COUNT];
    const Program *programs[TARGET_COUNT];
} Stage;

typedef struct {
    const char *takes;
    int argument_count, result_count, stage_count;
    const Stage *stages;
    /* For each argument its rank, and then for each axis a and b, where the extent is a + b * the batch size. */
    const int64_t *growth;
} Function;

typedef struct {
    const char *name;
    const void *address;
} Symbol;
