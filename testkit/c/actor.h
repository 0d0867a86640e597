/* What the actor's roles share. */
#ifndef ACTOR_H
#define ACTOR_H

#include <pthread.h>
#include <sys/types.h>

/* Evaluates a call that returns -1 and sets errno, and dies naming it if it does. */
#define MUST(call) must((long)(call), #call)
long must(long result, const char *what);

/* Tells whoever started the role that it is in place, and which process to look at. */
void announce(pid_t pid);

_Noreturn void sleep_forever(void);
void *sleeper(void *unused);
pthread_t start_thread(void *(*body)(void *), void *argument);

/* Each role gets the arguments after its name. */
void role_init(char **args);
void role_crowd(char **args);

#endif
