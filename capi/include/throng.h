/* throng: an allocator of IDs, and object zones with a cache for each CPU.
 *
 * Every function is thread-safe, and none is async-signal-safe. An error is a negative errno value,
 * or NULL with errno set. A NULL handle gives EINVAL, and is ignored where nothing is returned.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef THRONG_H
#define THRONG_H

/* Generated from the Rust source. To regenerate it: UPDATE=1 cargo test -p throng-capi header */

#include <stddef.h>
#include <stdint.h>

/**
 * An allocator of IDs.
 */
typedef struct throng_ids throng_ids;

/**
 * A cache of objects of one size, like Linux's `kmem_cache`. It gets memory in slabs, which are
 * blocks of pages that each hold many objects, and it caches free objects for each CPU.
 */
typedef struct throng_zone throng_zone;

/**
 * Initialises an object. It returns 0, or anything else to fail the allocation that needed the
 * object.
 */
typedef int (*throng_constructor)(void *object, void *context);

/**
 * Undoes a constructor.
 */
typedef void (*throng_destructor)(void *object, void *context);

/**
 * A zone's statistics. They are exact if no other call on the zone overlaps the reading. Later
 * releases may add members at the end.
 */
typedef struct {
  /**
   * Allocations that succeeded.
   */
  uint64_t allocations;
  /**
   * Objects freed.
   */
  uint64_t frees;
  /**
   * Allocations that failed.
   */
  uint64_t failures;
  /**
   * Allocations and frees that the CPU's own cache could not serve, and that took the zone's
   * lock.
   */
  uint64_t depot_trips;
  /**
   * Objects allocated and not yet freed.
   */
  uint64_t in_use;
  /**
   * Free objects in the CPUs' caches or in the depot, the cache that all CPUs share. The other
   * free objects are in slabs.
   */
  uint64_t cached;
  /**
   * Slabs of objects, including the empty ones.
   */
  uint64_t slabs;
  /**
   * All the memory that the zone holds.
   */
  uint64_t bytes;
} throng_stats;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Creates an allocator of the IDs from 1 to `limit - 1`. As with Linux's PIDs, they are allocated
 * in rising order, and after the last the search wraps around to `floor`. So `throng_ids_alloc`
 * returns an ID below `floor` at most once. `limit` can be at most 4194304.
 *
 * On failure it returns NULL and sets errno: to EINVAL if `limit` is too large or is not greater
 * than both 1 and `floor`, or to ENOMEM.
 */
throng_ids *throng_ids_create(uint32_t floor, uint32_t limit);

/**
 * Allocates and returns the next free ID, in constant time. Returns -EAGAIN if none is left, or
 * -ENOMEM.
 */
int32_t throng_ids_alloc(throng_ids *ids);

/**
 * Allocates this particular ID, which may be below the floor. Returns 0, -EEXIST if it is in use,
 * -EINVAL if it is out of range, or -ENOMEM.
 */
int throng_ids_claim(throng_ids *ids, uint32_t id);

/**
 * Frees an ID. Returns 0, or -EINVAL if the ID is not in use. It never allocates memory.
 */
int throng_ids_free(throng_ids *ids, uint32_t id);

/**
 * Returns how many IDs are in use.
 */
int32_t throng_ids_count(const throng_ids *ids);

/**
 * Frees the allocator. No other call on it may overlap this one, or follow it.
 */
void throng_ids_destroy(throng_ids *ids);

/**
 * Creates a zone of uninitialised objects, like Linux's `kmem_cache_create`. `name` is copied, and
 * may be NULL. `align` is a power of two, or 0 for malloc's alignment. Neither `align` nor `size`
 * may be over 256 MiB.
 *
 * On failure it returns NULL and sets errno: to EINVAL for a bad `size` or `align`, or to ENOMEM.
 */
throng_zone *throng_zone_create(const char *name, size_t size, size_t align);

/**
 * Like `throng_zone_create`, for objects that stay initialised while they are free. Each object is
 * constructed when its slab is made, and destroyed when the slab is released. In between the zone
 * never touches the object, so free it in a state that suits its next user.
 *
 * Either function may be NULL, and both are passed `context`. They may run on any thread, with no
 * lock held, and must return normally. A constructor must not allocate from its own zone.
 */
throng_zone *throng_zone_create_with(const char *name,
                                     size_t size,
                                     size_t align,
                                     throng_constructor constructor,
                                     throng_destructor destructor,
                                     void *context);

/**
 * Returns an object, or NULL with errno set to ENOMEM if there is no memory or a constructor
 * failed. It takes constant time, unless it must make a slab.
 */
void *throng_zone_alloc(throng_zone *zone);

/**
 * Frees an object that came from this zone, on any thread, in constant time. NULL is ignored.
 */
void throng_zone_free(throng_zone *zone, void *object);

/**
 * Empties every CPU's cache, and gives the empty slabs back to the kernel. Returns the number of
 * bytes released, or 0 if `zone` is NULL.
 */
size_t throng_zone_reclaim(throng_zone *zone);

/**
 * Writes the zone's statistics to the `size` bytes at `stats`: pass `sizeof *stats`. If the
 * program was built with a newer header, members that this library lacks are set to 0. Returns 0,
 * or -EINVAL if a pointer is NULL.
 */
int throng_zone_stats(const throng_zone *zone, throng_stats *stats, size_t size);

/**
 * Returns the zone's name, which is valid until the zone is destroyed.
 */
const char *throng_zone_name(const throng_zone *zone);

/**
 * Runs the destructor on the objects, and gives the zone's memory back to the kernel. Free every
 * object first: a slab that has an object in use leaks, and the destructor runs on none of that
 * slab's objects. No other call on the zone may overlap this one, or follow it.
 */
void throng_zone_destroy(throng_zone *zone);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* THRONG_H */
