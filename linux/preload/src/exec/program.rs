//! Telling, before `exec`, whether a program's System V calls will go through the library.
//! `throng run` asks this about its command, and the library about every descendant.

use std::ffi::CStr;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags, Stat, StatVfsMountFlags};
use rustix::io::{Errno, pread};
use rustix::process::{getegid, geteuid, getgid, getuid};
use rustix::thread::{capabilities, no_new_privs};
use throng_sysv::Descriptor;

use super::elf;
use super::warning::{self, Text};

/// The longest chain of `#!` interpreters that Linux follows.
const MAX_INTERPRETER_DEPTH: usize = 5;
/// `BINPRM_BUF_SIZE`: how much of a file Linux reads to tell its format, and so the longest `#!` line.
pub(super) const HEADER_BYTES: usize = 256;

/// Why a program's calls will not, or may not, go through the library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Obstacle {
    Static,
    Go,
    OtherArchitecture,
    OtherLibc,
    OlderLibc,
    Setuid,
    Setgid,
    EffectiveIds,
    FilesystemGroup,
    Capabilities,
    Unreadable,
    LibraryOutOfReach,
}

impl Obstacle {
    fn describe(self) -> &'static str {
        match self {
            Self::Static => "is statically linked",
            Self::Go => "is a Go program, which makes system calls without libc",
            Self::OtherArchitecture => "is built for another architecture",
            Self::OtherLibc => "uses another C library",
            Self::OlderLibc => "uses a glibc older than 2.35",
            Self::Setuid => "is setuid",
            Self::Setgid => "is setgid",
            Self::EffectiveIds => "starts with different real and effective IDs",
            Self::FilesystemGroup => "starts with different filesystem and effective group IDs",
            Self::Capabilities => "has file capabilities",
            Self::Unreadable => "cannot be read to check that it is dynamically linked",
            Self::LibraryOutOfReach => "starts where throng's library cannot be opened",
        }
    }
}

/// What is known of an executable file.
pub struct Program {
    pub(super) obstacle: Option<Obstacle>,
    /// If the file is a script, the path of its last interpreter, ending in a NUL. Otherwise zeros.
    interpreter: [u8; HEADER_BYTES],
}

impl Program {
    /// Examines the file that `execveat` would run, following `#!` lines. Returns `None` if there is
    /// no file that the caller may execute. With `resets_ids`, the program will start with the
    /// caller's real IDs as its effective ones.
    pub fn inspect(directory: BorrowedFd<'_>, path: &CStr, resets_ids: bool) -> Option<Self> {
        let ids = Ids::of_caller(resets_ids);
        let mut program = Self {
            obstacle: None,
            interpreter: [0; _],
        };
        for depth in 0..=MAX_INTERPRETER_DEPTH {
            let (directory, path) = match depth {
                0 => (directory, path),
                _ => (CWD, program.interpreter()),
            };
            let status = executable_status(directory, path, &ids)?;
            let Some(file) = open(directory, path) else {
                program.obstacle =
                    secure_execution(&status, None, &ids).or(Some(Obstacle::Unreadable));
                return Some(program);
            };
            let mut header = [0; HEADER_BYTES];
            let _ = pread(&file, &mut header, 0);
            let Some(line) = header.strip_prefix(b"#!") else {
                // In secure-execution mode a loader ignores the library without a word, so that
                // obstacle hides any other.
                program.obstacle = secure_execution(&status, Some(file.as_fd()), &ids)
                    .or_else(|| elf::obstacle(file.as_fd(), &header));
                return Some(program);
            };
            let mut words = line.split(|byte| b" \t\n\0".contains(byte));
            let blanks = line.iter().take_while(|byte| b" \t".contains(byte));
            let Some(name) = words.nth(blanks.count()).filter(|name| !name.is_empty()) else {
                return Some(program);
            };
            program.interpreter = [0; _];
            program.interpreter[..name.len()].copy_from_slice(name);
        }
        None
    }

    fn interpreter(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.interpreter).unwrap_or_default()
    }

    /// Whether the library may stay in the program's `LD_PRELOAD`. A static program ignores that
    /// variable, and can pass it on to its children. But another architecture's loader complains of
    /// the library, and musl's or an older glibc's gives up.
    pub fn accepts_library(&self) -> bool {
        use Obstacle::*;
        !matches!(
            self.obstacle,
            Some(OtherArchitecture | OtherLibc | OlderLibc | LibraryOutOfReach)
        )
    }

    /// Warns on standard error if the program, called `name`, can bypass the library.
    pub fn warn(&self, name: &[u8]) {
        let Some(cause) = self.obstacle.map(Obstacle::describe) else {
            return;
        };
        match (Text(name), self.interpreter().to_bytes()) {
            (name, []) => warning::bypass(format_args!("{name} {cause}")),
            (name, interpreter) => warning::bypass(format_args!(
                "{name} is run by {}, which {cause}",
                Text(interpreter)
            )),
        }
    }
}

/// The user ID and group ID of each kind.
struct Ids {
    real: [u32; 2],
    effective: [u32; 2],
}

impl Ids {
    fn of_caller(resets_ids: bool) -> Self {
        let real = [getuid().as_raw(), getgid().as_raw()];
        let effective = match resets_ids {
            true => real,
            false => [geteuid().as_raw(), getegid().as_raw()],
        };
        Self { real, effective }
    }
}

/// The file's status, if it is a regular file that the caller may execute.
fn executable_status(directory: BorrowedFd<'_>, path: &CStr, ids: &Ids) -> Option<Stat> {
    let status = fs::statat(directory, path, AtFlags::EMPTY_PATH).ok()?;
    // `AT_EACCESS` needs `faccessat2`, which some seccomp filters punish, so it is passed only if it
    // makes a difference.
    let flags = match ids.real == ids.effective {
        true => AtFlags::empty(),
        false => AtFlags::EACCESS,
    };
    (FileType::from_raw_mode(status.st_mode).is_file()
        && fs::accessat(directory, path, Access::EXEC_OK, flags) != Err(Errno::ACCESS))
    .then_some(status)
}

/// Opens the file for reading.
pub(super) fn open(directory: BorrowedFd<'_>, path: &CStr) -> Option<Descriptor> {
    let open = |path| fs::openat(directory, path, OFlags::CLOEXEC, Mode::empty());
    let opened = if path.is_empty() {
        // The descriptor itself may be `O_PATH`, and so unreadable.
        let mut link = [0; 32];
        write!(&mut link[..], "/proc/self/fd/{}", directory.as_raw_fd()).ok()?;
        open(CStr::from_bytes_until_nul(&link).ok()?)
            .or_else(|_| rustix::io::fcntl_dupfd_cloexec(directory, 0))
    } else {
        open(path)
    };
    opened.ok().map(Descriptor::from)
}

/// Why the kernel will set `AT_SECURE`, if it will, as `cap_bprm_creds_from_file` decides. The
/// loader then ignores the paths in `LD_PRELOAD`.
fn secure_execution(status: &Stat, file: Option<BorrowedFd<'_>>, ids: &Ids) -> Option<Obstacle> {
    let is_nosuid = || {
        file.and_then(|file| fs::fstatvfs(file).ok())
            .is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOSUID))
    };
    let is_honoured =
        |bits| status.st_mode & bits == bits && no_new_privs() != Ok(true) && !is_nosuid();
    match () {
        () if status.st_uid != ids.real[0] && is_honoured(0o4000) => Some(Obstacle::Setuid),
        // The set-group-ID bit counts only if the group may execute the file.
        () if status.st_gid != ids.real[1] && is_honoured(0o2010) => Some(Obstacle::Setgid),
        () if ids.real != ids.effective => Some(Obstacle::EffectiveIds),
        // Recent kernels take that for a change of group, unless the effective one is supplementary too.
        () if throng_sysv::changed_fsgid().is_some_and(|fsgid| fsgid != ids.effective[1]) => {
            Some(Obstacle::FilesystemGroup)
        }
        // File capabilities give root nothing new.
        () => (ids.real[0] != 0 && file.is_some_and(grants_capabilities) && !is_nosuid())
            .then_some(Obstacle::Capabilities),
    }
}

/// Whether the file's capabilities have the effective bit, or give the caller a permitted one.
fn grants_capabilities(file: BorrowedFd<'_>) -> bool {
    // `struct vfs_ns_cap_data`: flags, the low halves of the permitted and inheritable sets, their
    // high halves, and a user ID.
    let mut words = [[0; 4]; 6];
    if fs::fgetxattr(file, c"security.capability", words.as_flattened_mut()).is_err() {
        return false;
    }
    let words = words.map(|word| u64::from(u32::from_le_bytes(word)));
    let [permitted, inheritable] = [1, 2].map(|low| words[low] | words[low + 2] << 32);
    let own = capabilities(None).ok();
    let mut granted = permitted | inheritable & own.map_or(0, |own| own.inheritable.bits());
    if no_new_privs() == Ok(true) {
        granted &= own.map_or(0, |own| own.permitted.bits());
    }
    words[0] & 1 != 0 || granted != 0
}
