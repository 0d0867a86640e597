//! The lines of `maps` and `mounts`, and the targets of a task's links.

use core::ops::Range;

use super::Sink;
use crate::Device;

/// In `maps`, a name starts after this many bytes.
const NAME_COLUMN: usize = 73;

/// Writes a text, with each of the `special` bytes as a backslash and three octal digits.
fn put_escaped(out: &mut dyn Sink, text: &[u8], special: &[u8]) {
    for part in text.split_inclusive(|byte| special.contains(byte)) {
        match part.split_last() {
            Some((last, plain)) if special.contains(last) => {
                out.put(plain);
                write!(out, "\\{last:03o}");
            }
            _ => out.put(part),
        }
    }
}

/// A range of a task's memory: a line of `maps`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping<'a> {
    /// Its addresses.
    pub range: Range<u64>,
    /// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`, which are 1, 2 and 4.
    pub protection: u32,
    /// Whether it is `MAP_SHARED`.
    pub is_shared: bool,
    /// Where in its file it starts.
    pub offset: u64,
    /// That file's device.
    pub device: Device,
    /// That file's inode number.
    pub inode: u64,
    /// That file's path, a name such as `[heap]`, or nothing.
    pub name: &'a [u8],
}

impl<'a> Mapping<'a> {
    /// A private mapping of no file.
    pub fn new(range: Range<u64>, protection: u32, name: &'a [u8]) -> Self {
        Self {
            range,
            protection,
            name,
            ..Self::default()
        }
    }

    /// Writes its line.
    pub fn write(&self, out: &mut dyn Sink) {
        let (mut column, Range { start, end }) = (0, &self.range);
        let mut counted = |bytes: &[u8]| {
            column += bytes.len();
            out.put(bytes);
        };
        let [read, write, execute] = [(1, 'r'), (2, 'w'), (4, 'x')].map(|(bit, letter)| {
            if self.protection & bit == 0 {
                '-'
            } else {
                letter
            }
        });
        let (sharing, major, minor) = (
            if self.is_shared { 's' } else { 'p' },
            self.device.major(),
            self.device.minor(),
        );
        write!(
            &mut counted as &mut dyn Sink,
            "{start:08x}-{end:08x} {read}{write}{execute}{sharing} {:08x} {major:02x}:{minor:02x} {} ",
            self.offset, self.inode
        );
        if !self.name.is_empty() {
            write!(out, "{:1$}", "", NAME_COLUMN.saturating_sub(column).max(1));
            put_escaped(out, self.name, b"\n");
        }
        out.put(b"\n");
    }
}

/// A mounted file system: a line of `mounts`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mount<'a> {
    /// Its device, or any name.
    pub source: &'a [u8],
    /// Where it is mounted.
    pub target: &'a [u8],
    /// Its type, such as `tmpfs`.
    pub file_system: &'a str,
    /// Its options, joined by commas, such as `rw,nosuid`.
    pub options: &'a str,
}

impl<'a> Mount<'a> {
    /// A mount with these members.
    pub const fn new(
        source: &'a [u8],
        target: &'a [u8],
        file_system: &'a str,
        options: &'a str,
    ) -> Self {
        Self {
            source,
            target,
            file_system,
            options,
        }
    }

    /// Writes its line.
    pub fn write(&self, out: &mut dyn Sink) {
        let source = if self.source.is_empty() {
            b"none"
        } else {
            self.source
        };
        let (with_hash, without) = (&b" \t\n\\#"[..], &b" \t\n\\"[..]);
        for (text, special) in [
            (source, with_hash),
            (self.target, without),
            (self.file_system.as_bytes(), with_hash),
            (self.options.as_bytes(), b" \t\n"),
        ] {
            put_escaped(out, text, special);
            out.put(b" ");
        }
        out.put(b"0 0\n");
    }
}

/// An entry of `PID/ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is named as its entry is")]
pub enum NamespaceName {
    Net,
    Uts,
    Ipc,
    Pid,
    PidForChildren,
    User,
    Mnt,
    Cgroup,
    Time,
    TimeForChildren,
}

impl NamespaceName {
    /// Each with its name, in Linux's order.
    pub(crate) const ALL: [(Self, &'static str); 10] = [
        (Self::Net, "net"),
        (Self::Uts, "uts"),
        (Self::Ipc, "ipc"),
        (Self::Pid, "pid"),
        (Self::PidForChildren, "pid_for_children"),
        (Self::User, "user"),
        (Self::Mnt, "mnt"),
        (Self::Cgroup, "cgroup"),
        (Self::Time, "time"),
        (Self::TimeForChildren, "time_for_children"),
    ];
}

/// What a task's `exe`, `cwd`, `root`, `fd/N` or `ns/NAME` leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkTarget<'a> {
    /// A file, by its path.
    Path(&'a [u8]),
    /// A file that had this path until it was unlinked.
    Deleted(&'a [u8]),
    /// A pipe, by its inode number.
    Pipe(u64),
    /// A socket, by its inode number.
    Socket(u64),
    /// A file with no inode of its own, by a name such as `[eventfd]` or `[pidfd]`.
    Anonymous(&'a str),
    /// A namespace, by its inode number.
    Namespace(NamespaceName, u64),
}

impl LinkTarget<'_> {
    /// Writes what `readlink` gives.
    pub fn write(self, out: &mut dyn Sink) {
        match self {
            Self::Path(path) => out.put(path),
            Self::Deleted(path) => [path, b" (deleted)"]
                .into_iter()
                .for_each(|part| out.put(part)),
            Self::Pipe(inode) => write!(out, "pipe:[{inode}]"),
            Self::Socket(inode) => write!(out, "socket:[{inode}]"),
            Self::Anonymous(name) => write!(out, "anon_inode:{name}"),
            Self::Namespace(name, inode) => {
                let name = NamespaceName::ALL[name as usize].1;
                write!(out, "{}:[{inode}]", name.trim_end_matches("_for_children"));
            }
        }
    }
}
