//! Why a namespace cannot be used.

use std::path::PathBuf;
use std::{fmt, io};

/// Why a namespace cannot be opened or joined. A file that is refused as damaged, or for its
/// version, is not modified.
#[derive(Debug)]
#[non_exhaustive]
pub enum OpenError {
    /// A file could not be made, opened or mapped.
    Io(PathBuf, io::Error),
    /// The file has this version of the layout, which this release does not know.
    Version(PathBuf, u64),
    /// The file is damaged, or is not a namespace's. The text says how.
    Damaged(PathBuf, &'static str),
    /// The namespace has 65,536 members already.
    Full(PathBuf),
    /// The kernel, or the directory's file system, lacks this feature.
    Unsupported(PathBuf, &'static str),
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported(path, feature) => write!(
                f,
                "cannot use {}: the kernel or the file system lacks {feature}",
                path.display()
            ),
            Self::Io(path, error) => write!(f, "cannot use {}: {error}", path.display()),
            Self::Version(path, version) => write!(
                f,
                "{} has layout version {version}, and this release knows {} (use the release that made it, or another directory)",
                path.display(),
                crate::header::VERSION
            ),
            Self::Damaged(path, cause) => {
                write!(
                    f,
                    "{} is damaged: {cause} (use another directory, or empty this one)",
                    path.display()
                )
            }
            Self::Full(path) => write!(
                f,
                "{} has {} members already",
                path.display(),
                crate::slot::SLOTS
            ),
        }
    }
}

impl std::error::Error for OpenError {}
