/* What the library needs to know of the machine: its CPU's family and modes, and a pool of threads. */

#if defined(__x86_64__)
#include <cpuid.h>

static int has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* avx2 and avx512 stand for the levels x86-64-v3 and v4, with registers that the kernel saves. */
static int runs(const char *family) {
    unsigned a, b, c, d, basic, extended, saved;
    if (!strcmp(family, "baseline")) return 1;
    if (!__get_cpuid(1, &a, &b, &basic, &d) || !__get_cpuid(0x80000001, &a, &b, &extended, &d)) return 0;
    if (!has(basic, bit_FMA | bit_MOVBE | bit_OSXSAVE | bit_AVX | bit_F16C) || !has(extended, bit_LZCNT)) return 0;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!strcmp(family, "avx2")) return has(saved, 0x06);
    return has(saved, 0xE6) && has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
}

#define FLUSHING 0x9FC0
static uint64_t exchange_mode(uint64_t mode) {
    uint32_t old, new = (uint32_t)mode;
    __asm__ volatile("stmxcsr %0\n\tldmxcsr %1" : "=m"(old) : "m"(new) : "memory");
    return old;
}
#else
static int runs(const char *family) { return !strcmp(family, "neon"); }

#define FLUSHING (1 << 24)
static uint64_t exchange_mode(uint64_t mode) {
    uint64_t old;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}
#endif

/* The number of the best target that this CPU runs and FORNO_CPU allows, or -1. */
static int choose_target(void) {
    const char *asked = getenv("FORNO_CPU");
    for (int target = 0; target < TARGET_COUNT; target++)
        if ((!asked || !*asked || !strcmp(asked, TARGETS[target])) && runs(TARGETS[target])) return target;
    return -1;
}

static int usual_threads(void) {
    const char *asked = getenv("FORNO_NUM_THREADS");
    cpu_set_t allowed;
    if (asked && atoi(asked) > 0) return atoi(asked);
    return least_allowed("cpu", group_cpus, sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed));
}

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

/* Bits that no other call gives, in this process or another. */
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
        pool->words[TEAM_THREADS] = pool->threads;
    }
    unlock_pools();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock_pools, unlock_pools, forget_workers); }

static int64_t *pool_of(int threads) {
    lock_pools();
    Pool *pool = pools;
    while (pool && pool->threads != threads) pool = pool->next;
    int64_t *words = pool ? pool->words : allocate(pool_bytes(threads) + sizeof(Pool));
    if (!pool && words) {
        words[TEAM_THREADS] = threads;
        pool = (Pool *)((char *)words + pool_bytes(threads));
        *pool = (Pool){pools, words, threads};
        pools = pool;
    }
    unlock_pools();
    return words;
}
