/* Scenarios that check their own results, and run unchanged on the kernel's System V IPC and on throng's. */

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

struct scenario {
    const char *name;
    void (*run)(void);
};

#define SCENARIO(name) \
    static void name(void); \
    static const struct scenario entry_##name __attribute__((used, section("scenarios"))) = { #name, name }; \
    static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, #condition))
#define FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))
#define UNTIL(...) \
    for (double start_ = now(); !(__VA_ARGS__); usleep(500)) \
        CHECK(now() - start_ < 30)
/* Runs the statements in a child, and gives its PID. */
#define CHILD(...) ({ \
    pid_t pid_ = fork_child(); \
    if (!pid_) { \
        __VA_ARGS__; \
        _exit(0); \
    } \
    pid_; \
})

struct message {
    long type;
    unsigned char text[200];
};

/* The program's path, and the scenario's first argument. */
extern char *program, *argument;

_Noreturn void failed(const char *file, int line, const char *condition);
double now(void);
/* Forks a child that is killed when its parent dies. */
pid_t fork_child(void);
/* Waits for a child, and checks that it exited with status 0. */
void expect_success(pid_t);
void kill_and_reap(pid_t);
_Noreturn void sleep_for_ever(void);
/* Executes this program again, to run another scenario with this argument. */
_Noreturn void exec_scenario(const char *name, int number);
/* A page of zeros that is shared with children. */
volatile long *shared_words(void);

/* Creates a set of four semaphores, the first with this value. */
int new_set(int value);
int new_queue(void);
int add(int set, int number, int change, int flags);
int value_of(int set);
int waiters_on(int set);
long attachments_of(int segment);
