//! Every column of `ps`. The keywords, headers, widths and sort orders are those that procps-ng
//! was observed to have: version 4.0.2, or 4.0.6 for the columns that 4.0.2 lacks.

use throng_scan::Fields;

use super::Align::*;
use super::RowKind::*;
use super::sources::*;
use super::{Column, Source, Value};
use crate::view::procps;

/// Every column, as the chosen version of procps has it.
pub fn columns() -> impl Iterator<Item = &'static Column> {
    /// Replaces the `cpu` of [`COLUMNS`].
    static CPU: Column = Column {
        keywords: "cpu",
        header: "CPU",
        width: Some(3),
        align: Right,
        rows: Thread,
        source: &PROCESSOR,
        order: &PROCESSOR,
    };
    let has_cpu = procps::CPU_COLUMN_SHOWS_PROCESSOR.get();
    COLUMNS.iter().map(move |column| {
        if has_cpu && column.keywords == CPU.keywords {
            &CPU
        } else {
            column
        }
    })
}

/// A column's default width: a number of cells, or `pid` for the number of digits in the host's
/// `pid_max`.
macro_rules! width {
    (pid) => {
        None
    };
    ($cells:literal) => {
        Some($cells)
    };
}

pub(super) use width;

/// A column's source: either the name of a static in `sources.rs`, or an inline definition of the
/// form `(FIELD |task| number)`. `FIELD` is one of the flags of `Fields`, and an inline source
/// gives `-` if the scan could not read it for the task.
macro_rules! source {
    ($name:ident) => {
        &$name
    };
    (($field:ident |$task:ident| $number:expr)) => {{
        static SOURCE: Source = Source {
            fields: Fields::$field,
            read: |$task, _| match $task.fields.contains(Fields::$field) {
                true => number($number),
                false => Value::Absent,
            },
        };
        &SOURCE
    }};
}

/// Defines [`COLUMNS`]. Each line gives a column's keywords, header, width and
/// [alignment](super::Align), the [kind of row](super::RowKind) that shows it under `ps -m`, and
/// its source. `by SOURCE` follows if the column sorts by another source.
macro_rules! columns {
    ($($keywords:literal $header:literal $width:tt $align:ident $rows:ident
       $source:tt $(by $order:ident)?;)*) => {
        static COLUMNS: &[Column] = &[$({
            let source = source!($source);
            Column {
                keywords: $keywords,
                header: $header,
                width: width!($width),
                align: $align,
                rows: $rows,
                source,
                order: [$(&$order,)? source][0],
            }
        }),*];
    };
}

columns! {
    // Identity
    "pid"                    "PID"      pid Right   Process PID;
    "tgid"                   "TGID"     pid Right   Process PID;
    "ppid"                   "PPID"     pid Right   Process PARENT;
    "tid"                    "TID"      pid Right   Thread  TID;
    "lwp"                    "LWP"      pid Right   Thread  TID;
    "spid"                   "SPID"     pid Right   Thread  TID;
    "nspid"                  "NSPID"    pid Right   Process INNER_PID;
    "nstid"                  "NSTID"    pid Right   Thread  INNER_TID;
    "pgid"                   "PGID"     pid Right   Process PROCESS_GROUP;
    "pgrp"                   "PGRP"     pid Right   Process PROCESS_GROUP;
    "sid"                    "SID"      pid Right   Process SESSION;
    "sess session"           "SESS"     pid Right   Process SESSION;
    "tpgid"                  "TPGID"    pid Right   Process FOREGROUND;
    "tname longtname tty8"   "TTY"      8   Left    Process TERMINAL;
    "tty tt"                 "TT"       8   Left    Process TERMINAL;
    "tty4"                   "TTY"      4   Left    Process SHORT_TERMINAL by TERMINAL;
    "nlwp"                   "NLWP"     4   Right   Process THREADS;
    "thcount"                "THCNT"    5   Right   Process THREADS;

    // How a task ended. procps has none of these.
    "ended"                  "ENDED"    8   Right   Both    ENDED by ENDED_ORDER;
    "lended"                 "ENDED"    24  Right   Both    ENDED_FULL by ENDED_ORDER;
    "lifetime"               "LIFETIME" 9   Right   Both    LIFETIME;
    "runtime"                "RUNTIME"  8   Right   Both    RUNTIME;
    "exit"                   "EXIT"     4   Right   Both    EXIT by EXIT_ORDER;

    // Command and state
    "args command"           "COMMAND"  27  Elastic Process ARGUMENTS by BARE_ARGUMENTS;
    "cmd"                    "CMD"      27  Elastic Process ARGUMENTS by BARE_ARGUMENTS;
    "comm ucomm"             "COMMAND"  15  Elastic Process NAME by SHORT_NAME;
    "ucmd"                   "CMD"      15  Elastic Process NAME by SHORT_NAME;
    "fname"                  "COMMAND"  8   Left    Process SHORT_NAME;
    "exe"                    "EXE"      27  Elastic Process EXE;
    "environ"                "ENVIRONMENT" 31 Elastic Process ENVIRONMENT by NOTHING;
    "stat"                   "STAT"     4   Left    Thread  STATE_WITH_FLAGS by STATE;
    "s state"                "S"        1   Left    Thread  STATE;
    "f flag flags"           "F"        1   Right   Both    FLAGS by ALL_FLAGS;
    "wchan wname"            "WCHAN"    6   Symbol  Thread  WCHAN;

    // Owners
    "user uname"             "USER"     8   Account Both    EFFECTIVE_USER;
    "uid_hack"               "UID"      8   Account Both    EFFECTIVE_USER;
    "euser"                  "EUSER"    8   Account Both    EFFECTIVE_USER;
    "ruser"                  "RUSER"    8   Account Both    REAL_USER;
    "suser"                  "SUSER"    8   Account Both    SAVED_USER;
    "svuser"                 "SVUSER"   8   Account Both    SAVED_USER;
    "fuser"                  "FUSER"    8   Account Both    FILESYSTEM_USER;
    "fsuser"                 "FSUSER"   8   Account Both    FILESYSTEM_USER;
    "group"                  "GROUP"    8   Account Both    EFFECTIVE_GROUP;
    "egroup"                 "EGROUP"   8   Account Both    EFFECTIVE_GROUP;
    "rgroup"                 "RGROUP"   8   Account Both    REAL_GROUP;
    "sgroup"                 "SGROUP"   8   Account Both    SAVED_GROUP;
    "svgroup"                "SVGROUP"  8   Account Both    SAVED_GROUP;
    "fgroup"                 "FGROUP"   8   Account Both    FILESYSTEM_GROUP;
    "fsgroup"                "FSGROUP"  8   Account Both    FILESYSTEM_GROUP;
    "uid"                    "UID"      5   Right   Both    EFFECTIVE_UID;
    "euid"                   "EUID"     5   Right   Both    EFFECTIVE_UID;
    "ruid"                   "RUID"     5   Right   Both    REAL_UID;
    "suid"                   "SUID"     5   Right   Both    SAVED_UID;
    "svuid"                  "SVUID"    5   Right   Both    SAVED_UID;
    "fuid"                   "FUID"     5   Right   Both    FILESYSTEM_UID;
    "fsuid"                  "FSUID"    5   Right   Both    FILESYSTEM_UID;
    "luid"                   "LUID"     5   Right   Both    LOGIN_UID;
    "gid"                    "GID"      5   Right   Both    EFFECTIVE_GID;
    "egid"                   "EGID"     5   Right   Both    EFFECTIVE_GID;
    "rgid"                   "RGID"     5   Right   Both    REAL_GID;
    "sgid"                   "SGID"     5   Right   Both    SAVED_GID;
    "svgid"                  "SVGID"    5   Right   Both    SAVED_GID;
    "fgid"                   "FGID"     5   Right   Both    FILESYSTEM_GID;
    "fsgid"                  "FSGID"    5   Right   Both    FILESYSTEM_GID;
    "supgid"                 "SUPGID"   20  Elastic Process GROUP_IDS;
    "supgrp"                 "SUPGRP"   40  Elastic Process GROUP_NAMES;
    "pcap"                   "PCAP"     16  Right   Thread  PERMITTED;
    "pcaps"                  "PCAPS"    16  Right   Thread  PERMITTED_NAMES by PERMITTED;
    "label"                  "LABEL"    31  Left    Both    LABEL by NOTHING;
    "context"                "CONTEXT"  31  Left    Both    LABEL by NOTHING;
    "zone"                   "ZONE"     31  Left    Both    LABEL by NOTHING;

    // Time
    "time atime cputime"     "TIME"     8   Right   Both    CPU_TIME by CPU_TICKS;
    "times cputimes"         "TIME"     8   Right   Both    CPU_SECONDS by CPU_TICKS;
    "bsdtime"                "TIME"     6   Right   Both    CPU_MINUTES by CPU_TICKS;
    "%cpu pcpu"              "%CPU"     4   Right   Both    CPU_TENTHS by CPU_SHARE;
    "c util"                 "C"        2   Padded  Both    CPU_PERCENT by CPU_SHARE;
    "cp"                     "CP"       3   Padded  Both    CPU_PER_MILLE by CPU_SHARE;
    "cuu"                    "%CUU"     6   Right   Both    CPU_DECIMAL by CPU_SHARE;
    "cuc"                    "%CUC"     7   Right   Both    CUMULATIVE_CPU_DECIMAL;
    "etime"                  "ELAPSED"  11  Right   Both    AGE by AGE_TICKS;
    "etimes"                 "ELAPSED"  7   Right   Both    AGE_SECONDS by AGE_TICKS;
    "lstart"                 "STARTED"  24  Right   Both    START_FULL by START_TICKS;
    "start"                  "STARTED"  8   Right   Both    START_SECONDS by START_TICKS;
    "bsdstart"               "START"    6   Right   Both    START_MINUTES by START_TICKS;
    "start_time"             "START"    5   Right   Both    START_COARSE by START_TICKS;
    "stime"                  "STIME"    5   Right   Both    START_COARSE by START_TICKS;

    // Scheduling
    "class"                  "CLS"      3   Left    Thread  POLICY_NAME by POLICY_ORDER;
    "cls"                    "CLS"      3   Right   Thread  POLICY_NAME by POLICY_ORDER;
    "policy"                 "POL"      3   Left    Thread  POLICY_NAME by POLICY_ORDER;
    "sched"                  "SCH"      3   Right   Thread  POLICY;
    "ni nice"                "NI"       3   Right   Thread  NICE by RAW_NICE;
    "rtprio"                 "RTPRIO"   6   Right   Thread  REALTIME_PRIORITY by RAW_REALTIME_PRIORITY;
    "priority"               "PRI"      3   Right   Thread  PRIORITY;
    "pri"                    "PRI"      3   Right   Thread  PRIORITY_HIGH_IS_URGENT by PRIORITY;
    "opri intpri"            "PRI"      3   Right   Thread  PRIORITY_FROM_60;
    "pri_api"                "API"      3   Right   Thread  PRIORITY_API by PRIORITY;
    "pri_foo"                "FOO"      3   Right   Thread  PRIORITY_FROM_MINUS_20;
    "pri_bar"                "BAR"      3   Right   Thread  PRIORITY_FROM_1;
    "pri_baz"                "BAZ"      3   Right   Thread  PRIORITY_FROM_100;
    "psr"                    "PSR"      3   Right   Thread  PROCESSOR;
    "cpuid"                  "CPUID"    5   Right   Thread  PROCESSOR;
    "lastcpu"                "C"        3   Right   Thread  PROCESSOR;
    "sgi_p"                  "P"        1   Right   Thread  PROCESSOR_IF_RUNNING by STATE;
    "nvcsw"                  "VCSW"     5   Right   Thread  (CONTEXT_SWITCHES |t| t.context_switches.voluntary);
    "nivcsw"                 "IVCSW"    5   Right   Thread  (CONTEXT_SWITCHES |t| t.context_switches.involuntary);
    "run_delay"              "RUNDELAY" 12  Right   Thread  (RUN_DELAY |t| t.run_delay_ns);
    "numa"                   "NUMA"     4   Right   Both    NUMA_NODE;
    "ag_id"                  "AGID"     5   Right   Both    AUTOGROUP;
    "ag_nice"                "AGNI"     4   Right   Both    AUTOGROUP_NICE;

    // Memory
    "vsz vsize"              "VSZ"      6   Right   Process VIRTUAL_KIB;
    "sz"                     "SZ"       5   Right   Process VIRTUAL_PAGES;
    "m_size"                 "SIZE"     5   Right   Process VIRTUAL_BYTES;
    "rss rssize"             "RSS"      5   Right   Process RESIDENT;
    "rsz"                    "RSZ"      5   Right   Process RESIDENT;
    "sgi_rss"                "RSS"      4   Left    Process RESIDENT;
    "%mem pmem"              "%MEM"     4   Padded  Process RESIDENT_TENTHS by RESIDENT;
    "pss"                    "PSS"      5   Right   Process PROPORTIONAL;
    "uss"                    "USS"      5   Right   Process UNIQUE;
    "htprv"                  "HTPRV"    5   Right   Process PRIVATE_HUGETLB;
    "htshr"                  "HTSHR"    5   Right   Process SHARED_HUGETLB by PRIVATE_HUGETLB;
    "size"                   "SIZE"     5   Right   Process DATA_AND_STACK by VIRTUAL_KIB;
    "lim"                    "LIM"      5   Padded  Both    RESIDENT_LIMIT;
    "trs"                    "TRS"      4   Right   Process CODE by VIRTUAL_KIB;
    "m_trs"                  "TRS"      5   Right   Process CODE by VIRTUAL_KIB;
    "trss"                   "TRSS"     4   Right   Process CODE by VIRTUAL_KIB;
    "tsiz"                   "TSIZ"     4   Right   Process CODE by VIRTUAL_KIB;
    "drs m_drs"              "DRS"      5   Right   Process DATA_SIZE by VIRTUAL_KIB;
    "dsiz"                   "DSIZ"     4   Right   Process DATA_SIZE by VIRTUAL_KIB;
    "stackp start_stack"     "STACKP"   16  Right   Process STACK_START;
    "esp"                    "ESP"      16  Right   Thread  STACK_POINTER;
    "eip"                    "EIP"      16  Right   Thread  INSTRUCTION_POINTER;
    "minflt"                 "MINFLT"   6   Right   Both    MINOR_FAULTS by OWN_MINOR_FAULTS;
    "min_flt"                "MINFL"    6   Right   Both    MINOR_FAULTS by OWN_MINOR_FAULTS;
    "majflt"                 "MAJFLT"   6   Right   Both    MAJOR_FAULTS by OWN_MAJOR_FAULTS;
    "maj_flt"                "MAJFL"    6   Right   Both    MAJOR_FAULTS by OWN_MAJOR_FAULTS;
    "pagein"                 "PAGEIN"   6   Right   Both    MAJOR_FAULTS by OWN_MAJOR_FAULTS;
    "oom"                    "OOM"      4   Right   Thread  OOM_SCORE;
    "oomadj"                 "OOMADJ"   5   Right   Thread  OOM_ADJUST;

    // Signals
    "pending sig"            "PENDING"  9   Signals Both    PENDING;
    "sig_pend"               "SIGNAL"   9   Signals Both    PENDING;
    "tsig"                   "PENDING"  9   Signals Both    THREAD_PENDING;
    "blocked sig_block sigmask"     "BLOCKED" 9 Signals Thread BLOCKED;
    "ignored sig_ignore sigignore"  "IGNORED" 9 Signals Thread IGNORED;
    "caught sigcatch"        "CAUGHT"   9   Signals Thread  CAUGHT;
    "sig_catch"              "CATCHED"  9   Signals Thread  CAUGHT;

    // Input and output
    "fds"                    "FDS"      3   Right   Process DESCRIPTORS;
    "rchars"                 "RCHARS"   5   Right   Thread  READ_CHARS;
    "wchars"                 "WCHARS"   5   Right   Thread  WRITTEN_CHARS;
    "rops"                   "ROPS"     5   Right   Thread  READ_CALLS;
    "wops"                   "WOPS"     5   Right   Thread  WRITE_CALLS;
    "rbytes"                 "RBYTES"   5   Right   Thread  READ_BYTES;
    "wbytes"                 "WBYTES"   5   Right   Thread  WRITTEN_BYTES;
    "wcbytes"                "WCBYTES"  5   Right   Thread  CANCELLED_BYTES;

    // Containers
    "cgroup"                 "CGROUP"   27  Elastic Process CGROUPS;
    "cgname"                 "CGNAME"   27  Elastic Process NAMED_CGROUPS;
    "lxc"                    "LXC"      8   Left    Both    LXC;
    "docker"                 "DOCKER"   12  Left    Both    DOCKER;
    "container"              "CONTAINER" 12 Left    Both    CONTAINER;
    "pod"                    "POD"      36  Left    Both    POD;
    "cgroupns"               "CGROUPNS" 10  Right   Both    CGROUP_NAMESPACE;
    "ipcns"                  "IPCNS"    10  Right   Both    IPC_NAMESPACE;
    "mntns"                  "MNTNS"    10  Right   Both    MOUNT_NAMESPACE;
    "netns"                  "NETNS"    10  Right   Both    NETWORK_NAMESPACE;
    "pidns"                  "PIDNS"    10  Right   Both    PID_NAMESPACE;
    "timens"                 "TIMENS"   10  Right   Both    TIME_NAMESPACE;
    "userns"                 "USERNS"   10  Right   Both    USER_NAMESPACE;
    "utsns"                  "UTSNS"    10  Right   Both    UTS_NAMESPACE;

    // systemd
    "unit"                   "UNIT"     31  Left    Both    UNIT;
    "uunit"                  "UUNIT"    31  Left    Both    USER_UNIT;
    "slice"                  "SLICE"    31  Left    Both    SLICE;
    "machine"                "MACHINE"  31  Left    Both    MACHINE;
    "seat"                   "SEAT"     11  Left    Both    SEAT;
    "lsession"               "SESSION"  11  Left    Both    LOGIN_SESSION;
    "ouid"                   "OWNER"    5   Left    Both    OWNER by OWNER_TEXT;

    // These print `-`: procps fills them with sample text, to test its own layout.
    "_left"                  "LLLLLLLL" 8   Left    Both    NOTHING;
    "_left2"                 "L2L2L2L2" 8   Left    Both    NOTHING;
    "_right"                 "RRRRRRRRRRR" 11 Right Both    NOTHING;
    "_right2"                "R2R2R2R2R2R" 11 Right Both    NOTHING;
    "_unlimited"             "U"        16  Elastic Both    NOTHING;
    "_unlimited2"            "U2"       16  Elastic Both    NOTHING;

    // These print `-`, but can be sorted by.
    "utime"                  "UTIME"    6   Right   Both    NOTHING by USER_TICKS;
    "cutime"                 "-"        1   Right   Both    NOTHING by CHILD_USER_TICKS;
    "cmin_flt"               "-"        1   Right   Both    NOTHING by CUMULATIVE_MINOR_FAULTS;
    "cmaj_flt"               "-"        1   Right   Both    NOTHING by CUMULATIVE_MAJOR_FAULTS;
    "resident m_resident"    "RES"      5   Right   Both    NOTHING by RESIDENT;
    "share"                  "-"        1   Right   Both    NOTHING by SHARED;
    "m_share"                "SHRD"     5   Right   Both    NOTHING by SHARED;

    // Keywords from other Unixes, which print `-` here as in procps. Scripts use them, and so do
    // predefined formats such as `ps -l`.
    "acflag acflg"           "ACFLG"    5   Right   Both    NOTHING;
    "addr"                   "ADDR"     4   Right   Both    NOTHING;
    "addr_1"                 "ADDR"     1   Left    Both    NOTHING;
    "alarm"                  "ALARM"    5   Right   Both    NOTHING;
    "argc"                   "ARGC"     4   Right   Both    NOTHING;
    "bnd"                    "BND"      1   Right   Both    NOTHING;
    "cnswap"                 "-"        1   Right   Both    NOTHING;
    "cpu"                    "CPU"      3   Right   Both    NOTHING;
    "ctid"                   "CTID"     5   Right   Both    NOTHING;
    "cursig"                 "CURSIG"   6   Right   Both    NOTHING;
    "cwd"                    "CWD"      3   Left    Both    NOTHING;
    "emul"                   "EMUL"     13  Left    Both    NOTHING;
    "end_code"               "E_CODE"   16  Right   Both    NOTHING;
    "inblk inblock"          "INBLK"    5   Right   Both    NOTHING;
    "jid"                    "JID"      1   Right   Both    NOTHING;
    "jobc"                   "JOBC"     4   Right   Both    NOTHING;
    "ktrace"                 "KTRACE"   8   Right   Both    NOTHING;
    "ktracep"                "KTRACEP"  8   Right   Both    NOTHING;
    "login logname"          "LOGNAME"  8   Left    Both    NOTHING;
    "luser"                  "LUSER"    8   Account Both    NOTHING;
    "m_dt"                   "DT"       4   Right   Both    NOTHING;
    "m_lrs"                  "LRS"      5   Right   Both    NOTHING;
    "m_swap"                 "SWAP"     5   Right   Both    NOTHING;
    "msgrcv"                 "MSGRCV"   6   Right   Both    NOTHING;
    "msgsnd"                 "MSGSND"   6   Right   Both    NOTHING;
    "mwchan"                 "MWCHAN"   6   Symbol  Both    NOTHING;
    "nsignals nsigs"         "NSIGS"    5   Right   Both    NOTHING;
    "nswap"                  "NSWAP"    5   Right   Both    NOTHING;
    "nwchan"                 "WCHAN"    6   Right   Both    NOTHING;
    "osz"                    "SZ"       2   Right   Both    NOTHING;
    "oublk oublock"          "OUBLK"    5   Right   Both    NOTHING;
    "p_ru"                   "P_RU"     6   Right   Both    NOTHING;
    "paddr"                  "PADDR"    6   Right   Both    NOTHING;
    "poip"                   "-"        1   Right   Both    NOTHING;
    "prmgrp"                 "PRMGRP"   12  Right   Both    NOTHING;
    "prmid"                  "PRMID"    12  Right   Both    NOTHING;
    "project"                "PROJECT"  12  Left    Both    NOTHING;
    "projid"                 "PROJID"   5   Right   Both    NOTHING;
    "pset"                   "PSET"     4   Right   Both    NOTHING;
    "psxpri"                 "PPR"      3   Right   Both    NOTHING;
    "re"                     "RE"       3   Right   Both    NOTHING;
    "rlink"                  "RLINK"    8   Right   Both    NOTHING;
    "scnt"                   "SCNT"     4   Right   Both    NOTHING;
    "scount"                 "SC"       4   Right   Both    NOTHING;
    "sl"                     "SL"       3   Right   Both    NOTHING;
    "start_code"             "S_CODE"   16  Right   Both    NOTHING;
    "status"                 "STATUS"   6   Right   Both    NOTHING;
    "systime"                "SYSTEM"   6   Right   Both    NOTHING;
    "taskid"                 "TASKID"   pid Right   Both    NOTHING;
    "tdev"                   "TDEV"     4   Right   Both    NOTHING;
    "timeout tmout"          "TMOUT"    5   Right   Both    NOTHING;
    "tsess tsession"         "TSESS"    pid Right   Both    NOTHING;
    "tsid"                   "TSID"     pid Right   Both    NOTHING;
    "u_procp"                "UPROCP"   6   Right   Both    NOTHING;
    "umask"                  "UMASK"    5   Right   Both    NOTHING;
    "upr usrpri"             "UPR"      3   Right   Both    NOTHING;
    "uprocp"                 "UPROCP"   8   Right   Both    NOTHING;
    "usertime"               "USER"     4   Right   Both    NOTHING;
    "vm_data"                "DATA"     5   Right   Both    NOTHING;
    "vm_exe"                 "EXE"      5   Right   Both    NOTHING;
    "vm_lib"                 "LIB"      5   Right   Both    NOTHING;
    "vm_lock"                "LCK"      3   Right   Both    NOTHING;
    "vm_stack"               "STACK"    5   Right   Both    NOTHING;
    "xstat"                  "XSTAT"    5   Right   Both    NOTHING;
    "zoneid"                 "ZONEID"   31  Right   Both    NOTHING;
}
