//! The columns of procps's `top`, under the names that `top -O` lists. throng's `top` also takes
//! every keyword of `ps`.

use super::table::width;
use super::{Align, Column, RowKind, sources, top_only};

/// How procps writes a column's value, where the kind of value does not settle that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    Plain,
    /// A number that is scaled to fit, as in `12k`. A `toprc` can hide it if it is 0.
    Count,
    /// A number that is 0 if the task has none. A `toprc` can hide it if it is 0.
    Optional,
    /// A number that is -1 if the task has none.
    Identifier,
    /// Hexadecimal digits with a dot for each 0, aligned as text.
    Flags,
    /// A time, to the second at best.
    Seconds,
    /// A time, to the minute at best.
    Minutes,
}

/// Defines a static [`Column`] for each line, and [`ALL`]. A line gives the static's name, and the
/// column's header (which is also its keyword), width, alignment and source. `by SOURCE` follows if
/// the column sorts by another source, and `as NOTATION` if its [`Notation`] is not `Plain`.
///
/// The `Elastic` columns share what is left of the line, and their width is a minimum. A column
/// that `top --fields` adds is sized to its values instead, and is always `Plain`.
macro_rules! columns {
    ($($name:ident $header:literal $width:tt $align:ident $source:ident $(by $order:ident)? $(as $notation:ident)?;)*) => {
        $(pub static $name: Column = Column {
            keywords: $header,
            header: $header,
            width: width!($width),
            align: Align::$align,
            rows: RowKind::Both,
            source: &sources::$source,
            order: [$(&sources::$order,)? &sources::$source][0],
        };)*

        /// Every column, in the order of `top -O`. A `toprc` names a column by its index here.
        pub static ALL: &[&Column] = &[$(&$name),*];

        /// The notation of each column of [`ALL`].
        static NOTATIONS: &[Notation] = &[$([$(Notation::$notation,)? Notation::Plain][0]),*];
    };
}

columns! {
    PID        "PID"      pid Right   TID;
    PPID       "PPID"     pid Right   PARENT;
    UID        "UID"      5   Right   EFFECTIVE_UID;
    USER       "USER"     8   Account EFFECTIVE_USER;
    RUID       "RUID"     5   Right   REAL_UID;
    RUSER      "RUSER"    8   Account REAL_USER;
    SUID       "SUID"     5   Right   SAVED_UID;
    SUSER      "SUSER"    8   Account SAVED_USER;
    GID        "GID"      5   Right   EFFECTIVE_GID;
    GROUP      "GROUP"    8   Account EFFECTIVE_GROUP;
    PGRP       "PGRP"     pid Right   PROCESS_GROUP;
    TTY        "TTY"      8   Left    TERMINAL;
    TPGID      "TPGID"    pid Right   FOREGROUND;
    SID        "SID"      pid Right   SESSION;
    PRIORITY   "PR"       3   Right   TOP_PRIORITY by PRIORITY;
    NICE       "NI"       3   Right   RAW_NICE as Optional;
    THREADS    "nTH"      3   Right   THREADS;
    P          "P"        1   Right   PROCESSOR;
    CPU        "%CPU"     5   Right   TOP_CPU;
    TIME       "TIME"     6   Right   TOP_TIME;
    TIME_PLUS  "TIME+"    9   Right   TOP_TIME;
    MEMORY     "%MEM"     5   Right   TOP_MEMORY by TOP_MEMORY_ORDER;
    VIRTUAL    "VIRT"     7   Right   TOP_VIRTUAL by VIRTUAL_KIB;
    SWAP       "SWAP"     6   Right   TOP_SWAPPED by SWAPPED;
    RESIDENT   "RES"      6   Right   TOP_RESIDENT by RESIDENT;
    CODE       "CODE"     6   Right   TOP_CODE;
    DATA       "DATA"     7   Right   TOP_DATA by DATA_AND_STACK;
    SHARED     "SHR"      6   Right   TOP_SHARED by SHARED;
    NMAJ       "nMaj"     4   Right   OWN_MAJOR_FAULTS as Count;
    NMIN       "nMin"     4   Right   OWN_MINOR_FAULTS as Count;
    NDRT       "nDRT"     4   Right   TOP_DIRTY_PAGES as Count;
    STATE      "S"        1   Right   STATE;
    COMMAND    "COMMAND"  7   Elastic TOP_COMMAND;
    WCHAN      "WCHAN"    10  Left    WCHAN;
    FLAGS      "Flags"    8   Right   TOP_FLAGS by ALL_FLAGS as Flags;
    CGROUPS    "CGROUPS"  7   Elastic CGROUPS;
    SUPGIDS    "SUPGIDS"  7   Elastic GROUP_IDS;
    SUPGRPS    "SUPGRPS"  7   Elastic GROUP_NAMES;
    TGID       "TGID"     pid Right   PID;
    OOMA       "OOMa"     5   Right   OOM_ADJUST as Optional;
    OOMS       "OOMs"     4   Right   OOM_SCORE as Optional;
    ENVIRON    "ENVIRON"  7   Elastic ENVIRONMENT;
    VMJ        "vMj"      3   Right   TOP_NEW_MAJOR_FAULTS as Count;
    VMN        "vMn"      3   Right   TOP_NEW_MINOR_FAULTS as Count;
    USED       "USED"     6   Right   TOP_USED;
    NSIPC      "nsIPC"    10  Right   IPC_NAMESPACE as Optional;
    NSMNT      "nsMNT"    10  Right   MOUNT_NAMESPACE as Optional;
    NSNET      "nsNET"    10  Right   NETWORK_NAMESPACE as Optional;
    NSPID      "nsPID"    10  Right   PID_NAMESPACE as Optional;
    NSUSER     "nsUSER"   10  Right   USER_NAMESPACE as Optional;
    NSUTS      "nsUTS"    10  Right   UTS_NAMESPACE as Optional;
    LXC        "LXC"      8   Left    LXC;
    RSAN       "RSan"     6   Right   TOP_RESIDENT_ANON;
    RSFD       "RSfd"     6   Right   TOP_RESIDENT_FILE;
    RSLK       "RSlk"     6   Right   TOP_LOCKED;
    RSSH       "RSsh"     6   Right   TOP_RESIDENT_SHMEM;
    CGNAME     "CGNAME"   6   Elastic NAMED_CGROUPS;
    NU         "NU"       2   Right   NUMA_NODE as Identifier;
    LOGID      "LOGID"    5   Right   LOGIN_UID as Identifier;
    EXE        "EXE"      3   Elastic EXE;
    RSS        "RSS"      6   Right   TOP_RESIDENT by RESIDENT;
    PSS        "PSS"      6   Right   TOP_PROPORTIONAL by PROPORTIONAL;
    PSAN       "PSan"     6   Right   TOP_PROPORTIONAL_ANON;
    PSFD       "PSfd"     6   Right   TOP_PROPORTIONAL_FILE;
    PSSH       "PSsh"     6   Right   TOP_PROPORTIONAL_SHMEM;
    USS        "USS"      6   Right   TOP_UNIQUE by UNIQUE;
    IOR        "ioR"      6   Right   READ_BYTES as Count;
    IOROP      "ioRop"    5   Right   READ_CALLS as Count;
    IOW        "ioW"      6   Right   WRITTEN_BYTES as Count;
    IOWOP      "ioWop"    5   Right   WRITE_CALLS as Count;
    AGID       "AGID"     5   Right   AUTOGROUP as Identifier;
    AGNI       "AGNI"     4   Right   AUTOGROUP_NICE as Optional;
    STARTED    "STARTED"  7   Right   TOP_STARTED by START_TICKS as Seconds;
    ELAPSED    "ELAPSED"  7   Right   TOP_ELAPSED by AGE_TICKS as Minutes;
    CUU        "%CUU"     6   Right   CPU_SHARE;
    CUC        "%CUC"     7   Right   TOP_CUMULATIVE_CPU;
    NSCGROUP   "nsCGROUP" 10  Right   CGROUP_NAMESPACE as Optional;
    NSTIME     "nsTIME"   10  Right   TIME_NAMESPACE as Optional;
    CLS        "CLS"      3   Left    POLICY_NAME by POLICY;
    DOCKER     "Docker"   8   Left    DOCKER;
    NFD        "nFD"      3   Right   DESCRIPTORS as Count;
}

/// The columns that procps's `X` key widens.
pub static WIDENED: &[&Column] = &[
    &UID, &USER, &RUID, &RUSER, &SUID, &SUSER, &GID, &GROUP, &TTY, &WCHAN, &LXC, &DOCKER, &NSIPC,
    &NSMNT, &NSNET, &NSPID, &NSUSER, &NSUTS, &NSCGROUP, &NSTIME,
];

/// How procps writes the values of a column.
pub fn notation(column: &Column) -> Notation {
    let index = ALL.iter().position(|&other| other == column);
    index.map_or(Notation::Plain, |index| NOTATIONS[index])
}

/// The column with this name, in upper or lower case, or else the one with this keyword of `ps`.
pub fn find(name: &str) -> Option<&'static Column> {
    let is_it = |own: &str| own.eq_ignore_ascii_case(name);
    (ALL.iter().copied().chain(top_only::all()))
        .find(|column| is_it(column.header) || column.keywords().any(is_it))
        .or_else(|| match Column::find(name.as_bytes())?.1 {
            // In `ps`, the columns `pcpu`, `c`, `cp` and `cuu` are averages over a task's life. In
            // `top` these four all mean %CPU over the last interval.
            column if *column.order == sources::CPU_SHARE => Some(&CPU),
            column => Some(column),
        })
}
