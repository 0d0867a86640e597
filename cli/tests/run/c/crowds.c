/* Many processes that wait for one SEM_UNDO mutex. */

#include "scenario.h"

enum { CROWD = 3000 };

/* Starts a process that takes the semaphore with SEM_UNDO and keeps it. */
static pid_t start_holder(int set, int number)
{
    pid_t holder = CHILD(CHECK(!add(set, number, -1, SEM_UNDO)), sleep_for_ever());
    UNTIL(semctl(set, number, GETVAL) == 0);
    return holder;
}

/* How often these processes have gone to sleep. */
static long count_sleeps(const pid_t *pids, int count)
{
    long total = 0, sleeps;
    char text[100];
    for (int index = 0; index < count; index++) {
        sprintf(text, "/proc/%d/status", pids[index]);
        FILE *status = fopen(text, "r");
        while (fgets(text, sizeof text, status))
            if (sscanf(text, "voluntary_ctxt_switches: %ld", &sleeps) == 1)
                total += sleeps;
        fclose(status);
    }
    return total;
}

SCENARIO(a_crowd_sleeps_until_the_holder_dies_and_then_passes_through)
{
    static pid_t crowd[CROWD];
    volatile long *words = shared_words();
    int set = new_set(1);
    pid_t holder = start_holder(set, 0);
    for (int index = 0; index < CROWD; index++)
        crowd[index] = CHILD(CHECK(!add(set, 0, -1, SEM_UNDO)), words[0]++, index % 2 && add(set, 0, 1, SEM_UNDO));
    UNTIL(usleep(100000), semctl(set, 0, GETNCNT) == CROWD);
    usleep(200000);

    /* If each polled, they would wake 75,000 times a second. */
    double start = now();
    long before = count_sleeps(crowd, CROWD);
    usleep(500000);
    CHECK(count_sleeps(crowd, CROWD) - before < 1000 * (now() - start));

    kill_and_reap(holder);
    for (int index = 0; index < CROWD; index++)
        expect_success(crowd[index]);
    CHECK(words[0] == CROWD && value_of(set) == 1 && waiters_on(set) == 0);
}

enum fate { STAYS, IS_INTERRUPTED, GETS_ITS_SEMAPHORE, IS_KILLED, IS_STOPPED };

static void do_nothing(int signal __attribute__((unused)))
{
}

/* The first waiter, which throng makes a watcher, waits for semaphore 1, and `others` more for semaphore 0. After the
 * first has met its fate, the holder of semaphore 0 is killed. Returns the seconds until the next process has it. */
static double time_to_notice(enum fate fate, int others)
{
    pid_t waiters[others];
    volatile long *words = shared_words();
    int set = new_set(1);
    CHECK(!add(set, 1, 1, 0));
    pid_t holder = start_holder(set, 0), other_holder = start_holder(set, 1);
    pid_t first = CHILD(signal(SIGUSR1, do_nothing), add(set, 1, -1, 0));
    UNTIL(semctl(set, 1, GETNCNT) == 1);
    usleep(100000);
    for (int index = 0; index < others; index++)
        waiters[index] = CHILD(CHECK(!add(set, 0, -1, SEM_UNDO)), words[0] = words[0] ?: now() * 1e6);
    UNTIL(usleep(10000), semctl(set, 0, GETNCNT) == others);
    usleep(100000);

    if (fate == GETS_ITS_SEMAPHORE)
        CHECK(!add(set, 1, 1, 0));
    else if (fate != STAYS)
        kill(first, fate == IS_INTERRUPTED ? SIGUSR1 : fate == IS_KILLED ? SIGKILL : SIGSTOP);
    CHECK(fate == STAYS || waitpid(first, NULL, WUNTRACED) == first);
    usleep(50000);
    double death = now();
    kill_and_reap(holder);
    for (int index = 0; index < others; index++)
        expect_success(waiters[index]);
    if (fate == STAYS || fate == IS_STOPPED)
        kill_and_reap(first);
    kill_and_reap(other_holder);
    return words[0] / 1e6 - death;
}

/* Each gets several tries, as a busy machine can delay any one. */
static void check_noticed_within_100_ms(enum fate fate, int others)
{
    for (int tries = 1; time_to_notice(fate, others) >= 0.1; tries++)
        CHECK(tries < 8);
}

SCENARIO(a_death_is_noticed_whatever_becomes_of_the_first_waiter)
{
    for (enum fate fate = STAYS; fate <= IS_STOPPED; fate++) {
        check_noticed_within_100_ms(fate, 1);
        check_noticed_within_100_ms(fate, 200);
    }
}

/* Waiters that no death can help sleep for good, so they cannot take over from a watcher. `watchers` waiters are
 * killed one after another, and then the holder, which was the first to wait. Returns the seconds until the last waiter
 * has the holder's semaphore. */
static double time_to_notice_among_sleepers(int watchers)
{
    enum { SLEEPERS = 200, MUTEX = 0, TAKEN, NEVER_RAISED };
    pid_t sleepers[SLEEPERS], waiters[watchers + 1];
    volatile long *words = shared_words();
    int set = semget(IPC_PRIVATE, 3, 0600);
    CHECK(!add(set, MUTEX, 1, 0) && !add(set, TAKEN, 1, 0));
    pid_t other_holder = start_holder(set, TAKEN);
    for (int index = 0; index < SLEEPERS; index++)
        sleepers[index] = CHILD(add(set, NEVER_RAISED, -1, 0));
    pid_t holder = CHILD(CHECK(!add(set, MUTEX, -1, SEM_UNDO)), add(set, TAKEN, -1, 0));
    UNTIL(usleep(10000), semctl(set, TAKEN, GETNCNT) == 1 && semctl(set, NEVER_RAISED, GETNCNT) == SLEEPERS);
    for (int index = 0; index <= watchers; index++) {
        usleep(100000);
        waiters[index] = CHILD(CHECK(!add(set, MUTEX, -1, 0)), words[0] = now() * 1e6);
    }
    for (int index = 0; index < watchers; index++)
        usleep(200000), kill_and_reap(waiters[index]);
    usleep(200000);

    double death = now();
    kill_and_reap(holder);
    expect_success(waiters[watchers]);
    for (int index = 0; index < SLEEPERS; index++)
        kill_and_reap(sleepers[index]);
    kill_and_reap(other_holder);
    return words[0] / 1e6 - death;
}

SCENARIO(a_watchers_own_death_is_noticed_among_sleepers)
{
    for (int watchers = 0; watchers <= 2; watchers += 2)
        for (int tries = 1; time_to_notice_among_sleepers(watchers) >= 0.1; tries++)
            CHECK(tries < 8);
}
