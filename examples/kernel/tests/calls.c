/* Uses signals, futexes and memory. What it prints depends on neither the kernel nor the timing. */
#include "../programs/common.h"

#include <poll.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#define MAP(bytes) MUST(mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))

/* Runs the statements in a child, and prints its wait status. */
#define CASE(name, ...) do { \
    int status; \
    printf("%s: ", name); \
    if (!MUST(fork())) { \
        alarm(60); \
        __VA_ARGS__; \
        _exit(0); \
    } \
    MUST(wait(&status)); \
    printf("status %#x\n", status & ~WCOREFLAG); \
} while (0)

static volatile long counter;
static sem_t ping, pong;
static int ends[2];

static void count(int number)
{
    counter += number > 0;
}

static void show(int number, siginfo_t *info, void *context)
{
    printf("signal %d, code %d, %p, ", number, info->si_code, number == SIGSEGV ? info->si_addr : info->si_ptr);
    _exit(!context);
}

static sigset_t block(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return set;
}

static void *spin(void *unused)
{
    for (;;)
        counter++;
    return unused;
}

static void *answer(void *unused)
{
    for (;; sem_post(&pong))
        TEMP_FAILURE_RETRY(sem_wait(&ping));
    return unused;
}

static void *read_byte(void *unused)
{
    printf("read %zd, ", read(ends[0], &(char){0}, 1));
    return unused;
}

static void *execute(void *unused)
{
    execlp("echo", "echo", "-n", "executed, ", NULL);
    return unused;
}

/* A child's memory must not change, though another thread of its parent keeps writing. */
static void copy_on_write(void)
{
    int status, changed = 0;
    start_thread(spin, NULL);
    for (int turn = 0; turn < 100; turn++, changed += status != 0) {
        if (!MUST(fork())) {
            long before = counter;
            usleep(200);
            _exit(counter != before);
        }
        MUST(wait(&status));
    }
    printf("%d changed, ", changed);
}

/* Either thread can take each signal, while the other is woken for it. */
static void futexes_under_signals(void)
{
    signal(SIGUSR1, count);
    start_thread(answer, NULL);
    for (int turn = 0; turn < 5000; turn++) {
        kill(getpid(), SIGUSR1);
        sem_post(&ping);
        TEMP_FAILURE_RETRY(sem_wait(&pong));
    }
}

static void stop_and_continue(void)
{
    int status, reports = 0, child = MUST(fork());
    if (!child)
        start_thread(spin, NULL), start_thread(sleep_forever, NULL), sleep_forever(NULL);
    for (int turn = 0; turn < 50; turn++) {
        kill(child, SIGSTOP);
        MUST(waitid(P_PID, child, &(siginfo_t){0}, WSTOPPED | WNOWAIT));
        kill(child, SIGCONT);
        reports += waitpid(child, &status, WUNTRACED | WCONTINUED | WNOHANG) == child && WIFCONTINUED(status);
    }
    kill(child, SIGKILL);
    printf("continued %d times, ", reports);
}

static void reuse_page_tables(void)
{
    struct sysinfo before, after;
    sysinfo(&before);
    for (int turn = 0; turn < 5000; turn++) {
        char *memory = MAP(8 << 20);
        *memory = 1;
        munmap(memory, 8 << 20);
    }
    sysinfo(&after);
    printf("leaked %d, ", ((long)before.freeram - (long)after.freeram) * after.mem_unit > 12 << 20);
}

int main(void)
{
    struct sigaction shown = {.sa_sigaction = show, .sa_flags = SA_SIGINFO};
    sigset_t set;
    setvbuf(stdout, NULL, _IONBF, 0);
    MUST(pipe(ends));
    CASE("copy on write", copy_on_write());
    CASE("futexes", futexes_under_signals());
    CASE("job control", stop_and_continue());
    CASE("mmap and munmap", reuse_page_tables());
    CASE("exec in a thread", start_thread(spin, NULL), start_thread(execute, NULL), sleep_forever(NULL));
    CASE("sigwait", set = block(SIGCHLD); if (!fork()) usleep(100000), _exit(0); printf("%d, ", sigwaitinfo(&set, NULL)));
    CASE("sigqueue", sigaction(SIGUSR1, &shown, NULL), sigqueue(getpid(), SIGUSR1, (union sigval){.sival_ptr = (void *)0x123456789a}));
    CASE("unmapped", sigaction(SIGSEGV, &shown, NULL), *(volatile char *)0x10000 = 1);
    CASE("read-only", sigaction(SIGSEGV, &shown, NULL), *(volatile char *)0x400000 = 1);
    CASE("breakpoint", __asm__("int3"));
    CASE("ppoll with a ready file", signal(SIGUSR1, count), block(SIGUSR1), raise(SIGUSR1), sigemptyset(&set);
         int ready = ppoll(&(struct pollfd){ends[1], POLLOUT, 0}, 1, NULL, &set);
         printf("%d ready, %ld handled, ", ready, counter));
    CASE("close during a read", pthread_t reader = start_thread(read_byte, NULL);
         usleep(1000000), close(ends[0]), MUST(write(ends[1], "", 1)), pthread_join(reader, NULL));
}
