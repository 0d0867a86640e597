//! The architectures, and their numbers for the calls that this layer serves.

use syscalls::{aarch64, riscv64, x86_64};

/// Whose system call numbers and structures a program uses. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// AArch64.
    AArch64,
    /// RISC-V 64.
    RiscV64,
}

/// `linux-raw-sys` has the numbers of only the architecture that it is built for, so these come from
/// `syscalls`.
macro_rules! names {
    (all: $($name:ident)*; x86_64: $($legacy:ident)*;) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[expect(non_camel_case_types)]
        pub enum Name {
            $($name,)*
            $($legacy,)*
        }

        impl Arch {
            #[inline]
            pub(super) fn name_of(self, number: u64) -> Option<Name> {
                // Linux too looks only at the low half of the register.
                let number = number as u32;
                Some(match self {
                    Self::X86_64 => match number {
                        $(_ if number == x86_64::Sysno::$name as u32 => Name::$name,)*
                        $(_ if number == x86_64::Sysno::$legacy as u32 => Name::$legacy,)*
                        _ => return None,
                    },
                    Self::AArch64 => match number {
                        $(_ if number == aarch64::Sysno::$name as u32 => Name::$name,)*
                        _ => return None,
                    },
                    Self::RiscV64 => match number {
                        $(_ if number == riscv64::Sysno::$name as u32 => Name::$name,)*
                        _ => return None,
                    },
                })
            }
        }
    };
}

names! {
    all: getpid gettid getppid getpgid getsid setpgid setsid prctl unshare setns
        clone clone3 set_tid_address exit exit_group wait4 waitid getrusage times
        kill tkill tgkill rt_sigqueueinfo pidfd_open pidfd_send_signal
        semget semop semtimedop semctl msgget msgsnd msgrcv msgctl shmget shmat shmdt shmctl;
    x86_64: getpgrp fork vfork;
}

impl Arch {
    /// The one that this crate is built for.
    pub const NATIVE: Self = if cfg!(target_arch = "x86_64") {
        Self::X86_64
    } else if cfg!(target_arch = "aarch64") {
        Self::AArch64
    } else {
        Self::RiscV64
    };
}
