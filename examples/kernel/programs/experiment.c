/* `experiment NAME [SIZE...]`: one of the five published experiments, at its published sizes or at these.
 * Sizes must rise. Each line of output has a case, a size and a time in microseconds, separated by tabs.
 * docs/experiments.md describes the methods. */
#include "common.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <x86intrin.h>

enum { PID_MAX = 32768, RESERVED_PIDS = 300, FIRST_KEY = 0x424242, MAX_RUNS = 7 };

/* Reading this clock takes no system call on either kernel. */
static double microseconds(void)
{
    static double cycles_in_one;
    if (!cycles_in_one) {
        double start = seconds(), first = __rdtsc();
        usleep(200000);
        cycles_in_one = (__rdtsc() - first) / (seconds() - start) / 1e6;
    }
    return __rdtsc() / cycles_in_one;
}

#define TIME(...) ({ \
    double start_ = microseconds(); \
    __VA_ARGS__; \
    microseconds() - start_; \
})

static int compare(const void *one, const void *other)
{
    return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

/* Prints the median of some runs. */
static void report(const char *name, int size, double *times, int runs)
{
    qsort(times, runs, sizeof *times, compare);
    printf("%s\t%d\t%.3f\n", name, size, times[runs / 2]);
    fflush(stdout);
}

static void set_last_pid(int pid)
{
    int file = MUST(open("/proc/sys/kernel/ns_last_pid", O_WRONLY));
    MUST(dprintf(file, "%d", pid));
    close(file);
}

/* The crowd of the first two experiments: sleeping children. */
static pid_t crowd[PID_MAX];
static int crowd_size;

static int sleep_in_clone(void *unused)
{
    return !sleep_forever(unused);
}

/* A process that shares our memory, so that there is little to make besides its PID. */
static pid_t clone_sleeper(int index)
{
    static _Alignas(16) char stacks[PID_MAX][512];
    return clone(sleep_in_clone, stacks[index] + sizeof *stacks, CLONE_VM | SIGCHLD, NULL);
}

static pid_t fork_sleeper(int index __attribute__((unused)))
{
    pid_t child = fork();
    return child ? child : sleep_in_clone(NULL);
}

/* Adds sleepers with random PIDs until there are `size`, or until every PID is in use. */
static void grow_crowd(int size, pid_t (*start)(int index))
{
    for (int failures = 0; crowd_size < size && failures < 2;) {
        /* The numbers below RESERVED_PIDS are given out only while the last PID is among them. */
        set_last_pid(failures ? 1 : RESERVED_PIDS + rand() % (PID_MAX - RESERVED_PIDS));
        crowd[crowd_size] = start(crowd_size);
        if (crowd[crowd_size] == -1 && errno != EAGAIN)
            error(125, errno, "cannot start process %d", crowd_size);
        failures = crowd[crowd_size] == -1 ? failures + 1 : 0;
        crowd_size += !failures;
    }
    usleep(200000);
}

/* Franke: ten times over, delete D of the tasks at random and allocate D. */
static void pid_allocation(int size)
{
    int count = size == PID_MAX - 1 ? 1 : size <= 100 || size >= 32000 ? 50 : 1000;
    int runs = count < 1000 ? MAX_RUNS : 3;
    double times[MAX_RUNS] = {0};
    count = count < size ? count : size / 2 + 1;
    grow_crowd(size, clone_sleeper);
    for (int run = 0; run < runs; run++) {
        int allocated = 0;
        for (int round = 0; round < 10; round++) {
            int victims[1000];
            for (int turn = 0; turn < count; turn++) {
                do
                    victims[turn] = rand() % crowd_size;
                while (crowd[victims[turn]] < RESERVED_PIDS);
                MUST(kill(crowd[victims[turn]], SIGKILL));
                MUST(waitpid(crowd[victims[turn]], NULL, 0));
                crowd[victims[turn]] = -1;
            }
            /* In a full table, one of Linux's own threads can take the number first. */
            for (int turn = 0; turn < count; turn++) {
                double time = TIME(crowd[victims[turn]] = clone_sleeper(victims[turn]));
                if (crowd[victims[turn]] != -1)
                    times[run] += time, allocated++;
            }
        }
        times[run] /= allocated;
    }
    report("clone", size, times, runs);
}

/* Schultz: fork, exit and wait 10,000 times among sleeping processes. */
static void fork_cycle(int size)
{
    int cycles = getenv("CYCLES") ? atoi(getenv("CYCLES")) : 10000;
    double means[3] = {0}, tails[3], *times = calloc(cycles, sizeof *times);
    grow_crowd(size, fork_sleeper);
    for (size_t run = 0; run < LENGTH(means); run++) {
        for (int turn = 0; turn < cycles; turn++) {
            pid_t child;
            times[turn] = TIME((child = MUST(fork())) ? MUST(waitpid(child, NULL, 0)) : (_exit(0), 0));
            means[run] += times[turn] / cycles;
        }
        qsort(times, cycles, sizeof *times, compare);
        tails[run] = times[cycles * 99 / 100];
    }
    free(times);
    report("fork, exit and wait", size, means, LENGTH(means));
    report("99th percentile of that", size, tails, LENGTH(tails));
}

static int get_set(int index)
{
    return MUST(semget(FIRST_KEY + index, 1, IPC_CREAT | 0600));
}

static void remove_sets(int size)
{
    for (int index = 0; index < size; index++)
        MUST(semctl(get_set(index), 0, IPC_RMID));
}

/* Knispel: create a set for each key and then look each up. Then replace random ones, and then create
 * each in a new process. */
static void keys(int size)
{
    int repeats = (4000 + size - 1) / size;
    double create[MAX_RUNS] = {0}, look_up[MAX_RUNS] = {0};
    for (int run = 0; run < MAX_RUNS; run++)
        for (int repeat = 0; repeat < repeats; repeat++) {
            create[run] += TIME(for (int index = 0; index < size; index++) get_set(index)) / size / repeats;
            look_up[run] += TIME(for (int index = 0; index < size; index++) get_set(index)) / size / repeats;
            remove_sets(size);
        }
    report("create", size, create, MAX_RUNS);
    report("look up", size, look_up, MAX_RUNS);

    double churn[MAX_RUNS], slowest[MAX_RUNS] = {0};
    for (int run = 0; run < MAX_RUNS; run++) {
        for (int index = 0; index < size; index++) {
            double time = TIME(get_set(index));
            slowest[run] = time > slowest[run] ? time : slowest[run];
        }
        churn[run] = TIME(for (int turn = 0; turn < 2000; turn++) {
            int victim = rand() % size;
            MUST(semctl(get_set(victim), 0, IPC_RMID));
            get_set(victim);
        }) / 2000;
        remove_sets(size);
    }
    report("slowest create", size, slowest, MAX_RUNS);
    report("churn", size, churn, MAX_RUNS);

    /* This shows how much of those times is that of entering the kernel. */
    double empty[MAX_RUNS];
    for (int run = 0; run < MAX_RUNS; run++)
        empty[run] = TIME(for (int turn = 0; turn < 4000; turn++) getpid()) / 4000;
    report("getpid", size, empty, MAX_RUNS);

    double *total = MUST(mmap(NULL, sizeof *total, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    repeats = (200 + size - 1) / size;
    for (int repeat = 0; repeat < repeats; repeat++) {
        for (int index = 0; index < size; index++) {
            if (!MUST(fork())) {
                double time = TIME(get_set(index));
                *total += time / size / repeats;
                _exit(0);
            }
            MUST(wait(NULL));
        }
        remove_sets(size);
    }
    report("in a new process, create", size, total, 1);
}

/* Tkachuk: create `size` sockets and close them, until there have been 100,000. */
static void sockets(int size)
{
    int made[size], batches = (100000 + size - 1) / size;
    double times[3];
    for (size_t run = 0; run < LENGTH(times); run++)
        times[run] = TIME(for (int batch = 0; batch < batches; batch++) {
            for (int index = 0; index < size; index++)
                made[index] = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
            for (int index = 0; index < size; index++)
                MUST(close(made[index]));
        }) / batches / size;
    report("socket and close", size, times, LENGTH(times));
}

/* Molnar: list the tasks while this process has that many sleeping threads. */
static void listing(int size)
{
    static int threads = 1;
    static char *const commands[][4] = {{"processes (ps)", "ps"}, {"threads (ps -T)", "ps", "-T"}, {"top -bn1", "top", "-bn1"}};
    posix_spawn_file_actions_t quiet;
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    for (; threads < size; threads++)
        start_thread(sleep_forever, NULL);
    usleep(200000);
    for (size_t index = 0; index < LENGTH(commands); index++) {
        char *const *words = commands[index] + 1;
        double times[5];
        for (size_t run = 0; run < LENGTH(times); run++) {
            int child, status = -1;
            times[run] = TIME(if (!posix_spawnp(&child, words[0], &quiet, NULL, words, environ)) wait(&status));
            if (status)
                error(125, 0, "%s failed", commands[index][0]);
        }
        report(commands[index][0], size, times, LENGTH(times));
    }
}

static const struct {
    const char *name;
    void (*run)(int size);
    int sizes[10];
} experiments[] = {
    {"pid", pid_allocation, {100, 2000, 10000, 20000, 26000, 30000, 32000, 32700, 32767}},
    {"fork", fork_cycle, {100, 1000, 10000, 30000}},
    {"keys", keys, {1, 10, 32, 100, 1000, 10000, 31900}},
    {"sockets", sockets, {1, 10, 100, 1000}},
    {"proc", listing, {1000, 2000, 4000, 8000, 16000}},
};

int main(int count, char **words)
{
    for (size_t index = 0; count > 1 && index < LENGTH(experiments); index++) {
        if (strcmp(words[1], experiments[index].name))
            continue;
        microseconds();
        for (const int *size = experiments[index].sizes; count == 2 && *size; size++)
            experiments[index].run(*size);
        for (int word = 2, last = 0; word < count; last = atoi(words[word++])) {
            if (atoi(words[word]) <= last || atoi(words[word]) >= PID_MAX)
                error(2, 0, "sizes must rise, from 1 to %d", PID_MAX - 1);
            experiments[index].run(atoi(words[word]));
        }
        for (int member = 0; member < crowd_size; member++)
            if (crowd[member] > 0 && !kill(crowd[member], SIGKILL))
                waitpid(crowd[member], NULL, 0);
        return 0;
    }
    error(2, 0, "usage: experiment pid|fork|keys|sockets|proc [SIZE...]");
}
