/* system and popen. libc starts their shell with `environ`, through a call that cannot be overridden, and changing
 * `environ` would disturb other threads. So if it lacks the library or the namespace, the shell is given a command
 * that exports them and executes a second shell for the real command. */

#include "exec.h"

#include <fcntl.h>
#include <paths.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wordexp.h>

DECLARE_NEXT(system)
DECLARE_NEXT(popen)
DECLARE_NEXT(wordexp)

static void put_quoted(const char *word, FILE *out)
{
    fputc('\'', out);
    for (; *word; word++)
        *word == '\'' ? fputs("'\\''", out) : fputc(*word, out);
    fputc('\'', out);
}

/* Sets `replacement` to a command to run instead, which the caller frees, or leaves it null if `command` will do.
 * Returns false, with errno set, if nothing may be run. */
static bool prepare(const char *command, char **replacement)
{
    if (!command)
        return true;
    enum action action = throng_check_exec(AT_FDCWD, _PATH_BSHELL, _PATH_BSHELL, environ, false);
    if (action == REFUSE) {
        errno = ELIBACC;
        return false;
    }
    /* A shell that loads the library sees to it that the programs which it starts leave. */
    size_t count = action == CARRY ? environment_words(environ, action) : 0, length;
    if (!count)
        return true;
    char **words = calloc(count, sizeof *words);
    FILE *out = words ? open_memstream(replacement, &length) : NULL;
    if (out) {
        if (throng_build_environment(environ, action, words, count) <= count)
            for (char **each = words; *each; each++)
                if ((uintptr_t)*each - (uintptr_t)words < count * sizeof *words) {
                    fputs("export ", out);
                    put_quoted(*each, out);
                    fputs("; ", out);
                }
        fputs("exec " _PATH_BSHELL " -c ", out);
        put_quoted(command, out);
        fputs(" sh", out);
    }
    free(words);
    return out && !(ferror(out) | fclose(out));
}

/* Both functions are cancellation points, so the replacement is freed by a clean-up handler. */
static void free_replacement(void *replacement)
{
    free(*(char **)replacement);
}

static int run_system(__typeof__(system) *next, const char *command)
{
    char *replacement = NULL;
    int status;
    pthread_cleanup_push(free_replacement, &replacement);
    status = prepare(command, &replacement) ? next(replacement ?: command) : -1;
    pthread_cleanup_pop(true);
    return status;
}

static FILE *run_popen(__typeof__(popen) *next, const char *command, const char *mode)
{
    char *replacement = NULL;
    FILE *stream;
    pthread_cleanup_push(free_replacement, &replacement);
    stream = prepare(command, &replacement) ? next(replacement ?: command, mode) : NULL;
    pthread_cleanup_pop(true);
    return stream;
}

EXPORT int system(const char *command)
{
    return run_system(NEXT(system), command);
}

DECLARE_DIRECT(system, int, const char *command)
{
    return run_system(libc_system, command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    return run_popen(NEXT(popen), command, mode);
}

DECLARE_DIRECT(popen, FILE *, const char *command, const char *mode)
{
    return run_popen(libc_popen, command, mode);
}

/* wordexp starts a shell in the same way, but for commands that are inside its argument, so it can only warn. */
EXPORT int wordexp(const char *words, wordexp_t *result, int flags)
{
    if (!(flags & WRDE_NOCMD) && (strstr(words, "$(") || strchr(words, '`')) && environment_words(environ, CARRY))
        throng_warn_of_bypass("runs a command through wordexp without throng's environment variables");
    return NEXT(wordexp)(words, result, flags);
}
