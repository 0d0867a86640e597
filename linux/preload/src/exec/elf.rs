//! Reading from an ELF file whether its calls will go through the library. The file may be damaged,
//! and is then left for `exec` to reject.

use std::os::fd::BorrowedFd;

use rustix::io::pread;

use super::program::{HEADER_BYTES, Obstacle};

const ET_DYN: u16 = 3;
const PT_DYNAMIC: u32 = 2;
const PT_INTERP: u32 = 3;
const DT_VERDEF: u64 = 0x6fff_fffc;
const DT_FLAGS_1: u64 = 0x6fff_fffb;
const DF_1_PIE: u64 = 0x0800_0000;

/// How much is read at a time. It is small because a signal handler's stack may be.
const CHUNK_BYTES: usize = 896;
/// The most that is read of any one table.
const MAX_TABLE_BYTES: u64 = 1 << 16;

/// The offset and length of a part of the file.
type Extent = (u64, u64);

/// The `N` bytes at offset `at`.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("it is within the record")
}

fn half(bytes: &[u8], at: usize) -> u16 {
    u16::from_ne_bytes(field(bytes, at))
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from_ne_bytes(field(bytes, at))
}

/// Calls `visit` with each record of `N` bytes in a table. Returns `None` if the table is cut short.
fn each_record<const N: usize>(
    file: BorrowedFd<'_>,
    (start, length): Extent,
    mut visit: impl FnMut(&[u8; N]),
) -> Option<()> {
    let (mut buffer, length) = ([0; CHUNK_BYTES], length.min(MAX_TABLE_BYTES) as usize);
    let step = CHUNK_BYTES / N * N;
    for done in (0..length).step_by(step) {
        let chunk = &mut buffer[..step.min(length - done)];
        let count = pread(file, &mut *chunk, start.checked_add(done as u64)?).ok()?;
        (count == chunk.len()).then_some(())?;
        chunk.as_chunks().0.iter().for_each(&mut visit);
    }
    Some(())
}

/// Whether `text` occurs in a part of the file. Its first byte must not recur in it.
fn contains(file: BorrowedFd<'_>, extent: Extent, text: &[u8]) -> bool {
    let mut matched = 0;
    each_record(file, extent, |&[byte]| match text.get(matched) {
        None => {}
        Some(&next) if next == byte => matched += 1,
        Some(_) => matched = usize::from(byte == text[0]),
    });
    matched == text.len()
}

/// What keeps the program from using the library, if anything. `header` is the start of the file.
pub fn obstacle(file: BorrowedFd<'_>, header: &[u8; HEADER_BYTES]) -> Option<Obstacle> {
    unsafe extern "C" {
        /// The ELF header of the library or executable that contains this code, from the linker.
        safe static __ehdr_start: [u8; 64];
    }
    header.starts_with(b"\x7fELF").then_some(())?;
    // `EI_CLASS` and `EI_DATA`, which are the word size and byte order, and `e_machine`.
    if header[4..6] != __ehdr_start[4..6] || header[18..20] != __ehdr_start[18..20] {
        return Some(Obstacle::OtherArchitecture);
    }
    // `e_phoff` and `e_phnum` locate the `Elf64_Phdr`s, and their `p_offset` and `p_filesz` a segment.
    let (mut loader, mut dynamic) = (None, None);
    let table = (long(header, 32), u64::from(half(header, 56)) * 56);
    each_record::<56>(file, table, |entry| {
        let extent = Some((long(entry, 8), long(entry, 32)));
        match u32::from_ne_bytes(field(entry, 0)) {
            PT_INTERP => loader = extent,
            PT_DYNAMIC => dynamic = extent,
            _ => {}
        }
    })?;
    // throng's own static executable reaches a namespace without the library, as in `throng ipcs`.
    let if_static = || (!has_section(file, header, b"throng.self")).then_some(Obstacle::Static);
    let is_musl = match (loader, dynamic) {
        (Some(path), _) => contains(file, path, b"-musl"),
        // A static PIE, or a loader that is being run as a program. Of the loaders, only glibc's has
        // symbol versions.
        (None, Some(dynamic)) if half(header, 16) == ET_DYN => {
            let (mut is_pie, mut has_versions) = (false, false);
            each_record::<16>(file, dynamic, |entry| {
                is_pie |= long(entry, 0) == DT_FLAGS_1 && long(entry, 8) & DF_1_PIE != 0;
                has_versions |= long(entry, 0) == DT_VERDEF;
            })?;
            if is_pie {
                return if_static();
            }
            !has_versions
        }
        (None, _) => return if_static(),
    };
    match is_musl == cfg!(target_env = "musl") {
        true if loader.is_some_and(|path| has_older_glibc(file, path) == Some(true)) => {
            Some(Obstacle::OlderLibc)
        }
        // Go's linker makes the sections `.go.buildinfo` and `.note.go.buildid`.
        true => has_section(file, header, b"go.buildi").then_some(Obstacle::Go),
        false => Some(Obstacle::OtherLibc),
    }
}

/// Whether the program's loader, whose path is in this part of the file, is from a glibc before 2.35,
/// and this process's is not. The library then needs symbol versions that the program's glibc lacks.
/// 2.35 is the last release that added a version to the loader.
#[cfg(target_env = "gnu")]
#[inline(never)]
fn has_older_glibc(file: BorrowedFd<'_>, (start, _): Extent) -> Option<bool> {
    use std::ffi::CStr;
    use std::os::fd::AsFd;

    /// A loader has the names of its versions here, the last of which is `GLIBC_PRIVATE`.
    const NAMES: Extent = (0, 4096);
    let mut path = [0; HEADER_BYTES];
    pread(file, &mut path, start).ok()?;
    let loader = super::program::open(rustix::fs::CWD, CStr::from_bytes_until_nul(&path).ok()?)?;
    let defines = |version| contains(loader.as_fd(), NAMES, version);
    // SAFETY: it returns a constant C string.
    let own = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    Some(own >= c"2.35" && !defines(b"GLIBC_2.35") && defines(b"GLIBC_PRIVATE"))
}

#[cfg(not(target_env = "gnu"))]
fn has_older_glibc(_: BorrowedFd<'_>, _: Extent) -> Option<bool> {
    None
}

/// Whether a section's name contains `text`. Stripping keeps the names.
fn has_section(file: BorrowedFd<'_>, header: &[u8; HEADER_BYTES], text: &[u8]) -> bool {
    // `e_shoff` and `e_shstrndx` locate the `Elf64_Shdr` of the sections' names.
    let entry = long(header, 40).saturating_add(u64::from(half(header, 62)) * 64);
    let mut names = (0, 0);
    if half(header, 62) != 0 {
        each_record::<64>(file, (entry, 64), |entry| {
            names = (long(entry, 24), long(entry, 32));
        });
    }
    contains(file, names, text)
}
