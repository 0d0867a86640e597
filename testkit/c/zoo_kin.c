/* Exhibits of owners, sessions and families. */
#include "zoo.h"

#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static uid_t next_id;

static void become_next(void)
{
    become(next_id);
}

static pid_t add_owned(const char *name, uid_t id)
{
    next_id = id;
    return add_child(name, become_next);
}

static void undumpable(void)
{
    become(VISITOR);
    MUST(prctl(PR_SET_DUMPABLE, 0));
}

static void threaded_visitor(void)
{
    become(VISITOR);
    add_thread("guest-thread", NULL);
}

void show_users(void)
{
    add_child("guest", threaded_visitor);
    add_owned("twenty", TWENTY_LETTERS);
    add_owned("eight", EIGHT_LETTERS);
    add_owned("nine", NINE_LETTERS);
    add_owned("accented", ACCENTED);
    add_owned("nameless", NAMELESS);
    add_owned("huge-id", 4000000000u);
    add_child("undumpable", undumpable);
}

static void four_ids(void)
{
    /* Keeps the capability that lets the filesystem uid differ from the other three. */
    const unsigned long no_setuid_fixup = 1 << 2;

    MUST(prctl(PR_SET_SECUREBITS, no_setuid_fixup));
    MUST(setresgid(EIGHT_LETTERS, NINE_LETTERS, NAMELESS));
    MUST(setresuid(VISITOR, TWENTY_LETTERS, EIGHT_LETTERS));
    setfsgid(VISITOR);
    setfsuid(NINE_LETTERS);
}

static void setuid_root(void)
{
    MUST(setresuid(VISITOR, 0, 0));
}

static void dropped_root(void)
{
    MUST(setresuid(0, VISITOR, 0));
}

static void few_groups(void)
{
    gid_t groups[] = {0, VISITOR, TWENTY_LETTERS, NAMELESS};

    MUST(setgroups(sizeof groups / sizeof *groups, groups));
}

/* Enough to push `status` past one page. */
static void many_groups(void)
{
    gid_t groups[700];

    for (size_t i = 0; i < sizeof groups / sizeof *groups; i++)
        groups[i] = 50000 + i;
    MUST(setgroups(sizeof groups / sizeof *groups, groups));
}

void show_mixed_ids(void)
{
    add_child("four-ids", four_ids);
    add_child("setuid-root", setuid_root);
    add_child("dropped-root", dropped_root);
    add_child("few-groups", few_groups);
    add_child("many-groups", many_groups);
}

static void lead_pipeline(void)
{
    MUST(setpgid(0, 0));
    add_child("pipe-end", NULL);
    add_thread("job-thread", NULL);
}

static void add_jobs(int terminal)
{
    add_child("background", lead_pipeline);
    MUST(tcsetpgrp(terminal, add_child("foreground", lead_pipeline)));
}

void show_terminal(void)
{
    add_jobs(open_session());
}

void show_visitor_terminal(void)
{
    int terminal = open_session();

    become(VISITOR);
    add_jobs(terminal);
}

/* `shell UID`: a session with other jobs in it, whose leader runs the commands on its input.
 * Only a descendant of a session can share its terminal. */
void role_shell(char **args)
{
    uid_t id = atoi(args[0]);

    open_session();
    add_owned("neighbour", EIGHT_LETTERS);
    become(id);
    add_child("job", lead_pipeline);
    announce(getpid());
    MUST(execl("/bin/sh", "sh", NULL));
}

static int depth;

/* Leaves before and after each branch call for every kind of line in a drawn tree. */
static void grow(void)
{
    depth++;
    if (depth % 5 == 1)
        add_child("elder-leaf", NULL);
    if (depth < 24)
        add_child("branch", grow);
    if (depth % 4 == 2)
        add_child("younger-leaf", NULL);
}

void show_tree(void)
{
    grow();
}

static void add_grandchild(void)
{
    add_child("orphan-child", NULL);
}

static void lead_doomed_session(void)
{
    MUST(setsid());
    add_child("orphan", add_grandchild);
    add_child("orphan", NULL);
}

/* Children of PID 1, in a session and a group whose leader is gone. */
void show_orphans(void)
{
    pid_t leader = add_child("doomed", lead_doomed_session);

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

void show_nested(void)
{
    MUST(unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET));
    add_child("inner-init", inner_init);
}
