/* Calls every function of throng.h, and asserts what it returns. */
#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <throng.h>

static void ids_rise_and_wrap_to_the_floor(void)
{
    throng_ids *ids = throng_ids_create(2, 5);

    assert(throng_ids_claim(ids, 3) == 0);
    assert(throng_ids_claim(ids, 3) == -EEXIST);
    assert(throng_ids_claim(ids, 5) == -EINVAL);
    assert(throng_ids_alloc(ids) == 1);
    assert(throng_ids_alloc(ids) == 2);
    assert(throng_ids_alloc(ids) == 4);
    assert(throng_ids_free(ids, 1) == 0);
    assert(throng_ids_alloc(ids) == -EAGAIN);
    assert(throng_ids_free(ids, 3) == 0);
    assert(throng_ids_free(ids, 3) == -EINVAL);
    assert(throng_ids_alloc(ids) == 3);
    assert(throng_ids_count(ids) == 3);
    throng_ids_destroy(ids);
}

static void a_zone_counts_its_objects_and_gives_memory_back(void)
{
    throng_zone *lines = throng_zone_create("line", 100, 64);
    throng_stats stats;
    void *held[1000];

    assert(strcmp(throng_zone_name(lines), "line") == 0);
    for (int i = 0; i < 1000; i++) {
        held[i] = throng_zone_alloc(lines);
        assert(held[i] && (uintptr_t)held[i] % 64 == 0);
        memset(held[i], i, 100);
    }
    assert(throng_zone_stats(lines, &stats, sizeof stats) == 0);
    assert(stats.in_use == 1000 && stats.bytes >= 100 * 1000);
    for (int i = 0; i < 1000; i++)
        throng_zone_free(lines, held[i]);
    assert(throng_zone_reclaim(lines) >= 100 * 1000);
    assert(throng_zone_stats(lines, &stats, sizeof stats) == 0);
    assert(stats.allocations == 1000 && stats.frees == 1000 && stats.slabs == 0);
    throng_zone_destroy(lines);
}

/* The constructor allocates the buffer once, and the zone keeps it from one use to the next. */
struct request {
    char *buffer;
    int32_t id;
};

static struct server {
    throng_ids *ids;
    throng_zone *requests;
    atomic_int buffers, max_buffers;
} server;

static int add_buffer(void *object, void *context)
{
    struct request *request = object;
    struct server *owner = context;

    if (owner->buffers >= owner->max_buffers || !(request->buffer = malloc(256)))
        return -ENOMEM;
    owner->buffers++;
    return 0;
}

static void drop_buffer(void *object, void *context)
{
    free(((struct request *)object)->buffer);
    ((struct server *)context)->buffers--;
}

static void *serve(void *unused)
{
    for (int i = 0; i < 100000; i++) {
        struct request *request = throng_zone_alloc(server.requests);

        request->id = throng_ids_alloc(server.ids);
        snprintf(request->buffer, 256, "%d", request->id);
        assert(throng_ids_free(server.ids, atoi(request->buffer)) == 0);
        throng_zone_free(server.requests, request);
    }
    return unused;
}

static void threads_share_ids_and_constructed_objects(void)
{
    pthread_t threads[4];

    server.ids = throng_ids_create(1, 8);
    server.requests = throng_zone_create_with("request", sizeof(struct request), 0, add_buffer, drop_buffer, &server);

    server.max_buffers = 3;
    assert(!throng_zone_alloc(server.requests) && errno == ENOMEM && server.buffers == 0);

    server.max_buffers = 1000000;
    for (int i = 0; i < 4; i++)
        assert(pthread_create(&threads[i], NULL, serve, NULL) == 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    assert(throng_ids_count(server.ids) == 0 && server.buffers > 0);
    throng_zone_destroy(server.requests);
    throng_ids_destroy(server.ids);
    assert(server.buffers == 0);
}

static void mistakes_are_errors(void)
{
    throng_zone *empty = throng_zone_create(NULL, 0, 1);
    void *one = throng_zone_alloc(empty), *other = throng_zone_alloc(empty);
    uint64_t older[1], newer[20];

    assert(one && other && one != other && *throng_zone_name(empty) == '\0');
    assert(throng_zone_stats(empty, (throng_stats *)newer, sizeof newer) == 0 && newer[0] == 2 && newer[19] == 0);
    assert(throng_zone_stats(empty, (throng_stats *)older, sizeof older) == 0 && older[0] == 2);
    assert(throng_zone_stats(empty, NULL, 0) == -EINVAL);
    throng_zone_free(empty, NULL);
    throng_zone_free(empty, one);
    throng_zone_free(empty, other);
    throng_zone_destroy(empty);

    assert(!throng_ids_create(5, 5) && errno == EINVAL);
    assert(!throng_ids_create(1, UINT32_MAX) && errno == EINVAL);
    assert(!throng_zone_create("odd", 8, 3) && errno == EINVAL);
    assert(!throng_zone_create("huge", 1u << 30, 8) && errno == EINVAL);
    assert(!throng_zone_create("endless", SIZE_MAX, 8) && errno == EINVAL);
    assert(throng_ids_alloc(NULL) == -EINVAL && !throng_zone_alloc(NULL) && throng_zone_reclaim(NULL) == 0);
    throng_ids_destroy(NULL);
    throng_zone_destroy(NULL);
}

int main(void)
{
    ids_rise_and_wrap_to_the_floor();
    a_zone_counts_its_objects_and_gives_memory_back();
    threads_share_ids_and_constructed_objects();
    mistakes_are_errors();
    puts("ok");
}
