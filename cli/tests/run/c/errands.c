/* Small parts for the tests of the commands. */

#include "scenario.h"

SCENARIO(make_the_set)
{
    CHECK(!semctl(semget(42, 2, IPC_CREAT | IPC_EXCL | 0644), 0, SETVAL, 7));
}

SCENARIO(print_the_value)
{
    int set = semget(42, 0, 0);
    set < 0 ? puts(strerrorname_np(errno)) : printf("%d\n", value_of(set));
}

/* The child holds nothing that would show it, and waits for a line before its first call. */
SCENARIO(leave_a_daemon)
{
    if (fork())
        return;
    closefrom(3);
    execl("/bin/sh", "sh", "-c", "read line; exec \"$0\" print_the_value", program, NULL);
}

/* It prints the PIDs, and ends when the set is removed. */
SCENARIO(hold_and_wait)
{
    int set = semget(42, 0, 0), queue = msgget(-7, IPC_CREAT | 0600), segment = shmget(9, 5000, IPC_CREAT | 0600);
    CHECK(!add(set, 0, -2, SEM_UNDO) && !msgsnd(queue, &(struct message){ 1, "" }, 5, 0));
    pid_t receiver = CHILD(FAILS(msgrcv(queue, &(struct message){ 0 }, 9, 3, 0), EIDRM));
    CHECK(shmat(segment, NULL, 0) != (void *)-1);
    printf("%d %d\n", getpid(), receiver);
    fflush(stdout);
    FAILS(add(set, 1, -4, 0), EIDRM);
    finish(receiver);
}

SCENARIO(show_signals)
{
    char line[200];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (!strncmp(line, "SigBlk", 6) || !strncmp(line, "SigIgn", 6))
            fputs(line, stdout);
}

/* Real-time signals queue, so none is lost in another. */
SCENARIO(count_signals)
{
    sigset_t both;
    int count = 0;
    sigemptyset(&both);
    sigaddset(&both, SIGRTMIN);
    sigaddset(&both, SIGRTMIN + 1);
    sigprocmask(SIG_BLOCK, &both, NULL);
    puts("ready");
    fflush(stdout);
    while (sigwaitinfo(&both, NULL) == SIGRTMIN)
        count++;
    printf("%d\n", count);
}
