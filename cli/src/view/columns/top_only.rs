//! The columns that throng's `top` adds to those of procps and of `ps`: rates, and what a thread
//! waits on.

use throng_analysis::delta::Counter;
use throng_analysis::wait::Wait;
use throng_scan::Fields;

use super::{Align, Column, RowKind, Source, Value};

/// A column that shows how fast a counter changed since the previous frame. Its source gives no
/// value: `top` takes that from the frame.
pub struct Rate {
    pub column: Column,
    pub counter: Counter,
    pub unit: Unit,
    pub description: &'static str,
}

/// What a rate's counter counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Events,
    Bytes,
    /// The rate is shown as a percentage of the elapsed time.
    Nanoseconds,
    /// An amount of memory in KiB, which can fall.
    KibHeld,
    /// A number of things, which can fall.
    Held,
}

const fn column(
    (keywords, header): (&'static str, &'static str),
    (width, align): (u8, Align),
    source: &'static Source,
) -> Column {
    Column {
        keywords,
        header,
        width: Some(width),
        align,
        rows: RowKind::Both,
        source,
        order: source,
    }
}

/// Defines [`RATES`]. A line gives a column's keywords, header, least width, counter, unit and
/// description.
macro_rules! rates {
    ($($keywords:literal $header:literal $width:literal $counter:ident $unit:ident $description:literal;)*) => {
        pub static RATES: &[Rate] = &[$({
            static SOURCE: Source = Source {
                fields: Counter::$counter.fields(),
                read: |_, _| Value::Absent,
            };
            Rate {
                column: column(($keywords, $header), ($width, Align::Right), &SOURCE),
                counter: Counter::$counter,
                unit: Unit::$unit,
                description: $description,
            }
        }),*];
    };
}

rates! {
    "rbytes/s"           "READ/s"   6 ReadBytes           Bytes       "bytes read from storage, per second";
    "wbytes/s"           "WRITE/s"  7 WrittenBytes        Bytes       "bytes written to storage, per second";
    "rchars/s"           "RCHAR/s"  7 ReadChars           Bytes       "bytes read from any file or pipe, per second";
    "wchars/s"           "WCHAR/s"  7 WrittenChars        Bytes       "bytes written to any file or pipe, per second";
    "majflt/s"           "MAJFL/s"  7 MajorFaults         Events      "page faults that read storage, per second";
    "minflt/s"           "MINFL/s"  7 MinorFaults         Events      "other page faults, per second";
    "nvcsw/s"            "VCSW/s"   6 VoluntarySwitches   Events      "times that it went to sleep, per second";
    "nivcsw/s"           "IVCSW/s"  7 InvoluntarySwitches Events      "times that it was preempted, per second";
    "%delay run_delay/s" "%DELAY"   6 RunDelay            Nanoseconds "share of time spent waiting for a CPU";
    "%usr"               "%USR"     5 UserTime            Nanoseconds "the part of %CPU in user mode";
    "%sys"               "%SYS"     5 SystemTime          Nanoseconds "the part of %CPU in the kernel";
    "rss/s"              "RES/s"    6 Resident            KibHeld     "growth of resident memory, per second";
    "fds/s"              "FDS/s"    5 Descriptors         Held        "growth in open descriptors, per second";
}

/// The rate that this is the source of.
pub fn rate(source: &Source) -> Option<&'static Rate> {
    RATES.iter().find(|rate| rate.column.source == source)
}

/// The name of the task's process. Like a rate, it comes from the frame.
pub static PROCESS: Column = column(("process", "PROCESS"), (7, Align::Left), &PROCESS_SOURCE);
static PROCESS_SOURCE: Source = Source {
    fields: Fields::NAME,
    read: |_, _| Value::Absent,
};

pub static SYSTEM_CALL: Column = column(("syscall", "SYSCALL"), (7, Align::Left), &CALL_SOURCE);
static CALL_SOURCE: Source = Source {
    fields: Fields::STATE
        .union(Fields::FLAGS)
        .union(Fields::SYSTEM_CALL),
    read: |task, context| match Wait::of(task, context.architecture()).system_call {
        Some(call) => (call.name).map_or(Value::Number(call.number.into()), |name| {
            Value::Text(name.as_bytes())
        }),
        None => Value::Absent,
    },
};

pub static FUTEX: Column = column(("futex", "FUTEX"), (5, Align::Right), &FUTEX_SOURCE);
static FUTEX_SOURCE: Source = Source {
    fields: Wait::FIELDS,
    read: |task, context| {
        let futex = Wait::of(task, context.architecture()).futex;
        futex.map_or(Value::Absent, |futex| Value::Pointer(futex.address))
    },
};

/// Every column of this module.
pub fn all() -> impl Iterator<Item = &'static Column> {
    (RATES.iter().map(|rate| &rate.column)).chain([&SYSTEM_CALL, &FUTEX, &PROCESS])
}
