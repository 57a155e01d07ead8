/* What differs between the hosted architectures: the test of the CPU's features, and the mode that flushes denormal numbers.
 * TARGET_RUNS and FLUSHING come from the tables in codegen/target.py. */

#if defined(__x86_64__)
#include <cpuid.h>

enum { CPUID_EAX, CPUID_EBX, CPUID_ECX, CPUID_EDX };

__attribute__((unused)) static int has_features(unsigned leaf, unsigned subleaf, int word, unsigned bits) {
    unsigned words[4];
    return __get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3) && (words[word] & bits) == bits;
}

/* Whether the operating system saves these registers. The instruction exists only if the CPU reports OSXSAVE. */
__attribute__((unused)) static int saves_registers(unsigned bits) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (low & bits) == bits;
}

static uint64_t exchange_mode(uint64_t mode) {
    uint32_t old, new = (uint32_t)mode;
    __asm__ volatile("stmxcsr %0\n\tldmxcsr %1" : "=m"(old) : "m"(new) : "memory");
    return old;
}
#elif defined(__aarch64__)
#if defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

__attribute__((unused)) static int has_arm_feature(unsigned long auxiliary_entry, unsigned long bit, const char *sysctl) {
    int found = 0;
#if defined(__linux__)
    found = (getauxval(auxiliary_entry) & bit) != 0;
#elif defined(__APPLE__)
    size_t size = sizeof found;
    if (sysctlbyname(sysctl, &found, &size, NULL, 0)) found = 0;
#endif
    (void)auxiliary_entry, (void)bit, (void)sysctl;
    return found;
}

static uint64_t exchange_mode(uint64_t mode) {
    uint64_t old;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}
#else
#error "forno's C library supports x86-64 and aarch64, and this compiler is for another architecture"
#endif

/* The number of the best target that this CPU runs and FORNO_CPU allows, or -1. */
static int choose_target(void) {
    const char *asked = getenv("FORNO_CPU");
    for (int target = 0; target < TARGET_COUNT; target++)
        if ((!asked || !*asked || !strcmp(asked, TARGETS[target])) && TARGET_RUNS(target)) return target;
    return -1;
}
