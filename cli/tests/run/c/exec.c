/* Starting programs with environments that lack throng's variables. */

#include "scenario.h"

#include <fcntl.h>
#include <spawn.h>
#include <wordexp.h>

/* Unlike most scenarios' keys, this one is looked up by name in a new program. */
#define KEY 77

SCENARIO(expect_the_key)
{
    CHECK(semget(KEY, 0, 0) >= 0);
    CHECK(!argument || !strcmp(getenv("LAST") ?: "", argument));
}

enum way {
    EXECVE, EXECV, EXECVP, EXECVPE, EXECL, EXECLE, EXECLP, FEXECVE, EXECVEAT, RAW_EXECVE, RAW_EXECVEAT,
    SPAWN, SPAWNP, SYSTEM, POPEN, WAYS
};

/* Runs `path` with two arguments and exactly this environment, and exits as it does. */
static _Noreturn void start(enum way way, char *path, char *first, char *second, char **envp)
{
    char *argv[] = { path, first, second, NULL }, command[500];
    pid_t pid;
    snprintf(command, sizeof command, "test \"$0\" = sh && %s '%s' '%s'", path, first, second);
    environ = envp;
    switch (way) {
    case EXECVE: execve(path, argv, envp); break;
    case EXECV: execv(path, argv); break;
    case EXECVP: execvp(path, argv); break;
    case EXECVPE: execvpe(path, argv, envp); break;
    case EXECL: execl(path, path, first, second, NULL); break;
    case EXECLE: environ = NULL, execle(path, path, first, second, NULL, envp); break;
    case EXECLP: execlp(path, path, first, second, NULL); break;
    case FEXECVE: fexecve(open(path, O_PATH), argv, envp ?: (char *[]){ NULL }); break;
    case EXECVEAT: execveat(open(".", O_PATH), path, argv, envp, 0); break;
    case RAW_EXECVE: syscall(SYS_execve, path, argv, envp); break;
    case RAW_EXECVEAT: syscall(SYS_execveat, open(path, O_RDONLY), "", argv, envp, AT_EMPTY_PATH); break;
    case SPAWN:
    case SPAWNP:
        CHECK(!(way == SPAWN ? posix_spawn : posix_spawnp)(&pid, path, NULL, NULL, argv, envp));
        expect_success(pid);
        _exit(0);
    case SYSTEM: _exit(system(command) != 0);
    default: _exit(pclose(popen(command, "r")) != 0);
    }
    CHECK(!"exec works");
}

/* An environment of `count` variables, and LAST=x. */
static char **environment_of(size_t count)
{
    char **envp = calloc(count + 2, sizeof *envp);
    for (size_t index = 0; index < count; index++)
        envp[index] = "A=";
    envp[count] = "LAST=x";
    return envp;
}

SCENARIO(every_way_to_start_a_program_keeps_the_objects)
{
    CHECK(semget(KEY, 1, IPC_CREAT | 0600) >= 0);
    /* The loader takes the last LD_PRELOAD. */
    char *own_preload = NULL;
    CHECK(asprintf(&own_preload, "LD_PRELOAD=%s", getenv("LD_PRELOAD") ?: "") > 0);
    char *replaced[] = { own_preload, "THRONG_NAMESPACE=", "LD_PRELOAD=libm.so.6", "LAST=x", NULL };
    char **environments[] = { NULL, environment_of(0), environment_of(30000), replaced };
    for (enum way way = 0; way < WAYS; way++)
        for (int index = 0; index < 4; index++)
            expect_success(CHILD(start(way, program, "expect_the_key", index ? "x" : "", environments[index])));
}

/* Starts the program that the argument names in every way. */
SCENARIO(start_in_every_way)
{
    for (enum way way = 0; way < WAYS; way++)
        expect_success(CHILD(start(way, argument, "print_nothing", "", environment_of(0))));
}

SCENARIO(print_nothing)
{
}

/* Starts ./program in the directory that the argument names, through a file action. */
SCENARIO(spawn_in_a_directory)
{
    pid_t pid;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addclose(&actions, 0);
    posix_spawn_file_actions_addfchdir_np(&actions, open(argument, O_PATH));
    posix_spawn_file_actions_addchdir_np(&actions, "inner");
    CHECK(!posix_spawn(&pid, "./program", &actions, NULL, (char *[]){ "program", "print_nothing", NULL }, environ));
    expect_success(pid);
}

SCENARIO(expand_a_command_twice)
{
    for (int round = 0; round < 2; round++, clearenv()) {
        wordexp_t result;
        CHECK(!wordexp("$(echo x)", &result, 0) && !strcmp(result.we_wordv[0], "x"));
    }
}

static char **handler_environment;

static void exec_in_handler(int number __attribute__((unused)))
{
    execve(program, (char *[]){ program, "expect_the_key", "x", NULL }, handler_environment);
    _exit(1);
}

static long virtual_pages(void)
{
    char text[32] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    CHECK(read(fd, text, sizeof text - 1) > 0 && !close(fd));
    return atol(text);
}

static void *vfork_and_exec(void *envp)
{
    char *argv[] = { program, "expect_the_key", "x", NULL };
    for (volatile int round = 0; round < 3; round++) {
        pid_t pid = vfork();
        if (!pid) {
            execve(program, argv, envp);
            _exit(1);
        }
        expect_success(pid);
    }
    return NULL;
}

SCENARIO(exec_needs_little_stack_and_leaves_nothing_in_a_vfork_parent)
{
    CHECK(semget(KEY, 1, IPC_CREAT | 0600) >= 0);
    char **huge = environment_of(100000);
    pthread_attr_t small;
    pthread_attr_init(&small);
    CHECK(!pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN + 16384));
    long pages = 0;
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, &small, vfork_and_exec, huge) && !pthread_join(thread, NULL));
        CHECK(!pages || virtual_pages() == pages);
        pages = virtual_pages();
    }

    /* The handler gets 8 KiB beyond the kernel's signal frame, above an inaccessible page. */
    for (int count = 200; count < 300000; count *= 400) {
        long page = getpagesize(), size = sysconf(_SC_MINSIGSTKSZ) + 8192;
        char *stack = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        handler_environment = environment_of(count);
        CHECK(!mprotect(stack, page, PROT_NONE) && !sigaltstack(&(stack_t){ stack + page, 0, size }, NULL));
        sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = exec_in_handler, .sa_flags = SA_ONSTACK }, NULL);
        expect_success(CHILD(raise(SIGUSR1); _exit(1)));
    }
}

SCENARIO(a_failed_exec_gives_linuxs_error)
{
    char *argv[] = { "x", NULL }, *envp[] = { NULL };
    pid_t pid;
    FAILS(execve("nonesuch", argv, envp), ENOENT);
    FAILS(execve("", argv, envp), ENOENT);
    FAILS(execve("/", argv, environment_of(5000)), EACCES);
    FAILS(execvp("nonesuch", argv), ENOENT);
    FAILS(fexecve(-1, argv, envp), EINVAL);
    FAILS(execveat(-1, "x", argv, envp, 0), EBADF);
    FAILS(execveat(-7, "x", argv, envp, 0), EBADF);
    FAILS(syscall(SYS_execve, NULL, argv, envp), EFAULT);
    FAILS(syscall(SYS_execve, 8L, argv, envp), EFAULT);
    CHECK(posix_spawnp(&pid, "nonesuch", NULL, NULL, argv, envp) == ENOENT);
    clearenv();
    CHECK(system(NULL) && system("exit 3") == 3 << 8 && system("kill -9 $$") == SIGKILL);
}
