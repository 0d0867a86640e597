//! Reading command lines from their processes' memory, by the rules of Linux's `get_mm_cmdline`.
//!
//! This is only a fast path. If anything is unusual, the program *declines*: it gives no result,
//! and the caller reads `/proc/PID/cmdline` instead.

use rustix::io::Errno;
use throng_procfs::Tid;

use super::Unsupported;
use super::asm::{FRAME, Helper, Label, Op, R0, R1, R2, R3, R4, R5, R6, R7, R9, Reg, Test, Width};
use super::code::{Code, FREE_STACK, SHARED_ARRAY};
use super::kernel::Kernel;
use super::prefetch;
use super::sys::{PAUSE, Program, Sleep, Trigger};
use super::vma::{self, Bound};

/// The most threads that one call of [`CmdlineReader::read`] takes.
pub(super) const MAX_REQUESTS: usize = 128;

/// How many requests ahead the program starts to [`prefetch`].
const MAX_AHEAD: i32 = 3;

/// The index of the next request to serve. This and the constants down to `TEXT` are offsets in the
/// shared array.
const NEXT: i32 = vma::RESERVED_BYTES;
/// The number of requests.
const COUNT: i32 = NEXT + 8;
/// How much of `TEXT` is filled.
const USED: i32 = COUNT + 8;
/// This word and the next three are copies of `arg_start`, `arg_end`, `env_start` and `env_end` of
/// the current `mm_struct`.
const ARGUMENTS_START: i32 = USED + 8;
const ARGUMENTS_END: i32 = ARGUMENTS_START + 8;
const ENVIRONMENT_START: i32 = ARGUMENTS_END + 8;
const ENVIRONMENT_END: i32 = ENVIRONMENT_START + 8;
/// The end of the VMA that `arg_start` is in.
const VMA_END: i32 = ENVIRONMENT_END + 8;
/// The address of that `mm_struct`.
const MM_ADDRESS: i32 = VMA_END + 8;
/// A word for each request. Its low half is the TID. The program puts the answer in the high half:
/// the number of bytes that it added to `TEXT`, or 0 if it declined, and maybe [`IS_TITLE`].
const REQUESTS: i32 = MM_ADDRESS + 8;
/// A word for each request, and a few spare: the address that its `task_struct` had in the walk. It
/// is used only to [`prefetch`].
const TASK_ADDRESSES: i32 = REQUESTS + 8 * MAX_REQUESTS as i32;
/// The command lines, end to end.
const TEXT: i32 = TASK_ADDRESSES + 8 * (MAX_REQUESTS as i32 + MAX_AHEAD);

/// The offset of the answer in a request.
const ANSWER: i32 = 4;
/// The bit of an answer that says that the text ends at its first NUL.
const IS_TITLE: i32 = 1 << 30;
/// A run stops once it has filled more of `TEXT` than this.
const MAX_USED: i32 = 16 * 1024;
/// The longest command line that is copied.
const MAX_BYTES: i32 = 32 * 1024;
const ARRAY_BYTES: usize = (TEXT + MAX_USED + MAX_BYTES) as usize;

const TASK: Reg = R6;
const MM: Reg = R7;
/// The stack slot that points at the current request.
const REQUEST: i32 = FREE_STACK;
/// The stack slot for [`Bound::Counter`].
const SEARCH_STEPS: i32 = FREE_STACK - 8;

/// `RWSEM_WRITER_LOCKED` and `RWSEM_FLAG_WAITERS`, in the count of an `rw_semaphore`.
const CONTENDED: i32 = 0b11;

/// A loaded program that reads a batch of command lines in one system call.
pub(super) struct CmdlineReader {
    program: Program,
    trigger: Trigger,
}

impl CmdlineReader {
    pub fn load(kernel: &Kernel) -> Result<Self, Unsupported> {
        Self::by_lookup(kernel).or_else(|_| Self::by_iteration(kernel))
    }

    /// Loads a program that finds each task with `bpf_task_from_vpid`, which Linux 6.13 added.
    fn by_lookup(kernel: &Kernel) -> Result<Self, Unsupported> {
        let functions = &kernel.functions;
        let functions = functions.task_from_vpid.zip(functions.release_task);
        let (find, release) = functions.ok_or("this kernel cannot look up a task")?;
        let mut code = Code::new(kernel, ARRAY_BYTES)?;
        let (next, done) = (code.label(), code.label());
        code.bind(next);
        code.may_goto(done);
        find_request(&mut code, done);
        claim_request(&mut code);
        code.set(R6, R1);
        prefetch_following(&mut code)?;
        code.set(R1, R6);
        code.call_kfunc(find.0);
        code.jump_if(R0, Test::Equal, 0, next);
        code.set(TASK, R0);
        copy_arguments(&mut code, Bound::MayGoto)?;
        code.set(R1, TASK);
        code.call_kfunc(release.0);
        code.jump(next);
        code.bind(done);
        code.exit_with(0);
        Ok(Self {
            program: code.load_program(Trigger::Call)?,
            trigger: Trigger::Call,
        })
    }

    /// Loads a program for older kernels. The task iterator passes over the tasks that are not
    /// wanted, and pauses after a batch. So one iteration serves all batches, provided that their
    /// TIDs ascend.
    fn by_iteration(kernel: &Kernel) -> Result<Self, Unsupported> {
        let mut code = Code::new(kernel, ARRAY_BYTES)?;
        let (pause, go_on) = (code.label(), code.label());
        let task = kernel
            .btf
            .route(kernel.types.iterator_context.get()?, "task")?;
        // The task is null at the end of the iteration.
        code.load_typed(TASK, R1, &task)?;
        code.jump_if(TASK, Test::Equal, 0, go_on);
        code.read_member(R9, TASK, kernel.task, "thread_pid")?;
        code.pid_nr_unchecked()?;
        find_request(&mut code, pause);
        code.jump_if(R0, Test::Below, R1, go_on);
        claim_request(&mut code);
        // If the wanted task has exited, this one must be compared with the next request.
        code.jump_if(R0, Test::NotEqual, R1, pause);
        copy_arguments(&mut code, Bound::Counter(SEARCH_STEPS))?;
        code.bind(go_on);
        code.exit_with(0);
        code.bind(pause);
        code.exit_with(PAUSE);
        let trigger = kernel.task_iterator(Sleep::Allowed)?;
        Ok(Self {
            program: code.load_program(trigger)?,
            trigger,
        })
    }

    /// Prepares for a new series of batches, whose TIDs start low again.
    pub fn rewind(&mut self) -> Result<(), Unsupported> {
        match self.trigger {
            Trigger::Call | Trigger::Tracepoint { .. } => Ok(()),
            Trigger::TaskIterator { .. } => self.program.restart(None),
        }
    }

    /// Calls `found` for each thread in turn, with the contents of its `cmdline`, or `None` if the
    /// program declined. This can wait for a page to be swapped in. `tasks` has each thread's TID,
    /// and the address of its `task_struct` or 0.
    pub fn read(&mut self, tasks: &[(Tid, u64)], mut found: impl FnMut(Option<&[u8]>)) {
        let request = |index: usize| REQUESTS + 8 * index as i32;
        let program = &mut self.program;
        for (index, &(tid, address)) in tasks.iter().enumerate() {
            program.set_word(request(index), tid.0.into());
            program.set_word(TASK_ADDRESSES + 8 * index as i32, address);
        }
        program.set_word(COUNT, tasks.len() as u64);
        program.set_word(NEXT, 0);

        let (mut served, mut can_go_on) = (0, true);
        while served < tasks.len() && can_go_on {
            program.set_word(USED, 0);
            can_go_on = match self.trigger {
                Trigger::TaskIterator { .. } => program.read(&mut [0]) == Err(Errno::AGAIN),
                _ => program.call().is_ok() && program.word(NEXT) > served as u64,
            };
            let mut text = &program.shared()[TEXT as usize..];
            while (served as u64) < program.word(NEXT) {
                let answer = (program.word(request(served)) >> (8 * ANSWER)) as i32;
                let mut cmdline;
                (cmdline, text) = text.split_at((answer & !IS_TITLE) as usize);
                if answer & IS_TITLE != 0
                    && let Some(nul) = memchr::memchr(0, cmdline)
                {
                    cmdline = &cmdline[..=nul];
                }
                found((answer != 0).then_some(cmdline));
                served += 1;
            }
        }
        (served..tasks.len()).for_each(|_| found(None));
    }
}

/// Emits the code that points [`REQUEST`] at the next request, and loads its TID into `R1`. That
/// code jumps to `stop` if there is none, or `TEXT` is full. It keeps `R0`.
fn find_request(code: &mut Code<'_>, stop: Label) {
    code.load(Width::U64, R1, SHARED_ARRAY, USED);
    code.jump_if(R1, Test::Above, MAX_USED, stop);
    code.load(Width::U64, R1, SHARED_ARRAY, NEXT);
    code.load(Width::U64, R2, SHARED_ARRAY, COUNT);
    code.jump_if(R1, Test::AtLeast, R2, stop);
    code.op(Op::And, R1, MAX_REQUESTS as i32 - 1);
    code.op(Op::ShiftLeft, R1, 3);
    code.set_sum(R2, SHARED_ARRAY, REQUESTS);
    code.op(Op::Add, R2, R1);
    code.store(Width::U64, FRAME, REQUEST, R2);
    code.load(Width::U32, R1, R2, 0);
}

/// Emits the code that counts the current request as served. It keeps `R0` and `R1`.
fn claim_request(code: &mut Code<'_>) {
    code.load(Width::U64, R2, SHARED_ARRAY, NEXT);
    code.op(Op::Add, R2, 1);
    code.store(Width::U64, SHARED_ARRAY, NEXT, R2);
}

/// Emits the code that [prefetches](prefetch) what this program and `access_process_vm` will read
/// for the requests that follow the current one. It keeps `R6`.
fn prefetch_following(code: &mut Code<'_>) -> Result<(), Unsupported> {
    const PATHS: [&str; 11] = [
        "flags",
        "rcu_users.refs.counter",
        "alloc_lock.rlock.raw_lock.locked",
        "thread_pid->tasks[PIDTYPE_PID].first",
        "mm->mm_mt.ma_root",
        "mm->pgd",
        "mm->mm_users.counter",
        "mm->mmap_lock.count.counter",
        "mm->arg_start",
        "mm->env_end",
        "mm->context.untag_mask",
    ];
    let kernel = code.kernel;
    let routes = PATHS.map(|path| kernel.btf.route(kernel.task, path).ok());
    let load_task = |code: &mut Code<'_>, requests_ahead: i32| {
        code.load(Width::U64, R1, FRAME, REQUEST);
        code.load(
            Width::U64,
            R1,
            R1,
            TASK_ADDRESSES - REQUESTS + 8 * requests_ahead,
        );
        code.cast(kernel.task);
    };
    for depth in 0..2 {
        load_task(code, MAX_AHEAD - depth);
        prefetch::touch(code, R0, routes.iter().flatten(), depth as usize);
    }
    let route = |path| kernel.btf.route(kernel.task, path);
    load_task(code, 1);
    code.set(R7, R0);
    code.read_route(R9, R7, &route("mm->mm_mt.ma_root")?)?;
    vma::prefetch_node(code)?;
    // The top-level page table's last entry for user space, which usually maps the stack.
    code.read_route(R0, R7, &route("mm->pgd")?)?;
    code.read_at(
        Width::U64,
        R0,
        R0,
        rustix::param::page_size() as i32 / 2 - 8,
    );
    Ok(())
}

/// Emits the code that adds the arguments of [`TASK`] to `TEXT`, and on success answers the current
/// request.
fn copy_arguments(code: &mut Code<'_>, bound: Bound) -> Result<(), Unsupported> {
    let decline = code.label();
    find_arguments(code, bound, decline)?;

    let (bytes, flags) = (R9, R7);
    let [is_long_enough, is_short_enough, answer] = [(); 3].map(|()| code.label());
    code.set(flags, 0);
    code.load(Width::U64, bytes, SHARED_ARRAY, ARGUMENTS_END);
    copy_up_to(code, bytes, None, decline);
    point_at_free_text(code, R1, decline);
    code.op(Op::Add, R1, bytes);
    code.load(Width::U8, R0, R1, -1);
    code.jump_if(R0, Test::Equal, 0, answer);

    // The process has overwritten its arguments, as `setproctitle` does. As in `get_mm_proctitle`,
    // the title is one string of at most a page, and may run on into an environment that follows.
    code.set(flags, IS_TITLE);
    code.load(Width::U64, bytes, SHARED_ARRAY, ARGUMENTS_END);
    code.load(Width::U64, R1, SHARED_ARRAY, ENVIRONMENT_START);
    code.jump_if(R1, Test::NotEqual, bytes, is_long_enough);
    code.load(Width::U64, R1, SHARED_ARRAY, ENVIRONMENT_END);
    code.jump_if(R1, Test::Below, bytes, is_long_enough);
    code.set(bytes, R1);
    code.bind(is_long_enough);
    copy_up_to(code, bytes, Some(is_short_enough), decline);

    // After an `exec`, the copy is of another address space than the range belongs to.
    code.bind(answer);
    code.read_member(R0, TASK, code.kernel.task, "mm")?;
    code.load(Width::U64, R1, SHARED_ARRAY, MM_ADDRESS);
    code.jump_if(R0, Test::NotEqual, R1, decline);
    code.load(Width::U64, R1, SHARED_ARRAY, USED);
    code.op(Op::Add, R1, bytes);
    code.store(Width::U64, SHARED_ARRAY, USED, R1);
    code.op(Op::Or, bytes, flags);
    code.load(Width::U64, R1, FRAME, REQUEST);
    code.store(Width::U32, R1, ANSWER, bytes);
    code.bind(decline);
    Ok(())
}

/// Emits the code that fills the words from `ARGUMENTS_START` to `MM_ADDRESS` for [`TASK`], or jumps
/// to `decline` if reading its memory might hang.
fn find_arguments(code: &mut Code<'_>, bound: Bound, decline: Label) -> Result<(), Unsupported> {
    let kernel = code.kernel;
    let (mm, vma) = vma::types(kernel)?;

    code.read_member(MM, TASK, kernel.task, "mm")?;
    code.store(Width::U64, SHARED_ARRAY, MM_ADDRESS, MM);
    for (slot, member) in [
        (ARGUMENTS_START, "arg_start"),
        (ARGUMENTS_END, "arg_end"),
        (ENVIRONMENT_START, "env_start"),
        (ENVIRONMENT_END, "env_end"),
    ] {
        code.read_member(R0, MM, mm, member)?;
        code.store(Width::U64, SHARED_ARRAY, slot, R0);
    }
    // Without `env_end`, an `exec` is under way, or there is no address space.
    code.jump_if(R0, Test::Equal, 0, decline);

    // Decline if `mmap_lock` is contended. Waiting here would hold up all the processes in this
    // worker's batch (see `cmdline_job`), while a read of the file holds up only this process.
    if code
        .read_member(R0, MM, mm, "mmap_lock.count.counter")
        .is_ok()
    {
        code.op(Op::And, R0, CONTENDED);
        code.jump_if(R0, Test::NotEqual, 0, decline);
    }

    // Like `/proc`, read only anonymous memory: faulting in a file's page could hang on a dead NFS
    // or FUSE server, where no signal interrupts it. The search for the VMA takes no lock, so these
    // checks also verify what it found.
    code.read_member(R9, MM, mm, "mm_mt.ma_root")?;
    vma::find(code, ARGUMENTS_START, bound, decline)?;
    code.read_member(R0, R9, vma, "vm_mm")?;
    code.jump_if(R0, Test::NotEqual, MM, decline);
    code.read_member(R0, R9, vma, "vm_ops")?;
    code.jump_if(R0, Test::NotEqual, 0, decline);
    code.read_member(R0, R9, vma, "vm_start")?;
    code.load(Width::U64, R3, SHARED_ARRAY, ARGUMENTS_START);
    code.jump_if(R0, Test::Above, R3, decline);
    code.read_member(R0, R9, vma, "vm_end")?;
    code.store(Width::U64, SHARED_ARRAY, VMA_END, R0);
    Ok(())
}

/// Emits the code that points `to` at the unused part of `TEXT`. It clobbers `R0`.
fn point_at_free_text(code: &mut Code<'_>, to: Reg, decline: Label) {
    code.load(Width::U64, R0, SHARED_ARRAY, USED);
    // This never jumps, but tells the verifier that there is room.
    code.jump_if(R0, Test::Above, MAX_USED, decline);
    code.set_sum(to, SHARED_ARRAY, TEXT);
    code.op(Op::Add, to, R0);
}

/// Emits the code that copies from `arg_start` up to the address in `end`, and replaces that address
/// with the number of bytes. Given an unbound label as `one_page`, it copies at most a page. The
/// code declines unless the range is not empty, is short enough, and ends within the VMA.
fn copy_up_to(code: &mut Code<'_>, end: Reg, one_page: Option<Label>, decline: Label) {
    let bytes = end;
    code.load(Width::U64, R3, SHARED_ARRAY, ARGUMENTS_START);
    code.op(Op::Sub, bytes, R3);
    if let Some(is_short_enough) = one_page {
        let page_bytes = rustix::param::page_size() as i32;
        code.jump_if(bytes, Test::Below, page_bytes, is_short_enough);
        code.set(bytes, page_bytes);
        code.bind(is_short_enough);
    }
    code.jump_if(bytes, Test::Below, 1, decline);
    code.jump_if(bytes, Test::Above, MAX_BYTES, decline);
    code.set(R1, R3);
    code.op(Op::Add, R1, bytes);
    code.load(Width::U64, R0, SHARED_ARRAY, VMA_END);
    code.jump_if(R1, Test::Above, R0, decline);

    point_at_free_text(code, R1, decline);
    code.set(R2, bytes);
    code.set(R4, TASK);
    code.set(R5, 0);
    code.call(Helper::CopyFromUserTask);
    code.jump_if(R0, Test::NotEqual, 0, decline);
}

#[cfg(test)]
mod tests {
    use throng_procfs::Fields;
    use throng_testkit::{Need, SleepingShell, require};

    use super::super::testing::kernel_is_at_least;
    use super::*;

    /// A reader that always declined would go unnoticed, since `/proc` stands in for it.
    #[test]
    fn both_programs_read_what_proc_shows() {
        require!(Need::Bpf);
        let kernel = Kernel::probe(Fields::CMDLINE).unwrap();
        // The long lines fill the text several times over, and the longest is declined.
        let lengths = [0, 9, 10_000, 20_000, 40_000, 30_000, 5];
        let mut sleepers =
            lengths.map(|len| (SleepingShell::with_arguments(&[&"x".repeat(len)]), len));
        sleepers.sort_by_key(|(sleeper, _)| sleeper.pid());
        let mut wanted: Vec<_> = (sleepers.iter())
            .map(|&(ref sleeper, len)| {
                let shown = std::fs::read(format!("/proc/{}/cmdline", sleeper.pid())).unwrap();
                (
                    Tid(sleeper.pid()),
                    (len < MAX_BYTES as usize).then_some(shown),
                )
            })
            .collect();
        // No task has these TIDs.
        wanted.insert(0, (Tid(0), None));
        wanted.push((Tid(1 << 22), None));
        let (tasks, expected): (Vec<_>, Vec<_>) = wanted
            .into_iter()
            .map(|(tid, text)| ((tid, 0), text))
            .unzip();

        for load in [CmdlineReader::load, CmdlineReader::by_iteration] {
            let mut reader = load(&kernel).unwrap();
            for batch in [MAX_REQUESTS, 2] {
                let mut found = Vec::new();
                for tasks in tasks.chunks(batch) {
                    reader.read(tasks, |cmdline| found.push(cmdline.map(<[u8]>::to_vec)));
                }
                assert!(found == expected, "batches of {batch}");
                reader.rewind().unwrap();
            }
        }
    }

    #[test]
    fn tasks_are_looked_up_from_linux_6_13_on() {
        require!(Need::Bpf);
        let kernel = Kernel::probe(Fields::CMDLINE).unwrap();
        let failure = CmdlineReader::by_lookup(&kernel).err();
        assert_eq!(failure.is_none(), kernel_is_at_least(6, 13), "{failure:?}");
    }
}
