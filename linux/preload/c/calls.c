/* libc's System V functions, and syscall(). */

#include "shim.h"

#include <linux/futex.h>
#include <stdarg.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

DECLARE_NEXT(syscall)
DECLARE_NEXT(pthread_cancel)

__thread struct thread self __attribute__((tls_model("initial-exec")));

/* What the Rust half returns when pthread_cancel interrupts a blocked call. */
#define CANCELLED (-ECANCELED)

/* How many threads are inside this file's pthread_cancel. */
int cancels_in_progress;

/* Clears is_cancelled, and waits until no thread is in this file's pthread_cancel. That wrapper sets the flag before
 * it calls libc's pthread_cancel, so without the wait pthread_testcancel could miss the request. */
static void wait_for_cancellation(void)
{
    __atomic_store_n(&self.is_cancelled, 0, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&cancels_in_progress, __ATOMIC_SEQ_CST))
        usleep(50);
}

/* Makes a call that is a cancellation point. The thread is unwound from pthread_testcancel here, where no Rust frame
 * is on the stack. If the thread has disabled cancellation, the interrupted call is repeated. */
#define CANCELLABLE(call) ({ \
    long outcome_; \
    do { \
        if (unlikely(__atomic_load_n(&self.is_cancelled, __ATOMIC_RELAXED))) \
            wait_for_cancellation(); \
        pthread_testcancel(); \
        outcome_ = call; \
    } while (unlikely(outcome_ == CANCELLED)); \
    outcome_; \
})

EXPORT int semget(key_t key, int nsems, int flags)
{
    return with_errno(CALL(throng_semget, key, nsems, flags));
}

EXPORT int semop(int id, struct sembuf *ops, size_t count)
{
    return with_errno(CALL(throng_semtimedop, id, ops, count, NULL));
}

EXPORT int semtimedop(int id, struct sembuf *ops, size_t count, const struct timespec *timeout)
{
    return with_errno(CALL(throng_semtimedop, id, ops, count, timeout));
}

/* The fourth argument is optional. Reading it when it was not passed is harmless, as a command that takes no
 * argument ignores the value. */
EXPORT int semctl(int id, int number, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    uintptr_t argument = va_arg(rest, uintptr_t);
    va_end(rest);
    return with_errno(CALL(throng_semctl, id, number, command, argument));
}

EXPORT int msgget(key_t key, int flags)
{
    return with_errno(CALL(throng_msgget, key, flags));
}

EXPORT int msgsnd(int id, const void *message, size_t length, int flags)
{
    return with_errno(CANCELLABLE(CALL(throng_msgsnd, id, message, length, flags)));
}

EXPORT ssize_t msgrcv(int id, void *message, size_t length, long type, int flags)
{
    return with_errno(CANCELLABLE(CALL(throng_msgrcv, id, message, length, type, flags)));
}

EXPORT int msgctl(int id, int command, struct msqid_ds *buffer)
{
    return with_errno(CALL(throng_msgctl, id, command, buffer));
}

EXPORT int shmget(key_t key, size_t size, int flags)
{
    return with_errno(CALL(throng_shmget, key, size, flags));
}

EXPORT void *shmat(int id, const void *address, int flags)
{
    return (void *)with_errno(CALL(throng_shmat, id, address, flags));
}

EXPORT int shmdt(const void *address)
{
    return with_errno(CALL(throng_shmdt, address));
}

EXPORT int shmctl(int id, int command, struct shmid_ds *buffer)
{
    return with_errno(CALL(throng_shmctl, id, command, buffer));
}

/* libc interrupts a thread only in one of libc's own cancellation points. This wrapper also wakes a thread that is
 * blocked in this library's msgsnd or msgrcv.
 *
 * An initial-exec variable is at the same offset from every thread's pthread_t, which locates the target's `self`.
 * The target's wake_futex is read before libc's pthread_cancel, after which the target may be joined and its
 * thread-local storage freed. */
EXPORT int pthread_cancel(pthread_t thread)
{
    if (pthread_equal(thread, pthread_self()))
        return NEXT(pthread_cancel)(thread);
    struct thread *other = (void *)((uintptr_t)&self - (uintptr_t)pthread_self() + (uintptr_t)thread);
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    __atomic_fetch_add(&cancels_in_progress, 1, __ATOMIC_SEQ_CST);
    __atomic_store_n(&other->is_cancelled, 1, __ATOMIC_SEQ_CST);
    uint32_t *wake_futex = __atomic_load_n(&other->wake_futex, __ATOMIC_SEQ_CST);
    int error = NEXT(pthread_cancel)(thread);
    __atomic_fetch_sub(&cancels_in_progress, 1, __ATOMIC_SEQ_CST);
    if (wake_futex) {
        __atomic_fetch_or(wake_futex, 1, __ATOMIC_SEQ_CST);
        NEXT(syscall)(SYS_futex, wake_futex, FUTEX_WAKE, 1);
    }
    pthread_setcancelstate(state, NULL);
    return error;
}

/* Calls libc's syscall() with six arguments. */
long next_system_call(long number, const long *a)
{
    return NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

/* syscall() is not a cancellation point, so a call that pthread_cancel interrupted is repeated. */
#define UNCANCELLABLE(call) ({ \
    long outcome_; \
    while (unlikely((outcome_ = call) == CANCELLED)) \
        __atomic_store_n(&self.is_cancelled, 0, __ATOMIC_SEQ_CST); \
    outcome_; \
})

EXPORT long syscall(long number, ...)
{
    long a[6], result;
    va_list rest;
    va_start(rest, number);
    for (int index = 0; index < 6; index++)
        a[index] = va_arg(rest, long);
    va_end(rest);

    switch (number) {
    case SYS_semget:
        return with_errno(CALL(throng_semget, a[0], a[1], a[2]));
    case SYS_semop:
    case SYS_semtimedop:
        return with_errno(CALL(throng_semtimedop, a[0], (void *)a[1], a[2], number == SYS_semop ? NULL : (void *)a[3]));
    case SYS_semctl:
        return with_errno(CALL(throng_semctl, a[0], a[1], a[2], a[3]));
    case SYS_msgget:
        return with_errno(CALL(throng_msgget, a[0], a[1]));
    case SYS_msgsnd:
        return with_errno(UNCANCELLABLE(CALL(throng_msgsnd, a[0], (void *)a[1], a[2], a[3])));
    case SYS_msgrcv:
        return with_errno(UNCANCELLABLE(CALL(throng_msgrcv, a[0], (void *)a[1], a[2], a[3], a[4])));
    case SYS_msgctl:
        return with_errno(CALL(throng_msgctl, a[0], a[1], (void *)a[2]));
    case SYS_shmget:
        return with_errno(CALL(throng_shmget, a[0], a[1], a[2]));
    case SYS_shmat:
        return with_errno(CALL(throng_shmat, a[0], (void *)a[1], a[2]));
    case SYS_shmdt:
        return with_errno(CALL(throng_shmdt, (void *)a[0]));
    case SYS_shmctl:
        return with_errno(CALL(throng_shmctl, a[0], a[1], (void *)a[2]));
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_madvise:
        return affects_attachments(number, a) ? mapping_call(number, a) : next_system_call(number, a);
    case SYS_execve:
    case SYS_execveat:
        return exec_system_call(number, a);
    case SYS_setfsgid:
        result = next_system_call(number, a);
        throng_after_setfsgid(a[0]);
        return result;
    case SYS_setuid:
    case SYS_setgid:
    case SYS_setreuid:
    case SYS_setregid:
    case SYS_setresuid:
    case SYS_setresgid:
    case SYS_setfsuid:
    case SYS_setgroups:
    case SYS_capset:
    case SYS_unshare:
    case SYS_setns:
        result = next_system_call(number, a);
        throng_credentials_changed();
        return result;
    default:
        return next_system_call(number, a);
    }
}

/* The System V calls are never passed on to a third library, so only they can be taken from it without a loop. */
DECLARE_DIRECT(syscall, long, long number, long a, long b, long c, long d, long e, long f)
{
    static const long served[] = { SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget, SYS_msgsnd,
                                   SYS_msgrcv, SYS_msgctl, SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl };
    for (size_t index = 0; index < sizeof served / sizeof *served; index++)
        if (number == served[index])
            return syscall(number, a, b, c, d, e, f);
    return libc_syscall(number, a, b, c, d, e, f);
}
