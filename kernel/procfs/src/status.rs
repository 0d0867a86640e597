//! Parsing and printing `/proc/PID/status`.

use crate::format::letter;
use crate::table::File;
use crate::text::Words;
use crate::{
    Capabilities, ContextSwitches, Fields, Ids, NamespaceIds, ParseError, Pid, Sink, State, Task,
    TaskInfo, Tid,
};

const PF_KTHREAD: u32 = 0x20_0000;

impl Fields {
    /// What [`Task::parse_status`] fills.
    pub const STATUS: Self = File::Status.fields();
}

/// The lines that every kernel writes for every task.
const REQUIRED: [&str; 6] = ["State", "Tgid", "Pid", "PPid", "Uid", "Gid"];

impl<'a> Task<'a> {
    /// Fills `pid`, `tid` and [`Fields::STATUS`] from the text of a `status` file, in time linear
    /// in its length. Unknown lines are skipped. So is the name, because this file escapes it.
    /// [`Fields::CONTEXT_SWITCHES`] is left out if either `ctxt_switches` line is missing or
    /// malformed, and their sum, `Task::switches`, is then 0. [`Fields::CAPABILITIES`] is left out
    /// if a `Cap` line is malformed, or one other than `CapAmb` is missing. Any other field counts
    /// as known even if its lines are missing, as the `Vm` lines are for a kernel thread.
    ///
    /// # Errors
    /// A line that is parsed, other than the `ctxt_switches` and `Cap` lines, is malformed, or one
    /// of `State`, `Tgid`, `Pid`, `PPid`, `Uid` and `Gid` is missing.
    pub fn parse_status(&mut self, text: &'a [u8]) -> Result<(), ParseError> {
        let mut task = *self;
        let mut seen = [false; REQUIRED.len()];
        let (mut inner_pid, mut inner_tid) = (None, None);
        let (mut file_kib, mut shmem_kib) = (0u64, 0);
        // In the order of their lines. Linux before 4.3 has no ambient set.
        let mut capability_sets = [None, None, None, None, Some(0)];

        let mut rest = text;
        while !rest.is_empty() {
            // Lines are so short that `memchr` would spend longer setting up than searching.
            let end = rest
                .iter()
                .position(|&byte| byte == b':' || byte == b'\n')
                .unwrap_or(rest.len());
            let (key, value) = rest.split_at(end);
            let end = line_end(value);
            rest = value.get(end + 1..).unwrap_or_default();
            let Some(value) = value[..end].strip_prefix(b":") else {
                continue;
            };
            let words = &mut Words(value);
            match key {
                b"State" => match words.next() {
                    Some(&[letter]) if letter.is_ascii_alphabetic() => task.state = State(letter),
                    _ => return Err(ParseError::at("State")),
                },
                b"Tgid" => task.pid = Pid(words.number("Tgid")?),
                b"Pid" => task.tid = Tid(words.number("Pid")?),
                b"PPid" => task.parent = Pid(words.number("PPid")?),
                b"Uid" => task.user = ids(words, "Uid")?,
                b"Gid" => task.group = ids(words, "Gid")?,
                b"Groups" => task.groups = value.trim_ascii(),
                b"NStgid" => inner_pid = Some(Pid(innermost(value, "NStgid")?)),
                b"NSpid" => inner_tid = Some(Tid(innermost(value, "NSpid")?)),
                b"VmSize" => task.memory.virtual_kib = words.number("VmSize")?,
                b"VmLck" => task.memory.locked_kib = words.number("VmLck")?,
                b"VmRSS" => task.memory.resident_kib = words.number("VmRSS")?,
                b"RssFile" => file_kib = words.number("RssFile")?,
                b"RssShmem" => shmem_kib = words.number("RssShmem")?,
                b"VmData" => task.memory.data_kib = words.number("VmData")?,
                b"VmStk" => task.memory.stack_kib = words.number("VmStk")?,
                b"VmExe" => task.memory.text_kib = words.number("VmExe")?,
                b"VmLib" => task.memory.library_kib = words.number("VmLib")?,
                b"VmSwap" => task.memory.swapped_kib = words.number("VmSwap")?,
                b"Threads" => task.threads = words.number("Threads")?,
                b"SigPnd" => task.signals.pending = words.mask("SigPnd")?,
                b"ShdPnd" => task.signals.shared_pending = words.mask("ShdPnd")?,
                b"SigBlk" => task.signals.blocked = words.mask("SigBlk")?,
                b"SigIgn" => task.signals.ignored = words.mask("SigIgn")?,
                b"SigCgt" => task.signals.caught = words.mask("SigCgt")?,
                b"CapInh" => capability_sets[0] = words.mask("CapInh").ok(),
                b"CapPrm" => capability_sets[1] = words.mask("CapPrm").ok(),
                b"CapEff" => capability_sets[2] = words.mask("CapEff").ok(),
                b"CapBnd" => capability_sets[3] = words.mask("CapBnd").ok(),
                b"CapAmb" => capability_sets[4] = words.mask("CapAmb").ok(),
                _ => continue,
            }
            // No required key is longer than `State`, so the length test saves most searches.
            if key.len() <= "State".len()
                && let Some(index) = REQUIRED.iter().position(|name| name.as_bytes() == key)
            {
                seen[index] = true;
            } else if key == b"CapAmb" && !seen.contains(&false) {
                // A quarter of the file follows `CapAmb`. Only the counts of context switches are
                // wanted from that part, and `switch_counts` searches for them from the end.
                break;
            }
        }
        if let Some(index) = seen.iter().position(|&seen| !seen) {
            return Err(ParseError::at(REQUIRED[index]));
        }

        let counts = switch_counts(text);
        let [voluntary, involuntary] = counts.unwrap_or_default();
        task.context_switches = ContextSwitches {
            voluntary,
            involuntary,
        };
        task.switches = voluntary.saturating_add(involuntary);
        task.memory.shared_kib = file_kib.saturating_add(shmem_kib);
        task.memory.shmem_kib = shmem_kib;
        // A kernel without PID namespaces has no `NStgid` or `NSpid` line.
        task.inner_pid = inner_pid.unwrap_or(task.pid);
        task.inner_tid = inner_tid.unwrap_or(task.tid);
        let capabilities = all_capabilities(capability_sets);
        task.capabilities = capabilities.unwrap_or_default();
        task.fields |= Fields::STATUS;
        task.fields
            .set(Fields::CAPABILITIES, capabilities.is_some());
        task.fields.set(Fields::CONTEXT_SWITCHES, counts.is_some());
        *self = task;
        Ok(())
    }
}

/// The capability sets, if all five are known. They are given in the order of their lines.
fn all_capabilities(sets: [Option<u64>; 5]) -> Option<Capabilities> {
    Some(Capabilities {
        inheritable: sets[0]?,
        permitted: sets[1]?,
        effective: sets[2]?,
        bounding: sets[3]?,
        ambient: sets[4]?,
    })
}

/// The counts of voluntary and involuntary context switches, if the text has both. They are on
/// consecutive lines near its end, so the search goes backwards.
fn switch_counts(text: &[u8]) -> Option<[u64; 2]> {
    let mut lines = text.rsplit(|&byte| byte == b'\n');
    let involuntary = lines.find_map(|line| line.strip_prefix(b"nonvoluntary_ctxt_switches:"))?;
    let voluntary = lines.next()?.strip_prefix(b"voluntary_ctxt_switches:")?;
    let count = |value| Words(value).number("ctxt_switches").ok();
    Some([count(voluntary)?, count(involuntary)?])
}

/// The index of the first newline, or else the text's length. It tests eight bytes at a time.
fn line_end(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = text.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        // The XOR turns each newline into a zero byte. The lowest bit set in `zeros` is then in the
        // first zero byte.
        let word = u64::from_le_bytes(word) ^ (ONES * u64::from(b'\n'));
        let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if zeros != 0 {
            return 8 * index + zeros.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|&&byte| byte != b'\n').count()
}

/// Parses the four IDs of a `Uid` or `Gid` line.
fn ids(words: &mut Words<'_>, name: &'static str) -> Result<Ids, ParseError> {
    Ok(Ids {
        real: words.number(name)?,
        effective: words.number(name)?,
        saved: words.number(name)?,
        filesystem: words.number(name)?,
    })
}

/// The last ID of an `NSpid` or `NStgid` line: the one in the task's own PID namespace.
fn innermost(numbers: &[u8], name: &'static str) -> Result<u32, ParseError> {
    Words(Words(numbers).last().unwrap_or_default()).number(name)
}

impl TaskInfo<'_> {
    /// Writes `status`, as `proc_pid_status` does. It writes most of Linux's lines from `Name` to
    /// `CapAmb`, and then the counts of context switches. The `Cap` lines are left out if every set
    /// is empty and the task's `fields` lack [`Fields::CAPABILITIES`].
    pub fn write_status(&self, out: &mut dyn Sink) {
        let task = &self.task;
        out.put(b"Name:\t");
        for byte in task.name {
            out.put(match byte {
                b'\n' => b"\\n",
                b'\\' => b"\\\\",
                _ => core::slice::from_ref(byte),
            });
        }
        write!(
            out,
            "\nState:\t{} ({})\n",
            letter(task.state),
            state_name(task.state)
        );
        write!(
            out,
            "Tgid:\t{}\nNgid:\t0\nPid:\t{}\nPPid:\t{}\nTracerPid:\t{}\n",
            task.pid, task.tid, task.parent, self.tracer
        );
        for (
            name,
            Ids {
                real,
                effective,
                saved,
                filesystem,
            },
        ) in [("Uid", task.user), ("Gid", task.group)]
        {
            writeln!(out, "{name}:\t{real}\t{effective}\t{saved}\t{filesystem}");
        }
        out.put(b"FDSize:\t0\nGroups:\t");
        out.put(task.groups);
        out.put(b" \n");
        self.write_nesting(out);
        writeln!(out, "Kthread:\t{}", u8::from(task.flags & PF_KTHREAD != 0));
        self.write_memory(out);
        write!(out, "Threads:\t{}\nSigQ:\t0/0\n", task.threads);
        let sets = task.signals;
        for (name, set) in [
            ("SigPnd", sets.pending),
            ("ShdPnd", sets.shared_pending),
            ("SigBlk", sets.blocked),
            ("SigIgn", sets.ignored),
            ("SigCgt", sets.caught),
        ] {
            writeln!(out, "{name}:\t{set:016x}");
        }
        self.write_capabilities(out);
        let counts = task.context_switches;
        writeln!(out, "voluntary_ctxt_switches:\t{}", counts.voluntary);
        writeln!(out, "nonvoluntary_ctxt_switches:\t{}", counts.involuntary);
    }

    /// Writes the `Cap*` lines, as `task_cap` does, unless the sets are unknown. Empty sets would
    /// then say that a privileged task is unprivileged.
    fn write_capabilities(&self, out: &mut dyn Sink) {
        let sets = self.task.capabilities;
        if sets == Capabilities::default() && !self.task.fields.contains(Fields::CAPABILITIES) {
            return;
        }
        for (name, set) in [
            ("CapInh", sets.inheritable),
            ("CapPrm", sets.permitted),
            ("CapEff", sets.effective),
            ("CapBnd", sets.bounding),
            ("CapAmb", sets.ambient),
        ] {
            writeln!(out, "{name}:\t{set:016x}");
        }
    }

    /// Writes `NStgid`, `NSpid`, `NSpgid` and `NSsid`, which have a column for each PID namespace.
    fn write_nesting(&self, out: &mut dyn Sink) {
        let Task {
            pid,
            tid,
            process_group,
            session,
            inner_pid,
            inner_tid,
            ..
        } = self.task;
        // If `nesting` is empty, but `inner_pid` and `inner_tid` are set and differ from `pid` and
        // `tid`, they make a second column, for the task's own PID namespace. Its process group and
        // session in that namespace are unknown, and print as 0.
        let is_inner =
            self.nesting.is_empty() && inner_pid.0 != 0 && (inner_pid, inner_tid) != (pid, tid);
        let inner = is_inner.then(|| NamespaceIds {
            pid: inner_pid,
            tid: inner_tid,
            ..NamespaceIds::default()
        });
        for (column, name) in ["NStgid", "NSpid", "NSpgid", "NSsid"]
            .into_iter()
            .enumerate()
        {
            write!(out, "{name}:");
            for level in [NamespaceIds {
                pid,
                tid,
                process_group,
                session,
            }]
            .iter()
            .chain(self.nesting)
            .chain(&inner)
            {
                write!(
                    out,
                    "\t{}",
                    [
                        level.pid.0,
                        level.tid.0,
                        level.process_group.0,
                        level.session.0
                    ][column]
                );
            }
            out.put(b"\n");
        }
    }

    /// Writes the `Vm*` and `Rss*` lines, as `task_mem` does. If every size is 0, the task is taken
    /// to have no address space, and nothing is written. A `Task` has no peak sizes, so `VmPeak`
    /// and `VmHWM` repeat the current ones.
    fn write_memory(&self, out: &mut dyn Sink) {
        let memory = self.task.memory;
        let sizes = [
            ("VmPeak", memory.virtual_kib),
            ("VmSize", memory.virtual_kib),
            ("VmLck", memory.locked_kib),
            ("VmPin", 0),
            ("VmHWM", memory.resident_kib),
            ("VmRSS", memory.resident_kib),
            (
                "RssAnon",
                memory.resident_kib.saturating_sub(memory.shared_kib),
            ),
            (
                "RssFile",
                memory.shared_kib.saturating_sub(memory.shmem_kib),
            ),
            ("RssShmem", memory.shmem_kib),
            ("VmData", memory.data_kib),
            ("VmStk", memory.stack_kib),
            ("VmExe", memory.text_kib),
            ("VmLib", memory.library_kib),
            ("VmPTE", 0),
            ("VmSwap", memory.swapped_kib),
        ];
        if sizes.iter().any(|&(_, kib)| kib != 0) {
            sizes
                .iter()
                .for_each(|(name, kib)| writeln!(out, "{name}:\t{kib:8} kB"));
        }
    }
}

fn state_name(state: State) -> &'static str {
    match letter(state) {
        'R' => "running",
        'S' => "sleeping",
        'D' => "disk sleep",
        'T' => "stopped",
        't' => "tracing stop",
        'X' => "dead",
        'Z' => "zombie",
        'P' => "parked",
        'I' => "idle",
        _ => "unknown",
    }
}
