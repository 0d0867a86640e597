/* One program that plays every process a test needs: `actor ROLE ARGUMENT...`. */
#include "actor.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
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
    {"crowd", role_crowd},
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc > 1 && i < sizeof roles / sizeof *roles; i++) {
        if (strcmp(argv[1], roles[i].name) == 0) {
            roles[i].play(argv + 2);
            return 0;
        }
    }
    fputs("actor: unknown role\n", stderr);
    return 2;
}
