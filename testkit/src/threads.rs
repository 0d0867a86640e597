//! What an allocator keeps for a crowd of threads.

use std::ffi::c_void;
use std::sync::Barrier;
use std::{io, mem, process, ptr};

use crate::{MAX_TASKS, resident_bytes};

struct Plan<'a> {
    work: &'a (dyn Fn() + Sync),
    /// All meet here before the first reading, before the work, after it, and after the second reading.
    meeting: Barrier,
}

/// Starts `count` threads, lets them all run `work` at once, and returns how much resident memory that
/// added, while they still live. Their stacks are touched beforehand, and do not count. They are bare
/// C threads, since Rust's would each use the allocator before the first reading.
///
/// It is a crowd: the caller must be in a private PID namespace, under the [`CrowdLock`](crate::CrowdLock).
pub fn growth_in_crowd(count: usize, work: impl Fn() + Sync) -> usize {
    assert!(count <= MAX_TASKS as usize);
    let plan = Plan {
        work: &work,
        meeting: Barrier::new(count + 1),
    };
    let threads: Vec<_> = (0..count).map(|_| start(&plan)).collect();
    plan.meeting.wait();
    let before = resident_bytes();
    plan.meeting.wait();
    plan.meeting.wait();
    let after = resident_bytes();
    plan.meeting.wait();
    for thread in threads {
        // SAFETY: it is joinable, and joined once.
        unsafe { libc::pthread_join(thread, ptr::null_mut()) };
    }
    after.saturating_sub(before)
}

fn start(plan: &Plan) -> libc::pthread_t {
    // SAFETY: the attributes are initialised before use. The caller joins the thread before the plan
    // goes, or else the process ends.
    unsafe {
        let (mut thread, mut attributes) = (mem::zeroed(), mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, 128 << 10);
        let error = libc::pthread_create(
            &mut thread,
            &attributes,
            follow,
            ptr::from_ref(plan).cast_mut().cast(),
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

extern "C" fn follow(plan: *mut c_void) -> *mut c_void {
    #[inline(never)]
    fn touch_stack() {
        std::hint::black_box(&mut [0u8; 12 << 10]);
    }
    // SAFETY: `start` passed a plan that outlives this thread.
    let plan = unsafe { &*plan.cast::<Plan>() };
    touch_stack();
    plan.meeting.wait();
    plan.meeting.wait();
    (plan.work)();
    plan.meeting.wait();
    plan.meeting.wait();
    ptr::null_mut()
}
