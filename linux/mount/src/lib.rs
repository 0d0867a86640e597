//! Any view of tasks as a FUSE `/proc`, so that stock tools can read it.
//!
//! ```no_run
//! use throng_mount::Mount;
//! use throng_mount::procfs::{Facts, Procfs, Tasks};
//!
//! fn list(view: impl Tasks + Facts + Send + Sync + 'static) -> std::io::Result<()> {
//!     // In a private mount namespace.
//!     let _mount = Mount::new(Procfs::new(view), "/proc")?;
//!     std::process::Command::new("ps").arg("-eLf").status().map(drop)
//! }
//! ```
//!
//! Unless a view is frozen, the kernel is told to cache no name or contents, so it may change. An open file keeps the version that was made at
//! its last read from offset 0.
//!
//! procps reads its own process before any other. So unless the view has a reader, `self` is the real process
//! that asks. If the view has no task of that number, the asker alone finds a small one there, which is not listed.

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod filesystem;
mod visitor;

use std::io;
use std::path::Path;

use fuser::{BackgroundSession, Config, MountOption, SessionACL};
pub use throng_procfs as procfs;
use throng_procfs::{Facts, Procfs, Tasks};

/// In a [frozen](Options::frozen) view, the serial of the tasks that come, change and go all the same.
pub const LIVE_SERIAL: u64 = u64::MAX;

/// How to mount a view. By default it is for every user, with its modes enforced, and may change.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Options {
    is_frozen: bool,
    is_private: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Promises that the view never changes, so that the kernel may keep its names and contents. Files then have
    /// their true sizes.
    pub fn frozen(self) -> Self {
        Self {
            is_frozen: true,
            ..self
        }
    }

    /// For the user who mounts it, and nobody else. `fusermount3` then needs no `user_allow_other`.
    pub fn private(self) -> Self {
        Self {
            is_private: true,
            ..self
        }
    }

    /// Mounts it, read-only.
    ///
    /// # Errors
    /// It needs `/dev/fuse`, and either the right to mount or `fusermount3` with `user_allow_other`.
    pub fn mount<V>(self, procfs: Procfs<V>, directory: impl AsRef<Path>) -> io::Result<Mount>
    where
        V: Tasks + Facts + Send + Sync + 'static,
    {
        let (directory, mut config) = (directory.as_ref(), Config::default());
        config.acl = if self.is_private {
            SessionACL::Owner
        } else {
            SessionACL::All
        };
        config.mount_options = vec![
            MountOption::FSName("throng".into()),
            MountOption::RO,
            MountOption::DefaultPermissions,
            MountOption::NoExec,
        ];
        let served = filesystem::Served::new(procfs, self);
        fuser::spawn_mount(served, directory, &config).map(Mount).map_err(|error| {
            let (directory, said) = (directory.display(), error.to_string());
            let cause = format!("cannot mount on {directory}: {} (it needs a directory, /dev/fuse and the right to mount)", said.trim());
            io::Error::new(error.kind(), cause)
        })
    }
}

/// A mounted view, served by a thread of its own. It is unmounted when this is dropped.
#[derive(Debug)]
pub struct Mount(BackgroundSession);

impl Mount {
    /// Mounts it with the default [`Options`].
    ///
    /// # Errors
    /// As for [`Options::mount`].
    pub fn new<V>(procfs: Procfs<V>, directory: impl AsRef<Path>) -> io::Result<Self>
    where
        V: Tasks + Facts + Send + Sync + 'static,
    {
        Options::new().mount(procfs, directory)
    }

    /// Unmounts it, and waits for its thread.
    ///
    /// # Errors
    /// Those of unmounting, which dropping ignores.
    pub fn unmount(self) -> io::Result<()> {
        self.0.umount_and_join()
    }
}
