#include "scenario.h"

#include <sys/prctl.h>
#include <time.h>

extern const struct scenario __start_scenarios[], __stop_scenarios[];
char *program, *argument;

int main(int count, char **words)
{
    CHECK(count >= 2);
    program = words[0];
    argument = words[2];
    alarm(240);
    for (const struct scenario *each = __start_scenarios; each < __stop_scenarios; each++)
        if (!strcmp(each->name, words[1])) {
            each->run();
            return 0;
        }
    CHECK(!"there is such a scenario");
}

void failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s (errno: %s)\n", strrchr(file, '/') + 1, line, condition, strerror(errno));
    _exit(1);
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

pid_t fork_child(void)
{
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (!pid)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static int reap(pid_t pid)
{
    int status;
    CHECK(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid);
    return status;
}

void expect_success(pid_t pid)
{
    CHECK(reap(pid) == 0);
}

void kill_and_reap(pid_t pid)
{
    kill(pid, SIGKILL);
    CHECK(reap(pid) == SIGKILL);
}

void sleep_for_ever(void)
{
    for (;;)
        pause();
}

void exec_scenario(const char *name, int number)
{
    char text[16];
    sprintf(text, "%d", number);
    execl(program, program, name, text, NULL);
    CHECK(!"exec works");
}

volatile long *shared_words(void)
{
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

int new_set(int value)
{
    int set = semget(IPC_PRIVATE, 4, 0600);
    CHECK(set >= 0 && !semctl(set, 0, SETVAL, value));
    return set;
}

int new_queue(void)
{
    int queue = msgget(IPC_PRIVATE, 0600);
    CHECK(queue >= 0);
    return queue;
}

int add(int set, int number, int change, int flags)
{
    return semop(set, &(struct sembuf){ number, change, flags }, 1);
}

int value_of(int set)
{
    return semctl(set, 0, GETVAL);
}

int waiters_on(int set)
{
    return semctl(set, 0, GETNCNT) + semctl(set, 0, GETZCNT);
}

long attachments_of(int segment)
{
    struct shmid_ds status;
    return shmctl(segment, IPC_STAT, &status) ? -1 : (long)status.shm_nattch;
}
