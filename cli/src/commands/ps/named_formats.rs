//! The lists of columns that have a name, such as `DefBSD`. `-o` accepts such a name in place of a
//! keyword, and most [standard formats](super::standard) are one of these lists.

use super::format::Item;

/// A format on each line: its name, and then its keywords. The prefix `FB` stands for FreeBSD, `FD`
/// and `RD` for old Debian, `HP` for HP-UX, and `OL` for old Linux. Most of the names in capitals
/// are Digital UNIX's.
const FORMATS: &str = "\
DefBSD        pid tname stat bsdtime args
DefSysV       pid tname time cmd
END_BSD       state tname time comm
END_SYS5      state tname time args
FLASK_context pid context args
J390          pid sid pgrp tname time args
Std_f         uid_hack pid ppid c stime tname time cmd
Std_fl        f s uid_hack pid ppid c opri ni addr sz wchan stime tname time cmd
Std_l         f s uid pid ppid c opri ni addr sz wchan tname time ucmd
OL_X          pid stackp esp eip tmout alarm stat tname bsdtime args
OL_j          ppid pid pgid sid tname tpgid stat uid bsdtime args
OL_l          f uid pid ppid priority ni vsz rss wchan stat tname bsdtime args
OL_m          pid tname majflt minflt m_trs m_drs m_size m_swap rss m_share vm_lib m_dt args
OL_s          uid pid pending blocked ignored caught stat tname bsdtime args
OL_u          user pid pcpu pmem vsz rss tname stat start_time bsdtime args
OL_v          pid tname stat bsdtime maj_flt m_trs m_drs rss pmem args
FB_           pid tty stat time args
FB_j          user pid ppid pgid sess jobc stat tty time args
FB_l          uid pid ppid cpu pri ni vsz rss wchan stat tty time args
FB_u          user pid pcpu pmem vsz rss tty stat start time args
FB_v          pid stat time sl re pagein vsz rss lim tsiz pcpu pmem args
FD_           pid tty time comm
FD_f          user pid ppid start_time tty time comm
FD_fj         user pid ppid start_time tty time pgid sid comm
FD_j          pid tty time pgid sid comm
FD_l          f s uid pid ppid priority ni vsz wchan tty time comm
FD_lj         f s uid pid ppid priority ni vsz wchan tty time pgid sid comm
RD_           pid tname s bsdtime comm
RD_f          uid pid ppid start_time tname bsdtime args
RD_fj         uid pid ppid start_time tname bsdtime pgid sid args
RD_j          pid tname s bsdtime pgid sid comm
RD_l          f s uid pid ppid priority ni wchan tname bsdtime comm
RD_lj         f s uid pid ppid priority ni wchan tname bsdtime pgid sid comm
HP_           pid tty time comm
HP_f          user pid ppid cpu stime tty time args
HP_fl         f s user pid ppid cpu opri ni addr sz wchan stime tty time args
HP_l          f s uid pid ppid cpu opri ni addr sz wchan tty time comm
DFMT          pid tname s time cmd
F5FMT         user pid ppid c start tname time cmd
FL5FMT        f s uid pid ppid pcpu pri ni rss wchan start time args
JFMT          user pid ppid pgid sess jobc s tname time args
L5FMT         f s uid pid ppid c pri ni addr sz wchan tty time ucmd
LFMT          uid pid ppid cp pri ni vsz rss wchan s tname time args
SFMT          uid pid cursig pending blocked ignored caught stat tname args
UFMT          user pid pcpu pmem vsz rss tty s start time args
VFMT          pid tty s time sl pagein vsz rss pcpu pmem args
RUSAGE        minflt majflt nswap inblock oublock msgsnd msgrcv nsigs nvcsw nivcsw
SCHED         user pcpu pri usrpri ni psxpri psr policy pset
THREAD        user pcpu pri scnt wchan usertime systime";

/// The columns of the format with this name.
pub fn find(name: &[u8]) -> Option<Vec<Item>> {
    // No keyword starts with a capital, so `-o pid` need not search the table.
    name.first().filter(|first| first.is_ascii_uppercase())?;
    FORMATS.lines().find_map(|line| {
        let (own_name, keywords) = line.split_once(' ')?;
        (own_name.as_bytes() == name).then(|| keywords.split_whitespace().map(item).collect())
    })
}

/// The column with this keyword, which must exist, as part of a predefined format.
pub fn item(keyword: &str) -> Item {
    let mut item = Item::named(keyword.as_bytes()).expect("predefined formats use real columns");
    // Some keywords differ from a better-known one only in header or layout. JSON uses the
    // better-known keyword as the key.
    item.key = match item.key {
        "uid_hack" => "user",
        "tname" => "tty",
        "bsdtime" => "time",
        "stime" => "start_time",
        "ucmd" => "comm",
        "cmd" => "args",
        "addr_1" => "addr",
        "sgi_rss" => "rss",
        key => key,
    };
    item
}
