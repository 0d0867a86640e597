//! Finding out which IPC namespaces are in use, by searching `/proc/PID/environ` of every process
//! for the variable that names one.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use throng_preload::NAMESPACE_VARIABLE;

/// Drops from `directories`, the namespaces that the caller wants to delete, each one that another
/// process names in its environment. An environment that cannot be read, such as another user's,
/// counts as naming none. If some process stays in the middle of `exec`, it could be using any of
/// the namespaces, so the list is emptied.
pub fn retain_unreferenced(directories: &mut Vec<PathBuf>) {
    let own_pid = std::process::id().to_string();
    let Ok(entries) = fs::read_dir("/proc") else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        if directories.is_empty() {
            return;
        } else if name == *own_pid || !name.as_bytes()[0].is_ascii_digit() {
            continue;
        }
        let Some(environment) = environment_of(&entry.path()) else {
            return directories.clear();
        };
        for variable in environment.split(|&byte| byte == 0) {
            if let Some(value) = variable
                .strip_prefix(NAMESPACE_VARIABLE.as_bytes())
                .and_then(|rest| rest.strip_prefix(b"="))
            {
                directories.retain(|directory| directory.as_os_str().as_bytes() != value);
            }
        }
    }
}

/// Reads the environment from a `/proc/PID` directory. It is empty if it cannot be read.
///
/// For a moment during `exec`, a process has an executable but neither arguments nor an
/// environment. This waits about 50 ms for that to pass, and returns `None` if it does not.
fn environment_of(process: &Path) -> Option<Vec<u8>> {
    for _ in 0..50 {
        let read = |name| fs::read(process.join(name));
        match read("environ") {
            Ok(environment)
                if environment.is_empty() && fs::read_link(process.join("exe")).is_ok() => {}
            environment => return Some(environment.unwrap_or_default()),
        }
        let has_arguments = !read("cmdline").is_ok_and(|arguments| arguments.is_empty());
        // The environment is really empty, or `exec` has finished since the first read.
        if has_arguments {
            return Some(read("environ").unwrap_or_default());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}
