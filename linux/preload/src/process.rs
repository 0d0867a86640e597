//! What a process's threads share, and what becomes of it at a fork and at exit.

use std::cell::UnsafeCell;
use std::ffi::c_long;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use rustix::mm::{self, Advice};
use throng_sysv::{Attachments, Heir, Household, Member, Namespace, OpenError};

use crate::arguments::Errno;
use crate::lock::Lock;
use crate::start;
use crate::thread::Thread;

/// What the kernel clears in a child, even one that libc does not know of.
#[repr(C)]
struct Wiped {
    /// 0 until the process joins. Its high half tells this process from its ancestors, and its low half
    /// counts changes of credentials.
    epoch: AtomicU64,
    /// Guards `PROCESS`, and keeps forks off.
    lock: Lock,
    /// Either lock lets `ATTACHMENTS` be read. This one is not held across a fork, when an allocator may
    /// be waiting for a thread that is in `munmap`.
    attachments_lock: Lock,
}

/// No page is larger.
const WIPED_BYTES: usize = 1 << 16;

struct Guarded<T>(UnsafeCell<T>);

// SAFETY: each says what guards it.
unsafe impl<T> Sync for Guarded<T> {}

static ROOM_FOR_WIPED: Guarded<[u8; 2 * WIPED_BYTES]> = Guarded(UnsafeCell::new([0; _]));
static PROCESS: Guarded<Process> = Guarded(UnsafeCell::new(Process {
    namespace: None,
    household: None,
    spare_members: Vec::new(),
    generation: 0,
    is_wiped_by_fork: false,
}));
static ATTACHMENTS: Guarded<Attachments> = Guarded(UnsafeCell::new(Attachments::new()));
static HAS_ATTACHMENTS: AtomicBool = AtomicBool::new(false);
/// Of the process that joined. A child of `vfork` shares everything else.
static PID: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
fn wiped() -> &'static Wiped {
    let start = ROOM_FOR_WIPED
        .0
        .get()
        .map_addr(|address| (address + WIPED_BYTES - 1) & !(WIPED_BYTES - 1));
    // SAFETY: it lies within the room, is aligned, and is made of atomics that start as zeros.
    unsafe { &*start.cast() }
}

#[inline(always)]
pub fn epoch() -> u64 {
    wiped().epoch.load(Acquire)
}

pub fn is_of_this_process(earlier_epoch: u64) -> bool {
    earlier_epoch >> 32 == epoch() >> 32
}

pub struct Process {
    namespace: Option<&'static Namespace>,
    household: Option<Household>,
    spare_members: Vec<NonNull<Member<'static>>>,
    generation: u32,
    is_wiped_by_fork: bool,
}

impl Process {
    pub fn with<T>(thread: &Thread, work: impl FnOnce(&mut Self) -> T) -> T {
        // SAFETY: the lock is held. `work` never comes here again.
        let guarded = || work(unsafe { &mut *PROCESS.0.get() });
        if thread.is_forking() {
            guarded()
        } else {
            wiped().lock.hold(guarded)
        }
    }

    /// Says too whether it has just joined. Members are never dropped, so each keeps its seat.
    pub fn take_member(
        &mut self,
        heir: Option<Box<Heir<'static>>>,
    ) -> Result<(NonNull<Member<'static>>, bool), Errno> {
        let namespace = self.namespace()?;
        let member = match self.household.filter(|_| epoch() != 0) {
            Some(household) => match self.spare_members.pop() {
                Some(spare) => return Ok((spare, false)),
                None => namespace.join_household(household).map_err(complain)?,
            },
            None => {
                let founder = namespace
                    .found(heir.map(|heir| *heir), self.attachments())
                    .map_err(complain)?;
                self.spare_members.clear();
                (self.household, self.generation) =
                    (Some(founder.household()), self.generation + 1);
                PID.store(std::process::id(), Relaxed);
                wiped()
                    .epoch
                    .store(u64::from(self.generation) << 32, Release);
                founder
            }
        };
        Ok((Box::leak(Box::new(member)).into(), true))
    }

    pub fn give_back(&mut self, member: NonNull<Member<'static>>) {
        if self.spare_members.try_reserve(1).is_ok() {
            self.spare_members.push(member);
        }
    }

    pub fn change_attachments<T>(&mut self, work: impl FnOnce(&mut Attachments) -> T) -> T {
        wiped().attachments_lock.hold(|| {
            // SAFETY: both locks are held.
            let attachments = unsafe { &mut *ATTACHMENTS.0.get() };
            HAS_ATTACHMENTS.store(true, Release);
            let result = work(attachments);
            HAS_ATTACHMENTS.store(attachments.ranges().next().is_some(), Release);
            result
        })
    }

    fn attachments(&self) -> &Attachments {
        // SAFETY: the process's lock is held while `self` is borrowed.
        unsafe { &*ATTACHMENTS.0.get() }
    }

    fn namespace(&mut self) -> Result<&'static Namespace, Errno> {
        if let Some(namespace) = self.namespace {
            return Ok(namespace);
        }
        let Some(directory) = start::directory() else {
            say_once(&format_args!(
                "{} does not name a directory (start the program with throng run)",
                crate::NAMESPACE_VARIABLE
            ));
            return Err(Errno(libc::ENOSYS));
        };
        let namespace = Box::leak(Box::new(
            Namespace::open_existing(directory).map_err(complain)?,
        ));
        // SAFETY: only `Wiped` is there, and zeros are its start.
        self.is_wiped_by_fork = unsafe {
            mm::madvise(
                std::ptr::from_ref(wiped()).cast_mut().cast(),
                WIPED_BYTES,
                Advice::LinuxWipeOnFork,
            )
        }
        .is_ok();
        Ok(*self.namespace.insert(namespace))
    }
}

/// Whether `test` holds for the attachments, if there are any.
pub fn attachments_are(test: impl FnOnce(&Attachments) -> bool) -> bool {
    // SAFETY: the lock is held.
    HAS_ATTACHMENTS.load(Acquire)
        && wiped()
            .attachments_lock
            .hold(|| test(unsafe { &*ATTACHMENTS.0.get() }))
}

/// No errno of a System V call can say why the namespace is out of reach.
fn complain(error: OpenError) -> Errno {
    say_once(&error);
    Errno(match error {
        OpenError::Io(_, cause) => match cause.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => libc::EACCES,
            Some(libc::ENOMEM | libc::ENOSPC | libc::EFBIG | libc::EMFILE | libc::ENFILE) => {
                libc::ENOMEM
            }
            _ => libc::ENOSYS,
        },
        OpenError::Full(_) => libc::ENOMEM,
        _ => libc::ENOSYS,
    })
}

fn say_once(cause: &dyn std::fmt::Display) {
    static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
    if !HAS_SPOKEN.swap(true, Relaxed) {
        let _ = rustix::io::write(
            rustix::stdio::stderr(),
            format!("throng: {cause}\n").as_bytes(),
        );
    }
}

#[unsafe(no_mangle)]
extern "C" fn throng_credentials_changed() {
    let _ = wiped().epoch.fetch_update(Release, Relaxed, |epoch| {
        (epoch != 0).then_some(epoch & !0xffff_ffff | u64::from((epoch as u32).wrapping_add(1)))
    });
}

#[unsafe(no_mangle)]
extern "C" fn throng_before_fork(thread: &Thread) {
    wiped().lock.acquire();
    Process::with(thread, |process| {
        if let Some(namespace) = process.namespace.filter(|_| HAS_ATTACHMENTS.load(Acquire)) {
            thread.heir.set(
                namespace
                    .prepare_heir(process.attachments())
                    .map_err(complain)
                    .ok()
                    .map(Box::new),
            );
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn throng_after_fork_in_parent(thread: &Thread) {
    drop(thread.heir.take());
    wiped().lock.release();
}

#[unsafe(no_mangle)]
extern "C" fn throng_after_fork_in_child(thread: &Thread) {
    if !Process::with(thread, |process| process.is_wiped_by_fork) {
        wiped().epoch.store(0, Release);
        wiped().lock.release();
        wiped().attachments_lock.release();
    }
    if HAS_ATTACHMENTS.load(Acquire) {
        let _ = thread.renew();
    }
}

#[unsafe(no_mangle)]
extern "C" fn throng_has_joined() -> bool {
    epoch() != 0 && PID.load(Relaxed) == std::process::id()
}

/// If the process makes another call after all, it joins again.
#[unsafe(no_mangle)]
extern "C" fn throng_process_ends(thread: &Thread) -> c_long {
    thread.call(|member| {
        member.dissolve_household();
        wiped().epoch.store(0, Release);
        Ok(0)
    })
}
