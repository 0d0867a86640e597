/* Hooks for start-up, fork, changes of credentials, and exit. */

#include "shim.h"

#include <grp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <unistd.h>

/* Weak, because glibc has it only since 2.32. */
extern char __libc_single_threaded __attribute__((weak));
int __cxa_atexit(void (*)(void *), void *, void *);
int capset(void *header, const void *data);

/* Wraps a libc function, so that each thread reads its credentials again at its next System V call. */
#define CHANGES_CREDENTIALS(name, parameters, arguments) \
    DECLARE_NEXT(name) \
    EXPORT int name parameters \
    { \
        int result = NEXT(name) arguments; \
        throng_credentials_changed(); \
        return result; \
    }

CHANGES_CREDENTIALS(setuid, (uid_t id), (id))
CHANGES_CREDENTIALS(setgid, (gid_t id), (id))
CHANGES_CREDENTIALS(seteuid, (uid_t id), (id))
CHANGES_CREDENTIALS(setegid, (gid_t id), (id))
CHANGES_CREDENTIALS(setreuid, (uid_t real, uid_t effective), (real, effective))
CHANGES_CREDENTIALS(setregid, (gid_t real, gid_t effective), (real, effective))
CHANGES_CREDENTIALS(setresuid, (uid_t real, uid_t effective, uid_t saved), (real, effective, saved))
CHANGES_CREDENTIALS(setresgid, (gid_t real, gid_t effective, gid_t saved), (real, effective, saved))
CHANGES_CREDENTIALS(setfsuid, (uid_t id), (id))
CHANGES_CREDENTIALS(setgroups, (size_t count, const gid_t *groups), (count, groups))
CHANGES_CREDENTIALS(initgroups, (const char *user, gid_t group), (user, group))
CHANGES_CREDENTIALS(capset, (void *header, const void *data), (header, data))
CHANGES_CREDENTIALS(unshare, (int flags), (flags))
CHANGES_CREDENTIALS(setns, (int fd, int kind), (fd, kind))

DECLARE_NEXT(setfsgid)

EXPORT int setfsgid(gid_t id)
{
    int result = NEXT(setfsgid)(id);
    throng_after_setfsgid(id);
    return result;
}

static void before_fork(void)
{
    enter(IN_FORK);
    throng_before_fork(&self);
}

static void after_fork_in_parent(void)
{
    throng_after_fork_in_parent(&self);
    leave(IN_FORK);
}

static void after_fork_in_child(void)
{
    cancels_in_progress = 0;
    throng_after_fork_in_child(&self);
    leave(IN_FORK);
}

/* The destructor of the thread-specific key. With asynchronous cancellation, it can run in the middle of a System V
 * call. */
static void on_thread_exit(void *unused __attribute__((unused)))
{
    bool is_in_call = self.busy & IN_CALL;
    enter(IN_CALL);
    throng_thread_exit(&self, is_in_call);
    leave(IN_CALL);
}

/* Whether to apply the process's undo entries and drop its attachments as it exits. That only saves other processes
 * from detecting the death later. So it is skipped if there may be other threads, which could still rely on a
 * semaphore that would be released. */
static bool can_clean_up_at_exit(void)
{
    return &__libc_single_threaded && __libc_single_threaded && !self.busy && throng_has_joined();
}

/* This is registered before libc starts main, so it runs after every destructor. Buffered output is flushed first,
 * since a semaphore that is about to be released may guard it. */
static void on_process_exit(void *unused __attribute__((unused)))
{
    if (can_clean_up_at_exit()) {
        fflush(NULL);
        CALL(throng_process_exit);
    }
}

DECLARE_NEXT(_exit)

EXPORT void _exit(int status)
{
    if (can_clean_up_at_exit())
        CALL(throng_process_exit);
    NEXT(_exit)(status);
    __builtin_unreachable();
}

/* The library is linked with `-z initfirst`, so that no other library's constructor can bind to libc before
 * bind_libc. This therefore runs before libc's own constructor too, which would set `environ` to the same value. */
__attribute__((constructor)) static void start(int argc, char **argv, char **envp)
{
    pthread_key_t key;
    int saved = errno;
    (void)argc, (void)argv;
    if (!environ)
        environ = envp;
    bind_libc();
    if (pthread_key_create(&key, on_thread_exit) == 0)
        throng_start(key);
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    __cxa_atexit(on_process_exit, NULL, NULL);
    errno = saved;
}
