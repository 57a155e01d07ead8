/* What macOS lets this process have: CPUs and memory, as in runtime/system/macos.py. */

#include <dlfcn.h>
#include <sys/sysctl.h>

/* A number that `sysctl` shows, or 0 if this version of macOS lacks it. Its name may hold %d, for `level`. */
static int64_t system_number(const char *pattern, int level) {
    char name[64];
    int64_t value = 0;
    size_t size = sizeof value;
    snprintf(name, sizeof name, pattern, level);
    return sysctlbyname(name, &value, &size, NULL, 0) ? 0 : value;
}

static int64_t memory_left(void) {
    int64_t bytes = system_number("hw.memsize", 0);
    return bytes ? bytes : INT64_MAX;
}

static int usable_cpus(void) {
    int count = 0;
    for (int level = 0; level < system_number("hw.nperflevels", 0); level++) {
        char name[64], kind[64] = "";
        size_t size = sizeof kind - 1;
        snprintf(name, sizeof name, "hw.perflevel%d.name", level);
        sysctlbyname(name, kind, &size, NULL, 0);
        if (strcmp(kind, "Efficiency")) count += system_number("hw.perflevel%d.logicalcpu", level);
    }
    if (!count) count = system_number("hw.logicalcpu", 0);
    return count ? count : 1;
}

/* The pool's workers never end, so their code must stay loaded. */
__attribute__((constructor)) static void stay_loaded(void) {
    Dl_info library;
    if (dladdr((void *)stay_loaded, &library)) dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
