/* A process is stopped in the middle of a call. */

#include "scenario.h"

/* Stops the child again and again, and each time runs `check`, which must not wait for it. */
static void check_while_stopped(pid_t child, void (*check)(void))
{
    alarm(60);
    for (int turn = 0; turn < 200; turn++) {
        usleep(300);
        CHECK(!kill(child, SIGSTOP) && waitpid(child, NULL, WUNTRACED) == child);
        check();
        CHECK(!kill(child, SIGCONT));
    }
    kill_and_reap(child);
}

static int set, queue, segment;

static void look_up(void)
{
    CHECK(semget(1, 1, IPC_CREAT | 0600) == set && msgget(1, 0) == queue && shmget(1, 1, 0600) == segment);
    FAILS(semget(1, 1, IPC_CREAT | IPC_EXCL), EEXIST);
}

static void look_up_a_missing_key(void)
{
    FAILS(semget(2, 1, 0), ENOENT);
}

static void create_and_remove(void)
{
    CHECK(!semctl(semget(3, 1, IPC_CREAT | 0600), 0, IPC_RMID) && !msgctl(msgget(3, IPC_CREAT | 0600), IPC_RMID, NULL));
}

static void do_everything(void)
{
    look_up();
    look_up_a_missing_key();
    create_and_remove();
}

SCENARIO(a_process_that_is_stopped_in_a_get_call_lets_others_go_on)
{
    volatile long *turns = shared_words();
    set = semget(1, 1, IPC_CREAT | 0600), queue = msgget(1, IPC_CREAT | 0600), segment = shmget(1, 1, IPC_CREAT | 0600);
    pid_t child = CHILD(for (;; turns[0]++) look_up(), look_up_a_missing_key());
    UNTIL(turns[0]);
    check_while_stopped(child, do_everything);
    child = CHILD(for (;; turns[1]++) create_and_remove());
    UNTIL(turns[1]);
    check_while_stopped(child, look_up);
}

/* Keys that stay are looked up while the hash table grows, and while keys that share their chains come and go. */
SCENARIO(a_key_is_found_while_others_are_added_and_removed)
{
    enum { KEPT = 500, MOST = 30000 };
    int ids[KEPT];
    volatile long *is_done = shared_words();
    for (int key = 0; key < KEPT; key++)
        ids[key] = semget(1 + key, 1, IPC_CREAT | 0600);
    pid_t child = CHILD({
        for (int key = 1 + KEPT; key < MOST; key++) {
            for (int turn = 0; turn < 10; turn++)
                CHECK(!semctl(semget(MOST + rand(), 1, IPC_CREAT | 0600), 0, IPC_RMID));
            CHECK(semget(key, 1, IPC_CREAT | 0600) >= 0);
        }
        *is_done = 1;
    });
    while (!*is_done)
        for (int key = 0; key < KEPT; key++)
            CHECK(semget(1 + key, 0, 0) == ids[key]);
    expect_success(child);
}
