/* Reaches libc's functions in the way that its first argument names. Built as a library, it does so from its
 * constructor. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sem.h>

#ifdef IN_CONSTRUCTOR
__attribute__((constructor))
#endif
int run(int count, char **words)
{
    if (!strcmp(words[1], "deepbind")) {
        void (*use_ipc)(char *) = dlsym(dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND), "use_ipc");
        use_ipc(words[count - 1]);
    } else if (!strcmp(words[1], "dlmopen"))
        exit(!dlmopen(LM_ID_NEWLM, "plugin.so", RTLD_NOW));
    void *libc = dlopen("libc.so.6", RTLD_NOW);
    __typeof__(semget) *get = dlsym(libc, "semget");
    __typeof__(semctl) *control = dlvsym(libc, "semctl", "GLIBC_2.2.5") ?: dlvsym(libc, "semctl", "GLIBC_2.17");
    int set = get(42, 1, IPC_CREAT | 0600);
    control(set, 0, SETVAL, 7);
    printf("%d\n", semctl(set, 0, GETVAL));
    exit(system("true") || pclose(popen("true", "r")));
}

#ifndef IN_CONSTRUCTOR
int main(int count, char **words)
{
    return run(count, words);
}
#endif
