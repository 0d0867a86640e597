//! `Host`: what throng asks of the kernel as a whole.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::RLIMIT_NPROC;
use spin::Mutex;
use throng_kernel::procfs::{
    self, Access, Cpu, Directory, Extra, Fields, Link, LinkTarget, Mapping, Mount, Optional, Sink,
    Slab, TaskInfo, Ticks,
};
use throng_kernel::{Credentials, Host, Notice, Segment, Signal, Usage};

use super::{Task, describe, heap};
use crate::arch::{self, apic};
use crate::memory::frame::PageCache;
use crate::process::{Process, Thread};
use crate::wait::{self, Channel};
use crate::{scheduler, signal, time};

/// The memory of each System V segment that has been attached.
pub static SEGMENTS: Mutex<BTreeMap<Segment, Arc<PageCache>>> = Mutex::new(BTreeMap::new());

pub struct Machine;

impl Host for Machine {
    type Lock = Mutex<()>;
    type Thread = Thread;

    const PROC_ENTRIES: Optional = Optional::all().difference(Optional::NAMESPACES);

    fn boot_time(&self) -> i64 {
        apic::BOOT_TIME.load(Relaxed) as i64
    }

    fn uptime(&self) -> Ticks {
        Ticks(apic::now() / time::TICK)
    }

    fn random(&self) -> u64 {
        arch::random()
    }

    fn credentials(&self, task: &Task) -> Credentials {
        let ([user, group], mut it) = (task.data().credentials.lock().ids, Credentials::new(0, 0));
        [it.real_uid, it.effective_uid, it.saved_uid] = user;
        [it.real_gid, it.effective_gid, it.saved_gid] = group;
        it
    }

    fn in_group(&self, task: &Task, gid: u32) -> bool {
        task.data().credentials.lock().groups.contains(&gid)
    }

    fn filesystem_gid(&self, task: &Task) -> u32 {
        task.data().credentials.lock().filesystem_gid
    }

    fn task_limit(&self, task: &Task) -> Option<u64> {
        let process = task.process_data::<Process>()?;
        (self.credentials(task).effective_uid != 0).then(|| process.limit(RLIMIT_NPROC))
    }

    fn wake(&self, task: &Task) {
        scheduler::wake(task);
    }

    fn signal(&self, task: &Task, signal: Signal) {
        signal::send_to_process(task, signal);
    }

    fn notice(&self, leader: &Task, notice: Notice) {
        match (
            notice,
            Process::of(leader).parent_death_signal.load(Relaxed),
        ) {
            (Notice::Exited, _) => wait::wake_all(Channel::Exit),
            (Notice::Reparented, number @ 1..) => {
                signal::send_to_process(leader, Signal::new(number))
            }
            _ => {}
        }
    }

    fn release_segment(&self, segment: Segment) {
        SEGMENTS.lock().remove(&segment);
    }

    fn usage(&self, task: &Task) -> Usage {
        let (entity, mut usage) = (&task.data().scheduling, Usage::default());
        usage.voluntary_switches = entity.voluntary_switches.load(Relaxed);
        usage.involuntary_switches = entity.involuntary_switches.load(Relaxed);
        usage
    }

    fn describe(
        &self,
        task: &Task,
        fields: Fields,
        info: TaskInfo<'_>,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        describe::task(task, fields, info, show);
    }

    fn machine(&self) -> procfs::Machine<'_> {
        describe::machine()
    }

    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        describe::cpus(visit);
    }

    fn slabs(&self, visit: &mut dyn FnMut(&Slab<'_>)) {
        heap::slabs(visit);
    }

    fn link(
        &self,
        task: &Task,
        link: Link,
        show: &mut dyn FnMut(LinkTarget<'_>),
    ) -> Result<(), procfs::Error> {
        describe::link(task, link, show).ok_or(procfs::Error::NotFound)
    }

    fn descriptors(
        &self,
        task: &Task,
        from: u32,
        visit: &mut dyn FnMut(u32, Access) -> bool,
    ) -> Result<(), procfs::Error> {
        describe::descriptors(task, from, visit);
        Ok(())
    }

    fn mappings(
        &self,
        task: &Task,
        visit: &mut dyn FnMut(&Mapping<'_>),
    ) -> Result<(), procfs::Error> {
        describe::mappings(task, visit);
        Ok(())
    }

    fn mounts(&self, _: &Task, visit: &mut dyn FnMut(&Mount<'_>)) -> Result<(), procfs::Error> {
        visit(&Mount::new(b"rootfs", b"/", "rootfs", "rw"));
        visit(&Mount::new(b"proc", b"/proc", "proc", "rw"));
        Ok(())
    }

    fn find_extra(&self, directory: Directory, _: Option<&Task>, name: &[u8]) -> Option<Extra> {
        (directory == Directory::Root && name == ALLOCATIONS.0).then_some(ALLOCATIONS.1)
    }

    fn list_extras(
        &self,
        directory: Directory,
        _: Option<&Task>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
        if directory == Directory::Root && from == 0 {
            visit(0, ALLOCATIONS.0, ALLOCATIONS.1);
        }
    }

    fn read_extra(
        &self,
        _: u64,
        _: Option<&Task>,
        out: &mut dyn Sink,
    ) -> Result<(), procfs::Error> {
        describe::allocations(out);
        Ok(())
    }
}

/// `/proc/allocations`, a file that this kernel adds.
const ALLOCATIONS: (&[u8], Extra) = (b"allocations", Extra::new(0, procfs::Kind::File, 0o444));
