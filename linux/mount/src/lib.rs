//! Mounts a [`Procfs`] through FUSE, so that unmodified `ps`, `top` and psutil can read it.
//!
//! The data comes from a *view*: any type that implements the [`Tasks`] and [`SystemInfo`] traits
//! of `throng-procfs`, such as a sandbox's task table or a saved snapshot. "The kernel" in these
//! pages is the Linux that the view is mounted on.
//!
//! ```no_run
//! use throng_mount::Mount;
//! use throng_mount::procfs::{SystemInfo, Procfs, Tasks};
//!
//! fn list(view: impl Tasks + SystemInfo + Send + Sync + 'static) -> std::io::Result<()> {
//!     // procps reads only /proc, so do this in a private mount namespace.
//!     let _mount = Mount::new(Procfs::new(view), "/proc")?;
//!     std::process::Command::new("ps").arg("-eLf").status().map(drop)
//! }
//! ```
//!
//! The view may change while it is mounted, because Linux is told to cache neither names nor
//! contents, and attributes for only 0.1 s. An open file keeps the contents from its last read at
//! offset 0. For a view that never changes, [`Options::frozen`] turns the caching on.
//!
//! procps reads its own process before any other, so that process must exist. Unless the view names
//! a [`reader`](Tasks::reader), the mount takes the real TID of the thread that made the FUSE
//! request, which for a single-threaded program is its PID. `self` points to the process of the
//! view's task with that TID. If the view has no such task, the mount adds a placeholder process
//! named `viewer`. Only that thread can find the placeholder, and no listing includes it.

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod filesystem;
mod requester;

use std::io;
use std::path::Path;

use fuser::{BackgroundSession, Config, MountOption, SessionACL};
pub use throng_procfs as procfs;
use throng_procfs::{Procfs, SystemInfo, Tasks};

/// The [`serial`](procfs::TaskId::serial) that exempts a task's names and attributes from the
/// lasting caching of a [frozen](Options::frozen) view. Give it to tasks that can still appear or
/// exit. Their files are still read through the page cache, so a change that leaves a file's size
/// the same may not show.
pub const LIVE_SERIAL: u64 = u64::MAX;

/// How to mount a view. By default every user may access the mount, subject to each file's
/// permission bits, and the view may change while it is mounted.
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

    /// Promises that the view never changes, so that the kernel may cache its names and contents.
    /// Files then report their true sizes instead of 0.
    pub fn frozen(self) -> Self {
        Self {
            is_frozen: true,
            ..self
        }
    }

    /// Restricts access to the user who mounts the view. `fusermount3` then works without
    /// `user_allow_other` in `/etc/fuse.conf`.
    pub fn private(self) -> Self {
        Self {
            is_private: true,
            ..self
        }
    }

    /// Mounts `procfs` on `directory`, read-only.
    ///
    /// # Errors
    /// Mounting failed. It needs `/dev/fuse`, and either the privilege to mount or `fusermount3`.
    /// Unless the mount is [private](Self::private), `fusermount3` needs `user_allow_other`.
    pub fn mount<V>(self, procfs: Procfs<V>, directory: impl AsRef<Path>) -> io::Result<Mount>
    where
        V: Tasks + SystemInfo + Send + Sync + 'static,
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
        let filesystem = filesystem::FuseProcfs::new(procfs, self);
        fuser::spawn_mount(filesystem, directory, &config).map(Mount).map_err(|error| {
            let (directory, message) = (directory.display(), error.to_string());
            let cause = format!("cannot mount on {directory}: {} (it needs a directory, /dev/fuse and the right to mount)", message.trim());
            io::Error::new(error.kind(), cause)
        })
    }
}

/// A mounted view, served by a thread of its own. It is unmounted when this is dropped.
#[derive(Debug)]
pub struct Mount(BackgroundSession);

impl Mount {
    /// Mounts `procfs` on `directory` with the default [`Options`].
    ///
    /// # Errors
    /// As for [`Options::mount`].
    pub fn new<V>(procfs: Procfs<V>, directory: impl AsRef<Path>) -> io::Result<Self>
    where
        V: Tasks + SystemInfo + Send + Sync + 'static,
    {
        Options::new().mount(procfs, directory)
    }

    /// Unmounts the view, and waits for the thread that served it to exit.
    ///
    /// # Errors
    /// Unmounting failed. Dropping a `Mount` ignores such errors.
    pub fn unmount(self) -> io::Result<()> {
        self.0.umount_and_join()
    }
}
