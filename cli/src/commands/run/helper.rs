//! The helper process, which lasts as long as any process of the run. It does what no call of theirs
//! can be relied on to do:
//!
//! - It frees a segment that was removed with `IPC_RMID`, once its last user has died.
//! - It writes the preload library's file again if that is deleted.
//! - It removes a private namespace that has outlived the program.
//! - It kills the program if `throng run` is killed: see [`Orphaned`].
//!
//! It has a session of its own, blocks signals, and keeps no inherited descriptor or directory.
//! Nothing waits for it to finish, so it may block on a namespace's lock. The run goes on without it.

use std::ffi::c_int;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use throng_preload::RunTag;
use throng_sysv::Namespace;

use super::library::Library;
use super::members::Members;
use super::private_namespace::PrivateNamespace;
use crate::launch;
use crate::launch::signals::{self, SavedSignals};

/// The time between rounds of work.
const INTERVAL: Duration = Duration::from_millis(400);
/// The first pause of a detached helper, which doubles up to [`INTERVAL`]. Nothing kills that helper
/// when a short program ends, so a loop of short runs would otherwise pile helpers up.
const FIRST_DETACHED_PAUSE: Duration = Duration::from_millis(10);
/// Makes `waitpid` accept a child that sends no `SIGCHLD`.
const ANY_CHILD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// What a helper needs to know of its run.
pub struct Run {
    pub library: Library,
    /// `None` if the hard limit leaves no room for a tag.
    pub tag: Option<RunTag>,
    /// `throng run`, which is the first process with the tag.
    launcher: Pid,
    /// The limit that the tag replaced. It may be the tag of an enclosing run.
    inherited_limit: Rlimit,
}

impl Run {
    /// Gives this process a new tag, which its children will inherit.
    pub fn begin(library: Library) -> Self {
        let inherited_limit = process::getrlimit(Resource::Locks);
        let tag = launch::temp_dir::random().map(|bits| RunTag::new(bits as u64));
        Self {
            library,
            tag: tag.ok().filter(|tag| tag.apply().is_ok()),
            launcher: process::getpid(),
            inherited_limit,
        }
    }

    /// The whole life of the helper.
    fn serve(
        &mut self,
        directory: &Path,
        private: Option<&PrivateNamespace>,
        mut pause: Duration,
    ) -> ! {
        let _ = process::setrlimit(Resource::Locks, self.inherited_limit);
        let _ = (process::setsid(), process::chdir("/"));
        launch::change_process_name(c"sysv helper");
        let kept = [self.library.descriptor()].into_iter();
        launch::close_all_but(kept.chain(private.map(PrivateNamespace::descriptor)));

        let launcher = self.launcher;
        let mut members = (self.tag).map(|tag| Members::new(tag, Some(launcher.as_raw_pid())));
        loop {
            std::thread::sleep(pause);
            pause = INTERVAL.min(pause * 2);
            let is_over = match members.as_mut().and_then(Members::any_alive) {
                Some(any) => !any && private.is_none_or(PrivateNamespace::remove_if_unlocked),
                None => {
                    process::test_kill_process(launcher) == Err(rustix::io::Errno::SRCH)
                        && private.is_none_or(PrivateNamespace::lock_out_users)
                }
            };
            if !is_over {
                self.library.restore();
            }
            free_removed_segments(directory);
            if is_over {
                // SAFETY: it takes only an integer. It runs none of the parent's exit handlers.
                unsafe { libc::_exit(0) };
            }
        }
    }

    /// Starts the helper of a run whose program will replace this process.
    pub fn start_detached_helper(&mut self, directory: &Path) {
        // The program should have no child that it did not start, for some wait for every child,
        // with `__WALL`. So the helper is orphaned, unless that would make it a child again.
        let adopts_orphans = self.launcher.is_init() || process::child_subreaper() != Ok(None);
        let saved_signals = SavedSignals::block_all();
        let child = fork_quietly(|| {
            if adopts_orphans {
                self.serve(directory, None, FIRST_DETACHED_PAUSE);
            }
            let _ = process::setsid();
            fork_quietly(|| self.serve(directory, None, FIRST_DETACHED_PAUSE));
        });
        saved_signals.restore();
        if let Some(child) = child.filter(|_| !adopts_orphans) {
            let _ = process::waitpid(Some(child), ANY_CHILD);
        }
    }

    /// Starts the helper of a run whose program will be this process's child. Every signal must be
    /// blocked.
    pub fn start_helper(&mut self, namespace: &PrivateNamespace) -> Option<Helper> {
        let orphaned = Orphaned::share(self.launcher)?;
        let pid = fork_quietly(|| {
            orphaned.watch();
            self.serve(namespace.directory(), Some(namespace), INTERVAL)
        });
        pid.map(Helper)
    }
}

/// The supervisor's handle to the helper. Dropping it leaves the helper running.
pub struct Helper(Pid);

impl Helper {
    pub fn kill_and_reap(self) {
        let _ = (
            process::kill_process(self.0, Signal::KILL),
            process::waitpid(Some(self.0), ANY_CHILD),
        );
    }
}

/// The helper joins the namespace only if there may be work, and leaves at once. So it usually
/// writes nothing there, and takes no lock.
fn free_removed_segments(directory: &Path) {
    if let Ok(namespace) = Namespace::open_existing(directory)
        && namespace.has_removed_segments()
        && let Ok(mut member) = namespace.join()
    {
        member.reap_removed_segments();
    }
}

/// Runs `body` in a child that sends no `SIGCHLD`, and that `wait` therefore overlooks. This process
/// must be single-threaded.
fn fork_quietly(body: impl FnOnce()) -> Option<Pid> {
    // SAFETY: with no flags and no stack, `clone` is `fork`. The only thread is this one, so the
    // child inherits no lock and may run any code. It leaves by `_exit`, which runs none of the
    // parent's destructors or exit handlers.
    unsafe {
        match libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) {
            0 => {
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
                libc::_exit(0)
            }
            pid => Pid::from_raw(pid.max(0) as _),
        }
    }
}

/// Kills the program when the supervisor dies. The program's own `PR_SET_PDEATHSIG` does that too,
/// but the kernel clears it when the program changes its user or group.
///
/// The helper does this in a signal handler, so that it works while the helper waits for a lock.
pub struct Orphaned {
    supervisor: Pid,
    /// The program's PID or 0, in memory shared by the supervisor and its children.
    program: &'static AtomicI32,
}

static ORPHANED: OnceLock<Orphaned> = OnceLock::new();

impl Orphaned {
    fn share(supervisor: Pid) -> Option<&'static Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused, aligned address. The page is zeros, and stays mapped.
        let program = unsafe {
            let page = mmap_anonymous(null_mut(), 4, protection, MapFlags::SHARED).ok()?;
            AtomicI32::from_ptr(page.cast())
        };
        Some(ORPHANED.get_or_init(|| Self {
            supervisor,
            program,
        }))
    }

    /// Says which process the helper is to kill, if any. It is async-signal-safe.
    pub fn set_program(pid: Option<Pid>) {
        if let Some(shared) = ORPHANED.get() {
            shared.program.store(Pid::as_raw(pid), SeqCst);
        }
    }

    /// Called by the helper.
    fn watch(&self) {
        extern "C" fn kill_if_orphaned(_signal: c_int) {
            if let Some(shared) = ORPHANED.get()
                && process::getppid() != Some(shared.supervisor)
                && let Some(program) = Pid::from_raw(shared.program.swap(0, SeqCst))
            {
                let _ = process::kill_process(program, Signal::KILL);
            }
        }
        // SAFETY: the handler uses only atomics and raw system calls. A zeroed `sigaction` is valid.
        unsafe {
            let action = libc::sigaction {
                sa_sigaction: kill_if_orphaned as extern "C" fn(c_int) as usize,
                sa_flags: libc::SA_RESTART,
                ..std::mem::zeroed()
            };
            libc::sigaction(libc::SIGUSR1, &action, null_mut());
        }
        signals::unblock(libc::SIGUSR1);
        let _ = process::set_parent_process_death_signal(Some(Signal::USR1));
        // The supervisor may have died already.
        kill_if_orphaned(0);
    }
}
