//! The columns of the table of fields in `task.rs`, and the macro that expands the table.
//!
//! The other throng crates take what they know about a field from here: the `Fields` constants
//! below, and [`for_each_field!`](crate::for_each_field). The comment at the top of `task.rs`
//! defines *scan* and *snapshot file*. This module is not part of the stable API.

use crate::Fields;
use crate::task::ROWS;

/// The `threads` column: whether a thread has its own value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// Each thread has its own value. If that was not read, it is unknown: the process's value is
    /// not used in its place.
    Own,
    /// A thread almost always has the same value as its process. (This is not about inheritance at
    /// `fork`.) A snapshot file stores it once for the process, and again only for a thread that
    /// differs.
    Inherit,
    /// As `Inherit`, and the value belongs to the `mm_struct`. A scan reads it once for each
    /// process. It is zero or empty for kernel threads and zombies.
    AddressSpace,
}

/// The `idle` column: whether a scan may copy the value from the previous scan, if no thread of the
/// task's process has run since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    /// It may be copied. While a thread sleeps and its process does not run, the value cannot
    /// change, or only by a rare action of another process, such as `renice`.
    Stable,
    /// Every scan reads it. This is required if the value can change while the process does not
    /// run, as the resident size does under reclaim. It is also the safe choice for any field that
    /// need not be copied, such as `SYSTEM_CALL`.
    Volatile,
}

/// The `saved` column: for which tasks `throng snapshot` reads the field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// For every process and thread. The field should be cheap to read: BPF can supply each of
    /// these, and all but `MAPPINGS` are also in `stat` or `status`.
    Always,
    /// For every process, for every thread in state D, and for the first living thread of a zombie
    /// leader. For the other threads only with `throng snapshot --full`, with BPF, or if the scan
    /// finds at most 1,000 threads.
    Detail,
    /// By a rule for this field alone, in `cli/src/commands/snapshot/capture.rs`. The rule tests an
    /// option such as `--no-args`, the task's state, or whether the task is a process.
    Conditional,
    /// For no task. The field's values have no keys in snapshot files.
    Never,
}

/// A task's lock that a read of one of its files in `/proc` may wait for, without a time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// The read does not wait.
    None,
    /// `exec_update_lock`, which the task holds during `execve`.
    Exec,
    /// `mmap_lock`, which guards the task's address space.
    Mmap,
}

/// Defines [`File`] from lines of the form `Variant: "path", Lock;`.
macro_rules! files {
    ($($file:ident: $name:literal, $lock:ident;)*) => {
        /// The `files` column: an entry of `/proc/PID` that supplies fields.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum File {
            $(#[doc = concat!("`", $name, "`")] $file,)*
        }

        impl File {
            /// Every file, in the order in which a scan reads them.
            pub const ALL: &[Self] = &[$(Self::$file),*];

            /// Its path within the task's directory.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$file => $name,)* }
            }

            /// The lock that reading it may wait for.
            pub const fn lock(self) -> Lock {
                match self { $(Self::$file => Lock::$lock,)* }
            }

            /// The fields that it supplies.
            #[inline]
            pub const fn fields(self) -> Fields {
                match self { $(Self::$file => const { supplied_by(Self::$file) },)* }
            }
        }
    };
}

files! {
    Status: "status", None;
    Stat: "stat", Exec;
    Statm: "statm", None;
    Comm: "comm", None;
    Cgroup: "cgroup", None;
    Wchan: "wchan", Exec;
    AttrCurrent: "attr/current", None;
    Loginuid: "loginuid", None;
    Autogroup: "autogroup", None;
    Schedstat: "schedstat", None;
    Fd: "fd", None;
    Io: "io", Exec;
    Limits: "limits", None;
    Syscall: "syscall", Exec;
    Stack: "stack", Exec;
    Cmdline: "cmdline", Mmap;
    Environ: "environ", Mmap;
    SmapsRollup: "smaps_rollup", Mmap;
    OomScore: "oom_score", None;
    Exe: "exe", None;
    Ns: "ns", None;
    Maps: "maps", Mmap;
}

/// One row of the table of fields, without its members and values.
pub(crate) struct Row {
    pub field: Fields,
    pub files: &'static [File],
    pub threads: Threads,
    pub idle: Idle,
    pub saved: Saved,
}

/// The fields whose rows meet a condition. It is a macro because a constant cannot call a closure.
macro_rules! select {
    (|$row:ident| $condition:expr) => {{
        let (mut fields, mut rest) = (Fields::empty(), ROWS);
        while let [$row, others @ ..] = rest {
            if $condition {
                fields = fields.union($row.field);
            }
            rest = others;
        }
        fields
    }};
}

/// The fields marked `Threads::Inherit` or `Threads::AddressSpace`: those in which a thread has its
/// process's value, unless another is recorded for it.
pub const INHERITED: Fields = select!(|row| !matches!(row.threads, Threads::Own));
/// The fields marked [`Threads::AddressSpace`].
pub const ADDRESS_SPACE: Fields = select!(|row| matches!(row.threads, Threads::AddressSpace));
/// The fields marked [`Idle::Stable`].
pub const STABLE_WHILE_IDLE: Fields = select!(|row| matches!(row.idle, Idle::Stable));
/// The fields marked [`Saved::Always`].
pub const SAVED_ALWAYS: Fields = select!(|row| matches!(row.saved, Saved::Always));
/// The fields marked [`Saved::Detail`].
pub const SAVED_AS_DETAIL: Fields = select!(|row| matches!(row.saved, Saved::Detail));
/// The fields marked [`Saved::Never`].
pub const NEVER_SAVED: Fields = select!(|row| matches!(row.saved, Saved::Never));
/// The fields that some file supplies without waiting for a lock.
pub const NEVER_BLOCKS: Fields = supplied_under(Lock::None);
/// The fields whose files wait for `mmap_lock`.
pub const TAKES_MMAP_LOCK: Fields = supplied_under(Lock::Mmap);

const _: () = assert!(
    Fields::all().bits().count_ones() as usize == ROWS.len(),
    "two fields have the same bit"
);

/// The fields whose `files` column includes `wanted`.
const fn supplied_by(wanted: File) -> Fields {
    select!(|row| {
        let (mut is_listed, mut files) = (false, row.files);
        while let [file, others @ ..] = files {
            is_listed |= *file as u8 == wanted as u8;
            files = others;
        }
        is_listed
    })
}

/// The fields of all the files that wait for exactly this lock.
const fn supplied_under(lock: Lock) -> Fields {
    let (mut fields, mut files) = (Fields::empty(), File::ALL);
    while let [file, others @ ..] = files {
        if file.lock() as u8 == lock as u8 {
            fields = fields.union(file.fields());
        }
        files = others;
    }
    fields
}

/// Expands the table into `Fields`, `Task`, `ROWS` and `for_each_field!`.
///
/// The first argument is a literal `$`, which a macro needs in order to define another macro.
macro_rules! field_table {
    (
        $dollar:tt
        $(#[$task_doc:meta])*
        pub struct Task<$lifetime:lifetime> {
            $($(#[$fixed_doc:meta])* pub $fixed:ident: $fixed_type:ty,)*
        }
        $(
            $(#[doc = $doc:literal])+
            $field:ident {
                bit: $bit:literal,
                files: [$($file:ident),+],
                threads: $threads:ident,
                idle: $idle:ident,
                saved: $saved:ident,
                $($(#[$member_doc:meta])+ pub $member:ident: $type:ty,)*
                values: [$($($path:ident).+ $(=> $key:literal as $codec:ident)?),+ $(,)?],
            }
        )*
    ) => {
        bitflags::bitflags! {
            /// A set of fields. A field is a group of [`Task`] members that are read together.
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct Fields: u64 {
                $(
                    $(#[doc = $doc])+
                    ///
                    $(#[doc = concat!("- `", stringify!($($path).+), "`")])+
                    const $field = 1 << $bit;
                )*
            }
        }

        $(#[$task_doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Task<$lifetime> {
            $($(#[$fixed_doc])* pub $fixed: $fixed_type,)*
            $($(
                $(#[$member_doc])+
                #[doc = concat!("See [`Fields::", stringify!($field), "`].")]
                pub $member: $type,
            )*)*
        }

        pub(crate) const ROWS: &[$crate::table::Row] = &[$(
            $crate::table::Row {
                field: Fields::$field,
                files: &[$($crate::table::File::$file),+],
                threads: $crate::table::Threads::$threads,
                idle: $crate::table::Idle::$idle,
                saved: $crate::table::Saved::$saved,
            },
        )*];

        /// Calls the named macro once. Its input has an entry like these for each field, with the
        /// field's `values` column, in the order of the table:
        ///
        /// ```text
        /// CPU_TIME: cpu.user => "utime" as Number, cpu.system => "stime" as Number;
        /// ENVIRON: environ;
        /// ```
        #[doc(hidden)]
        #[macro_export]
        macro_rules! for_each_field {
            ($dollar callback:ident) => {
                $dollar callback! {
                    $($field: $($($path).+ $(=> $key as $codec)?),+;)*
                }
            };
        }
    };
}
pub(crate) use field_table;
