/* `churn`: an array of processes and an array of threads. The tasks at even indexes are killed and
 * replaced in tight loops, and those at odd indexes never exit. Some tasks therefore live for
 * microseconds and others much longer. So while /proc is being listed, tasks exit at positions before,
 * between and after those of the tasks that remain. */
#include "testproc.h"

#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SLOTS = 300 };

/* Picks an even index, with a strong bias toward low ones. */
static int pick_slot(void)
{
    int bound = SLOTS;

    for (int i = 0; i < 3; i++)
        bound = 1 + rand() % bound;
    return (bound - 1) & ~1;
}

static pid_t start_process(void)
{
    pid_t child = MUST(fork());

    if (child == 0)
        sleep_forever();
    return child;
}

static void *wait_for_stop(void *stop)
{
    sem_wait(stop);
    return NULL;
}

/* Runs in a child of the main process, whose PID it prints once all the tasks exist. */
static _Noreturn void churn_threads(pid_t parent)
{
    static pthread_t threads[SLOTS];
    static sem_t stop[SLOTS];

    for (int slot = 0; slot < SLOTS; slot++) {
        sem_init(&stop[slot], 0, 0);
        threads[slot] = start_thread(wait_for_stop, &stop[slot]);
    }
    print_number(parent);
    for (;;) {
        int slot = pick_slot();

        sem_post(&stop[slot]);
        pthread_join(threads[slot], NULL);
        threads[slot] = start_thread(wait_for_stop, &stop[slot]);
    }
}

void mode_churn(char **args)
{
    static pid_t processes[SLOTS];

    (void)args;
    set_name("churn");
    for (int slot = 0; slot < SLOTS; slot++)
        processes[slot] = start_process();
    if (MUST(fork()) == 0)
        churn_threads(getppid());
    for (;;) {
        int slot = pick_slot();

        MUST(kill(processes[slot], SIGKILL));
        MUST(waitpid(processes[slot], NULL, 0));
        processes[slot] = start_process();
    }
}

static void *exec_again(void *unused)
{
    (void)unused;
    MUST(execl("/proc/self/exe", "testproc", "reexec", "again", NULL));
    return NULL;
}

/* `reexec`: a process whose second thread calls execve, over and over. Each time, that thread takes
 * over the leader's TID. */
void mode_reexec(char **args)
{
    if (!args[0])
        print_number(getpid());
    start_thread(exec_again, NULL);
    sleep_forever();
}
