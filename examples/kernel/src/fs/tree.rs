//! The root file system: a map from each path to its inode. The root's path is empty.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{S_IFCHR, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use spin::Mutex;
use throng_kernel::procfs::Device;

use crate::errno::*;
use crate::memory::PAGE;
use crate::memory::frame::{PageCache, by_page};

pub const NULL: Device = Device::new(1, 3);
pub const ZERO: Device = Device::new(1, 5);
pub const URANDOM: Device = Device::new(1, 9);
pub const TTY: Device = Device::new(5, 0);
/// The first of the serial ports.
pub const TTY_S0: Device = Device::new(4, 64);

static TREE: Mutex<BTreeMap<Vec<u8>, Arc<Inode>>> = Mutex::new(BTreeMap::new());

/// A number for a file, a pipe or a socket.
pub fn next_inode() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub struct Inode {
    pub number: u64,
    pub mode: AtomicU64,
    pub device: Device,
    /// A regular file's contents or a link's target, and their size.
    pub data: Mutex<(Arc<PageCache>, u64)>,
}

impl Inode {
    pub fn new(mode: u32, device: Device, contents: &'static [u8]) -> Arc<Self> {
        Arc::new(Self {
            number: next_inode(),
            mode: u64::from(mode).into(),
            device,
            data: Mutex::new((Arc::new(PageCache::new(contents)), contents.len() as u64)),
        })
    }

    pub fn kind(&self) -> u32 {
        self.mode.load(Relaxed) as u32 & S_IFMT
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let (pages, size) = &*self.data.lock();
        let length = buffer.len().min(size.saturating_sub(offset) as usize);
        for (at, part) in by_page(offset, length) {
            pages.page(at)?.read(at % PAGE, &mut buffer[part]);
        }
        Ok(length)
    }

    /// It appends if there is no offset. Returns where it ended.
    pub fn write(&self, offset: Option<u64>, bytes: &[u8]) -> Result {
        let (pages, size) = &mut *self.data.lock();
        let offset = offset.unwrap_or(*size);
        ensure(offset < 1 << 62, EFBIG)?;
        for (at, part) in by_page(offset, bytes.len()) {
            pages.page(at)?.write(at % PAGE, &bytes[part]);
        }
        *size = (offset + bytes.len() as u64).max(*size);
        Ok(offset + bytes.len() as u64)
    }
}

/// Fills the tree from a cpio archive, and adds the devices.
pub fn unpack(archive: &'static [u8]) {
    let tree = &mut *TREE.lock();
    tree.insert(Vec::new(), Inode::new(S_IFDIR | 0o755, Device(0), &[]));
    for entry in cpio_reader::iter_files(archive).filter(|it| it.name() != ".") {
        let mode = entry.mode().bits();
        if [S_IFDIR, S_IFREG, S_IFLNK].contains(&(mode & S_IFMT)) {
            tree.insert(
                [b"/", entry.name().as_bytes()].concat(),
                Inode::new(mode, Device(0), entry.file()),
            );
        }
    }
    let port = |number| Device(TTY_S0.0 + number);
    let devices = [
        ("null", NULL),
        ("zero", ZERO),
        ("urandom", URANDOM),
        ("tty", TTY),
        ("ttyS0", port(0)),
        ("ttyS1", port(1)),
        ("ttyS2", port(2)),
    ];
    for (name, device) in devices {
        tree.insert(
            [b"/dev/", name.as_bytes()].concat(),
            Inode::new(S_IFCHR | 0o666, device, &[]),
        );
    }
}

pub fn find(path: &[u8]) -> Result<Arc<Inode>> {
    TREE.lock().get(path).cloned().ok_or(ENOENT)
}

pub fn add(path: &[u8], inode: Arc<Inode>) -> Result<()> {
    let tree = &mut *TREE.lock();
    ensure(!tree.contains_key(path), EEXIST).map(|()| _ = tree.insert(path.into(), inode))
}

pub fn remove(path: &[u8]) -> Result<Arc<Inode>> {
    ensure(list(path).is_empty(), ENOTEMPTY)?;
    TREE.lock().remove(path).ok_or(ENOENT)
}

/// The names and inodes in a directory.
pub fn list(path: &[u8]) -> Vec<(Vec<u8>, Arc<Inode>)> {
    let (prefix, tree) = ([path, b"/"].concat(), TREE.lock());
    let below = (tree.range(prefix.clone()..))
        .map_while(|(path, inode)| Some((path.strip_prefix(&*prefix)?, inode)));
    let children = below.filter(|(name, _)| !name.contains(&b'/'));
    children
        .map(|(name, inode)| (name.into(), inode.clone()))
        .collect()
}
