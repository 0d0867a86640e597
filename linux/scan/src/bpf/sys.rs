//! The `bpf()` system call, and the memory shared with the kernel. All of the BPF reader's unsafe
//! code is here, and in [`ring`].

pub(super) mod ring;

use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use throng_procfs::Tid;

use super::Unsupported;
use super::asm::Instruction;

// Commands of `bpf()`, and then the values of their attributes, from `linux/bpf.h`.
const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const PROG_RUN: i32 = 10;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const MAP_FREEZE: i32 = 22;
const LINK_CREATE: i32 = 28;
const ITER_CREATE: i32 = 33;

const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_PERCPU_ARRAY: u32 = 6;
const MAP_RDONLY_PROG: u32 = 1 << 7;
const MAP_MMAPABLE: u32 = 1 << 10;
const PROG_TYPE_TRACING: u32 = 26;
const PROG_TYPE_SYSCALL: u32 = 31;
const PROG_SLEEPABLE: u32 = 1 << 4;
const ATTACH_TRACE_RAW_TP: u32 = 23;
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
    // SAFETY: the caller guarantees what `bpf` requires. A new descriptor has no other owner.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Returns a function that turns the error of `action` into a message.
fn failed(action: &str) -> impl Fn(io::Error) -> Unsupported {
    move |error| format!("the kernel refused to {action}: {error}").into()
}

/// A map with one entry.
fn create_map(kind: u32, value_bytes: usize, flags: u32) -> Result<OwnedFd, Unsupported> {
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
pub(super) fn create_per_cpu_map() -> Result<OwnedFd, Unsupported> {
    create_map(MAP_TYPE_PERCPU_ARRAY, 8, 0)
}

/// A frozen map whose only value is `value`. A format for `bpf_snprintf` must be in such a map.
pub(super) fn create_constant(value: &[u8]) -> Result<OwnedFd, Unsupported> {
    let (map, key) = (
        create_map(MAP_TYPE_ARRAY, value.len(), MAP_RDONLY_PROG)?,
        0u32,
    );
    let fd = map.as_raw_fd() as u64;
    let mut update = [fd, &raw const key as u64, value.as_ptr() as u64, 0];
    // SAFETY: the arrays are `map_fd`, `key`, `value` and `flags`, and `map_fd` alone. The kernel
    // only reads the key and the value, which have the sizes that the map was created with.
    unsafe { bpf(MAP_UPDATE_ELEM, &mut update).and_then(|_| bpf(MAP_FREEZE, &mut [fd])) }
        .map_err(failed("fill a map"))?;
    Ok(map)
}

/// A range from `mmap`, which is unmapped when this is dropped.
pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping owns its memory, as a `Box<[u8]>` does.
unsafe impl Send for Mapping {}
// SAFETY: `&Mapping` gives only shared slices. A writable mapping is reached only through
// `MmapArray`, whose handles cover disjoint regions and write through `&mut`.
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

/// The contents of `/sys/kernel/btf/vmlinux`.
pub(super) enum BtfData {
    /// Linux 6.16 lets the file be mapped, which is ten times quicker.
    Mapped(Mapping),
    Copied(Vec<u8>),
}

impl BtfData {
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

impl Deref for BtfData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => mapping.bytes(),
            Self::Copied(bytes) => bytes,
        }
    }
}

/// A `BPF_F_MMAPABLE` array map with one value: the memory that a program shares with its caller,
/// for requests and results.
pub(super) struct MmapArray {
    /// The map's descriptor, and its mapping in this process.
    memory: Arc<(OwnedFd, Mapping)>,
    /// The bytes that this handle may use. Handles to one map have disjoint regions.
    region: Range<usize>,
}

impl MmapArray {
    pub fn new(len: usize) -> Result<Self, Unsupported> {
        let map = create_map(MAP_TYPE_ARRAY, len, MAP_MMAPABLE)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let mapping = Mapping::new(map.as_fd(), len, access, MapFlags::SHARED);
        let mapping = mapping.map_err(failed("share a map"))?;
        Ok(Self {
            memory: Arc::new((map, mapping)),
            region: 0..len,
        })
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the region lies within the mapping. It is written only through `&mut self`, or by
        // a program that its owner runs, so not while this slice lives.
        unsafe {
            std::slice::from_raw_parts(
                self.memory.1.start.add(self.region.start),
                self.region.len(),
            )
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the array is mapped writable, and `&mut self` keeps readers and the program out
        // of its region.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.memory.1.start.add(self.region.start),
                self.region.len(),
            )
        }
    }

    /// The 64-bit word at a byte offset in the region.
    pub fn word(&self, offset: i32) -> u64 {
        let bytes = self.bytes()[offset as usize..].first_chunk();
        u64::from_ne_bytes(*bytes.expect("words lie within the shared array"))
    }

    pub fn set_word(&mut self, offset: i32, value: u64) {
        self.bytes_mut()[offset as usize..][..8].copy_from_slice(&value.to_ne_bytes());
    }
}

impl AsFd for MmapArray {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.memory.0.as_fd()
    }
}

/// Whether a program is loaded as sleepable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sleep {
    Never,
    /// Needed to read a task's memory.
    Allowed,
}

/// What an iterator's program returns to end the current `read`. The next `read` runs it for the
/// same task again.
pub(super) const PAUSE: i32 = 1;

/// What makes a program run.
#[derive(Clone, Copy)]
pub(super) enum Trigger {
    /// [`Program::call`] runs it once.
    Call,
    /// [`Program::read`] runs it for each task of the caller's PID namespace, in ascending order of
    /// TID.
    TaskIterator {
        /// The BTF ID of `bpf_iter_task`.
        target: u32,
        sleep: Sleep,
    },
    /// The kernel runs it at a tracepoint (`tp_btf`), on any CPU, until the [`Program`] is dropped.
    /// So it must leave its shared array alone.
    Tracepoint {
        /// The BTF ID of the typedef `btf_trace_NAME`.
        target: u32,
    },
}

/// The `BPF_PROG_LOAD` member of `union bpf_attr`, as far as `attach_btf_id`.
#[derive(Default)]
#[repr(C)]
struct LoadAttributes {
    prog_type: u32,
    instruction_count: u32,
    instructions: u64,
    licence: u64,
    log_level: u32,
    log_len: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    prog_ifindex: u32,
    expected_attach_type: u32,
    debug_info: [u32; 9],
    attach_btf_id: u32,
}

/// A loaded program, with its shared array.
pub(super) struct Program {
    /// The program's descriptor, or that of the task iterator or tracepoint link that runs it.
    fd: OwnedFd,
    /// The iterator's program and its BPF link, from which more iterators can be created.
    attached: Option<(OwnedFd, OwnedFd)>,
    shared: MmapArray,
}

impl Program {
    pub fn load(
        code: &[Instruction],
        trigger: Trigger,
        shared: MmapArray,
    ) -> Result<Self, Unsupported> {
        let mut attributes = LoadAttributes {
            prog_type: PROG_TYPE_SYSCALL,
            instruction_count: code.len() as u32,
            instructions: code.as_ptr() as u64,
            licence: LICENCE.as_ptr() as u64,
            flags: PROG_SLEEPABLE,
            name: *b"throng\0\0\0\0\0\0\0\0\0\0",
            ..Default::default()
        };
        if let Trigger::TaskIterator { target, sleep } = trigger {
            attributes.prog_type = PROG_TYPE_TRACING;
            attributes.expected_attach_type = ATTACH_TRACE_ITER;
            attributes.attach_btf_id = target;
            attributes.flags = if sleep == Sleep::Allowed {
                PROG_SLEEPABLE
            } else {
                0
            };
        }
        if let Trigger::Tracepoint { target } = trigger {
            attributes.prog_type = PROG_TYPE_TRACING;
            attributes.expected_attach_type = ATTACH_TRACE_RAW_TP;
            attributes.attach_btf_id = target;
            attributes.flags = 0;
        }
        // SAFETY: the layout is the command's, and `code` and the licence outlive the call.
        let program = unsafe { create(PROG_LOAD, &mut attributes) }
            .map_err(|error| explain_rejection(attributes, error))?;

        let (fd, attached) = match trigger {
            Trigger::Call => (program, None),
            Trigger::Tracepoint { .. } => (attach_to_tracepoint(&program)?, None),
            Trigger::TaskIterator { .. } => {
                let link = attach(&program, None)?;
                (iterator(&link)?, Some((program, link)))
            }
        };
        Ok(Self {
            fd,
            attached,
            shared,
        })
    }

    /// Divides the shared array into `regions` equal regions, and creates an iterator for each.
    ///
    /// The program must choose its region from the iterator's `session_id`, and touch no other.
    /// That ID is not visible from user space, so the program's first run must write a nonzero word
    /// at the start of its region, which shows the region that the iterator got.
    ///
    /// The result can have fewer than `regions` iterators.
    pub fn split(self, regions: usize) -> Result<Vec<Self>, Unsupported> {
        let (_, link) = self.attached.ok_or("only an iterator can be split")?;
        let bytes = self.shared.region.len() / regions;
        let region = |index| MmapArray {
            memory: self.shared.memory.clone(),
            region: index * bytes..(index + 1) * bytes,
        };
        let mut unclaimed: Vec<_> = (0..regions).map(region).collect();
        let mut programs = Vec::new();
        // Session IDs are global. If another process creates an iterator meanwhile, one of our
        // iterators can get a region that another of ours already has, so allow extra attempts.
        for _ in 0..4 * regions {
            let fd = iterator(&link)?;
            let _ = rustix::io::read(&fd, &mut [0]);
            if let Some(index) = unclaimed
                .iter()
                .position(|region| region.bytes()[..8] != [0; 8])
            {
                programs.push(Self {
                    fd,
                    attached: None,
                    shared: unclaimed.swap_remove(index),
                });
            }
            if unclaimed.is_empty() {
                break;
            }
        }
        Ok(programs)
    }

    /// Starts an iterator again: at the first task, or for one thread alone. Before Linux 6.1, it
    /// visits every task in either case.
    pub fn restart(&mut self, only: Option<Tid>) -> Result<(), Unsupported> {
        let attached = self.attached.as_ref();
        let (program, link) = attached.ok_or("only an iterator can be restarted")?;
        self.fd = match only {
            Some(_) => iterator(&attach(program, only)?)?,
            None => iterator(link)?,
        };
        Ok(())
    }

    /// Runs a program that was loaded with [`Trigger::Call`], once, through `BPF_PROG_RUN`.
    pub fn call(&mut self) -> Result<(), Unsupported> {
        let mut attributes = [0; 20];
        attributes[0] = self.fd.as_raw_fd();
        // SAFETY: the first attribute is the program. The kernel writes results over later ones,
        // all within these 80 bytes, and no address is given.
        unsafe { bpf(PROG_RUN, &mut attributes) }
            .map(drop)
            .map_err(failed("run a program"))
    }

    /// Advances an iterator, by reading its descriptor. `AGAIN` means that the program returned
    /// [`PAUSE`] or that the kernel ended the read early, and 0 bytes that the iteration has ended.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Errno> {
        rustix::io::read(&self.fd, buffer)
    }

    /// This program's region of the shared array.
    pub fn shared(&self) -> &[u8] {
        self.shared.bytes()
    }

    /// The 64-bit word at a byte offset in that region.
    pub fn word(&self, offset: i32) -> u64 {
        self.shared.word(offset)
    }

    pub fn set_word(&mut self, offset: i32, value: u64) {
        self.shared.set_word(offset, value);
    }
}

/// Creates the BPF link of an iterator program, for every task or for `only` one thread.
fn attach(program: &OwnedFd, only: Option<Tid>) -> Result<OwnedFd, Unsupported> {
    // The first member of the `task` in `union bpf_iter_link_info`.
    let tid = only.map_or(0, |tid| tid.0);
    let (info, info_bytes) = only.map_or((0, 0), |_| (&raw const tid as u64, 4));
    let mut attributes = [
        program.as_raw_fd() as u64,
        ATTACH_TRACE_ITER.into(),
        info,
        info_bytes,
    ];
    // SAFETY: on this little-endian machine the array is `prog_fd` and `target_fd`, `attach_type`
    // and `flags`, `iter_info`, and `iter_info_len`. The kernel only reads `tid`, which is live.
    unsafe { create(LINK_CREATE, &mut attributes) }.map_err(failed("iterate"))
}

/// Creates the BPF link of a tracepoint's program. The link keeps the program loaded.
fn attach_to_tracepoint(program: &OwnedFd) -> Result<OwnedFd, Unsupported> {
    // SAFETY: on this little-endian machine the array is a null `name`, and `prog_fd`.
    unsafe { create(RAW_TRACEPOINT_OPEN, &mut [0, program.as_raw_fd() as u64]) }
        .map_err(failed("attach to a tracepoint"))
}

/// Creates an iterator that starts at the first task.
fn iterator(link: &OwnedFd) -> Result<OwnedFd, Unsupported> {
    // SAFETY: the array is `link_fd` and `flags`. Neither is a pointer.
    unsafe { create(ITER_CREATE, &mut [link.as_raw_fd() as u32, 0]) }.map_err(failed("iterate"))
}

/// Loads the program again with the verifier's log on, to learn why it was rejected.
#[cold]
fn explain_rejection(mut attributes: LoadAttributes, error: io::Error) -> Unsupported {
    let mut log = vec![0u8; 1 << 20];
    attributes.log_level = 1;
    attributes.log_len = log.len() as u32;
    attributes.log = log.as_mut_ptr() as u64;
    // SAFETY: as for the first attempt, whose buffers are still borrowed, and `log` is as long as
    // is claimed.
    drop(unsafe { create(PROG_LOAD, &mut attributes) });

    let log = String::from_utf8_lossy(&log[..memchr::memchr(0, &log).unwrap_or(0)]);
    match log.lines().rfind(|line| !line.starts_with("processed ")) {
        Some(reason) => format!("the kernel rejected a program: {reason}").into(),
        None => failed("load a program")(error),
    }
}
