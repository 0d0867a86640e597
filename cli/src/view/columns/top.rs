//! The columns of procps's `top`, under the names that `top -O` lists. throng's `top` also takes
//! every keyword of `ps`.

use super::table::width;
use super::{Align, Column, RowKind, sources};

/// Defines a static [`Column`] for each line, and [`ALL`]. A line gives the static's name, and the
/// column's header (which is also its keyword), width, alignment and source. `by SOURCE` follows if
/// the column sorts by another source. The width applies only to the columns that `top` shows by
/// default, and is a minimum for COMMAND. A column that `top --fields` adds is sized to its values
/// instead.
macro_rules! columns {
    ($($name:ident $header:literal $width:tt $align:ident $source:ident $(by $order:ident)?;)*) => {
        $(pub static $name: Column = Column {
            keywords: $header,
            header: $header,
            width: width!($width),
            align: Align::$align,
            rows: RowKind::Both,
            source: &sources::$source,
            order: [$(&sources::$order,)? &sources::$source][0],
        };)*

        /// Every column, in the order of `top -O`.
        pub static ALL: &[&Column] = &[$(&$name),*];
    };
}

columns! {
    CPU        "%CPU"     5   Right   TOP_CPU;
    TIME       "TIME"     9   Right   TOP_TIME;
    TIME_PLUS  "TIME+"    9   Right   TOP_TIME;
    COMMAND    "COMMAND"  7   Elastic TOP_COMMAND;
    PID        "PID"      pid Right   TID;
    PPID       "PPID"     pid Right   PARENT;
    TGID       "TGID"     pid Right   PID;
    PGRP       "PGRP"     pid Right   PROCESS_GROUP;
    SID        "SID"      pid Right   SESSION;
    TTY        "TTY"      8   Left    TERMINAL;
    TPGID      "TPGID"    pid Right   FOREGROUND;
    UID        "UID"      5   Right   EFFECTIVE_UID;
    USER       "USER"     8   Account EFFECTIVE_USER;
    RUID       "RUID"     5   Right   REAL_UID;
    RUSER      "RUSER"    8   Account REAL_USER;
    SUID       "SUID"     5   Right   SAVED_UID;
    SUSER      "SUSER"    8   Account SAVED_USER;
    GID        "GID"      5   Right   EFFECTIVE_GID;
    GROUP      "GROUP"    8   Account EFFECTIVE_GROUP;
    SUPGIDS    "SUPGIDS"  7   Left    GROUP_IDS;
    SUPGRPS    "SUPGRPS"  7   Left    GROUP_NAMES;
    LOGID      "LOGID"    5   Right   LOGIN_UID;
    STATE      "S"        1   Right   STATE;
    PRIORITY   "PR"       3   Right   TOP_PRIORITY by PRIORITY;
    NICE       "NI"       3   Right   RAW_NICE;
    THREADS    "nTH"      5   Right   THREADS;
    P          "P"        2   Right   PROCESSOR;
    NU         "NU"       2   Right   NUMA_NODE;
    AGID       "AGID"     5   Right   AUTOGROUP;
    AGNI       "AGNI"     4   Right   AUTOGROUP_NICE;
    STARTED    "STARTED"  8   Right   TOP_STARTED by START_TICKS;
    ELAPSED    "ELAPSED"  7   Right   TOP_ELAPSED by AGE_TICKS;
    CUU        "%CUU"     6   Right   CPU_SHARE;
    CUC        "%CUC"     7   Right   CUMULATIVE_CPU_DECIMAL;
    MEMORY     "%MEM"     5   Right   TOP_MEMORY by TOP_MEMORY_ORDER;
    VIRTUAL    "VIRT"     7   Right   TOP_VIRTUAL by VIRTUAL_KIB;
    RESIDENT   "RES"      6   Right   TOP_RESIDENT by RESIDENT;
    RSS        "RSS"      6   Right   TOP_RESIDENT by RESIDENT;
    SHARED     "SHR"      6   Right   TOP_SHARED by SHARED;
    SWAP       "SWAP"     6   Right   TOP_SWAPPED by SWAPPED;
    CODE       "CODE"     6   Right   TOP_CODE by CODE;
    DATA       "DATA"     7   Right   TOP_DATA by DATA_AND_STACK;
    PSS        "PSS"      6   Right   TOP_PROPORTIONAL by PROPORTIONAL;
    USS        "USS"      6   Right   TOP_UNIQUE by UNIQUE;
    NMAJ       "nMaj"     4   Right   OWN_MAJOR_FAULTS;
    NMIN       "nMin"     4   Right   OWN_MINOR_FAULTS;
    OOMA       "OOMa"     5   Right   OOM_ADJUST;
    OOMS       "OOMs"     4   Right   OOM_SCORE;
    IOR        "ioR"      4   Right   READ_BYTES;
    IOROP      "ioRop"    5   Right   READ_CALLS;
    IOW        "ioW"      4   Right   WRITTEN_BYTES;
    IOWOP      "ioWop"    5   Right   WRITE_CALLS;
    WCHAN      "WCHAN"    10  Left    WCHAN;
    FLAGS      "Flags"    8   Right   TOP_FLAGS by ALL_FLAGS;
    EXE        "EXE"      3   Left    EXE;
    CGROUPS    "CGROUPS"  7   Left    CGROUPS;
    CGNAME     "CGNAME"   6   Left    NAMED_CGROUPS;
    LXC        "LXC"      8   Left    LXC;
    NSCGROUP   "nsCGROUP" 10  Right   CGROUP_NAMESPACE;
    NSIPC      "nsIPC"    10  Right   IPC_NAMESPACE;
    NSMNT      "nsMNT"    10  Right   MOUNT_NAMESPACE;
    NSNET      "nsNET"    10  Right   NETWORK_NAMESPACE;
    NSPID      "nsPID"    10  Right   PID_NAMESPACE;
    NSTIME     "nsTIME"   10  Right   TIME_NAMESPACE;
    NSUSER     "nsUSER"   10  Right   USER_NAMESPACE;
    NSUTS      "nsUTS"    10  Right   UTS_NAMESPACE;
}

/// The column with this name, in upper or lower case, or else the one with this keyword of `ps`.
pub fn find(name: &str) -> Option<&'static Column> {
    let own = ALL
        .iter()
        .find(|column| column.header.eq_ignore_ascii_case(name));
    own.copied()
        .or_else(|| match Column::find(name.as_bytes())?.1 {
            // In `ps`, the columns `pcpu`, `c`, `cp` and `cuu` are averages over a task's life. In
            // `top` these four all mean %CPU over the last interval.
            column if *column.order == sources::CPU_SHARE => Some(&CPU),
            column => Some(column),
        })
}
