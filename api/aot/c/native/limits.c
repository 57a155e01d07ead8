/* What Linux lets this process have: CPU time and memory, as in runtime/system/linux.py. */

#include <sched.h>

enum { TEXT_BYTES = 8192, PATH_BYTES = 1024 };

/* A file's text, after a line break, so that every line follows one. It is empty if the file cannot be read. */
static const char *read_text(const char *folder, const char *name, char text[TEXT_BYTES]) {
    snprintf(text, TEXT_BYTES, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    text[0] = '\n', text[1 + (file ? fread(text + 1, 1, TEXT_BYTES - 2, file) : 0)] = 0;
    if (file) fclose(file);
    return text;
}

/* The number after `label`, or 0 if there is none. */
static int64_t number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    return found ? atoll(found + strlen(label)) : 0;
}

/* The minimum of `most` and of `allows(folder, version)` over the cgroups that hold this process. */
static int64_t least_allowed(const char *controller, int64_t (*allows)(const char *, int), int64_t most) {
    char memberships[TEXT_BYTES], folder[PATH_BYTES], wanted[32], *rest = memberships;
    read_text("/proc/self", "cgroup", memberships);
    snprintf(wanted, sizeof wanted, ",%s,", controller);
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *controllers = strchr(line, ':'), *path = controllers ? strchr(controllers + 1, ':') : NULL;
        if (!path) continue;
        int version = path == controllers + 1 ? 2 : 1;
        *controllers = *path++ = ',';
        char *found = strstr(controllers, wanted);
        if (version == 1 && (!found || found + strlen(wanted) > path)) continue;
        /* A container may see its own group at the top of the mount, whatever the path says. */
        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = 0;
            snprintf(folder, PATH_BYTES, "/sys/fs/cgroup/%s%s", version == 1 ? controller : "", path);
            int64_t allowed = allows(folder, version);
            if (allowed < most) most = allowed;
        }
    }
    return most;
}

static int64_t group_cpus(const char *folder, int version) {
    char text[TEXT_BYTES];
    int64_t quota = atoll(read_text(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", text));
    int64_t period = version == 1 ? atoll(read_text(folder, "cpu.cfs_period_us", text)) : number_after(text, " ");
    return quota <= 0 || period <= 0 ? INT64_MAX : quota < period ? 1 : quota / period;
}

static int64_t group_memory(const char *folder, int version) {
    char text[TEXT_BYTES];
    int64_t limit = atoll(read_text(folder, version == 1 ? "memory.limit_in_bytes" : "memory.max", text));
    if (limit <= 0) return INT64_MAX;
    read_text(folder, "memory.stat", text);
    int64_t used = version == 1 ? number_after(text, "\ntotal_rss ") + number_after(text, "\ntotal_shmem ")
                                : number_after(text, "\nanon ") + number_after(text, "\nshmem ");
    return limit - limit / KERNEL_SHARE - used;
}

static int64_t memory_left(void) {
    char text[TEXT_BYTES];
    read_text("/proc", "meminfo", text);
    int64_t left = 1024 * (number_after(text, "\nMemAvailable:") + number_after(text, "\nSwapFree:"));
    return least_allowed("memory", group_memory, strstr(text, "\nMemAvailable:") ? left : INT64_MAX);
}

#ifdef __x86_64__
static int fast_count(const cpu_set_t *cpus) { return CPU_COUNT(cpus); }
#else
/* How many have over half the capacity of the fastest, which leaves out Arm's efficiency cores. */
static int fast_count(const cpu_set_t *cpus) {
    int capacities[CPU_SETSIZE] = {0}, most = 0, count = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        char folder[64], text[TEXT_BYTES];
        if (!CPU_ISSET(cpu, cpus)) continue;
        snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d", cpu);
        if ((capacities[cpu] = atoi(read_text(folder, "cpu_capacity", text))) <= 0) return CPU_COUNT(cpus);
        if (capacities[cpu] > most) most = capacities[cpu];
    }
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) count += 2 * capacities[cpu] > most;
    return count;
}
#endif

static int usable_cpus(void) {
    cpu_set_t allowed;
    return least_allowed("cpu", group_cpus, sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : fast_count(&allowed));
}
