/* An exhibit is a function that turns its process into something odd, and returns.
 *
 * Its standard error is a pipe to the keeper. Each of its processes closes that once in place,
 * so end of file means that the exhibit is ready, and text means that it failed. */
#ifndef ZOO_H
#define ZOO_H

#include "actor.h"

/* As named, or left nameless, by the passwd and group files in src/zoo.rs. */
enum {
    VISITOR = 4100,
    TWENTY_LETTERS = 4101,
    EIGHT_LETTERS = 4102,
    NINE_LETTERS = 4103,
    ACCENTED = 4104,
    NAMELESS = 4199,
};

/* Declares this process in place. */
_Noreturn void rest(void);

/* Returns once a new child named `name` has run `setup`, which may be NULL. The child rests. */
pid_t add_child(const char *name, void (*setup)(void));
/* The same for a thread. */
void add_thread(const char *name, void (*setup)(void));

/* The argument vector of this process. */
extern char **exhibit_argv;

void show_names(void);
void show_arguments(void);
void show_long_arguments(void);
void show_titles(void);
void show_moved_arguments(void);

void show_zombie(void);
void show_zombie_leader(void);
void show_stopped(void);
void show_traced(void);
void show_vfork(void);
void show_blocked_thread(void);
void show_signals(void);

void show_threads(void);
void show_wrapped_threads(void);
void show_scheduling(void);
void show_memory(void);
void show_hermit(void);
void show_cpu_time(void);
void show_reaped_time(void);
void show_io(void);

void show_users(void);
void show_mixed_ids(void);
void show_terminal(void);
void show_visitor_terminal(void);
void show_tree(void);
void show_orphans(void);
void show_nested(void);

#endif
