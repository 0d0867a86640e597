/* Fixtures with odd names and arguments. */
#include "fixtures.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

void setup_names(void)
{
    static const char *const names[] = {
        "nap (2) .sh",
        "(worker)",
        "a) R 1\nb) S 2",
        "bad\xff" "byte",
        "\033[31mred\033]0;\a",
        "c1\x9b" "\xc2\x9b" "del\x7f",
        "tab\tback\\slash",
        "caf\xc3\xa9",
        "日本語の名",
        "cut-日本語の", /* The kernel's 15 bytes end inside a character. */
        "fifteen-letters",
        " spaced ",
        "",
        "name",
    };

    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        add_child(names[i], NULL);
}

/* The arguments of exec_with_argv, since add_child passes none to a setup function. */
static char **next_argv;
static char next_variable[32];

static void exec_with_argv(void)
{
    char *environment[] = {next_variable, "ODD=\033[1m\xff\n\xc3\xa9", NULL};

    MUST(execve("/proc/self/exe", next_argv, environment));
}

/* Adds a child named `name` that has exactly this argv. */
static void add_with_argv(const char *name, char **argv)
{
    snprintf(next_variable, sizeof next_variable, SLEEP_AS_VARIABLE "=%s", name);
    next_argv = argv;
    add_child(name, exec_with_argv);
}

#define WITH_ARGV(name, ...) add_with_argv(name, (char *[]){__VA_ARGS__, NULL})

void setup_arguments(void)
{
    WITH_ARGV("arg-ff", "arg-ff", "before\xff" "after", "caf\xc3\xa9");
    WITH_ARGV("arg-escape", "\033[2J\033]0;title\a", "\r\b\x7f", "\xc2\x9b" "31m");
    WITH_ARGV("arg-newline", "arg-newline", "one\ntwo", "tab\there");
    WITH_ARGV("arg-wide", "arg-wide", "naïve", "e\xcc\x81", "🦀", "zero\xe2\x80\x8b" "width",
           "全角の文字は端末で二桁を使うので行の終わりで切るときに半分だけ残してはいけない");
    WITH_ARGV("arg-broken", "arg-broken", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe6\x97");
    WITH_ARGV("arg-gaps", "arg-gaps", "", "a  b", " ", "\"quoted\\\"", "", "");
    WITH_ARGV("arg-blank", "", "second");
    WITH_ARGV("arg-none", NULL);
    WITH_ARGV("login", "-login");
    WITH_ARGV("renamed", "/opt/some/where/else", "--flag=value");
}

/* Text that holds its own offsets, so that truncation in the wrong place is visible. */
static char *filler(size_t length)
{
    char *text = malloc(length + 16);

    for (size_t at = 0; at < length; at += 8)
        sprintf(text + at, "%07zu_", at);
    text[length] = 0;
    return text;
}

void setup_long_arguments(void)
{
    WITH_ARGV("long-200", "long-200", filler(200), "end");
    WITH_ARGV("long-page", "long-page", filler(4096 - sizeof "long-page" - 1));
    WITH_ARGV("long-5k", "long-5k", filler(5000), "end");
    WITH_ARGV("long-40k", "long-40k", filler(40000), "end");
    WITH_ARGV("long-150k", "long-150k", filler(75000), filler(75000), "end");
}

/* The size of the memory that holds this process's three arguments, including the last NUL. */
static size_t argv_bytes(void)
{
    return strchr(fixture_argv[2], 0) + 1 - fixture_argv[0];
}

static void pad_title(void)
{
    memset(fixture_argv[0], 0, argv_bytes());
    strcpy(fixture_argv[0], "db: idle");
}

/* Overwrites argv's last NUL. /proc/PID/cmdline then continues into the environment, up to the first
 * NUL. */
static void overflow_title(void)
{
    strcpy(fixture_argv[0], "db: a title that outgrew its argv area");
}

/* Also overwrites argv's last NUL, but the title ends with a NUL of its own before that. */
static void unterminated_title(void)
{
    size_t length = argv_bytes();

    memset(fixture_argv[0], 'x', length);
    strcpy(fixture_argv[0], "db: early end");
}

/* Processes that overwrite their argv with a title, as setproctitle does. */
void setup_titles(void)
{
    add_child("title-padded", pad_title);
    add_child("title-overflow", overflow_title);
    add_child("title-early", unterminated_title);
}

/* Points the kernel's arg_start and arg_end at other memory. `field` is indexed by the field numbers of
 * /proc/PID/stat in proc(5). */
static void move_argv(const char *start, size_t length)
{
    unsigned long long field[52] = {0};
    char stat[1024] = {0};

    MUST(read(MUST(open("/proc/self/stat", O_RDONLY)), stat, sizeof stat - 1));
    char *word = strtok(strrchr(stat, ')') + 1, " ");
    for (int number = 3; word && number < 52; number++, word = strtok(NULL, " "))
        field[number] = strtoull(word, NULL, 10);

    /* PR_SET_MM_MAP needs no capability, unlike PR_SET_MM_ARG_START. */
    struct prctl_mm_map map = {
        .start_code = field[26],
        .end_code = field[27],
        .start_stack = field[28],
        .start_data = field[45],
        .end_data = field[46],
        .start_brk = field[47],
        .brk = (unsigned long)sbrk(0),
        .arg_start = (unsigned long)start,
        .arg_end = (unsigned long)start + length,
        .env_start = field[50],
        .env_end = field[51],
        .exe_fd = -1,
    };
    MUST(prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map, 0));
}

static const char moved[] = "moved\0elsewhere";

static void argv_in_file(void)
{
    int file = MUST(memfd_create("argv", 0));

    MUST(write(file, moved, sizeof moved));
    long page = MUST(mmap(NULL, sizeof moved, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0));
    move_argv((char *)page, sizeof moved);
}

static void argv_on_heap(void)
{
    move_argv(memcpy(malloc(sizeof moved), moved, sizeof moved), sizeof moved);
}

static void argv_of_no_bytes(void)
{
    move_argv(fixture_argv[0], 0);
}

void setup_moved_arguments(void)
{
    add_child("argv-in-file", argv_in_file);
    add_child("argv-on-heap", argv_on_heap);
    add_child("argv-no-bytes", argv_of_no_bytes);
}
