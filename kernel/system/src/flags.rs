//! The flags of `clone` and `unshare` that this crate acts on, with Linux's values. It ignores the
//! others, which the host handles.

/// The mask of the signal that the parent gets when the child exits.
pub const CSIGNAL: u64 = 0xff;
/// The exit signal that `fork` uses.
pub const SIGCHLD: u64 = 17;
/// Share the address space, and so its shared memory attachments.
pub const CLONE_VM: u64 = 0x100;
/// Share signal handlers. It needs `CLONE_VM`.
pub const CLONE_SIGHAND: u64 = 0x800;
/// Give the child its creator's parent.
pub const CLONE_PARENT: u64 = 0x8000;
/// Create a thread in the creator's process. It needs `CLONE_SIGHAND`.
pub const CLONE_THREAD: u64 = 0x1_0000;
/// Share the `SEM_UNDO` list.
pub const CLONE_SYSVSEM: u64 = 0x4_0000;
/// Put the child in a new IPC namespace.
pub const CLONE_NEWIPC: u64 = 0x800_0000;
/// Put the child in a new user namespace. It matters only if the host
/// [has those](crate::Host::HAS_USER_NAMESPACES).
pub const CLONE_NEWUSER: u64 = 0x1000_0000;
/// Make the child the init of a new PID namespace.
pub const CLONE_NEWPID: u64 = 0x2000_0000;
/// The flags of this module that `pthread_create` passes.
pub const THREAD: u64 = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
