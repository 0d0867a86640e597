/* Processes that cannot map a whole namespace at once. */

#include "scenario.h"

#include <sys/resource.h>

/* Other processes fill the namespace after this one has joined it. */
SCENARIO(use_a_namespace_that_others_make_large)
{
    enum { SETS = 100, NSEMS = 20000, WAITERS = 140 };
    int gate = new_set(0);
    expect_success(CHILD({
        for (int key = 1; key <= SETS; key++)
            CHECK(!semctl(semget(key, NSEMS, IPC_CREAT | 0600), NSEMS - 1, SETVAL, key));
    }));
    for (int key = 1; key <= SETS; key++)
        CHECK(semctl(semget(key, 0, 0), NSEMS - 1, GETVAL) == key);
    pid_t waiters[WAITERS];
    for (int index = 0; index < WAITERS; index++)
        waiters[index] = CHILD(CHECK(!add(gate, 0, -1, 0)));
    UNTIL(waiters_on(gate) == WAITERS);
    CHECK(!add(gate, 0, WAITERS, 0));
    for (int index = 0; index < WAITERS; index++)
        expect_success(waiters[index]);
}

SCENARIO(a_limit_on_the_address_space_is_left_to_the_program)
{
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){ 4L << 30, 4L << 30 }));
    use_a_namespace_that_others_make_large();
    CHECK(mmap(NULL, 3800L << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

SCENARIO(fill_a_limited_address_space)
{
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){ 64 << 20, 64 << 20 }));
    int first = new_set(7);
    while (semget(IPC_PRIVATE, 20000, 0600) >= 0) {}
    CHECK(errno == ENOMEM && value_of(first) == 7);
}
