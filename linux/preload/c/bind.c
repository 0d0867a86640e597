/* Gives this library's functions to callers that look in libc itself: a library loaded with RTLD_DEEPBIND, or dlsym
 * and dlvsym on libc's handle. LD_PRELOAD does not affect them.
 *
 * At start-up, for each function that this library exports, the entry in libc's dynamic symbol table is pointed here.
 * So a new wrapper needs nothing from this file.
 *
 * The exception is a wrapper whose NEXT is in a third library, such as a sanitizer's runtime. That library finds libc's
 * function through the same entry, and would call the wrapper back for ever. The entry is then left alone, or pointed
 * to a variant from DECLARE_DIRECT, which goes straight on to libc. */

#include "shim.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <gnu/libc-version.h>

/* A loaded ELF object. */
struct object {
    /* An address in the object, by which it is found. */
    uintptr_t inside;
    struct dl_phdr_info info;
    ElfW(Sym) *symbols;
    const char *names;
    const ElfW(Versym) *versions;
    /* The parts of DT_GNU_HASH. `chains` is indexed by symbol number, from `first_symbol` on. */
    uint32_t bucket_count, first_symbol;
    const uint32_t *buckets, *chains;
};

/* The segment of an object that contains the address, or null. */
static const ElfW(Phdr) *segment_at(const struct dl_phdr_info *info, uintptr_t address)
{
    for (const ElfW(Phdr) *each = info->dlpi_phdr; each < info->dlpi_phdr + info->dlpi_phnum; each++)
        if (each->p_type == PT_LOAD && address - info->dlpi_addr - each->p_vaddr < each->p_memsz)
            return each;
    return NULL;
}

/* A callback for dl_iterate_phdr, which fills in the object that contains `inside`. */
static int read_object(struct dl_phdr_info *info, size_t size __attribute__((unused)), void *result)
{
    struct object *object = result;
    if (!segment_at(info, object->inside))
        return 0;
    object->info = *info;
    const ElfW(Phdr) *dynamic = info->dlpi_phdr;
    while (dynamic->p_type != PT_DYNAMIC)
        dynamic++;
    for (const ElfW(Dyn) *entry = (void *)(info->dlpi_addr + dynamic->p_vaddr); entry->d_tag; entry++) {
        /* On most architectures the loader has already added the object's address. */
        void *table = (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < info->dlpi_addr ? info->dlpi_addr : 0));
        if (entry->d_tag == DT_SYMTAB)
            object->symbols = table;
        else if (entry->d_tag == DT_STRTAB)
            object->names = table;
        else if (entry->d_tag == DT_VERSYM)
            object->versions = table;
        else if (entry->d_tag == DT_GNU_HASH) {
            /* Four numbers come first, of which the third is the length of a Bloom filter. */
            const uint32_t *header = table;
            object->bucket_count = header[0];
            object->first_symbol = header[1];
            object->buckets = (const uint32_t *)((const ElfW(Addr) *)(header + 4) + header[2]);
            object->chains = object->buckets + object->bucket_count - object->first_symbol;
        }
    }
    return 1;
}

/* Runs the next statement with `number` as the number of each symbol in a hash bucket. */
#define FOR_BUCKET(number, object, bucket) \
    for (uint32_t number = (object)->buckets[bucket]; number; number = (object)->chains[number] & 1 ? 0 : number + 1)

/* The next symbol with this name after `previous`, or the first if that is null. There is one for each version. */
static ElfW(Sym) *find_symbol(const struct object *object, const char *name, const ElfW(Sym) *previous)
{
    uint32_t hash = 5381;
    for (const char *each = name; *each; each++)
        hash = hash * 33 + (unsigned char)*each;
    FOR_BUCKET(number, object, hash % object->bucket_count) {
        ElfW(Sym) *symbol = &object->symbols[number];
        if ((!previous || symbol > previous) && (object->chains[number] | 1) == (hash | 1)
            && !strcmp(object->names + symbol->st_name, name))
            return symbol;
    }
    return NULL;
}

static struct object libc, own;

/* Whether `libc` and `own` could be filled in. */
static bool find_objects(void)
{
    if (!own.inside) {
        libc.inside = (uintptr_t)gnu_get_libc_version();
        own.inside = (uintptr_t)&own;
        dl_iterate_phdr(read_object, &libc);
        dl_iterate_phdr(read_object, &own);
    }
    return libc.buckets && own.buckets;
}

/* The wrappers whose NEXT is in a third library. They are recorded by value, so that their aliases match too. */
#define MAX_INTERPOSED 128
static struct interposed {
    ElfW(Addr) value;
    void *direct;
} interposed[MAX_INTERPOSED];

/* The wrapper's record, or else the first unused one. */
static struct interposed *record_for(const ElfW(Sym) *wrapper)
{
    struct interposed *record = interposed;
    while (record->value && record->value != wrapper->st_value && record < interposed + MAX_INTERPOSED - 1)
        record++;
    return record;
}

void *look_up_next(const char *name, void *direct)
{
    void *next = dlsym(RTLD_NEXT, name);
    if (!next || !find_objects() || segment_at(&libc.info, (uintptr_t)next))
        return next;
    const ElfW(Sym) *wrapper = find_symbol(&own, name, NULL), *original = find_symbol(&libc, name, NULL);
    if (!wrapper || !original)
        return next;
    struct interposed *record = record_for(wrapper);
    record->value = wrapper->st_value;
    if (!direct)
        return next;
    record->direct = direct;
    /* The top bit of a symbol's version marks one that is not the default. */
    for (const ElfW(Sym) *other = original; (other = find_symbol(&libc, name, other));)
        if (libc.versions && !(libc.versions[other - libc.symbols] & 0x8000))
            original = other;
    return (void *)(libc.info.dlpi_addr + original->st_value);
}

/* Sets the protection of libc's symbol table to what it was loaded with, plus `extra`. */
static bool protect_symbols(int extra)
{
    const ElfW(Phdr) *segment = segment_at(&libc.info, (uintptr_t)libc.symbols);
    uintptr_t start = libc.info.dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
    int protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    start &= -(uintptr_t)getpagesize();
    return !mprotect((void *)start, end - start, protection | extra);
}

/* Runs after the constructors of DECLARE_NEXT, which need libc's entries as they were. */
void bind_libc(void)
{
    if (!find_objects() || !protect_symbols(PROT_WRITE)) {
        throng_warn_of_bypass("does not let throng change libc's symbol table, which RTLD_DEEPBIND and dlsym use");
        return;
    }
    for (uint32_t bucket = 0; bucket < own.bucket_count; bucket++)
        FOR_BUCKET(number, &own, bucket) {
            const ElfW(Sym) *wrapper = &own.symbols[number];
            const struct interposed *record = record_for(wrapper);
            uintptr_t target = record->value ? (uintptr_t)record->direct : own.info.dlpi_addr + wrapper->st_value;
            if (!target || ELF64_ST_TYPE(wrapper->st_info) != STT_FUNC || wrapper->st_shndx == SHN_UNDEF)
                continue;
            for (ElfW(Sym) *entry = NULL; (entry = find_symbol(&libc, own.names + wrapper->st_name, entry));) {
                entry->st_value = target - libc.info.dlpi_addr;
                entry->st_info = ELF64_ST_INFO(ELF64_ST_BIND(entry->st_info), STT_FUNC);
            }
        }
    protect_symbols(0);
}

DECLARE_NEXT(dlmopen)

/* A new link-map namespace gets a libc of its own, and no preloaded library. This ends in a tail call, since dlmopen
 * searches the RUNPATH of the object that its return address is in. */
EXPORT void *dlmopen(Lmid_t namespace, const char *file, int flags)
{
    static bool has_warned;
    if (namespace != LM_ID_BASE && !__atomic_exchange_n(&has_warned, true, __ATOMIC_RELAXED))
        throng_warn_of_bypass("loads a second libc with dlmopen");
    return NEXT(dlmopen)(namespace, file, flags);
}

#else

/* Other C libraries have no RTLD_DEEPBIND, and the layout of their tables is not known here. */
void *look_up_next(const char *name, void *direct __attribute__((unused)))
{
    return dlsym(RTLD_NEXT, name);
}

void bind_libc(void)
{
}

#endif
