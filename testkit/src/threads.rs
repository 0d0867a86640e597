//! Measures how much memory an allocator keeps for many threads.

use std::ffi::c_void;
use std::sync::Barrier;
use std::{io, mem, process, ptr};

use crate::{MAX_TASKS, resident_bytes};

struct Shared<'a> {
    work: &'a (dyn Fn() + Sync),
    /// Every thread waits here four times: before the first measurement, before the work, after the
    /// work, and after the second measurement.
    barrier: Barrier,
}

/// Starts `count` threads, and lets them all run `work` at once. Returns how many bytes of resident
/// memory that added, measured before the threads exit. Their stacks are touched beforehand, and so do
/// not count. They are plain pthreads, because a `std::thread` would use the allocator before the first
/// measurement.
///
/// The threads count as a crowd: the caller must be in a private PID namespace, and hold the
/// [`CrowdLock`](crate::CrowdLock).
pub fn growth_in_crowd(count: usize, work: impl Fn() + Sync) -> usize {
    assert!(count <= MAX_TASKS as usize);
    let shared = Shared {
        work: &work,
        barrier: Barrier::new(count + 1),
    };
    let threads: Vec<_> = (0..count).map(|_| start(&shared)).collect();
    shared.barrier.wait();
    let before = resident_bytes();
    shared.barrier.wait();
    shared.barrier.wait();
    let after = resident_bytes();
    shared.barrier.wait();
    for thread in threads {
        // SAFETY: each thread is joinable, and joined once.
        unsafe { libc::pthread_join(thread, ptr::null_mut()) };
    }
    after.saturating_sub(before)
}

fn start(shared: &Shared) -> libc::pthread_t {
    // SAFETY: the attributes are initialised before use. The caller joins the thread before `shared` is
    // dropped, or else the process exits.
    unsafe {
        let (mut thread, mut attributes) = (mem::zeroed(), mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, 128 << 10);
        let error = libc::pthread_create(
            &mut thread,
            &attributes,
            thread_main,
            ptr::from_ref(shared).cast_mut().cast(),
        );
        if error != 0 {
            eprintln!(
                "cannot start a thread: {}",
                io::Error::from_raw_os_error(error)
            );
            process::exit(1);
        }
        libc::pthread_attr_destroy(&mut attributes);
        thread
    }
}

extern "C" fn thread_main(shared: *mut c_void) -> *mut c_void {
    #[inline(never)]
    fn touch_stack() {
        std::hint::black_box(&mut [0u8; 12 << 10]);
    }
    // SAFETY: `start` passed a pointer to a `Shared` that outlives this thread.
    let shared = unsafe { &*shared.cast::<Shared>() };
    touch_stack();
    shared.barrier.wait();
    shared.barrier.wait();
    (shared.work)();
    shared.barrier.wait();
    shared.barrier.wait();
    ptr::null_mut()
}
