/* The two sides of released.rs: scenarios that write a namespace under the last release, and one that checks it
 * under this build. */

#include "scenario.h"

enum { SET_KEY = 42, QUEUE_KEY = -7, SEGMENT_KEY = 9, SEGMENT_BYTES = 10000 };

/* Enough sets to make the key table split its buckets. Each has one semaphore, whose value is its key. */
enum { FIRST_KEY = 1000, LAST_KEY = 1300 };

static const struct { long type; int length; } messages[] = { { 3, 5 }, { 1, 0 }, { 1L << 40, 200 }, { 3, 64 } };

static unsigned char pattern(int index)
{
    return index * 7 % 251;
}

SCENARIO(write_objects)
{
    int flags = IPC_CREAT | IPC_EXCL | 0640;
    CHECK(!semctl(semget(SET_KEY, 4, flags), 0, SETALL, (unsigned short[]){ 7, 0, 9, 32767 }));
    for (int key = FIRST_KEY; key <= LAST_KEY; key++)
        CHECK(!semctl(semget(key, 1, flags), 0, SETVAL, key));

    /* The second queue reuses the first one's slot, so its id has a sequence number. */
    CHECK(!msgctl(msgget(QUEUE_KEY, flags), IPC_RMID, NULL));
    int queue = msgget(QUEUE_KEY, flags);
    for (int number = 0; number < 4; number++) {
        struct message message = { messages[number].type, "" };
        for (int index = 0; index < messages[number].length; index++)
            message.text[index] = pattern(number + index);
        CHECK(!msgsnd(queue, &message, messages[number].length, 0));
    }

    unsigned char *bytes = shmat(shmget(SEGMENT_KEY, SEGMENT_BYTES, flags), NULL, 0);
    CHECK(bytes != (void *)-1);
    for (int index = 0; index < SEGMENT_BYTES; index++)
        bytes[index] = pattern(index);
}

/* Holds 2 of semaphore 0 and an attachment until someone raises semaphore 1. */
SCENARIO(hold_until_woken)
{
    int set = semget(SET_KEY, 0, 0);
    CHECK(!add(set, 0, -2, SEM_UNDO) && shmat(shmget(SEGMENT_KEY, 0, 0), NULL, 0) != (void *)-1);
    CHECK(!add(set, 1, -1, 0));
    raise(SIGKILL);
}

/* Leaves an undo entry of +4 on semaphore 2, which no one has applied. */
SCENARIO(hold_and_die)
{
    CHECK(!add(semget(SET_KEY, 0, 0), 2, -4, SEM_UNDO));
    raise(SIGKILL);
}

/* The argument is the PID of hold_and_die. hold_until_woken is still blocked. */
SCENARIO(check_objects)
{
    int set = semget(SET_KEY, 0, 0), queue = msgget(QUEUE_KEY, 0), segment = shmget(SEGMENT_KEY, 0, 0);
    unsigned short values[4];
    CHECK(!semctl(set, 0, GETALL, values) && !memcmp(values, (unsigned short[]){ 5, 0, 9, 32767 }, sizeof values));
    CHECK(semctl(set, 2, GETPID) == atoi(argument) && semctl(set, 1, GETNCNT) == 1);
    for (int key = FIRST_KEY; key <= LAST_KEY; key++)
        CHECK(value_of(semget(key, 0, 0)) == key);

    struct message message;
    for (int number = 0; number < 4; number++) {
        CHECK(msgrcv(queue, &message, 200, 0, IPC_NOWAIT) == messages[number].length && message.type == messages[number].type);
        for (int index = 0; index < messages[number].length; index++)
            CHECK(message.text[index] == pattern(number + index));
    }
    FAILS(msgrcv(queue, &message, 200, 0, IPC_NOWAIT), ENOMSG);

    unsigned char *bytes = shmat(segment, NULL, SHM_RDONLY);
    CHECK(bytes != (void *)-1 && attachments_of(segment) == 2);
    for (int index = 0; index < SEGMENT_BYTES; index++)
        CHECK(bytes[index] == pattern(index));

    /* Wakes the release's process, which then dies. */
    CHECK(!add(set, 1, 1, 0));
    UNTIL(value_of(set) == 7);
    UNTIL(attachments_of(segment) == 1);
}

/* Uses semaphore 0 as a lock around a counter in the segment. */
SCENARIO(count_under_the_lock)
{
    int set = semget(SET_KEY, 0, 0);
    volatile long *counter = shmat(shmget(SEGMENT_KEY, 0, 0), NULL, 0);
    /* Waits until both processes have raised semaphore 1, so that they overlap. */
    CHECK(counter != (void *)-1 && !add(set, 1, 1, 0));
    UNTIL(semctl(set, 1, GETVAL) == 2);
    for (int turn = 0; turn < 200000; turn++) {
        CHECK(!add(set, 0, -7, SEM_UNDO));
        ++*counter;
        CHECK(!add(set, 0, 7, SEM_UNDO));
    }
}

SCENARIO(print_the_counter)
{
    printf("%ld\n", *(long *)shmat(shmget(SEGMENT_KEY, 0, 0), NULL, SHM_RDONLY));
}
