/* Arguments, results and races. */

#include "scenario.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

SCENARIO(every_call_works_through_syscall)
{
    struct message sent = { 3, "hello" }, received;
    int flags = IPC_CREAT | IPC_EXCL | 0600;
    int set = syscall(SYS_semget, -7, 1, flags), queue = syscall(SYS_msgget, -7, flags), segment = syscall(SYS_shmget, -7, 10, flags);
    CHECK(set == semget(-7, 0, 0) && queue == msgget(-7, 0) && segment == shmget(-7, 0, 0));
    CHECK(!syscall(SYS_semop, set, &(struct sembuf){ 0, 2, 0 }, 1) && syscall(SYS_semctl, set, 0, GETVAL) == 2);
    double start = now();
    FAILS(syscall(SYS_semtimedop, set, &(struct sembuf){ 0, -3, 0 }, 1, &(struct timespec){ 0, 90000000 }), EAGAIN);
    CHECK(now() - start >= 0.09);
    CHECK(!syscall(SYS_msgsnd, queue, &sent, 6, 0) && syscall(SYS_msgrcv, queue, &received, 9, 0L, 0) == 6);
    CHECK(received.type == 3 && !strcmp((char *)received.text, "hello"));
    long address = syscall(SYS_shmat, segment, NULL, 0);
    CHECK(attachments_of(segment) == 1 && !syscall(SYS_shmdt, address));
    CHECK(!syscall(SYS_semctl, set, 0, IPC_RMID) && !syscall(SYS_msgctl, queue, IPC_RMID, NULL) && !syscall(SYS_shmctl, segment, IPC_RMID, NULL));
    CHECK(syscall(SYS_getppid) == getppid());
    FAILS(syscall(SYS_close, -1), EBADF);
    errno = EDOM;
    expect_success(CHILD(CHECK(new_set(1) >= 0 && errno == EDOM)));
}

SCENARIO(null_pointers_and_bad_arguments_fail_in_linuxs_order)
{
    int set = new_set(0), queue = new_queue(), segment = shmget(IPC_PRIVATE, 1, 0600);
    static struct sembuf many[501];
    struct message message = { 1, "" };
    void *volatile null = NULL;
    FAILS(semop(set, null, 1), EFAULT);
    FAILS(semop(-1, null, 2), EFAULT);
    FAILS(semop(set, null, 0), EINVAL);
    FAILS(semop(set, null, 501), E2BIG);
    FAILS(semop(set, many, 501), E2BIG);
    CHECK(!semop(set, many, 500));
    FAILS(semtimedop(set, many, 1, &(struct timespec){ 0, 1000000000 }), EINVAL);
    FAILS(semtimedop(set, many, 1, &(struct timespec){ -1, 0 }), EINVAL);
    FAILS(semtimedop(set, many, 1, (void *)8), EFAULT);
    for (int *command = (int[]){ IPC_STAT, IPC_SET, IPC_INFO, SEM_INFO, SEM_STAT, GETALL, SETALL, 0 }; *command; command++)
        FAILS(semctl(set, 0, *command, null), EFAULT);
    for (int *command = (int[]){ IPC_STAT, IPC_SET, IPC_INFO, MSG_INFO, MSG_STAT, 0 }; *command; command++)
        FAILS(msgctl(queue, *command, null), EFAULT);
    for (int *command = (int[]){ IPC_STAT, IPC_SET, IPC_INFO, SHM_INFO, SHM_STAT, 0 }; *command; command++)
        FAILS(shmctl(segment, *command, null), EFAULT);
    FAILS(semctl(set + 9, 0, IPC_STAT, null), EINVAL);
    FAILS(semctl(set + 9, 0, IPC_SET, null), EFAULT);
    FAILS(semctl(-1, 0, IPC_INFO, null), EINVAL);
    FAILS(semctl(set, 0, 99), EINVAL);
    FAILS(msgctl(queue, 99, null), EINVAL);
    FAILS(shmctl(segment, 99, null), EINVAL);

    FAILS(msgsnd(queue, null, 1, 0), EFAULT);
    FAILS(syscall(SYS_msgsnd, queue, &message, -1L, 0), EINVAL);
    FAILS(syscall(SYS_msgrcv, queue, &message, -1L, 0L, 0), EINVAL);
    FAILS(msgrcv(queue, &message, 9, 0, MSG_COPY), EINVAL);
    FAILS(msgrcv(queue, null, 9, 0, IPC_NOWAIT), ENOMSG);
    CHECK(!msgsnd(queue, &message, 5, 0));
    FAILS(msgrcv(queue, null, 4, 0, 0), E2BIG);
    FAILS(msgrcv(queue, null, 9, 0, 0), EFAULT);
    FAILS(shmdt(null), EINVAL);
    FAILS(shmdt((void *)shared_words()), EINVAL);
}

SCENARIO(limits_are_reported)
{
    struct seminfo sem;
    struct msginfo msg;
    struct shminfo shm;
    struct shm_info used;
    CHECK(semctl(0, 0, IPC_INFO, &sem) == 0 && msgctl(0, IPC_INFO, (void *)&msg) == 0 && shmctl(0, IPC_INFO, (void *)&shm) == 0);
    CHECK(!memcmp(&sem, &(struct seminfo){ 1024000000, 32000, 1024000000, 1024000000, 32000, 500, 500, 20, 32767, 32767 }, sizeof sem));
    CHECK(msg.msgpool == 512000 && msg.msgmap == 16384 && msg.msgmax == 8192 && msg.msgmnb == 16384);
    CHECK(msg.msgmni == 32000 && msg.msgssz == 16 && msg.msgtql == 16384 && msg.msgseg == 65535);
    CHECK(shm.shmmax == -1UL - (1 << 24) && shm.shmmin == 1 && shm.shmmni == 4096 && shm.shmseg == 4096 && shm.shmall == shm.shmmax);
    CHECK(shmget(1, 1, IPC_CREAT) >= 0 && shmget(2, getpagesize() + 1, IPC_CREAT) >= 0);
    CHECK(shmctl(0, SHM_INFO, (void *)&used) == 1 && used.used_ids == 2 && used.shm_tot == 3);

    static unsigned short values[32000];
    int set = semget(IPC_PRIVATE, 32000, 0600);
    values[31999] = 7;
    CHECK(!semctl(set, 0, SETALL, values) && !add(set, 31999, 1, 0) && !semctl(set, 0, GETALL, values) && values[31999] == 8);
    CHECK(semctl(set, 31999, GETPID) == getpid());
}

SCENARIO(a_timeout_that_races_a_wake_up_applies_nothing)
{
    int set = new_set(0);
    volatile long *words = shared_words();
    pid_t taker = CHILD(for (long turn = 0; !words[0]; turn++) {
        int result = semtimedop(set, &(struct sembuf){ 0, -1, 0 }, 1, &(struct timespec){ 0, turn % 70 * 1000 });
        CHECK(!result || errno == EAGAIN);
        words[1] += !result;
    });
    for (int turn = 0; turn < 5000; turn++) {
        CHECK(!add(set, 0, 1, 0));
        usleep(1);
    }
    words[0] = 1;
    expect_success(taker);
    CHECK(words[1] + value_of(set) == 5000);
}

static int shared_queue, deliveries[30001];

static void *send_share(void *first)
{
    for (long type = (long)first; type <= 30000; type += 3)
        CHECK(!msgsnd(shared_queue, &(struct message){ type, { type } }, 200, 0));
    return NULL;
}

static void *receive_share(void *unused)
{
    struct message message;
    for (int turn = 0; turn < 10000; turn++) {
        CHECK(msgrcv(shared_queue, &message, 200, 0, 0) == 200 && message.text[0] == (unsigned char)message.type);
        __atomic_fetch_add(&deliveries[message.type], 1, __ATOMIC_RELAXED);
    }
    return unused;
}

SCENARIO(racing_threads_get_each_message_once)
{
    pthread_t threads[6];
    shared_queue = new_queue();
    for (long index = 0; index < 6; index++)
        CHECK(!pthread_create(&threads[index], NULL, index < 3 ? send_share : receive_share, (void *)(index + 1)));
    for (int index = 0; index < 6; index++)
        pthread_join(threads[index], NULL);
    for (int type = 1; type <= 30000; type++)
        CHECK(deliveries[type] == 1);
}

SCENARIO(a_killed_waiter_is_not_counted_and_gets_nothing)
{
    int set = new_set(1), queue = new_queue();
    struct message message = { 1, "" };
    pid_t taker = CHILD(add(set, 0, -2, 0)), watcher = CHILD(add(set, 0, 0, 0));
    UNTIL(semctl(set, 0, GETNCNT) == 1 && semctl(set, 0, GETZCNT) == 1);
    kill_and_reap(taker);
    kill_and_reap(watcher);
    CHECK(waiters_on(set) == 0);

    pid_t receiver = CHILD(msgrcv(queue, &message, 0, 0, 0));
    taker = CHILD(add(set, 0, -2, 0));
    UNTIL(waiters_on(set) == 1);
    usleep(100000);
    kill_and_reap(taker);
    kill_and_reap(receiver);
    CHECK(!add(set, 0, 1, 0) && value_of(set) == 2);
    CHECK(!msgsnd(queue, &message, 0, 0) && msgrcv(queue, &message, 0, 0, IPC_NOWAIT) == 0);
}

SCENARIO(a_stopped_waiter_gets_nothing_until_it_is_continued)
{
    int set = new_set(0), queue = new_queue();
    struct message message = { 1, "" };
    pid_t waiters[] = { CHILD(CHECK(!TEMP_FAILURE_RETRY(add(set, 0, -1, 0)))), CHILD(CHECK(!add(set, 1, 1, 0) && !msgrcv(queue, &message, 0, 0, 0))) };
    UNTIL(waiters_on(set) == 1 && semctl(set, 1, GETVAL) == 1);
    usleep(200000);
    for (int index = 0; index < 2; index++)
        CHECK(!kill(waiters[index], SIGSTOP) && waitpid(waiters[index], NULL, WUNTRACED) > 0);
    CHECK(!add(set, 0, 1, 0) && !add(set, 0, -1, IPC_NOWAIT) && !add(set, 0, 1, 0));
    CHECK(!msgsnd(queue, &message, 0, 0) && !msgrcv(queue, &message, 0, 0, IPC_NOWAIT) && !msgsnd(queue, &message, 0, 0));
    for (int index = 0; index < 2; index++) {
        kill(waiters[index], SIGCONT);
        expect_success(waiters[index]);
    }
}

/* Any system call but exit kills this scenario. Another process has undo adjustments on the set meanwhile, as is
 * usual when a semaphore counts a lock's users. */
SCENARIO(steady_calls_under_a_filter)
{
    int set = new_set(5), queue = msgget(7, IPC_CREAT | 0600);
    struct message message = { 1, "" };
    CHILD(add(set, 1, 1, SEM_UNDO), add(set, 0, -1, SEM_UNDO), sleep_for_ever());
    UNTIL(value_of(set) == 4);
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, only_exit }));
    for (int turn = 0; turn < 10000; turn++) {
        int flags = turn % 2 ? SEM_UNDO : 0;
        CHECK(!add(set, 0, -1, flags) && !add(set, 0, 1, flags) && !add(set, 1, 1, flags) && !add(set, 1, -1, flags));
        CHECK(!semop(set, (struct sembuf[]){ { 2, 0, 0 }, { 2, 1, flags } }, 2) && !add(set, 2, -1, flags));
        CHECK(!msgsnd(queue, &message, turn % 200, 0) && msgrcv(queue, &message, 200, 0, 0) == turn % 200 && msgget(7, 0) == queue);
        FAILS(msgrcv(queue, &message, 200, 0, IPC_NOWAIT), ENOMSG);
    }
    syscall(SYS_exit_group, 0);
}

SCENARIO(the_filesystem_group_decides_access_and_the_effective_one_owns)
{
    struct semid_ds status;
    int set = semget(IPC_PRIVATE, 1, 0060);
    CHECK(!setgroups(0, NULL) && !setresgid(0, 1000, 0) && !setuid(1000));
    FAILS(value_of(set), EACCES);
    CHECK(setfsgid(0) == 1000 && value_of(set) == 0);
    CHECK(!semctl(new_set(0), 0, IPC_STAT, &status) && status.sem_perm.gid == 1000);
    expect_success(CHILD(CHECK(value_of(set) == 0)));
    CHECK(syscall(SYS_setfsgid, 1000) == 0);
    FAILS(value_of(set), EACCES);
    CHECK(setfsgid(0) == 1000 && value_of(set) == 0 && !setegid(1000));
    FAILS(value_of(set), EACCES);
}

/* throng cannot give EFAULT here without a cost to every call. The fault must do no harm to others. */
SCENARIO(an_inaccessible_buffer_fails_only_its_own_process)
{
    int queue = new_queue(), status, page = getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct message *cut = (void *)(pages + page - 16), whole = { 2, "text" };
    cut->type = 1;
    CHECK(!mprotect(pages + page, page, PROT_NONE));
    pid_t child = CHILD(prctl(PR_SET_DUMPABLE, 0), FAILS(msgsnd(queue, cut, 100, 0), EFAULT));
    CHECK(waitpid(child, &status, 0) == child && status == (getenv("THRONG_NAMESPACE") ? SIGSEGV : 0));
    CHECK(!msgsnd(queue, &whole, 4, 0) && msgrcv(queue, &whole, 200, 0, 0) == 4 && whole.type == 2);
}

/* Starts `throng run` on a kernel that does not know the commands for OFD locks. */
SCENARIO(run_without_ofd_locks)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, F_OFD_GETLK, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, F_OFD_SETLKW, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { sizeof filter / sizeof *filter, filter };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
    CHECK(!execl(getenv("throng"), "throng", "run", "true", NULL));
}
