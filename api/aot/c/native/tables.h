/* The types of the tables that describe a model. They mirror runtime/package/manifest.py and runtime/program.py. */

typedef int64_t (*Entry)(int64_t frame); /* an address is a 64-bit word on every machine */

typedef struct {
    const char *name, *dtype;
    uint8_t itemsize, rank, is_random, is_integer, is_streaming;
    uint8_t is_frozen; /* whether programs read `initial` in place, so that it is in its layout and not in C order */
    const void *initial; /* NULL for zeros, or if the library does not hold it */
    const int64_t *shape;
    const char *record, *by_position, *by_position_alone; /* as in runtime/identity.py */
} Variable;

typedef struct {
    const char *code;
    int bits;
} Dtype;

typedef struct {
    int axis;
    int64_t step, extent;
} Dimension; /* of a stored array, as in runtime/values/layout.py */

typedef struct {
    int dimension_count;
    const Dimension *dimensions;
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
    int number;                       /* among all the programs */
    int64_t derived_bytes;
    const int64_t *written, *sources; /* 0 or 1 for each of the stage's variables */
} Program;

typedef struct {
    int variable_count;
    const int64_t *variables;
    int program_counts[TARGET_COUNT];
    const Program *programs[TARGET_COUNT];
} Stage;

typedef struct {
    const char *takes;
    int free_count, argument_count, result_count, stage_count;
    const Stage *stages;
    const int64_t *ranks; /* of the arguments */
    void (*extents)(const int64_t *free_extents, int64_t *extents); /* of all the arguments, end to end */
} Function;
