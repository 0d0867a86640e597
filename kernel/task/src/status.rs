//! Exit statuses, and the state changes that a wait reports.

/// How a thread or process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// It called `exit` with this code.
    Code(u8),
    /// This signal killed it.
    Killed(u8),
    /// This signal killed it, and it dumped core.
    Dumped(u8),
}

/// A change in a child's or tracee's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// It ended.
    Exited(Exit),
    /// This signal stopped it.
    Stopped(u8),
    /// It stopped for its tracer. The low byte is the signal, and the next a `PTRACE_EVENT_*`.
    Trapped(u16),
    /// `SIGCONT` resumed it.
    Continued,
}

impl Change {
    /// The status that `wait4` stores.
    pub const fn wait_status(self) -> i32 {
        match self {
            Self::Exited(Exit::Code(code)) => (code as i32) << 8,
            Self::Exited(Exit::Killed(signal)) => signal as i32,
            Self::Exited(Exit::Dumped(signal)) => signal as i32 | 0x80,
            Self::Stopped(signal) => (signal as i32) << 8 | 0x7f,
            Self::Trapped(code) => (code as i32) << 8 | 0x7f,
            Self::Continued => 0xffff,
        }
    }

    /// The `si_code` of `waitid` and of `SIGCHLD`, from `CLD_EXITED` to `CLD_CONTINUED`.
    pub const fn si_code(self) -> i32 {
        match self {
            Self::Exited(Exit::Code(_)) => 1,
            Self::Exited(Exit::Killed(_)) => 2,
            Self::Exited(Exit::Dumped(_)) => 3,
            Self::Trapped(_) => 4,
            Self::Stopped(_) => 5,
            Self::Continued => 6,
        }
    }

    /// The `si_status` of `waitid` and of `SIGCHLD`. For [`Continued`](Self::Continued) it is 18,
    /// which is `SIGCONT` on every architecture but Alpha, MIPS, PA-RISC and SPARC. For a ptrace
    /// stop, `SIGCHLD` carries only the low 7 bits of this value.
    pub const fn si_status(self) -> i32 {
        match self {
            Self::Exited(Exit::Code(value) | Exit::Killed(value) | Exit::Dumped(value))
            | Self::Stopped(value) => value as i32,
            Self::Trapped(code) => code as i32,
            Self::Continued => 18,
        }
    }
}
