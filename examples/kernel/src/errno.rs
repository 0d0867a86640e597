//! Errors, as Linux's errno values.

pub use throng_kernel::syscall::Errno;

pub type Result<T = u64> = core::result::Result<T, Errno>;

macro_rules! errnos {
    ($($name:ident)*) => { $(pub const $name: Errno = Errno(linux_raw_sys::errno::$name as i32);)* };
}
errnos!(E2BIG EACCES EAFNOSUPPORT EAGAIN EBADF EEXIST EFAULT EFBIG EINTR EINVAL EIO EISDIR ELOOP EMFILE ENAMETOOLONG);
errnos!(ENODEV ENOENT ENOEXEC ENOMEM ENOSYS ENOTCONN ENOTDIR ENOTEMPTY ENOTTY ENXIO EPERM EPIPE ERANGE ESPIPE);
errnos!(ETIMEDOUT EXDEV);

// A program never sees the rest. The first three mean "sleep, and make this call again".

/// No signal ends the sleep.
pub const BLOCKED_KILLABLE: Errno = Errno(511);
/// A signal handler makes the call fail with `EINTR`, unless it has `SA_RESTART`. Like `ERESTARTSYS`.
pub const BLOCKED: Errno = Errno(512);
/// Any signal handler makes the call fail with `EINTR`. Like `ERESTARTNOHAND`.
pub const BLOCKED_NO_RESTART: Errno = Errno(514);
/// Deliver the pending signals, and then make the call again.
pub const ERESTARTNOINTR: Errno = Errno(513);
/// The call has replaced every register, and so has no result.
pub const NO_RESULT: Errno = Errno(515);

pub fn ensure(condition: bool, errno: Errno) -> Result<()> {
    condition.then_some(()).ok_or(errno)
}
