/* libc's functions that open a file by name. For System V's files in /proc they give the namespace's, as
 * src/proc_files/mod.rs explains. Each first calls the function that it wraps, and so is a cancellation point. */

/* These are inline functions if the headers fortify them. */
#undef _FORTIFY_SOURCE

#include "shim.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

/* musl defines these as macros. */
#undef open64
#undef openat64
#undef creat64
#undef fopen64
#undef freopen64

int throng_find_proc_file(const char *path, int fd);
long throng_open_proc_file(struct thread *, int file, int fd, int flags);

/* Which of the served files the program asked for, or -1. `fd` and errno are the result of opening `path`. These errors
 * show that `path` is a valid pointer, and are those of a kernel or sandbox that lacks the file or forbids it. */
static inline int find_file(const char *path, int fd)
{
    if (fd < 0 && errno != ENOENT && errno != EACCES && errno != EPERM && errno != EROFS)
        return -1;
    return throng_find_proc_file(path, fd);
}

static void close_without_cancellation(int fd)
{
    next_system_call(SYS_close, (long[6]){ fd });
}

__attribute__((cold, noinline)) static int replace_descriptor(int fd, int file, int flags)
{
    /* Neither gives access to a file's contents. */
    if (flags & (O_PATH | O_DIRECTORY))
        return fd;
    long result = CALL(throng_open_proc_file, file, fd, flags);
    if (result < 0 && fd >= 0)
        close_without_cancellation(fd);
    return with_errno(result);
}

/* What to return to a program whose open of `path` gave `fd`. */
static inline int served_descriptor(int fd, const char *path, int flags)
{
    int file = find_file(path, fd);
    return unlikely(file >= 0) ? replace_descriptor(fd, file, flags) : fd;
}

/* The optional argument after `flags`. Reading it when it was not passed is harmless, as it is then ignored. */
#define MODE ({ \
    va_list rest_; \
    va_start(rest_, flags); \
    mode_t mode_ = va_arg(rest_, mode_t); \
    va_end(rest_); \
    mode_; \
})

#define OPENS_DESCRIPTOR(name, parameters, arguments, flags) \
    EXPORT int name parameters; \
    DECLARE_NEXT(name) \
    int name parameters \
    { \
        return served_descriptor(NEXT(name) arguments, path, flags); \
    }

OPENS_DESCRIPTOR(open, (const char *path, int flags, ...), (path, flags, MODE), flags)
OPENS_DESCRIPTOR(open64, (const char *path, int flags, ...), (path, flags, MODE), flags)
OPENS_DESCRIPTOR(openat, (int at, const char *path, int flags, ...), (at, path, flags, MODE), flags)
OPENS_DESCRIPTOR(openat64, (int at, const char *path, int flags, ...), (at, path, flags, MODE), flags)
OPENS_DESCRIPTOR(creat, (const char *path, mode_t mode), (path, mode), O_WRONLY)
OPENS_DESCRIPTOR(creat64, (const char *path, mode_t mode), (path, mode), O_WRONLY)
/* Programs that were built with _FORTIFY_SOURCE call these. */
OPENS_DESCRIPTOR(__open_2, (const char *path, int flags), (path, flags), flags)
OPENS_DESCRIPTOR(__open64_2, (const char *path, int flags), (path, flags), flags)
OPENS_DESCRIPTOR(__openat_2, (int at, const char *path, int flags), (at, path, flags), flags)
OPENS_DESCRIPTOR(__openat64_2, (int at, const char *path, int flags), (at, path, flags), flags)

/* The flags that matter here, for one of fopen's modes. Whatever follows a comma names a character set. */
static int flags_for(const char *mode)
{
    size_t length = strcspn(mode, ",");
    bool writes = mode[0] != 'r' || memchr(mode, '+', length);
    return (writes ? O_RDWR : O_RDONLY) | (memchr(mode, 'e', length) ? O_CLOEXEC : 0);
}

/* What to return to a program whose fopen of `path` gave `stream`. Nothing has been read from the stream yet, so its
 * descriptor can be replaced. */
static FILE *served_stream(FILE *stream, const char *path, const char *mode)
{
    int fd = stream ? fileno_unlocked(stream) : -1, file = find_file(path, fd);
    if (!unlikely(file >= 0))
        return stream;
    long result = CALL(throng_open_proc_file, file, fd, flags_for(mode));
    if (result < 0) {
        if (stream)
            fclose(stream);
        errno = -result;
        return NULL;
    }
    if (!stream && !(stream = fdopen(result, mode)))
        close_without_cancellation(result);
    return stream;
}

#define OPENS_STREAM(name) \
    EXPORT FILE *name(const char *path, const char *mode); \
    DECLARE_NEXT(name) \
    FILE *name(const char *path, const char *mode) \
    { \
        return served_stream(NEXT(name)(path, mode), path, mode); \
    }

OPENS_STREAM(fopen)
OPENS_STREAM(fopen64)

/* A failed freopen has closed the stream for good, so only a success is changed. To fail in the same way, without
 * freeing the stream, this reopens it with a name that no file has. */
#define REOPENS_STREAM(name) \
    EXPORT FILE *name(const char *path, const char *mode, FILE *stream); \
    DECLARE_NEXT(name) \
    FILE *name(const char *path, const char *mode, FILE *stream) \
    { \
        stream = NEXT(name)(path, mode, stream); \
        int fd = stream && path ? fileno_unlocked(stream) : -1, file = fd < 0 ? -1 : find_file(path, fd); \
        long result = unlikely(file >= 0) ? CALL(throng_open_proc_file, file, fd, flags_for(mode)) : 0; \
        if (result < 0) { \
            stream = NEXT(name)("", mode, stream); \
            errno = -result; \
        } \
        return stream; \
    }

REOPENS_STREAM(freopen)
REOPENS_STREAM(freopen64)
