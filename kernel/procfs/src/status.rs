//! `/proc/PID/status`.

use crate::text::Words;
use crate::{Fields, Ids, ParseError, Pid, State, Task, Tid};

impl Fields {
    /// What [`Task::parse_status`] fills.
    pub const STATUS: Self = Self::STATE
        .union(Self::PARENT)
        .union(Self::THREAD_COUNT)
        .union(Self::STATM)
        .union(Self::LOCKED)
        .union(Self::SEGMENTS)
        .union(Self::EFFECTIVE_USER)
        .union(Self::CREDENTIALS)
        .union(Self::GROUPS)
        .union(Self::SIGNALS)
        .union(Self::INNER_IDS);
}

/// The lines that every kernel writes for every task.
const REQUIRED: [&str; 6] = ["State", "Tgid", "Pid", "PPid", "Uid", "Gid"];

impl<'a> Task<'a> {
    /// Fills `pid`, `tid` and [`Fields::STATUS`] from the text of a `status` file, in time linear
    /// in its length. Unknown lines are passed over, and so is the name, which is escaped here.
    ///
    /// # Errors
    /// A known line is malformed, or the state, an ID or the credentials are missing.
    pub fn parse_status(&mut self, text: &'a [u8]) -> Result<(), ParseError> {
        let mut task = *self;
        let mut seen = [false; REQUIRED.len()];
        let (mut inner_pid, mut inner_tid) = (None, None);
        let (mut file_kib, mut shmem_kib) = (0u64, 0);

        let mut rest = text;
        while !rest.is_empty() {
            // Lines are too short for a vector search to pay for its start.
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
                _ => continue,
            }
            if key.len() <= "State".len()
                && let Some(index) = REQUIRED.iter().position(|name| name.as_bytes() == key)
            {
                seen[index] = true;
            } else if key == b"SigCgt" && !seen.contains(&false) {
                // A third of the file follows, and none of it is known here.
                break;
            }
        }
        if let Some(index) = seen.iter().position(|&seen| !seen) {
            return Err(ParseError::at(REQUIRED[index]));
        }

        task.memory.shared_kib = file_kib.saturating_add(shmem_kib);
        // A kernel without PID namespaces has no such lines.
        task.inner_pid = inner_pid.unwrap_or(task.pid);
        task.inner_tid = inner_tid.unwrap_or(task.tid);
        task.fields |= Fields::STATUS;
        *self = task;
        Ok(())
    }
}

/// Where the first newline is, or else the text's length. It looks at eight bytes at a time.
fn line_end(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = text.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word) ^ (ONES * u64::from(b'\n'));
        let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if zeros != 0 {
            return 8 * index + zeros.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|&&byte| byte != b'\n').count()
}

fn ids(words: &mut Words<'_>, name: &'static str) -> Result<Ids, ParseError> {
    Ok(Ids {
        real: words.number(name)?,
        effective: words.number(name)?,
        saved: words.number(name)?,
        filesystem: words.number(name)?,
    })
}

/// The last of a task's numbers, which run from the reader's namespace to its own.
fn innermost(numbers: &[u8], name: &'static str) -> Result<u32, ParseError> {
    Words(Words(numbers).last().unwrap_or_default()).number(name)
}
