//! `/proc/PID/stat`.

use crate::text::Words;
use crate::{Device, Fields, ParseError, Pid, State, Task, Ticks, Tid};

impl Fields {
    /// What [`Task::parse_stat`] fills.
    pub const STAT: Self = Self::NAME
        .union(Self::STATE)
        .union(Self::PARENT)
        .union(Self::SESSION)
        .union(Self::TERMINAL)
        .union(Self::FLAGS)
        .union(Self::FAULTS)
        .union(Self::CPU_TIME)
        .union(Self::CHILD_CPU_TIME)
        .union(Self::SCHEDULING)
        .union(Self::PROCESSOR)
        .union(Self::THREAD_COUNT)
        .union(Self::START_TIME)
        .union(Self::VIRTUAL_SIZE)
        .union(Self::RESIDENT_LIMIT)
        .union(Self::ADDRESSES);
}

impl<'a> Task<'a> {
    /// Fills `tid` and [`Fields::STAT`] from the text of a `stat` file, in time linear in its
    /// length. The file does not say which process a thread belongs to.
    ///
    /// Its resident size is passed over: the kernel only estimates it there, by an error that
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
        // A task that is being reaped has -1 for these.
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
        words.pass(1);
        task.started = Ticks(words.number("starttime")?);
        task.memory.virtual_kib = words.number::<u64>("vsize")? / 1024;
        words.pass(1);
        task.memory.resident_limit_bytes = words.number("rsslim")?;
        task.addresses.code_start = words.number("startcode")?;
        task.addresses.code_end = words.number("endcode")?;
        task.addresses.stack_start = words.number("startstack")?;
        task.addresses.stack_pointer = words.number("kstkesp")?;
        task.addresses.instruction_pointer = words.number("kstkeip")?;
        // Four signal sets cut to 31 bits, three obsolete values and the exit signal.
        words.pass(8);
        task.processor = words.number("processor")?;
        task.scheduling.realtime_priority = words.number("rt_priority")?;
        task.scheduling.policy = words.number("policy")?;

        task.fields |= Fields::STAT;
        *self = task;
        Ok(())
    }
}

fn optional_pid(words: &mut Words<'_>, name: &'static str) -> Result<Option<Pid>, ParseError> {
    Ok(u32::try_from(words.number::<i32>(name)?).ok().map(Pid))
}
