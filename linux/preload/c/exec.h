/* What exec.c and shell.c share, and the Rust functions in src/exec/ that they call. */

#include "shim.h"

/* Must match `Action` in src/exec/mod.rs. */
enum action { CARRY, NO_PROGRAM, DROP_LIBRARY, LEAVE, REFUSE };

enum action throng_check_exec(int directory, const char *path, const char *name, char *const *envp, bool resets_ids);
size_t throng_build_environment(char *const *envp, enum action, char **buffer, size_t capacity);

/* The size of an environment that suits the action, or 0 if `envp` does. */
static inline size_t environment_words(char *const *envp, enum action action)
{
    char *unused;
    return throng_build_environment(envp, action, &unused, 0);
}
