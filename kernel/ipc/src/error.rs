//! The errors, each with its Linux errno.

use core::fmt;

macro_rules! errors {
    ($($name:ident = $errno:literal, $symbol:literal, $text:literal;)*) => {
        /// Why a call failed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Error {
            $(#[doc = concat!("`", $symbol, "`: ", $text, ".")] $name,)*
        }

        impl Error {
            /// Linux's errno value for this error, as a positive number.
            pub const fn errno(self) -> i32 {
                match self {
                    $(Self::$name => $errno,)*
                }
            }

            pub(crate) fn from_errno(errno: u32) -> Self {
                match errno {
                    $($errno => Self::$name,)*
                    _ => Self::Invalid,
                }
            }
        }

        impl fmt::Display for Error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$name => $text,)*
                })
            }
        }
    };
}

errors! {
    NotPermitted = 1, "EPERM", "only the owner, the creator or a privileged caller may do that";
    NoKey = 2, "ENOENT", "no object has that key";
    Interrupted = 4, "EINTR", "the wait was given up";
    TooBig = 7, "E2BIG", "too many operations, or a message longer than the buffer";
    WouldBlock = 11, "EAGAIN", "the call would have to wait";
    OutOfMemory = 12, "ENOMEM", "the store has no room";
    Denied = 13, "EACCES", "the object's mode forbids it";
    Exists = 17, "EEXIST", "an object has that key already";
    Invalid = 22, "EINVAL", "the id names nothing, or an argument is out of bounds";
    NoSemaphore = 27, "EFBIG", "the set has no semaphore of that number";
    Limit = 28, "ENOSPC", "a limit of the namespace is reached";
    OutOfRange = 34, "ERANGE", "a semaphore or its undo adjustment would leave its range";
    NoMessage = 42, "ENOMSG", "the queue has no such message";
    Removed = 43, "EIDRM", "the object was removed during the wait";
}

impl core::error::Error for Error {}

pub(crate) type Result<T> = core::result::Result<T, Error>;

#[inline]
pub(crate) fn ensure(condition: bool, error: Error) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}
