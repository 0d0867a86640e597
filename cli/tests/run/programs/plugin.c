/* A library that makes its calls through whichever libc functions it is bound to. */

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Prints what it finds, and then executes `program` with no environment to find the same set. */
void use_ipc(char *program)
{
    int set = semget(42, 1, IPC_CREAT | 0600), segment = shmget(IPC_PRIVATE, 4096, 0600);
    struct shmid_ds status;
    semctl(set, 0, SETVAL, 7);
    munmap(shmat(segment, NULL, 0), 4096);
    shmctl(segment, IPC_STAT, &status);
    printf("%ld %lu\n", syscall(SYS_semctl, set, 0, GETVAL), status.shm_nattch);
    fflush(stdout);
    execve(program, (char *[]){ program, "print_the_value", NULL }, (char *[]){ NULL });
    exit(1);
}
