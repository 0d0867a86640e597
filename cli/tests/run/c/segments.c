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
