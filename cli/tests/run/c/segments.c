/* Attach counts follow mappings: through fork, exec, munmap, mremap and death. */

#include "scenario.h"

static int new_segment(int pages, char **start)
{
    int segment = shmget(IPC_PRIVATE, pages * getpagesize(), 0600);
    CHECK((*start = shmat(segment, NULL, 0)) != (void *)-1);
    return segment;
}

SCENARIO(just_sleep)
{
    sleep_for_ever();
}

SCENARIO(attachments_follow_fork_exec_and_death)
{
    char *start;
    int segment = new_segment(1, &start), set = new_set(0);
    pid_t child = CHILD(*start = 7, add(set, 0, -1, 0), exec_scenario("just_sleep", 0));
    CHECK(attachments_of(segment) == 2 && !add(set, 0, 1, 0));
    UNTIL(attachments_of(segment) == 1);
    CHECK(*start == 7);
    kill_and_reap(child);
    expect_success(CHILD(CHECK(!shmdt(start) && attachments_of(segment) == 1)));
    CHECK(!system("true") && attachments_of(segment) == 1);

    child = CHILD(sleep_for_ever());
    CHECK(!shmctl(segment, IPC_RMID, NULL) && !shmdt(start) && attachments_of(segment) == 1);
    kill_and_reap(child);
    FAILS(shmat(segment, NULL, 0), EINVAL);
}

SCENARIO(attachments_follow_their_mappings)
{
    char *start, *other;
    int page = getpagesize(), segment = new_segment(5, &start);
    CHECK(!munmap(start + page, page) && attachments_of(segment) == 2);
    CHECK(mmap(start + 3 * page, 1, PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == start + 3 * page);
    CHECK(attachments_of(segment) == 3 && !syscall(SYS_munmap, start, 1) && attachments_of(segment) == 2);
    FAILS(munmap(start + 2 * page + 1, page), EINVAL);
    CHECK(!shmdt(start) && attachments_of(segment) == 0);
    start[3 * page] = 1;

    CHECK((start = shmat(segment, NULL, 0)) != (void *)-1 && !munmap(start, 5 * page) && attachments_of(segment) == 0);
    FAILS(shmdt(start), EINVAL);

    int small = new_segment(1, &other);
    CHECK((start = shmat(segment, NULL, 0)) != (void *)-1 && shmat(small, start, SHM_REMAP) == start);
    CHECK(attachments_of(segment) == 1 && attachments_of(small) == 2 && !shmdt(start) && attachments_of(small) == 1);
    start[page] = 1;
    CHECK(!shmdt(start) && attachments_of(segment) == 0);

    char *target = (char *)shared_words();
    CHECK(mremap(other, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target && attachments_of(small) == 1);
    FAILS(shmdt(other), EINVAL);
    CHECK(!shmdt(target) && attachments_of(small) == 0);
}

static void *attach_and_detach(void *segment)
{
    for (;;)
        CHECK(!shmdt(shmat((long)segment, NULL, 0)));
}

/* The parent detaches at once, so only the child's attachment keeps the removed segment. */
SCENARIO(a_child_counts_as_attached_before_it_has_run)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, attach_and_detach, (void *)(long)shmget(IPC_PRIVATE, 1, 0600)));
    for (int turn = 0; turn < 200; turn++) {
        char *start;
        int segment = new_segment(1, &start);
        CHECK(!shmctl(segment, IPC_RMID, NULL));
        pid_t child = CHILD(sleep_for_ever());
        CHECK(!shmdt(start) && attachments_of(segment) == 1);
        kill_and_reap(child);
        CHECK(attachments_of(segment) == -1);
    }
}

SCENARIO(a_segment_outlives_its_creator)
{
    pid_t creator = CHILD(strcpy(shmat(shmget(42, 9, IPC_CREAT | 0600), NULL, 0), "kept"));
    expect_success(creator);
    struct shmid_ds status;
    CHECK(!shmctl(shmget(42, 0, 0), IPC_STAT, &status) && status.shm_cpid == creator && status.shm_lpid == creator && !status.shm_nattch);
    CHECK(!strcmp(shmat(shmget(42, 0, 0), NULL, SHM_RDONLY), "kept"));
}

SCENARIO(protection_and_size_are_enforced)
{
    FAILS(mprotect(shmat(shmget(IPC_PRIVATE, 1, 0600), NULL, SHM_RDONLY), 1, PROT_WRITE), EACCES);
    FILE *policy = fopen("/proc/sys/vm/overcommit_memory", "r");
    if (getenv("THRONG_NAMESPACE") || (policy && fgetc(policy) != '1'))
        FAILS(shmget(7, 1UL << 56, IPC_CREAT | 0600), ENOMEM);
}

SCENARIO(a_child_does_not_have_what_madv_dontfork_keeps_from_it)
{
    char *start;
    int page = getpagesize(), segment = new_segment(3, &start);
    CHECK(!madvise(start, 3 * page, MADV_DONTFORK));
    expect_success(CHILD({
        CHECK(attachments_of(segment) == 1);
        CHECK(mmap(start, 3 * page, PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == start);
        FAILS(shmdt(start), EINVAL);
        *start = 1;
    }));

    CHECK(!syscall(SYS_madvise, start + page, page, MADV_DOFORK) && attachments_of(segment) == 3);
    FAILS(madvise(start + 1, page, MADV_DOFORK), EINVAL);
    expect_success(CHILD({
        CHECK(attachments_of(segment) == 4);
        CHECK(mmap(start, page, PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == start);
        CHECK(!shmdt(start) && attachments_of(segment) == 3);
        *start = 1;
    }));
    CHECK(!shmdt(start) && attachments_of(segment) == 0);
}

SCENARIO(thirty_thousand_attachments_are_counted_and_found)
{
    enum { COUNT = 30000 };
    static char *starts[COUNT];
    int segment = new_segment(1, starts);
    for (int index = 1; index < COUNT; index++)
        CHECK((starts[index] = shmat(segment, NULL, 0)) != (void *)-1);
    expect_success(CHILD(CHECK(attachments_of(segment) == 2 * COUNT)));
    /* 7,919 is prime, so this visits each once, out of order. */
    for (long index = 0; index < COUNT; index++)
        CHECK(index % 2 ? !shmdt(starts[index * 7919 % COUNT]) : !munmap(starts[index * 7919 % COUNT], 1));
    CHECK(attachments_of(segment) == 0);
}
