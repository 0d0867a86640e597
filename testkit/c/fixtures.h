/* A fixture is a function that puts its process, and any that it starts, into an unusual state,
 * and returns.
 *
 * Its standard error is a pipe to the launcher. Each of its processes closes that when it is set up,
 * so end of file means that the fixture is ready, and any text means that it failed. */
#ifndef FIXTURES_H
#define FIXTURES_H

#include "testproc.h"

/* The ids in the passwd and group files of src/fixtures.rs. NAMELESS is in neither. */
enum {
    USER_ID = 4100,
    TWENTY_LETTERS = 4101,
    EIGHT_LETTERS = 4102,
    NINE_LETTERS = 4103,
    ACCENTED = 4104,
    NAMELESS = 4199,
};

/* Reports that this process is set up, and sleeps forever. */
_Noreturn void sleep_when_ready(void);

/* Returns once a new child named `name` has run `setup`, which may be NULL. The child then sleeps. */
pid_t add_child(const char *name, void (*setup)(void));
/* The same for a thread. */
void add_thread(const char *name, void (*setup)(void));

/* The argument vector of this process. */
extern char **fixture_argv;

void setup_names(void);
void setup_arguments(void);
void setup_long_arguments(void);
void setup_titles(void);
void setup_moved_arguments(void);

void setup_zombie(void);
void setup_zombie_leader(void);
void setup_stopped(void);
void setup_traced(void);
void setup_vfork(void);
void setup_blocked_thread(void);
void setup_signals(void);

void setup_threads(void);
void setup_wrapped_threads(void);
void setup_scheduling(void);
void setup_memory(void);
void setup_unshared(void);
void setup_cpu_time(void);
void setup_reaped_time(void);
void setup_io(void);

void setup_users(void);
void setup_mixed_ids(void);
void setup_terminal(void);
void setup_user_terminal(void);
void setup_tree(void);
void setup_orphans(void);
void setup_nested(void);

#endif
