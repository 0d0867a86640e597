//! The calls that take a path.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use throng_kernel::procfs::Device;
use throng_kernel::syscall::UserMemory;

use super::file::{File, Kind, Status};
use super::path::{Node, Place, shown};
use super::tree::{self, Inode};
use super::tty::Tty;
use crate::arch::apic::BOOT_TIME;
use crate::errno::*;
use crate::glue::proc;
use crate::memory::PAGE;
use crate::process::Current;

impl Current<'_> {
    /// Opens init's standard input, output and error on the port that has the log.
    pub fn open_console(&mut self) -> Result<()> {
        (0..3).try_for_each(|_| self.open(AT_FDCWD, b"/dev/ttyS1", O_RDWR, 0).map(drop))
    }

    pub fn openat(&mut self, directory: i32, path: u64, flags: u32, mode: u32) -> Result {
        let path = self.path(path)?;
        self.open(directory, &path, flags, mode)
    }

    fn open(&mut self, directory: i32, path: &[u8], flags: u32, mode: u32) -> Result {
        let has = |flag| flags & flag == flag;
        let place = match self.resolve(directory, path, !has(O_NOFOLLOW)) {
            Ok(_) if has(O_CREAT | O_EXCL) => return Err(EEXIST),
            Err(ENOENT) if has(O_CREAT) => self.create(directory, path, S_IFREG | mode & 0o7777)?,
            found => found?,
        };
        match place.kind() {
            S_IFDIR => ensure(flags & O_ACCMODE == O_RDONLY, EISDIR)?,
            S_IFLNK => return Err(ELOOP),
            _ => ensure(!has(O_DIRECTORY), ENOTDIR)?,
        }
        let mut tty = None;
        if let Node::Tree(inode) = &place.node {
            tty = Tty::open(inode.device, self.task)?;
            if has(O_TRUNC) && inode.kind() == S_IFREG {
                *inode.data.lock() = Default::default();
            }
        }
        let kind = match tty {
            Some(tty) => Kind::Tty(tty, place),
            None => Kind::Place(place, Default::default()),
        };
        self.install(File::new(kind, flags), 0, flags)
    }

    fn create(&mut self, directory: i32, path: &[u8], mode: u32) -> Result<Place> {
        let path = self.new_path(directory, path)?;
        let inode = Inode::new(mode & !self.process.inherited.lock().umask, Device(0), &[]);
        tree::add(&path, inode.clone())?;
        Ok(Place {
            path,
            node: Node::Tree(inode),
        })
    }

    fn place(&mut self, directory: i32, path: u64, follows: bool) -> Result<Place> {
        let path = self.path(path)?;
        self.resolve(directory, &path, follows)
    }

    pub fn mkdirat(&mut self, directory: i32, path: u64, mode: u32) -> Result {
        let path = self.path(path)?;
        self.create(directory, &path, S_IFDIR | mode & 0o7777)
            .map(|_| 0)
    }

    pub fn symlink(&mut self, target: u64, path: u64) -> Result {
        let (target, path) = (self.path(target)?, self.path(path)?);
        let inode = Inode::new(S_IFLNK | 0o777, Device(0), &[]);
        inode.write(None, &target)?;
        tree::add(&self.new_path(AT_FDCWD, &path)?, inode).map(|()| 0)
    }

    pub fn unlinkat(&mut self, directory: i32, path: u64, flags: u32) -> Result {
        let place = self.place(directory, path, false)?;
        ensure(matches!(place.node, Node::Tree(_)), EPERM)?;
        match (flags & AT_REMOVEDIR != 0, place.kind() == S_IFDIR) {
            (true, false) => Err(ENOTDIR),
            (false, true) => Err(EISDIR),
            _ => tree::remove(&place.path).map(|_| 0),
        }
    }

    /// A directory cannot be renamed. `mv` then copies it.
    pub fn rename(&mut self, old: u64, new: u64) -> Result {
        let (old, new) = (self.place(AT_FDCWD, old, false)?, self.path(new)?);
        let new = self.new_path(AT_FDCWD, &new)?;
        ensure(
            matches!(old.node, Node::Tree(_)) && old.kind() != S_IFDIR,
            EXDEV,
        )?;
        ensure(
            !tree::find(&new).is_ok_and(|it| it.kind() == S_IFDIR),
            EISDIR,
        )?;
        let inode = tree::remove(&old.path)?;
        _ = tree::remove(&new);
        tree::add(&new, inode).map(|()| 0)
    }

    pub fn chmod(&mut self, path: u64, mode: u32) -> Result {
        let Node::Tree(inode) = self.place(AT_FDCWD, path, true)?.node else {
            return Err(EPERM);
        };
        inode
            .mode
            .store((inode.kind() | mode & 0o7777).into(), Relaxed);
        Ok(0)
    }

    pub fn faccessat(&mut self, directory: i32, path: u64, mode: u32) -> Result {
        let place = self.place(directory, path, true)?;
        ensure(
            mode & X_OK == 0 || Status::of(&place, self.task)?.mode & 0o111 != 0,
            EACCES,
        )
        .map(|()| 0)
    }

    pub fn readlinkat(&mut self, directory: i32, path: u64, address: u64, room: u64) -> Result {
        let mut target = self.place(directory, path, false)?.link_target(self.task)?;
        target.truncate(room as usize);
        self.write(address, &target).map(|()| target.len() as u64)
    }

    pub fn newfstatat(&mut self, directory: i32, path: u64, address: u64, flags: u32) -> Result {
        if flags & AT_EMPTY_PATH != 0 && self.get::<u8>(path)? == 0 {
            return self.fstat(directory as u64, address);
        }
        let place = self.place(directory, path, flags & AT_SYMLINK_NOFOLLOW == 0)?;
        self.put_status(address, Status::of(&place, self.task)?)
    }

    pub fn fstat(&mut self, fd: u64, address: u64) -> Result {
        self.put_status(address, self.descriptor(fd)?.status(self.task)?)
    }

    /// Every file has one link, and the time of the boot.
    fn put_status(&mut self, address: u64, it: Status) -> Result {
        let ([uid, gid], time) = (it.owners.map(u64::from), BOOT_TIME.load(Relaxed));
        let (mode_and_uid, device) = (u64::from(it.mode) | uid << 32, it.device.0.into());
        let first = [
            it.file_system,
            it.inode,
            1,
            mode_and_uid,
            gid,
            device,
            it.size,
            PAGE,
            it.size.div_ceil(512),
        ];
        self.put(address, [first, [time, 0, time, 0, time, 0, 0, 0, 0]])
    }

    pub fn statfs(&mut self, path: u64, address: u64) -> Result {
        let place = self.place(AT_FDCWD, path, true)?;
        self.put_file_system(address, Status::of(&place, self.task)?)
    }

    pub fn fstatfs(&mut self, fd: u64, address: u64) -> Result {
        self.put_file_system(address, self.descriptor(fd)?.status(self.task)?)
    }

    fn put_file_system(&mut self, address: u64, it: Status) -> Result {
        let mut words = [0; 15];
        (words[0], words[1], words[8]) = (it.file_system, PAGE, NAME_MAX.into());
        self.put(address, words)
    }

    pub fn chdir(&mut self, path: u64) -> Result {
        let place = self.place(AT_FDCWD, path, true)?;
        ensure(place.kind() == S_IFDIR, ENOTDIR)?;
        self.process.inherited.lock().directory = place.path.into();
        Ok(0)
    }

    pub fn getcwd(&mut self, address: u64, room: u64) -> Result {
        let path = [shown(&self.process.inherited.lock().directory), b"\0"].concat();
        ensure(path.len() as u64 <= room, ERANGE)?;
        self.write(address, &path).map(|()| path.len() as u64)
    }

    /// Only `proc` can be mounted, and only on `/proc`. Mounts never propagate.
    pub fn mount(&mut self, target: u64, file_system: u64, flags: u32) -> Result {
        ensure(self.is_root(), EPERM)?;
        let target = self.place(AT_FDCWD, target, true)?;
        if flags & MS_PRIVATE == 0 {
            ensure(
                self.path(file_system)? == b"proc" && target.path == b"/proc",
                ENODEV,
            )?;
            let mount = proc::mount(self.task);
            *self.process.inherited.lock().mounts.lock() = Some(mount);
        }
        Ok(0)
    }
}
