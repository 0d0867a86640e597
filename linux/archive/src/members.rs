//! Writing and reading the members of a `Task` as the keys of its line.
//!
//! This module encodes and decodes the task lines. In it, *field* always means one flag of
//! `Fields`, and so a struct field of `Task`, such as `cpu.user`, is called a *member*. A field
//! stands for one or more members that are read together. A *codec* is a way to write a member in
//! JSON.
//!
//! The keys, their order and their codecs come from the table of fields in `throng-procfs`, which
//! `throng-scan` re-exports. A line has either all the keys of a field or none of them.

use throng_scan::table::NEVER_SAVED;
use throng_scan::{Device, Fields, Pid, State, Task, Ticks, Tid};

use crate::json::{Object, push_number};
use crate::line::{Line, Value};

/// The longest task name that a file may hold. It is several times what any kernel allows.
pub const MAX_NAME_BYTES: usize = 255;

/// A way to represent a member of type `T` in JSON.
trait Codec<'a, T> {
    fn encode(object: &mut Object<'_>, key: &str, member: T);
    fn decode(line: &'a Line<'_>, key: &str) -> Result<T, String>;
}

/// A number, or `null` for `None`. A number above 2^53 is written as a string of digits.
struct Number;
/// A number, or `null` for no limit (`u64::MAX`).
struct Limit;
/// Sixteen hexadecimal digits.
struct Hex;
/// A string of one letter.
struct Letter;
/// A string. Bytes that are not UTF-8 are also written exactly, under `KEY_hex`.
struct Text;
/// As [`Text`], but with no NUL and at most [`MAX_NAME_BYTES`] long.
struct Name;
/// An array of numbers, for a member that is decimal numbers separated by spaces.
struct Numbers;
/// An array of strings, for a member that holds NUL-terminated strings, as a command line does.
struct Strings;

macro_rules! numbers {
    ($($type:ty: $wrap:expr, $unwrap:expr;)*) => {$(
        impl Codec<'_, $type> for Number {
            #[inline(always)]
            fn encode(object: &mut Object<'_>, key: &str, member: $type) {
                object.number_or_string(key, $unwrap(member));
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

impl Codec<'_, u64> for Hex {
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
        // The kernel never gives a name that is too long or holds a NUL, but a scan of an ordinary
        // directory that imitates `/proc` can.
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
        // The array alone cannot show a missing final NUL, or bytes that are not UTF-8.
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

/// Equality that compares addresses first. The threads of a process share one command line, which
/// would otherwise be compared with itself for each of them.
trait FastEq: PartialEq + Sized {
    fn fast_eq(&self, other: &Self) -> bool {
        self == other
    }
}
impl FastEq for &[u8] {
    fn fast_eq(&self, other: &Self) -> bool {
        std::ptr::eq(*self, *other) || self == other
    }
}
impl<T: FastEq> FastEq for Option<T> {}
macro_rules! compared_by_value {
    ($($type:ty),*) => { $(impl FastEq for $type {})* };
}
compared_by_value!(u32, i32, u64, Pid, Tid, Ticks, Device, State);

// `for_each_field!` calls this with every field, its members, and each saved member's key and
// codec.
macro_rules! members {
    ($($field:ident: $($($member:ident).+ $(=> $key:literal as $codec:ident)?),+;)*) => {
        /// Each field with its keys, in the order in which they are written.
        const KEYS: &[(Fields, &[&str])] = &[$((Fields::$field, &[$($($key,)?)+]),)*];

        /// Writes those of `fields` that the task has.
        pub fn encode(task: &Task<'_>, fields: Fields, object: &mut Object<'_>) {
            let fields = fields & task.fields;
            $(if fields.contains(Fields::$field) {$(
                let _value = task.$($member).+;
                $($codec::encode(object, $key, _value);)?
            )+})*
        }

        /// Sets the fields for which the line has keys. It is an error if it has only some of a
        /// field's keys.
        pub fn decode<'a>(line: &'a Line<'_>, task: &mut Task<'a>) -> Result<(), String> {
            $(if false $($(|| line.has($key))?)+ {
                $(
                    let _member = &mut task.$($member).+;
                    $(*_member = $codec::decode(line, $key)?;)?
                )+
                task.fields |= Fields::$field;
            })*
            // `EFFECTIVE_USER` has no key. The effective UID is saved with `CREDENTIALS`.
            task.fields.set(Fields::EFFECTIVE_USER, task.fields.contains(Fields::CREDENTIALS));
            Ok(())
        }

        /// The fields, among `fields`, that `task` has and that differ from those in `defaults` or
        /// are missing there. The fields that have no keys (`ENVIRON` and `EFFECTIVE_USER`) are not
        /// compared, and stay in the result. `encode` writes nothing for them, so at most they
        /// cause an empty `own` or `others` object, which does not change what is read back.
        pub fn differing(task: &Task<'_>, defaults: &Task<'_>, fields: Fields) -> Fields {
            let mut fields = fields & task.fields;
            let common = (fields & defaults.fields) - NEVER_SAVED;
            $(if common.contains(Fields::$field)
                $(&& task.$($member).+.fast_eq(&defaults.$($member).+))+
            {
                fields -= Fields::$field;
            })*
            fields
        }
    };
}
throng_scan::for_each_field!(members);

/// The first key that would be written for `fields`, to name it in an error.
pub fn first_key(fields: Fields) -> Option<&'static str> {
    let mut wanted = KEYS.iter().filter(|(field, _)| fields.contains(*field));
    wanted.find_map(|(_, keys)| keys.first().copied())
}

/// The fields that every task's line must have.
pub const REQUIRED: Fields = Fields::NAME
    .union(Fields::STATE)
    .union(Fields::PARENT)
    .union(Fields::CREDENTIALS);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_that_are_never_saved_have_no_keys() {
        let without: Fields = Fields::all()
            .iter()
            .filter(|&field| first_key(field).is_none())
            .collect();
        assert_eq!(
            without,
            Fields::ENVIRON
                | Fields::EFFECTIVE_USER
                | Fields::SHMEM
                | Fields::PROPORTIONAL_PARTS
                | Fields::SYSTEM_CALL_ARGUMENT
                | Fields::LATER_ARGUMENTS
        );
    }

    #[test]
    fn the_keys_of_the_first_release_keep_their_order() {
        let released = "\
            ppid comm state ruid euid suid fsuid rgid egid sgid fsgid flags starttime utime \
            stime minflt majflt cminflt cmajflt policy priority nice rtprio processor args \
            threads pgid sid tty_nr tpgid cutime cstime vsz rss shared locked data stack text \
            lib swap pss uss mappings rss_limit nproc_limit startcode endcode startstack esp eip \
            groups exe cgroup label oom_score oom_score_adj cgroupns ipcns mntns netns pidns \
            timens userns utsns loginuid autogroup autogroup_nice nspid nstid sigpnd shdpnd \
            sigblk sigign sigcgt rchar wchar syscr syscw read_bytes write_bytes \
            cancelled_write_bytes wchan kernel_stack syscall switches";
        let keys: Vec<_> = KEYS.iter().flat_map(|(_, keys)| *keys).copied().collect();
        let released: Vec<_> = released.split(' ').collect();
        assert_eq!(keys[..released.len()], released);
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
