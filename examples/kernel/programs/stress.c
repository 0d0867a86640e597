/* `stress SECONDS`: random forks, kills, threads, execs and System V calls. It then checks that the kernel has
 * as many tasks, PIDs, objects and pages in use as before. Linux has no /proc/allocations, and fails. */
#include "common.h"

#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>

enum { WORKERS = 8, MAX_TASKS = 200, KEYS = 8, PERMITS = 3, ACTIONS = 12 };

/* How often each action has been done. */
static long *done;
/* A semaphore that is only changed with SEM_UNDO, and so must end as it began. */
static int mutex;

static void work(int steps);

static void *work_in_thread(void *steps)
{
    work((long)steps);
    return NULL;
}

static void on_signal(int number __attribute__((unused)))
{
}

/* A call can fail, since other workers remove its object or interrupt it, and since tasks are limited. */
static void act(int action)
{
    static const int signals[] = {SIGKILL, SIGTERM, SIGUSR1, SIGUSR1, SIGSTOP, SIGCONT, SIGCONT};
    int key = 1 + rand() % KEYS, flags = IPC_CREAT | 0600, signal = signals[rand() % LENGTH(signals)];
    struct { long type; char text[2000]; } message = {1 + rand() % 3, ""};
    struct timespec briefly = {0, rand() % 3000000};
    pthread_t thread;
    char *memory;
    switch (action) {
    case 0:
        if (!fork()) {
            srand(getpid() + key);
            rand() % 4 || (rand() % 2 ? setsid() : setpgid(0, 0));
            work(rand() % 20);
            _exit(0);
        }
        break;
    case 1:
        while (waitpid(-1, NULL, WNOHANG | WUNTRACED | WCONTINUED) > 0)
            continue;
        break;
    case 2:
        if (!pthread_create(&thread, NULL, work_in_thread, (void *)(long)(rand() % 20)))
            rand() % 2 ? pthread_detach(thread) : pthread_join(thread, NULL);
        break;
    case 3:
        /* A recent neighbour, or now and then a whole group. */
        kill(rand() % 8 ? getpid() + rand() % 20 : -getpgid(getpid() + rand() % 20), signal);
        break;
    case 4:
        if (!semtimedop(mutex, &(struct sembuf){0, -1, SEM_UNDO}, 1, &briefly)) {
            sched_yield();
            MUST(semop(mutex, &(struct sembuf){0, 1, SEM_UNDO}, 1));
        }
        break;
    case 5:
        semtimedop(semget(key, 2, flags), &(struct sembuf){rand() % 2, rand() % 5 - 2, rand() % 2 * SEM_UNDO}, 1, &briefly);
        break;
    case 6:
        msgsnd(msgget(key, flags), &message, rand() % sizeof message.text, rand() % 8 ? IPC_NOWAIT : 0);
        break;
    case 7:
        msgrcv(msgget(key, flags), &message, sizeof message.text, rand() % 5 - 2, rand() % 8 ? IPC_NOWAIT : 0);
        break;
    case 8:
        if ((memory = shmat(shmget(key, 4 * 4096, flags), NULL, 0)) != (void *)-1) {
            memory[rand() % 4 * 4096]++;
            rand() % 2 ? shmdt(memory) : munmap(memory + 4096, 4096);
        }
        break;
    case 9:
        semctl(semget(key, 0, 0), 0, IPC_RMID);
        msgctl(msgget(key, 0), IPC_RMID, NULL);
        shmctl(shmget(key, 0, 0), IPC_RMID, NULL);
        break;
    case 10:
        snprintf(message.text, sizeof message.text, "/proc/%d/stat", rand() % 2000);
        key = open(message.text, O_RDONLY | O_CLOEXEC);
        key == -1 || (read(key, message.text, sizeof message.text), close(key));
        break;
    default:
        if (rand() % 20 == 0)
            rand() % 2 ? execl("/bin/stress", "stress", "exit", NULL) : syscall(SYS_exit, 0);
    }
    __atomic_fetch_add(&done[action], 1, __ATOMIC_RELAXED);
}

static void work(int steps)
{
    while (steps--)
        act(rand() % ACTIONS);
}

/* The init of the PID namespace. It replaces its workers as they die, and kills whatever is stuck. */
static void supervise(double duration)
{
    mutex = MUST(semget(IPC_PRIVATE, 1, 0600));
    MUST(semctl(mutex, 0, SETVAL, PERMITS));
    signal(SIGUSR1, on_signal);
    for (double end = seconds() + duration; seconds() < end;) {
        for (int turn = 0; turn < 100; turn++) {
            int seed = rand();
            if (turn % (100 / WORKERS) == 0 && !fork()) {
                srand(seed);
                setpgid(0, 0);
                work(5000);
                _exit(0);
            }
            usleep(5000);
            if (turn % 10 == 0)
                kill(-1, SIGCONT);
            while (waitpid(-1, NULL, WNOHANG) > 0)
                continue;
        }
        kill(-1, SIGKILL);
        while (wait(NULL) != -1 || errno == EINTR)
            continue;
        if (semctl(mutex, 0, GETVAL) != PERMITS || semctl(mutex, 0, GETNCNT))
            error(1, 0, "SEM_UNDO left the semaphore at %d", semctl(mutex, 0, GETVAL));
    }
    /* The last workers die with the namespace. */
    if (!fork())
        work(5000);
    usleep(100000);
}

/* Runs it in new PID and IPC namespaces, and then reads what the kernel has in use. */
static void run(double duration, char counts[256])
{
    int status;
    if (!MUST(fork())) {
        MUST(unshare(CLONE_NEWPID | CLONE_NEWIPC));
        if (!MUST(fork()))
            supervise(duration), _exit(0);
        MUST(wait(&status));
        _exit(status != 0);
    }
    if (MUST(wait(&status)), status)
        error(1, 0, "the run failed");
    usleep(100000);
    int file = MUST(open("/proc/allocations", O_RDONLY));
    counts[MUST(read(file, counts, 255))] = 0;
    close(file);
}

int main(int count, char **words)
{
    if (count == 2 && !strcmp(words[1], "exit"))
        return 0;
    if (count != 2 || atof(words[1]) <= 0)
        error(2, 0, "usage: stress SECONDS");
    static char before[256], after[256];
    done = MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    MUST(dprintf(MUST(open("/proc/sys/kernel/threads-max", O_WRONLY)), "%d", MAX_TASKS));
    run(2, before);
    run(atof(words[1]), after);
    printf("before:\n%safter:\n%sactions:", before, after);
    for (int action = 0; action < ACTIONS; action++)
        printf(" %ld", done[action]);
    printf("\n");
}
