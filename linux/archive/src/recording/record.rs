//! One task's values, and their encoding as changes to other values.
//!
//! A change is the XOR of the two sets of known fields, the set of fields whose values differ, and
//! then all the values of those fields, in the order of the table of fields. A number is written as its
//! difference from the old one, and a text whole. A field that is not known has zeros and empty texts.

use std::hint::black_box;
use std::sync::Arc;

use throng_scan::{Device, Fields, Pid, State, Task, Ticks, Tid};

use super::Invalid;
use super::varint::{self, Input};

/// A text is cut to this length, which is as much of a command line as procps shows.
pub const MAX_TEXT_BYTES: usize = 128 << 10;

/// The fields that follow from others, or that the recorder never reads.
const NOT_RECORDED: Fields = Fields::EFFECTIVE_USER
    .union(Fields::SWITCHES)
    .union(Fields::ENVIRON)
    .union(Fields::PROPORTIONAL)
    .union(Fields::PROPORTIONAL_PARTS)
    .union(Fields::HUGETLB)
    .union(Fields::SHMEM);
pub const RECORDED: Fields = Fields::all().difference(NOT_RECORDED);

/// All that changes when a thread wakes, works, and waits again where it did.
const COUNTERS: Fields = Fields::CPU_TIME
    .union(Fields::CONTEXT_SWITCHES)
    .union(Fields::RUN_DELAY)
    .union(Fields::FAULTS)
    .union(Fields::IO)
    .union(Fields::PROCESSOR);

/// The fields whose value is a text.
const TEXTS: Fields = Fields::NAME
    .union(Fields::CMDLINE)
    .union(Fields::GROUPS)
    .union(Fields::EXE)
    .union(Fields::CGROUP)
    .union(Fields::LABEL)
    .union(Fields::WCHAN)
    .union(Fields::KERNEL_STACK);

type Texts = [Option<Arc<[u8]>>; TEXTS.bits().count_ones() as usize];

/// The index in [`Texts`] of one of [`TEXTS`].
const fn slot(field: Fields) -> usize {
    (TEXTS.bits() & (field.bits() - 1)).count_ones() as usize
}

/// A task that owns its texts. A clone shares them.
#[derive(Clone, Default)]
pub struct Record {
    /// Its texts are empty.
    pub numbers: Task<'static>,
    texts: Texts,
}

/// One value of a field.
trait Value<'a>: Copy + Default + PartialEq {
    fn encode(self, old: Self, out: &mut Vec<u8>);
    fn decode(
        self,
        input: &mut Input<'_>,
        texts: &mut Texts,
        field: Fields,
    ) -> Result<Self, Invalid>;
    /// The value in a record that has these texts.
    fn with(self, _: &'a Texts, _: Fields) -> Self {
        self
    }
    /// As much of it as is recorded.
    fn cut(self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($type:ty: $to_word:expr, $from_word:expr;)*) => {$(
        impl Value<'_> for $type {
            #[inline(always)]
            fn encode(self, old: Self, out: &mut Vec<u8>) {
                let word: fn(Self) -> u64 = $to_word;
                varint::put(out, varint::difference(word(old), word(self)));
            }
            #[inline(always)]
            fn decode(self, input: &mut Input<'_>, _: &mut Texts, _: Fields) -> Result<Self, Invalid> {
                let (word, value): (fn(Self) -> u64, fn(u64) -> Self) = ($to_word, $from_word);
                input.after(word(self)).map(value)
            }
        }
    )*};
}

numbers! {
    u64: |n| n, |n| n;
    u32: |n| n.into(), |n| n as u32;
    i32: |n| n as u64, |n| n as i32;
    Pid: |n| n.0.into(), |n| Pid(n as u32);
    Tid: |n| n.0.into(), |n| Tid(n as u32);
    Ticks: |n| n.0, Ticks;
    Device: |n| n.0.into(), |n| Device(n as u32);
    State: |n| n.0.into(), |n| State(n as u8);
    Option<u64>: |n| n.map_or(0, |n| n.wrapping_add(1)), |n| n.checked_sub(1);
    Option<u32>: |n| n.map_or(0, |n| u64::from(n) + 1), |n| Some(n.checked_sub(1)? as u32);
    Option<Pid>: |n| n.map_or(0, |n| u64::from(n.0) + 1), |n| Some(Pid(n.checked_sub(1)? as u32));
}

impl<'a> Value<'a> for &'a [u8] {
    fn encode(self, _: Self, out: &mut Vec<u8>) {
        varint::put_bytes(out, self);
    }

    fn decode(
        self,
        input: &mut Input<'_>,
        texts: &mut Texts,
        field: Fields,
    ) -> Result<Self, Invalid> {
        let text = input.bytes()?;
        if text.len() > MAX_TEXT_BYTES {
            return Err("a text is too long");
        }
        texts[slot(field)] = (!text.is_empty()).then(|| text.into());
        Ok(self)
    }

    #[inline(always)]
    fn with(self, texts: &'a Texts, field: Fields) -> Self {
        texts[slot(field)].as_deref().unwrap_or_default()
    }

    fn cut(self) -> Self {
        &self[..self.len().min(MAX_TEXT_BYTES)]
    }
}

/// Defines the methods that visit every value.
macro_rules! visit {
    ($($field:ident: $($($member:ident).+ $(=> $key:literal as $codec:ident)?),+;)*) => {
        impl Record {
            /// The task, with its texts.
            #[inline]
            pub fn task(&self) -> Task<'_> {
                let mut task = self.numbers;
                $(if TEXTS.contains(Fields::$field) {
                    $(task.$($member).+ = task.$($member).+.with(&self.texts, Fields::$field);)+
                })*
                if task.fields.contains(Fields::CREDENTIALS) {
                    task.fields |= Fields::EFFECTIVE_USER;
                }
                if task.fields.contains(Fields::CONTEXT_SWITCHES) {
                    let counts = task.context_switches;
                    task.switches = counts.voluntary.wrapping_add(counts.involuntary);
                    task.fields |= Fields::SWITCHES;
                }
                task
            }

            /// Appends the change that gives this record the `fields` of `task`, leaves it those that
            /// it has of `kept`, and takes the others away. Returns whether that changes anything.
            pub fn encode_change(&self, task: &Task<'_>, fields: Fields, kept: Fields, out: &mut Vec<u8>) -> bool {
                let (fields, old) = (fields & task.fields & RECORDED, &self.numbers);
                let kept = (kept & old.fields) - fields;
                let (new, mut differing) = (task, Fields::empty());
                let visited = RECORDED & (fields | (old.fields - kept));
                $(if RECORDED.contains(Fields::$field) && visited.contains(Fields::$field) {
                    let is_known = fields.contains(Fields::$field);
                    $(if old.$($member).+.with(&self.texts, Fields::$field) != known(is_known, new.$($member).+) {
                        differing |= Fields::$field;
                    })+
                })*
                let toggled = old.fields ^ (fields | kept);
                varint::put(out, toggled.bits());
                varint::put(out, differing.bits());
                $(if RECORDED.contains(Fields::$field) && differing.contains(Fields::$field) {
                    let is_known = fields.contains(Fields::$field);
                    $(known(is_known, new.$($member).+).encode(old.$($member).+, out);)+
                })*
                !(toggled | differing).is_empty()
            }

            /// Moves past a change.
            pub fn skip_change(input: &mut Input<'_>) -> Result<(), Invalid> {
                let (_, differing) = (input.number()?, Fields::from_bits_retain(input.number()?));
                $(if RECORDED.contains(Fields::$field) && differing.contains(Fields::$field) {
                    for _ in [$(stringify!($($member).+)),+] {
                        if TEXTS.contains(Fields::$field) { input.bytes()?; } else { input.number()?; }
                    }
                })*
                Ok(())
            }

            /// Applies a change, and returns whether it was of [`COUNTERS`] alone.
            pub fn decode_change(&mut self, input: &mut Input<'_>) -> Result<bool, Invalid> {
                let (toggled, differing) = (fields(input)?, fields(input)?);
                let (task, texts) = (&mut self.numbers, &mut self.texts);
                task.fields ^= toggled;
                $(if RECORDED.contains(Fields::$field) && differing.contains(Fields::$field) {
                    $(task.$($member).+ = task.$($member).+.decode(input, texts, Fields::$field)?;)+
                })*
                Ok(toggled.is_empty() && COUNTERS.contains(differing))
            }
        }
    };
}

throng_scan::for_each_field!(visit);

#[inline(always)]
fn known<'a, T: Value<'a>>(is_known: bool, value: T) -> T {
    if is_known { value.cut() } else { T::default() }
}

#[inline]
fn fields(input: &mut Input<'_>) -> Result<Fields, Invalid> {
    let fields = Fields::from_bits_retain(input.number()?);
    (RECORDED.contains(fields).then_some(fields)).ok_or("a task has an unknown field")
}

impl Record {
    /// The total length of its texts.
    pub fn text_bytes(&self) -> usize {
        self.texts.iter().flatten().map(|text| text.len()).sum()
    }

    /// Loads into the CPU's cache what a usual change touches.
    pub fn prefetch(&self) {
        let it = &self.numbers;
        black_box((
            it.fields,
            it.tid,
            it.state,
            it.cpu,
            it.context_switches,
            it.run_delay_ns,
            it.processor,
            self.text_bytes(),
        ));
    }

    /// Its command line, for a caller who keeps it.
    pub fn cmdline(&self) -> Option<&Arc<[u8]>> {
        self.texts[slot(Fields::CMDLINE)].as_ref()
    }

    /// Whether commands can rely on it as on a task of a snapshot file.
    pub fn is_usable(&self) -> bool {
        let name = self.texts[slot(Fields::NAME)]
            .as_deref()
            .unwrap_or_default();
        self.numbers.fields.contains(crate::members::REQUIRED)
            && self.numbers.state.0.is_ascii_alphabetic()
            && name.len() <= crate::members::MAX_NAME_BYTES
            && !name.contains(&0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    trait Random {
        fn random(rng: &mut fastrand::Rng) -> Self;
    }

    macro_rules! random {
        ($($type:ty: $make:expr;)*) => {$(
            impl Random for $type {
                fn random(rng: &mut fastrand::Rng) -> Self {
                    let make: fn(u64) -> Self = $make;
                    make([0, 1, 300, u64::MAX - 1, rng.u64(..)][rng.usize(..5)])
                }
            }
        )*};
    }

    random! {
        u64: |n| n;
        u32: |n| n as u32;
        i32: |n| n as i32;
        Pid: |n| Pid(n as u32);
        Tid: |n| Tid(n as u32);
        Ticks: Ticks;
        Device: |n| Device(n as u32);
        State: |n| State(n as u8);
        Option<u64>: |n| (n != 1).then_some(n);
        Option<u32>: |n| (n != 1).then_some(n as u32);
        Option<Pid>: |n| (n != 1).then_some(Pid(n as u32));
        &[u8]: |n| &b"any \xff\0 text"[n as usize % 12..];
    }

    macro_rules! random_task {
        ($($field:ident: $($($member:ident).+ $(=> $key:literal as $codec:ident)?),+;)*) => {
            fn random_task(rng: &mut fastrand::Rng) -> Task<'static> {
                let mut task = Task::default();
                task.fields = Fields::from_bits_retain(rng.u64(..) | rng.u64(..)) & RECORDED;
                $(if task.fields.contains(Fields::$field) {
                    $(task.$($member).+ = Random::random(rng);)+
                })*
                task
            }
        };
    }

    throng_scan::for_each_field!(random_task);

    #[test]
    fn a_change_turns_any_task_into_any_other() {
        let (mut rng, mut record) = (fastrand::Rng::with_seed(1), Record::default());
        for _ in 0..500 {
            let (task, mut bytes) = (random_task(&mut rng), Vec::new());
            assert!(record.encode_change(&task, Fields::all(), Fields::empty(), &mut bytes));
            let mut input = Input(&bytes);
            record.decode_change(&mut input).unwrap();
            let mut decoded = record.task();
            (decoded.fields, decoded.switches) = (decoded.fields & RECORDED, 0);
            assert_eq!((decoded, input.0), (task, &[][..]));
            assert!(!record.encode_change(&task, Fields::all(), Fields::empty(), &mut bytes));
        }
    }

    #[test]
    fn the_manual_lists_every_value_in_order() {
        macro_rules! rows {
            ($($field:ident: $($($member:ident).+ $(=> $key:literal as $codec:ident)?),+;)*) => {
                [$((Fields::$field, &[$([$(stringify!($member)),+].last().unwrap()),+][..])),*]
            };
        }
        let page = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/recording-format.md"
        );
        let page = std::fs::read_to_string(page).unwrap();
        let mut lines = page
            .lines()
            .skip_while(|line| !line.starts_with("| Bit"))
            .skip(2);
        for (field, members) in throng_scan::for_each_field!(rows) {
            if RECORDED.contains(field) {
                let start = format!("| {} |", field.bits().trailing_zeros());
                let mut rest = lines.next().and_then(|line| line.strip_prefix(&start));
                for member in members {
                    rest = rest.and_then(|text| Some(text.split_once(&format!("`{member}`"))?.1));
                }
                assert!(rest.is_some(), "{start} {members:?}");
            }
        }
        assert_eq!(lines.next(), Some(""));
    }
}
