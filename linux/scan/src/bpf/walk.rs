//! Visiting every thread of the caller's PID namespace, in ascending order of TID.
//!
//! There are two programs, and both are attached as task iterators. The *iterator program* lets the
//! kernel's iterator step from task to task. That runs on one core, with a lookup and two atomic
//! operations for each task.
//!
//! The *tree program* needs Linux 6.9. It always returns 1 ([`PAUSE`]), so each `read(2)` of the
//! iterator runs it once, for the same task, and fails with `EAGAIN`. The program ignores that
//! task, and itself steps through the PID namespace's IDR, a radix tree of PIDs. Several workers
//! can then each take a range of PIDs.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Errno;
use throng_procfs::Tid;

use super::Unsupported;
use super::asm::{FRAME, Helper, Label, Op, R0, R1, R2, R3, R6, R7, R9, Reg, Test, Width};
use super::batch::Batch;
use super::code::{Code, SHARED_ARRAY};
use super::gather::{self, GIVEN_TASK, ITERATOR_META, ROW, TASK, TrustedTask};
use super::kernel::Kernel;
use super::prefetch;
use super::row::{LENGTH, Layout, TID};
use super::sys::{PAUSE, Program, Sleep};
use crate::workers;

/// The shared array is divided into one region for each worker. These are offsets in a region: the
/// next PID to look at, the PID to stop before, the number of bytes of rows written, and the rows.
/// `CURSOR` must come first: [`Program::split`] recognises a region because the first run moves
/// `CURSOR` from 0 to the first PID in use. That run then stops, because `END` is still 0.
const CURSOR: i32 = 0;
const END: i32 = 8;
const USED: i32 = 16;
const ROWS: i32 = 24;
const REGION_BYTES: i32 = 32 * 1024;

/// Every PID is below this limit.
const PID_MAX_LIMIT: i32 = 1 << 22;
/// A node of the radix tree has 64 slots. The tree program is not used on a kernel where it has not.
const SLOT_BITS: i32 = 6;
const SLOT_MASK: i32 = 63;
/// What the XArray adds to a pointer to another node, to mark it as an internal entry.
const NODE_TAG: i32 = 2;

/// The PID being looked at. It shares a register with [`TASK`], which replaces it.
const PID_NR: Reg = R6;
/// The current node of the radix tree, and at last the `struct pid` in its slot.
const NODE: Reg = R9;

/// How many consecutive PIDs a worker takes at a time.
const CHUNK_PIDS: u64 = 512;
/// The walk uses one worker for each this many tasks that the scan asks for: processes, or threads
/// if its scope has them.
pub(super) const TASKS_PER_WORKER: usize = 1500;

/// For more threads than this, iterating over all tasks is quicker than an iterator for each.
const MAX_SINGLE_ITERATIONS: usize = 64;

/// A loaded program, ready to run.
pub(super) enum Walk {
    /// Steps through the PID namespace's IDR, with an iterator for each worker.
    Tree(Vec<Program>),
    /// Lets the kernel's task iterator do the stepping.
    Kernel(Program),
}

impl Walk {
    /// Loads the tree program for up to `workers` workers, or else the iterator program.
    pub fn load(kernel: &Kernel, layout: &Layout, workers: usize) -> Result<Self, Unsupported> {
        let regions = workers.next_power_of_two();
        match tree_program(kernel, layout, regions).and_then(|program| program.split(regions)) {
            Ok(mut programs) if !programs.is_empty() => {
                programs.truncate(workers);
                Ok(Self::Tree(programs))
            }
            _ => iterator_program(kernel, layout).map(Self::Kernel),
        }
    }

    /// How the walk finds tasks, for a message.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Tree(_) => "iterates over the PID tree",
            Self::Kernel(_) => "uses the kernel's task iterator",
        }
    }

    /// The current rows of those of `tids` that have one.
    pub fn rows_of(
        &mut self,
        layout: &Layout,
        tids: &[Tid],
    ) -> Result<HashMap<Tid, Vec<u8>>, Unsupported> {
        let mut rows = HashMap::new();
        for &tid in tids {
            let mut batch = Batch::default();
            match self {
                Self::Tree(programs) => {
                    let first = u64::from(tid.0);
                    walk_range(&mut programs[0], first..first + 1, |rows| {
                        batch.add(layout, rows)
                    })?;
                }
                Self::Kernel(program) => {
                    let only = (tids.len() <= MAX_SINGLE_ITERATIONS).then_some(tid);
                    batch = iterate(program, layout, only)?;
                }
            }
            rows.extend(batch.threads.iter().map(|thread| {
                let bytes = layout.row_bytes(thread.has_mm.is_some());
                (thread.tid, batch.arena.get(thread.row)[..bytes].into())
            }));
            // The iterator has visited every task, as it always does before Linux 6.1.
            if batch.threads.len() > 1 {
                break;
            }
        }
        Ok(rows)
    }

    /// The rows of the threads in these ascending ranges, and perhaps of others.
    pub fn run_for(
        &mut self,
        layout: &Layout,
        ranges: &[RangeInclusive<Tid>],
    ) -> Result<Batch, Unsupported> {
        match self {
            Self::Tree(programs) => {
                let mut batch = Batch::default();
                for range in ranges {
                    let pids = range.start().0.into()..u64::from(range.end().0) + 1;
                    walk_range(&mut programs[0], pids, |rows| batch.add(layout, rows))?;
                }
                Ok(batch)
            }
            Self::Kernel(program) => iterate(program, layout, None),
        }
    }

    /// Passes all rows to `take`, several at a time and end to end, and keeps none.
    pub fn visit(&mut self, take: impl FnMut(&[u8])) -> Result<(), Unsupported> {
        match self {
            Self::Tree(programs) => {
                walk_range(&mut programs[0], 0..PID_MAX_LIMIT as u64, take).map(drop)
            }
            Self::Kernel(program) => iterate_with(program, None, take),
        }
    }

    /// The row of one thread, which must be a leader.
    pub fn row_of(&mut self, layout: &Layout, tid: Tid) -> Result<Vec<u8>, Unsupported> {
        let row = self.rows_of(layout, &[tid])?.remove(&tid);
        row.ok_or_else(|| "it misses this very process, so the kernel is not as expected".into())
    }

    /// Collects the rows. `tasks` estimates how many processes the scan asks for, or how many
    /// threads if its scope has them.
    pub fn run(&mut self, layout: &Layout, tasks: usize) -> Result<Vec<Batch>, Unsupported> {
        match self {
            Self::Tree(programs) => walk_tree(programs, layout, tasks),
            Self::Kernel(program) => Ok(vec![iterate(program, layout, None)?]),
        }
    }
}

/// Runs the tree program, with a worker for each of its iterators. Returns each worker's batch.
fn walk_tree(
    programs: &mut [Program],
    layout: &Layout,
    tasks: usize,
) -> Result<Vec<Batch>, Unsupported> {
    let next = AtomicU64::new(0);
    let (workers, programs) = (programs.len(), Mutex::new(programs.iter_mut()));
    let results = workers::run(workers, || {
        let program = programs
            .lock()
            .ok()
            .and_then(|mut programs| programs.next());
        let program = program.ok_or("a worker has no iterator")?;
        let mut batch = Batch::with_capacity(tasks);
        loop {
            let start = next.fetch_add(CHUNK_PIDS, Relaxed);
            if start >= PID_MAX_LIMIT as u64 {
                return Ok(batch);
            }
            let following = walk_range(program, start..start + CHUNK_PIDS, |rows| {
                batch.add(layout, rows)
            })?;
            // No PID below that is in use, so no worker needs to look there.
            next.fetch_max(following, Relaxed);
        }
    });
    results.into_iter().collect()
}

/// Runs the tree program for a range of PIDs. Returns the first PID in use beyond the range.
fn walk_range(
    program: &mut Program,
    pids: Range<u64>,
    mut take: impl FnMut(&[u8]),
) -> Result<u64, Unsupported> {
    program.set_word(CURSOR, pids.start);
    program.set_word(END, pids.end);
    while program.word(CURSOR) < pids.end.min(PID_MAX_LIMIT as u64) {
        program.set_word(USED, 0);
        if program.read(&mut [0]) != Err(Errno::AGAIN) {
            return Err("the walk of the PID tree was cut short".into());
        }
        let bytes = program.word(USED) as usize;
        take(&program.shared()[ROWS as usize..][..bytes]);
    }
    Ok(program.word(CURSOR))
}

/// Loads the program that steps through the IDR. Each run writes rows from `CURSOR` on. It
/// leaves `CURSOR` at the first PID in use that is at or past `END`, or whose row does not fit.
fn tree_program(kernel: &Kernel, layout: &Layout, regions: usize) -> Result<Program, Unsupported> {
    kernel
        .functions
        .cast
        .ok_or("this kernel cannot type a pointer")?;
    let pid_link = kernel
        .btf
        .route(kernel.task, "pid_links[PIDTYPE_PID]")?
        .offset;
    let slots = kernel
        .btf
        .route(kernel.types.pid_tree_node.get()?, "slots")?;
    if slots.bytes != 8 << SLOT_BITS {
        return Err("this kernel's PID tree has nodes of another size".into());
    }
    let mut code = Code::new(kernel, regions * REGION_BYTES as usize)?;
    let (next, done) = (code.label(), code.label());

    // Verifying a program costs as much as visiting thousands of tasks, so the workers share one.
    // The kernel numbers iterators as they are created, and the low bits of that number choose a
    // worker's region.
    let context = kernel.types.iterator_context.get()?;
    code.load_typed(R0, R1, &kernel.btf.route(context, "meta->session_id")?)?;
    code.op(Op::And, R0, regions as i32 - 1);
    code.op(Op::ShiftLeft, R0, REGION_BYTES.ilog2() as i32);
    code.op(Op::Add, SHARED_ARRAY, R0);

    // The loop keeps its state in the shared array, where the verifier does not track it. So the
    // verifier has to check only one iteration.
    code.bind(next);
    code.may_goto(done);
    find_pid_in_use(&mut code, next, done)?;
    code.load(Width::U64, R1, SHARED_ARRAY, END);
    code.jump_if(PID_NR, Test::AtLeast, R1, done);
    code.load(Width::U64, R1, SHARED_ARRAY, USED);
    code.jump_if(
        R1,
        Test::Above,
        REGION_BYTES - ROWS - layout.full_row_bytes,
        done,
    );
    code.set_sum(ROW, SHARED_ARRAY, ROWS);
    code.op(Op::Add, ROW, R1);
    code.set_sum(R1, PID_NR, 1);
    code.store(Width::U64, SHARED_ARRAY, CURSOR, R1);

    code.store(Width::U32, ROW, TID, PID_NR);
    prefetch_following(&mut code, layout, pid_link)?;
    code.set(R1, PID_NR);
    load_slot(&mut code, NODE)?;
    code.jump_if(NODE, Test::Equal, 0, next);
    // As `pid_task`: `tasks[PIDTYPE_PID]` points at the `pid_links` member of the thread. A PID can
    // be in use without a thread: reserved by a fork in progress, whose slot is null, or kept for a
    // process group or session, whose list is empty.
    code.read_member(R1, NODE, kernel.pid, "tasks[PIDTYPE_PID].first")?;
    code.jump_if(R1, Test::Equal, 0, next);
    code.op(Op::Sub, R1, pid_link);
    code.cast(kernel.task);
    code.set(TASK, R0);

    gather::row(&mut code, layout, TrustedTask::LookedUp, next)?;
    code.load(Width::U32, R0, ROW, LENGTH);
    code.load(Width::U64, R1, SHARED_ARRAY, USED);
    code.op(Op::Add, R1, R0);
    code.store(Width::U64, SHARED_ARRAY, USED, R1);
    code.jump(next);

    code.bind(done);
    code.exit_with(PAUSE);
    // A program that is not sleepable runs under RCU, which keeps the tree and the tasks from being
    // freed.
    code.load_program(kernel.task_iterator(Sleep::Never)?)
}

/// Emits the code that [prefetches](prefetch) the task in the slot of [`NODE`] after [`PID_NR`], and
/// the `struct pid` in the slot after that.
fn prefetch_following(
    code: &mut Code<'_>,
    layout: &Layout,
    pid_link: i32,
) -> Result<(), Unsupported> {
    let kernel = code.kernel;
    let load_task_link = |code: &mut Code<'_>, slots_ahead| {
        code.set_sum(R1, PID_NR, slots_ahead);
        load_slot(code, R0)?;
        code.read_member(R1, R0, kernel.pid, "tasks[PIDTYPE_PID].first")
    };
    load_task_link(code, 2)?;
    load_task_link(code, 1)?;
    code.op(Op::Sub, R1, pid_link);
    code.cast(kernel.task);
    prefetch::touch(code, R0, layout.routes_from_task(), 0);
    Ok(())
}

/// As `idr_get_next`: emits code that moves `CURSOR` and [`PID_NR`] to the next PID in use, with
/// its leaf in [`NODE`]. If that code only skipped an empty part of the tree, it jumps to `again`.
/// Past the end of the tree, or if the kernel's budget for loops is spent, it jumps to `done`.
fn find_pid_in_use(code: &mut Code<'_>, again: Label, done: Label) -> Result<(), Unsupported> {
    let kernel = code.kernel;
    let node = kernel.types.pid_tree_node.get()?;
    let root = kernel
        .btf
        .route(kernel.pid, "numbers[0].ns->idr.idr_rt.xa_head")?
        .offset;
    let shift = R7;
    let [descend, leaf, next_slot, found, skip, exhausted] = [(); 6].map(|()| code.label());

    code.load(Width::U64, PID_NR, SHARED_ARRAY, CURSOR);
    code.set_wide(R1, kernel.namespace);
    code.read_at(Width::U64, NODE, R1, root);
    code.op(Op::Sub, NODE, NODE_TAG);
    code.read_member(shift, NODE, node, "shift")?;
    code.set(R1, PID_NR);
    code.op(Op::ShiftRight, R1, shift);
    code.jump_if(R1, Test::Above, SLOT_MASK, exhausted);

    code.bind(descend);
    code.may_goto(done);
    code.jump_if(shift, Test::Equal, 0, leaf);
    code.set(R1, PID_NR);
    code.op(Op::ShiftRight, R1, shift);
    load_slot(code, NODE)?;
    code.jump_if(NODE, Test::Equal, 0, skip);
    code.op(Op::Sub, NODE, NODE_TAG);
    code.read_member(shift, NODE, node, "shift")?;
    code.jump(descend);

    code.bind(exhausted);
    code.store(Width::U64, SHARED_ARRAY, CURSOR, PID_MAX_LIMIT);
    code.jump(done);

    // Nothing is in use up to the next multiple of 2^shift.
    code.bind(skip);
    code.op(Op::ShiftRight, PID_NR, shift);
    code.op(Op::Add, PID_NR, 1);
    code.op(Op::ShiftLeft, PID_NR, shift);
    code.store(Width::U64, SHARED_ARRAY, CURSOR, PID_NR);
    code.jump(again);

    // A leaf's first bitmap, `IDR_FREE`, marks its free slots.
    code.bind(leaf);
    code.read_member(R0, NODE, node, "marks[0]")?;
    code.op(Op::Xor, R0, -1);
    code.set(R1, PID_NR);
    code.op(Op::And, R1, SLOT_MASK);
    code.op(Op::ShiftRight, R0, R1);
    code.set(shift, SLOT_BITS);
    code.jump_if(R0, Test::Equal, 0, skip);
    code.bind(next_slot);
    code.jump_if(R0, Test::AnyBitOf, 1, found);
    code.may_goto(done);
    code.op(Op::ShiftRight, R0, 1);
    code.op(Op::Add, PID_NR, 1);
    code.jump(next_slot);
    code.bind(found);
    code.store(Width::U64, SHARED_ARRAY, CURSOR, PID_NR);
    Ok(())
}

/// Loads the slot of [`NODE`] whose index is in the low bits of `R1`.
fn load_slot(code: &mut Code<'_>, to: Reg) -> Result<(), Unsupported> {
    code.op(Op::And, R1, SLOT_MASK);
    code.op(Op::ShiftLeft, R1, 3);
    code.op(Op::Add, R1, NODE);
    code.read_member(to, R1, code.kernel.types.pid_tree_node.get()?, "slots[0]")
}

/// Runs the iterator program on this thread, over every task or for `only` one.
fn iterate(
    program: &mut Program,
    layout: &Layout,
    only: Option<Tid>,
) -> Result<Batch, Unsupported> {
    let mut batch = Batch::default();
    iterate_with(program, only, |rows| batch.add(layout, rows)).map(|()| batch)
}

fn iterate_with(
    program: &mut Program,
    only: Option<Tid>,
    mut take: impl FnMut(&[u8]),
) -> Result<(), Unsupported> {
    program.restart(only)?;
    // As large as the kernel's own buffer, so that no read ends inside a row.
    let mut buffer = vec![0; 8 * rustix::param::page_size()];
    loop {
        match program.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(bytes) => take(&buffer[..bytes]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(errno) => return Err(format!("the task iterator failed: {errno}").into()),
        }
    }
}

/// Loads the iterator program, which builds one row in the shared array and writes it to the
/// iterator's `seq_file`. The kernel runs the program again for a row that did not fit, which does
/// no harm because the program keeps no state.
fn iterator_program(kernel: &Kernel, layout: &Layout) -> Result<Program, Unsupported> {
    let context = kernel.types.iterator_context.get()?;
    let in_context = |path| kernel.btf.route(context, path);
    let mut code = Code::new(kernel, layout.full_row_bytes as usize)?;
    let done = code.label();

    code.load_typed(R0, R1, &in_context("meta")?)?;
    code.store(Width::U64, FRAME, ITERATOR_META, R0);
    code.load_typed(R1, R1, &in_context("task")?)?;
    code.jump_if(R1, Test::Equal, 0, done);
    code.store(Width::U64, FRAME, GIVEN_TASK, R1);
    code.cast(kernel.task);
    code.set(TASK, R0);
    code.set(ROW, SHARED_ARRAY);
    code.load_typed(R9, TASK, &kernel.btf.route(kernel.task, "thread_pid")?)?;
    code.pid_nr_unchecked()?;
    // A task without a TID is being reaped.
    code.jump_if(R0, Test::Equal, 0, done);
    code.store(Width::U32, ROW, TID, R0);
    gather::row(&mut code, layout, TrustedTask::Given, done)?;

    code.load(Width::U32, R3, ROW, LENGTH);
    code.jump_if(R3, Test::Above, layout.full_row_bytes, done);
    code.set(R2, ROW);
    code.load(Width::U64, R1, FRAME, ITERATOR_META);
    code.load(Width::U64, R1, R1, in_context("meta->seq")?.offset);
    code.call(Helper::SeqWrite);
    code.bind(done);
    code.exit_with(0);
    code.load_program(kernel.task_iterator(Sleep::Never)?)
}

#[cfg(test)]
mod tests {
    use throng_procfs::Fields;
    use throng_testkit::{Need, SleepingShell, require};

    use super::super::cpus::CpuOffsets;
    use super::super::fields::Value;
    use super::super::testing::kernel_is_at_least;
    use super::*;
    use crate::Scope;

    /// On a recent kernel, no other test runs the program that older kernels use.
    #[test]
    fn the_kernels_own_walk_gives_the_same_row() {
        require!(Need::Bpf);
        let sleeper = SleepingShell::start();
        let kernel = Kernel::probe(Fields::all()).unwrap();
        let layout = Layout::new(&kernel, Fields::all(), Scope::Processes).unwrap();
        let record = |row: &[u8]| {
            let mut task = Default::default();
            layout.decode(Fields::all(), [row, row], &mut task);
            let keys = layout
                .keyed
                .iter()
                .map(|field| layout.key(field, [row, row]));
            format!("{task:?} {:?}", keys.collect::<Vec<_>>())
        };
        let among_all = |walk: &mut Walk| {
            let batches = walk.run(&layout, 0).unwrap();
            let found = batches.iter().find_map(|batch| {
                let thread = batch.threads.iter().find(|t| t.tid.0 == sleeper.pid())?;
                Some(record(batch.arena.get(thread.row)))
            });
            found.expect("the walk meets the process")
        };
        let mut walks = vec![Walk::Kernel(iterator_program(&kernel, &layout).unwrap())];
        walks.extend([1, 3, 8].map(|workers| Walk::load(&kernel, &layout, workers).unwrap()));

        let expected = among_all(&mut walks[0]);
        assert!(expected.contains(&format!("parent: Pid({})", std::process::id())));
        for walk in &mut walks {
            assert_eq!(
                record(&walk.row_of(&layout, Tid(sleeper.pid())).unwrap()),
                expected
            );
            assert_eq!(among_all(walk), expected);
        }
    }

    /// Both programs write each of these rows over the one before. That matters only on a kernel
    /// whose `bpf_get_task_stack` does not clear its buffer for a task without a stack.
    #[test]
    fn a_zombie_does_not_get_the_wait_channel_of_the_previous_row() {
        require!(Need::Bpf);
        let [sleeper, mut zombie] = [(); 2].map(|()| SleepingShell::start());
        zombie.become_zombie();
        let kernel = Kernel::probe(Fields::WCHAN).unwrap();
        let layout = Layout::new(&kernel, Fields::WCHAN, Scope::Processes).unwrap();
        for mut walk in [
            Walk::Kernel(iterator_program(&kernel, &layout).unwrap()),
            Walk::load(&kernel, &layout, 1).unwrap(),
        ] {
            let [of_sleeper, of_zombie] = [&sleeper, &zombie].map(|shell| {
                let row = walk.row_of(&layout, Tid(shell.pid())).unwrap();
                layout.key(Fields::WCHAN, [&row, &row])
            });
            assert_ne!(of_zombie, of_sleeper, "{}", walk.describe());
        }
    }

    /// The iterator program stands in silently for a tree program that the verifier rejects.
    #[test]
    fn the_pid_tree_is_walked_from_linux_6_9_on() {
        require!(Need::Bpf);
        let kernel = Kernel::probe(Fields::all()).unwrap();
        for fields in Fields::all().iter().chain([Fields::all()]) {
            let layout = Layout::new(&kernel, fields, Scope::Threads).unwrap();
            let is_tree = matches!(Walk::load(&kernel, &layout, 2), Ok(Walk::Tree(_)));
            let why_not = || tree_program(&kernel, &layout, 2).err();
            assert_eq!(
                is_tree,
                kernel_is_at_least(6, 9),
                "{fields:?}: {:?}",
                why_not()
            );
        }
    }

    /// The host is made to seem larger by listing its first CPU many times.
    #[test]
    fn the_program_for_a_host_with_4096_cpus_is_no_longer_and_adds_them_all() {
        require!(Need::Bpf);
        if !kernel_is_at_least(6, 4) {
            // Its resident sizes have no per-CPU parts that `/proc` adds.
            assert!(
                Kernel::probe(Fields::RESIDENT)
                    .unwrap()
                    .cpu_offsets
                    .is_none()
            );
            return;
        }
        let sleeper = SleepingShell::start();
        let mut kernel = Kernel::probe(Fields::RESIDENT).unwrap();
        let [one, two, many] = [1, 2, 4096].map(|cpus| {
            kernel.cpu_offsets = Some(CpuOffsets::of(&kernel, &vec![0; cpus]).unwrap());
            let layout = Layout::new(&kernel, Fields::RESIDENT, Scope::Processes).unwrap();
            let mut code = Code::new(&kernel, 8).unwrap();
            let end = code.label();
            gather::row(&mut code, &layout, TrustedTask::Given, end).unwrap();
            let mut walk = Walk::load(&kernel, &layout, 1).unwrap();
            let row = walk.row_of(&layout, Tid(sleeper.pid())).unwrap();
            (
                code.len(),
                layout.get(&row, Value::AnonymousPages).cast_signed(),
            )
        });
        assert_eq!(many, (one.0, one.1 + 4095 * (two.1 - one.1)));
    }
}
