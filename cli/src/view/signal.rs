//! Parsing signal names, and sending a signal without being misled by PID reuse.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{fmt, io, ptr};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use throng_scan::{Pid, Task, Ticks};

use crate::view::origin::Origin;

macro_rules! names {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name)),*] };
}

/// The standard signals. Where a number has two names, the first is the one that is printed.
const NAMES: &[(&str, i32)] = names![
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
    SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ
    SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS SIGIOT SIGPOLL
];

/// A signal number. As for kill(2), 0 sends nothing and only checks that a signal could be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

impl Signal {
    pub const TERM: Self = Self(libc::SIGTERM);

    /// Parses a number, or a name in upper or lower case, with or without `SIG`.
    pub fn parse(word: &str) -> Result<Self, String> {
        let upper = word.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let digits = |text: &str| {
            let number = text.parse::<u8>().ok().filter(|_| !text.starts_with('+'));
            number.map(i32::from)
        };
        let (rt_min, rt_max) = (libc::SIGRTMIN(), libc::SIGRTMAX());
        let number = match (name, name.split_at_checked(6)) {
            ("EXIT" | "NULL", _) => Some(0),
            ("CLD", _) => Some(libc::SIGCHLD),
            ("RTMIN", _) => Some(rt_min),
            ("RTMAX", _) => Some(rt_max),
            (_, Some(("RTMIN+", offset))) => digits(offset).map(|offset| rt_min + offset),
            (_, Some(("RTMAX-", offset))) => digits(offset)
                .map(|offset| rt_max - offset)
                .filter(|&n| n >= rt_min),
            _ => digits(name).or_else(|| {
                NAMES
                    .iter()
                    .find(|known| &known.0[3..] == name)
                    .map(|known| known.1)
            }),
        };
        (number.filter(|&number| number <= rt_max).map(Self))
            .ok_or_else(|| format!("unknown signal {word:?} (kill -l lists them)"))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|known| known.1 == self.0) {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "signal {}", self.0),
        }
    }
}

/// A process to signal or wait for, held by a descriptor of its `/proc/PID` directory.
///
/// pidfd_send_signal(2) accepts such a descriptor. The descriptor keeps referring to the same
/// process even if the PID is reused.
pub struct Target {
    directory: OwnedFd,
    pid: Pid,
}

/// The kernel's `siginfo_t`, as sigqueue(3) fills it in.
#[repr(C)]
struct SigInfo {
    number: i32,
    errno: i32,
    code: i32,
    rt: RtFields,
    /// Makes the struct at least as large as the 128 bytes that the kernel copies.
    padding: [u64; 16],
}

/// The `_rt` member of the union in `siginfo_t`.
#[repr(C)]
struct RtFields {
    pid: u32,
    uid: u32,
    value: isize,
}

/// The process's directory in `/proc`.
impl std::os::fd::AsFd for Target {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

impl Target {
    /// Opens the process that has this PID now. It fails with `ESRCH` if there is none.
    pub fn open(origin: &Origin, pid: Pid) -> Result<Self, Errno> {
        let (root, flags) = (
            origin.procfs_root().ok_or(Errno::SRCH)?,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
        );
        match rustix::fs::open(root.join(pid.to_string()), flags, Mode::empty()) {
            Ok(directory) => Ok(Self { directory, pid }),
            Err(Errno::NOENT) => Err(Errno::SRCH),
            Err(errno) => Err(errno),
        }
    }

    /// As [`open`](Self::open), but it also fails with `ESRCH` if the process's start time is not
    /// `started`, which means that the PID has been reused.
    pub fn open_if_started_at(origin: &Origin, pid: Pid, started: Ticks) -> Result<Self, Errno> {
        let target = Self::open(origin, pid)?;
        let is_same = target.read_stat(|task| task.started == started)?;
        is_same.then_some(target).ok_or(Errno::SRCH)
    }

    /// Applies `read` to the process's current `stat`. It fails with `ESRCH` once the process has
    /// been reaped.
    pub fn read_stat<T>(&self, read: impl FnOnce(&Task<'_>) -> T) -> Result<T, Errno> {
        let mut text = [0; 2048];
        let file = rustix::fs::openat(&self.directory, "stat", OFlags::CLOEXEC, Mode::empty());
        let len = match file.and_then(|file| rustix::io::read(file, &mut text)) {
            Err(Errno::NOENT) => Err(Errno::SRCH),
            read => read,
        }?;
        let mut task = Task::default();
        task.parse_stat(&text[..len]).or(Err(Errno::SRCH))?;
        Ok(read(&task))
    }

    /// Sends a signal as kill(2) does, or with a `value` as sigqueue(3) does.
    pub fn send(&self, origin: &Origin, signal: Signal, value: Option<i32>) -> Result<(), Errno> {
        let info = value.map(|value| SigInfo {
            number: signal.0,
            errno: 0,
            code: libc::SI_QUEUE,
            rt: RtFields {
                pid: std::process::id(),
                uid: rustix::process::getuid().as_raw(),
                value: value as isize,
            },
            padding: [0; 16],
        });
        let own = Pid(std::process::id());
        // If even signal 0 to this process fails, pidfd_send_signal(2) itself is unavailable.
        // Falling back to kill(2) is safe only if the origin's PIDs are those of this process's PID
        // namespace, so check that too.
        let lacks_pidfd_send_signal = || {
            origin.own_pid() == Some(own)
                && Self::open(origin, own)
                    .is_ok_and(|own| own.send_by_pidfd(Signal(0), None).is_err())
        };
        match self.send_by_pidfd(signal, info.as_ref()) {
            // Before Linux 5.1, or under a seccomp filter that denies the call, signal by PID. The
            // process was opened just now, so there is little time for its PID to be reused.
            Err(Errno::NOSYS | Errno::PERM) if lacks_pidfd_send_signal() => {
                self.send_by_pid(signal, info.as_ref())
            }
            result => result,
        }
    }

    fn send_by_pidfd(&self, signal: Signal, info: Option<&SigInfo>) -> Result<(), Errno> {
        let (fd, info) = (
            self.directory.as_raw_fd(),
            info.map_or(ptr::null(), ptr::from_ref),
        );
        // SAFETY: the kernel only reads `info`, which is either null or points to a borrowed,
        // initialized `SigInfo` that is at least as large as a `siginfo_t`.
        syscall_result(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal.0, info, 0) })
    }

    fn send_by_pid(&self, signal: Signal, info: Option<&SigInfo>) -> Result<(), Errno> {
        // SAFETY: `kill` takes no pointer. `rt_sigqueueinfo` only reads `info`, which is a
        // borrowed, initialized `SigInfo` that is at least as large as a `siginfo_t`.
        syscall_result(unsafe {
            match info {
                Some(info) => libc::syscall(
                    libc::SYS_rt_sigqueueinfo,
                    self.pid.0,
                    signal.0,
                    ptr::from_ref(info),
                ),
                None => libc::syscall(libc::SYS_kill, self.pid.0, signal.0),
            }
        })
    }
}

/// Converts the return value of a raw system call, taking the error from `errno`.
pub fn syscall_result(result: libc::c_long) -> Result<(), Errno> {
    match result {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signal_names_and_numbers_parse_and_other_words_do_not() {
        let known = [
            ("9", 9),
            ("kill", 9),
            ("SIGHUP", 1),
            ("0", 0),
            ("RTMIN+1", libc::SIGRTMIN() + 1),
            ("rtmax", 64),
        ];
        for (word, number) in known {
            assert_eq!(Signal::parse(word), Ok(Signal(number)), "{word}");
        }
        for word in [
            "", "SIG", "65", "-1", "+9", "f", "RTMIN+99", "RTMAX-40", "RTMIN+", "RTMINé",
        ] {
            assert!(Signal::parse(word).is_err(), "{word}");
        }
    }
}
