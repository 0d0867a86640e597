//! Finding the program on `PATH`, and rejecting one into which the library cannot be preloaded.
//! Such a program would silently use the kernel's System V IPC.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, getxattr};
use rustix::process::getuid;
use throng_preload::LIBRARY;

use crate::launch::{CANNOT_RUN, NOT_FOUND};
use crate::view::Failure;

/// The longest chain of `#!` interpreters that Linux follows.
const MAX_INTERPRETER_DEPTH: usize = 5;
/// The type of the ELF program header that names the dynamic loader.
const PT_INTERP: u32 = 3;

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

/// Fails if the library cannot be preloaded into the program or, for a script, into its
/// interpreter. Any other problem, such as a missing file, is left for `exec` to report.
pub fn check(program: &Path) -> Result<(), Failure> {
    let mut path = program.to_path_buf();
    for _ in 0..=MAX_INTERPRETER_DEPTH {
        let mut header = [0; 256];
        let file = fs::metadata(&path)
            .is_ok_and(|metadata| metadata.is_file())
            .then(|| File::open(&path).ok())
            .flatten();
        let length = file
            .as_ref()
            .and_then(|file| file.read_at(&mut header, 0).ok())
            .unwrap_or(0);
        if let Some(line) = header[..length].strip_prefix(b"#!") {
            let interpreter = line
                .trim_ascii_start()
                .split(|byte| b" \t\n\0".contains(byte))
                .next();
            path = OsStr::from_bytes(interpreter.unwrap_or_default()).into();
        } else if let Some(problem) = privilege_problem(&path)
            .or_else(|| elf_problem(&file.filter(|_| !is_loader(&path))?, &header))
        {
            let subject = if path == program {
                "it".into()
            } else {
                format!("its interpreter {}", path.display())
            };
            let cause = format!(
                "cannot run {}: {subject} {problem}, so throng's library cannot be preloaded into it",
                program.display()
            );
            return Err(Failure::Status(CANNOT_RUN, cause));
        } else {
            break;
        }
    }
    Ok(())
}

/// Whether this is the dynamic loader itself. It has no `PT_INTERP`, like a static program, but it
/// does honour `LD_PRELOAD`.
fn is_loader(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| {
        path.file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"ld-linux"))
    })
}

/// Says how the file could gain privileges on `exec`, if it could. When a program does, the loader
/// runs in secure-execution mode, and ignores paths in `LD_PRELOAD`. A set-user-ID or set-group-ID
/// file is reported even if the caller already has that ID. File capabilities give root nothing
/// new.
fn privilege_problem(path: &Path) -> Option<&'static str> {
    let mode = fs::metadata(path)
        .ok()
        .filter(|metadata| metadata.is_file())?
        .mode();
    match () {
        () if mode & 0o4000 != 0 => Some("is setuid"),
        // The kernel honours the set-group-ID bit only if the group may execute the file.
        () if mode & 0o2010 == 0o2010 => Some("is setgid"),
        () => (!getuid().is_root()
            && getxattr(path, "security.capability", &mut [0u8; 64]).is_ok())
        .then_some("has file capabilities"),
    }
}

/// Says why an ELF file cannot load the library, if it cannot. `header` is the start of the file.
fn elf_problem(file: &File, header: &[u8; 256]) -> Option<&'static str> {
    /// The `N` bytes at offset `at`.
    fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
        *bytes[at..].first_chunk().expect("it is within the header")
    }
    header.starts_with(b"\x7fELF").then_some(())?;
    // Compare `EI_CLASS` and `EI_DATA` (word size and byte order), and `e_machine`, with those of
    // the preload library.
    if header[4..6] != LIBRARY[4..6] || header[18..20] != LIBRARY[18..20] {
        return Some("is built for another architecture");
    }
    // `e_phoff` and `e_phnum` of `Elf64_Ehdr`. Each `Elf64_Phdr` has 56 bytes.
    let (table_offset, count) = (
        u64::from_ne_bytes(field(header, 32)),
        u16::from_ne_bytes(field(header, 56)),
    );
    let mut entries = vec![[0; 56]; count.into()];
    file.read_exact_at(entries.as_flattened_mut(), table_offset)
        .ok()?;
    let Some(entry) = entries
        .iter()
        .find(|entry| u32::from_ne_bytes(field(*entry, 0)) == PT_INTERP)
    else {
        return Some("is statically linked");
    };
    // The loader's path is `p_filesz` bytes at `p_offset`.
    let mut loader = vec![0; u64::from_ne_bytes(field(entry, 32)).min(4_096) as usize];
    file.read_exact_at(&mut loader, u64::from_ne_bytes(field(entry, 8)))
        .ok()?;
    (memchr::memmem::find(&loader, b"ld-musl").is_some() != cfg!(target_env = "musl"))
        .then_some("uses another C library")
}
