//! What only this kernel knows of a task or of the machine, for throng to show in `/proc`.

use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use throng_kernel::procfs::{
    Access, Cpu, Fields, Link, LinkTarget, Machine, Mapping, Pid, Sink, State, TaskInfo, Ticks,
};

use super::{KERNEL, Task, heap};
use crate::arch::cpu;
use crate::fs::file::Kind;
use crate::fs::path::shown;
use crate::fs::tty::Tty;
use crate::memory::{PAGE, frame};
use crate::process::Process;
use crate::syscall::NAMES;
use crate::{scheduler, time};

pub fn task(task: &Task, fields: Fields, info: TaskInfo<'_>, show: &mut dyn FnMut(&TaskInfo<'_>)) {
    let (thread, process) = (task.data(), Process::of(task));
    let (name, mut arguments, mut info) = (*thread.name.lock(), Vec::new(), info);
    let (record, entity) = (&mut info.task, &thread.scheduling);
    record.name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    if record.state == State::RUNNING && entity.is_sleeping() {
        record.state = State::SLEEPING;
    }
    record.processor = entity.cpu.load(Relaxed) as u32;
    record.context_switches.voluntary = entity.voluntary_switches.load(Relaxed);
    record.context_switches.involuntary = entity.involuntary_switches.load(Relaxed);
    record.signals.blocked = thread.blocked_signals.load(Relaxed);
    record.signals.pending = thread.pending_signals.lock().set;
    record.signals.shared_pending = process.signals.lock().pending.set;
    [record.signals.ignored, record.signals.caught] = process.signals.lock().ignored_and_caught();
    if let Some((tty, foreground)) = Tty::controlling(task) {
        record.terminal = tty.device();
        record.foreground_group = KERNEL.pgid_of(task, foreground).ok().map(|it| Pid(it.0));
    }
    if let Some(memory) = { process.memory.lock().upgrade() } {
        let space = &mut *memory.lock();
        record.memory.virtual_kib = space.mapped_bytes / 1_024;
        record.memory.resident_kib = space.resident_bytes / 1_024;
        if fields.contains(Fields::CMDLINE) {
            arguments = vec![0; space.arguments.clone().count()];
            // The program may have unmapped them.
            _ = space.read(space.arguments.start, &mut arguments);
        }
    }
    record.cmdline = &arguments;
    show(&info);
}

pub fn machine() -> Machine<'static> {
    let (mut it, kib) = (Machine::default(), |pages: u64| pages * PAGE / 1_024);
    it.memory.total_kib = kib(frame::TOTAL.load(Relaxed));
    it.memory.free_kib = kib(frame::FREE.load(Relaxed));
    it.memory.available_kib = it.memory.free_kib;
    it.load.averages = time::LOAD.lock().1.map(|it| (it * 100 / 2_048) as u32);
    it.load.running = scheduler::runnable() as u32;
    it.activity.context_switches = scheduler::SWITCHES.load(Relaxed);
    (
        it.settings.system,
        it.settings.host_name,
        it.settings.release,
    ) = (NAMES[0], NAMES[1].as_bytes(), NAMES[2]);
    it
}

pub fn cpus(visit: &mut dyn FnMut(&Cpu<'_>)) {
    for (number, time) in (0..).zip(&time::CPUS[..cpu::count()]) {
        let mut it = Cpu::default();
        [it.user, it.system, it.idle] = time.ticks.each_ref().map(|it| Ticks(it.load(Relaxed)));
        it.number = number;
        visit(&it);
    }
}

pub fn link(task: &Task, link: Link, show: &mut dyn FnMut(LinkTarget<'_>)) -> Option<()> {
    let process = Process::of(task);
    match link {
        Link::Executable => show(LinkTarget::Path(&process.inherited.lock().executable)),
        Link::WorkingDirectory => {
            show(LinkTarget::Path(shown(&process.inherited.lock().directory)))
        }
        Link::Root => show(LinkTarget::Path(b"/")),
        Link::Descriptor(fd) => {
            let (file, _) = process.descriptors.lock().slots.get(fd as usize)?.clone()?;
            show(match &file.kind {
                Kind::Place(place, _) | Kind::Tty(_, place) => LinkTarget::Path(shown(&place.path)),
                Kind::Pipe(end) => LinkTarget::Pipe(end.inode()),
                Kind::Socket(socket) => LinkTarget::Socket(socket.inode),
                Kind::Pidfd(_) => LinkTarget::Anonymous("[pidfd]"),
            });
        }
        _ => return None,
    }
    Some(())
}

pub fn descriptors(task: &Task, from: u32, visit: &mut dyn FnMut(u32, Access) -> bool) {
    let slots = Process::of(task).descriptors.lock().slots.clone();
    let mut open = (0..)
        .zip(slots)
        .skip(from as usize)
        .filter_map(|(fd, it)| Some((fd, it?.0)));
    open.all(
        |(fd, file)| match (file.is_readable(), file.is_writable()) {
            (true, true) => visit(fd, Access::ReadWrite),
            (true, false) => visit(fd, Access::Read),
            (false, _) => visit(fd, Access::Write),
        },
    );
}

pub fn mappings(task: &Task, visit: &mut dyn FnMut(&Mapping<'_>)) {
    if let Some(memory) = { Process::of(task).memory.lock().upgrade() } {
        for (range, vma) in memory.lock().vmas.iter() {
            let mut mapping = Mapping::new(range.clone(), vma.protection, b"");
            mapping.is_shared = vma.is_shared;
            visit(&mapping);
        }
    }
}

/// Counts all that is in use, so that a test can tell whether anything has leaked. The pages do not include
/// the zones' own, whose number depends on which slabs the objects happen to be in.
pub fn allocations(out: &mut dyn Sink) {
    heap::reclaim();
    let (counts, used) = (
        KERNEL.counts(),
        frame::TOTAL.load(Relaxed) - frame::FREE.load(Relaxed),
    );
    let objects: usize = heap::zones().map(|(.., it)| it.in_use).sum();
    let slab_pages = heap::zones()
        .map(|(.., it)| it.bytes as u64 / PAGE)
        .sum::<u64>();
    writeln!(
        out,
        "tasks {}\npids {}\nipc_namespaces {}",
        counts.tasks, counts.numbers, counts.ipc_namespaces
    );
    writeln!(
        out,
        "objects {objects}\npages {}",
        used.saturating_sub(slab_pages)
    );
}
