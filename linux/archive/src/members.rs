//! The keys of a task's line. They come in groups, the record's [`Fields`], and a group is there whole or not at all.

use throng_scan::{Device, Fields, Pid, State, Task, Ticks, Tid};

use crate::json::Object;
use crate::json::push_number;
use crate::line::{Line, Value};

/// Several times what any kernel allows.
const MAX_NAME_BYTES: usize = 255;

/// One way to put a member of type `T` in a line.
trait Codec<'a, T> {
    fn encode(object: &mut Object<'_>, key: &str, member: T);
    fn decode(line: &'a Line<'_>, key: &str) -> Result<T, String>;
}

/// A number, or `null` for none.
struct Number;
/// A number, or `null` for no limit.
struct Limit;
/// Sixteen hexadecimal digits.
struct Bits;
struct Letter;
struct Text;
struct Name;
/// An array of the numbers that have a space between them.
struct Numbers;
/// An array of the strings that each end in a NUL.
struct Strings;

macro_rules! numbers {
    ($($type:ty: $wrap:expr, $unwrap:expr;)*) => {$(
        impl Codec<'_, $type> for Number {
            #[inline(always)]
            fn encode(object: &mut Object<'_>, key: &str, member: $type) {
                object.exact(key, $unwrap(member));
            }
            #[inline(always)]
            fn decode(line: &Line<'_>, key: &str) -> Result<$type, String> {
                line.get(key)?.number().map($wrap)
            }
        }
    )*};
}
numbers! {
    u32: |n| n, |n| n;
    i32: |n| n, |n| n;
    u64: |n| n, |n| n;
    Pid: Pid, |Pid(n)| n;
    Tid: Tid, |Tid(n)| n;
    Ticks: Ticks, |Ticks(n)| n;
    Device: Device, |Device(n)| n;
}

impl<'a, T> Codec<'a, Option<T>> for Number
where
    Self: Codec<'a, T>,
{
    fn encode(object: &mut Object<'_>, key: &str, member: Option<T>) {
        match member {
            Some(member) => Self::encode(object, key, member),
            None => drop(object.null(key)),
        }
    }
    fn decode(line: &'a Line<'_>, key: &str) -> Result<Option<T>, String> {
        line.get(key)?
            .non_null()
            .map(|_| Self::decode(line, key))
            .transpose()
    }
}

impl Codec<'_, u64> for Limit {
    fn encode(object: &mut Object<'_>, key: &str, member: u64) {
        <Number as Codec<'_, Option<u64>>>::encode(
            object,
            key,
            (member != u64::MAX).then_some(member),
        );
    }
    fn decode(line: &Line<'_>, key: &str) -> Result<u64, String> {
        line.get(key)?
            .non_null()
            .map_or(Ok(u64::MAX), Value::number)
    }
}

impl Codec<'_, u64> for Bits {
    fn encode(object: &mut Object<'_>, key: &str, member: u64) {
        object.hexadecimal(key, &member.to_be_bytes());
    }
    fn decode(line: &Line<'_>, key: &str) -> Result<u64, String> {
        let value = line.get(key)?;
        let bytes = value.hexadecimal()?.try_into();
        bytes
            .map(u64::from_be_bytes)
            .map_err(|_| value.expected("16 hexadecimal digits"))
    }
}

impl Codec<'_, State> for Letter {
    fn encode(object: &mut Object<'_>, key: &str, member: State) {
        object.text(key, [member.0]);
    }
    fn decode(line: &Line<'_>, key: &str) -> Result<State, String> {
        let value = line.get(key)?;
        match value.text()?.as_bytes() {
            &[letter] if letter.is_ascii_alphabetic() => Ok(State(letter)),
            _ => Err(value.expected("one letter")),
        }
    }
}

impl<'a> Codec<'a, &'a [u8]> for Text {
    fn encode(object: &mut Object<'_>, key: &str, member: &[u8]) {
        object.text(key, member);
    }
    fn decode(line: &'a Line<'_>, key: &str) -> Result<&'a [u8], String> {
        line.bytes(key)
    }
}

impl<'a> Codec<'a, &'a [u8]> for Name {
    fn encode(object: &mut Object<'_>, key: &str, member: &[u8]) {
        // Only a copy of a procfs can have more.
        let name = member.split(|&byte| byte == 0).next().unwrap_or_default();
        object.text(key, &name[..name.len().min(MAX_NAME_BYTES)]);
    }
    fn decode(line: &'a Line<'_>, key: &str) -> Result<&'a [u8], String> {
        let name = line.bytes(key)?;
        if name.len() > MAX_NAME_BYTES || name.contains(&0) {
            return Err(line.get(key)?.expected(format_args!(
                "a name of at most {MAX_NAME_BYTES} bytes, with no NUL"
            )));
        }
        Ok(name)
    }
}

impl<'a> Codec<'a, &'a [u8]> for Numbers {
    fn encode(object: &mut Object<'_>, key: &str, member: &[u8]) {
        object.numbers(key, crate::json::parse_numbers(member));
    }
    fn decode(line: &'a Line<'_>, key: &str) -> Result<&'a [u8], String> {
        line.decoded(key, |value| {
            let mut text = Vec::new();
            for number in value.items(Value::number::<u32>)? {
                text.extend((!text.is_empty()).then_some(b' '));
                push_number(&mut text, number);
            }
            Ok(text.into())
        })
    }
}

impl<'a> Codec<'a, &'a [u8]> for Strings {
    fn encode(object: &mut Object<'_>, key: &str, member: &[u8]) {
        let strings = member.split_inclusive(|&byte| byte == 0);
        object.strings(
            key,
            strings.map(|string| {
                String::from_utf8_lossy(string.strip_suffix(b"\0").unwrap_or(string))
            }),
        );
        if member.last().is_some_and(|&last| last != 0) || str::from_utf8(member).is_err() {
            object.hexadecimal(&format!("{key}_hex"), member);
        }
    }
    fn decode(line: &'a Line<'_>, key: &str) -> Result<&'a [u8], String> {
        line.decoded(key, |value| {
            let mut bytes = Vec::new();
            value.each(|item| {
                item.text()
                    .map(|string| bytes.extend(string.bytes().chain([0])))
            })?;
            Ok(bytes.into())
        })
    }
}

/// Equality that does not compare a long command line with itself for each thread.
trait Same: PartialEq + Sized {
    fn is_same(&self, other: &Self) -> bool {
        self == other
    }
}
impl Same for &[u8] {
    fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(*self, *other) || self == other
    }
}
impl<T: Same> Same for Option<T> {}
macro_rules! plainly_same {
    ($($type:ty),*) => { $(impl Same for $type {})* };
}
plainly_same!(u32, i32, u64, Pid, Tid, Ticks, Device, State);

macro_rules! members {
    ($($field:ident: $($key:literal $codec:ident $($member:ident).+),+;)*) => {
        /// Writes those of `fields` that the task has.
        pub fn encode(task: &Task<'_>, fields: Fields, object: &mut Object<'_>) {
            let fields = fields & task.fields;
            $(if fields.contains(Fields::$field) {
                $($codec::encode(object, $key, task.$($member).+);)+
            })*
        }

        /// Sets the groups that the line has.
        pub fn decode<'a>(line: &'a Line<'_>, task: &mut Task<'a>) -> Result<(), String> {
            $(if $(line.has($key))||+ {
                $(task.$($member).+ = $codec::decode(line, $key)?;)+
                task.fields |= Fields::$field;
            })*
            task.fields.set(Fields::EFFECTIVE_USER, task.fields.contains(Fields::CREDENTIALS));
            Ok(())
        }

        /// Those of `fields` that `task` has, and that `template` lacks or has otherwise.
        pub fn differing(task: &Task<'_>, template: &Task<'_>, fields: Fields) -> Fields {
            let mut fields = fields & task.fields;
            let common = fields & template.fields;
            $(if common.contains(Fields::$field) $(&& task.$($member).+.is_same(&template.$($member).+))+ {
                fields -= Fields::$field;
            })*
            fields
        }

        /// The first key of the first of these groups.
        pub fn first_key(fields: Fields) -> Option<&'static str> {
            [$((Fields::$field, [$($key),+][0])),*].into_iter().find(|group| fields.contains(group.0)).map(|group| group.1)
        }
    };
}

members! {
    PARENT: "ppid" Number parent;
    NAME: "comm" Name name;
    STATE: "state" Letter state;
    CREDENTIALS: "ruid" Number user.real, "euid" Number user.effective, "suid" Number user.saved,
        "fsuid" Number user.filesystem, "rgid" Number group.real, "egid" Number group.effective,
        "sgid" Number group.saved, "fsgid" Number group.filesystem;
    FLAGS: "flags" Number flags;
    START_TIME: "starttime" Number started;
    CPU_TIME: "utime" Number cpu.user, "stime" Number cpu.system;
    FAULTS: "minflt" Number faults.minor, "majflt" Number faults.major,
        "cminflt" Number child_faults.minor, "cmajflt" Number child_faults.major;
    SCHEDULING: "policy" Number scheduling.policy, "priority" Number scheduling.priority,
        "nice" Number scheduling.nice, "rtprio" Number scheduling.realtime_priority;
    PROCESSOR: "processor" Number processor;
    CMDLINE: "args" Strings cmdline;
    THREAD_COUNT: "threads" Number threads;
    SESSION: "pgid" Number process_group, "sid" Number session;
    TERMINAL: "tty_nr" Number terminal, "tpgid" Number foreground_group;
    CHILD_CPU_TIME: "cutime" Number child_cpu.user, "cstime" Number child_cpu.system;
    VIRTUAL_SIZE: "vsz" Number memory.virtual_kib;
    RESIDENT: "rss" Number memory.resident_kib;
    SHARED: "shared" Number memory.shared_kib;
    LOCKED: "locked" Number memory.locked_kib;
    SEGMENTS: "data" Number memory.data_kib, "stack" Number memory.stack_kib, "text" Number memory.text_kib,
        "lib" Number memory.library_kib, "swap" Number memory.swapped_kib;
    PROPORTIONAL: "pss" Number memory.proportional_kib, "uss" Number memory.unique_kib;
    MAPPINGS: "mappings" Number memory.mappings;
    RESIDENT_LIMIT: "rss_limit" Limit memory.resident_limit_bytes;
    TASK_LIMIT: "nproc_limit" Limit task_limit;
    ADDRESSES: "startcode" Bits addresses.code_start, "endcode" Bits addresses.code_end,
        "startstack" Bits addresses.stack_start, "esp" Bits addresses.stack_pointer,
        "eip" Bits addresses.instruction_pointer;
    GROUPS: "groups" Numbers groups;
    EXE: "exe" Text exe;
    CGROUP: "cgroup" Text cgroup;
    LABEL: "label" Text label;
    OOM: "oom_score" Number oom_score, "oom_score_adj" Number oom_score_adjust;
    NAMESPACES: "cgroupns" Number namespaces.cgroup, "ipcns" Number namespaces.ipc, "mntns" Number namespaces.mount,
        "netns" Number namespaces.network, "pidns" Number namespaces.pid, "timens" Number namespaces.time,
        "userns" Number namespaces.user, "utsns" Number namespaces.uts;
    LOGIN_USER: "loginuid" Number login_user;
    AUTOGROUP: "autogroup" Number autogroup, "autogroup_nice" Number autogroup_nice;
    INNER_IDS: "nspid" Number inner_pid, "nstid" Number inner_tid;
    SIGNALS: "sigpnd" Bits signals.pending, "shdpnd" Bits signals.shared_pending, "sigblk" Bits signals.blocked,
        "sigign" Bits signals.ignored, "sigcgt" Bits signals.caught;
    IO: "rchar" Number io.read_chars, "wchar" Number io.written_chars, "syscr" Number io.read_calls,
        "syscw" Number io.write_calls, "read_bytes" Number io.read_bytes, "write_bytes" Number io.written_bytes,
        "cancelled_write_bytes" Number io.cancelled_bytes;
    WCHAN: "wchan" Text wchan;
    KERNEL_STACK: "kernel_stack" Text kernel_stack;
    SYSTEM_CALL: "syscall" Number system_call;
    SWITCHES: "switches" Number switches;
}

/// What every task's line has.
pub const REQUIRED: Fields = Fields::NAME
    .union(Fields::STATE)
    .union(Fields::PARENT)
    .union(Fields::CREDENTIALS);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_but_the_environment_has_keys() {
        let without: Fields = Fields::all()
            .iter()
            .filter(|&field| first_key(field).is_none())
            .collect();
        assert_eq!(without, Fields::ENVIRON | Fields::EFFECTIVE_USER);
    }

    #[test]
    fn no_byte_of_a_name_or_of_arguments_is_lost() {
        let mut random = fastrand::Rng::with_seed(9);
        let pieces: [&[u8]; 9] = [
            b"\0",
            b"a",
            b"\"",
            b"\\",
            b"\n",
            b"\xff",
            b"\xc3",
            b"\xa9",
            "\u{fffd}".as_bytes(),
        ];
        for _ in 0..2000 {
            let mut text = |from| {
                (0..random.usize(..8))
                    .flat_map(|_| pieces[random.usize(from..pieces.len())])
                    .copied()
                    .collect::<Vec<_>>()
            };
            let (name, cmdline, mut task) = (text(1), text(0), Task::default());
            (task.name, task.cmdline, task.cpu.user) =
                (&name, &cmdline, Ticks(random.u64(..) >> random.u32(..64)));
            task.fields = Fields::NAME | Fields::CMDLINE | Fields::CPU_TIME;
            let mut json = Vec::new();
            crate::json::push_line(&mut json, |object| encode(&task, Fields::all(), object));
            let (line, mut again) = (
                Line::parse(str::from_utf8(&json).unwrap()).unwrap(),
                Task::default(),
            );
            decode(&line, &mut again).unwrap();
            assert_eq!(again, task);
        }
    }
}
