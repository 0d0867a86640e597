/* Handlers and cancellation. */

#include "scenario.h"

#include <setjmp.h>
#include <sys/time.h>
#include <time.h>

static int set, queue;
static volatile sig_atomic_t runs;

static void count(int number __attribute__((unused)))
{
    runs++;
}

static void after(long first_us, long every_us)
{
    setitimer(ITIMER_REAL, &(struct itimerval){ { 0, every_us }, { 0, first_us } }, NULL);
}

SCENARIO(a_signal_ends_a_wait_despite_sa_restart)
{
    struct message message = { 1, "" };
    set = new_set(0);
    queue = new_queue();
    signal(SIGALRM, count);
    for (long delay = 10000; delay < 200000; delay *= 10) {
        after(delay, delay);
        FAILS(add(set, 0, -1, 0), EINTR);
        FAILS(semtimedop(set, &(struct sembuf){ 0, -1, 0 }, 1, &(struct timespec){ 9, 0 }), EINTR);
        FAILS(msgrcv(queue, &message, 0, 2, 0), EINTR);
        while (!msgsnd(queue, &message, 200, IPC_NOWAIT))
            ;
        FAILS(msgsnd(queue, &message, 200, 0), EINTR);
    }
    CHECK(runs >= 8 && waiters_on(set) == 0);
}

/* If the handler runs too soon to interrupt the call, this lets the call succeed. So only a signal that is
 * lost leaves it waiting. */
static void post(int number __attribute__((unused)))
{
    CHECK(waiters_on(set) == 0 && !add(set, 0, 1, 0));
}

SCENARIO(a_signal_at_any_moment_of_a_call_is_not_lost)
{
    int interruptions = 0;
    set = new_set(0);
    for (int turn = 0; turn < 4000; turn++) {
        sysv_signal(SIGALRM, post);
        after(1 + turn % 60, 0);
        if (semtimedop(set, &(struct sembuf){ 0, -1, 0 }, 1, &(struct timespec){ 20, 0 })) {
            CHECK(errno == EINTR && !add(set, 0, -1, IPC_NOWAIT));
            interruptions++;
        }
        CHECK(signal(SIGALRM, SIG_DFL) == SIG_DFL);
    }
    CHECK(interruptions > 0);
}

static void busy_handler(int number, siginfo_t *info, void *context __attribute__((unused)))
{
    int saved = errno;
    struct message message = { 2, "" };
    CHECK(number == SIGRTMIN && info->si_code == SI_QUEUE && info->si_value.sival_int == runs++);
    CHECK(!add(set, 1, 1, SEM_UNDO) && !msgsnd(queue, &message, 9, 0) && msgrcv(queue, &message, 9, 2, 0) == 9);
    CHECK(!msgctl(new_queue(), IPC_RMID, NULL) && !shmdt(shmat(shmget(5, 1, IPC_CREAT | 0600), NULL, 0)));
    errno = saved;
}

SCENARIO(handlers_can_make_calls)
{
    struct message message = { 1, "" };
    set = new_set(1);
    queue = new_queue();
    sigaction(SIGRTMIN, &(struct sigaction){ .sa_sigaction = busy_handler, .sa_flags = SA_SIGINFO }, NULL);
    pid_t sender = CHILD(for (int turn = 0; turn < 3000; turn++) {
        UNTIL(!sigqueue(getppid(), SIGRTMIN, (union sigval){ .sival_int = turn }));
        usleep(turn % 3);
    });
    while (runs < 3000) {
        CHECK(!add(set, 0, -1, SEM_UNDO) && !add(set, 0, 1, SEM_UNDO) && msgget(9, IPC_CREAT) >= 0);
        CHECK(!msgsnd(queue, &message, 9, 0) && msgrcv(queue, &message, 9, 1, 0) == 9);
        free(malloc(5000));
    }
    expect_success(sender);
    CHECK(semctl(set, 1, GETVAL) == 3000);
}

static sigjmp_buf escape;

static void jump(int number __attribute__((unused)))
{
    siglongjmp(escape, 1);
}

SCENARIO(a_handler_can_jump_out_of_a_wait)
{
    set = new_set(0);
    signal(SIGALRM, jump);
    for (runs = 0; runs < 3; runs++)
        if (!sigsetjmp(escape, 1)) {
            after(20000, 0);
            add(set, 0, -1, 0);
            CHECK(!"the handler has run");
        }
    CHECK(waiters_on(set) == 0 && !add(set, 0, 1, 0) && value_of(set) == 1);
}

static void check_stack_and_mask(int number)
{
    stack_t stack;
    sigset_t mask;
    CHECK(!sigaltstack(NULL, &stack) && stack.ss_flags == SS_ONSTACK && !sigprocmask(0, NULL, &mask));
    CHECK(sigismember(&mask, SIGUSR2) && !sigismember(&mask, number) && !sigismember(&mask, SIGTERM));
    runs++;
}

SCENARIO(handlers_are_installed_and_reported_as_libc_does)
{
    struct sigaction old, action = { .sa_handler = check_stack_and_mask, .sa_flags = SA_ONSTACK | SA_NODEFER };
    CHECK(signal(SIGUSR1, count) == SIG_DFL && !sigaction(SIGUSR1, NULL, &old));
    CHECK(old.sa_handler == count && (old.sa_flags & (SA_RESTART | SA_SIGINFO)) == SA_RESTART);
    CHECK(!siginterrupt(SIGUSR1, 1) && signal(SIGUSR1, jump) == count && !sigaction(SIGUSR1, NULL, &old) && !(old.sa_flags & SA_RESTART));
    CHECK(sigset(SIGUSR1, SIG_HOLD) == jump && !raise(SIGUSR1) && sigset(SIGUSR1, count) == SIG_HOLD && runs == 1);
    CHECK(!system("true") && signal(SIGUSR1, SIG_IGN) == count);
    FAILS(signal(SIGKILL, count), EINVAL);
    FAILS(sigaction(99, &action, NULL), EINVAL);

    static char room[1 << 16];
    sigaddset(&action.sa_mask, SIGUSR2);
    CHECK(!sigaltstack(&(stack_t){ .ss_sp = room, .ss_size = sizeof room }, NULL) && !sigaction(SIGALRM, &action, NULL));
    after(20000, 20000);
    FAILS(add(new_set(0), 0, -1, 0), EINTR);
    after(0, 0);
    CHECK(runs >= 2);
}

static void *receive(void *state)
{
    pthread_setcancelstate((long)state, NULL);
    CHECK(!add(set, 1, 1, 0) && msgrcv(queue, &(struct message){ 0 }, 0, 0, 0) == 0);
    return NULL;
}

static void *take(void *type)
{
    pthread_setcanceltype((long)type, NULL);
    CHECK(!add(set, 0, -1, 0));
    return NULL;
}

static pthread_t start(void *(*work)(void *), long setting)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, work, (void *)setting));
    return thread;
}

static void *result_of(pthread_t thread)
{
    void *result;
    CHECK(!pthread_join(thread, &result));
    return result;
}

SCENARIO(queue_calls_are_cancellation_points)
{
    struct message message = { 1, "" };
    pthread_t thread;
    set = new_set(0);
    queue = new_queue();
    for (int delay = 0; delay < 300; delay++) {
        thread = start(receive, PTHREAD_CANCEL_ENABLE);
        usleep(delay ? delay : 100000);
        CHECK(!pthread_cancel(thread) && result_of(thread) == PTHREAD_CANCELED);
    }
    CHECK(!msgsnd(queue, &message, 0, 0) && msgrcv(queue, &message, 0, 0, IPC_NOWAIT) == 0 && !semctl(set, 1, SETVAL, 0));

    thread = start(receive, PTHREAD_CANCEL_DISABLE);
    CHECK(!add(set, 1, -1, 0) && !usleep(20000) && !pthread_cancel(thread) && !usleep(20000));
    CHECK(!msgsnd(queue, &message, 0, 0) && result_of(thread) == NULL);

    thread = start(take, PTHREAD_CANCEL_DEFERRED);
    UNTIL(waiters_on(set) == 1);
    CHECK(!pthread_cancel(thread) && !usleep(20000) && !add(set, 0, 1, 0) && result_of(thread) == NULL);

    thread = start(take, PTHREAD_CANCEL_ASYNCHRONOUS);
    UNTIL(waiters_on(set) == 1);
    CHECK(!pthread_cancel(thread) && result_of(thread) == PTHREAD_CANCELED && waiters_on(set) == 0);
    CHECK(!add(set, 0, 1, 0) && result_of(start(take, PTHREAD_CANCEL_DEFERRED)) == NULL);
}

static void *idle(void *unused __attribute__((unused)))
{
    sleep_for_ever();
}

static void *join(void *thread)
{
    return result_of((pthread_t)thread);
}

/* The stack is too large for libc's cache, so the join unmaps it, and the thread's TLS with it. */
SCENARIO(a_cancelled_thread_can_be_joined_at_once)
{
    pthread_attr_t large;
    CHECK(!pthread_attr_init(&large) && !pthread_attr_setstacksize(&large, 64 << 20));
    for (int turn = 0; turn < 2000; turn++) {
        pthread_t victim, joiner;
        CHECK(!pthread_create(&victim, &large, idle, NULL));
        joiner = start(join, victim);
        usleep(50);
        CHECK(!pthread_cancel(victim) && result_of(joiner) == PTHREAD_CANCELED);
    }
}

static int segment;
static void *volatile attached;

static void reattach(int number __attribute__((unused)))
{
    void *old = attached;
    attached = shmat(segment, NULL, 0);
    CHECK(!shmdt(old));
    runs++;
}

static void *allocate(void *unused __attribute__((unused)))
{
    for (;;) {
        void *volatile block = malloc(5000);
        free(block);
    }
    return NULL;
}

/* fork takes malloc's lock, which the thread that runs the handler may hold. */
SCENARIO(a_fork_can_wait_for_a_handler_that_attaches)
{
    attached = shmat(segment = shmget(IPC_PRIVATE, 1, 0600), NULL, 0);
    signal(SIGUSR1, reattach);
    pthread_t thread = start(allocate, 0);
    for (int turn = 0; turn < 300; turn++) {
        pthread_kill(thread, SIGUSR1);
        expect_success(CHILD(CHECK(attachments_of(segment) >= 1)));
        UNTIL(runs > turn);
    }
    CHECK(attachments_of(segment) == 1);
}
