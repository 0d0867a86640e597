//! Finding the processes whose environment names a namespace.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use throng_preload::NAMESPACE_VARIABLE;

/// Keeps the directories that no process is seen to name.
pub fn retain_unnamed(directories: &mut Vec<PathBuf>) {
    let own = std::process::id().to_string();
    let Ok(entries) = fs::read_dir("/proc") else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        if directories.is_empty() {
            return;
        } else if name == *own || !name.as_bytes()[0].is_ascii_digit() {
            continue;
        }
        let Some(environment) = environment_of(&entry.path()) else {
            return directories.clear();
        };
        for variable in environment.split(|&byte| byte == 0) {
            if let Some(named) = variable
                .strip_prefix(NAMESPACE_VARIABLE.as_bytes())
                .and_then(|rest| rest.strip_prefix(b"="))
            {
                directories.retain(|directory| directory.as_os_str().as_bytes() != named);
            }
        }
    }
}

/// Empty if it is out of reach. `None` if the process stays in the moment of `exec` when it has a program, but
/// neither arguments nor an environment.
fn environment_of(process: &Path) -> Option<Vec<u8>> {
    for _ in 0..50 {
        let read = |name| fs::read(process.join(name));
        match read("environ") {
            Ok(environment)
                if environment.is_empty() && fs::read_link(process.join("exe")).is_ok() => {}
            environment => return Some(environment.unwrap_or_default()),
        }
        let has_arguments = !read("cmdline").is_ok_and(|arguments| arguments.is_empty());
        if has_arguments {
            return Some(read("environ").unwrap_or_default());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}
