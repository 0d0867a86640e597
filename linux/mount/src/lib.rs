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
//! The kernel is told to cache no name or contents, so a view may change. An open file keeps the version that was made at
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

/// A mounted view, served by a thread of its own. It is unmounted when this is dropped.
#[derive(Debug)]
pub struct Mount(BackgroundSession);

impl Mount {
    /// Mounts it, read-only, for every user and with its modes enforced.
    ///
    /// # Errors
    /// It needs `/dev/fuse`, and either the right to mount or `fusermount3` with `user_allow_other`.
    pub fn new<V>(procfs: Procfs<V>, directory: impl AsRef<Path>) -> io::Result<Self>
    where
        V: Tasks + Facts + Send + Sync + 'static,
    {
        let (directory, mut config) = (directory.as_ref(), Config::default());
        config.acl = SessionACL::All;
        config.mount_options = vec![
            MountOption::FSName("throng".into()),
            MountOption::RO,
            MountOption::DefaultPermissions,
            MountOption::NoExec,
        ];
        fuser::spawn_mount(filesystem::Served::new(procfs), directory, &config).map(Self).map_err(|error| {
            let cause = format!("cannot mount on {}: {error} (it needs a directory, /dev/fuse and the right to mount)", directory.display());
            io::Error::new(error.kind(), cause)
        })
    }

    /// Unmounts it, and waits for its thread.
    ///
    /// # Errors
    /// Those of unmounting, which dropping ignores.
    pub fn unmount(self) -> io::Result<()> {
        self.0.umount_and_join()
    }
}
