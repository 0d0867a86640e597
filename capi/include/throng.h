/* throng: an allocator of IDs, and object zones with a cache for each CPU.
 *
 * Any thread may make any call, but no signal handler. An error is a negative errno value, or
 * NULL with errno set. A NULL handle is such an error, and is ignored where nothing is returned.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef THRONG_H
#define THRONG_H

/* Generated from the Rust source. To renew it: UPDATE=1 cargo test -p throng-capi header */

#include <stddef.h>
#include <stdint.h>

/**
 * An allocator of IDs.
 */
typedef struct throng_ids throng_ids;

/**
 * A cache of objects of one size.
 */
typedef struct throng_zone throng_zone;

/**
 * Makes an object ready. It returns 0, or anything else to fail the allocation that needed it.
 */
typedef int (*throng_constructor)(void *object, void *context);

/**
 * Undoes a constructor.
 */
typedef void (*throng_destructor)(void *object, void *context);

/**
 * A zone's counts. They are exact if no other call on the zone overlaps the reading. Later releases
 * may add members at the end.
 */
typedef struct {
  /**
   * Allocations that succeeded.
   */
  uint64_t allocations;
  /**
   * Frees.
   */
  uint64_t frees;
  /**
   * Allocations that failed.
   */
  uint64_t failures;
  /**
   * Allocations and frees that the CPU's own cache could not serve.
   */
  uint64_t depot_trips;
  /**
   * Objects allocated and not yet freed.
   */
  uint64_t in_use;
  /**
   * Free objects in caches. The other free ones are in slabs.
   */
  uint64_t cached;
  /**
   * Slabs of objects, with the empty ones.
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
 * Makes an allocator of the IDs from 1 to `limit - 1`. They are given in rising order and then wrap
 * to `floor`, so those below it are given once. The highest `limit` is 4194304.
 *
 * Returns NULL with EINVAL unless `limit` is over 1 and over `floor`, or with ENOMEM.
 */
throng_ids *throng_ids_create(uint32_t floor, uint32_t limit);

/**
 * Returns the next free ID, in constant time, or -EAGAIN if none may be given, or -ENOMEM.
 */
int32_t throng_ids_alloc(throng_ids *ids);

/**
 * Takes this very ID, even one below the floor. Returns 0, -EEXIST if it is in use, -EINVAL if it
 * is out of range, or -ENOMEM.
 */
int throng_ids_claim(throng_ids *ids, uint32_t id);

/**
 * Returns 0, or -EINVAL if the ID is not in use. It needs no memory.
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
 * Makes a zone of uninitialised objects. `name` is copied, and may be NULL. `align` is a power of
 * two, or 0 for that of malloc. Neither it nor `size` may be over 256 MiB.
 *
 * Returns NULL with EINVAL or ENOMEM.
 */
throng_zone *throng_zone_create(const char *name, size_t size, size_t align);

/**
 * The same, for objects that are cached ready-made. Each is constructed when its slab is made, and
 * destroyed when the slab is given back. In between the zone never touches it, so free it in a
 * state that is fit for its next user.
 *
 * Either function may be NULL. They run on any thread, with no lock held, and must return.
 * A constructor must not allocate from its own zone.
 */
throng_zone *throng_zone_create_with(const char *name,
                                     size_t size,
                                     size_t align,
                                     throng_constructor constructor,
                                     throng_destructor destructor,
                                     void *context);

/**
 * Returns an object, or NULL with ENOMEM if there is no memory or a constructor failed. It takes
 * constant time, unless it must make a slab.
 */
void *throng_zone_alloc(throng_zone *zone);

/**
 * Frees an object of this zone's, on any thread, in constant time. NULL is ignored.
 */
void throng_zone_free(throng_zone *zone, void *object);

/**
 * Empties every CPU's cache, and gives the empty slabs back to the kernel. Returns their bytes,
 * or 0 for NULL.
 */
size_t throng_zone_reclaim(throng_zone *zone);

/**
 * Fills the `size` bytes at `stats`: pass `sizeof *stats`. Members that this library does not have
 * become 0. Returns 0, or -EINVAL if a pointer is NULL.
 */
int throng_zone_stats(const throng_zone *zone, throng_stats *stats, size_t size);

/**
 * Returns the name that it was given, which lasts as long as the zone does.
 */
const char *throng_zone_name(const throng_zone *zone);

/**
 * Destroys the objects, and gives the zone's memory back to the kernel. Free them all first: a slab
 * that has one in use leaks, and none of its objects is destroyed. No other call on the zone may
 * overlap this one, or follow it.
 */
void throng_zone_destroy(throng_zone *zone);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* THRONG_H */
