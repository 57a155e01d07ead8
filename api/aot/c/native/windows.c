/* The functions of system.h on Windows, as in runtime/system/. */

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#define NOUSER
#include <fcntl.h>
#include <io.h>
#include <malloc.h>
#include <wchar.h>
#include <windows.h>

enum { PATH_CHARACTERS = 4096, SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };

static void *allocate_aligned(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
static void free_aligned(void *memory) { _aligned_free(memory); }

static int64_t memory_left(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? (int64_t)max(status.ullAvailPhys, status.ullAvailPageFile) : INT64_MAX;
}

static int usable_cpus(void) {
    enum { HARD_CAP = 0x5, WHOLE_MACHINE = 10000 };
    DWORD_PTR own = 0, machine = 0;
    struct { DWORD flags, rate; } job = {0};
    GetProcessAffinityMask(GetCurrentProcess(), &own, &machine);
    QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &job, sizeof job, NULL);
    int all = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), count = own && own != machine ? __builtin_popcountll(own) : all;
    return max(1, (job.flags & HARD_CAP) == HARD_CAP ? min(count, all * (int)job.rate / WHOLE_MACHINE) : count);
}

static SRWLOCK pools_lock = SRWLOCK_INIT;

/* The pool's workers never end, so from now on their code must stay loaded. */
static void lock_pools(void) {
    HMODULE library;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, (void *)&pools_lock, &library);
    AcquireSRWLockExclusive(&pools_lock);
}

static void unlock_pools(void) { ReleaseSRWLockExclusive(&pools_lock); }

static uint64_t process_number(void) { return GetCurrentProcessId(); }

static uint64_t nanoseconds_now(void) {
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    return 100 * ((uint64_t)now.dwHighDateTime << 32 | now.dwLowDateTime);
}

/* Set errno from Windows's last error, and return -1. */
static int failure(void) {
    switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND: case ERROR_PATH_NOT_FOUND: case ERROR_INVALID_NAME: return errno = ENOENT, -1;
    case ERROR_ACCESS_DENIED: case ERROR_SHARING_VIOLATION: case ERROR_WRITE_PROTECT: return errno = EACCES, -1;
    case ERROR_DISK_FULL: case ERROR_HANDLE_DISK_FULL: return errno = ENOSPC, -1;
    case ERROR_INSUFFICIENT_BUFFER: case ERROR_FILENAME_EXCED_RANGE: return errno = ENAMETOOLONG, -1;
    default: return errno = EIO, -1;
    }
}

/* A file that another process reads or replaces is refused for a moment. This waits, for about a second in all. */
static int is_worth_retrying(int *attempts) {
    DWORD error = GetLastError();
    if ((error != ERROR_ACCESS_DENIED && error != ERROR_SHARING_VIOLATION) || ++*attempts > 200) return 0;
    return Sleep(5), 1;
}

/* A path is UTF-8 if it can be, and otherwise in the system's code page, as those in `argv` are. */
static int widen(const char *path, wchar_t wide[PATH_CHARACTERS]) {
    return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, PATH_CHARACTERS) ||
           MultiByteToWideChar(CP_ACP, 0, path, -1, wide, PATH_CHARACTERS);
}

/* NULL if it fails. Others may rename the file while it is open. */
static HANDLE open_shared(const wchar_t *path, DWORD access, DWORD creation) {
    HANDLE file = CreateFileW(path, access, SHARE_ALL, NULL, creation, 0, NULL);
    return file == INVALID_HANDLE_VALUE ? NULL : file;
}

static HANDLE open_existing(const wchar_t *path, DWORD access) {
    HANDLE file;
    for (int attempts = 0; !(file = open_shared(path, access, OPEN_EXISTING)) && is_worth_retrying(&attempts);) {}
    return file;
}

static FILE *open_for_reading(const char *path, uint64_t *size) {
    wchar_t wide[PATH_CHARACTERS];
    LARGE_INTEGER bytes;
    HANDLE file = widen(path, wide) ? open_existing(wide, GENERIC_READ) : NULL;
    if (!file) return failure(), NULL;
    *size = GetFileSizeEx(file, &bytes) ? bytes.QuadPart : 0;
    int descriptor = _open_osfhandle((intptr_t)file, _O_RDONLY | _O_NOINHERIT);
    FILE *stream = descriptor < 0 ? NULL : _fdopen(descriptor, "rb");
    if (!stream) descriptor < 0 ? CloseHandle(file) : _close(descriptor);
    return stream;
}

/* `name` is where a file's name goes in `path`. A running save has its file open, so that one cannot be opened alone. */
static void remove_abandoned_files(wchar_t *path, wchar_t *name) {
    WIN32_FIND_DATAW each;
    wcscpy(name, L"*" TEMPORARY_SUFFIX);
    HANDLE entries = FindFirstFileW(path, &each);
    if (entries == INVALID_HANDLE_VALUE) return;
    do {
        wcscpy(name, each.cFileName);
        HANDLE file = CreateFileW(path, DELETE, 0, NULL, OPEN_EXISTING, FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT, NULL);
        if (file != INVALID_HANDLE_VALUE) CloseHandle(file);
    } while (FindNextFileW(entries, &each));
    FindClose(entries);
}

static void copy_permissions(const wchar_t *source, const wchar_t *destination) {
    DWORD bytes = 1 << 17;
    void *descriptor = malloc(bytes);
    if (descriptor && GetFileSecurityW(source, DACL_SECURITY_INFORMATION, descriptor, bytes, &bytes))
        SetFileSecurityW(destination, DACL_SECURITY_INFORMATION, descriptor);
    free(descriptor);
}

static int write_all(HANDLE file, const char *content, size_t size) {
    for (DWORD written; size; content += written, size -= written)
        if (!WriteFile(file, content, (DWORD)min(size, 1u << 30), &written, NULL)) return failure();
    return 0;
}

static int replace_file(const wchar_t *target, const char *content, size_t size) {
    wchar_t temporary[PATH_CHARACTERS + MAX_PATH], *name = wcscpy(temporary, target);
    for (wchar_t *each = temporary; *each; each++)
        if (wcschr(L"/\\:", *each)) name = each + 1;
    remove_abandoned_files(temporary, name);
    *name++ = L'.';
    name += wcslen(_ui64tow(nanoseconds_now() ^ (uint64_t)GetCurrentThreadId() << 40, name, 16));
    wcscpy(name, L"" TEMPORARY_SUFFIX);
    HANDLE file = open_shared(temporary, GENERIC_WRITE, CREATE_NEW);
    if (!file) return failure();
    copy_permissions(target, temporary);
    int status = write_all(file, content, size), attempts = 0;
    if (!status && !FlushFileBuffers(file)) status = failure();
    while (!status && !MoveFileExW(temporary, target, MOVEFILE_REPLACE_EXISTING))
        if (!is_worth_retrying(&attempts)) status = failure();
    CloseHandle(file);
    if (status) DeleteFileW(temporary);
    return status;
}

static int write_atomically(const char *path, const char *content, size_t size) {
    wchar_t given[PATH_CHARACTERS], resolved[PATH_CHARACTERS];
    if (!widen(path, given)) return failure();
    HANDLE old = open_existing(given, GENERIC_WRITE); /* refuses a read-only file */
    if (!old) return GetLastError() == ERROR_FILE_NOT_FOUND ? replace_file(given, content, size) : failure();
    if (GetFileType(old) != FILE_TYPE_DISK) {
        int status = write_all(old, content, size);
        return CloseHandle(old), status;
    }
    DWORD length = GetFinalPathNameByHandleW(old, resolved, PATH_CHARACTERS, 0); /* where its links lead */
    CloseHandle(old);
    return replace_file(length && length < PATH_CHARACTERS ? resolved : given, content, size);
}
