//! Mounts a [`Procfs`] through FUSE, so that unmodified `ps`, `top` and psutil can read it.
//!
//! The data comes from a *view*: any type that implements the [`Tasks`] and [`SystemInfo`] traits
//! of `throng-procfs`, such as a sandbox's task table or a saved snapshot. "The kernel" in this
//! crate's documentation is the host kernel, which sends the FUSE requests.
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
//! The view may change while it is mounted, because the kernel is told to cache neither directory
//! entries nor contents, and attributes for only 0.1 s. An open file keeps the contents from its
//! last read at offset 0. For a view that never changes, [`Options::frozen`] turns the caching on.
//!
//! procps reads its own process before any other, so `/proc/self` must resolve. The view can choose
//! where that symlink points, with [`reader`](Tasks::reader). Otherwise the mount looks in the view
//! for the PID of the *requester*, the host thread that made the FUSE request, and `/proc/self`
//! points to the process of the task with that ID. If the view has no such task, the mount adds a
//! placeholder process with that PID, named `viewer`. It does so whether or not the view has a
//! `reader`. Only the requester's process can look up the placeholder, and no listing includes it.
//!
//! `/proc/thread-self` points to the requester's TID within that process, or to the process's
//! leader if the view has that TID in another process.
//!
//! FUSE gives only the requester's TID, so its PID comes from the procfs that was on `/proc` before
//! the mount. If that was not the procfs of the mounter's PID namespace, each thread is taken for a
//! process.

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod filesystem;
mod host_tasks;
mod requester;

use std::io;
use std::path::Path;

use fuser::{BackgroundSession, Config, MountOption, SessionACL};
pub use throng_procfs as procfs;
use throng_procfs::{Procfs, SystemInfo, Tasks};

/// A reserved value of [`serial`](procfs::TaskId::serial), the number that tells apart tasks that
/// had the same TID at different times.
///
/// In a [frozen](Options::frozen) view, the kernel does not cache the directory entries of a task
/// with this serial, and caches their attributes for only 0.1 s. Give it to tasks that can still
/// appear or exit. Their files are still read through the page cache, so a change that leaves a
/// file's size the same may not show.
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

    /// Promises that the view never changes, except for tasks whose serial is `LIVE_SERIAL`, so
    /// that the kernel may cache its directory entries and contents. Files then report their true
    /// sizes instead of 0.
    pub fn frozen(self) -> Self {
        Self {
            is_frozen: true,
            ..self
        }
    }

    /// Restricts access to the user who mounts the view, by leaving out FUSE's `allow_other`. This
    /// is unrelated to mount propagation (`MS_PRIVATE`). `fusermount3` then works without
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
    /// Unless access is restricted with [`private`](Self::private), `fusermount3` needs
    /// `user_allow_other`.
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
