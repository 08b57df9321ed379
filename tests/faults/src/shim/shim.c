// Preloaded into a member, to stand between it and its disk and clock.
//
//   ZABRA_SHIM_SYNC_DELAY_US  is added to every fsync and fdatasync.
//   ZABRA_SHIM_CONTROLS       names a file that holds `struct controls`, which the harness changes at will.
//   ZABRA_SHIM_JOURNAL        names a file that gets what it takes to undo each change, and a note of each sync.
//   ZABRA_SHIM_PINS           names a directory for a link to each changed file, under its inode number. That
//                             keeps the file at hand, and its number unused, after it is renamed or deleted.
//
// Every regular file but the standard streams counts as the member's disk.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define PAGE_BYTES 4096
#define CRASH_POINT_EXIT_CODE 86
#define REAL(name) ({ static void *found; (typeof(&name))(found ?: (found = dlsym(RTLD_NEXT, #name))); })

// The same order as `Control` in mod.rs.
struct controls {
    int64_t clock_offset_s, sync_delay_us, write_errno, sync_errno, read_errno, changes_until_crash;
    int64_t metadata_reads_until_error, errors_given;
};

// The same as in power_loss.rs.
enum kind { CHANGED = 1, SYNCED, CREATED, RENAMED, UNLINKED, SYNC_FAILED };
struct record {
    uint64_t kind, inode, first, second, payload_length, changed_length;
};

static struct controls no_controls;
static volatile struct controls *controls = &no_controls;
static int64_t fixed_sync_delay_us;
static const char *pins;
static int journal = -1;
static uint64_t records;
// Held from noting a change until it is made, so that a sync never takes credit for a change still to come.
static pthread_mutex_t order = PTHREAD_MUTEX_INITIALIZER;

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    abort();
}

__attribute__((constructor)) static void start(void) {
    const char *delay = getenv("ZABRA_SHIM_SYNC_DELAY_US"), *path;
    if (delay) fixed_sync_delay_us = atoll(delay);
    if ((path = getenv("ZABRA_SHIM_CONTROLS"))) {
        int file = REAL(open64)(path, O_RDWR | O_CLOEXEC);
        controls = mmap(NULL, sizeof no_controls, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        require(controls != MAP_FAILED, path);
        // A member must not outlive a harness that was killed.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    if ((path = getenv("ZABRA_SHIM_JOURNAL")) && (pins = getenv("ZABRA_SHIM_PINS"))) {
        journal = REAL(open64)(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        require(journal >= 0, path);
    }
}

static int is_on_disk(int file, struct stat *status) {
    return controls != &no_controls && file > 2 && fstat(file, status) == 0 && S_ISREG(status->st_mode);
}

static int refuse(int64_t error) {
    __atomic_add_fetch(&controls->errors_given, 1, __ATOMIC_RELAXED);
    errno = error;
    return -1;
}

static void note(struct record record, const void *payload) {
    struct iovec parts[] = {{&record, sizeof record}, {(void *)payload, record.payload_length}};
    require(writev(journal, parts, 2) == (ssize_t)(sizeof record + record.payload_length), "the shim's journal");
    records++;
    // Most changes are appends to the log, which have crash points of their own.
    if (record.kind >= CREATED && record.kind <= UNLINKED && controls->changes_until_crash && !--controls->changes_until_crash)
        _exit(CRASH_POINT_EXIT_CODE);
}

// Returns the file's inode number, or 0 if there is no such file. Directories are not pinned.
static uint64_t pin(const char *path) {
    struct stat status;
    char link[PATH_MAX];
    if (stat(path, &status) != 0) return 0;
    snprintf(link, sizeof link, "%s/%ju", pins, (uintmax_t)status.st_ino);
    linkat(AT_FDCWD, path, AT_FDCWD, link, AT_SYMLINK_FOLLOW);
    return status.st_ino;
}

// Notes the length of a file and the bytes that are about to be overwritten or cut off.
static void note_change_at(const char *path, uint64_t offset, uint64_t length) {
    struct stat status;
    int reader = REAL(open64)(path, O_RDONLY | O_CLOEXEC);
    require(reader >= 0 && fstat(reader, &status) == 0, path);
    uint64_t size = status.st_size, present = offset < size ? size - offset : 0;
    uint64_t changed_length = length == UINT64_MAX ? 0 : length;
    if (length > present) length = present;
    char *old = malloc(length + 1);
    require(old && REAL(pread64)(reader, old, length, offset) == (ssize_t)length, path);
    note((struct record){CHANGED, pin(path), offset, size, length, changed_length}, old);
    free(old);
    close(reader);
}

static void note_change(int file, uint64_t offset, uint64_t length) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    if (journal >= 0) note_change_at(path, offset, length);
}

// Notes a change to the directory that holds `path`.
static void note_entry(enum kind kind, uint64_t file, uint64_t replaced, const char *path, const char *from) {
    char paths[2 * PATH_MAX], copy[PATH_MAX];
    struct stat directory;
    snprintf(copy, sizeof copy, "%s", path);
    require(stat(dirname(copy), &directory) == 0, path);
    int length = snprintf(paths, sizeof paths, "%s\n%s", path, from);
    note((struct record){kind, directory.st_ino, file, replaced, length}, paths);
}

// `offset` is -1 for the file's own position.
static ssize_t write_to_disk(int file, const void *bytes, size_t length, off64_t offset, off64_t size) {
    off64_t at = offset >= 0 ? offset : fcntl(file, F_GETFL) & O_APPEND ? size : lseek64(file, 0, SEEK_CUR);
    int64_t error = controls->write_errno;
    if (error) {
        // The kernel takes a write page by page, so the disk can give out between two of them.
        static int is_first = 1;
        size_t in_first_page = PAGE_BYTES - at % PAGE_BYTES;
        if (length <= in_first_page || !__atomic_exchange_n(&is_first, 0, __ATOMIC_RELAXED)) return refuse(error);
        length = in_first_page;
    }
    pthread_mutex_lock(&order);
    note_change(file, at, length);
    ssize_t written = offset < 0 ? REAL(write)(file, bytes, length) : REAL(pwrite64)(file, bytes, length, offset);
    pthread_mutex_unlock(&order);
    return written;
}

ssize_t write(int file, const void *bytes, size_t length) {
    struct stat status;
    if (is_on_disk(file, &status)) return write_to_disk(file, bytes, length, -1, status.st_size);
    return REAL(write)(file, bytes, length);
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    struct stat status;
    if (is_on_disk(file, &status)) return write_to_disk(file, bytes, length, offset, status.st_size);
    return REAL(pwrite64)(file, bytes, length, offset);
}

ssize_t pread64(int file, void *bytes, size_t length, off64_t offset) {
    int64_t error = controls->read_errno;
    return error ? refuse(error) : REAL(pread64)(file, bytes, length, offset);
}

static int is_in_sleds_metadata(int file) {
    char link[32], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/checkpoint/metadata/");
}

ssize_t read(int file, void *bytes, size_t length) {
    volatile int64_t *countdown = &controls->metadata_reads_until_error;
    if (*countdown > 0 && is_in_sleds_metadata(file) && __atomic_sub_fetch(countdown, 1, __ATOMIC_RELAXED) == 0)
        return refuse(EIO);
    return REAL(read)(file, bytes, length);
}

int ftruncate64(int file, off64_t length) {
    pthread_mutex_lock(&order);
    note_change(file, length, UINT64_MAX);
    int result = REAL(ftruncate64)(file, length);
    pthread_mutex_unlock(&order);
    return result;
}

static int sync_with(int file, int (*real_sync)(int)) {
    pthread_mutex_lock(&order);
    uint64_t covered = records;
    pthread_mutex_unlock(&order);
    int64_t delay_us = fixed_sync_delay_us + controls->sync_delay_us, error = controls->sync_errno;
    struct timespec delay = {delay_us / 1000000, delay_us % 1000000 * 1000};
    while (delay_us && nanosleep(&delay, &delay) != 0 && errno == EINTR) {}
    if (journal < 0) return error ? refuse(error) : real_sync(file);
    // The journal decides what survives, so the real disk is spared.
    struct stat status;
    if (fstat(file, &status) != 0) return -1;
    pthread_mutex_lock(&order);
    note((struct record){error ? SYNC_FAILED : SYNCED, status.st_ino, covered, 0, 0}, "");
    pthread_mutex_unlock(&order);
    return error ? refuse(error) : 0;
}

int fsync(int file) { return sync_with(file, REAL(fsync)); }

int fdatasync(int file) { return sync_with(file, REAL(fdatasync)); }

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (journal < 0 || !(flags & (O_CREAT | O_TRUNC))) return REAL(open64)(path, flags, mode);
    int existed = access(path, F_OK) == 0;
    if (!existed && controls->write_errno) return refuse(controls->write_errno);
    pthread_mutex_lock(&order);
    if (existed && flags & O_TRUNC) note_change_at(path, 0, UINT64_MAX);
    int file = REAL(open64)(path, flags, mode);
    if (file >= 0 && !existed) note_entry(CREATED, pin(path), 0, path, "");
    pthread_mutex_unlock(&order);
    return file;
}

int rename(const char *from, const char *to) {
    if (journal < 0) return REAL(rename)(from, to);
    pthread_mutex_lock(&order);
    uint64_t file = pin(from), replaced = pin(to);
    int result = REAL(rename)(from, to);
    if (result == 0) note_entry(RENAMED, file, replaced, to, from);
    pthread_mutex_unlock(&order);
    return result;
}

int unlink(const char *path) {
    if (journal < 0) return REAL(unlink)(path);
    pthread_mutex_lock(&order);
    uint64_t file = pin(path);
    int result = REAL(unlink)(path);
    if (result == 0) note_entry(UNLINKED, file, 0, path, "");
    pthread_mutex_unlock(&order);
    return result;
}

// Only the time of day jumps, as it does when an operator or NTP steps the clock.
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) time->tv_sec += controls->clock_offset_s;
    return result;
}
