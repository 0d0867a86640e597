/* Processes that use CPU time, leak threads, reach a limit or receive signals, for a test to observe. */
#include "testproc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* No workload starts more threads than this, whatever its limits allow. */
#define MAX_THREADS 250

static double seconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Keeps its CPU clock at half of the elapsed time, so it catches up after being preempted. */
static void *work_half_time(void *unused)
{
    double start = seconds(CLOCK_MONOTONIC);

    set_name("half-busy");
    setpriority(PRIO_PROCESS, gettid(), -20);
    for (;;) {
        while (seconds(CLOCK_THREAD_CPUTIME_ID) < (seconds(CLOCK_MONOTONIC) - start) / 2)
            ;
        usleep(2000);
    }
    return unused;
}

/* `half`: a sleeping leader, and a thread that is busy half the time. */
void mode_half(char **args)
{
    (void)args;
    set_name("half");
    start_thread(work_half_time, NULL);
    print_number(getpid());
    sleep_forever();
}

/* Starts a sleeping thread with a formatted name, which the kernel truncates to 15 bytes. A thread
 * inherits its creator's name, so the caller takes that name for a moment. */
static void start_named(const char *format, unsigned first, unsigned second)
{
    char name[64];

    snprintf(name, sizeof name, format, first, second);
    set_name(name);
    start_thread(sleeper, NULL);
    set_name("leaky");
}

/* `leak`: a process whose threads are named like a JVM's. It starts two pools of fixed size, and then
 * leaks ten threads a second for 20 seconds. */
void mode_leak(char **args)
{
    (void)args;
    for (unsigned i = 0; i < 30; i++)
        start_named("http-exec-%u", i, 0);
    for (unsigned i = 0; i < 12; i++)
        start_named("job-%08x-%04x-4000", 0x9e3779b9u * (i + 1), 0xabcd + 0x1717 * i);
    print_number(getpid());
    double start = seconds(CLOCK_MONOTONIC);
    for (unsigned i = 1; i < MAX_THREADS - 50; i++) {
        while (seconds(CLOCK_MONOTONIC) < start + i / 10.0)
            usleep(1000);
        start_named("pool-%u-thread-%u", i * i * i, 1);
    }
    sleep_forever();
}

static void *wait_on_futex(void *word)
{
    for (;;)
        syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, 0, NULL);
    return word;
}

/* Ten times a second, for 90 seconds, it writes 10,000 bytes, touches 100 KiB of new memory and opens a
 * descriptor. It catches up after being preempted. */
static void *grow_steadily(void *unused)
{
    enum { STEPS = 900, STEP_BYTES = 100 << 10 };
    char *memory = (char *)MUST(mmap(NULL, STEPS * STEP_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    double start = seconds(CLOCK_MONOTONIC);

    madvise(memory, STEPS * STEP_BYTES, MADV_NOHUGEPAGE);
    for (int step = 0; step < STEPS; step++, memory += STEP_BYTES) {
        while (seconds(CLOCK_MONOTONIC) < start + step / 10.0)
            usleep(5000);
        for (int at = 0; at < STEP_BYTES; at += 1024)
            memory[at] = 1;
        MUST(write(MUST(open("/dev/null", O_WRONLY)), memory, 10000));
    }
    return sleeper(unused);
}

/* `causes`: five threads `locked` wait on the futex at 0x12340000, three threads `parked` wait on one
 * each, and a thread `grower` writes and leaks. The leader sleeps. */
void mode_causes(char **args)
{
    int *words = (int *)MUST(mmap((void *)0x12340000, 64, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));

    (void)args;
    for (int i = 0; i < 8; i++) {
        set_name(i < 5 ? "locked" : "parked");
        start_thread(wait_on_futex, words + (i < 5 ? 0 : i));
    }
    set_name("grower");
    start_thread(grow_steadily, NULL);
    set_name("causes");
    print_number(getpid());
    sleep_forever();
}

/* `hog ZOMBIES NAME`: waits for a byte of input, makes ZOMBIES zombies, and starts threads until
 * that fails. Then it prints the error number. */
void mode_hog(char **args)
{
    pthread_t thread;
    char byte;
    int error = 0;

    set_name(args[1]);
    print_number(getpid());
    MUST(read(STDIN_FILENO, &byte, 1));
    for (int i = 0; i < atoi(args[0]); i++) {
        if (MUST(fork()) == 0)
            _exit(0);
    }
    for (int i = 0; i < MAX_THREADS && !error; i++)
        error = pthread_create(&thread, NULL, sleeper, NULL);
    print_number(error);
    sleep_forever();
}

/* `catch`: for each signal that it gets, prints the signal's number plus 100 times any value that
 * sigqueue sent with it. */
void mode_catch(char **args)
{
    sigset_t all;
    siginfo_t info;

    (void)args;
    set_name("catcher");
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    print_number(getpid());
    for (;;) {
        if (sigwaitinfo(&all, &info) > 0)
            print_number(info.si_signo + (info.si_code == SI_QUEUE ? 100 * info.si_value.sival_int : 0));
    }
}
