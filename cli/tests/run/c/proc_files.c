/* System V's files in /proc, and the limits that they show. */

#include "scenario.h"

#include <fcntl.h>
#include <sys/stat.h>

#define MSGMAX_FILE "/proc/sys/kernel/msgmax"

int __open_2(const char *, int), __open64_2(const char *, int);
int __openat_2(int, const char *, int), __openat64_2(int, const char *, int);

/* The descriptor of a stream that is then abandoned, or -1. */
static int descriptor_of(FILE *stream)
{
    return stream ? fileno(stream) : -1;
}

enum { OPENERS = 12 };

/* Opens a file with one of libc's functions. `flags` is O_RDONLY or O_RDWR, and maybe O_CLOEXEC. */
static int open_with(int opener, const char *path, int flags)
{
    const char *mode = flags & O_RDWR ? "r+" : flags & O_CLOEXEC ? "re" : "r";
    switch (opener) {
    case 0: return open(path, flags);
    case 1: return open64(path, flags);
    case 2: return openat(AT_FDCWD, path, flags);
    case 3: return openat64(AT_FDCWD, path, flags);
    case 4: return __open_2(path, flags);
    case 5: return __open64_2(path, flags);
    case 6: return __openat_2(AT_FDCWD, path, flags);
    case 7: return __openat64_2(AT_FDCWD, path, flags);
    case 8: return descriptor_of(fopen(path, mode));
    case 9: return descriptor_of(fopen64(path, mode));
    case 10: return descriptor_of(freopen(path, mode, fopen("/dev/null", "r")));
    default: return descriptor_of(freopen64(path, mode, fopen("/dev/null", "r")));
    }
}

static int lowest_free_descriptor(void)
{
    int fd = dup(2);
    close(fd);
    return fd;
}

/* Whether the rest of a file is this text. It closes the descriptor. */
static bool holds(int fd, const char *text)
{
    char buffer[64] = "";
    return read(fd, buffer, sizeof buffer - 1) >= 0 && !close(fd) && !strcmp(buffer, text);
}

static void check_openers(int count, const char *path, const char *text)
{
    int lowest = lowest_free_descriptor();
    for (int opener = 0; opener < count; opener++)
        for (int closes = 0; closes < 2; closes++) {
            int fd = open_with(opener, path, closes ? O_CLOEXEC : O_RDONLY);
            CHECK(fd == lowest && fcntl(fd, F_GETFD) == (closes ? FD_CLOEXEC : 0));
            CHECK(write(fd, "1", 1) == -1 && holds(fd, text));
        }
    CHECK(dup(2) == lowest && lowest_free_descriptor() == lowest + 1 && !close(lowest));
}

static void read_msgmax_in_handler(int signal __attribute__((unused)))
{
    CHECK(holds(open(MSGMAX_FILE, O_RDONLY), "12345\n"));
}

SCENARIO(every_way_of_opening_shows_msgmax_12345)
{
    signal(SIGUSR1, read_msgmax_in_handler);
    raise(SIGUSR1);
    check_openers(OPENERS, MSGMAX_FILE, "12345\n");
    check_openers(OPENERS, "//proc/self/../sys/kernel/./msgmax", "12345\n");
    int directory = open("/proc/sys/kernel", O_PATH);
    CHECK(holds(openat(directory, "msgmax", O_RDONLY), "12345\n") && !fchdir(directory));
    check_openers(OPENERS, "msgmax", "12345\n");
}

/* freopen is left out, since it cannot make up for a missing file. */
SCENARIO(a_missing_msgmax_shows_12345)
{
    FAILS(access(MSGMAX_FILE, F_OK), ENOENT);
    check_openers(OPENERS - 2, MSGMAX_FILE, "12345\n");
    FAILS(open("/proc/sys/kernel/other-msgmax", O_RDONLY), ENOENT);
}

SCENARIO(no_way_of_opening_can_write_msgmax)
{
    int lowest = lowest_free_descriptor();
    for (int opener = 0; opener < OPENERS; opener++) {
        FAILS(open_with(opener, MSGMAX_FILE, O_RDWR), EROFS);
        FAILS(open_with(opener, "/proc/sysvipc/msg", O_RDWR), EACCES);
    }
    FAILS(creat(MSGMAX_FILE, 0644), EROFS);
    FAILS(creat64(MSGMAX_FILE, 0644), EROFS);
    CHECK(!fopen(MSGMAX_FILE, "w") && !fopen(MSGMAX_FILE, "a") && errno == EROFS);
    CHECK(lowest_free_descriptor() == lowest);
}

static void *open_fifo(void *unused __attribute__((unused)))
{
    return (void *)(long)open("fifo", O_RDONLY);
}

/* Whether a namespace of throng's is mapped into this process. */
static bool has_joined(void)
{
    static char maps[1 << 16];
    FILE *file = fopen("/proc/self/maps", "r");
    maps[fread(maps, 1, sizeof maps - 1, file)] = 0;
    return strstr(maps, "/state\n");
}

SCENARIO(other_files_open_as_ever)
{
    struct stat status;
    umask(0);
    CHECK(!mkdir("sysvipc", 0700));
    int fd = open("sysvipc/sem", O_WRONLY | O_CREAT, 0641);
    CHECK(write(fd, "copy\n", 5) == 5 && !fstat(fd, &status) && status.st_mode == (S_IFREG | 0641));
    check_openers(OPENERS, "sysvipc/sem", "copy\n");
    CHECK(!fstat(open(MSGMAX_FILE, O_PATH), &status) && status.st_size == 0);

    const char *forbidden = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int opener = 0; opener < OPENERS; opener++) {
        FAILS(open_with(opener, forbidden, O_RDONLY), EFAULT);
        FAILS(open_with(opener, "", O_RDONLY), ENOENT);
        FAILS(open_with(opener, "sysvipc/shm", O_RDONLY), ENOENT);
    }
    CHECK(freopen(NULL, "r", fopen("sysvipc/sem", "r")));

    pthread_t thread;
    void *result;
    CHECK(!mkfifo("fifo", 0600) && !pthread_create(&thread, NULL, open_fifo, NULL));
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);

    CHECK(!has_joined() && open(MSGMAX_FILE, O_RDONLY) >= 0);
    CHECK(has_joined() == (getenv("THRONG_NAMESPACE") != NULL));
}

/* Makes objects in various states. Prints this process's PID and their ids on one line, and runs the argument as a
 * shell script that has the ids as $1, $2 and so on: two sets, two queues, and three segments. */
SCENARIO(run_beside_objects)
{
    int ids[] = {
        semget(-7, 3, IPC_CREAT | 0640),
        semget(IPC_PRIVATE, 200, 0),
        msgget(0x7fffffff, IPC_CREAT | 0622),
        msgget(IPC_PRIVATE, 0600),
        shmget(42, 5000, IPC_CREAT | 0755),
        shmget(43, 1, IPC_CREAT | 0600),
        shmget(IPC_PRIVATE, 1 << 20, 0600),
    };
    struct message message = { .type = 3 };
    struct msqid_ds queue;
    CHECK(!add(ids[0], 1, 5, SEM_UNDO));
    for (int length = 10; length <= 30; length += 10)
        CHECK(!msgsnd(ids[2], &message, length, 0));
    CHECK(msgrcv(ids[2], &message, sizeof message.text, 0, 0) == 10 && !msgctl(ids[3], IPC_STAT, &queue));
    queue.msg_perm.uid = 123456, queue.msg_perm.gid = 7;
    CHECK(!msgctl(ids[3], IPC_SET, &queue));
    CHECK(!shmdt(shmat(ids[4], NULL, 0)) && !shmctl(ids[4], SHM_LOCK, NULL));
    CHECK(shmat(ids[5], NULL, 0) != shmat(ids[5], NULL, SHM_RDONLY) && !shmctl(ids[5], IPC_RMID, NULL));

    char *script;
    CHECK(asprintf(&script, "set -e -- %d %d %d %d %d %d %d; echo %d $*\n%s", ids[0], ids[1], ids[2], ids[3], ids[4],
                   ids[5], ids[6], getpid(), argument) > 0);
    CHECK(system(script) == 0);
}

SCENARIO(a_removed_segment_is_not_listed_once_its_user_is_killed)
{
    int segment = shmget(IPC_PRIVATE, 1, 0600);
    pid_t user = CHILD(shmat(segment, NULL, 0), sleep_for_ever());
    UNTIL(attachments_of(segment) == 1);
    CHECK(!shmctl(segment, IPC_RMID, NULL));
    kill_and_reap(user);
    char line[256];
    FILE *file = fopen("/proc/sysvipc/shm", "r");
    CHECK(fgets(line, sizeof line, file) && !fgets(line, sizeof line, file));
}

/* msgmax and msgmnb must be 65,536. */
SCENARIO(a_message_of_64_kib_goes_through)
{
    enum { BYTES = 1 << 16 };
    static struct {
        long type;
        char text[BYTES + 1];
    } sent = { .type = 1 }, received;
    for (int index = 0; index < BYTES; index++)
        sent.text[index] = index % 251;
    int queue = new_queue();
    FAILS(msgsnd(queue, &sent, BYTES + 1, IPC_NOWAIT), EINVAL);
    CHECK(!msgsnd(queue, &sent, BYTES, IPC_NOWAIT));
    FAILS(msgsnd(queue, &sent, 1, IPC_NOWAIT), EAGAIN);
    expect_success(CHILD(CHECK(msgrcv(queue, &received, BYTES + 1, 0, 0) == BYTES),
                         CHECK(!memcmp(sent.text, received.text, BYTES))));
}
