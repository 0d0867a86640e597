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

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Errno;

use super::Unsupported;
use super::asm::{FRAME, Helper, Label, Op, R0, R1, R2, R3, R6, R7, R9, Reg, Test, Width};
use super::batch::Batch;
use super::code::{Code, SHARED_ARRAY};
use super::kernel::Kernel;
use super::row::{LENGTH, Layout, ROW, TASK, TID};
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

/// Every PID is below this limit, so the radix tree has at most four levels of 64 slots.
const PID_MAX_LIMIT: i32 = 1 << 22;
const TREE_LEVELS: usize = 4;
const SLOT_BITS: i32 = 6;
const SLOT_MASK: i32 = 63;
/// What the XArray adds to a pointer to another node, to mark it as an internal entry.
const NODE_TAG: i32 = 2;

/// The offset of `session_id` in `struct bpf_iter_meta`, which the context's first word points to.
const SESSION_ID: i32 = 8;

/// The PID being looked at. It shares a register with [`TASK`], which replaces it.
const PID_NR: Reg = R6;
/// The current node of the radix tree, and at last the `struct pid` in its slot.
const NODE: Reg = R9;

/// How many consecutive PIDs a worker takes at a time.
const CHUNK_PIDS: u64 = 512;
/// The walk uses one worker for each this many tasks that the scan asks for: processes, or threads
/// if its scope has them.
pub(super) const TASKS_PER_WORKER: usize = 1500;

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

    /// Collects the rows. `tasks` estimates how many processes the scan asks for, or how many
    /// threads if its scope has them. Returns the walk too, if it can run again.
    pub fn run(
        self,
        layout: &Layout,
        tasks: usize,
    ) -> Result<(Vec<Batch>, Option<Self>), Unsupported> {
        match self {
            Self::Tree(mut programs) => Ok((
                walk_tree(&mut programs, layout, tasks)?,
                Some(Self::Tree(programs)),
            )),
            Self::Kernel(program) => Ok((iterate(program, layout)?, None)),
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
            let mut cursor = next.fetch_add(CHUNK_PIDS, Relaxed);
            if cursor >= PID_MAX_LIMIT as u64 {
                return Ok(batch);
            }
            let end = cursor + CHUNK_PIDS;
            program.set_word(CURSOR, cursor);
            program.set_word(END, end);
            while cursor < end.min(PID_MAX_LIMIT as u64) {
                program.set_word(USED, 0);
                if program.read(&mut [0]) != Err(Errno::AGAIN) {
                    return Err("the walk of the PID tree was cut short".into());
                }
                let bytes = program.word(USED) as usize;
                batch.add(layout, &program.shared()[ROWS as usize..][..bytes]);
                cursor = program.word(CURSOR);
            }
            // The program has advanced to the next PID in use, so no worker needs to look below it.
            next.fetch_max(cursor, Relaxed);
        }
    });
    results.into_iter().collect()
}

/// Loads the program that steps through the IDR. Each run writes rows from `CURSOR` on. It
/// leaves `CURSOR` at the first PID in use that is at or past `END`, or whose row does not fit.
fn tree_program(kernel: &Kernel, layout: &Layout, regions: usize) -> Result<Program, Unsupported> {
    kernel
        .functions
        .cast
        .ok_or("this kernel cannot type a pointer")?;
    let pid_link = kernel.btf.route(kernel.task, "pid_links[0]")?.offset;
    let mut code = Code::new(kernel, regions * REGION_BYTES as usize)?;
    let (next, done) = (code.label(), code.label());

    // Verifying a program costs as much as visiting thousands of tasks, so the workers share one.
    // The kernel numbers iterators as they are created, and the low bits of that number choose a
    // worker's region.
    code.load(Width::U64, R0, R1, 0);
    code.load(Width::U64, R0, R0, SESSION_ID);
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
    // Prefetch the `struct pid` two slots ahead, so that its cache miss overlaps this task's.
    code.set_sum(R1, PID_NR, 2);
    load_slot(&mut code, R0)?;
    code.read_member(R0, R0, kernel.pid, "tasks[0].first")?;
    code.set(R1, PID_NR);
    load_slot(&mut code, NODE)?;
    code.jump_if(NODE, Test::Equal, 0, next);
    // As `pid_task`: `tasks[PIDTYPE_PID]` points at the `pid_links` member of the thread. A PID can
    // be in use without a thread: reserved by a fork in progress, whose slot is null, or kept for a
    // process group or session, whose list is empty.
    code.read_member(R1, NODE, kernel.pid, "tasks[0].first")?;
    code.jump_if(R1, Test::Equal, 0, next);
    code.op(Op::Sub, R1, pid_link);
    code.cast(kernel.task);
    code.set(TASK, R0);

    layout.emit(&mut code, next)?;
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

/// As `idr_get_next`: emits code that moves `CURSOR` and [`PID_NR`] to the next PID in use, with
/// its leaf in [`NODE`]. If that code only skipped an empty part of the tree, it jumps to `again`.
/// Past the end of the tree it jumps to `done`.
fn find_pid_in_use(code: &mut Code<'_>, again: Label, done: Label) -> Result<(), Unsupported> {
    let kernel = code.kernel;
    let node = kernel.tree_node()?;
    let root = kernel
        .btf
        .route(kernel.pid, "numbers[0].ns->idr.idr_rt.xa_head")?
        .offset;
    let shift = R7;
    let [leaf, skip, exhausted] = [(); 3].map(|()| code.label());

    code.load(Width::U64, PID_NR, SHARED_ARRAY, CURSOR);
    code.set_wide(R1, kernel.namespace);
    code.read_at(Width::U64, NODE, R1, root);
    for level in 0..TREE_LEVELS {
        code.op(Op::Sub, NODE, NODE_TAG);
        code.read_member(shift, NODE, node, "shift")?;
        code.set(R1, PID_NR);
        code.op(Op::ShiftRight, R1, shift);
        if level == 0 {
            code.jump_if(R1, Test::Above, SLOT_MASK, exhausted);
        }
        code.jump_if(shift, Test::Equal, 0, leaf);
        if level + 1 < TREE_LEVELS {
            load_slot(code, NODE)?;
            code.jump_if(NODE, Test::Equal, 0, skip);
        }
    }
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
    code.trailing_zeros(R0);
    code.op(Op::Add, PID_NR, R0);
    code.store(Width::U64, SHARED_ARRAY, CURSOR, PID_NR);
    Ok(())
}

/// Loads the slot of [`NODE`] whose index is in the low bits of `R1`.
fn load_slot(code: &mut Code<'_>, to: Reg) -> Result<(), Unsupported> {
    code.op(Op::And, R1, SLOT_MASK);
    code.op(Op::ShiftLeft, R1, 3);
    code.op(Op::Add, R1, NODE);
    code.read_member(to, R1, code.kernel.tree_node()?, "slots[0]")
}

/// Runs the iterator program over every task, on this thread.
fn iterate(mut program: Program, layout: &Layout) -> Result<Vec<Batch>, Unsupported> {
    let mut batch = Batch::default();
    // As large as the kernel's own buffer, so that no read ends inside a row.
    let mut buffer = vec![0; 8 * rustix::param::page_size()];
    loop {
        match program.read(&mut buffer) {
            Ok(0) => return Ok(vec![batch]),
            Ok(bytes) => batch.add(layout, &buffer[..bytes]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(errno) => return Err(format!("the task iterator failed: {errno}").into()),
        }
    }
}

/// Loads the iterator program, which builds one row in the shared array and writes it to the
/// iterator's `seq_file`. The kernel runs the program again for a row that did not fit, which does
/// no harm because the program keeps no state.
fn iterator_program(kernel: &Kernel, layout: &Layout) -> Result<Program, Unsupported> {
    /// The stack slot that holds the pointer to `bpf_iter_meta`.
    const OUTPUT: i32 = -16;
    let mut code = Code::new(kernel, layout.full_row_bytes as usize)?;
    let done = code.label();

    // The context holds two pointers: to `bpf_iter_meta`, whose first member is the `seq_file`, and
    // to the task.
    code.load(Width::U64, R0, R1, 0);
    code.store(Width::U64, FRAME, OUTPUT, R0);
    code.load(Width::U64, R1, R1, 8);
    code.jump_if(R1, Test::Equal, 0, done);
    code.cast(kernel.task);
    code.set(TASK, R0);
    code.set(ROW, SHARED_ARRAY);
    code.load_typed(R9, TASK, &kernel.btf.route(kernel.task, "thread_pid")?)?;
    code.pid_nr_unchecked()?;
    // A task without a TID is being reaped.
    code.jump_if(R0, Test::Equal, 0, done);
    code.store(Width::U32, ROW, TID, R0);
    layout.emit(&mut code, done)?;

    code.load(Width::U32, R3, ROW, LENGTH);
    code.jump_if(R3, Test::Above, layout.full_row_bytes, done);
    code.set(R2, ROW);
    code.load(Width::U64, R1, FRAME, OUTPUT);
    code.load(Width::U64, R1, R1, 0);
    code.call(Helper::SeqWrite);
    code.bind(done);
    code.exit_with(0);
    code.load_program(kernel.task_iterator(Sleep::Never)?)
}

#[cfg(test)]
mod tests {
    use throng_procfs::Fields;
    use throng_testkit::{Need, require};

    use super::*;
    use crate::Scope;

    /// On a recent kernel, no other test runs the program that older kernels use.
    #[test]
    fn the_kernels_own_walk_gives_the_same_row() {
        require!(Need::Bpf);
        let fields = Fields::NAME | Fields::PARENT | Fields::SESSION | Fields::CREDENTIALS;
        let kernel = Kernel::probe(fields).unwrap();
        let layout = Layout::new(&kernel, fields, Scope::Processes).unwrap();
        let own_record = |batches: Vec<Batch>| {
            let found = batches.iter().find_map(|batch| {
                let own = batch
                    .threads
                    .iter()
                    .find(|thread| thread.tid.0 == std::process::id())?;
                let (row, mut task) = (batch.arena.get(own.row), Default::default());
                layout.decode(row, row, &mut task);
                Some(format!("{task:?}"))
            });
            found.expect("the walk meets this process")
        };
        let iterated =
            own_record(iterate(iterator_program(&kernel, &layout).unwrap(), &layout).unwrap());
        assert!(iterated.contains(&format!(
            "parent: Pid({})",
            std::os::unix::process::parent_id()
        )));
        for workers in [1, 3, 8] {
            let walk = Walk::load(&kernel, &layout, workers).unwrap();
            assert_eq!(iterated, own_record(walk.run(&layout, 0).unwrap().0));
        }
    }
}
