/* A fixture is a named set of processes in some unusual state. Its setup function runs in the first
 * process, starts any others, and usually returns. That process then sleeps.
 *
 * Each process's standard error is a pipe to its parent, which the process closes when it is set up. So
 * end of file tells the parent that the child is ready, and any text means that the child failed. */
#ifndef FIXTURES_H
#define FIXTURES_H

#include "testproc.h"

/* The uids and gids in the passwd and group files of src/fixtures.rs. Most are named for what is
 * unusual about the user's name. NAMELESS is in neither file. */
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
/* Like add_child, but starts a thread. */
void add_thread(const char *name, void (*setup)(void));

/* The argv of the fixture's first process, which its children inherit. */
extern char **fixture_argv;

void setup_names(void);
void setup_arguments(void);
void setup_long_arguments(void);
void setup_titles(void);
void setup_moved_arguments(void);

void setup_zombie(void);
void setup_zombie_leader(void);
void setup_large_fd_table(void);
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
