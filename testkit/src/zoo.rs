//! Odd processes that hold still, so that two viewers can be expected to agree about them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{MountFlags, mount};

use crate::Namespace;

/// The uid and gid of `visitor`, an ordinary user who owns a few of the exhibits.
pub const VISITOR: u32 = 4100;

const PASSWD: &str = "\
root:x:0:0::/:/bin/sh
visitor:x:4100:4100::/:/bin/sh
a-twenty-letter-name:x:4101:4101::/:/bin/sh
eightchr:x:4102:4102::/:/bin/sh
ninechars:x:4103:4103::/:/bin/sh
jürgen:x:4104:4104::/:/bin/sh
";

const GROUP: &str = "\
root:x:0:
visitors:x:4100:
a-twenty-letter-gang:x:4101:
octet:x:4102:
ninefolks:x:4103:
grüppe:x:4104:
";

/// The exhibits of `c/zoo.c`, which live until their namespace ends.
///
/// The namespace also gets its own users, groups and `/dev/pts`, so names are the same on every
/// machine. An exhibit's tasks take consecutive PIDs after its first.
pub struct Zoo {
    pids: BTreeMap<String, u32>,
}

impl Zoo {
    /// Opens every exhibit. Two of them burn a second of CPU time each.
    pub fn open(namespace: &Namespace) -> io::Result<Zoo> {
        Zoo::with(namespace, &[])
    }

    /// Opens the named exhibits only.
    pub fn with(namespace: &Namespace, exhibits: &[&str]) -> io::Result<Zoo> {
        pin_libraries(namespace)?;
        namespace.cover("/etc/passwd", PASSWD)?;
        namespace.cover("/etc/group", GROUP)?;
        let options = c"newinstance,ptmxmode=666";
        mount("devpts", "/dev/pts", "devpts", MountFlags::empty(), options)?;

        let mut keeper = namespace.actor("zoo").args(exhibits).spawn()?;
        let mut report = String::new();
        let mut output = keeper.stdout.take().expect("piped by `actor`");
        output.read_to_string(&mut report)?;
        let pids: BTreeMap<String, u32> = report
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter_map(|(name, pid)| Some((name.to_owned(), pid.parse().ok()?)))
            .collect();
        settle(namespace)?;
        if keeper.try_wait()?.is_some() {
            return Err(io::Error::other("an exhibit failed to open"));
        }
        Ok(Zoo { pids })
    }

    /// The first process of an exhibit.
    ///
    /// # Panics
    /// If it is not open.
    pub fn pid(&self, exhibit: &str) -> u32 {
        let pid = self.pids.get(exhibit);
        *pid.unwrap_or_else(|| panic!("no exhibit named {exhibit} is open"))
    }
}

/// A host that reclaims idle pages would shrink the exhibits between two looks. They share the caller's C library, and
/// pages that anyone has locked stay mapped for all. Past `RLIMIT_MEMLOCK`, nothing is locked.
fn pin_libraries(namespace: &Namespace) -> io::Result<()> {
    let maps = openat(
        &namespace.outer_proc,
        "self/maps",
        OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let maps = io::read_to_string(File::from(maps))?;
    let ranges = maps
        .lines()
        .filter(|line| line.contains(".so"))
        .filter_map(|line| {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            usize::from_str_radix(start, 16)
                .ok()
                .zip(usize::from_str_radix(end, 16).ok())
        });
    for (start, end) in ranges {
        // SAFETY: locking changes no byte.
        unsafe { libc::mlock(start as *const _, end - start) };
    }
    Ok(())
}

/// Waits until no task but the caller is runnable.
pub fn settle(namespace: &Namespace) -> io::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    let own_pid = std::fs::read_link("/proc/self").unwrap_or_default();
    let is_running = |task: &crate::Task| {
        task.pid.to_string() != own_pid.to_string_lossy() && task.state() == Some('R')
    };
    // One quiet pass could miss a task woken by one that it had yet to visit.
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
