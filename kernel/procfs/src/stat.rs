//! Parsing and printing `/proc/PID/stat`.

use crate::format::{letter, pages, put_all};
use crate::table::File;
use crate::text::Words;
use crate::{CpuTime, Device, Fields, ParseError, Pid, Sink, State, Task, TaskInfo, Ticks, Tid};

impl Fields {
    /// What [`Task::parse_stat`] fills.
    pub const STAT: Self = File::Stat.fields();
}

impl<'a> Task<'a> {
    /// Fills `tid` and [`Fields::STAT`] from the text of a `stat` file, in time linear in its
    /// length. It leaves `pid` alone, because the file does not say which process a thread belongs
    /// to.
    ///
    /// The resident size is skipped: the kernel only estimates it in this file, with an error that
    /// grows with the number of CPUs.
    ///
    /// # Errors
    /// The text ends before its 41st value, or a value is malformed.
    pub fn parse_stat(&mut self, text: &'a [u8]) -> Result<(), ParseError> {
        // The name is not escaped, but nothing after it can hold a parenthesis.
        let open = memchr::memchr(b'(', text).ok_or(ParseError::at("comm"))?;
        let close = memchr::memrchr(b')', text).ok_or(ParseError::at("comm"))?;

        let mut task = *self;
        task.tid = Tid(Words(&text[..open]).number("pid")?);
        task.name = text.get(open + 1..close).ok_or(ParseError::at("comm"))?;

        let words = &mut Words(&text[close + 1..]);
        task.state = match words.next() {
            Some(&[letter]) if letter.is_ascii_alphabetic() => State(letter),
            _ => return Err(ParseError::at("state")),
        };
        task.parent = Pid(words.number("ppid")?);
        // A task that is being reaped has -1 for its process group and session.
        task.process_group = optional_pid(words, "pgrp")?.unwrap_or_default();
        task.session = optional_pid(words, "session")?.unwrap_or_default();
        task.terminal = Device(words.number::<i32>("tty_nr")?.cast_unsigned());
        task.foreground_group = optional_pid(words, "tpgid")?;
        task.flags = words.number("flags")?;
        task.faults.minor = words.number("minflt")?;
        task.child_faults.minor = words.number("cminflt")?;
        task.faults.major = words.number("majflt")?;
        task.child_faults.major = words.number("cmajflt")?;
        task.cpu.user = Ticks(words.number("utime")?);
        task.cpu.system = Ticks(words.number("stime")?);
        task.child_cpu.user = Ticks(words.number("cutime")?);
        task.child_cpu.system = Ticks(words.number("cstime")?);
        task.scheduling.priority = words.number("priority")?;
        task.scheduling.nice = words.number("nice")?;
        task.threads = words.number("num_threads")?;
        words.skip_words(1); // `itrealvalue`
        task.started = Ticks(words.number("starttime")?);
        task.memory.virtual_kib = words.number::<u64>("vsize")? / 1024;
        words.skip_words(1); // `rss`
        task.memory.resident_limit_bytes = words.number("rsslim")?;
        task.addresses.code_start = words.number("startcode")?;
        task.addresses.code_end = words.number("endcode")?;
        task.addresses.stack_start = words.number("startstack")?;
        task.addresses.stack_pointer = words.number("kstkesp")?;
        task.addresses.instruction_pointer = words.number("kstkeip")?;
        // Skip the four signal sets, which this file cuts to 31 bits, and then `wchan`, `nswap`,
        // `cnswap` and `exit_signal`.
        words.skip_words(8);
        task.processor = words.number("processor")?;
        task.scheduling.realtime_priority = words.number("rt_priority")?;
        task.scheduling.policy = words.number("policy")?;

        task.fields |= Fields::STAT;
        *self = task;
        Ok(())
    }
}

impl TaskInfo<'_> {
    /// Writes `stat` with Linux's 52 values, as `do_task_stat` does.
    ///
    /// `totals`, if given, are the CPU time of the whole process and that of its reaped children.
    /// They are appended as values 53 to 56, which Linux does not have. Only a leader's `stat` in
    /// [`Layout::Dotted`](crate::Layout::Dotted) has them.
    pub fn write_stat(&self, page_bytes: usize, totals: Option<[CpuTime; 2]>, out: &mut dyn Sink) {
        let Task {
            memory,
            addresses: at,
            scheduling,
            signals,
            faults,
            child_faults,
            ..
        } = self.task;
        let task = &self.task;
        write!(out, "{} (", task.tid);
        out.put(task.name);
        let foreground = task.foreground_group.map_or(-1, |group| i64::from(group.0));
        write!(
            out,
            ") {} {} {} {}",
            letter(task.state),
            task.parent,
            task.process_group,
            task.session
        );
        write!(
            out,
            " {} {foreground} {}",
            task.terminal.0.cast_signed(),
            task.flags
        );
        put_all(
            out,
            &[
                faults.minor,
                child_faults.minor,
                faults.major,
                child_faults.major,
            ],
        );
        put_times(out, [task.cpu, task.child_cpu]);
        // The 0 is `itrealvalue`.
        write!(
            out,
            " {} {} {} 0 {}",
            scheduling.priority, scheduling.nice, task.threads, task.started.0
        );
        put_all(
            out,
            &[
                memory.virtual_kib.saturating_mul(1024),
                pages(memory.resident_kib, page_bytes),
                memory.resident_limit_bytes,
            ],
        );
        put_all(
            out,
            &[
                at.code_start,
                at.code_end,
                at.stack_start,
                at.stack_pointer,
                at.instruction_pointer,
            ],
        );
        put_all(
            out,
            &[
                signals.pending,
                signals.blocked,
                signals.ignored,
                signals.caught,
            ]
            .map(|set| set & 0x7fff_ffff),
        );
        // Values 35 to 39: `wchan`, `nswap`, `cnswap`, `exit_signal` and `processor`. As on Linux,
        // `wchan` is not an address here: it is 1 if the task is not running, and otherwise 0.
        // (Linux also prints 0 for a whole process that has several threads, and to a reader
        // without ptrace access.)
        write!(
            out,
            " {} 0 0 {} {}",
            u8::from(task.state != State::RUNNING),
            self.exit_signal,
            task.processor
        );
        // The zeros are values 42 to 51, from `delayacct_blkio_ticks` to `env_end`.
        write!(
            out,
            " {} {} 0 0 0 0 0 0 0 0 0 0 {}",
            scheduling.realtime_priority, scheduling.policy, self.exit_status
        );
        if let Some(totals) = totals {
            put_times(out, totals);
        }
        out.put(b"\n");
    }
}

/// Writes `utime`, `stime`, `cutime` and `cstime`.
fn put_times(out: &mut dyn Sink, [own, children]: [CpuTime; 2]) {
    put_all(
        out,
        &[own.user.0, own.system.0, children.user.0, children.system.0],
    );
}

/// Parses the next word as a PID. A negative number means that there is none.
fn optional_pid(words: &mut Words<'_>, name: &'static str) -> Result<Option<Pid>, ParseError> {
    Ok(u32::try_from(words.number::<i32>(name)?).ok().map(Pid))
}
