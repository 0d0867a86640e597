//! The instructions that write a thread's [row](super::row).

use super::Unsupported;
use super::asm::{FRAME, Helper, Label, Op, R0, R1, R2, R3, R4, R6, R7, R9, Reg, Test, Width};
use super::btf::Route;
use super::code::{Code, FREE_STACK};
use super::fields::PF_KTHREAD;
use super::row::{How, LENGTH, Layout, NAME_BYTES, PID, Part, Step, TID};

/// The thread whose row is being written, as a typed pointer.
pub(super) const TASK: Reg = R6;
/// Where the row goes.
pub(super) const ROW: Reg = R7;

/// The stack slot in which the iterator program keeps the task that the kernel gave it.
pub(super) const GIVEN_TASK: i32 = FREE_STACK;
/// The stack slot in which it keeps the pointer to `bpf_iter_meta`.
pub(super) const ITERATOR_META: i32 = FREE_STACK - 8;
/// The first of the stack slots, going down, that hold the per-CPU pointers of resident counters.
const PER_CPU_POINTERS: i32 = FREE_STACK - 16;

/// Where a program gets a *trusted* pointer to [`TASK`], which BPF helper functions demand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TrustedTask {
    /// From the stack slot [`GIVEN_TASK`].
    Given,
    /// From `bpf_task_from_pid`.
    LookedUp,
}

/// Emits the code that writes the row of [`TASK`] at [`ROW`], whose [`TID`] is already set. That
/// code jumps to `no_row` if the thread is not a leader, and either only leaders get rows or its
/// process no longer has a PID.
pub(super) fn row(
    code: &mut Code<'_>,
    layout: &Layout,
    trusted: TrustedTask,
    no_row: Label,
) -> Result<(), Unsupported> {
    // Find the PID in the caller's namespace. A leader, whose `pid` and `tgid` members are equal,
    // reuses the row's TID, which saves a cache miss. Another thread takes it from its process's
    // `struct pid`, as `task_tgid_nr_ns` does.
    let has_pid = code.label();
    load(code, R1, "pid")?;
    load(code, R2, "tgid")?;
    code.load(Width::U32, R0, ROW, TID);
    code.jump_if(R1, Test::Equal, R2, has_pid);
    if layout.has_other_threads {
        load(code, R9, "signal->pids[PIDTYPE_TGID]")?;
        code.pid_nr_unchecked()?;
        code.jump_if(R0, Test::NotEqual, 0, has_pid);
    }
    code.jump(no_row);
    code.bind(has_pid);
    code.store(Width::U32, ROW, PID, R0);
    code.store(Width::U32, ROW, LENGTH, layout.thread_row_bytes);

    let done = code.label();
    for steps in layout.steps.chunk_by(|a, b| a.part == b.part) {
        let next_part = code.label();
        match steps[0].part {
            Part::Thread => {}
            Part::Process => {
                // A leader that has exited has no `mm`. Each of its threads then gets the process's
                // parts in its own row.
                let has_process_parts = code.label();
                code.load(Width::U32, R0, ROW, PID);
                code.load(Width::U32, R1, ROW, TID);
                code.jump_if(R0, Test::Equal, R1, has_process_parts);
                load(code, R0, "group_leader->mm")?;
                code.jump_if(R0, Test::NotEqual, 0, done);
                code.bind(has_process_parts);
                code.store(Width::U32, ROW, LENGTH, layout.full_row_bytes);
            }
            Part::Terminal => skip_if_null(code, steps, "signal->tty", next_part)?,
            Part::Memory => {
                skip_if_null(code, steps, "mm", next_part)?;
                // As in `get_task_mm`: a kernel thread only borrows an address space.
                load(code, R0, "flags")?;
                code.op(Op::And, R0, PF_KTHREAD as i32);
                code.jump_if(R0, Test::NotEqual, 0, next_part);
            }
        }
        for step in steps {
            value(code, trusted, step)?;
        }
        saved_registers(code, trusted, steps)?;
        add_per_cpu_counts(code, steps)?;
        code.bind(next_part);
    }
    code.bind(done);
    Ok(())
}

/// Loads the member of [`TASK`] at the end of `path`. It clobbers no other register.
fn load(code: &mut Code<'_>, to: Reg, path: &str) -> Result<(), Unsupported> {
    code.load_typed(to, TASK, &code.kernel.btf.route(code.kernel.task, path)?)
}

/// Zeroes the values of `steps`, and jumps to `skip` if the pointer at the end of `path` is null.
fn skip_if_null(
    code: &mut Code<'_>,
    steps: &[Step],
    path: &str,
    skip: Label,
) -> Result<(), Unsupported> {
    for step in steps {
        code.store(step.slot.width(), ROW, step.slot.offset.into(), 0);
    }
    load(code, R0, path)?;
    code.jump_if(R0, Test::Equal, 0, skip);
    Ok(())
}

/// Emits the code that reads one value and stores it in its slot.
fn value(code: &mut Code<'_>, trusted: TrustedTask, step: &Step) -> Result<(), Unsupported> {
    let (route, offset) = (&step.route, i32::from(step.slot.offset));
    match step.how {
        How::Load(_) => code.load_typed(R0, TASK, route)?,
        How::Read(_) => code.read_route(R0, TASK, route)?,
        How::Address(_) => code.set_sum(R0, TASK, route.offset),
        How::Name(_) => {
            if route.bytes as usize != NAME_BYTES {
                return Err("this kernel's task names have an unknown length".into());
            }
            // Copy the second word here. The first is stored below, like any other value.
            code.load(Width::U64, R0, TASK, route.offset + 8);
            code.store(Width::U64, ROW, offset + 8, R0);
            code.load(Width::U64, R0, TASK, route.offset);
        }
        How::PidNumber(_) => {
            code.load_typed(R9, TASK, route)?;
            code.pid_nr_ns()?;
        }
        How::OwnUpid(_, member) => {
            code.read_route(R9, TASK, route)?;
            code.read_own_upid(member)?;
        }
        // In Linux 6.1, which has no `bpf_rdonly_cast`, `rss_stat.count` is an array of
        // `atomic_long_t`, and the verifier rejects a direct load from it.
        How::RssCount(_) | How::RssSum(_) if code.kernel.functions.cast.is_none() => {
            code.read_route(R0, TASK, route)?;
        }
        How::RssCount(_) | How::RssSum(_) => code.load_typed(R0, TASK, route)?,
        How::SignalHandlers => return signal_handlers(code, route, offset),
        How::WaitChannel => return wait_channel(code, trusted, route, offset),
        // `saved_registers` reads them all at once.
        How::Register(_) => return Ok(()),
    }
    code.store(step.slot.width(), ROW, offset, R0);
    Ok(())
}

/// As `percpu_counter_sum`: adds each CPU's signed 32-bit count to each [`How::RssSum`] value.
fn add_per_cpu_counts(code: &mut Code<'_>, steps: &[Step]) -> Result<(), Unsupported> {
    let kernel = code.kernel;
    let Some(cpus) = &kernel.cpu_offsets else {
        return Ok(());
    };
    // For each counter, the stack slot of its per-CPU pointer and the offset of its sum in the row.
    let mut counters = Vec::new();
    for step in steps {
        if let How::RssSum(index) = step.how {
            let pointer = PER_CPU_POINTERS - 8 * counters.len() as i32;
            let path = format!("mm->rss_stat[{index}].counters");
            code.read_member(R0, TASK, kernel.task, &path)?;
            code.store(Width::U64, FRAME, pointer, R0);
            counters.push((pointer, i32::from(step.slot.offset)));
        }
    }
    if counters.is_empty() {
        return Ok(());
    }
    code.for_each_word(&cpus.table, cpus.count, |code| {
        code.load(Width::U64, R9, R9, 0);
        for &(pointer, sum) in &counters {
            code.load(Width::U64, R1, FRAME, pointer);
            code.op(Op::Add, R1, R9);
            code.read_at(Width::U32, R0, R1, 0);
            code.op(Op::ShiftLeft, R0, 32);
            code.op(Op::ShiftRightSigned, R0, 32);
            code.load(Width::U64, R1, ROW, sum);
            code.op(Op::Add, R0, R1);
            code.store(Width::U64, ROW, sum, R0);
        }
    });
    Ok(())
}

/// As `collect_sigign_sigcatch`: stores at `offset` the two sets of [`How::SignalHandlers`].
/// `actions` leads to the array `sighand->action`.
fn signal_handlers(code: &mut Code<'_>, actions: &Route, offset: i32) -> Result<(), Unsupported> {
    let kernel = code.kernel;
    let route = |path| kernel.btf.route(kernel.task, path);
    let action_bytes = route("sighand->action[0]")?.bytes;
    if actions.bytes != u64::BITS * action_bytes {
        return Err("this kernel has another number of signals".into());
    }
    code.read_member(R9, TASK, kernel.task, "sighand")?;
    code.op(
        Op::Add,
        R9,
        route("sighand->action[0].sa.sa_handler")?.offset,
    );
    // Shifts the top bit of `bit` into a set, from above. After 64 signals, the first is in bit 0.
    let shift_in = |code: &mut Code<'_>, set, bit| {
        code.load(Width::U64, R2, ROW, set);
        code.op(Op::ShiftRight, R2, 1);
        code.op(Op::Or, R2, bit);
        code.store(Width::U64, ROW, set, R2);
    };
    code.repeat(u64::BITS as usize, |code| {
        code.read_at(Width::U64, R0, R9, 0);
        code.op(Op::Add, R9, action_bytes as i32);
        // Halving turns `SIG_DFL` and `SIG_IGN` into 0. Negating anything else sets the top bit.
        code.set(R1, R0);
        code.op(Op::ShiftRight, R1, 1);
        code.op(Op::Mul, R1, -1);
        code.op(Op::ShiftRight, R1, 63);
        code.op(Op::ShiftLeft, R1, 63);
        shift_in(code, offset, R1);
        code.op(Op::ShiftLeft, R0, 63);
        shift_in(code, offset + 8, R0);
    });
    Ok(())
}

/// Emits `body`, which must keep `R9`, with a trusted pointer to [`TASK`] in `R1`. If the task has
/// been reaped, the code jumps to `skip` instead.
fn with_trusted_task(
    code: &mut Code<'_>,
    trusted: TrustedTask,
    skip: Label,
    body: impl FnOnce(&mut Code<'_>),
) -> Result<(), Unsupported> {
    if trusted == TrustedTask::Given {
        code.load(Width::U64, R1, FRAME, GIVEN_TASK);
        body(code);
        return Ok(());
    }
    let functions = &code.kernel.functions;
    let functions = functions.task_from_pid.zip(functions.release_task);
    let (find, release) = functions.ok_or("this kernel cannot look up a task")?;
    load(code, R1, "pid")?;
    code.call_kfunc(find.0);
    code.jump_if(R0, Test::Equal, 0, skip);
    code.set(R9, R0);
    code.set(R1, R0);
    body(code);
    code.set(R1, R9);
    code.call_kfunc(release.0);
    Ok(())
}

/// Jumps to `skip` if [`TASK`] is in state `TASK_RUNNING`.
fn skip_if_running(code: &mut Code<'_>, skip: Label) -> Result<(), Unsupported> {
    load(code, R0, "__state|state")?;
    code.jump_if(R0, Test::Equal, 0, skip);
    Ok(())
}

/// As `get_wchan`: stores at `offset` the innermost return address on the kernel stack that is
/// outside the scheduler, or 0 if the task is on a run queue. `bpf_get_task_stack` skips the same
/// frames, and stops unwinding when its buffer is full.
fn wait_channel(
    code: &mut Code<'_>,
    trusted: TrustedTask,
    on_run_queue: &Route,
    offset: i32,
) -> Result<(), Unsupported> {
    let (none, done) = (code.label(), code.label());
    // For a task without a stack, such as a zombie, some kernels leave the buffer as it was.
    code.store(Width::U64, ROW, offset, 0);
    skip_if_running(code, none)?;
    code.load_typed(R0, TASK, on_run_queue)?;
    code.jump_if(R0, Test::NotEqual, 0, none);
    with_trusted_task(code, trusted, none, |code| {
        code.set_sum(R2, ROW, offset);
        code.set(R3, 8);
        code.set(R4, 0);
        code.call(Helper::GetTaskStack);
    })?;
    // `get_wchan` keeps the task from being woken meanwhile. This can only check afterwards.
    code.load_typed(R0, TASK, on_run_queue)?;
    code.jump_if(R0, Test::Equal, 0, done);
    code.bind(none);
    code.store(Width::U64, ROW, offset, 0);
    code.bind(done);
    Ok(())
}

/// As `task_current_syscall`: for each of `steps` that is a register, stores what a blocked task saved
/// on entering the kernel, or else -1. They share one look-up of the task.
fn saved_registers(
    code: &mut Code<'_>,
    trusted: TrustedTask,
    steps: &[Step],
) -> Result<(), Unsupported> {
    let registers = || {
        steps
            .iter()
            .filter(|step| matches!(step.how, How::Register(_)))
    };
    if registers().next().is_none() {
        return Ok(());
    }
    let done = code.label();
    for step in registers() {
        code.store(Width::U64, ROW, step.slot.offset.into(), -1);
    }
    skip_if_running(code, done)?;
    // A task that has exited has freed its kernel stack, where the registers are.
    code.read_member(R0, TASK, code.kernel.task, "stack")?;
    code.jump_if(R0, Test::Equal, 0, done);
    with_trusted_task(code, trusted, done, |code| {
        code.call(Helper::TaskPtRegs);
        for step in registers() {
            code.load(Width::U64, R1, R0, step.route.offset);
            code.store(Width::U64, ROW, step.slot.offset.into(), R1);
        }
    })?;
    code.bind(done);
    Ok(())
}
