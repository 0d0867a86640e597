//! Signals by name, and sending one to the very process that a scan saw.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{fmt, io, ptr};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use throng_scan::{Pid, Task, Ticks};

use crate::view::origin::Origin;

macro_rules! names {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name)),*] };
}

/// Of two names for one number, the first is shown.
const NAMES: &[(&str, i32)] = names![
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
    SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ
    SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS SIGIOT SIGPOLL
];

/// A signal's number, or 0, which only checks that one could be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

impl Signal {
    pub const TERM: Self = Self(libc::SIGTERM);

    /// A number, or a name in either case, with or without `SIG`.
    pub fn parse(word: &str) -> Result<Self, String> {
        let upper = word.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let digits = |text: &str| {
            let number = text.parse::<u8>().ok().filter(|_| !text.starts_with('+'));
            number.map(i32::from)
        };
        let (least, most) = (libc::SIGRTMIN(), libc::SIGRTMAX());
        let number = match (name, name.split_at_checked(6)) {
            ("EXIT" | "NULL", _) => Some(0),
            ("CLD", _) => Some(libc::SIGCHLD),
            ("RTMIN", _) => Some(least),
            ("RTMAX", _) => Some(most),
            (_, Some(("RTMIN+", offset))) => digits(offset).map(|offset| least + offset),
            (_, Some(("RTMAX-", offset))) => digits(offset)
                .map(|offset| most - offset)
                .filter(|&n| n >= least),
            _ => digits(name).or_else(|| {
                NAMES
                    .iter()
                    .find(|known| &known.0[3..] == name)
                    .map(|known| known.1)
            }),
        };
        (number.filter(|&number| number <= most).map(Self))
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

/// A process's open directory, which names that process and never a later owner of its number.
pub struct Target {
    directory: OwnedFd,
    pid: Pid,
}

/// The kernel's `siginfo_t`, as `sigqueue` fills it.
#[repr(C)]
struct Queued {
    number: i32,
    errno: i32,
    code: i32,
    sender: Sender,
    rest: [u64; 16],
}

#[repr(C)]
struct Sender {
    pid: u32,
    uid: u32,
    value: isize,
}

impl Target {
    /// Whichever process has the number now. `ESRCH` says that none has.
    pub fn open(origin: &Origin, pid: Pid) -> Result<Self, Errno> {
        let (root, flags) = (
            origin.root().ok_or(Errno::SRCH)?,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
        );
        match rustix::fs::open(root.join(pid.to_string()), flags, Mode::empty()) {
            Ok(directory) => Ok(Self { directory, pid }),
            Err(Errno::NOENT) => Err(Errno::SRCH),
            Err(errno) => Err(errno),
        }
    }

    /// The same, but only if it is the one that started then.
    pub fn open_if_started_at(origin: &Origin, pid: Pid, started: Ticks) -> Result<Self, Errno> {
        let target = Self::open(origin, pid)?;
        let mut text = [0; 2048];
        let file = rustix::fs::openat(&target.directory, "stat", OFlags::CLOEXEC, Mode::empty());
        let len = match file.and_then(|file| rustix::io::read(file, &mut text)) {
            Err(Errno::NOENT) => Err(Errno::SRCH),
            read => read,
        }?;
        let mut task = Task::default();
        let is_same = task.parse_stat(&text[..len]).is_ok() && task.started == started;
        is_same.then_some(target).ok_or(Errno::SRCH)
    }

    /// Sends it as `kill` does, or with a value as `sigqueue` does.
    pub fn send(&self, origin: &Origin, signal: Signal, value: Option<i32>) -> Result<(), Errno> {
        let info = value.map(|value| Queued {
            number: signal.0,
            errno: 0,
            code: libc::SI_QUEUE,
            sender: Sender {
                pid: std::process::id(),
                uid: rustix::process::getuid().as_raw(),
                value: value as isize,
            },
            rest: [0; 16],
        });
        let own = Pid(std::process::id());
        let is_closed = || {
            origin.own_pid() == Some(own)
                && Self::open(origin, own)
                    .is_ok_and(|own| own.send_by_descriptor(Signal(0), None).is_err())
        };
        match self.send_by_descriptor(signal, info.as_ref()) {
            // Before Linux 5.1, or under a filter, a number just checked is the best there is.
            Err(Errno::NOSYS | Errno::PERM) if is_closed() => {
                self.send_by_number(signal, info.as_ref())
            }
            result => result,
        }
    }

    fn send_by_descriptor(&self, signal: Signal, info: Option<&Queued>) -> Result<(), Errno> {
        let (fd, info) = (
            self.directory.as_raw_fd(),
            info.map_or(ptr::null(), ptr::from_ref),
        );
        // SAFETY: `info` is null, or at least as long as a `siginfo_t` and alive.
        outcome(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal.0, info, 0) })
    }

    fn send_by_number(&self, signal: Signal, info: Option<&Queued>) -> Result<(), Errno> {
        // SAFETY: `info` is at least as long as a `siginfo_t`, and alive.
        outcome(unsafe {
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

fn outcome(result: libc::c_long) -> Result<(), Errno> {
    match result {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_are_known_by_name_and_number_and_nothing_else_is_one() {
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
