//! How a command fails.

/// Why a command stopped early.
#[derive(Debug)]
pub enum Failure {
    /// An error to print on standard error. The exit status is 1.
    Message(String),
    /// An exit status, and an error to print on standard error.
    Status(u8, String),
    /// The reader of standard output has closed it, as `head` does. This is not reported as an
    /// error.
    ClosedPipe,
}

impl Failure {
    /// Gives a [`Message`](Self::Message) this exit status in place of 1, for a command in which 1
    /// means something other than an error. Other failures are unchanged.
    pub fn with_status(self, status: u8) -> Self {
        match self {
            Self::Message(cause) => Self::Status(status, cause),
            other => other,
        }
    }
}

macro_rules! from_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::Message(error.to_string())
            }
        }
    )*};
}

from_errors!(String, throng_scan::Error, throng_analysis::limits::Error);
#[cfg(feature = "run")]
from_errors!(throng_sysv::OpenError);
