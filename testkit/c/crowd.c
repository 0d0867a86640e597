/* `crowd PROCESSES THREADS`: PROCESSES sleeping processes, of which this is the first. Each has THREADS
 * threads, including its main thread. */
#include "testproc.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* Starts sleeping threads until the process has `threads` in all. */
static void start_sleepers(int threads)
{
    for (int i = 1; i < threads; i++)
        start_thread(sleeper, NULL);
}

/* SIGURG is ignored by default. With this empty handler, it wakes one thread of each process. */
static void on_wakeup(int signal)
{
    (void)signal;
}

void mode_crowd(char **args)
{
    int processes = atoi(args[0]), threads = atoi(args[1]);
    int done[2];
    char byte = 0;

    set_name("crowd");
    signal(SIGURG, on_wakeup);
    MUST(pipe(done));
    for (int i = 1; i < processes; i++) {
        if (MUST(fork()) == 0) {
            close(STDOUT_FILENO);
            start_sleepers(threads);
            MUST(write(done[1], &byte, 1));
            close(done[1]);
            sleep_forever();
        }
    }
    close(done[1]);
    start_sleepers(threads);
    /* Each child writes a byte when it is ready. An early end of file means that a child died. */
    for (int i = 1; i < processes; i++) {
        if (MUST(read(done[0], &byte, 1)) == 0)
            _exit(1);
    }
    print_number(getpid());
    sleep_forever();
}
