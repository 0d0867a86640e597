/* `churn`: one pool of processes and one of threads, whose members are replaced in tight loops.
 * Lifetimes run from microseconds to for ever, so deaths fall before, between and after the
 * tasks that outlast any one listing. */
#include "actor.h"

#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POOL = 300 };

/* Favours low slots heavily, and never picks an odd one. */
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

static void *await_dismissal(void *dismissed)
{
    sem_wait(dismissed);
    return NULL;
}

static _Noreturn void churn_threads(pid_t parent)
{
    static pthread_t threads[POOL];
    static sem_t dismissed[POOL];

    for (int slot = 0; slot < POOL; slot++) {
        sem_init(&dismissed[slot], 0, 0);
        threads[slot] = start_thread(await_dismissal, &dismissed[slot]);
    }
    announce(parent);
    for (;;) {
        int slot = pick_slot();

        sem_post(&dismissed[slot]);
        pthread_join(threads[slot], NULL);
        threads[slot] = start_thread(await_dismissal, &dismissed[slot]);
    }
}

void role_churn(char **args)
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
