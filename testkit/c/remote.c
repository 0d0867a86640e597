/* `remote DIRECTORY LABEL`: a thread that makes whatever system calls it is told to. LABEL is a number
 * by which the test identifies the thread.
 *
 * It reads commands from the FIFO DIRECTORY/LABEL. Each is six ints, and the contents of a piece of memory
 * that is at a fixed address. It answers with its label, the call's result or minus its errno, and what that
 * memory then holds. The tasks that it creates take commands in the same way, under labels of their own.
 * Threads are made with raw clone() and share one errno, so of their commands that overlap only one may fail. */
#include "testproc.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* The first int of a command: see `Request` in src/remote_threads.rs. Any other value is the number of
 * a system call. */
enum {
    FORK = -1,
    THREAD = -2,
    EXEC = -3,
    CLONE3 = -4,
    AUTO_REAP = -5,
    TAKE_SIGNALS = -6,
    FORK_BY = -7,
    VFORK = -8,
    SET_USER = -9,
    SWAP_WORD = -10,
};
enum { STACK_BYTES = 128 * 1024, MEMORY_BYTES = 320 };

#define MEMORY ((char *)0x10000000)
#define WORD ((int *)0x10010000)

static const char *directory;
/* These signals stay blocked, so that /proc shows them as pending once they have been sent. */
static sigset_t watched;

static int serve(void *label);

static long execute(intptr_t own_label, const int *command)
{
    const int thread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
    void *new_label = (void *)(intptr_t)command[1];
    char number[24];
    long result;

    switch (command[0]) {
    case FORK:
        result = syscall(SYS_clone, command[2], 0, 0, 0, 0);
        return result == 0 ? serve(new_label) : result;
    case THREAD:
        result = MUST(mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        return clone(serve, (char *)result + STACK_BYTES, thread | command[2], new_label, WORD, NULL, WORD);
    case EXEC:
        snprintf(number, sizeof number, "%ld", (long)own_label);
        return execl("/proc/thread-self/exe", "testproc", "remote", directory, number, NULL);
    case CLONE3:
        result = syscall(SYS_clone3, MEMORY, (long)command[2]);
        return result == 0 ? serve(new_label) : result;
    case AUTO_REAP:
        return sigaction(SIGCHLD, &(struct sigaction){.sa_flags = command[1] ? SA_NOCLDWAIT : 0}, NULL);
    case TAKE_SIGNALS:
        /* glibc's wrapper would turn SI_TKILL into SI_USER. */
        while (syscall(SYS_rt_sigtimedwait, &watched, MEMORY, &(struct timespec){0}, (long)_NSIG / 8) > 0)
            continue;
        return 0;
    case FORK_BY:
        result = syscall(command[2]);
        return result == 0 ? serve(new_label) : result;
    case VFORK:
        /* The child runs on this stack, so it must not return. */
        result = vfork();
        if (result == 0)
            _exit(serve(new_label));
        return result;
    case SET_USER:
        result = syscall(SYS_setresuid, command[1], command[2], command[3]);
        return result == 0 ? prctl(PR_SET_DUMPABLE, 1) : result;
    case SWAP_WORD:
        return __atomic_exchange_n(WORD, command[1], __ATOMIC_SEQ_CST);
    default:
        return syscall(command[0], (long)command[1], (long)command[2], (long)command[3], (long)command[4],
                       (long)command[5]);
    }
}

static void answer(int label, int result)
{
    struct iovec parts[] = {{&label, sizeof label}, {&result, sizeof result}, {MEMORY, MEMORY_BYTES}};

    MUST(writev(STDOUT_FILENO, parts, 3));
}

/* Runs the commands for the thread with this label. It never returns. */
static int serve(void *label)
{
    char path[256];
    int command[6];
    struct iovec parts[] = {{command, sizeof command}, {MEMORY, MEMORY_BYTES}};

    snprintf(path, sizeof path, "%s/%ld", directory, (long)(intptr_t)label);
    int fifo = MUST(open(path, O_RDWR | O_CLOEXEC));
    while (MUST(readv(fifo, parts, 2)) == sizeof command + MEMORY_BYTES) {
        long result = execute((intptr_t)label, command);

        answer((intptr_t)label, result == -1 ? -errno : result);
    }
    _exit(1);
}

/* Answers once at startup. After an exec, that is the answer to the EXEC command. */
void mode_remote(char **args)
{
    directory = args[0];
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGHUP);
    sigaddset(&watched, SIGUSR1);
    MUST(sigprocmask(SIG_BLOCK, &watched, NULL));
    MUST(mmap(MEMORY, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    MUST(mmap(WORD, sizeof *WORD, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    answer(atoi(args[1]), 0);
    serve((void *)(intptr_t)atoi(args[1]));
}
