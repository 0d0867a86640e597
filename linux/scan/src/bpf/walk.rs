//! Visiting every thread of the caller's PID namespace, by rising TID.
//!
//! Both ways are task iterators. Left to itself the kernel's runs on one core, with a look-up and
//! two atomic operations for each task. From Linux 6.9 the program can instead hold it on its first
//! task and step through the radix tree of PIDs, so that workers take a stretch of numbers each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Errno;

use super::Refusal;
use super::asm::{FRAME, Helper, Op, R0, R1, R2, R3, R6, R7, R9, Test, Width};
use super::code::{Code, WINDOW};
use super::kernel::Kernel;
use super::row::{LENGTH, Layout, ROW, TASK};
use super::sys::{PAUSE, Program, Sleep};
use crate::pages::{Pages, RowId};
use crate::workers;

/// The tree walk's window: the next number to look at, the number to stop before, the bytes of
/// rows written, and the rows.
const CURSOR: i32 = 0;
const END: i32 = 8;
const USED: i32 = 16;
const ROWS: i32 = 24;
const WINDOW_BYTES: i32 = 32 * 1024;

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

/// Rows that lie end to end, by rising TID.
pub(super) struct Run {
    /// Puts the runs in order.
    first_number: u64,
    pub start: RowId,
    pub bytes: usize,
}

pub(super) fn describe(kernel: &Kernel, layout: &Layout) -> Result<&'static str, Refusal> {
    let tree = tree_program(kernel, layout).map(|_| "iterates over the PID tree");
    tree.or_else(|_| iterator_program(kernel, layout).map(|_| "uses the kernel's task iterator"))
}

/// Gathers the rows of about `tasks` threads. The runs come in order.
pub(super) fn run(
    kernel: &Kernel,
    layout: &Layout,
    tasks: usize,
) -> Result<(Pages, Vec<Run>), Refusal> {
    walk_tree(kernel, layout, tasks).or_else(|_| iterate(kernel, layout))
}

fn walk_tree(kernel: &Kernel, layout: &Layout, tasks: usize) -> Result<(Pages, Vec<Run>), Refusal> {
    let next = AtomicU64::new(0);
    let results = workers::share(workers::count(tasks, SHARE), || {
        let mut program = tree_program(kernel, layout)?;
        let (mut pages, mut runs) = (Pages::default(), Vec::new());
        loop {
            let mut cursor = next.fetch_add(STRETCH, Relaxed);
            if cursor >= NUMBERS as u64 {
                return Ok::<_, Refusal>((pages, runs));
            }
            let end = cursor + STRETCH;
            program.set_word(CURSOR, cursor);
            program.set_word(END, end);
            while cursor < end.min(NUMBERS as u64) {
                program.set_word(USED, 0);
                if program.read(&mut [0]) != Err(Errno::AGAIN) {
                    return Err("the task iterator did not pause".into());
                }
                let bytes = program.word(USED) as usize;
                let start = pages.push(&program.window()[ROWS as usize..][..bytes]);
                runs.push(Run {
                    first_number: cursor,
                    start,
                    bytes,
                });
                cursor = program.word(CURSOR);
            }
            // The program has run on to the next number in use, so nobody need look before it.
            next.fetch_max(cursor, Relaxed);
        }
    });

    let (mut pages, mut runs) = (Pages::default(), Vec::new());
    for result in results {
        let (own_pages, own_runs) = result?;
        let renumber = pages.adopt(own_pages);
        runs.extend(own_runs.into_iter().map(|run| Run {
            start: renumber(run.start),
            ..run
        }));
    }
    runs.sort_by_key(|run| run.first_number);
    Ok((pages, runs))
}

/// Writes rows until it meets a number in use at or past `END`, or the window is full.
fn tree_program(kernel: &Kernel, layout: &Layout) -> Result<Program, Refusal> {
    let node = kernel
        .tree_node
        .ok_or("the kernel's BTF has no `xa_node`")?;
    kernel
        .functions
        .cast
        .ok_or("this kernel cannot type a pointer")?;
    let root = kernel
        .btf
        .route(kernel.pid, "numbers[0].ns->idr.idr_rt.xa_head")?
        .offset;
    let pid_link = kernel.btf.route(kernel.task, "pid_links[0]")?.offset;
    let (number, shift, entry) = (R6, R7, R9);

    let mut code = Code::new(kernel, WINDOW_BYTES as usize)?;
    let [next, leaf, skip, exhausted, done] = [(); 5].map(|()| code.label());
    let enter_slot = |code: &mut Code<'_>| {
        code.op(Op::And, R1, SLOT_MASK);
        code.op(Op::ShiftLeft, R1, 3);
        code.op(Op::Add, entry, R1);
        code.fetch(entry, entry, node, "slots[0]")
    };

    // The loop's state lives in the window, where the verifier does not follow it, so one pass
    // shows it all there is to see.
    code.bind(next);
    code.jump_if_out_of_time(done);
    code.load(Width::U64, number, WINDOW, CURSOR);
    code.set_wide(R1, kernel.namespace);
    code.peek(Width::U64, entry, R1, root);
    for level in 0..TREE_LEVELS {
        code.op(Op::Sub, entry, NODE_TAG);
        code.fetch(shift, entry, node, "shift")?;
        code.set(R1, number);
        code.op(Op::ShiftRight, R1, shift);
        if level == 0 {
            code.jump_if(R1, Test::Above, SLOT_MASK, exhausted);
        }
        code.jump_if(shift, Test::Equal, 0, leaf);
        enter_slot(&mut code)?;
        code.jump_if(entry, Test::Equal, 0, skip);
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
    code.jump(next);

    // A leaf's first bitmap marks its free slots.
    code.bind(leaf);
    code.fetch(R0, entry, node, "marks[0]")?;
    code.op(Op::Xor, R0, -1);
    code.set(R1, number);
    code.op(Op::And, R1, SLOT_MASK);
    code.op(Op::ShiftRight, R0, R1);
    code.set(shift, SLOT_BITS);
    code.jump_if(R0, Test::Equal, 0, skip);
    code.trailing_zeros(R0);
    code.op(Op::Add, number, R0);
    code.store(Width::U64, WINDOW, CURSOR, number);
    code.load(Width::U64, R1, WINDOW, END);
    code.jump_if(number, Test::AtLeast, R1, done);

    code.load(Width::U64, R1, WINDOW, USED);
    code.jump_if(
        R1,
        Test::Above,
        WINDOW_BYTES - ROWS - layout.leader_bytes,
        done,
    );
    code.set_address(ROW, WINDOW, ROWS);
    code.op(Op::Add, ROW, R1);
    code.set_address(R1, number, 1);
    code.store(Width::U64, WINDOW, CURSOR, R1);

    // A number can be in use with no thread: reserved by a fork, or naming a group or session.
    code.set(R1, number);
    enter_slot(&mut code)?;
    code.jump_if(entry, Test::Equal, 0, next);
    code.fetch(R1, entry, kernel.pid, "tasks[0].first")?;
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

fn iterate(kernel: &Kernel, layout: &Layout) -> Result<(Pages, Vec<Run>), Refusal> {
    let mut program = iterator_program(kernel, layout)?;
    let (mut pages, mut runs) = (Pages::default(), Vec::new());
    // As large as the kernel's own buffer, so that no read ends inside a row.
    let mut buffer = vec![0; 8 * rustix::param::page_size()];
    loop {
        match program.read(&mut buffer) {
            Ok(0) => return Ok((pages, runs)),
            Ok(bytes) => {
                runs.push(Run {
                    first_number: 0,
                    start: pages.push(&buffer[..bytes]),
                    bytes,
                });
            }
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
