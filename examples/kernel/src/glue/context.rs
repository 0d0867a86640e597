//! `Context`: what throng's system call layer asks of the thread that is making a call.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::Range;
use core::time::Duration;

use linux_raw_sys::general::*;
use spin::Mutex;
use throng_kernel::ipc::Attach;
use throng_kernel::syscall::{CloneArgs, Context, File as LayerFile, Pidfd, UserMemory};
use throng_kernel::{Segment, Signal};

use super::host::{Machine, SEGMENTS};
use super::{KERNEL, Task};
use crate::arch::apic;
use crate::errno::*;
use crate::fs::file::{File, Kind};
use crate::memory::Memory;
use crate::memory::calls::pages;
use crate::memory::space::{self, AddressSpace, Vma};
use crate::process::{Current, Process, Thread};
use crate::{fs, scheduler, signal, wait};

/// These go together here: only the threads of a process share them.
const SHARED_BY_THREADS: u64 = (CLONE_THREAD | CLONE_SIGHAND | CLONE_FILES | CLONE_FS) as u64;

fn has(args: &CloneArgs, flag: u32) -> bool {
    args.flags & u64::from(flag) != 0
}

impl UserMemory for Current<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<()> {
        self.memory()?.lock().read(address, buffer)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory()?.lock().write(address, bytes)
    }
}

impl Context<Machine> for Current<'_> {
    fn now(&self) -> Option<Duration> {
        Some(Duration::from_nanos(apic::now()))
    }

    fn namespaces(&self) -> u64 {
        CLONE_NEWNS.into()
    }

    fn lock_memory(&mut self) {
        self.locked = self.own.memory.as_ref().map(Memory::lock_arc);
    }

    fn unlock_memory(&mut self) {
        self.locked = None;
    }

    fn new_thread(&mut self, args: &CloneArgs) -> Result<Thread> {
        ensure(
            [0, SHARED_BY_THREADS].contains(&(args.flags & SHARED_BY_THREADS)),
            EINVAL,
        )?;
        // These are `CLONE_CLEAR_SIGHAND` and `CLONE_INTO_CGROUP`.
        ensure(args.flags >> 32 == 0, EINVAL)?;
        ensure(!has(args, CLONE_NEWNS) || self.is_root(), EPERM)?;
        let mut user = self.own.user;
        user.registers.rax = 0;
        if args.stack != 0 {
            user.registers.rsp = args.stack;
        }
        if has(args, CLONE_SETTLS) {
            user.fs_base = args.tls;
        }
        let credentials = self.thread.credentials.lock().clone();
        Thread::new(user, credentials, *self.thread.name.lock(), self.mask())
    }

    fn prepare_thread(&mut self, task: &Task, args: &CloneArgs) -> Result<()> {
        ensure(!self.has_signal(), ERESTARTNOINTR)?;
        let child = &mut *task.data().private.lock();
        let memory = match has(args, CLONE_VM) {
            true => self.memory()?.clone(),
            false => {
                child.signal_stack = self.own.signal_stack;
                Arc::new(Memory::new(self.locked_space()?.fork()?))
            }
        };
        if !has(args, CLONE_THREAD) {
            let mut process = Box::<Process>::default();
            *process.descriptors.get_mut() = self.process.descriptors.lock().clone();
            *process.inherited.get_mut() = self.process.inherited.lock().clone();
            *process.signals.get_mut() = self.process.signals.lock().fork();
            *process.memory.get_mut() = Arc::downgrade(&memory);
            if has(args, CLONE_NEWNS) {
                unshare_mounts(&process);
            }
            task.set_process_data(process)?;
        }
        child.memory = Some(memory);
        Ok(())
    }

    fn start_thread(&mut self, task: Task, args: &CloneArgs) {
        if has(args, CLONE_CHILD_SETTID) {
            _ = Current::with(&task, |child| child.put(args.child_tid, task.gettid().0));
        }
        let mut shared = Process::of(&task).signals.lock();
        shared.threads += 1;
        let reaps = shared.reaps_automatically();
        drop(shared);
        if reaps && !has(args, CLONE_THREAD) {
            _ = KERNEL.set_auto_reap(&task, true);
        }
        scheduler::enqueue(task);
    }

    fn wake_futex(&mut self, address: u64) {
        _ = (self.futex_channel(address, false)).map(|channel| wait::wake_some(channel, 1));
    }

    fn release_memory(&mut self) {
        self.own.memory = None;
        space::activate(None);
    }

    fn release_files(&mut self, is_last: bool) {
        self.own.call = None;
        self.process.signals.lock().threads -= 1;
        if is_last {
            *self.process.descriptors.lock() = Default::default();
            *self.process.alarm.lock() = None;
            fs::tty::hang_up(self.task.process());
        }
    }

    fn signal_thread(&mut self, task: &Task, signal: Signal) -> Result<()> {
        signal::send_to_thread(task, signal);
        Ok(())
    }

    fn add_pidfd(&mut self, pidfd: Pidfd) -> Result<i32> {
        let file = File::new(
            Kind::Pidfd(pidfd),
            O_RDWR | (O_NONBLOCK * u32::from(pidfd.is_nonblocking)),
        );
        self.install(file, 0, O_CLOEXEC).map(|fd| fd as i32)
    }

    fn close(&mut self, fd: i32) {
        _ = self.process.descriptors.lock().close(fd as u64);
    }

    fn file(&mut self, fd: i32) -> Result<LayerFile<'_, Machine>> {
        let file = self.descriptor(fd as u64)?;
        Ok(match file.kind {
            Kind::Pidfd(it) => LayerFile::Pidfd(Pidfd::new(it.process, file.has(O_NONBLOCK))),
            _ => LayerFile::Other,
        })
    }

    fn unshare(&mut self, flags: u64) -> Result<()> {
        ensure(flags == CLONE_NEWNS.into(), EINVAL)?;
        ensure(self.is_root(), EPERM).map(|()| unshare_mounts(self.process))
    }

    fn map_segment(&mut self, segment: Segment, attach: &Attach) -> Result {
        let space = self.locked_space()?;
        let range = match attach.address {
            Some(address) => pages(address, attach.bytes)?,
            None => space.find_room(attach.bytes)?,
        };
        ensure(attach.may_replace || !space.vmas.overlaps(&range), EINVAL)?;
        let vma = Vma {
            protection: PROT_READ
                | (PROT_WRITE * u32::from(attach.is_writable))
                | (PROT_EXEC * u32::from(attach.is_executable)),
            source: Some((
                SEGMENTS.lock().entry(segment).or_default().clone(),
                range.start,
            )),
            is_shared: true,
            is_read_only: !attach.is_writable,
            dont_fork: false,
        };
        space.map(&range, vma);
        Ok(range.start)
    }

    fn unmap(&mut self, range: Range<u64>) {
        _ = self.locked_space().map(|space| space.unmap(&range));
    }
}

impl Current<'_> {
    fn locked_space(&mut self) -> Result<&mut AddressSpace> {
        self.locked.as_deref_mut().ok_or(EFAULT)
    }
}

fn unshare_mounts(process: &Process) {
    let mounts = &mut process.inherited.lock().mounts;
    let copy = mounts.lock().clone();
    *mounts = Arc::new(Mutex::new(copy));
}
