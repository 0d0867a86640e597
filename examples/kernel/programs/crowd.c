/* `crowd THREADS COMMAND...`: runs a command while this process has that many threads, all asleep. */
#include "common.h"

#include <spawn.h>

int main(int count, char **words)
{
    int child, status;
    if (count < 3 || atoi(words[1]) < 1)
        error(2, 0, "usage: crowd THREADS COMMAND...");
    for (int threads = 1; threads < atoi(words[1]); threads++)
        start_thread(sleep_forever, NULL);
    if ((errno = posix_spawnp(&child, words[2], NULL, NULL, words + 2, environ)))
        error(127, errno, "%s", words[2]);
    MUST(wait(&status));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
