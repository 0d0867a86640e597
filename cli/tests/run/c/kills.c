/* Busy workers are killed at random. */

#include "scenario.h"

enum { WORKERS = 6, KILLS = 10000, PERMITS = 2, TOTAL = 100 };

static int set, queue, segment;
static volatile long *turns;

/* Moves units between the first two semaphores, which always add up to TOTAL. */
static void trade(int change)
{
    CHECK(!semop(set, (struct sembuf[]){ { 0, change, SEM_UNDO }, { 1, -change, SEM_UNDO } }, 2));
}

static void check_message(struct message *message, ssize_t length)
{
    CHECK(length == message->type);
    for (int index = 0; index < length; index++)
        CHECK(message->text[index] == length);
}

static void churn(void)
{
    int key = 1 + rand() % 30, id = semget(key, 1 + key, IPC_CREAT | 0600);
    CHECK(id >= 0);
    add(id, 0, 1, SEM_UNDO);
    if (rand() % 2)
        semctl(id, 0, IPC_RMID);
    void *start = shmat(id = shmget(key, 5000, IPC_CREAT | 0600), NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    CHECK(start == (void *)-1 ? errno == EINVAL : !shmdt(start));
}

/* The first worker only receives. The others fill the queue, and so both sides wait. */
static _Noreturn void work(int number)
{
    struct message message;
    srand(getpid());
    CHECK(shmat(segment, NULL, 0) != (void *)-1);
    for (;; turns[number]++) {
        if (number == 0) {
            check_message(&message, msgrcv(queue, &message, 200, 0, 0));
            continue;
        }
        trade(-1);
        message.type = 1 + rand() % 200;
        memset(message.text, message.type, message.type);
        CHECK(!msgsnd(queue, &message, message.type, 0));
        trade(1);
        CHECK(!add(set, 2, -1, SEM_UNDO) && !add(set, 2, 1, SEM_UNDO));
        if (rand() % 8 == 0)
            churn();
    }
}

SCENARIO(ten_thousand_kills)
{
    pid_t workers[WORKERS];
    unsigned short values[4] = { PERMITS, TOTAL - PERMITS, 1 };
    set = new_set(0);
    queue = new_queue();
    segment = shmget(IPC_PRIVATE, 1, 0600);
    turns = shared_words();
    CHECK(!semctl(set, 0, SETALL, values));
    for (int number = 0; number < WORKERS; number++)
        workers[number] = CHILD(work(number));

    for (int kills = 1; kills <= KILLS; kills++) {
        int victim = rand() % WORKERS;
        usleep(rand() % 600);
        kill_and_reap(workers[victim]);
        workers[victim] = CHILD(work(victim));
        /* Reading the values reaps dead workers, which the other workers must manage by themselves. So it is done
         * seldom. */
        if (kills % 50 == 0)
            for (int number = 0; number < WORKERS; number++) {
                long before = turns[number];
                UNTIL(turns[number] > before + 1);
            }
        if (kills % 7 == 0 && kills % 1000 > 500)
            CHECK(!semctl(set, 0, GETALL, values) && values[0] + values[1] == TOTAL && values[0] <= PERMITS && values[2] <= 1);
    }

    for (int number = 0; number < WORKERS; number++)
        kill_and_reap(workers[number]);
    CHECK(!semctl(set, 0, GETALL, values) && values[0] == PERMITS && values[1] == TOTAL - PERMITS && values[2] == 1);
    CHECK(waiters_on(set) == 0 && attachments_of(segment) == 0);
    struct msqid_ds status;
    struct message message;
    CHECK(!msgctl(queue, IPC_STAT, &status));
    for (; status.msg_qnum; status.msg_qnum--)
        check_message(&message, msgrcv(queue, &message, 200, 0, IPC_NOWAIT));
    FAILS(msgrcv(queue, &message, 200, 0, IPC_NOWAIT), ENOMSG);
}
