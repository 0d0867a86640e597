/* SEM_UNDO across threads, fork, exec and death. */

#include "scenario.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/resource.h>

static void *take_one(void *set)
{
    CHECK(!add((long)set, 0, -1, SEM_UNDO));
    return NULL;
}

static void take_one_in_a_thread(int set)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, take_one, (void *)(long)set) && !pthread_join(thread, NULL));
}

SCENARIO(undo_is_shared_by_threads_and_not_inherited)
{
    int set = new_set(300);
    expect_success(CHILD({
        for (int turn = 0; turn < 200; turn++)
            take_one_in_a_thread(set);
        CHECK(value_of(set) == 100);
        expect_success(CHILD(take_one((void *)(long)set), exit(0)));
        CHECK(value_of(set) == 100 && !add(set, 0, 50, SEM_UNDO));
    }));
    CHECK(value_of(set) == 300);
}

/* Runs after an exec. Gives back the two that it took before, and takes five. Both must be in one undo entry:
 * applied separately, the -2 would be clamped at zero. */
SCENARIO(trade_and_sleep)
{
    int set = atoi(argument);
    CHECK(value_of(set) == 8 && !add(set, 0, 2, SEM_UNDO) && !add(set, 0, -5, SEM_UNDO));
    sleep_for_ever();
}

SCENARIO(undo_lasts_across_exec_until_death)
{
    int set = new_set(10);
    pid_t child = CHILD(add(set, 0, -2, SEM_UNDO), exec_scenario("trade_and_sleep", set));
    UNTIL(value_of(set) == 5);
    CHECK(!add(set, 0, -5, 0));
    kill_and_reap(child);
    CHECK(value_of(set) == 5);

    /* This child executes a program without the preload library. Meanwhile other processes join and exit, and reuse
     * its slot. */
    child = CHILD(add(set, 0, -2, SEM_UNDO), execle("/bin/sleep", "sleep", "100", NULL, (char *[]){ NULL }));
    UNTIL(value_of(set) == 3);
    for (double start = now(); now() - start < 0.2;)
        expect_success(CHILD(CHECK(value_of(set) == 3)));
    kill_and_reap(child);
    CHECK(value_of(set) == 5);
}

SCENARIO(a_zombie_is_undone)
{
    int set = new_set(1);
    pid_t child = CHILD(add(set, 0, -1, SEM_UNDO), raise(SIGKILL));
    CHECK(!waitid(P_PID, child, &(siginfo_t){ 0 }, WEXITED | WNOWAIT));
    CHECK(value_of(set) == 1 && semctl(set, 0, GETPID) == child);
}

/* The waiter goes to sleep before anyone has an undo entry. It gets several tries, as a busy machine can delay any
 * one. */
static void unblock_by_death(int start, int change, int wanted)
{
    double delay = 1;
    volatile long *words = shared_words();
    for (int tries = 0; delay >= 0.1; tries++) {
        CHECK(tries < 8);
        int set = new_set(start);
        pid_t waiter = CHILD(CHECK(!add(set, 0, wanted, 0)), words[0] = now() * 1e6);
        UNTIL(waiters_on(set) == 1);
        usleep(150000);
        struct sembuf ops[] = { { 0, change, SEM_UNDO }, { 0, -change, 0 }, { 1, 1, 0 } };
        pid_t holder = CHILD(CHECK(!semop(set, ops, 3)), sleep_for_ever());
        CHECK(!add(set, 1, -1, 0));
        usleep(100000);
        CHECK(waiters_on(set) == 1);
        double death = now();
        kill(holder, SIGKILL);
        expect_success(waiter);
        delay = words[0] / 1e6 - death;
    }
}

SCENARIO(a_death_unblocks_a_waiter_within_100_ms)
{
    unblock_by_death(1, -1, -2);
    unblock_by_death(1, 1, 0);
}

static void check_few_wake_ups(int set, int queue)
{
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    CHECK(queue < 0 ? !add(set, 0, -1, 0) : !msgrcv(queue, &(struct message){ 0 }, 0, 0, 0));
    getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_nvcsw - before.ru_nvcsw <= 6);
}

SCENARIO(a_waiter_that_no_death_can_help_does_not_poll)
{
    int set = new_set(0), queue = new_queue();
    pid_t taker = CHILD(value_of(set), check_few_wake_ups(set, -1)), receiver = CHILD(value_of(set), check_few_wake_ups(set, queue));
    CHECK(!add(set, 1, 2, 0));
    for (int turn = 0; turn < 100; turn++) {
        CHECK(!add(set, 1, turn % 2 ? 1 : -1, SEM_UNDO));
        usleep(10000);
    }
    CHECK(!add(set, 0, 1, 0) && !msgsnd(queue, &(struct message){ 1, "" }, 0, 0));
    expect_success(taker);
    expect_success(receiver);
}

/* Returns a set that started at `value`, after a process added `undone` with SEM_UNDO and `kept` without, and was
 * killed. */
static int after_death(int value, int undone, int kept)
{
    int set = new_set(value);
    pid_t child = CHILD(add(set, 0, undone, SEM_UNDO), kept && add(set, 0, kept, 0), raise(SIGKILL));
    CHECK(waitpid(child, NULL, 0) == child);
    return set;
}

SCENARIO(a_death_is_seen_before_a_result_that_it_changes)
{
    FAILS(add(after_death(0, 1, 0), 0, -1, IPC_NOWAIT), EAGAIN);
    FAILS(add(after_death(1, -1, 0), 0, 0, IPC_NOWAIT), EAGAIN);
    FAILS(add(after_death(1, -1, 0), 0, 32767, 0), ERANGE);
    CHECK(!add(after_death(1, -1, 0), 0, -1, IPC_NOWAIT));
    CHECK(!add(after_death(0, 1, 0), 0, 32767, 0));
    CHECK(!semtimedop(after_death(1, -1, 0), &(struct sembuf){ 0, -1, 0 }, 1, &(struct timespec){ 0 }));
    int set = after_death(0, 1, -1);
    CHECK(!add(set, 0, 1, 0) && value_of(set) == 1);
}

static int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 200; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

SCENARIO(closing_every_descriptor_changes_nothing)
{
    int before = count_descriptors(), set = new_set(1), segment = shmget(IPC_PRIVATE, 1, 0600);
    pid_t child = CHILD({
        CHECK(!add(set, 0, -1, SEM_UNDO) && shmat(segment, NULL, 0) != (void *)-1 && count_descriptors() == before);
        for (int fd = 0; fd < 1024; fd++)
            close(fd);
        clearenv();
        CHECK(!chdir("/") && shmat(segment, NULL, 0) != (void *)-1 && !add(set, 1, 1, 0));
        sleep_for_ever();
    });
    CHECK(!add(set, 1, -1, 0) && value_of(set) == 0 && attachments_of(segment) == 2);
    kill_and_reap(child);
    CHECK(value_of(set) == 1 && attachments_of(segment) == 0);
}

SCENARIO(take_and_exit)
{
    take_one((void *)atol(argument));
    CHECK(semctl(atoi(argument), 0, GETPID) == getpid());
}

SCENARIO(spawned_and_cloned_children_are_processes_of_their_own)
{
    int set = new_set(5);
    char text[16];
    pid_t child;
    sprintf(text, "%d", set);
    argument = text;
    take_one((void *)(long)set);
    CHECK(!posix_spawn(&child, program, NULL, NULL, (char *[]){ program, "take_and_exit", text, NULL }, environ));
    expect_success(child);
    if (!(child = vfork()))
        _exit(0);
    expect_success(child);
    if (!(child = syscall(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L))) {
        take_and_exit();
        _exit(0);
    }
    expect_success(child);
    CHECK(value_of(set) == 4);
    take_and_exit();
}

SCENARIO(dropped_privileges_count_at_once)
{
    int closed = new_set(1), open = semget(IPC_PRIVATE, 1, 0660), segment = shmget(IPC_PRIVATE, 1, 0666);
    CHECK(!add(open, 0, 3, 0) && !seteuid(1000) && !add(open, 0, -1, SEM_UNDO));
    FAILS(add(closed, 0, -1, 0), EACCES);
    CHECK(!seteuid(0) && !add(closed, 0, -1, 0) && !setgroups(0, NULL) && !setgid(1000) && !seteuid(1000));
    FAILS(value_of(open), EACCES);
    CHECK(!seteuid(0) && !setgroups(1, &(gid_t){ 0 }) && !setuid(1000));
    take_one_in_a_thread(open);
    CHECK(shmat(segment, NULL, 0) != (void *)-1);
    expect_success(CHILD(CHECK(attachments_of(segment) == 2), exec_scenario("take_and_exit", open)));
    CHECK(value_of(open) == 1 && attachments_of(segment) == 1);
    FAILS(semctl(open, 0, IPC_RMID), EPERM);
}

static void choose_next_pid(pid_t pid)
{
    FILE *file = fopen("/proc/sys/kernel/ns_last_pid", "w");
    CHECK(file && fprintf(file, "%d", pid - 1) > 0 && !fclose(file));
}

SCENARIO(a_later_owner_of_a_pid_keeps_no_undo_alive)
{
    CHECK(!unshare(CLONE_NEWPID | CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    expect_success(CHILD({
        CHECK(!mount("proc", "/proc", "proc", 0, NULL));
        for (int joins = 0; joins < 2; joins++) {
            int set = new_set(2);
            pid_t first = CHILD(add(set, 0, -2, SEM_UNDO), raise(SIGKILL));
            CHECK(waitpid(first, NULL, 0) == first);
            usleep(20000);
            choose_next_pid(first);
            pid_t second = CHILD(CHECK(!joins || !add(set, 1, 1, SEM_UNDO)), sleep_for_ever());
            CHECK(second == first && (!joins || !add(set, 1, -1, 0)) && value_of(set) == 2);
            kill_and_reap(second);
        }
    }));
}

SCENARIO(future_mappings_can_be_locked)
{
    CHECK(!setuid(1000) && !mlockall(MCL_FUTURE) && value_of(new_set(3)) == 3);
}
