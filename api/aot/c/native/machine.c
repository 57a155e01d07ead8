/* What the library takes from the machine: memory, entropy, and a pool of threads. */

/* Zeros, written so that their pages are there before any call needs them; or NULL if memory cannot hold them. */
static void *allocate(size_t bytes) {
    void *memory;
    if (bytes >= COUNTED_BYTES && (int64_t)bytes > memory_left()) return NULL;
    return posix_memalign(&memory, 8 * LINE_WORDS, bytes ? bytes : 1) ? NULL : memset(memory, 0, bytes);
}

/* Workers never end, so there is one pool of each size for the life of the process. */
typedef struct Pool {
    struct Pool *next;
    int64_t *words;
    int threads;
} Pool;

static Pool *pools;
static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;

static size_t pool_bytes(int threads) { return 8 * SHARE_WORDS * (1 + (size_t)threads); }
static void lock_pools(void) { pthread_mutex_lock(&pools_lock); }
static void unlock_pools(void) { pthread_mutex_unlock(&pools_lock); }

/* A seed that differs from call to call, and from process to process. */
static uint64_t entropy(void) {
    static uint64_t calls;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t call = __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
    return (now.tv_sec * 1000000000ull + now.tv_nsec) ^ ((uint64_t)getpid() << 32 ^ call) * 0xD1342543DE82EF95;
}

static uint64_t fork_entropy; /* drawn at the latest fork, so that a call needs no system call to see that */

static void forget_workers(void) {
    fork_entropy = entropy();
    for (Pool *pool = pools; pool; pool = pool->next) {
        memset(pool->words, 0, pool_bytes(pool->threads));
        pool->words[POOL_THREADS] = pool->threads;
    }
    unlock_pools();
}

__attribute__((constructor)) static void register_fork_handlers(void) {
    pthread_atfork(lock_pools, unlock_pools, forget_workers);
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
