/* `zoo [EXHIBIT...]`: the keeper, parent of the exhibits named, or of them all.
 * It prints `NAME PID` for each, then closes its output. */
#include "zoo.h"

#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* An exhibit's tasks take consecutive PIDs from its own, unless it chooses others. */
static const struct {
    const char *name;
    pid_t pid;
    void (*show)(void);
} exhibits[] = {
    {"names", 100, show_names},
    {"arguments", 200, show_arguments},
    {"long", 300, show_long_arguments},
    {"titles", 400, show_titles},
    {"moved", 500, show_moved_arguments},
    {"zombie", 600, show_zombie},
    {"headless", 700, show_zombie_leader},
    {"stopped", 800, show_stopped},
    {"traced", 900, show_traced},
    {"vfork", 1000, show_vfork},
    {"blocked", 1100, show_blocked_thread},
    {"signals", 1200, show_signals},
    {"threads", 1300, show_threads},
    {"wrapped", 1450, show_wrapped_threads},
    {"scheduling", 1500, show_scheduling},
    {"memory", 1600, show_memory},
    {"hermit", 1700, show_hermit},
    {"burner", 1800, show_cpu_time},
    {"reaper", 1900, show_reaped_time},
    {"io", 2000, show_io},
    {"users", 2100, show_users},
    {"ids", 2200, show_mixed_ids},
    {"terminal", 2300, show_terminal},
    {"visitor", 2400, show_visitor_terminal},
    {"tree", 12000, show_tree},
    {"nested", 31000, show_nested},
    /* Started last but numbered low, so that PID order is not the order of birth. */
    {"orphans", 50, show_orphans},
};
#define EXHIBITS (sizeof exhibits / sizeof *exhibits)

char **exhibit_argv;

void rest(void)
{
    close(STDERR_FILENO);
    sleep_forever();
}

void pose(const char *name)
{
    set_name(name);
    rest();
}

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
        rest();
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
} newcomer;

static void *settle_thread(void *unused)
{
    set_name(newcomer.name);
    if (newcomer.setup)
        newcomer.setup();
    sem_post(&newcomer.done);
    return sleeper(unused);
}

void add_thread(const char *name, void (*setup)(void))
{
    newcomer.name = name;
    newcomer.setup = setup;
    sem_init(&newcomer.done, 0, 0);
    start_thread(settle_thread, NULL);
    MUST(sem_wait(&newcomer.done));
}

static const char *opening;

/* A fresh image gives each exhibit its own argv, and clears "forked but didn't exec". */
static void exec_exhibit(void)
{
    char *environment[] = {"HOME=/", "MOTTO=two words", "EMPTY=", NULL};

    MUST(execle("/proc/self/exe", "/usr/bin/zoo", "exhibit", opening, NULL, environment));
}

static bool wanted(char **names, const char *name)
{
    for (char **each = names; *each; each++) {
        if (strcmp(*each, name) == 0)
            return true;
    }
    return !*names;
}

void role_zoo(char **args)
{
    set_name("keeper");
    MUST(setsid());
    MUST(setpriority(PRIO_PROCESS, 0, 0));
    for (size_t i = 0; i < EXHIBITS; i++) {
        if (!wanted(args, exhibits[i].name))
            continue;
        opening = exhibits[i].name;
        set_next_pid(exhibits[i].pid);
        dprintf(STDOUT_FILENO, "%s %d\n", opening, add_child(opening, exec_exhibit));
    }
    close(STDOUT_FILENO);
    rest();
}

void role_exhibit(char **args)
{
    exhibit_argv = args - 2;
    set_name(args[0]);
    for (size_t i = 0; i < EXHIBITS; i++) {
        if (strcmp(args[0], exhibits[i].name) == 0)
            exhibits[i].show();
    }
    rest();
}
