/* `launcher [FIXTURE...]`: starts the named fixtures as its children, or all of them if none is
 * named. It prints `NAME PID` for each, then closes its output. */
#include "fixtures.h"

#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* `pid` is the PID of the fixture's first process. Its other tasks take the PIDs that follow, unless
 * `setup` calls set_next_pid. */
static const struct {
    const char *name;
    pid_t pid;
    void (*setup)(void);
} fixtures[] = {
    {"names", 100, setup_names},
    {"arguments", 200, setup_arguments},
    {"long", 300, setup_long_arguments},
    {"titles", 400, setup_titles},
    {"moved", 500, setup_moved_arguments},
    {"zombie", 600, setup_zombie},
    {"zombie-leader", 700, setup_zombie_leader},
    {"large-fd-table", 750, setup_large_fd_table},
    {"stopped", 800, setup_stopped},
    {"traced", 900, setup_traced},
    {"vfork", 1000, setup_vfork},
    {"blocked", 1100, setup_blocked_thread},
    {"signals", 1200, setup_signals},
    {"threads", 1300, setup_threads},
    {"wrapped", 1450, setup_wrapped_threads},
    {"scheduling", 1500, setup_scheduling},
    {"memory", 1600, setup_memory},
    {"unshared", 1700, setup_unshared},
    {"cpu-time", 1800, setup_cpu_time},
    {"reaper", 1900, setup_reaped_time},
    {"io", 2000, setup_io},
    {"users", 2100, setup_users},
    {"ids", 2200, setup_mixed_ids},
    {"terminal", 2300, setup_terminal},
    {"user-tty", 2400, setup_user_terminal},
    {"tree", 12000, setup_tree},
    {"nested", 31000, setup_nested},
    /* Started last but numbered low, so that PID order is not the order of creation. */
    {"orphans", 50, setup_orphans},
};
#define FIXTURE_COUNT (sizeof fixtures / sizeof *fixtures)

char **fixture_argv;

void sleep_when_ready(void)
{
    close(STDERR_FILENO);
    sleep_forever();
}

void sleep_as(const char *name)
{
    set_name(name);
    sleep_when_ready();
}

/* The child's standard error is a pipe to this process: see fixtures.h. */
pid_t add_child(const char *name, void (*setup)(void))
{
    int report[2];
    char text[256];

    MUST(pipe(report));
    pid_t child = MUST(fork());
    if (child == 0) {
        MUST(dup2(report[1], STDERR_FILENO));
        close(report[0]);
        close(report[1]);
        close(STDOUT_FILENO);
        set_name(name);
        if (setup)
            setup();
        sleep_when_ready();
    }
    close(report[1]);
    int length = MUST(read(report[0], text, sizeof text));
    if (length > 0) {
        fprintf(stderr, "%s: %.*s", name, length, text);
        _exit(1);
    }
    close(report[0]);
    return child;
}

static struct {
    const char *name;
    void (*setup)(void);
    sem_t done;
} new_thread;

static void *run_new_thread(void *unused)
{
    set_name(new_thread.name);
    if (new_thread.setup)
        new_thread.setup();
    sem_post(&new_thread.done);
    return sleeper(unused);
}

void add_thread(const char *name, void (*setup)(void))
{
    new_thread.name = name;
    new_thread.setup = setup;
    sem_init(&new_thread.done, 0, 0);
    start_thread(run_new_thread, NULL);
    MUST(sem_wait(&new_thread.done));
}

/* The argument of exec_fixture, since add_child passes none to a setup function. */
static const char *next_fixture;

/* The exec gives each fixture its own argv, and clears PF_FORKNOEXEC. */
static void exec_fixture(void)
{
    char *environment[] = {"HOME=/", "MOTTO=two words", "EMPTY=", NULL};

    MUST(execle("/proc/self/exe", "/usr/bin/app", "fixture", next_fixture, NULL, environment));
}

static bool wanted(char **names, const char *name)
{
    for (char **each = names; *each; each++) {
        if (strcmp(*each, name) == 0)
            return true;
    }
    return !*names;
}

void mode_launcher(char **args)
{
    set_name("launcher");
    /* What the tests inherited must not decide the fixtures' descriptors or the size of their tables. */
    closefrom(STDERR_FILENO + 1);
    MUST(setsid());
    MUST(setpriority(PRIO_PROCESS, 0, 0));
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        if (!wanted(args, fixtures[i].name))
            continue;
        next_fixture = fixtures[i].name;
        set_next_pid(fixtures[i].pid);
        dprintf(STDOUT_FILENO, "%s %d\n", next_fixture, add_child(next_fixture, exec_fixture));
    }
    close(STDOUT_FILENO);
    sleep_when_ready();
}

/* `fixture NAME`: the first process of one fixture. The launcher execs this mode. */
void mode_fixture(char **args)
{
    fixture_argv = args - 2;
    set_name(args[0]);
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        if (strcmp(args[0], fixtures[i].name) == 0)
            fixtures[i].setup();
    }
    sleep_when_ready();
}
