/* `stuck DIRECTORY`: starts a child named `stuck` whose cmdline cannot be read, and prints its PID.
 *
 * This process is a FUSE server, mounted on DIRECTORY, that never answers a read. One thread of the
 * child reads a file there, which leaves a page of the page cache locked. Another thread maps the file
 * through a descriptor opened for direct I/O. That mmap waits for the page while it holds mmap_lock for
 * writing. The new mapping replaces an unused page of the stack, so mmap also takes the per-VMA lock of
 * the stack, which is where the arguments are.
 *
 * The server's exit unblocks everything. The host's own `ps` would hang on the stuck process too, so
 * the server exits after a fixed time, whatever happens to the test. */
#include "testproc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LIFETIME_SECONDS = 40, FILE_NODE = 2, FILE_BYTES = 4096 };

static int fuse;
/* Shared with the child. It is posted when the server has received the read that it will not answer. */
static sem_t *read_is_waiting;

static void reply(const struct fuse_in_header *request, int error, void *body, size_t length)
{
    struct fuse_out_header header = {sizeof header + length, -error, request->unique};
    struct iovec parts[] = {{&header, sizeof header}, {body, length}};

    MUST(writev(fuse, parts, 2));
}

static void serve_until_read(void)
{
    static _Alignas(8) char buffer[FUSE_MIN_READ_BUFFER * 4];
    const struct fuse_in_header *request = (void *)buffer;
    struct fuse_init_out init = {.major = 7, .minor = 23, .max_write = 4096};
    struct fuse_open_out opened = {0};
    struct fuse_entry_out entry = {
        .nodeid = FILE_NODE,
        .entry_valid = 3600,
        .attr_valid = 3600,
        .attr = {.ino = FILE_NODE, .size = FILE_BYTES, .mode = S_IFREG | 0444, .nlink = 1},
    };

    for (;;) {
        MUST(read(fuse, buffer, sizeof buffer));
        switch (request->opcode) {
        case FUSE_READ:
            return;
        case FUSE_INIT:
            reply(request, 0, &init, sizeof init);
            break;
        case FUSE_LOOKUP:
            reply(request, 0, &entry, sizeof entry);
            break;
        case FUSE_OPEN:
            reply(request, 0, &opened, sizeof opened);
            opened.open_flags = FOPEN_DIRECT_IO; /* for the second open */
            break;
        default:
            reply(request, ENOSYS, NULL, 0);
        }
    }
}

static void *lock_page(void *file)
{
    char byte;

    /* This returns, with an error, only when the server is gone. */
    _exit(read(*(int *)file, &byte, 1) < 0);
}

static _Noreturn void run_stuck_process(const char *directory)
{
    close(fuse);
    set_name("stuck");
    MUST(chdir(directory));
    int cached = MUST(open("file", O_RDONLY));
    int direct = MUST(open("file", O_RDONLY));
    uintptr_t unused_stack = ((uintptr_t)&cached & -getpagesize()) - 2 * getpagesize();

    start_thread(lock_page, &cached);
    MUST(sem_wait(read_is_waiting));
    MUST(mmap((void *)unused_stack, 1, PROT_READ, MAP_PRIVATE | MAP_FIXED, direct, 0));
    _exit(0);
}

static int open_proc(pid_t pid, const char *file)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    return MUST(open(path, O_RDONLY));
}

/* Waits until five checks in a row find the process in state D. Returns false if it exits instead. */
static bool stays_blocked(pid_t pid)
{
    for (int streak = 0; streak < 5; usleep(5000)) {
        char stat[128] = {0};
        int fd = open_proc(pid, "stat");

        MUST(read(fd, stat, sizeof stat - 1));
        close(fd);
        char state = strrchr(stat, ')')[2];
        if (state == 'Z')
            return false;
        streak = state == 'D' ? streak + 1 : 0;
    }
    return true;
}

static bool cmdline_blocks(pid_t stuck)
{
    char byte;
    pid_t reader = MUST(fork());

    if (reader == 0) {
        close(fuse);
        _exit(read(open_proc(stuck, "cmdline"), &byte, 1) < 0);
    }
    bool blocked = stays_blocked(reader);
    kill(reader, SIGKILL);
    MUST(waitpid(reader, NULL, 0));
    return blocked;
}

void mode_stuck(char **args)
{
    char options[96];

    alarm(LIFETIME_SECONDS);
    set_name("hung-server");
    read_is_waiting = (sem_t *)MUST(
        mmap(NULL, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    sem_init(read_is_waiting, 1, 0);
    fuse = MUST(open("/dev/fuse", O_RDWR));
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", fuse);
    MUST(mount("hung", args[0], "fuse", MS_NOSUID | MS_NODEV, options));

    pid_t stuck = MUST(fork());
    if (stuck == 0)
        run_stuck_process(args[0]);
    serve_until_read();
    sem_post(read_is_waiting);
    if (!stays_blocked(stuck) || !cmdline_blocks(stuck)) {
        fputs("testproc: the stuck process's cmdline can still be read\n", stderr);
        _exit(1);
    }
    print_number(stuck);
    sleep_forever();
}
