/* `testproc MODE ARGUMENT...`: the program that the testkit's processes all run. MODE says what it
 * does, and is one of the names in `modes` below. */
#include "testproc.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

long must(long result, const char *what)
{
    if (result == -1) {
        fprintf(stderr, "testproc: %s: %s\n", what, strerror(errno));
        _exit(1);
    }
    return result;
}

void print_number(int number)
{
    MUST(dprintf(STDOUT_FILENO, "%d\n", number));
}

void sleep_forever(void)
{
    for (;;)
        pause();
}

void *sleeper(void *unused)
{
    (void)unused;
    sleep_forever();
}

pthread_t start_thread(void *(*body)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_t thread;
    size_t minimum = PTHREAD_STACK_MIN, wanted = 64 * 1024;

    /* A guard page would double the number of mappings in a crowd. */
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, minimum > wanted ? minimum : wanted);
    pthread_attr_setguardsize(&attributes, 0);
    errno = pthread_create(&thread, &attributes, body, argument);
    must(errno ? -1 : 0, "pthread_create");
    pthread_attr_destroy(&attributes);
    return thread;
}

int write_text(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY);
    if (fd == -1)
        return -1;
    int written = write(fd, text, strlen(text));
    close(fd);
    return written;
}

void set_next_pid(pid_t pid)
{
    char last[16];

    snprintf(last, sizeof last, "%d", pid - 1);
    MUST(write_text("/proc/sys/kernel/ns_last_pid", last));
}

void set_name(const char *name)
{
    MUST(prctl(PR_SET_NAME, name));
}

void switch_user(uid_t id)
{
    MUST(setgroups(0, NULL));
    MUST(setresgid(id, id, id));
    MUST(setresuid(id, id, id));
    MUST(prctl(PR_SET_DUMPABLE, 1));
}

int open_session(void)
{
    struct winsize window = {.ws_row = 24, .ws_col = 100};
    /* The master stays open in every process of the session, so the terminal never hangs up. */
    int master = MUST(posix_openpt(O_RDWR | O_NOCTTY));

    MUST(unlockpt(master));
    MUST(setsid());
    int terminal = MUST(open(ptsname(master), O_RDWR));
    MUST(ioctl(terminal, TIOCSCTTY, 0));
    MUST(ioctl(terminal, TIOCSWINSZ, &window));
    return terminal;
}

/* `next-pid PID`: sets ns_last_pid, which only a process inside the namespace can do. */
void mode_next_pid(char **args)
{
    set_next_pid(atoi(args[0]));
}

/* `init`: PID 1. It mounts the namespace's /proc, and reaps orphans until its parent exits. */
void mode_init(char **args)
{
    char byte;

    (void)args;
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
    MUST(setsid());
    MUST(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL));
    signal(SIGCHLD, SIG_IGN);
    print_number(getpid());
    /* If the parent died before PR_SET_PDEATHSIG, this read returns end of file. */
    MUST(read(STDIN_FILENO, &byte, 1));
}

static const struct {
    const char *name;
    void (*run)(char **args);
} modes[] = {
    {"init", mode_init},
    {"next-pid", mode_next_pid},
    {"crowd", mode_crowd},
    {"churn", mode_churn},
    {"reexec", mode_reexec},
    {"stuck", mode_stuck},
    {"shell", mode_shell},
    {"launcher", mode_launcher},
    {"fixture", mode_fixture},
    {"remote", mode_remote},
    {"half", mode_half},
    {"leak", mode_leak},
    {"causes", mode_causes},
    {"hog", mode_hog},
    {"catch", mode_catch},
};

int main(int argc, char **argv)
{
    if (getenv(SLEEP_AS_VARIABLE))
        sleep_as(getenv(SLEEP_AS_VARIABLE));
    for (size_t i = 0; argc > 1 && i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(argv[1], modes[i].name) == 0) {
            modes[i].run(argv + 2);
            return 0;
        }
    }
    fputs("testproc: unknown mode\n", stderr);
    return 2;
}
