/* Small programs that the tests of `throng run`, `ipcs` and `ipcrm` use. */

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

/* Leaves a child that has closed its descriptors, and that waits for a line of input before its first System V call. */
SCENARIO(leave_a_daemon)
{
    if (fork())
        return;
    closefrom(3);
    execl("/bin/sh", "sh", "-c", "read line; exec \"$0\" print_the_value", program, NULL);
}

/* Holds an undo entry and an attachment, and blocks, as does a child. Prints both PIDs, and ends when the objects
 * are removed. */
SCENARIO(hold_and_wait)
{
    int set = semget(42, 0, 0), queue = msgget(-7, IPC_CREAT | 0600), segment = shmget(9, 5000, IPC_CREAT | 0600);
    CHECK(!add(set, 0, -2, SEM_UNDO) && !msgsnd(queue, &(struct message){ 1, "" }, 5, 0));
    pid_t receiver = CHILD(FAILS(msgrcv(queue, &(struct message){ 0 }, 9, 3, 0), EIDRM));
    CHECK(shmat(segment, NULL, 0) != (void *)-1);
    printf("%d %d\n", getpid(), receiver);
    fflush(stdout);
    FAILS(add(set, 1, -4, 0), EIDRM);
    expect_success(receiver);
}

SCENARIO(show_signals)
{
    char line[200];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (!strncmp(line, "SigBlk", 6) || !strncmp(line, "SigIgn", 6))
            fputs(line, stdout);
}

/* Real-time signals are queued, so a duplicate would be counted. */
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
