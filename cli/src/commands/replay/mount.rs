//! `replay --mount`: serving a directory until a signal comes, or someone unmounts it.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use throng_mount::Options;
use throng_mount::procfs::{Layout, Procfs};

use super::view::View;
use crate::launch;
use crate::launch::helper::{self, HelperProcess};
use crate::launch::signals::{self, Signals};
use crate::view::Failure;

/// How soon it notices that it has been unmounted.
const GLANCE: Duration = Duration::from_millis(100);
const FUSE_SUPER_MAGIC: rustix::fs::FsWord = 0x6573_5546;

pub fn serve(view: View, layout: Layout, directory: &Path) -> Result<ExitCode, Failure> {
    let failed = |error| format!("cannot mount on {directory:?}: {error}");
    let directory = &directory
        .canonicalize()
        .and_then(|path| path.read_dir().map(|_| path))
        .map_err(failed)?;
    if rustix::fs::statfs(directory).is_ok_and(|found| found.f_type == FUSE_SUPER_MAGIC)
        && directory.join("loadavg").exists()
    {
        return Err(format!("cannot mount on {directory:?}: a snapshot is there already").into());
    }
    let device = || rustix::fs::stat(directory).map(|found| found.st_dev);
    let beneath = device();

    Signals::hold();
    // For `SIGKILL`, which would leave a dead mount.
    let watchdog = HelperProcess::start(|line| {
        let _ = rustix::process::setsid();
        launch::let_go_of_descriptors();
        helper::listen(&line);
        if let Err(Errno::NOTCONN | Errno::CONNABORTED) = rustix::fs::statfs(directory) {
            detach(directory);
        }
    });
    let _watchdog = watchdog.map_err(failed)?;
    let mount = Options::new()
        .frozen()
        .private()
        .mount(Procfs::new(view).with_layout(layout), directory);
    // Its own unmounting waits for whoever is still inside.
    std::mem::forget(mount.map_err(|error| error.to_string())?);

    while device() != beneath {
        match signals::next_within(GLANCE) {
            None | Some(SIGCHLD | SIGCONT | SIGURG | SIGWINCH) => {}
            Some(signal) if signals::is_ignored(signal) => {}
            Some(signal @ (SIGTSTP | SIGTTIN | SIGTTOU)) => signals::undergo(signal),
            Some(_) if detach(directory) => break,
            Some(_) => return Err(format!("cannot unmount {directory:?}").into()),
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn detach(directory: &Path) -> bool {
    let through = |helper| {
        Command::new(helper)
            .args(["-uqz", "--"])
            .arg(directory)
            .status()
            .is_ok_and(|status| status.success())
    };
    unmount(directory, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok()
        || ["fusermount3", "fusermount"].into_iter().any(through)
}
