/* Fixtures that use threads, the scheduler, memory, CPU time and I/O. */
#include "fixtures.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* On Linux these affect only the calling thread. */
static void nice_5(void) { MUST(setpriority(PRIO_PROCESS, 0, 5)); }
static void nice_19(void) { MUST(setpriority(PRIO_PROCESS, 0, 19)); }
static void nice_minus_20(void) { MUST(setpriority(PRIO_PROCESS, 0, -20)); }

static void set_policy(int policy, int priority)
{
    struct sched_param parameters = {.sched_priority = priority};

    /* EPERM is tolerated: in a cgroup with no real-time budget, even root cannot set a real-time
     * policy. */
    if (syscall(SYS_sched_setscheduler, 0, policy, &parameters) == -1 && errno != EPERM)
        must(-1, "sched_setscheduler");
}

static void batch(void) { nice_5(); set_policy(SCHED_BATCH, 0); }
static void idle(void) { set_policy(SCHED_IDLE, 0); }
static void fifo(void) { set_policy(SCHED_FIFO, 99); }
static void round_robin(void) { nice_5(); set_policy(SCHED_RR | SCHED_RESET_ON_FORK, 7); }

/* Changes the uid and gid of this thread alone. The C library's wrappers would change every thread's. */
static void own_ids(void)
{
    MUST(syscall(SYS_setresgid, EIGHT_LETTERS, EIGHT_LETTERS, EIGHT_LETTERS));
    MUST(syscall(SYS_setresuid, USER_ID, USER_ID, USER_ID));
}

void setup_threads(void)
{
    add_thread("pool-9-thread-1", NULL);
    add_thread("pool-12-thread-3", nice_5);
    add_thread("io-7c9e6679-7425-40de-944b", nice_minus_20);
    add_thread("own-ids", own_ids);
    add_thread("real-time", fifo);
    add_thread("t) S\n\xff\033[0m", NULL);
}

/* Threads whose TIDs are not in the order of creation, as after PIDs wrap around. Each offset is from
 * the process's PID. */
void setup_wrapped_threads(void)
{
    static const struct {
        const char *name;
        int offset;
    } threads[] = {{"second", 10}, {"third", -20}, {"fourth", 5}, {"fifth", -1430}};

    for (size_t i = 0; i < sizeof threads / sizeof *threads; i++) {
        set_next_pid(getpid() + threads[i].offset);
        add_thread(threads[i].name, NULL);
    }
    /* A process whose PID is between two of the TIDs, and lower than its parent's. */
    set_next_pid(getpid() - 10);
    add_child("between", NULL);
}

static void set_proc_attributes(void)
{
    MUST(setsid());
    MUST(write_text("/proc/self/oom_score_adj", "500"));
    /* Not every kernel is built with these. */
    write_text("/proc/self/autogroup", "7");
    write_text("/proc/self/loginuid", "4100");
}

void setup_scheduling(void)
{
    add_child("nice-5", nice_5);
    add_child("nice-19", nice_19);
    add_child("nice-minus-20", nice_minus_20);
    add_child("batch", batch);
    add_child("idle", idle);
    add_child("fifo", fifo);
    add_child("round-robin", round_robin);
    add_child("adjusted", set_proc_attributes);
}

static void *map(size_t length, int protection, int flags)
{
    return (void *)MUST(mmap(NULL, length, protection, MAP_ANONYMOUS | flags, -1, 0));
}

static void lock_page(void)
{
    MUST(mlock(map(4096, PROT_READ | PROT_WRITE, MAP_PRIVATE), 4096));
}

static void fill_memory(void)
{
    map(100 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_POPULATE);
    map(3 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE);
}

/* Maps 128 GiB, so that the virtual size overflows its column in ps. A 32-bit process maps 1 GiB. */
static void reserve_memory(void)
{
    map((size_t)1 << (sizeof(size_t) == 8 ? 37 : 30), PROT_NONE, MAP_PRIVATE | MAP_NORESERVE);
}

static void limit_memory(void)
{
    struct rlimit limit = {64 << 20, 64 << 20};

    MUST(setrlimit(RLIMIT_RSS, &limit));
}

/* Gets five of the modifiers in ps's STAT column at once: <, L, s, l and +. */
static void every_flag(void)
{
    open_session();
    nice_minus_20();
    lock_page();
    add_thread("flagged", NULL);
}

void setup_memory(void)
{
    add_child("locked", lock_page);
    add_child("resident", fill_memory);
    add_child("reserved", reserve_memory);
    add_child("limited", limit_memory);
    add_child("every-flag", every_flag);
}

/* Writes to every page of its program and libraries to get private copies, so that unrelated processes
 * cannot change its PSS or USS. A child then shares the copies, which makes both differ from RSS. */
void setup_unshared(void)
{
    static char maps[1 << 16];
    int fd = MUST(open("/proc/self/maps", O_RDONLY));
    size_t length = 0, page = getpagesize();

    for (long got; (got = MUST(read(fd, maps + length, sizeof maps - 1 - length))) > 0;)
        length += got;
    for (char *line = strtok(maps, "\n"); line; line = strtok(NULL, "\n")) {
        unsigned long start, end;
        char mode[5];

        if (!strchr(line, '/') || sscanf(line, "%lx-%lx %4s", &start, &end, mode) != 3)
            continue;
        if (mode[0] != 'r')
            continue;
        int protection = PROT_READ | PROT_WRITE | (mode[2] == 'x' ? PROT_EXEC : 0);
        MUST(mprotect((void *)start, end - start, protection));
        for (volatile char *byte = (char *)start; byte < (char *)end; byte += page)
            *byte = *byte;
    }
    add_child("unshared-child", NULL);
}

/* Spins, in both user and kernel mode, until this thread has used `milliseconds` of CPU time in all. */
static void burn(long milliseconds)
{
    struct timespec used;

    do {
        for (volatile int i = 0; i < 2000; i++)
            continue;
        MUST(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used));
    } while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds);
}

static void burn_a_little(void) { burn(150); }
static void burn_a_second(void) { burn(1050); }

static void *burn_and_exit(void *unused)
{
    burn(600);
    return unused;
}

/* The process's CPU time exceeds one second only if the thread that has exited is counted. */
void setup_cpu_time(void)
{
    pthread_t dead = start_thread(burn_and_exit, NULL);

    add_thread("worker", burn_a_little);
    burn(300);
    pthread_join(dead, NULL);
}

/* A process with over a second of CPU time in cutime and cstime, from a child that it has reaped. */
void setup_reaped_time(void)
{
    pid_t child = add_child("reaped-child", burn_a_second);

    MUST(kill(child, SIGKILL));
    MUST(waitpid(child, NULL, 0));
}

static void copy_bytes(void)
{
    char block[1000];
    int zero = MUST(open("/dev/zero", O_RDWR));

    for (int i = 0; i < 123; i++) {
        MUST(read(zero, block, sizeof block));
        MUST(write(zero, block, sizeof block / 2));
    }
}

void setup_io(void)
{
    copy_bytes();
    add_thread("copier", copy_bytes);
}
