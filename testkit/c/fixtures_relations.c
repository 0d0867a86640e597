/* Fixtures for credentials, sessions, process trees and PID namespaces. */
#include "fixtures.h"

#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The argument of switch_to_next_id, since add_child passes none to a setup function. */
static uid_t next_id;

static void switch_to_next_id(void)
{
    switch_user(next_id);
}

/* Adds a child whose uid and gid are `id`. */
static pid_t add_owned(const char *name, uid_t id)
{
    next_id = id;
    return add_child(name, switch_to_next_id);
}

static void undumpable(void)
{
    switch_user(USER_ID);
    MUST(prctl(PR_SET_DUMPABLE, 0));
}

static void threaded_user(void)
{
    switch_user(USER_ID);
    add_thread("guest-thread", NULL);
}

void setup_users(void)
{
    add_child("guest", threaded_user);
    add_owned("twenty", TWENTY_LETTERS);
    add_owned("eight", EIGHT_LETTERS);
    add_owned("nine", NINE_LETTERS);
    add_owned("accented", ACCENTED);
    add_owned("nameless", NAMELESS);
    add_owned("huge-id", 4000000000u);
    add_child("undumpable", undumpable);
}

/* Makes the real, effective, saved and filesystem uids all differ, and the four gids too. */
static void four_ids(void)
{
    /* SECBIT_NO_SETUID_FIXUP keeps CAP_SETUID, which the filesystem uid needs to differ from the other
     * three. */
    const unsigned long no_setuid_fixup = 1 << 2;

    MUST(prctl(PR_SET_SECUREBITS, no_setuid_fixup));
    MUST(setresgid(EIGHT_LETTERS, NINE_LETTERS, NAMELESS));
    MUST(setresuid(USER_ID, TWENTY_LETTERS, EIGHT_LETTERS));
    setfsgid(USER_ID);
    setfsuid(NINE_LETTERS);
}

static void setuid_root(void)
{
    MUST(setresuid(USER_ID, 0, 0));
}

static void dropped_root(void)
{
    MUST(setresuid(0, USER_ID, 0));
}

static void few_groups(void)
{
    gid_t groups[] = {0, USER_ID, TWENTY_LETTERS, NAMELESS};

    MUST(setgroups(sizeof groups / sizeof *groups, groups));
}

/* Enough supplementary groups to make /proc/PID/status longer than a page. */
static void many_groups(void)
{
    gid_t groups[700];

    for (size_t i = 0; i < sizeof groups / sizeof *groups; i++)
        groups[i] = 50000 + i;
    MUST(setgroups(sizeof groups / sizeof *groups, groups));
}

void setup_mixed_ids(void)
{
    add_child("four-ids", four_ids);
    add_child("setuid-root", setuid_root);
    add_child("dropped-root", dropped_root);
    add_child("few-groups", few_groups);
    add_child("many-groups", many_groups);
}

/* Starts a process group, like a shell's job, with a second process and a second thread in it. */
static void lead_process_group(void)
{
    MUST(setpgid(0, 0));
    add_child("pipe-end", NULL);
    add_thread("job-thread", NULL);
}

static void add_jobs(int terminal)
{
    add_child("background", lead_process_group);
    MUST(tcsetpgrp(terminal, add_child("foreground", lead_process_group)));
}

void setup_terminal(void)
{
    add_jobs(open_session());
}

void setup_user_terminal(void)
{
    int terminal = open_session();

    switch_user(USER_ID);
    add_jobs(terminal);
}

/* `shell UID`: starts a session on a terminal with two sleeping jobs, and then execs sh, which runs the
 * commands on its input. A program can have the same controlling terminal as those jobs only if it is
 * started from inside the session. */
void mode_shell(char **args)
{
    uid_t id = atoi(args[0]);

    open_session();
    add_owned("neighbour", EIGHT_LETTERS);
    switch_user(id);
    add_child("job", lead_process_group);
    print_number(getpid());
    MUST(execl("/bin/sh", "sh", NULL));
}

static int depth;

/* Builds a chain of 23 nested processes. Some also get a childless sibling before or after them, so
 * that `ps f` draws every kind of connecting line. */
static void add_subtree(void)
{
    depth++;
    if (depth % 5 == 1)
        add_child("elder-leaf", NULL);
    if (depth < 24)
        add_child("branch", add_subtree);
    if (depth % 4 == 2)
        add_child("younger-leaf", NULL);
}

void setup_tree(void)
{
    add_subtree();
}

static void add_grandchild(void)
{
    add_child("orphan-child", NULL);
}

static void lead_session_with_children(void)
{
    MUST(setsid());
    add_child("orphan", add_grandchild);
    add_child("orphan", NULL);
}

/* Leaves orphans, which PID 1 adopts, in a session and a process group whose leader has been reaped. */
void setup_orphans(void)
{
    pid_t leader = add_child("killed-leader", lead_session_with_children);

    MUST(kill(leader, SIGKILL));
    MUST(waitpid(leader, NULL, 0));
}

static void innermost(void)
{
    MUST(unshare(CLONE_NEWPID));
    add_child("innermost-init", NULL);
}

static void inner_init(void)
{
    MUST(setsid());
    add_child("inner-child", innermost);
    add_thread("inner-thread", NULL);
}

/* Two levels of nested PID namespace. */
void setup_nested(void)
{
    MUST(unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET));
    add_child("inner-init", inner_init);
}
