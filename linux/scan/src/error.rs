//! Why a scan failed.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{fmt, io};

/// Why a scan failed. A task that exits, or that the caller may not see, is not an error.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A file or directory could not be read, or was not in Linux's format.
    #[non_exhaustive]
    Read {
        /// The file or directory.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The BPF reader was forced, and cannot be used.
    #[non_exhaustive]
    Bpf {
        /// Why it cannot be used.
        cause: String,
    },
    /// `THRONG_READER` names no reader.
    #[non_exhaustive]
    UnknownReader {
        /// The variable's value.
        name: OsString,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read { path, source } if source.raw_os_error() == Some(libc::EMFILE) => write!(
                f,
                "cannot read {path:?}: {source} (raise RLIMIT_NOFILE with ulimit -n)"
            ),
            Self::Read { path, source } => write!(f, "cannot read {path:?}: {source}"),
            Self::Bpf { cause } => write!(
                f,
                "cannot use the BPF reader: {cause} (unset THRONG_READER to read /proc instead)"
            ),
            Self::UnknownReader { name } => {
                write!(
                    f,
                    "THRONG_READER is {name:?}: set it to bpf or proc, or unset it"
                )
            }
        }
    }
}

impl std::error::Error for Error {}
