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

/* Makes `pid` the next one this PID namespace hands out. */
void set_next_pid(pid_t pid);
void set_name(const char *name);
/* Takes `id` as every uid and gid, and stays open to that user's inspection. */
void become(uid_t id);
/* Starts a session on a new pseudo-terminal, and returns the terminal. */
int open_session(void);
/* Returns -1 with errno set if the file refuses the text. */
int write_text(const char *path, const char *text);

/* Each role gets the arguments after its name. */
void role_init(char **args);
void role_next_pid(char **args);
void role_crowd(char **args);
void role_churn(char **args);
void role_stuck(char **args);
void role_shell(char **args);
void role_zoo(char **args);
void role_exhibit(char **args);
void role_puppet(char **args);
void role_half(char **args);
void role_leak(char **args);
void role_hog(char **args);
void role_catch(char **args);

/* Set in the environment, it stands in for a role where argv is the thing on show:
 * the process takes its value as a name, and sleeps. */
#define POSE_VARIABLE "POSE"
_Noreturn void pose(const char *name);

#endif
