//! What a test needs from the machine, checked without using the code under test.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use rustix::mount::{MountPropagationFlags, mount_change};

use crate::namespace::unshare;

/// Unless every [`Need`] is met, prints why the test is skipped and returns from it. Under `CI=true`
/// the test fails instead.
#[macro_export]
macro_rules! require {
    ($($need:expr),+ $(,)?) => {
        if !($($need.met_or_skip())&&+) {
            return;
        }
    };
}

/// Something that not every machine offers.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// Root in the initial user namespace, allowed to create namespaces and to mount.
    Root,
    /// Root on Linux 6.1 or later with BTF, where `bpf()` is not refused.
    Bpf,
    /// Root, with a `/dev/fuse` that opens.
    Fuse,
    /// The `ps` of procps-ng 4.0.2, whose output throng's is compared with.
    Procps,
    /// This version of procps-ng. See [`Procps::program`].
    ProcpsVersion(Procps),
    /// At least this release of Linux.
    Linux(u32, u32),
    /// A path that exists.
    File(&'static str),
    /// The last release's `throng` binary. See [`released_throng`].
    Released,
}

impl Need {
    /// Checks the need. The error says what the machine lacks.
    pub fn check(self) -> Result<(), String> {
        match self {
            Need::Root => root(),
            Need::Bpf => root().and_then(|()| bpf()),
            Need::Fuse => root().and_then(|()| {
                fs::File::options()
                    .read(true)
                    .write(true)
                    .open("/dev/fuse")
                    .map(drop)
                    .map_err(|error| format!("needs /dev/fuse: {error}"))
            }),
            Need::Procps => procps().map(drop),
            Need::ProcpsVersion(version) => version.check(),
            Need::Linux(major, minor) => linux(major, minor),
            Need::File(path) if Path::new(path).exists() => Ok(()),
            Need::File(path) => Err(format!("needs {path}")),
            Need::Released if released_throng().is_file() => Ok(()),
            Need::Released => {
                Err("needs THRONG_RELEASED, the path of the last release's binary".into())
            }
        }
    }

    /// Whether the need is met. If not, the skip is reported.
    ///
    /// # Panics
    /// If the need is not met and `CI=true`.
    pub fn met_or_skip(self) -> bool {
        self.check().inspect_err(|reason| skip(reason)).is_ok()
    }
}

/// Prints that the running test is skipped, in whole or in part, and why.
///
/// # Panics
/// Under `CI=true`, where nothing may be skipped.
pub fn skip(reason: &str) {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "cannot skip under CI=true: {reason}");
    let test = thread::current().name().unwrap_or("test").to_owned();
    // Rust's test harness hides the output of `eprintln!`, but not direct writes to standard error.
    let _ = io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes());
}

/// A version of procps-ng that throng can imitate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Procps {
    /// 4.0.2, which Debian 12 installs, and which throng imitates by default.
    V4_0_2,
    /// 4.0.4, from conda-forge. That build has no `pidwait`.
    V4_0_4,
    /// 4.0.6, from conda-forge.
    V4_0_6,
}

impl Procps {
    /// Every version, oldest first.
    pub const ALL: [Self; 3] = [Self::V4_0_2, Self::V4_0_4, Self::V4_0_6];

    /// The versions that this machine has, oldest first. It reports a skip for each of the others.
    pub fn installed() -> Vec<Self> {
        let is_installed = |&version: &Self| Need::ProcpsVersion(version).met_or_skip();
        Self::ALL.into_iter().filter(is_installed).collect()
    }

    /// The version's number, which is also its value for `THRONG_PROCPS`.
    pub fn number(self) -> &'static str {
        match self {
            Self::V4_0_2 => "4.0.2",
            Self::V4_0_4 => "4.0.4",
            Self::V4_0_6 => "4.0.6",
        }
    }

    /// The path of one of this version's programs, such as `ps` or `pgrep`. Require
    /// [`Need::ProcpsVersion`] first.
    ///
    /// 4.0.2 is the system's. The others are in `procps-VERSION/bin`, under the directory that
    /// `THRONG_PROCPS_DIR` names, or else under `/opt`.
    pub fn program(self, name: &str) -> PathBuf {
        if self == Self::V4_0_2 {
            let path = Path::new("/usr/bin").join(name);
            return if path.exists() {
                path
            } else {
                Path::new("/bin").join(name)
            };
        }
        let parent = env::var_os("THRONG_PROCPS_DIR").unwrap_or_else(|| "/opt".into());
        Path::new(&parent).join(format!("procps-{}/bin/{name}", self.number()))
    }

    fn check(self) -> Result<(), String> {
        let (ps, number) = (self.program("ps"), self.number());
        let output = Command::new(&ps).arg("--version").output();
        let line = output.map(|output| output.stdout).unwrap_or_default();
        let says = |version: &str| line == format!("ps from procps-ng {version}\n").as_bytes();
        // conda-forge's builds do not know their own version.
        if says(number) || (self != Self::V4_0_2 && says("UNKNOWN")) {
            Ok(())
        } else {
            Err(format!("needs procps-ng {number} at {}", ps.display()))
        }
    }
}

/// The path of procps-ng 4.0.2's `ps`.
pub fn procps() -> Result<PathBuf, String> {
    let version = Procps::V4_0_2;
    version.check().map(|()| version.program("ps"))
}

/// The path of the last release's `throng` binary, from the variable `THRONG_RELEASED`.
/// `scripts/check-release` builds that binary. Require [`Need::Released`] first.
pub fn released_throng() -> PathBuf {
    env::var_os("THRONG_RELEASED").unwrap_or_default().into()
}

fn root() -> Result<(), String> {
    // The initial user namespace maps every uid to itself. A kernel without the file has no other.
    let uid_map = fs::read_to_string("/proc/self/uid_map");
    let initial = uid_map.map_or(true, |map| {
        map.split_whitespace().eq(["0", "0", "4294967295"])
    });
    if !rustix::process::geteuid().is_root() || !initial {
        return Err("needs root".into());
    }
    let probe = thread::spawn(|| -> io::Result<()> {
        unshare(libc::CLONE_NEWNS | libc::CLONE_NEWPID)?;
        Ok(mount_change("/", MountPropagationFlags::PRIVATE)?)
    });
    let outcome = probe.join().expect("the probe does not panic");
    outcome.map_err(|error| format!("needs to create namespaces: {error}"))
}

fn linux(major: u32, minor: u32) -> Result<(), String> {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let numbers = release.split(|c: char| !c.is_ascii_digit()).take(2);
    let version: Vec<u32> = numbers.filter_map(|number| number.parse().ok()).collect();
    if version < vec![major, minor] {
        return Err(format!(
            "needs Linux {major}.{minor} or later, not {release}"
        ));
    }
    Ok(())
}

fn bpf() -> Result<(), String> {
    Need::File("/sys/kernel/btf/vmlinux").check()?;
    linux(6, 1)?;

    const BPF_MAP_CREATE: libc::c_long = 0;
    const BPF_MAP_TYPE_ARRAY: u32 = 2;
    let (key_size, value_size, entries) = (4, 4, 1);
    let map = [BPF_MAP_TYPE_ARRAY, key_size, value_size, entries];
    // SAFETY: the pointer and size describe `map`, a prefix of `union bpf_attr`.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_CREATE, &map, size_of_val(&map)) };
    if fd < 0 {
        return Err(format!("needs bpf(): {}", io::Error::last_os_error()));
    }
    // SAFETY: the descriptor was just created and nothing else holds it.
    unsafe { libc::close(fd as libc::c_int) };
    Ok(())
}
