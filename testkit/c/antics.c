/* Processes that do something for a viewer to catch them at. */
#include "actor.h"

#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* No antic has more tasks, whatever its limits. */
#define MOST_TASKS 250

static double seconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* It goes by its own CPU clock, so it makes up for any time that it was kept waiting. */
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
void role_half(char **args)
{
    (void)args;
    set_name("half");
    start_thread(work_half_time, NULL);
    announce(getpid());
    sleep_forever();
}

/* A thread starts with its creator's name, which the kernel cuts. */
static void start_named(const char *format, unsigned first, unsigned second)
{
    char name[64];

    snprintf(name, sizeof name, format, first, second);
    set_name(name);
    start_thread(sleeper, NULL);
    set_name("leaky");
}

/* `leak`: threads named as a JVM's are. After two fixed pools, it leaks ten a second. */
void role_leak(char **args)
{
    (void)args;
    for (unsigned i = 0; i < 30; i++)
        start_named("http-exec-%u", i, 0);
    for (unsigned i = 0; i < 12; i++)
        start_named("job-%08x-%04x-4000", 0x9e3779b9u * (i + 1), 0xabcd + 0x1717 * i);
    announce(getpid());
    double start = seconds(CLOCK_MONOTONIC);
    for (unsigned i = 1; i < MOST_TASKS - 50; i++) {
        while (seconds(CLOCK_MONOTONIC) < start + i / 10.0)
            usleep(1000);
        start_named("pool-%u-thread-%u", i * i * i, 1);
    }
    sleep_forever();
}

/* `hog ZOMBIES NAME`: after a byte of input, leaves that many zombies and starts threads until one is refused. */
void role_hog(char **args)
{
    pthread_t thread;
    char byte;
    int error = 0;

    set_name(args[1]);
    announce(getpid());
    MUST(read(STDIN_FILENO, &byte, 1));
    for (int i = 0; i < atoi(args[0]); i++) {
        if (MUST(fork()) == 0)
            _exit(0);
    }
    for (int i = 0; i < MOST_TASKS && !error; i++)
        error = pthread_create(&thread, NULL, sleeper, NULL);
    announce(error);
    sleep_forever();
}

/* `catch`: prints the number of each signal that it gets, plus 100 times the value that came with it. */
void role_catch(char **args)
{
    sigset_t all;
    siginfo_t info;

    (void)args;
    set_name("catcher");
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    announce(getpid());
    for (;;) {
        if (sigwaitinfo(&all, &info) > 0)
            announce(info.si_signo + (info.si_code == SI_QUEUE ? 100 * info.si_value.sival_int : 0));
    }
}
