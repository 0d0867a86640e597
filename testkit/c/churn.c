/* `churn`: one pool of processes and one of threads, whose members are replaced in tight loops.
 * Lifetimes range from microseconds to unlimited. So in any listing, tasks exit at positions
 * before, between and after those of the tasks that remain. */
#include "testproc.h"

#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POOL = 300 };

/* Picks an even slot, with a strong bias toward low ones. */
static int pick_slot(void)
{
    int bound = POOL;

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

static _Noreturn void churn_threads(pid_t parent)
{
    static pthread_t threads[POOL];
    static sem_t stop[POOL];

    for (int slot = 0; slot < POOL; slot++) {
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
    static pid_t processes[POOL];

    (void)args;
    set_name("churn");
    for (int slot = 0; slot < POOL; slot++)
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
