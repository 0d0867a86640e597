//! A private PID and mount namespace, whose processes are killed when the thread that created it exits.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::{panic, thread};

use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_change, mount_remount,
};
use rustix::process::{Signal, getegid, geteuid, set_parent_process_death_signal};

use crate::testproc;

/// The scratch directory. It stays empty on the host, because each namespace mounts its own tmpfs here.
const SCRATCH: &str = "/tmp/throng-private";

/// A private PID and mount namespace. While a thread has this value, its mounts are private, its
/// children start in the PID namespace, and its `/proc` shows that namespace. Plain [`Command`]s and
/// file operations need no further set-up.
pub struct Namespace {
    /// The `/proc` that the namespace's own was mounted over. It shows the parent PID namespace.
    pub(crate) outer_proc: File,
    /// Makes the type `!Send`, because `unshare` moves only the calling thread into a namespace.
    thread_bound: PhantomData<*const ()>,
}

impl Namespace {
    /// Runs `body` on a thread whose children live in a new namespace, then kills them all.
    ///
    /// The thread itself has no PID there, so it never shows in `/proc`, and `/proc/self` does not
    /// resolve for it. After `unshare(CLONE_NEWPID)` Linux lets it start processes but not threads.
    ///
    /// # Panics
    /// Unless [`Need::Root`](crate::Need::Root) is met.
    pub fn run<T: Send>(body: impl FnOnce(&Namespace) -> T + Send) -> T {
        let name = thread::current().name().unwrap_or("namespace").to_owned();
        thread::scope(|scope| {
            let inside = thread::Builder::new().name(name).spawn_scoped(scope, || {
                unshare(libc::CLONE_NEWNS | libc::CLONE_NEWPID).expect("create a namespace");
                let namespace = Namespace::set_up().expect("set up the namespace");
                let _init = Init::start(&namespace).expect("start the namespace's PID 1");
                body(&namespace)
            });
            let outcome = inside.expect("start a thread").join();
            outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }

    /// Forks, and returns in the child, which is PID 1 of a new namespace.
    /// The original process waits, and exits with the child's status. An ordinary user gets a user
    /// namespace too, and keeps their uid in it.
    ///
    /// The process must have only one thread, so a test cannot call this. Use [`Namespace::run`] there.
    pub fn enter() -> io::Result<Namespace> {
        if fs::read_dir("/proc/self/task")?.count() != 1 {
            return Err(io::Error::other(
                "enter a namespace before any thread starts",
            ));
        }
        if !geteuid().is_root() {
            enter_user_namespace()?;
        }
        unshare(libc::CLONE_NEWNS | libc::CLONE_NEWPID)?;
        let namespace = Namespace::set_up()?;
        io::stdout().flush()?;
        // SAFETY: the process has one thread, so the child inherits no held lock.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            child => exit_with_status_of(child),
        }
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("proc", "/proc", "proc", flags, None)?;
        Ok(namespace)
    }

    /// A directory that every user can read, and that is removed with the namespace.
    pub fn scratch(&self) -> &'static Path {
        Path::new(SCRATCH)
    }

    /// Copies `program` to `name` under [`scratch`](Self::scratch), where any user can run it.
    pub fn install(&self, program: impl AsRef<Path>, name: &str) -> io::Result<PathBuf> {
        // The program is copied in pieces, not read whole. malloc could keep so large a buffer, which
        // would then count toward the peak resident size of every child that a benchmark forks.
        self.install_from(File::open(program)?, name)
    }

    /// Bind-mounts a file that holds `contents` over `path`, in this namespace only.
    pub fn cover(&self, path: &str, contents: &str) -> io::Result<()> {
        let cover = self.scratch().join(path.replace('/', "-"));
        fs::write(&cover, contents)?;
        fs::set_permissions(&cover, Permissions::from_mode(0o644))?;
        Ok(mount_bind(cover, path)?)
    }

    /// Changes the options of this namespace's `/proc`, such as `hidepid`.
    pub fn remount_proc(&self, options: &str) -> io::Result<()> {
        Ok(mount_remount("/proc", MountFlags::empty(), options)?)
    }

    /// Makes this namespace's `/proc` appear at a new directory too.
    pub fn bind_proc(&self, directory: &Path) -> io::Result<()> {
        fs::create_dir(directory)?;
        Ok(mount_bind("/proc", directory)?)
    }

    /// Gives `pid`, if it is free, to the next task that starts in the namespace.
    pub fn set_next_pid(&self, pid: u32) -> io::Result<()> {
        let status = self.testproc("next-pid").arg(pid.to_string()).status()?;
        match status.success() {
            true => Ok(()),
            false => Err(io::Error::other("cannot choose the next PID")),
        }
    }

    /// The command that runs the namespace's copy of `testproc` in this mode.
    pub(crate) fn testproc(&self, mode: &str) -> Command {
        testproc::command(&self.scratch().join("testproc"), mode)
    }

    /// As [`testproc`](Self::testproc), with the statically linked program.
    pub(crate) fn static_testproc(&self, mode: &str) -> io::Result<Command> {
        const NAME: &str = "static-testproc";
        if testproc::STATIC_PROGRAM.is_empty() {
            let cause = "the C compiler could not link statically (install glibc's libc.a)";
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        let path = self.scratch().join(NAME);
        if !path.exists() {
            self.install_from(testproc::STATIC_PROGRAM, NAME)?;
        }
        Ok(testproc::command(&path, mode))
    }

    fn install_from(&self, mut program: impl Read, name: &str) -> io::Result<PathBuf> {
        let path = self.scratch().join(name);
        let mut file = File::create(&path)?;
        io::copy(&mut program, &mut file)?;
        file.set_permissions(Permissions::from_mode(0o755))?;
        // A child that another thread forked just now shares this descriptor until it execs, and
        // running the program meanwhile fails with ETXTBSY. An flock is released only when the last
        // copy of its descriptor is closed. So lock the file, close it, and wait to lock it again.
        file.lock()?;
        drop(file);
        File::open(&path)?.lock_shared()?;
        Ok(path)
    }

    /// Makes the new mount namespace private, and creates the scratch directory with `testproc` in it.
    fn set_up() -> io::Result<Namespace> {
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount_change("/", private)?;
        match fs::create_dir(SCRATCH) {
            Ok(()) => fs::set_permissions(SCRATCH, Permissions::from_mode(0o755))?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        mount("tmpfs", SCRATCH, "tmpfs", MountFlags::empty(), c"mode=755")?;
        let namespace = Namespace {
            outer_proc: File::open("/proc")?,
            thread_bound: PhantomData,
        };
        namespace.install_from(testproc::PROGRAM, "testproc")?;
        Ok(namespace)
    }
}

/// PID 1 for [`Namespace::run`]. When it dies, the kernel kills the rest of the namespace.
struct Init(Child);

impl Init {
    fn start(namespace: &Namespace) -> io::Result<Init> {
        let mut init = Init(namespace.testproc("init").stdin(Stdio::piped()).spawn()?);
        testproc::read_number(&mut init.0)?;
        Ok(init)
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        let _ = self.0.kill();
        // PID 1 cannot finish exiting until this thread has reaped its other children.
        let own_children = libc::__WALL | libc::__WNOTHREAD;
        // SAFETY: a null status pointer is allowed.
        while unsafe { libc::waitpid(-1, std::ptr::null_mut(), own_children) } > 0 {}
    }
}

pub(crate) fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: takes no pointers, and no caller unshares the descriptor table.
    match unsafe { libc::unshare(flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Enters a new user namespace, in which the caller keeps its uid and gid.
fn enter_user_namespace() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    unshare(libc::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

/// Waits for `child`, and exits with its exit code, or with 128 plus the signal that killed it.
fn exit_with_status_of(child: libc::pid_t) -> ! {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    if unsafe { libc::waitpid(child, &mut status, 0) } != child {
        process::exit(1);
    }
    if libc::WIFEXITED(status) {
        process::exit(libc::WEXITSTATUS(status));
    }
    process::exit(128 + libc::WTERMSIG(status))
}
