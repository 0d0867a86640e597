//! Zones, with or without a constructor.

use std::alloc::Layout;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;

use throng_heap::{Error, Lifecycle, Linux, Options, Zone as RawZone};
use throng_zone::Host;
use throng_zone::cpu::{CpuCaches, PerCpu};

use crate::handle;

/// Initialises an object. It returns 0, or anything else to fail the allocation that needed the
/// object.
pub type Constructor =
    Option<unsafe extern "C" fn(object: *mut c_void, context: *mut c_void) -> c_int>;
/// Undoes a constructor.
pub type Destructor = Option<unsafe extern "C" fn(object: *mut c_void, context: *mut c_void)>;

/// A cache of objects of one size, like Linux's `kmem_cache`. It gets memory in slabs, which are
/// blocks of pages that each hold many objects, and it caches free objects for each CPU.
pub struct Zone {
    kind: Kind,
    /// A C string, including its NUL.
    name: Vec<u8>,
}

/// A zone without or with callbacks. The two are different types because a zone with a constructor
/// uses smaller slabs: it must construct a whole slab at a time.
#[repr(u8)]
enum Kind {
    Plain(RawZone),
    Constructed(RawZone<Callbacks>),
}

/// Evaluates `$call` with `$zone` bound to the handle's zone, whichever kind it is.
macro_rules! with_zone {
    ($handle:expr, $zone:ident => $call:expr) => {
        match &$handle.kind {
            Kind::Plain($zone) => $call,
            Kind::Constructed($zone) => $call,
        }
    };
}

/// The operations on the current CPU's cache.
type Cpu = <Linux as Host>::PerCpu;

impl Zone {
    /// The CPU caches are at the same offset in both kinds, so the `match` compiles to no branch.
    #[inline(always)]
    fn cpu_caches(&self) -> &CpuCaches {
        // SAFETY: this method is private to the module, which passes the result only to `Cpu`, the
        // `PerCpu` that the zone itself uses.
        unsafe { with_zone!(self, zone => zone.cpu_caches()) }
    }
}

/// The arguments of `throng_zone_create_with`, as a [`Lifecycle`].
struct Callbacks {
    constructor: Constructor,
    destructor: Destructor,
    context: *mut c_void,
}

impl Lifecycle for Callbacks {
    unsafe fn construct(&self, object: NonNull<u8>) -> Result<(), Error> {
        let Some(construct) = self.constructor else {
            return Ok(());
        };
        // SAFETY: the zone's creator guarantees that the function is valid, and the zone guarantees
        // that the object is valid.
        match unsafe { construct(object.as_ptr().cast(), self.context) } {
            0 => Ok(()),
            _ => Err(Error::OutOfMemory),
        }
    }

    unsafe fn destroy(&self, object: NonNull<u8>) {
        if let Some(destroy) = self.destructor {
            // SAFETY: as above.
            unsafe { destroy(object.as_ptr().cast(), self.context) }
        }
    }
}

/// A zone's statistics. They are exact if no other call on the zone overlaps the reading. Later
/// releases may add members at the end.
#[repr(C)]
#[non_exhaustive]
pub struct Stats {
    /// Allocations that succeeded.
    pub allocations: u64,
    /// Objects freed.
    pub frees: u64,
    /// Allocations that failed.
    pub failures: u64,
    /// Allocations and frees that the CPU's own cache could not serve, and that took the zone's
    /// lock.
    pub depot_trips: u64,
    /// Objects allocated and not yet freed.
    pub in_use: u64,
    /// Free objects in the CPUs' caches or in the depot, the cache that all CPUs share. The other
    /// free objects are in slabs.
    pub cached: u64,
    /// Slabs of objects, including the empty ones.
    pub slabs: u64,
    /// All the memory that the zone holds.
    pub bytes: u64,
}

/// Creates a zone of uninitialised objects, like Linux's `kmem_cache_create`. `name` is copied, and
/// may be NULL. `align` is a power of two, or 0 for malloc's alignment. Neither `align` nor `size`
/// may be over 256 MiB.
///
/// On failure it returns NULL and sets errno: to EINVAL for a bad `size` or `align`, or to ENOMEM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_zone_create(
    name: *const c_char,
    size: usize,
    align: usize,
) -> *mut Zone {
    // SAFETY: the caller's conditions are the same.
    unsafe { throng_zone_create_with(name, size, align, None, None, std::ptr::null_mut()) }
}

/// Like `throng_zone_create`, for objects that stay initialised while they are free. Each object is
/// constructed when its slab is made, and destroyed when the slab is released. In between the zone
/// never touches the object, so free it in a state that suits its next user.
///
/// Either function may be NULL, and both are passed `context`. They may run on any thread, with no
/// lock held, and must return normally. A constructor must not allocate from its own zone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_zone_create_with(
    name: *const c_char,
    size: usize,
    align: usize,
    constructor: Constructor,
    destructor: Destructor,
    context: *mut c_void,
) -> *mut Zone {
    let Ok(layout) = Layout::from_size_align(
        size,
        if align == 0 {
            align_of::<libc::max_align_t>()
        } else {
            align
        },
    ) else {
        return handle::fail(libc::EINVAL);
    };
    let options = Options::named("C");
    let kind = match (constructor, destructor) {
        (None, None) => Kind::Plain(RawZone::new(Linux, layout, options)),
        _ => Kind::Constructed(RawZone::with_lifecycle(
            Linux,
            layout,
            options,
            Callbacks {
                constructor,
                destructor,
                context,
            },
        )),
    };
    let mut zone = Zone {
        kind,
        name: Vec::new(),
    };
    // SAFETY: the caller passes a string.
    let name = unsafe { CStr::from_ptr(if name.is_null() { c"".as_ptr() } else { name }) };
    let name = name.to_bytes_with_nul();
    // A slab holds no objects if their size or alignment is too large.
    if with_zone!(zone, zone => zone.stats()).objects_per_slab == 0 {
        return handle::fail(libc::EINVAL);
    } else if zone.name.try_reserve_exact(name.len()).is_err() {
        return handle::fail(libc::ENOMEM);
    }
    zone.name.extend_from_slice(name);
    handle::create(zone)
}

/// Returns an object, or NULL with errno set to ENOMEM if there is no memory or a constructor
/// failed. It takes constant time, unless it must make a slab.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_zone_alloc(zone: *mut Zone) -> *mut c_void {
    // SAFETY: the caller passes NULL or a live handle.
    let zone = unsafe { zone.as_ref() };
    match zone.and_then(|zone| Cpu::pop_inline(zone.cpu_caches())) {
        Some(object) => object.as_ptr().cast(),
        None => alloc_after_miss(zone),
    }
}

/// The slow path. It is a separate function that cannot unwind, so that the fast path needs no
/// stack frame.
#[cold]
#[inline(never)]
extern "C" fn alloc_after_miss(zone: Option<&Zone>) -> *mut c_void {
    let Some(zone) = zone else {
        return handle::fail(libc::EINVAL);
    };
    match with_zone!(zone, zone => zone.alloc()) {
        Ok(object) => object.as_ptr().cast(),
        Err(error) => handle::fail(error.errno()),
    }
}

/// Frees an object that came from this zone, on any thread, in constant time. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_zone_free(zone: *mut Zone, object: *mut c_void) {
    // SAFETY: the caller passes a handle, and an object from that zone that it does not use again.
    unsafe {
        if let (Some(zone), Some(object)) = (zone.as_ref(), NonNull::new(object.cast()))
            && !Cpu::push_inline(zone.cpu_caches(), object)
        {
            free_after_miss(zone, object);
        }
    }
}

/// # Safety
/// The object is this zone's, and is not used again.
#[cold]
#[inline(never)]
unsafe extern "C" fn free_after_miss(zone: &Zone, object: NonNull<u8>) {
    // SAFETY: the caller's conditions are the same.
    unsafe { with_zone!(zone, zone => zone.free(object)) }
}

/// Empties every CPU's cache, and gives the empty slabs back to the kernel. Returns the number of
/// bytes released, or 0 if `zone` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_zone_reclaim(zone: *mut Zone) -> usize {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { zone.as_ref() }.map_or(0, |zone| with_zone!(zone, zone => zone.reclaim()))
}

/// Writes the zone's statistics to the `size` bytes at `stats`: pass `sizeof *stats`. If the
/// program was built with a newer header, members that this library lacks are set to 0. Returns 0,
/// or -EINVAL if a pointer is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_zone_stats(
    zone: *const Zone,
    stats: *mut Stats,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes NULL or a live handle.
    let Some(zone) = unsafe { zone.as_ref() }.filter(|_| !stats.is_null()) else {
        return -libc::EINVAL;
    };
    let own = with_zone!(zone, zone => zone.stats());
    let all = Stats {
        allocations: own.allocations,
        frees: own.frees,
        failures: own.failures,
        depot_trips: own.depot_trips,
        in_use: own.in_use as u64,
        cached: own.cached as u64,
        slabs: own.slabs as u64,
        bytes: own.bytes as u64,
    };
    // SAFETY: the caller has `size` bytes there, and no more are read than `all` has.
    unsafe {
        stats.cast::<u8>().write_bytes(0, size);
        stats
            .cast::<u8>()
            .copy_from_nonoverlapping((&raw const all).cast(), size.min(size_of::<Stats>()));
    }
    0
}

/// Returns the zone's name, which is valid until the zone is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_zone_name(zone: *const Zone) -> *const c_char {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { zone.as_ref() }.map_or_else(
        || handle::fail::<c_char>(libc::EINVAL).cast_const(),
        |zone| zone.name.as_ptr().cast(),
    )
}

/// Runs the destructor on the objects, and gives the zone's memory back to the kernel. Free every
/// object first: a slab that has an object in use leaks, and the destructor runs on none of that
/// slab's objects. No other call on the zone may overlap this one, or follow it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_zone_destroy(zone: *mut Zone) {
    // SAFETY: the caller passes a handle, and does not use it again.
    unsafe { handle::destroy(zone) };
    Linux.trim();
}
