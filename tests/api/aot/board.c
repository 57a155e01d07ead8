/* Starts a bare Cortex-M, or a RISC-V process with no C library, and runs the test's `program`. It prints words in hex. */

#include <stddef.h>
#include <stdint.h>

static void program(void);

#ifdef __arm__
static void ask_host(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}
static void print_line(const char *line) { ask_host(4, line); }
static void stop(void) { ask_host(0x18, (void *)0x20026); }
void _start(void);
__attribute__((section(".vectors"), used)) static const void *const VECTORS[] = {(void *)0x20080000, _start, stop, stop};
#else
static void ask_host(long number, long first, long second, long third) {
    register long a7 __asm__("a7") = number, a0 __asm__("a0") = first, a1 __asm__("a1") = second, a2 __asm__("a2") = third;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a7), "r"(a1), "r"(a2) : "memory");
}
static void print_line(const char *line) { ask_host(64, 1, (long)line, 9); }
static void stop(void) { ask_host(93, 0, 0, 0); }
#endif

static void print(uint32_t word) {
    char line[10] = "00000000\n";
    for (int digit = 0; digit < 8; digit++) line[digit] = "0123456789abcdef"[word >> (28 - 4 * digit) & 15];
    print_line(line);
}

/* The last word printed is how deep the stack went. */
__attribute__((noinline)) static void run(void) {
    enum { PAINTED = 16384, OWN = 32, PAINT = 0x5EED5EED };
    volatile uint32_t top = 0, *word, *floor = (uint32_t *)((uintptr_t)&top - PAINTED);
    for (word = floor; word < floor + PAINTED / 4 - OWN; word++) *word = PAINT;
    void (*volatile not_inlined)(void) = program;
    not_inlined();
    for (word = floor; *word == PAINT;) word++;
    print((uintptr_t)&top - (uintptr_t)word);
}

void _start(void) {
#ifdef __arm__
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* turns the floating-point unit on */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
#endif
    run();
    stop();
}
