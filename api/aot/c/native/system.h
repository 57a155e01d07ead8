/* All that the hosted part asks of the operating system. systems.py names the files that define these. */

static void *allocate_aligned(size_t alignment, size_t bytes); /* or NULL */
static void free_aligned(void *memory);                        /* NULL is allowed */
static int64_t memory_left(void);                              /* in bytes; INT64_MAX if nothing tells */
static int usable_cpus(void);
static void lock_pools(void);
static void unlock_pools(void);
static uint64_t process_number(void);
static uint64_t nanoseconds_now(void);

/* These two set errno if they fail. */
static FILE *open_for_reading(const char *path, uint64_t *size);                  /* or NULL */
static int write_atomically(const char *path, const char *content, size_t size); /* 0, or -1 */

/* And the one thing that a system with fork must call: in the child, with the pools locked. */
static void forget_workers(void);
