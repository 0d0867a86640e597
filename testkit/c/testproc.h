/* Helpers shared by the modes of testproc. */
#ifndef TESTPROC_H
#define TESTPROC_H

#include <pthread.h>
#include <sys/types.h>

/* Evaluates a call. If it returns -1, prints the call and errno, and exits. */
#define MUST(call) must((long)(call), #call)
long must(long result, const char *what);

/* Prints a number on a line, for the test to read. The first number that a mode prints is a PID, and
 * tells the test that the mode is ready. */
void print_number(int number);

_Noreturn void sleep_forever(void);
/* A thread body that sleeps forever. */
void *sleeper(void *unused);
pthread_t start_thread(void *(*body)(void *), void *argument);

/* Makes `pid` the next one this PID namespace hands out. */
void set_next_pid(pid_t pid);
void set_name(const char *name);
/* Sets every uid and gid to `id`. The process stays dumpable, so that this user can read its /proc
 * files. */
void switch_user(uid_t id);
/* Starts a session on a new pseudo-terminal, and returns the terminal. */
int open_session(void);
/* Writes `text` to an existing file. Returns -1 with errno set if the open or the write fails. */
int write_text(const char *path, const char *text);

/* Each mode gets the arguments after its name. */
void mode_init(char **args);
void mode_next_pid(char **args);
void mode_crowd(char **args);
void mode_churn(char **args);
void mode_reexec(char **args);
void mode_stuck(char **args);
void mode_shell(char **args);
void mode_launcher(char **args);
void mode_fixture(char **args);
void mode_remote(char **args);
void mode_half(char **args);
void mode_leak(char **args);
void mode_causes(char **args);
void mode_hog(char **args);
void mode_catch(char **args);

/* If this variable is set, the process takes its value as its name and sleeps, ignoring argv.
 * That leaves a fixture free to pass any argv at all. */
#define SLEEP_AS_VARIABLE "SLEEP_AS"
_Noreturn void sleep_as(const char *name);

#endif
