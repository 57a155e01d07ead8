/* What a hosted model takes from the machine: memory, entropy, and a pool of threads. */

/* Zeros, written so that their pages are there before any call needs them; or NULL if memory cannot hold them. */
static void *allocate(size_t bytes) {
    if (bytes >= COUNTED_BYTES && (int64_t)bytes > memory_left()) return NULL;
    void *memory = allocate_aligned(8 * LINE_WORDS, bytes ? bytes : 1);
    return memory ? memset(memory, 0, bytes) : NULL;
}

static void *take_memory(Model *model, size_t bytes) { return allocate(bytes); }
static void *borrow(Model *model, size_t bytes) { return allocate(bytes); }
static void give_back(void *borrowed) { free_aligned(borrowed); }

static int grow_arena(Model *model, int64_t bytes) {
    free_aligned(model->arena); /* first, so that the two need not fit together */
    return (model->arena = allocate(bytes)) != NULL;
}

/* A seed that differs from call to call, and from process to process. */
static uint64_t entropy(void) {
    static uint64_t calls;
    uint64_t call = __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
    return nanoseconds_now() ^ (process_number() << 32 ^ call) * 0xD1342543DE82EF95;
}

/* Workers never end, so there is one pool of each size for the life of the process. */
typedef struct Pool {
    struct Pool *next;
    int64_t *words;
    int threads;
} Pool;

static Pool *pools;

static size_t pool_bytes(int threads) { return 8 * SHARE_WORDS * (1 + (size_t)threads); }

__attribute__((unused)) static void forget_workers(void) {
    fork_entropy = entropy();
    for (Pool *pool = pools; pool; pool = pool->next) {
        memset(pool->words, 0, pool_bytes(pool->threads));
        pool->words[POOL_THREADS] = pool->threads;
    }
    unlock_pools();
}

static int64_t *pool_of(int threads) {
    lock_pools();
    Pool *pool = pools;
    while (pool && pool->threads != threads) pool = pool->next;
    int64_t *words = pool ? pool->words : allocate(pool_bytes(threads) + sizeof(Pool));
    if (!pool && words) {
        words[POOL_THREADS] = threads;
        pool = (Pool *)((char *)words + pool_bytes(threads));
        *pool = (Pool){pools, words, threads};
        pools = pool;
    }
    unlock_pools();
    return words;
}
