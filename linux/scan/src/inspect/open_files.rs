//! A process's open files. Nothing here calls the file system that a file is on, so one that hangs
//! does not block the caller.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use throng_procfs::Pid;

use crate::files::value_of;
use crate::source::read_file;

/// The numbers of a process's first `max` descriptors, in ascending order.
pub fn descriptors(pid: Pid, max: usize) -> Vec<u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter();
    let number = |entry: std::fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    let entries = entries.flatten().map_while(Result::ok);
    entries.filter_map(number).take(max).collect()
}

/// What a descriptor refers to: a path, or text such as `socket:[5012]`.
pub fn descriptor_target(pid: Pid, descriptor: u32) -> Option<Vec<u8>> {
    let target = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    Some(target.into_os_string().into_vec())
}

/// Part of `/proc/PID/fdinfo/FD`.
#[derive(Clone, Copy, Debug)]
pub struct DescriptorInfo {
    /// The file offset.
    pub position: u64,
    /// The file's inode number, from Linux 5.14.
    pub inode: Option<u64>,
    /// Whether a lock is held through it.
    pub holds_lock: bool,
    /// Whether it is open for reading.
    pub is_readable: bool,
}

/// Reads a descriptor's `fdinfo`.
pub fn descriptor_info(pid: Pid, descriptor: u32) -> Option<DescriptorInfo> {
    let text = read_file(Path::new(&format!("/proc/{pid}/fdinfo/{descriptor}")))?;
    // The flags are in octal, and the access mode is in the last digit.
    let flags: u64 = value_of(&text, "flags:")?;
    Some(DescriptorInfo {
        is_readable: (flags % 10) as i32 & libc::O_ACCMODE != libc::O_WRONLY,
        position: value_of(&text, "pos:")?,
        inode: value_of(&text, "ino:"),
        holds_lock: memchr::memmem::find(&text, b"\nlock:").is_some(),
    })
}
