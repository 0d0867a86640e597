//! The `bpf()` system call, and the memory shared with the kernel. All of the crate's unsafe code
//! is here.

use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};

use super::Refusal;
use super::asm::Instruction;

const MAP_CREATE: i32 = 0;
const PROG_LOAD: i32 = 5;
const PROG_RUN: i32 = 10;
const LINK_CREATE: i32 = 28;
const ITER_CREATE: i32 = 33;

const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_PERCPU_ARRAY: u32 = 6;
const MAP_MMAPABLE: u32 = 1 << 10;
const PROG_TYPE_TRACING: u32 = 26;
const PROG_TYPE_SYSCALL: u32 = 31;
const PROG_SLEEPABLE: u32 = 1 << 4;
const ATTACH_TRACE_ITER: u32 = 28;

/// The kernel lets only GPL-compatible programs read its structures.
const LICENCE: &std::ffi::CStr = c"Dual MIT/GPL";

/// # Safety
/// `attributes` must be laid out as `command` expects, without padding, and any address in it
/// must be valid for what the kernel does there.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the kernel touches `size_of::<T>()` bytes of `attributes`, and the caller vouches
    // for their contents.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result as i32)
    }
}

/// # Safety
/// As for [`bpf`], and `command` must be one that returns a new descriptor.
unsafe fn create<T>(command: i32, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: passed on to the caller; a new descriptor has no other owner.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn failed(action: &str) -> impl Fn(io::Error) -> Refusal {
    move |error| format!("the kernel refused to {action}: {error}").into()
}

/// A map with one entry.
fn create_map(kind: u32, value_bytes: usize, flags: u32) -> Result<OwnedFd, Refusal> {
    let (key_bytes, entries) = (4, 1);
    // SAFETY: these five words are the command's first attributes, and hold no address.
    unsafe {
        create(
            MAP_CREATE,
            &mut [kind, key_bytes, value_bytes as u32, entries, flags],
        )
    }
    .map_err(failed("create a map"))
}

/// A map with a word for each CPU.
pub(super) fn create_per_cpu_map() -> Result<OwnedFd, Refusal> {
    create_map(MAP_TYPE_PERCPU_ARRAY, 8, 0)
}

pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping owns its memory, as a `Box<[u8]>` does.
unsafe impl Send for Mapping {}
// SAFETY: likewise; it is written only through `&mut`.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(fd: BorrowedFd<'_>, len: usize, access: ProtFlags, kind: MapFlags) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { rustix::mm::mmap(null_mut(), len, access, kind, fd, 0) }?;
        Ok(Self {
            start: start.cast(),
            len,
        })
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped until `self` is dropped. This is called on BTF only, which
        // never changes.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and no borrow of it is left.
        let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.len) };
    }
}

/// Adds exactly one page to the caller's resident shared memory, until it is dropped.
pub(super) fn touch_shared_page() -> io::Result<Mapping> {
    let (len, kind) = (
        rustix::param::page_size(),
        MapFlags::SHARED | MapFlags::POPULATE,
    );
    // SAFETY: the kernel chooses the address, so nothing is replaced.
    let start = unsafe { rustix::mm::mmap_anonymous(null_mut(), len, ProtFlags::READ, kind) }?;
    Ok(Mapping {
        start: start.cast(),
        len,
    })
}

/// The kernel's description of its own types.
pub(super) enum TypeData {
    /// Linux 6.16 lets the file be mapped, which is ten times quicker.
    Mapped(Mapping),
    Copied(Vec<u8>),
}

impl TypeData {
    pub fn open() -> io::Result<Self> {
        let mut file = File::open("/sys/kernel/btf/vmlinux")?;
        let len = file.metadata()?.len() as usize;
        if let Ok(mapping) = Mapping::new(file.as_fd(), len, ProtFlags::READ, MapFlags::PRIVATE) {
            return Ok(Self::Mapped(mapping));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Self::Copied(bytes))
    }
}

impl Deref for TypeData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => mapping.bytes(),
            Self::Copied(bytes) => bytes,
        }
    }
}

/// Memory that one program shares with its caller, for requests and results.
pub(super) struct Window {
    memory: Arc<(OwnedFd, Mapping)>,
    /// The part that is this caller's alone.
    lane: Range<usize>,
}

impl Window {
    pub fn new(len: usize) -> Result<Self, Refusal> {
        let map = create_map(MAP_TYPE_ARRAY, len, MAP_MMAPABLE)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let mapping = Mapping::new(map.as_fd(), len, access, MapFlags::SHARED);
        let mapping = mapping.map_err(failed("share a map"))?;
        Ok(Self {
            memory: Arc::new((map, mapping)),
            lane: 0..len,
        })
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the lane lies within the mapping, and is written only through its `Program`,
        // mutably borrowed.
        unsafe {
            std::slice::from_raw_parts(self.memory.1.start.add(self.lane.start), self.lane.len())
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: a window is mapped writable, and `&mut self` keeps readers and the program out
        // of its lane.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.memory.1.start.add(self.lane.start),
                self.lane.len(),
            )
        }
    }
}

impl AsFd for Window {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.memory.0.as_fd()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sleep {
    Never,
    /// Needed to read a task's memory.
    Allowed,
}

/// What an iterator's program returns to end the read, and be run for the same task in the next.
pub(super) const PAUSE: i32 = 1;

/// What makes a program run.
#[derive(Clone, Copy)]
pub(super) enum Trigger {
    /// [`Program::call`] runs it once.
    Call,
    /// [`Program::read`] runs it for each task of the caller's PID namespace, by rising TID.
    TaskIterator {
        /// The BTF number of `bpf_iter_task`.
        target: u32,
        sleep: Sleep,
    },
}

#[derive(Default)]
#[repr(C)]
struct LoadAttributes {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    licence: u64,
    log_level: u32,
    log_len: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    interface: u32,
    attach_type: u32,
    debug_info: [u32; 9],
    attach_target: u32,
}

/// A loaded program, with its window.
pub(super) struct Program {
    /// The program itself, or an iterator over it.
    fd: OwnedFd,
    /// What makes more such iterators.
    link: Option<OwnedFd>,
    window: Window,
}

impl Program {
    pub fn load(code: &[Instruction], trigger: Trigger, window: Window) -> Result<Self, Refusal> {
        let mut attributes = LoadAttributes {
            kind: PROG_TYPE_SYSCALL,
            instruction_count: code.len() as u32,
            instructions: code.as_ptr() as u64,
            licence: LICENCE.as_ptr() as u64,
            flags: PROG_SLEEPABLE,
            name: *b"throng\0\0\0\0\0\0\0\0\0\0",
            ..Default::default()
        };
        if let Trigger::TaskIterator { target, sleep } = trigger {
            attributes.kind = PROG_TYPE_TRACING;
            attributes.attach_type = ATTACH_TRACE_ITER;
            attributes.attach_target = target;
            attributes.flags = if sleep == Sleep::Allowed {
                PROG_SLEEPABLE
            } else {
                0
            };
        }
        // SAFETY: the layout is the command's, and `code` and the licence outlive the call.
        let program = unsafe { create(PROG_LOAD, &mut attributes) }
            .map_err(|error| explain_rejection(attributes, error))?;

        let (fd, link) = match trigger {
            Trigger::Call => (program, None),
            Trigger::TaskIterator { .. } => {
                let link = attach(&program)?;
                (iterator(&link)?, Some(link))
            }
        };
        Ok(Self { fd, link, window })
    }

    /// Makes an iterator for each of the window's equal `lanes`, for a program that keeps to the
    /// lane of its iterator. A first run must leave a mark at the start of that lane.
    pub fn split(self, lanes: usize) -> Result<Vec<Self>, Refusal> {
        let link = self.link.ok_or("only an iterator has lanes")?;
        let bytes = self.window.lane.len() / lanes;
        let lane = |index| Window {
            memory: self.window.memory.clone(),
            lane: index * bytes..(index + 1) * bytes,
        };
        let mut vacant: Vec<_> = (0..lanes).map(lane).collect();
        let mut programs = Vec::new();
        // Another process that makes an iterator meanwhile can cost a try.
        for _ in 0..4 * lanes {
            let fd = iterator(&link)?;
            let _ = rustix::io::read(&fd, &mut [0]);
            if let Some(index) = vacant.iter().position(|lane| lane.bytes()[..8] != [0; 8]) {
                programs.push(Self {
                    fd,
                    link: None,
                    window: vacant.swap_remove(index),
                });
            }
            if vacant.is_empty() {
                break;
            }
        }
        Ok(programs)
    }

    pub fn call(&mut self) -> Result<(), Refusal> {
        let mut attributes = [0; 20];
        attributes[0] = self.fd.as_raw_fd();
        // SAFETY: the first attribute is the program. The kernel writes results over later ones,
        // all within these 80 bytes, and no address is given.
        unsafe { bpf(PROG_RUN, &mut attributes) }
            .map(drop)
            .map_err(failed("run a program"))
    }

    /// Moves an iterator on. `AGAIN` means that it has paused; 0 bytes, that it has ended.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Errno> {
        rustix::io::read(&self.fd, buffer)
    }

    pub fn window(&self) -> &[u8] {
        self.window.bytes()
    }

    pub fn word(&self, offset: i32) -> u64 {
        let bytes = self.window()[offset as usize..].first_chunk();
        u64::from_ne_bytes(*bytes.expect("words lie within the window"))
    }

    pub fn set_word(&mut self, offset: i32, value: u64) {
        self.window.bytes_mut()[offset as usize..][..8].copy_from_slice(&value.to_ne_bytes());
    }
}

fn attach(program: &OwnedFd) -> Result<OwnedFd, Refusal> {
    let mut attributes = [program.as_raw_fd() as u32, 0, ATTACH_TRACE_ITER, 0];
    // SAFETY: program, target, attach type and flags; no address.
    unsafe { create(LINK_CREATE, &mut attributes) }.map_err(failed("iterate"))
}

fn iterator(link: &OwnedFd) -> Result<OwnedFd, Refusal> {
    // SAFETY: link and flags; no address.
    unsafe { create(ITER_CREATE, &mut [link.as_raw_fd() as u32, 0]) }.map_err(failed("iterate"))
}

/// Loads the program again, to learn the verifier's objection.
#[cold]
fn explain_rejection(mut attributes: LoadAttributes, error: io::Error) -> Refusal {
    let mut log = vec![0u8; 1 << 20];
    attributes.log_level = 1;
    attributes.log_len = log.len() as u32;
    attributes.log = log.as_mut_ptr() as u64;
    // SAFETY: as for the first attempt, whose buffers are still borrowed, and `log` is as long as
    // is claimed.
    drop(unsafe { create(PROG_LOAD, &mut attributes) });

    let log = String::from_utf8_lossy(&log[..memchr::memchr(0, &log).unwrap_or(0)]);
    match log.lines().rfind(|line| !line.starts_with("processed ")) {
        Some(objection) => format!("the kernel rejected a program: {objection}").into(),
        None => failed("load a program")(error),
    }
}
