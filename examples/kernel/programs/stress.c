/* `stress SECONDS`: random forks, kills, threads, execs and System V calls. It then checks that the kernel has
 * as many tasks, PIDs, objects and pages in use as before. Linux has no /proc/allocations, and fails. */
#include "common.h"

#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>

enum { MAX_TASKS = 200, PID_MAX = 1000, KEYS = 8, PERMITS = 3, ACTIONS = 12 };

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
        snprintf(message.text, sizeof message.text, "/proc/%d/stat", rand() % PID_MAX);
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

/* The init of the PID namespace. It keeps starting workers, and twice a second kills all that are left. */
static void supervise(double duration)
{
    MUST(setsid());
    mutex = MUST(semget(IPC_PRIVATE, 1, 0600));
    MUST(semctl(mutex, 0, SETVAL, PERMITS));
    signal(SIGUSR1, on_signal);
    for (double end = seconds() + duration; seconds() < end;) {
        for (double round_end = seconds() + 0.5; seconds() < round_end;) {
            int seed = rand();
            if (!fork()) {
                srand(seed);
                setpgid(0, 0);
                work(500);
                _exit(0);
            }
            usleep(5000);
            if (seed % 10 == 0)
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

/* throng's tables keep the room that they have once needed. This gives them room for every PID, so that
 * anything more that is in use later has leaked. */
static void fill_tables(double unused __attribute__((unused)))
{
    for (pid_t child; (child = fork()) != -1;)
        if (!child)
            setsid(), sleep_forever(NULL);
    usleep(500000);
}

/* Runs a function as the init of new PID and IPC namespaces. */
static void run(void (*init)(double duration), double duration)
{
    int status;
    if (!MUST(fork())) {
        MUST(unshare(CLONE_NEWPID | CLONE_NEWIPC));
        if (!MUST(fork()))
            init(duration), _exit(0);
        MUST(wait(&status));
        _exit(status != 0);
    }
    if (MUST(wait(&status)), status)
        error(1, 0, "the run failed");
}

static void set(const char *path, int value)
{
    int file = MUST(open(path, O_WRONLY));
    MUST(dprintf(file, "%d", value));
    close(file);
}

int main(int count, char **words)
{
    if (count == 2 && !strcmp(words[1], "exit"))
        return 0;
    if (count != 2 || atof(words[1]) <= 0)
        error(2, 0, "usage: stress SECONDS");
    done = MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    /* Otherwise the program's own pages would be counted as they are first used. */
    static char before[4096], after[4096];
    int file = MUST(open("/bin/stress", O_RDONLY));
    while (MUST(read(file, after, sizeof after)))
        continue;
    close(file);
    set("/proc/sys/kernel/pid_max", PID_MAX);
    run(fill_tables, 0);
    set("/proc/sys/kernel/threads-max", MAX_TASKS);

    for (int is_real = 0; is_real < 2; is_real++) {
        memcpy(before, after, sizeof before);
        memset(done, 0, 4096);
        run(supervise, is_real ? atof(words[1]) : 1);
        /* A thread is freed a moment after its parent can reap it. */
        usleep(500000);
        file = MUST(open("/proc/allocations", O_RDONLY));
        after[MUST(read(file, after, sizeof after - 1))] = 0;
        close(file);
    }
    long total = 0;
    for (int action = 0; action < ACTIONS; action++) {
        if (!done[action])
            error(1, 0, "action %d was never done", action);
        total += done[action];
    }
    if (strcmp(before, after))
        error(1, 0, "in use before:\n%safter:\n%s", before, after);
    printf("After %ld actions, the same is in use as before:\n%s", total, after);
}
