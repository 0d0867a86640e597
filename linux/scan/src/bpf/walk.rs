//! Visiting every thread of the caller's PID namespace, by rising TID.
//!
//! Both ways are task iterators. Left to itself the kernel's runs on one core, with a look-up and
//! two atomic operations for each task. From Linux 6.9 the program can instead hold it on its first
//! task and step through the radix tree of PIDs, so that workers take a stretch of numbers each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Errno;

use super::Refusal;
use super::asm::{FRAME, Helper, Label, Op, R0, R1, R2, R3, R6, R7, R9, Test, Width};
use super::batch::{self, COUNT, POINTERS, SLOT};
use super::code::{Code, WINDOW};
use super::harvest::Harvest;
use super::kernel::Kernel;
use super::row::{LENGTH, Layout, ROW, TASK};
use super::sys::{PAUSE, Program, Sleep};

use crate::workers;

/// The tree walk's window, after its batch: the next number to look at, the number to stop before,
/// whether the batch was seen through, the bytes of rows written, and the rows.
const CURSOR: i32 = batch::BYTES;
const END: i32 = CURSOR + 8;
const IS_DONE: i32 = END + 8;
const USED: i32 = IS_DONE + 8;
const ROWS: i32 = USED + 8;

/// `PID_MAX_LIMIT`. Four levels of 64 slots cover it.
const NUMBERS: i32 = 1 << 22;
const TREE_LEVELS: usize = 4;
const SLOT_BITS: i32 = 6;
const SLOT_MASK: i32 = 63;
/// The low bits of a slot that points to another node.
const NODE_TAG: i32 = 2;

/// The numbers that a worker takes at a time.
const STRETCH: u64 = 512;
/// Tasks that one worker visits before a second, with its own program, is worth starting.
const SHARE: usize = 1500;

pub(super) fn describe(kernel: &Kernel, layout: &Layout) -> Result<&'static str, Refusal> {
    let tree = tree_program(kernel, layout).map(|_| "iterates over the PID tree");
    tree.or_else(|_| iterator_program(kernel, layout).map(|_| "uses the kernel's task iterator"))
}

/// Gathers the rows of about `tasks` threads.
pub(super) fn run(kernel: &Kernel, layout: &Layout, tasks: usize) -> Result<Vec<Harvest>, Refusal> {
    walk_tree(kernel, layout, tasks).or_else(|_| iterate(kernel, layout))
}

fn walk_tree(kernel: &Kernel, layout: &Layout, tasks: usize) -> Result<Vec<Harvest>, Refusal> {
    let next = AtomicU64::new(0);
    let results = workers::share(workers::count(tasks, SHARE), || {
        let mut program = tree_program(kernel, layout)?;
        let mut harvest = Harvest::with_capacity(tasks);
        loop {
            let mut cursor = next.fetch_add(STRETCH, Relaxed);
            if cursor >= NUMBERS as u64 {
                return Ok(harvest);
            }
            let end = cursor + STRETCH;
            program.set_word(END, end);
            while cursor < end.min(NUMBERS as u64) {
                for (word, value) in [(CURSOR, cursor), (COUNT, 0), (IS_DONE, 0), (USED, 0)] {
                    program.set_word(word, value);
                }
                if program.read(&mut [0]) != Err(Errno::AGAIN) || program.word(IS_DONE) == 0 {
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

/// Writes the rows of one batch of tasks, from `CURSOR` on.
fn tree_program(kernel: &Kernel, layout: &Layout) -> Result<Program, Refusal> {
    kernel
        .functions
        .cast
        .ok_or("this kernel cannot type a pointer")?;
    let route = |path| kernel.btf.route(kernel.task, path);
    let [pid_link, tid, pid, own_pid] = ["pid_links[0]", "pid", "tgid", "thread_pid"].map(route);
    let (pid_link, tid, pid, own_pid) = (pid_link?.offset, tid?, pid?, own_pid?);
    let [mut own, shared] = layout.routes();
    own.extend([&tid, &own_pid]);

    let most_used = (batch::CAPACITY - 1) * layout.leader_bytes;
    let mut code = Code::new(kernel, (ROWS + most_used + layout.leader_bytes) as usize)?;
    let abort = code.label();
    collect_pids(&mut code, abort)?;

    // A number can be in use with no thread: reserved by a fork, or naming a group or session.
    code.for_each_pointer(abort, |code, _| {
        code.set(R9, R1);
        code.fetch(
            R0,
            R9,
            kernel.pid,
            &format!("numbers[{}].nr", kernel.namespace_level),
        )?;
        code.fetch(R0, R9, kernel.pid, "tasks[0].first")?;
        code.store(Width::U64, SLOT, POINTERS, R0);
        Ok(())
    })?;
    let enter_task = |code: &mut Code<'_>| {
        code.op(Op::Sub, R1, pid_link);
        code.cast(kernel.task);
        code.set(TASK, R0);
    };
    code.for_each_pointer(abort, |code, _| {
        enter_task(code);
        code.touch(TASK, own.iter().copied(), 0)
    })?;
    for depth in 0..2 {
        code.for_each_pointer(abort, |code, next| {
            enter_task(code);
            code.follow(R0, TASK, &tid)?;
            code.follow(R1, TASK, &pid)?;
            code.jump_if(R0, Test::NotEqual, R1, next);
            code.touch(TASK, own.iter().chain(&shared).copied(), depth)
        })?;
    }

    code.for_each_pointer(abort, |code, next| {
        enter_task(code);
        code.load(Width::U64, R1, WINDOW, USED);
        code.jump_if(R1, Test::Above, most_used, abort);
        code.set_address(ROW, WINDOW, ROWS);
        code.op(Op::Add, ROW, R1);
        layout.emit(code, next)?;
        code.load(Width::U32, R0, ROW, LENGTH);
        code.load(Width::U64, R1, WINDOW, USED);
        code.op(Op::Add, R1, R0);
        code.store(Width::U64, WINDOW, USED, R1);
        Ok(())
    })?;
    code.store(Width::U64, WINDOW, IS_DONE, 1);
    code.bind(abort);
    code.exit_with(PAUSE);
    // One that may not sleep runs under RCU, which keeps the tree and the tasks from being freed.
    code.load_program(kernel.task_iterator(Sleep::Never)?)
}

/// Fills the batch with `struct pid`s, and stops with `CURSOR` at a number in use that is at or
/// past `END`, or that there is no room for.
fn collect_pids(code: &mut Code<'_>, abort: Label) -> Result<(), Refusal> {
    let kernel = code.kernel;
    let node = kernel
        .tree_node
        .ok_or("the kernel's BTF has no `xa_node`")?;
    let root = kernel
        .btf
        .route(kernel.pid, "numbers[0].ns->idr.idr_rt.xa_head")?
        .offset;
    let (number, shift, entry) = (R6, R7, R9);
    let [descend, leaf, in_leaf, skip, exhausted, done] = [(); 6].map(|()| code.label());
    // Loads into `R0` the slot of `entry` whose index is in the low bits of `R1`.
    let load_slot = |code: &mut Code<'_>| {
        code.op(Op::And, R1, SLOT_MASK);
        code.op(Op::ShiftLeft, R1, 3);
        code.op(Op::Add, R1, entry);
        code.fetch(R0, R1, node, "slots[0]")
    };

    code.bind(descend);
    code.jump_if_out_of_time(abort);
    code.load(Width::U64, number, WINDOW, CURSOR);
    code.set_wide(R1, kernel.namespace);
    code.peek(Width::U64, R0, R1, root);
    for level in 0..TREE_LEVELS {
        code.set_address(entry, R0, -NODE_TAG);
        code.fetch(shift, entry, node, "shift")?;
        code.set(R1, number);
        code.op(Op::ShiftRight, R1, shift);
        if level == 0 {
            code.jump_if(R1, Test::Above, SLOT_MASK, exhausted);
        }
        code.jump_if(shift, Test::Equal, 0, leaf);
        load_slot(code)?;
        code.jump_if(R0, Test::Equal, 0, skip);
    }
    code.bind(exhausted);
    code.store(Width::U64, WINDOW, CURSOR, NUMBERS);
    code.jump(done);

    // Nothing is in use up to the next multiple of 2^shift.
    code.bind(skip);
    code.op(Op::ShiftRight, number, shift);
    code.op(Op::Add, number, 1);
    code.op(Op::ShiftLeft, number, shift);
    code.store(Width::U64, WINDOW, CURSOR, number);
    code.jump(descend);

    // A leaf's first bitmap marks its free slots.
    code.bind(leaf);
    code.jump_if_out_of_time(abort);
    code.load(Width::U64, number, WINDOW, CURSOR);
    code.fetch(R0, entry, node, "marks[0]")?;
    code.op(Op::Xor, R0, -1);
    code.set(R1, number);
    code.op(Op::And, R1, SLOT_MASK);
    code.op(Op::ShiftRight, R0, R1);
    code.set(shift, SLOT_BITS);
    code.jump_if(R0, Test::Equal, 0, skip);
    code.set(R1, R0);
    code.op(Op::And, R1, 1);
    code.jump_if(R1, Test::NotEqual, 0, in_leaf);
    code.trailing_zeros(R0);
    code.op(Op::Add, number, R0);
    code.store(Width::U64, WINDOW, CURSOR, number);

    code.bind(in_leaf);
    code.load(Width::U64, R1, WINDOW, END);
    code.jump_if(number, Test::AtLeast, R1, done);
    code.load(Width::U64, R1, WINDOW, COUNT);
    code.find_slot(done);
    code.op(Op::Add, R1, 1);
    code.store(Width::U64, WINDOW, COUNT, R1);
    code.set(R1, number);
    load_slot(code)?;
    code.store(Width::U64, SLOT, POINTERS, R0);
    code.op(Op::Add, number, 1);
    code.store(Width::U64, WINDOW, CURSOR, number);
    code.op(Op::And, number, SLOT_MASK);
    code.jump_if(number, Test::NotEqual, 0, leaf);
    code.jump(descend);
    code.bind(done);
    Ok(())
}

fn iterate(kernel: &Kernel, layout: &Layout) -> Result<Vec<Harvest>, Refusal> {
    let mut program = iterator_program(kernel, layout)?;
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
