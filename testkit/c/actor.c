/* One program that plays every process a test needs: `actor ROLE ARGUMENT...`. */
#include "actor.h"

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
        fprintf(stderr, "actor: %s: %s\n", what, strerror(errno));
        _exit(1);
    }
    return result;
}

void announce(pid_t pid)
{
    MUST(dprintf(STDOUT_FILENO, "%d\n", pid));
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
    size_t least = PTHREAD_STACK_MIN, wanted = 64 * 1024;

    /* A guard page would double the number of mappings in a crowd. */
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, least > wanted ? least : wanted);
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

void become(uid_t id)
{
    MUST(setgroups(0, NULL));
    MUST(setresgid(id, id, id));
    MUST(setresuid(id, id, id));
    MUST(prctl(PR_SET_DUMPABLE, 1));
}

int open_session(void)
{
    struct winsize window = {.ws_row = 24, .ws_col = 100};
    /* The master stays open in every member, so the terminal never hangs up. */
    int master = MUST(posix_openpt(O_RDWR | O_NOCTTY));

    MUST(unlockpt(master));
    MUST(setsid());
    int terminal = MUST(open(ptsname(master), O_RDWR));
    MUST(ioctl(terminal, TIOCSCTTY, 0));
    MUST(ioctl(terminal, TIOCSWINSZ, &window));
    return terminal;
}

/* `next-pid PID`: the kernel takes this only from inside the namespace. */
void role_next_pid(char **args)
{
    set_next_pid(atoi(args[0]));
}

/* PID 1: mounts the namespace's /proc and reaps orphans until its parent goes. */
void role_init(char **args)
{
    char byte;

    (void)args;
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
    MUST(setsid());
    MUST(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL));
    signal(SIGCHLD, SIG_IGN);
    announce(getpid());
    /* End of file covers a parent that died before the death signal was armed. */
    MUST(read(STDIN_FILENO, &byte, 1));
}

static const struct {
    const char *name;
    void (*play)(char **args);
} roles[] = {
    {"init", role_init},
    {"next-pid", role_next_pid},
    {"crowd", role_crowd},
    {"churn", role_churn},
    {"stuck", role_stuck},
    {"shell", role_shell},
    {"zoo", role_zoo},
    {"exhibit", role_exhibit},
    {"puppet", role_puppet},
    {"half", role_half},
    {"leak", role_leak},
    {"hog", role_hog},
    {"catch", role_catch},
};

int main(int argc, char **argv)
{
    if (getenv(POSE_VARIABLE))
        pose(getenv(POSE_VARIABLE));
    for (size_t i = 0; argc > 1 && i < sizeof roles / sizeof *roles; i++) {
        if (strcmp(argv[1], roles[i].name) == 0) {
            roles[i].play(argv + 2);
            return 0;
        }
    }
    fputs("actor: unknown role\n", stderr);
    return 2;
}
