//! The state that a process's threads share, and what happens to it at `fork` and at exit.

use std::cell::UnsafeCell;
use std::ffi::c_long;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use rustix::mm::{self, Advice};
use rustix::thread::futex::{self, Flags, Timespec};
use throng_sysv::{Attachments, ChildSlot, Member, Namespace, OpenError, ThreadGroup};

use crate::arguments::Errno;
use crate::lock::Lock;
use crate::start;
use crate::thread::Thread;

/// State in pages marked `MADV_WIPEONFORK`. They are marked when the namespace is opened. From then
/// on the kernel zeroes them in every child that gets its own copy of memory, even one from a raw
/// `clone` that runs no `pthread_atfork` handler.
#[repr(C)]
struct WipeOnFork {
    /// 0 until the process joins the namespace, and again after `throng_process_exit`. The high
    /// half is [`Process::generation`], which distinguishes this process from its ancestors. The
    /// low half counts changes of credentials.
    epoch: AtomicU64,
    /// *The process's lock*, which guards `PROCESS` and `ATTACHMENTS`. It is never held while the
    /// program's own code runs.
    lock: Lock,
    /// How many threads are in `fork`.
    forks: AtomicU32,
}

/// How long [`Process::with`] waits for a `fork` in another thread to finish. Without the wait, the
/// child could inherit a half-finished join or attach. The wait is bounded, because the fork may
/// need a lock that the caller holds, such as `malloc`'s if the caller is a signal handler.
const MAX_FORK_WAIT: Duration = Duration::from_millis(10);

/// The largest page size. A range of this size and alignment is whole pages on any machine, as
/// `madvise` requires.
const WIPE_ON_FORK_BYTES: usize = 1 << 16;

/// A static that may be accessed only under [`WipeOnFork::lock`]. It is like a `Mutex` whose lock
/// is kept elsewhere, so that `fork` can reset the lock and keep the data.
struct Guarded<T>(UnsafeCell<T>);

// SAFETY: the contents are reached only through a raw pointer, whose users hold the lock. So one
// thread at a time has them, which is sound if they can be sent between threads.
unsafe impl<T: Send> Sync for Guarded<T> {}

/// The memory for [`WipeOnFork`]. It is twice `WIPE_ON_FORK_BYTES`, so that it contains an aligned
/// range of that size.
static WIPE_ON_FORK_AREA: [AtomicU8; 2 * WIPE_ON_FORK_BYTES] = [const { AtomicU8::new(0) }; _];
static PROCESS: Guarded<Process> = Guarded(UnsafeCell::new(Process {
    namespace: None,
    thread_group: None,
    spare_members: Vec::new(),
    generation: 0,
}));
/// The mappings of segments in this process.
static ATTACHMENTS: Guarded<Attachments> = Guarded(UnsafeCell::new(Attachments::new()));
/// Whether `ATTACHMENTS` may have an entry. If not, `munmap` and its relatives need not take the
/// process's lock, and `fork` need not reserve a slot for the child.
static HAS_ATTACHMENTS: AtomicBool = AtomicBool::new(false);
/// A sequence count, incremented before and after each change to `ATTACHMENTS`. So it is odd during
/// a change.
static ATTACHMENTS_VERSION: AtomicU32 = AtomicU32::new(0);
/// The PID of the process that joined. It distinguishes a child of `vfork`, which shares this
/// memory, from its parent.
static PID: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
fn wipe_on_fork() -> &'static WipeOnFork {
    let start = WIPE_ON_FORK_AREA
        .as_ptr()
        .map_addr(|address| (address + WIPE_ON_FORK_BYTES - 1) & !(WIPE_ON_FORK_BYTES - 1));
    // SAFETY: the address is aligned and lies within the area. The area starts as zeros, which are
    // a valid `WipeOnFork`, and is accessed only through its atomics.
    unsafe { &*start.cast() }
}

/// The current [epoch](WipeOnFork::epoch).
#[inline(always)]
pub fn epoch() -> u64 {
    wipe_on_fork().epoch.load(Acquire)
}

/// Whether an epoch was read in this process, and not in an ancestor before a fork.
pub fn is_of_this_process(earlier_epoch: u64) -> bool {
    earlier_epoch >> 32 == epoch() >> 32
}

/// A slot that a parent reserves before `fork`, so that the mappings which the child inherits count
/// in `shm_nattch` from the start. The number is `ATTACHMENTS_VERSION` at the time of the
/// reservation.
pub struct ForkReservation(ChildSlot<'static>, u32);

/// What the threads of this process share. It is unrelated to `throng_sysv::Process`. The child of
/// a `fork` inherits its parent's, and replaces all but the namespace when it joins.
pub struct Process {
    namespace: Option<&'static Namespace>,
    /// Where all this process's members record their undo entries and attachments.
    thread_group: Option<ThreadGroup>,
    /// The members of threads that have exited.
    spare_members: Vec<&'static mut Member<'static>>,
    /// How many times this process and its ancestors have joined. It is the epoch's high half.
    generation: u32,
}

impl Process {
    /// Runs `work` under the process's lock, after waiting briefly for any `fork` in another
    /// thread. A thread that is itself in `fork` does not wait, since `forks` counts that thread
    /// too.
    pub fn with<T>(thread: &Thread, work: impl FnOnce(&mut Self) -> T) -> T {
        let (WipeOnFork { lock, forks, .. }, mut since) = (wipe_on_fork(), None);
        lock.acquire();
        while let count @ 1.. = forks.load(Acquire)
            && !thread.is_forking()
            && since.get_or_insert_with(Instant::now).elapsed() < MAX_FORK_WAIT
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
        // SAFETY: the lock is held, so this is the only reference. The lock is not recursive, so
        // `work` cannot get a second.
        let result = work(unsafe { &mut *PROCESS.0.get() });
        lock.release();
        result
    }

    /// Returns a member for the calling thread, and whether it is new rather than an exited
    /// thread's. Members are never dropped, so each keeps its slot until the process exits or calls
    /// `exec`.
    ///
    /// `reservation` is the slot that the parent reserved, if this is the first call in the child
    /// of a `fork`.
    pub fn take_member(
        &mut self,
        reservation: Option<Box<ForkReservation>>,
    ) -> Result<(&'static mut Member<'static>, bool), Errno> {
        let namespace = self.namespace()?;
        // With an epoch of 0 this process has not joined, and any thread group is left from its
        // parent or from `throng_process_exit`.
        let member = match self.thread_group.filter(|_| epoch() != 0) {
            Some(thread_group) => match self.spare_members.pop() {
                Some(spare) => return Ok((spare, false)),
                None => namespace
                    .join_thread_group(thread_group)
                    .map_err(report_open_error)?,
            },
            None => {
                // A reservation is outdated if the parent's attachments changed after it was made
                // and before the fork.
                let (child_slot, outdated) = match reservation.map(|reservation| *reservation) {
                    Some(ForkReservation(child_slot, version))
                        if version == ATTACHMENTS_VERSION.load(Acquire) =>
                    {
                        (Some(child_slot), None)
                    }
                    other => (None, other),
                };
                let leader = namespace
                    .join_as_leader(child_slot, self.attachments())
                    .map_err(report_open_error);
                // Give up an outdated slot only after the new one counts the attachments, or a
                // segment that is marked for removal could be destroyed in between.
                outdated
                    .into_iter()
                    .for_each(|ForkReservation(child_slot, _)| child_slot.release_in_child());
                let leader = leader?;
                // Abandon the list of spare members without freeing it. After a fork they are the
                // parent's, and the list may have been copied in the middle of a change.
                std::mem::forget(std::mem::take(&mut self.spare_members));
                (self.thread_group, self.generation) =
                    (Some(leader.thread_group()), self.generation + 1);
                PID.store(std::process::id(), Relaxed);
                wipe_on_fork()
                    .epoch
                    .store(u64::from(self.generation) << 32, Release);
                leader
            }
        };
        Ok((Box::leak(Box::new(member)), true))
    }

    /// Keeps an exited thread's member for a later thread.
    pub fn return_member(&mut self, member: &'static mut Member<'static>) {
        if self.spare_members.try_reserve(1).is_ok() {
            self.spare_members.push(member);
        }
    }

    /// Runs `work` on the attachments. `ATTACHMENTS_VERSION` is odd meanwhile, so a child that is
    /// forked then knows that its copy is inconsistent.
    pub fn change_attachments<T>(&mut self, work: impl FnOnce(&mut Attachments) -> T) -> T {
        // SAFETY: only `with` gives out a `Process`, so the lock is held while `self` is borrowed.
        let attachments = unsafe { consistent_attachments() };
        ATTACHMENTS_VERSION.fetch_add(1, AcqRel);
        HAS_ATTACHMENTS.store(true, Release);
        let result = work(attachments);
        HAS_ATTACHMENTS.store(!attachments.is_empty(), Release);
        ATTACHMENTS_VERSION.fetch_add(1, AcqRel);
        result
    }

    fn attachments(&mut self) -> &mut Attachments {
        // SAFETY: only `with` gives out a `Process`, so the lock is held while `self` is borrowed.
        unsafe { consistent_attachments() }
    }

    /// Opens the namespace at the first call.
    fn namespace(&mut self) -> Result<&'static Namespace, Errno> {
        if let Some(namespace) = self.namespace {
            return Ok(namespace);
        }
        let Some(directory) = start::directory() else {
            warn_once(&format_args!(
                "{} does not name a directory (start the program with throng run)",
                crate::NAMESPACE_VARIABLE
            ));
            return Err(Errno(libc::ENOSYS));
        };
        let namespace = Box::leak(Box::new(
            Namespace::open_existing(directory).map_err(report_open_error)?,
        ));
        // SAFETY: the range holds only `WipeOnFork`, for which zeros are valid.
        let _ = unsafe {
            mm::madvise(
                std::ptr::from_ref(wipe_on_fork()).cast_mut().cast(),
                WIPE_ON_FORK_BYTES,
                Advice::LinuxWipeOnFork,
            )
        };
        Ok(*self.namespace.insert(namespace))
    }
}

/// The process's attachments. If a `fork` copied them in the middle of a change, they are replaced
/// with an empty list.
///
/// # Safety
/// The process's lock must be held while the result is used, and no other reference to the
/// attachments may exist.
unsafe fn consistent_attachments() -> &'static mut Attachments {
    // SAFETY: the caller guarantees exclusive access.
    unsafe {
        if ATTACHMENTS_VERSION.load(Acquire) % 2 == 1 {
            ATTACHMENTS.0.get().write(Attachments::new());
            ATTACHMENTS_VERSION.fetch_add(1, AcqRel);
        }
        &mut *ATTACHMENTS.0.get()
    }
}

/// Whether there are attachments and `test` holds for them. Unlike [`Process::with`], this does not
/// wait for forks: a memory allocator may call `munmap`, and so this function, while it holds a
/// lock that `fork` needs.
pub fn test_attachments(test: impl FnOnce(&Attachments) -> bool) -> bool {
    // SAFETY: the closure runs only under the lock, just below.
    let guarded = || test(unsafe { consistent_attachments() });
    HAS_ATTACHMENTS.load(Acquire) && wipe_on_fork().lock.hold(guarded)
}

/// Converts a failure to open or join the namespace into the closest errno that the call can give.
/// That errno cannot convey the cause, so the first failure is also printed.
fn report_open_error(error: OpenError) -> Errno {
    warn_once(&error);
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

/// Writes `cause` to standard error, unless a warning has already been written by this process, or
/// by its parent before the fork.
fn warn_once(cause: &dyn std::fmt::Display) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if !HAS_WARNED.swap(true, Relaxed) {
        let _ = rustix::io::write(
            rustix::stdio::stderr(),
            format!("throng: {cause}\n").as_bytes(),
        );
    }
}

/// Advances the epoch, so that each thread reads its credentials again at its next call.
#[unsafe(no_mangle)]
extern "C" fn throng_credentials_changed() {
    let _ = wipe_on_fork()
        .epoch
        .fetch_update(Release, Relaxed, |epoch| {
            (epoch != 0).then_some(epoch & !0xffff_ffff | u64::from((epoch as u32).wrapping_add(1)))
        });
}

/// An `id` of -1 changes nothing. It is how `throng-sysv` reads the current one.
#[unsafe(no_mangle)]
extern "C" fn throng_after_setfsgid(id: u32) {
    if id != u32::MAX {
        throng_sysv::note_setfsgid();
        throng_credentials_changed();
    }
}

/// Counts this thread in `forks`, and reserves a slot for the child if the child will inherit
/// attachments.
#[unsafe(no_mangle)]
extern "C" fn throng_before_fork(thread: &Thread) {
    Process::with(thread, |process| {
        wipe_on_fork().forks.fetch_add(1, AcqRel);
        thread.set_forking(true);
        if let Some(namespace) = process.namespace.filter(|_| HAS_ATTACHMENTS.load(Acquire)) {
            let child_slot = namespace
                .reserve_child_slot(process.attachments())
                .map_err(report_open_error);
            thread.reservation.set(child_slot.ok().map(|child_slot| {
                Box::new(ForkReservation(
                    child_slot,
                    ATTACHMENTS_VERSION.load(Acquire),
                ))
            }));
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn throng_after_fork_in_parent(thread: &Thread) {
    drop(thread.reservation.take());
    thread.set_forking(false);
    wipe_on_fork().forks.fetch_sub(1, AcqRel);
    // Wake the threads that wait in `Process::with` for this fork. Skip that system call in a
    // process that has not joined: any thread that waits there times out within 2 ms.
    if epoch() != 0 {
        let _ = futex::wake(&wipe_on_fork().forks, Flags::PRIVATE, i32::MAX as u32);
    }
}

#[unsafe(no_mangle)]
extern "C" fn throng_after_fork_in_child(thread: &Thread) {
    thread.set_forking(false);
    // If `forks` still counts this fork, the kernel has not wiped the page, as when the parent
    // never opened the namespace. Then reset it here. Otherwise leave it alone: since the wipe,
    // another `pthread_atfork` handler may have made a System V call, and so joined.
    if wipe_on_fork().forks.swap(0, AcqRel) != 0 {
        wipe_on_fork().epoch.store(0, Release);
        wipe_on_fork().lock.release();
    }
    // Join now, to take over the slot in which the inherited attachments are counted.
    if HAS_ATTACHMENTS.load(Acquire) {
        let _ = thread.refresh();
    }
    thread
        .reservation
        .take()
        .into_iter()
        .for_each(|reservation| reservation.0.release_in_child());
}

/// Whether this process has joined the namespace. It is false in a child of `vfork` if only the
/// parent has.
#[unsafe(no_mangle)]
extern "C" fn throng_has_joined() -> bool {
    epoch() != 0 && PID.load(Relaxed) == std::process::id()
}

/// Applies the process's undo entries and drops its attachments. `c/process.c` calls this as a
/// single-threaded process exits. If the process makes another System V call before it ends, it
/// joins again.
#[unsafe(no_mangle)]
extern "C" fn throng_process_exit(thread: &Thread) -> c_long {
    thread.call(|member| {
        member.close_group_accounts();
        wipe_on_fork().epoch.store(0, Release);
        Ok(0)
    })
}
