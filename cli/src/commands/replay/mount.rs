//! `replay --mount`: serves the snapshot on a directory until a signal arrives or someone unmounts
//! it.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use throng_mount::Options;
use throng_mount::procfs::{Layout, Procfs};
use throng_scan::FUSE_SUPER_MAGIC;

use super::snapshot_view::SnapshotView;
use crate::launch;
use crate::launch::helper::{self, HelperProcess};
use crate::launch::signals::{self, SavedSignals};
use crate::view::Failure;

/// How often to check whether the directory has been unmounted.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Mounts the snapshot on `directory`, and returns once it is unmounted.
pub fn serve(view: SnapshotView, layout: Layout, directory: &Path) -> Result<ExitCode, Failure> {
    let failed = |error| format!("cannot mount on {directory:?}: {error}");
    let directory = &directory
        .canonicalize()
        .and_then(|path| path.read_dir().map(|_| path))
        .map_err(failed)?;
    if rustix::fs::statfs(directory).is_ok_and(|stat| stat.f_type == FUSE_SUPER_MAGIC)
        && directory.join("loadavg").exists()
    {
        return Err(format!("cannot mount on {directory:?}: a snapshot is there already").into());
    }
    // When the directory has this device number again, the mount is gone.
    let device = || rustix::fs::stat(directory).map(|stat| stat.st_dev);
    let underlying_device = device();

    SavedSignals::block_all();
    // If this process is killed by `SIGKILL`, its mount stays behind and fails every access with
    // `ENOTCONN`. The watchdog waits for this process to exit, and detaches such a mount.
    let watchdog = HelperProcess::start(|socket| {
        let _ = rustix::process::setsid();
        launch::close_inherited_descriptors();
        helper::read_until_eof(&socket);
        if let Err(Errno::NOTCONN | Errno::CONNABORTED) = rustix::fs::statfs(directory) {
            detach(directory);
        }
    });
    let _watchdog = watchdog.map_err(failed)?;
    // `frozen` lets the kernel cache the files, since a snapshot never changes. `private` lets only
    // this user access the mount.
    let mount = Options::new()
        .frozen()
        .private()
        .mount(Procfs::new(view).with_layout(layout), directory);
    // Dropping the mount would block for as long as any process uses it. It is detached below
    // instead.
    std::mem::forget(mount.map_err(|error| error.to_string())?);

    while device() != underlying_device {
        match signals::wait_timeout(POLL_INTERVAL) {
            None | Some(SIGCHLD | SIGCONT | SIGURG | SIGWINCH) => {}
            Some(signal) if signals::is_ignored(signal) => {}
            Some(signal @ (SIGTSTP | SIGTTIN | SIGTTOU)) => signals::raise_unblocked(signal),
            Some(_) if detach(directory) => break,
            Some(_) => return Err(format!("cannot unmount {directory:?}").into()),
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Unmounts lazily, as `umount -l` does, and returns whether that worked. An unprivileged user
/// needs `fusermount` for it.
fn detach(directory: &Path) -> bool {
    let unmount_with = |program| {
        Command::new(program)
            .args(["-uqz", "--"])
            .arg(directory)
            .status()
            .is_ok_and(|status| status.success())
    };
    unmount(directory, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok()
        || ["fusermount3", "fusermount"].into_iter().any(unmount_with)
}
