/* What the programs here share. */
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Gives the call's result, or exits with a message if that is -1. */
#define MUST(call) ({ \
    __typeof__(call) result_ = (call); \
    if ((long)result_ == -1) \
        error(125, errno, "%s", #call); \
    result_; \
})

static inline double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Starts a thread with a small stack, and with no guard page, which would be a second mapping. */
static inline pthread_t start_thread(void *(*body)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 10);
    pthread_attr_setguardsize(&attributes, 0);
    if ((errno = pthread_create(&thread, &attributes, body, argument)))
        error(125, errno, "pthread_create");
    return thread;
}

static inline void *sleep_forever(void *unused)
{
    for (;;)
        pause();
    return unused;
}
