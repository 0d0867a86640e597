/* The zone benchmark's case "from C": allocates SIZE objects and then frees them, over and over. `batch
 * SIZE zone` uses a zone. `batch SIZE LIBRARY` uses malloc, after checking that malloc comes from
 * LIBRARY. It prints the nanoseconds for one allocation and one free. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <throng.h>
#include <time.h>

#define OBJECT_BYTES 512

static void *volatile held[1000];

/* Returns the nanoseconds for a pair: one allocation and one free. It uses malloc if `zone` is NULL. It
 * is inlined into each of its two callers, so that the timed loop has no branch on `zone`. */
static inline __attribute__((always_inline)) double time_pairs(throng_zone *zone, long size, long pairs)
{
    struct timespec start, end;

    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long round = 0; round < pairs / size; round++) {
        for (long i = 0; i < size; i++) {
            void *object = zone ? throng_zone_alloc(zone) : malloc(OBJECT_BYTES);

            if (!object)
                abort();
            *(volatile long *)object = i;
            held[i] = object;
        }
        for (long i = 0; i < size; i++)
            zone ? throng_zone_free(zone, held[i]) : free(held[i]);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / pairs;
}

static __attribute__((noinline)) double time_zone(throng_zone *zone, long size, long pairs)
{
    /* The test tells the compiler that `zone` is not NULL in the inlined loop. */
    return zone ? time_pairs(zone, size, pairs) : -1;
}

static __attribute__((noinline)) double time_malloc(long size, long pairs)
{
    return time_pairs(NULL, size, pairs);
}

int main(int count, char **words)
{
    long size = count == 3 ? atol(words[1]) : 0;
    cpu_set_t one;
    Dl_info source;

    if (size < 1 || size > 1000)
        return 2;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);

    /* In each branch, the first call is a warm-up. */
    if (strcmp(words[2], "zone") == 0) {
        throng_zone *zone = throng_zone_create("bench", OBJECT_BYTES, 8);

        time_zone(zone, size, 100000);
        printf("%f\n", time_zone(zone, size, 1000000));
    } else if (dladdr(dlsym(RTLD_DEFAULT, "malloc"), &source) && strstr(source.dli_fname, words[2])) {
        time_malloc(size, 100000);
        printf("%f\n", time_malloc(size, 1000000));
    } else {
        fprintf(stderr, "malloc does not come from %s\n", words[2]);
        return 1;
    }
}
