/* The exec functions and posix_spawn, which pass the library and the namespace on whatever environment they are given.
 * src/exec/ makes the decisions. libc's functions call one another directly, so each must be overridden.
 *
 * They may run in a signal handler or in the child of a vfork, so they never call malloc. */

#include "exec.h"

#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

DECLARE_NEXT(execv)
DECLARE_NEXT(execve)
DECLARE_NEXT(execvp)
DECLARE_NEXT(execvpe)
DECLARE_NEXT(fexecve)
DECLARE_NEXT(posix_spawn)
DECLARE_NEXT(posix_spawnp)

/* Tells a nested `throng run` that this library will warn about its command, so that it does not too. */
EXPORT const bool throng_checks_programs = true;

/* AddressSanitizer refuses to start after another library has been preloaded, unless it is told this. `throng run`
 * also says it in ASAN_OPTIONS, for a program that defines this function itself. */
EXPORT const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* An environment of more words than this is built in a mapping. A thread's or a handler's stack can be small. */
#define MAX_STACK_WORDS 256

/* Such a mapping. A child of vfork that succeeds in its exec leaves the mapping in its parent. So a thread records
 * its latest in `mapping_key`, and unmaps a leftover when it next needs one, or when it exits. */
struct mapping {
    size_t bytes;
    pid_t owner;
    char *words[];
};

static pthread_key_t mapping_key;
static bool has_mapping_key;

static void unmap(void *mapping)
{
    next_system_call(SYS_munmap, (long[6]){ (long)mapping, ((struct mapping *)mapping)->bytes });
}

/* pthread_setspecific allocates nothing for a process's first 32 keys, and this is among the first. */
__attribute__((constructor)) static void create_mapping_key(void)
{
    has_mapping_key = !pthread_key_create(&mapping_key, unmap) && mapping_key < 32;
}

static void record(struct mapping *mapping)
{
    if (has_mapping_key)
        pthread_setspecific(mapping_key, mapping);
}

static struct mapping *map_words(size_t count)
{
    /* A mapping of this process or its parent may belong to a call that a signal handler has interrupted. */
    struct mapping *leftover = has_mapping_key ? pthread_getspecific(mapping_key) : NULL;
    record(NULL);
    if (leftover && leftover->owner != getpid() && leftover->owner != getppid())
        unmap(leftover);
    size_t bytes = sizeof(struct mapping) + count * sizeof(char *);
    long arguments[6] = { 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1 };
    struct mapping *mapping = (void *)next_system_call(SYS_mmap, arguments);
    if (mapping == MAP_FAILED)
        return NULL;
    *mapping = (struct mapping){ bytes, getpid() };
    record(mapping);
    return mapping;
}

/* One call of a function that starts a program. */
struct call {
    /* Makes the call with another environment. Returns 0 or an errno. */
    int (*forward)(const struct call *, char *const *envp);
    /* The function that `forward` calls, if it has a choice. */
    void *next;
    /* What `path` is relative to. */
    int directory;
    const char *path;
    /* Whether a `path` without a slash is looked up in PATH. */
    bool searches;
    char *const *argv, *const *envp;
    /* execveat's flags. */
    int flags;
    /* posix_spawn's other arguments. */
    pid_t *pid;
    const posix_spawn_file_actions_t *file_actions;
    const posix_spawnattr_t *attributes;
};

static enum action check_file(const struct call *call, const char *path)
{
    short flags = 0;
    if (call->attributes)
        posix_spawnattr_getflags(call->attributes, &flags);
    const char *name = *path ? path : call->argv && call->argv[0] ? call->argv[0] : "a program";
    /* An absolute path makes the descriptor irrelevant, so it may be -1. */
    int directory = *path == '/' ? AT_FDCWD : call->directory;
    return throng_check_exec(directory, path, name, call->envp, flags & POSIX_SPAWN_RESETIDS);
}

/* Checks the file that the call will execute, searching PATH as execvp does. */
static enum action check(const struct call *call)
{
    /* The kernel reads the path first, so that a bad pointer gives EFAULT and not a crash. */
    if (next_system_call(SYS_faccessat, (long[6]){ AT_FDCWD, (long)call->path, F_OK }) && errno == EFAULT)
        return NO_PROGRAM;
    if (!call->searches || strchr(call->path, '/'))
        return check_file(call, call->path);
    const char *entry = getenv("PATH") ?: "/bin:/usr/bin";
    for (size_t name_length = strlen(call->path), length;; entry += length + 1) {
        length = strcspn(entry, ":");
        if (length + name_length < PATH_MAX) {
            char path[length + name_length + 2], *end = mempcpy(path, entry, length);
            if (length)
                *end++ = '/';
            strcpy(end, call->path);
            enum action action = check_file(call, path);
            if (action != NO_PROGRAM)
                return action;
        }
        if (!entry[length])
            return NO_PROGRAM;
    }
}

/* Makes the call with an environment that suits the action. Returns 0 or an errno. */
static int forward(const struct call *call, enum action action)
{
    if (action == REFUSE)
        return ELIBACC;
    size_t count = environment_words(call->envp, action);
    if (!count)
        return call->forward(call, call->envp);
    if (count <= MAX_STACK_WORDS) {
        char *words[count];
        memset(words, 0, sizeof words);
        size_t used = throng_build_environment(call->envp, action, words, count);
        /* The size differs only if another thread has just changed the environment. */
        return used == count ? call->forward(call, words) : forward(call, action);
    }
    struct mapping *mapping = map_words(count);
    if (!mapping)
        return ENOMEM;
    size_t used = throng_build_environment(call->envp, action, mapping->words, count);
    int error = used == count ? call->forward(call, mapping->words) : forward(call, action);
    record(NULL);
    unmap(mapping);
    return error;
}

static int exec(const struct call *call)
{
    errno = forward(call, check(call));
    return -1;
}

static int forward_exec(const struct call *call, char *const *envp)
{
    ((__typeof__(execve) *)call->next)(call->path, call->argv, envp);
    return errno;
}

/* Calls `next`, which is an execve, or an execvpe if `searches`. */
static int exec_path(void *next, bool searches, const char *path, char *const *argv, char *const *envp)
{
    return exec(&(struct call){ forward_exec, next, AT_FDCWD, path, searches, argv, .envp = envp });
}

EXPORT int execve(const char *path, char *const argv[], char *const envp[])
{
    return exec_path(NEXT(execve), false, path, argv, envp);
}

DECLARE_DIRECT(execve, int, const char *path, char *const argv[], char *const envp[])
{
    return exec_path(libc_execve, false, path, argv, envp);
}

EXPORT int execvpe(const char *file, char *const argv[], char *const envp[])
{
    return exec_path(NEXT(execvpe), true, file, argv, envp);
}

/* Another library may wrap execv or execvp, so they are called unless the environment has to change. */
static int forward_with_environ(const struct call *call, char *const *envp)
{
    if (envp == environ)
        (call->searches ? NEXT(execvp) : NEXT(execv))(call->path, call->argv);
    else
        (call->searches ? NEXT(execvpe) : NEXT(execve))(call->path, call->argv, envp);
    return errno;
}

EXPORT int execv(const char *path, char *const argv[])
{
    return exec(&(struct call){ forward_with_environ, NULL, AT_FDCWD, path, false, argv, .envp = environ });
}

EXPORT int execvp(const char *file, char *const argv[])
{
    return exec(&(struct call){ forward_with_environ, NULL, AT_FDCWD, file, true, argv, .envp = environ });
}

/* Hides a parameter from the compiler, which would drop a test for null because libc's header says `nonnull`. */
static const char *maybe_null(const char *pointer)
{
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* The body of an execl function: collects the arguments from `first` on, and passes them to `function`. */
#define EXEC_LIST(function, path, first, envp) \
    va_list rest; \
    size_t count = 1; \
    va_start(rest, first); \
    for (const char *word = maybe_null(first); word; word = va_arg(rest, char *)) \
        count++; \
    va_end(rest); \
    char *argv[count]; \
    argv[0] = (char *)first; \
    va_start(rest, first); \
    for (size_t index = 1; index < count; index++) \
        argv[index] = va_arg(rest, char *); \
    char *const *variables = envp; \
    va_end(rest); \
    return function(path, argv, variables)

EXPORT int execl(const char *path, const char *first, ...)
{
    EXEC_LIST(execve, path, first, environ);
}

EXPORT int execle(const char *path, const char *first, ...)
{
    EXEC_LIST(execve, path, first, va_arg(rest, char **));
}

EXPORT int execlp(const char *file, const char *first, ...)
{
    EXEC_LIST(execvpe, file, first, environ);
}

static int forward_fexecve(const struct call *call, char *const *envp)
{
    NEXT(fexecve)(call->directory, call->argv, envp);
    return errno;
}

EXPORT int fexecve(int fd, char *const argv[], char *const envp[])
{
    return exec(&(struct call){ forward_fexecve, NULL, fd, "", false, argv, .envp = envp });
}

static int forward_execveat(const struct call *call, char *const *envp)
{
    long arguments[6] = { call->directory, (long)call->path, (long)call->argv, (long)envp, call->flags };
    next_system_call(SYS_execveat, arguments);
    return errno;
}

EXPORT int execveat(int directory, const char *path, char *const argv[], char *const envp[], int flags)
{
    return exec(&(struct call){ forward_execveat, NULL, directory, path, false, argv, envp, .flags = flags });
}

static int raw_execve(const char *path, char *const argv[], char *const envp[])
{
    return next_system_call(SYS_execve, (long[6]){ (long)path, (long)argv, (long)envp });
}

long exec_system_call(long number, const long *a)
{
    if (number == SYS_execve)
        return exec_path(raw_execve, false, (char *)a[0], (char **)a[1], (char **)a[2]);
    return execveat(a[0], (char *)a[1], (char **)a[2], (char **)a[3], a[4]);
}

static int forward_spawn(const struct call *call, char *const *envp)
{
    __typeof__(posix_spawn) *next = call->next;
    return next(call->pid, call->path, call->file_actions, call->attributes, call->argv, envp);
}

/* Opens the directory that the child will be in after these file actions, or returns AT_FDCWD. */
static int open_final_directory(const posix_spawn_file_actions_t *actions)
{
    int directory = AT_FDCWD;
#ifdef __GLIBC__
    /* glibc has no function that reads the actions. This is its `struct __spawn_action`, unchanged since 2.29. */
    const struct {
        enum { CHDIR = 3, FCHDIR } kind;
        union {
            const char *path;
            int fd;
            long size[3];
        };
    } *each = actions ? (void *)actions->__actions : NULL;
    for (int left = actions ? actions->__used : 0; left; left--, each++) {
        if (each->kind != CHDIR && each->kind != FCHDIR)
            continue;
        bool has_path = each->kind == CHDIR;
        long arguments[6] = { has_path ? directory : each->fd, (long)(has_path ? each->path : "."), O_PATH | O_CLOEXEC };
        int next = next_system_call(SYS_openat, arguments);
        if (directory >= 0)
            next_system_call(SYS_close, (long[6]){ directory });
        directory = next < 0 ? AT_FDCWD : next;
    }
#endif
    return directory;
}

#define SPAWN_PARAMETERS \
    pid_t *pid, const char *path, const posix_spawn_file_actions_t *file_actions, const posix_spawnattr_t *attributes, \
    char *const argv[], char *const envp[]
#define SPAWN_ARGUMENTS pid, path, file_actions, attributes, argv, envp

/* Calls `next`, which is a posix_spawn, or a posix_spawnp if `searches`. */
static int spawn(void *next, bool searches, SPAWN_PARAMETERS)
{
    int directory = open_final_directory(file_actions);
    struct call call = { forward_spawn, next, directory, path, searches, argv, envp, 0, pid, file_actions, attributes };
    enum action action = check(&call);
    if (directory >= 0)
        next_system_call(SYS_close, (long[6]){ directory });
    return forward(&call, action);
}

EXPORT int posix_spawn(SPAWN_PARAMETERS)
{
    return spawn(NEXT(posix_spawn), false, SPAWN_ARGUMENTS);
}

DECLARE_DIRECT(posix_spawn, int, SPAWN_PARAMETERS)
{
    return spawn(libc_posix_spawn, false, SPAWN_ARGUMENTS);
}

EXPORT int posix_spawnp(SPAWN_PARAMETERS)
{
    return spawn(NEXT(posix_spawnp), true, SPAWN_ARGUMENTS);
}

DECLARE_DIRECT(posix_spawnp, int, SPAWN_PARAMETERS)
{
    return spawn(libc_posix_spawnp, true, SPAWN_ARGUMENTS);
}

/* These are in glibc from 2.39, and give a pidfd in place of the PID. ENOSYS is also their error on an old kernel. */
EXPORT int pidfd_spawn(SPAWN_PARAMETERS);
EXPORT int pidfd_spawnp(SPAWN_PARAMETERS);
DECLARE_NEXT(pidfd_spawn)
DECLARE_NEXT(pidfd_spawnp)

int pidfd_spawn(SPAWN_PARAMETERS)
{
    return next_pidfd_spawn ? spawn(next_pidfd_spawn, false, SPAWN_ARGUMENTS) : ENOSYS;
}

int pidfd_spawnp(SPAWN_PARAMETERS)
{
    return next_pidfd_spawnp ? spawn(next_pidfd_spawnp, true, SPAWN_ARGUMENTS) : ENOSYS;
}
