//! Finding the program on `PATH`, and warning if it cannot use the library.

use std::env;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, CWD, access};
use throng_preload::Program;

use crate::launch::NOT_FOUND;
use crate::view::Failure;

/// Searches `PATH` as `execvp` does. If no match is executable it returns the first, so that `exec`
/// reports the error.
pub fn find(name: &OsStr) -> Result<PathBuf, Failure> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let in_directory = |directory: PathBuf| {
        if directory.as_os_str().is_empty() {
            Path::new(".").join(name)
        } else {
            directory.join(name)
        }
    };
    let files: Vec<_> = env::split_paths(&path)
        .map(in_directory)
        .filter(|file| file.is_file())
        .collect();
    let found = files
        .iter()
        .find(|file| access(*file, Access::EXEC_OK).is_ok())
        .or(files.first());
    found.cloned().ok_or_else(|| {
        Failure::Status(
            NOT_FOUND,
            format!("cannot run {}: it is not on PATH", name.display()),
        )
    })
}

/// Examines the program, or returns `None` if it cannot start, which is left for `exec` to report.
pub fn inspect(path: &Path) -> Option<Program> {
    Program::inspect(CWD, &CString::new(path.as_os_str().as_bytes()).ok()?, false)
}

/// Whether this process is inside another run, whose library warns about the program at `exec`.
pub fn is_checked_by_enclosing_run() -> bool {
    // SAFETY: the name is a C string, and the result is only compared.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"throng_checks_programs".as_ptr()) }.is_null()
}
