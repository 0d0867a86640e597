/* Programs for the tests of what outlasts the command of `throng run`, and of what does not. */

#include "scenario.h"

static void *sleep_in_thread(void *unused __attribute__((unused)))
{
    sleep_for_ever();
}

/* Fills a segment and removes it, in a child with two threads that then ends as the argument says. Makes no call
 * after that. Waits for a line before the child ends, and for another before it does itself. */
SCENARIO(abandon_a_segment)
{
    pid_t child = CHILD({
        pthread_t thread;
        int segment = shmget(IPC_PRIVATE, 1 << 20, 0600);
        memset(shmat(segment, NULL, 0), 1, 1 << 20);
        CHECK(!shmctl(segment, IPC_RMID, NULL) && !pthread_create(&thread, NULL, sleep_in_thread, NULL));
        CHECK(write(1, "\n", 1) == 1 && read(0, &(char){ 0 }, 1) == 1);
        !strcmp(argument, "killed") ? raise(SIGKILL) : (exit(0), 0);
    });
    CHECK(wait(NULL) == child);
    getchar();
}

/* Leaves a daemon with no descriptor but the standard ones. After a line of input, that executes the argument. */
SCENARIO(leave_a_daemon_that_executes)
{
    if (fork() || (setsid(), fork()))
        return;
    closefrom(3);
    CHECK(write(1, "\n", 1) == 1);
    getchar();
    execl(argument, argument, "print_the_value", NULL);
}

SCENARIO(expect_no_child)
{
    FAILS(waitpid(-1, NULL, WNOHANG | (argument ? 0 : __WALL)), ECHILD);
}

/* Becomes another user, says so, and waits for the end of its input. */
SCENARIO(drop_privileges_and_wait)
{
    CHECK(!setgid(1000) && !setuid(1000) && setsid() > 0);
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
    puts("survived");
}
