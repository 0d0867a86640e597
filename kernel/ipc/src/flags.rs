//! Linux's flag bits, so that a system call's flags can be passed on unchanged. Unknown bits are
//! ignored.

/// Create the object if none has this key.
pub const IPC_CREAT: i32 = 0o1000;
/// With `IPC_CREAT`, fail if an object has this key.
pub const IPC_EXCL: i32 = 0o2000;
/// Fail instead of waiting.
pub const IPC_NOWAIT: i32 = 0o4000;
/// Reverse the operation when the task exits (see
/// [`Ipc::close_account`](crate::Ipc::close_account)).
pub const SEM_UNDO: i32 = 0x1000;
/// Truncate a message that is too long for the buffer.
pub const MSG_NOERROR: i32 = 0o10000;
/// Receive any type but the one given.
pub const MSG_EXCEPT: i32 = 0o20000;
/// Copy the message whose position in the queue is `msgtyp`, and leave it queued.
pub const MSG_COPY: i32 = 0o40000;
/// Attach for reading only.
pub const SHM_RDONLY: i32 = 0o10000;
/// Round the address down to a page.
pub const SHM_RND: i32 = 0o20000;
/// Replace whatever is mapped at the address.
pub const SHM_REMAP: i32 = 0o40000;
/// Attach for executing too.
pub const SHM_EXEC: i32 = 0o100000;
/// In a segment's mode: it has been removed, and is destroyed at its last detach.
pub const SHM_DEST: u32 = 0o1000;
/// In a segment's mode: it is locked in memory.
pub const SHM_LOCKED: u32 = 0o2000;
