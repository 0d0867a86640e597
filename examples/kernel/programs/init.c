/* Process 1, on either kernel. It runs the command that `run` has put in /command, and turns the machine off.
 *
 * /command has these strings, each ended by a NUL: the terminal's rows, columns and type; 1 if standard error
 * goes where standard output does, or else 0; and the command's words. With 0 rows there is no terminal, and
 * the command gets pipes.
 *
 * ttyS0 has standard input and output, ttyS1 standard error, and ttyS2 two lines for `run`: "ready", and then
 * the exit status. */
#include "common.h"

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <termios.h>

static int ports[3], input[2], output[2];

/* A serial line has no end of file, so the input comes as hexadecimal bytes and then a full stop. */
static void *decode_input(void *unused)
{
    FILE *line = fdopen(ports[0], "r");
    for (unsigned char byte; fscanf(line, "%hhx", &byte) == 1;)
        MUST(write(input[1], &byte, 1));
    close(input[1]);
    return unused;
}

static void *copy_output(void *unused)
{
    char buffer[4096];
    for (long length; (length = MUST(read(output[0], buffer, sizeof buffer)));)
        MUST(write(ports[0], buffer, length));
    return unused;
}

static int open_port(const char *path, bool is_raw)
{
    struct termios modes;
    int port = MUST(open(path, O_RDWR | O_NOCTTY | O_CLOEXEC));
    MUST(tcgetattr(port, &modes));
    if (is_raw)
        cfmakeraw(&modes);
    MUST(tcsetattr(port, TCSANOW, &modes));
    return port;
}

static void execute(char **words, struct winsize window, bool has_one_output)
{
    MUST(setsid());
    MUST(dup2(window.ws_row ? ports[0] : input[0], STDIN_FILENO));
    MUST(dup2(window.ws_row ? ports[0] : output[1], STDOUT_FILENO));
    MUST(dup2(has_one_output ? STDOUT_FILENO : ports[1], STDERR_FILENO));
    if (window.ws_row) {
        MUST(ioctl(STDIN_FILENO, TIOCSCTTY, 0));
        MUST(ioctl(STDIN_FILENO, TIOCSWINSZ, &window));
    }
    execvp(words[0], words);
    program_invocation_name = "run";
    error(errno == ENOENT ? 127 : 126, errno, "cannot run %s", words[0]);
}

int main(void)
{
    MUST(mount("proc", "/proc", "proc", 0, NULL));
    if (access("/dev/ttyS0", F_OK))
        MUST(mount("devtmpfs", "/dev", "devtmpfs", 0, NULL));

    char **words = NULL;
    FILE *file = fdopen(MUST(open("/command", O_RDONLY)), "r");
    for (size_t count = 0, room; !count || words[count - 1]; count++) {
        words = reallocarray(words, count + 1, sizeof *words);
        words[count] = NULL;
        if (getdelim(&words[count], &room, 0, file) == -1)
            words[count] = NULL;
    }
    fclose(file);
    struct winsize window = {.ws_row = atoi(words[0]), .ws_col = atoi(words[1])};
    clearenv();
    setenv("PATH", "/bin", true);
    setenv("HOME", "/", true);
    setenv("TERM", words[2], true);

    ports[0] = open_port("/dev/ttyS0", !window.ws_row);
    ports[1] = open_port("/dev/ttyS1", true);
    ports[2] = open_port("/dev/ttyS2", true);
    MUST(pipe2(input, O_CLOEXEC));
    MUST(pipe2(output, O_CLOEXEC));
    pid_t command = MUST(fork());
    if (!command)
        execute(words + 4, window, atoi(words[3]));
    close(output[1]);
    pthread_t copier = start_thread(copy_output, NULL);
    if (!window.ws_row)
        start_thread(decode_input, NULL);
    dprintf(ports[2], "ready\n");

    int status;
    while (MUST(wait(&status)) != command)
        continue;
    kill(-1, SIGKILL);
    pthread_join(copier, NULL);
    dprintf(ports[2], "%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    for (size_t index = 0; index < LENGTH(ports); index++)
        tcdrain(ports[index]);
    /* This keeps Linux from announcing the power-off. */
    dprintf(open("/proc/sys/kernel/printk", O_WRONLY), "0\n");
    reboot(RB_POWER_OFF);
}
