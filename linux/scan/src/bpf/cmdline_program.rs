//! Reading a command line from its process's memory, by the rules of Linux's `get_mm_cmdline`.
//!
//! This is only a fast path. If anything is unusual, the program *declines*: it gives no result,
//! and the caller reads `/proc/PID/cmdline` instead.

use rustix::io::Errno;
use throng_procfs::Tid;

use super::Unsupported;
use super::asm::{Helper, Op, R0, R1, R2, R3, R4, R5, R6, R7, R9, Reg, Test, Width};
use super::code::{Code, SHARED_ARRAY};
use super::kernel::{Functions, Kernel};
use super::sys::{PAUSE, Program, Sleep, Trigger};
use super::vma;

/// The thread whose command line is wanted. This and the constants down to `TEXT` are offsets in
/// the shared array. The caller sets `WANTED_TID`, `WANTED_BYTES` and `ANSWER` before each run.
const WANTED_TID: i32 = vma::RESERVED_BYTES;
/// How many bytes to copy. 0 means from `arg_start` to `arg_end`.
const WANTED_BYTES: i32 = WANTED_TID + 8;
/// The number of bytes copied, or [`UNANSWERED`] or [`DECLINED`].
const ANSWER: i32 = WANTED_BYTES + 8;
/// This word and the next three are copies of `arg_start`, `arg_end`, `env_start` and `env_end` of
/// the `mm_struct`.
const ARGUMENTS_START: i32 = ANSWER + 8;
const ARGUMENTS_END: i32 = ARGUMENTS_START + 8;
const ENVIRONMENT_START: i32 = ARGUMENTS_END + 8;
const ENVIRONMENT_END: i32 = ENVIRONMENT_START + 8;
/// The bytes copied, which may fill the rest of the array.
const TEXT: i32 = ENVIRONMENT_END + 8;
const ARRAY_BYTES: i32 = 32 * 1024;

/// The value of `ANSWER` before a run. The program of [`CmdlineReader::by_lookup`] leaves it there
/// if it declines.
const UNANSWERED: i32 = -1;
/// What the program of [`CmdlineReader::by_iteration`] writes when it reaches or passes the wanted
/// task, so that the caller stops iterating. A successful copy overwrites it.
const DECLINED: i32 = -2;

const TASK: Reg = R6;
const MM: Reg = R7;

/// `RWSEM_WRITER_LOCKED` and `RWSEM_FLAG_WAITERS`, in the count of an `rw_semaphore`.
const CONTENDED: i32 = 0b11;

/// A loaded program that reads one command line at a time.
pub(super) struct CmdlineReader {
    program: Program,
    trigger: Trigger,
}

impl CmdlineReader {
    pub fn load(kernel: &Kernel) -> Result<Self, Unsupported> {
        Self::by_lookup(kernel).or_else(|_| Self::by_iteration(kernel))
    }

    /// Loads a program that finds the task with `bpf_task_from_vpid`, which Linux 6.13 added.
    fn by_lookup(kernel: &Kernel) -> Result<Self, Unsupported> {
        let Functions {
            find_task: Some(find),
            release_task: Some(release),
            ..
        } = kernel.functions
        else {
            return Err("this kernel cannot look up a task".into());
        };
        let mut code = Code::new(kernel, ARRAY_BYTES as usize)?;
        let done = code.label();
        code.load(Width::U64, R1, SHARED_ARRAY, WANTED_TID);
        code.call_kfunc(find.0);
        code.jump_if(R0, Test::Equal, 0, done);
        code.set(TASK, R0);
        copy_arguments(&mut code)?;
        code.set(R1, TASK);
        code.call_kfunc(release.0);
        code.bind(done);
        code.exit_with(0);
        Ok(Self {
            program: code.load_program(Trigger::Call)?,
            trigger: Trigger::Call,
        })
    }

    /// Loads a program for older kernels. The task iterator runs up to the wanted task and pauses
    /// on it, so one iteration serves all requests, provided that their TIDs ascend.
    fn by_iteration(kernel: &Kernel) -> Result<Self, Unsupported> {
        let mut code = Code::new(kernel, ARRAY_BYTES as usize)?;
        let (pause, go_on) = (code.label(), code.label());
        // The context's second word is the task, which is null at the end of the iteration.
        code.load(Width::U64, TASK, R1, 8);
        code.jump_if(TASK, Test::Equal, 0, go_on);
        code.read_member(R9, TASK, kernel.task, "thread_pid")?;
        code.pid_nr_unchecked()?;
        code.load(Width::U64, R1, SHARED_ARRAY, WANTED_TID);
        code.jump_if(R0, Test::Below, R1, go_on);
        code.store(Width::U64, SHARED_ARRAY, ANSWER, DECLINED);
        code.jump_if(R0, Test::NotEqual, R1, pause);
        copy_arguments(&mut code)?;
        code.bind(pause);
        code.exit_with(PAUSE);
        code.bind(go_on);
        code.exit_with(0);
        let trigger = kernel.task_iterator(Sleep::Allowed)?;
        Ok(Self {
            program: code.load_program(trigger)?,
            trigger,
        })
    }

    /// The contents of the thread's `cmdline`, or `None` if the program declined. This can wait for
    /// a page to be swapped in.
    pub fn read(&mut self, tid: Tid) -> Option<&[u8]> {
        let mut len = self.request(tid, 0)?;
        if self.program.shared()[TEXT as usize + len - 1] != 0 {
            // The process has overwritten its arguments, as `setproctitle` does. As in
            // `get_mm_proctitle`, the title is one string of at most a page, and may run on into
            // the environment.
            let word = |offset| self.program.word(offset);
            let is_joined = word(ENVIRONMENT_START) == word(ARGUMENTS_END);
            let end = word(if is_joined {
                ENVIRONMENT_END
            } else {
                ARGUMENTS_END
            });
            let max_bytes = end.max(word(ARGUMENTS_END)) - word(ARGUMENTS_START);
            len = self.request(tid, max_bytes.min(rustix::param::page_size() as u64))?;
            let title = &self.program.shared()[TEXT as usize..][..len];
            len = memchr::memchr(0, title).map_or(len, |nul| nul + 1);
        }
        Some(&self.program.shared()[TEXT as usize..][..len])
    }

    /// Runs the program to copy `bytes` bytes to `TEXT`, or all the arguments if `bytes` is 0.
    /// Returns how many it copied, which is at least one, or `None` if it declined.
    fn request(&mut self, tid: Tid, bytes: u64) -> Option<usize> {
        let program = &mut self.program;
        program.set_word(WANTED_TID, tid.0.into());
        program.set_word(WANTED_BYTES, bytes);
        program.set_word(ANSWER, UNANSWERED as u64);
        match self.trigger {
            Trigger::Call => program.call().ok()?,
            Trigger::TaskIterator { .. } => {
                while program.read(&mut [0]) == Err(Errno::AGAIN)
                    && program.word(ANSWER) == UNANSWERED as u64
                {}
            }
        }
        usize::try_from(program.word(ANSWER).cast_signed()).ok()
    }
}

/// Emits the code that copies the arguments of [`TASK`] to `TEXT`, and on success sets `ANSWER`.
fn copy_arguments(code: &mut Code<'_>) -> Result<(), Unsupported> {
    let kernel = code.kernel;
    let (mm, vma) = vma::types(kernel)?;
    let (has_length, decline) = (code.label(), code.label());

    code.read_member(MM, TASK, kernel.task, "mm")?;
    for (slot, member) in [
        (ARGUMENTS_START, "arg_start"),
        (ARGUMENTS_END, "arg_end"),
        (ENVIRONMENT_START, "env_start"),
        (ENVIRONMENT_END, "env_end"),
    ] {
        code.read_member(R0, MM, mm, member)?;
        // An `exec` is under way, or there is no address space.
        code.jump_if(R0, Test::Equal, 0, decline);
        code.store(Width::U64, SHARED_ARRAY, slot, R0);
    }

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
    vma::find(code, ARGUMENTS_START, decline);
    code.read_member(R0, R9, vma, "vm_mm")?;
    code.jump_if(R0, Test::NotEqual, MM, decline);
    code.read_member(R0, R9, vma, "vm_ops")?;
    code.jump_if(R0, Test::NotEqual, 0, decline);
    code.read_member(R0, R9, vma, "vm_start")?;
    code.load(Width::U64, R3, SHARED_ARRAY, ARGUMENTS_START);
    code.jump_if(R0, Test::Above, R3, decline);
    code.read_member(R0, R9, vma, "vm_end")?;

    // Decline unless the range is not empty, fits in the array, and ends within the VMA, whose end
    // is in `R0`.
    let bytes = R9;
    code.load(Width::U64, R3, SHARED_ARRAY, ARGUMENTS_START);
    code.load(Width::U64, bytes, SHARED_ARRAY, WANTED_BYTES);
    code.jump_if(bytes, Test::NotEqual, 0, has_length);
    code.load(Width::U64, bytes, SHARED_ARRAY, ARGUMENTS_END);
    code.op(Op::Sub, bytes, R3);
    code.bind(has_length);
    code.jump_if(bytes, Test::Below, 1, decline);
    code.jump_if(bytes, Test::Above, ARRAY_BYTES - TEXT, decline);
    code.set(R1, R3);
    code.op(Op::Add, R1, bytes);
    code.jump_if(R1, Test::Above, R0, decline);

    code.set_sum(R1, SHARED_ARRAY, TEXT);
    code.set(R2, bytes);
    code.set(R4, TASK);
    code.set(R5, 0);
    code.call(Helper::CopyFromUserTask);
    code.jump_if(R0, Test::NotEqual, 0, decline);
    code.store(Width::U64, SHARED_ARRAY, ANSWER, bytes);
    code.bind(decline);
    Ok(())
}

#[cfg(test)]
mod tests {
    use throng_procfs::Fields;
    use throng_testkit::{Need, require};

    use super::*;

    /// A reader that always declined would go unnoticed, since `/proc` stands in for it.
    #[test]
    fn both_programs_read_what_proc_shows() {
        require!(Need::Bpf);
        let kernel = Kernel::probe(Fields::CMDLINE).unwrap();
        let mut child = std::process::Command::new("sh");
        child.args(["-c", "echo; read line", "two words", ""]);
        let piped = std::process::Stdio::piped;
        let mut child = child.stdin(piped()).stdout(piped()).spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();

        for load in [CmdlineReader::load, CmdlineReader::by_iteration] {
            let mut reader = load(&kernel).unwrap();
            let expected = b"sh\0-c\0echo; read line\0two words\0\0";
            assert_eq!(reader.read(Tid(child.id())), Some(&expected[..]));
            assert_eq!(reader.read(Tid(1 << 22)), None);
        }
        child.wait().unwrap();
    }
}
