//! Where a thread was in one sample.

use throng_scan::{Fields, State, Task};

use crate::wait::{SystemCall, Wait};

// From `linux/futex.h`.
const FUTEX_WAIT: u32 = 0;
const FUTEX_LOCK_PI: u32 = 6;
const FUTEX_WAIT_BITSET: u32 = 9;
const FUTEX_LOCK_PI2: u32 = 13;
const FUTEX_COMMAND_MASK: u32 = 0x7f;
const FUTEX_PRIVATE_FLAG: u32 = 128;
const FUTEX_CLOCK_REALTIME: u32 = 256;
/// The value of the word of a mutex that has waiters, in glibc, Rust and most other libraries.
const CONTENDED: u32 = 2;
// From `fcntl.h`.
const F_SETLKW: u32 = 7;
const F_OFD_SETLKW: u32 = 38;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub state: State,
    pub call: Option<SystemCall>,
    /// The call's first argument, such as a descriptor or a futex's address.
    pub argument: u64,
    pub futex: Option<FutexWait>,
    pub is_in_file_lock: bool,
}

/// How a thread waits on a futex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FutexWait {
    /// Whether other processes can wait on it.
    pub is_shared: bool,
    pub has_timeout: bool,
    /// Whether the call is the one that a mutex makes. A condition variable can make it too.
    pub is_like_mutex: bool,
    /// Whether it inherits priority, so that its word holds its owner's TID.
    pub is_pi: bool,
}

impl Place {
    /// The wait channel is left out, because it costs more than all the rest.
    pub const FIELDS: Fields =
        (Wait::FIELDS.difference(Fields::WCHAN)).union(Fields::LATER_ARGUMENTS);

    pub fn of(task: &Task<'_>, architecture: &str) -> Self {
        let (wait, later) = (Wait::of(task, architecture), task.later_arguments);
        let operation = later.second as u32;
        let command = operation & FUTEX_COMMAND_MASK;
        let is_pi = matches!(command, FUTEX_LOCK_PI | FUTEX_LOCK_PI2);
        // glibc's condition variables and semaphores use `FUTEX_WAIT_BITSET` on the real-time clock.
        let is_plain = command == FUTEX_WAIT
            || (command == FUTEX_WAIT_BITSET && operation & FUTEX_CLOCK_REALTIME == 0);
        Self {
            state: wait.state,
            call: wait.system_call,
            argument: wait.system_call.map_or(0, |_| task.system_call_argument),
            futex: wait.futex.map(|_| FutexWait {
                is_shared: operation & FUTEX_PRIVATE_FLAG == 0,
                has_timeout: later.fourth != 0,
                is_like_mutex: is_pi
                    || (is_plain && later.third as u32 == CONTENDED && later.fourth == 0),
                is_pi,
            }),
            is_in_file_lock: match wait.system_call.and_then(|call| call.name) {
                Some("flock") => true,
                Some("fcntl") => matches!(operation, F_SETLKW | F_OFD_SETLKW),
                _ => false,
            },
        }
    }

    pub fn call_name(&self) -> &'static str {
        self.call.and_then(|call| call.name).unwrap_or_default()
    }

    /// Whether it waits for a CPU, in state D, to write, or for what may be a lock. A call that is not known may be
    /// any of those.
    pub fn is_notable(&self) -> bool {
        matches!(self.state, State::RUNNING | State::UNINTERRUPTIBLE)
            || self.futex.is_some_and(|wait| wait.is_like_mutex)
            || self.is_in_file_lock
            || self.is_in_semop()
            || self.is_writing()
            || (self.state == State::SLEEPING && self.call.is_none())
    }

    pub fn is_writing(&self) -> bool {
        self.state == State::SLEEPING && matches!(self.call_name(), "write" | "writev")
    }

    pub fn is_napping(&self) -> bool {
        self.call_name().ends_with("nanosleep")
    }

    pub fn is_in_semop(&self) -> bool {
        matches!(self.call_name(), "semop" | "semtimedop")
    }

    /// Whether it waits for a connection or an event, as an idle server does.
    pub fn is_waiting_for_work(&self) -> bool {
        let name = self.call_name();
        ["epoll_", "accept", "poll", "ppoll", "io_uring_enter"]
            .iter()
            .any(|start| name.starts_with(start))
    }

    /// The descriptor that it reads, writes or flushes.
    pub fn io_descriptor(&self) -> Option<u32> {
        const CALLS: &str = "read write pread64 pwrite64 readv writev preadv pwritev preadv2 pwritev2 \
            fsync fdatasync sync_file_range fallocate ftruncate copy_file_range sendfile getdents64";
        let name = self.call_name();
        (CALLS.split(' ').any(|call| call == name)).then_some(self.argument as u32)
    }

    /// What a thread does that is here, to follow "is": `running`, or `asleep in read`.
    pub fn describe(&self) -> String {
        let state = match self.state {
            State::RUNNING => return "running".into(),
            State::STOPPED => return "stopped by a signal".into(),
            State::TRACED => return "stopped by a debugger".into(),
            State::ZOMBIE | State::DEAD => return "a zombie".into(),
            State::UNINTERRUPTIBLE => "in state D",
            _ => "asleep",
        };
        (self.call).map_or(state.into(), |call| format!("{state} in {call}"))
    }
}
