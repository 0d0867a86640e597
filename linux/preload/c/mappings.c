/* Calls that can unmap or move a segment without shmdt. */

#include "shim.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>

DECLARE_NEXT(mmap)
DECLARE_NEXT(munmap)
DECLARE_NEXT(mremap)

/* Makes a system call, and returns its result or a negated errno. */
static long without_errno(long number, const long *arguments)
{
    long result = next_system_call(number, arguments);
    return result == -1 ? -errno : result;
}

bool affects_attachments(long number, const long *arguments)
{
    enter(IN_CHECK);
    bool does = throng_affects_attachments(number, arguments);
    leave(IN_CHECK);
    return does;
}

long remap(long number, const long *arguments)
{
    return with_errno(CALL(throng_remap, number, arguments, without_errno));
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    long arguments[6] = { (long)address, length, protection, flags, fd, offset };
    if (affects_attachments(SYS_mmap, arguments))
        return (void *)remap(SYS_mmap, arguments);
    return NEXT(mmap)(address, length, protection, flags, fd, offset);
}

#undef mmap64
EXPORT void *mmap64(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap")));

EXPORT int munmap(void *address, size_t length)
{
    long arguments[6] = { (long)address, length };
    return affects_attachments(SYS_munmap, arguments) ? remap(SYS_munmap, arguments) : NEXT(munmap)(address, length);
}

EXPORT void *mremap(void *address, size_t old_length, size_t new_length, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *target = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void *) : NULL;
    va_end(rest);
    long arguments[6] = { (long)address, old_length, new_length, flags, (long)target };
    if (affects_attachments(SYS_mremap, arguments))
        return (void *)remap(SYS_mremap, arguments);
    return NEXT(mremap)(address, old_length, new_length, flags, target);
}
