/* Fixtures in states other than plain sleep, and with signals. */
#include "fixtures.h"

#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Waits for the child to exit or stop, as `change` says, without reaping it. */
static void await_child(pid_t child, int change)
{
    siginfo_t info;

    MUST(waitid(P_PID, child, &info, change | WNOWAIT));
}

static void add_zombie(const char *name, void (*setup)(void))
{
    pid_t child = add_child(name, setup);

    MUST(kill(child, SIGKILL));
    await_child(child, WEXITED);
}

static void switch_to_user(void)
{
    switch_user(USER_ID);
}

void setup_zombie(void)
{
    add_zombie("dead", NULL);
    add_zombie("dead-fifteen-ch", switch_to_user);
}

/* The main thread exits alone, and stays a zombie while the other two threads live. */
void setup_zombie_leader(void)
{
    add_thread("survivor-1", NULL);
    add_thread("survivor-2", NULL);
    close(STDERR_FILENO);
    syscall(SYS_exit, 0);
}

/* A zombie leader whose table of descriptors has grown past the 64 slots that it starts with. */
void setup_large_fd_table(void)
{
    MUST(dup2(STDIN_FILENO, 100));
    setup_zombie_leader();
}

static void add_second_thread(void)
{
    add_thread("second-thread", NULL);
}

void setup_stopped(void)
{
    pid_t child = add_child("halted", add_second_thread);

    MUST(kill(child, SIGSTOP));
    await_child(child, WSTOPPED);
}

void setup_traced(void)
{
    pid_t child = add_child("tracee", NULL);

    MUST(ptrace(PTRACE_ATTACH, child, NULL, NULL));
    MUST(waitpid(child, NULL, 0));
}

static int never_exec(void *unused)
{
    (void)unused;
    sleep_as("vfork-child");
}

/* Stays in state D forever, waiting for a vfork child that never execs. The two share a descriptor
 * table, so when the child closes standard error, that reports both as ready. */
void setup_vfork(void)
{
    static _Alignas(16) char stack[64 * 1024];
    int flags = CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD;

    MUST(clone(never_exec, stack + sizeof stack, flags, NULL));
}

static void *block_in_vfork(void *unused)
{
    set_name("in-state-d");
    setup_vfork();
    return unused;
}

/* A process in which only the second thread is in state D. */
void setup_blocked_thread(void)
{
    start_thread(block_in_vfork, NULL);
    sleep_forever();
}

static void on_signal(int number)
{
    (void)number;
}

static void block(int number)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
}

static void leave_signal_pending(void)
{
    block(SIGWINCH);
    raise(SIGWINCH);
}

void setup_signals(void)
{
    signal(SIGHUP, SIG_IGN);
    signal(SIGRTMIN + 3, SIG_IGN);
    signal(SIGINT, on_signal);
    signal(SIGRTMAX, on_signal);
    block(SIGUSR1);
    block(SIGUSR2);
    block(SIGRTMIN + 7);
    add_thread("own-signal", leave_signal_pending);
    /* Two signals are pending for the process, and one for its leader alone. */
    MUST(kill(getpid(), SIGUSR1));
    MUST(kill(getpid(), SIGRTMIN + 7));
    raise(SIGUSR2);
}
