/* A library that wraps some of the same functions as throng's, and looks the next ones up at each call. */

#include <dlfcn.h>

#define WRAP(name) \
    long name(long a, long b, long c, long d, long e, long f, long g) \
    { \
        return ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f, g); \
    }

WRAP(syscall)
WRAP(mmap)
WRAP(sigaction)
WRAP(execv)
WRAP(execve)
WRAP(execvp)
WRAP(posix_spawn)
WRAP(system)
WRAP(popen)
WRAP(semget)
WRAP(_exit)
