//! The bits of `clone` and `unshare` that concern this crate. The others are the host's, and are ignored.

/// The signal that the parent gets at the child's exit.
pub const CSIGNAL: u64 = 0xff;
/// The one that `fork` asks for.
pub const SIGCHLD: u64 = 17;
/// Share the address space, and so its attachments.
pub const CLONE_VM: u64 = 0x100;
/// Share signal handlers. It needs `CLONE_VM`.
pub const CLONE_SIGHAND: u64 = 0x800;
/// Have the creator's parent.
pub const CLONE_PARENT: u64 = 0x8000;
/// Be a thread of the creator's process. It needs `CLONE_SIGHAND`.
pub const CLONE_THREAD: u64 = 0x1_0000;
/// Share the undo list.
pub const CLONE_SYSVSEM: u64 = 0x4_0000;
/// Have a new IPC namespace.
pub const CLONE_NEWIPC: u64 = 0x800_0000;
/// Be the init of a new PID namespace.
pub const CLONE_NEWPID: u64 = 0x2000_0000;
/// What `pthread_create` asks for, of these.
pub const THREAD: u64 = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
