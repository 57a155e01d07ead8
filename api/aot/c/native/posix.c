/* The functions of system.h, but for the limits, on Linux and other POSIX systems. */

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static void *allocate_aligned(size_t alignment, size_t bytes) {
    void *memory;
    return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}

static void free_aligned(void *memory) { free(memory); }

static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_pools(void) { pthread_mutex_lock(&pools_lock); }
static void unlock_pools(void) { pthread_mutex_unlock(&pools_lock); }

__attribute__((constructor)) static void register_fork_handlers(void) {
    pthread_atfork(lock_pools, unlock_pools, forget_workers);
}

static uint64_t process_number(void) { return getpid(); }

static uint64_t nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static FILE *open_for_reading(const char *path, uint64_t *size) {
    struct stat facts;
    FILE *file = fopen(path, "rbe");
    *size = file && !fstat(fileno(file), &facts) ? facts.st_size : 0;
    return file;
}

/* The length of a path's folder, with its last slash. */
static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 - path : 0;
}

/* Saving follows runtime/files.py. `folder` is empty or ends with a slash. */
static void remove_abandoned_files(const char *folder) {
    DIR *entries = opendir(*folder ? folder : ".");
    for (struct dirent *each; entries && (each = readdir(entries));) {
        const char *suffix = strrchr(each->d_name, '.');
        if (!suffix || strcmp(suffix, TEMPORARY_SUFFIX)) continue;
        int temporary = openat(dirfd(entries), each->d_name, O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
        if (temporary < 0) continue;
        if (!flock(temporary, LOCK_EX | LOCK_NB)) unlinkat(dirfd(entries), each->d_name, 0);
        close(temporary);
    }
    if (entries) closedir(entries);
}

/* A new and locked file. Its name is added to `name`, which holds the folder's. */
static FILE *open_temporary_file(char *name) {
    char *end = name + strlen(name);
    for (unsigned attempt = 0;; attempt++) {
        sprintf(end, ".%x-%llx-%x" TEMPORARY_SUFFIX, (unsigned)getpid(), (unsigned long long)name, attempt);
        FILE *file = fopen(name, "wbxe");
        if (!file && errno == EEXIST) continue;
        if (!file) return NULL;
        flock(fileno(file), LOCK_EX);
        if (!access(name, F_OK)) return file;
        fclose(file);
    }
}

/* Where a path's links lead, even if no file is there yet. Returns 0, or -1 with errno set. */
static int follow_links(const char *path, char target[PATH_MAX]) {
    char link[PATH_MAX];
    ssize_t length = snprintf(target, PATH_MAX, "%s", path);
    for (int links = 0; length < PATH_MAX; links++) {
        if ((length = readlink(target, link, PATH_MAX - 1)) < 0) return 0;
        if (links == 40) return errno = ELOOP, -1;
        link[length] = 0;
        size_t kept = *link == '/' ? 0 : folder_length(target);
        length = kept + snprintf(target + kept, PATH_MAX - kept, "%s", link);
    }
    return errno = ENAMETOOLONG, -1;
}

static int write_atomically(const char *path, const char *content, size_t size) {
    struct stat old;
    int exists = !stat(path, &old), in_place = exists && !S_ISREG(old.st_mode);
    char target[PATH_MAX], temporary[PATH_MAX + 64] = {0};
    if ((exists && access(path, W_OK)) || follow_links(path, target)) return -1;
    memcpy(temporary, target, folder_length(target));
    if (!in_place) remove_abandoned_files(temporary);
    FILE *file = in_place ? fopen(path, "wbe") : open_temporary_file(temporary);
    if (file && exists && !in_place) fchmod(fileno(file), old.st_mode & 0777);
    int written = file && fwrite(content, 1, size, file) == size && !fflush(file);
    int failed = !written || (!in_place && (fsync(fileno(file)) || rename(temporary, target))), cause = errno;
    if (file && failed && !in_place) unlink(temporary);
    if (file) fclose(file);
    errno = cause;
    return -failed;
}
