/* Calls that can unmap or move a segment without shmdt, or keep it from a child. */

#include "shim.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>

DECLARE_NEXT(mmap)
DECLARE_NEXT(munmap)
DECLARE_NEXT(mremap)
DECLARE_NEXT(madvise)

/* Makes a system call, and returns its result or a negated errno. */
static long with_negated_errno(long number, const long *arguments)
{
    long result = next_system_call(number, arguments);
    return result == -1 ? -errno : result;
}

/* Whether this mmap, munmap, mremap or madvise could change a mapping of a segment. The check takes the process's
 * lock, so signal handlers are deferred during it. */
bool affects_attachments(long number, const long *arguments)
{
    enter(IN_MAPPING_CHECK);
    bool affects = throng_affects_attachments(number, arguments);
    leave(IN_MAPPING_CHECK);
    return affects;
}

/* Makes an mmap, munmap, mremap or madvise system call, and updates the attachments that it affected. */
long mapping_call(long number, const long *arguments)
{
    return with_errno(CALL(throng_mapping_call, number, arguments, with_negated_errno));
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    long arguments[6] = { (long)address, length, protection, flags, fd, offset };
    if (affects_attachments(SYS_mmap, arguments))
        return (void *)mapping_call(SYS_mmap, arguments);
    return NEXT(mmap)(address, length, protection, flags, fd, offset);
}

#undef mmap64
EXPORT void *mmap64(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap")));

EXPORT int munmap(void *address, size_t length)
{
    long arguments[6] = { (long)address, length };
    if (affects_attachments(SYS_munmap, arguments))
        return mapping_call(SYS_munmap, arguments);
    return NEXT(munmap)(address, length);
}

EXPORT void *mremap(void *address, size_t old_length, size_t new_length, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    /* The fifth argument is passed only with MREMAP_FIXED or MREMAP_DONTUNMAP. */
    void *target = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void *) : NULL;
    va_end(rest);
    long arguments[6] = { (long)address, old_length, new_length, flags, (long)target };
    if (affects_attachments(SYS_mremap, arguments))
        return (void *)mapping_call(SYS_mremap, arguments);
    return NEXT(mremap)(address, old_length, new_length, flags, target);
}

EXPORT int madvise(void *address, size_t length, int advice)
{
    long arguments[6] = { (long)address, length, advice };
    if (affects_attachments(SYS_madvise, arguments))
        return mapping_call(SYS_madvise, arguments);
    return NEXT(madvise)(address, length, advice);
}
