//! Visiting every thread of the caller's PID namespace, by rising TID.
//!
//! Both ways are task iterators. Left to itself the kernel's runs on one core, with a look-up and
//! two atomic operations for each task. From Linux 6.9 the program can instead hold it on its first
//! task and step through the radix tree of PIDs, so that workers take a stretch of numbers each.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Errno;

use super::Refusal;
use super::asm::{FRAME, Helper, Label, Op, R0, R1, R2, R3, R6, R7, R9, Reg, Test, Width};

use super::code::{Code, WINDOW};
use super::harvest::Harvest;
use super::kernel::Kernel;
use super::row::{LENGTH, Layout, ROW, TASK, TID};
use super::sys::{PAUSE, Program, Sleep};

use crate::workers;

/// A worker's lane of the window: the next number to look at, the number to stop before, the bytes of
/// rows written, and the rows.
const CURSOR: i32 = 0;
const END: i32 = 8;
const USED: i32 = 16;
const ROWS: i32 = 24;
const LANE_BYTES: i32 = 32 * 1024;

/// `PID_MAX_LIMIT`. Four levels of 64 slots cover it.
const NUMBERS: i32 = 1 << 22;
const TREE_LEVELS: usize = 4;
const SLOT_BITS: i32 = 6;
const SLOT_MASK: i32 = 63;
/// The low bits of a slot that points to another node.
const NODE_TAG: i32 = 2;

/// `session_id` in `struct bpf_iter_meta`, which the context's first word points to.
const ITERATOR_NUMBER: i32 = 8;

const NUMBER: Reg = R6;
const NODE: Reg = R9;

/// The numbers that a worker takes at a time.
const STRETCH: u64 = 512;
/// Tasks that one worker visits before a second is worth starting.
pub(super) const SHARE: usize = 1500;

/// A loaded program, ready to run.
pub(super) enum Walk {
    /// With an iterator for each worker.
    Tree(Vec<Program>),
    Kernel(Program),
}

impl Walk {
    pub fn load(kernel: &Kernel, layout: &Layout, workers: usize) -> Result<Self, Refusal> {
        let lanes = workers.next_power_of_two();
        match tree_program(kernel, layout, lanes).and_then(|program| program.split(lanes)) {
            Ok(mut programs) if !programs.is_empty() => {
                programs.truncate(workers);
                Ok(Self::Tree(programs))
            }
            _ => iterator_program(kernel, layout).map(Self::Kernel),
        }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Tree(_) => "iterates over the PID tree",
            Self::Kernel(_) => "uses the kernel's task iterator",
        }
    }

    /// Gathers the rows of about `tasks` threads, and gives itself back if it can run again.
    pub fn run(
        self,
        layout: &Layout,
        tasks: usize,
    ) -> Result<(Vec<Harvest>, Option<Self>), Refusal> {
        match self {
            Self::Tree(mut programs) => Ok((
                walk_tree(&mut programs, layout, tasks)?,
                Some(Self::Tree(programs)),
            )),
            Self::Kernel(program) => Ok((iterate(program, layout)?, None)),
        }
    }
}

fn walk_tree(
    programs: &mut [Program],
    layout: &Layout,
    tasks: usize,
) -> Result<Vec<Harvest>, Refusal> {
    let next = AtomicU64::new(0);
    let (workers, programs) = (programs.len(), Mutex::new(programs.iter_mut()));
    let results = workers::share(workers, || {
        let program = programs
            .lock()
            .ok()
            .and_then(|mut programs| programs.next());
        let program = program.ok_or("a worker has no iterator")?;
        let mut harvest = Harvest::with_capacity(tasks);
        loop {
            let mut cursor = next.fetch_add(STRETCH, Relaxed);
            if cursor >= NUMBERS as u64 {
                return Ok(harvest);
            }
            let end = cursor + STRETCH;
            program.set_word(CURSOR, cursor);
            program.set_word(END, end);
            while cursor < end.min(NUMBERS as u64) {
                program.set_word(USED, 0);
                if program.read(&mut [0]) != Err(Errno::AGAIN) {
                    return Err("the walk of the PID tree was cut short".into());
                }
                let bytes = program.word(USED) as usize;
                harvest.add(layout, &program.window()[ROWS as usize..][..bytes]);
                cursor = program.word(CURSOR);
            }
            // The program has run on to the next number in use, so nobody need look before it.
            next.fetch_max(cursor, Relaxed);
        }
    });
    results.into_iter().collect()
}

/// Writes rows from `CURSOR` on, and leaves it at a number in use that is at or past `END`, or
/// that there is no room for.
fn tree_program(kernel: &Kernel, layout: &Layout, lanes: usize) -> Result<Program, Refusal> {
    kernel
        .functions
        .cast
        .ok_or("this kernel cannot type a pointer")?;
    let pid_link = kernel.btf.route(kernel.task, "pid_links[0]")?.offset;
    let mut code = Code::new(kernel, lanes * LANE_BYTES as usize)?;
    let (next, done) = (code.label(), code.label());

    // Verifying costs as much as visiting thousands of tasks, so the workers share one program.
    // The kernel numbers iterators as they are made, and the low bits of that choose a lane.
    code.load(Width::U64, R0, R1, 0);
    code.load(Width::U64, R0, R0, ITERATOR_NUMBER);
    code.op(Op::And, R0, lanes as i32 - 1);
    code.op(Op::ShiftLeft, R0, LANE_BYTES.ilog2() as i32);
    code.op(Op::Add, WINDOW, R0);

    // The loop's state lives in the window, where the verifier does not follow it, so one round
    // shows it all there is to see.
    code.bind(next);
    code.jump_if_out_of_time(done);
    find_number_in_use(&mut code, next, done)?;
    code.load(Width::U64, R1, WINDOW, END);
    code.jump_if(NUMBER, Test::AtLeast, R1, done);
    code.load(Width::U64, R1, WINDOW, USED);
    code.jump_if(
        R1,
        Test::Above,
        LANE_BYTES - ROWS - layout.leader_bytes,
        done,
    );
    code.set_address(ROW, WINDOW, ROWS);
    code.op(Op::Add, ROW, R1);
    code.set_address(R1, NUMBER, 1);
    code.store(Width::U64, WINDOW, CURSOR, R1);

    // A number can be in use with no thread: reserved by a fork, or naming a group or session.
    code.store(Width::U32, ROW, TID, NUMBER);
    // The wait for a later number's `struct pid` overlaps the wait for this task.
    code.set_address(R1, NUMBER, 2);
    load_slot(&mut code, R0)?;
    code.fetch(R0, R0, kernel.pid, "tasks[0].first")?;
    code.set(R1, NUMBER);
    load_slot(&mut code, NODE)?;
    code.jump_if(NODE, Test::Equal, 0, next);
    code.fetch(R1, NODE, kernel.pid, "tasks[0].first")?;
    code.jump_if(R1, Test::Equal, 0, next);
    code.op(Op::Sub, R1, pid_link);
    code.cast(kernel.task);
    code.set(TASK, R0);

    layout.emit(&mut code, next)?;
    code.load(Width::U32, R0, ROW, LENGTH);
    code.load(Width::U64, R1, WINDOW, USED);
    code.op(Op::Add, R1, R0);
    code.store(Width::U64, WINDOW, USED, R1);
    code.jump(next);

    code.bind(done);
    code.exit_with(PAUSE);
    // One that may not sleep runs under RCU, which keeps the tree and the tasks from being freed.
    code.load_program(kernel.task_iterator(Sleep::Never)?)
}

/// Moves `CURSOR` and [`NUMBER`] to the next number in use, with its leaf in [`NODE`]. Having only
/// passed over an empty part of the tree, it jumps to `again`; past the tree's end, to `done`.
fn find_number_in_use(code: &mut Code<'_>, again: Label, done: Label) -> Result<(), Refusal> {
    let kernel = code.kernel;
    let node = kernel.tree_node()?;
    let root = kernel
        .btf
        .route(kernel.pid, "numbers[0].ns->idr.idr_rt.xa_head")?
        .offset;
    let shift = R7;
    let [leaf, skip, exhausted] = [(); 3].map(|()| code.label());

    code.load(Width::U64, NUMBER, WINDOW, CURSOR);
    code.set_wide(R1, kernel.namespace);
    code.peek(Width::U64, NODE, R1, root);
    for level in 0..TREE_LEVELS {
        code.op(Op::Sub, NODE, NODE_TAG);
        code.fetch(shift, NODE, node, "shift")?;
        code.set(R1, NUMBER);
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
    code.store(Width::U64, WINDOW, CURSOR, NUMBERS);
    code.jump(done);

    // Nothing is in use up to the next multiple of 2^shift.
    code.bind(skip);
    code.op(Op::ShiftRight, NUMBER, shift);
    code.op(Op::Add, NUMBER, 1);
    code.op(Op::ShiftLeft, NUMBER, shift);
    code.store(Width::U64, WINDOW, CURSOR, NUMBER);
    code.jump(again);

    // A leaf's first bitmap marks its free slots.
    code.bind(leaf);
    code.fetch(R0, NODE, node, "marks[0]")?;
    code.op(Op::Xor, R0, -1);
    code.set(R1, NUMBER);
    code.op(Op::And, R1, SLOT_MASK);
    code.op(Op::ShiftRight, R0, R1);
    code.set(shift, SLOT_BITS);
    code.jump_if(R0, Test::Equal, 0, skip);
    code.trailing_zeros(R0);
    code.op(Op::Add, NUMBER, R0);
    code.store(Width::U64, WINDOW, CURSOR, NUMBER);
    Ok(())
}

/// Loads the slot of [`NODE`] whose index is in the low bits of `R1`.
fn load_slot(code: &mut Code<'_>, to: Reg) -> Result<(), Refusal> {
    code.op(Op::And, R1, SLOT_MASK);
    code.op(Op::ShiftLeft, R1, 3);
    code.op(Op::Add, R1, NODE);
    code.fetch(to, R1, code.kernel.tree_node()?, "slots[0]")
}

fn iterate(mut program: Program, layout: &Layout) -> Result<Vec<Harvest>, Refusal> {
    let mut harvest = Harvest::default();
    // As large as the kernel's own buffer, so that no read ends inside a row.
    let mut buffer = vec![0; 8 * rustix::param::page_size()];
    loop {
        match program.read(&mut buffer) {
            Ok(0) => return Ok(vec![harvest]),
            Ok(bytes) => harvest.add(layout, &buffer[..bytes]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(errno) => return Err(format!("the task iterator failed: {errno}").into()),
        }
    }
}

/// Builds one row in the window and hands it to the iterator. It keeps no state, so running it
/// again for a row that did not fit does no harm.
fn iterator_program(kernel: &Kernel, layout: &Layout) -> Result<Program, Refusal> {
    const OUTPUT: i32 = -16;
    let mut code = Code::new(kernel, layout.leader_bytes as usize)?;
    let done = code.label();

    // The context points to the iterator's state, whose first member is its output, and the task.
    code.load(Width::U64, R0, R1, 0);
    code.store(Width::U64, FRAME, OUTPUT, R0);
    code.load(Width::U64, R1, R1, 8);
    code.jump_if(R1, Test::Equal, 0, done);
    code.cast(kernel.task);
    code.set(TASK, R0);
    code.set(ROW, WINDOW);
    code.follow(R9, TASK, &kernel.btf.route(kernel.task, "thread_pid")?)?;
    code.own_pid_number()?;
    // It is being reaped.
    code.jump_if(R0, Test::Equal, 0, done);
    code.store(Width::U32, ROW, TID, R0);
    layout.emit(&mut code, done)?;

    code.load(Width::U32, R3, ROW, LENGTH);
    code.jump_if(R3, Test::Above, layout.leader_bytes, done);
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

    /// On a recent kernel nothing else runs the way that older ones take.
    #[test]
    fn the_kernels_own_walk_gives_the_same_row() {
        require!(Need::Bpf);
        let fields = Fields::NAME | Fields::PARENT | Fields::SESSION | Fields::CREDENTIALS;
        let kernel = Kernel::probe(fields).unwrap();
        let layout = Layout::new(&kernel, fields, Scope::Processes).unwrap();
        let own_record = |harvests: Vec<Harvest>| {
            let found = harvests.iter().find_map(|harvest| {
                let own = harvest
                    .threads
                    .iter()
                    .find(|thread| thread.tid.0 == std::process::id())?;
                let (row, mut task) = (harvest.pages.get(own.row), Default::default());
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
