//! Processes with unusual names, states and credentials. They do not change once started, so two
//! programs that list them can be expected to print the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Once;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{MountFlags, mount};

use crate::Namespace;

/// The uid and gid of `regular`, an unprivileged user who owns a few of the fixtures.
pub const USER_ID: u32 = 4100;

const PASSWD: &str = "\
root:x:0:0::/:/bin/sh
regular:x:4100:4100::/:/bin/sh
a-twenty-letter-name:x:4101:4101::/:/bin/sh
eightchr:x:4102:4102::/:/bin/sh
ninechars:x:4103:4103::/:/bin/sh
jürgen:x:4104:4104::/:/bin/sh
";

const GROUP: &str = "\
root:x:0:
regulars:x:4100:
a-twenty-letter-gang:x:4101:
octet:x:4102:
ninefolks:x:4103:
grüppe:x:4104:
";

/// The fixtures of `c/fixtures.c`, which live until their namespace ends.
///
/// A *fixture* is a named set of processes, such as `zombie`, in a state that a test needs. The
/// namespace also gets its own `/etc/passwd`, `/etc/group` and `/dev/pts`, so that user, group and
/// terminal names are the same on every machine.
///
/// A fixture's tasks take consecutive PIDs, starting from [`Fixtures::pid`]. The exception is
/// `wrapped`, whose IDs are out of order on purpose.
pub struct Fixtures {
    pids: BTreeMap<String, u32>,
}

impl Fixtures {
    /// Starts every fixture. Two of them use a second of CPU time each.
    pub fn start_all(namespace: &Namespace) -> io::Result<Fixtures> {
        Fixtures::start(namespace, &[])
    }

    /// Starts the named fixtures, or all of them if `names` is empty.
    pub fn start(namespace: &Namespace, names: &[&str]) -> io::Result<Fixtures> {
        mlock_files(namespace)?;
        namespace.cover("/etc/passwd", PASSWD)?;
        namespace.cover("/etc/group", GROUP)?;
        let options = c"newinstance,ptmxmode=666";
        mount("devpts", "/dev/pts", "devpts", MountFlags::empty(), options)?;

        let mut launcher = namespace.testproc("launcher").args(names).spawn()?;
        let mut report = String::new();
        let mut output = launcher.stdout.take().expect("piped by `testproc`");
        output.read_to_string(&mut report)?;
        let pids: BTreeMap<String, u32> = report
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter_map(|(name, pid)| Some((name.to_owned(), pid.parse().ok()?)))
            .collect();
        wait_until_idle(namespace)?;
        if launcher.try_wait()?.is_some() {
            return Err(io::Error::other("a fixture failed to start"));
        }
        Ok(Fixtures { pids })
    }

    /// The PID of a fixture's first process.
    ///
    /// # Panics
    /// If the fixture was not started.
    pub fn pid(&self, fixture: &str) -> u32 {
        let pid = self.pids.get(fixture);
        *pid.unwrap_or_else(|| panic!("no fixture named {fixture} was started"))
    }
}

/// Locks the fixtures' program and libraries in memory. Otherwise a host that reclaims idle pages could
/// change a fixture's RSS between two listings. The fixtures use the caller's C library, and a page that
/// any process has locked stays mapped in every process.
fn mlock_files(namespace: &Namespace) -> io::Result<()> {
    static LIBRARIES: Once = Once::new();
    LIBRARIES.call_once(|| {
        let maps = openat(
            &namespace.outer_proc,
            "self/maps",
            OFlags::CLOEXEC,
            Mode::empty(),
        );
        let maps =
            io::read_to_string(File::from(maps.expect("open our maps"))).expect("read our maps");
        let paths = maps.lines().filter_map(|line| line.get(line.find('/')?..));
        let libraries: BTreeSet<_> = paths.filter(|path| path.contains(".so")).collect();
        libraries
            .into_iter()
            .for_each(|path| _ = mlock_file(path.as_ref()));
    });
    mlock_file(&namespace.scratch().join("testproc"))
}

/// Maps a file for good, and locks it. Linux does not lock a large folio that lies partly outside a mapping or
/// spans two page tables. So this is one mapping of the whole file, with a length that gets it aligned to a
/// huge page. A failure, as at `RLIMIT_MEMLOCK`, is ignored.
fn mlock_file(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    let (length, flags) = (
        file.metadata()?.len().next_multiple_of(2 << 20) as usize,
        libc::MAP_SHARED | libc::MAP_LOCKED,
    );
    // SAFETY: the kernel chooses an unused address, and nothing uses the mapping.
    unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            length,
            libc::PROT_READ,
            flags,
            file.as_raw_fd(),
            0,
        )
    };
    Ok(())
}

/// Waits until no task in the namespace is runnable, other than the calling process's threads.
pub fn wait_until_idle(namespace: &Namespace) -> io::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    let own_pid = std::fs::read_link("/proc/self").unwrap_or_default();
    let is_running = |task: &crate::Task| {
        task.pid.to_string() != own_pid.to_string_lossy() && task.state() == Some('R')
    };
    // One pass over the tasks is not enough: a task that was seen asleep may be woken by another, which
    // then sleeps before the pass reaches it.
    let mut quiet_passes = 0;
    while quiet_passes < 2 {
        if Instant::now() > deadline {
            return Err(io::Error::other("a task is still running after a minute"));
        }
        let quiet = !namespace.tasks().iter().any(is_running);
        quiet_passes = if quiet { quiet_passes + 1 } else { 0 };
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
