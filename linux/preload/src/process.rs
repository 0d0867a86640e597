//! What a process's threads share, and what becomes of it at a fork and at exit.

use std::cell::UnsafeCell;
use std::ffi::c_long;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use std::time::{Duration, Instant};

use rustix::mm::{self, Advice};
use rustix::thread::futex::{self, Flags, Timespec};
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
    /// Guards `PROCESS` and `ATTACHMENTS`. It is never held while code that is not ours runs.
    lock: Lock,
    /// How many threads are in `fork`.
    forks: AtomicU32,
}

/// A join or an attach waits for a fork to end, or the child could inherit half of it. But the fork may be
/// waiting for a lock that the caller holds, such as `malloc`'s under a signal handler.
const MOST_WAIT_FOR_FORK: Duration = Duration::from_millis(10);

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
}));
static ATTACHMENTS: Guarded<Attachments> = Guarded(UnsafeCell::new(Attachments::new()));
static HAS_ATTACHMENTS: AtomicBool = AtomicBool::new(false);
/// Odd while the attachments are being changed.
static VERSION: AtomicU32 = AtomicU32::new(0);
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

/// A seat for a child, and the version of the attachments that it counts.
pub struct Bequest(Heir<'static>, u32);

pub struct Process {
    namespace: Option<&'static Namespace>,
    household: Option<Household>,
    spare_members: Vec<NonNull<Member<'static>>>,
    generation: u32,
}

impl Process {
    pub fn with<T>(thread: &Thread, work: impl FnOnce(&mut Self) -> T) -> T {
        let (Wiped { lock, forks, .. }, mut since) = (wiped(), None);
        lock.acquire();
        while let count @ 1.. = forks.load(Acquire)
            && !thread.is_forking()
            && since.get_or_insert_with(Instant::now).elapsed() < MOST_WAIT_FOR_FORK
        {
            lock.release();
            let _ = futex::wait(
                forks,
                Flags::PRIVATE,
                count,
                Some(&Timespec {
                    tv_sec: 0,
                    tv_nsec: 2_000_000,
                }),
            );
            lock.acquire();
        }
        // SAFETY: the lock is held. `work` never comes here again.
        let result = work(unsafe { &mut *PROCESS.0.get() });
        lock.release();
        result
    }

    /// Says too whether it has just joined. Members are never dropped, so each keeps its seat.
    pub fn take_member(
        &mut self,
        bequest: Option<Box<Bequest>>,
    ) -> Result<(NonNull<Member<'static>>, bool), Errno> {
        let namespace = self.namespace()?;
        let member = match self.household.filter(|_| epoch() != 0) {
            Some(household) => match self.spare_members.pop() {
                Some(spare) => return Ok((spare, false)),
                None => namespace.join_household(household).map_err(complain)?,
            },
            None => {
                let (heir, outdated) = match bequest.map(|bequest| *bequest) {
                    Some(Bequest(heir, version)) if version == VERSION.load(Acquire) => {
                        (Some(heir), None)
                    }
                    other => (None, other),
                };
                let founder = namespace.found(heir, self.attachments()).map_err(complain);
                outdated
                    .into_iter()
                    .for_each(|Bequest(heir, _)| heir.renounce());
                let founder = founder?;
                // A fork may have caught it half changed.
                std::mem::forget(std::mem::take(&mut self.spare_members));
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
        // SAFETY: the lock is held while `self` is borrowed.
        let attachments = unsafe { whole_attachments() };
        VERSION.fetch_add(1, AcqRel);
        HAS_ATTACHMENTS.store(true, Release);
        let result = work(attachments);
        HAS_ATTACHMENTS.store(attachments.ranges().next().is_some(), Release);
        VERSION.fetch_add(1, AcqRel);
        result
    }

    fn attachments(&mut self) -> &Attachments {
        // SAFETY: the lock is held while `self` is borrowed.
        unsafe { whole_attachments() }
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
        let _ = unsafe {
            mm::madvise(
                std::ptr::from_ref(wiped()).cast_mut().cast(),
                WIPED_BYTES,
                Advice::LinuxWipeOnFork,
            )
        };
        Ok(*self.namespace.insert(namespace))
    }
}

/// Those that a fork caught half changed are forgotten.
///
/// # Safety
/// The lock is held for as long as the result is used, and there is no other.
unsafe fn whole_attachments() -> &'static mut Attachments {
    // SAFETY: as the caller says.
    unsafe {
        if VERSION.load(Acquire) % 2 == 1 {
            ATTACHMENTS.0.get().write(Attachments::new());
            VERSION.fetch_add(1, AcqRel);
        }
        &mut *ATTACHMENTS.0.get()
    }
}

/// Whether `test` holds for the attachments, if there are any. An allocator may call it, so it waits for no fork.
pub fn attachments_are(test: impl FnOnce(&Attachments) -> bool) -> bool {
    // SAFETY: the lock is held.
    let guarded = || test(unsafe { whole_attachments() });
    HAS_ATTACHMENTS.load(Acquire) && wiped().lock.hold(guarded)
}

/// No errno of a System V call can say why the namespace is out of reach.
fn complain(error: OpenError) -> Errno {
    say_once(&error);
    Errno(match error {
        OpenError::Io(_, cause) => match cause.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => libc::EACCES,
            Some(
                libc::ENOMEM
                | libc::EAGAIN
                | libc::ENOSPC
                | libc::EFBIG
                | libc::EMFILE
                | libc::ENFILE,
            ) => libc::ENOMEM,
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
    Process::with(thread, |process| {
        wiped().forks.fetch_add(1, AcqRel);
        thread.set_forking(true);
        if let Some(namespace) = process.namespace.filter(|_| HAS_ATTACHMENTS.load(Acquire)) {
            let heir = namespace
                .prepare_heir(process.attachments())
                .map_err(complain);
            thread.bequest.set(
                heir.ok()
                    .map(|heir| Box::new(Bequest(heir, VERSION.load(Acquire)))),
            );
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn throng_after_fork_in_parent(thread: &Thread) {
    drop(thread.bequest.take());
    thread.set_forking(false);
    wiped().forks.fetch_sub(1, AcqRel);
    if epoch() != 0 {
        let _ = futex::wake(&wiped().forks, Flags::PRIVATE, i32::MAX as u32);
    }
}

#[unsafe(no_mangle)]
extern "C" fn throng_after_fork_in_child(thread: &Thread) {
    thread.set_forking(false);
    // If the kernel has wiped it, an earlier handler may have joined since.
    if wiped().forks.swap(0, AcqRel) != 0 {
        wiped().epoch.store(0, Release);
        wiped().lock.release();
    }
    if HAS_ATTACHMENTS.load(Acquire) {
        let _ = thread.renew();
    }
    thread
        .bequest
        .take()
        .into_iter()
        .for_each(|bequest| bequest.0.renounce());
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
