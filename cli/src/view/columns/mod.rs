//! The columns that `ps` and `top` can show for a task.
//!
//! A [`Column`] is one entry of [`table`]: its keywords, its layout, and its [`Source`]. A source
//! says which fields it needs, and turns a task into a [`Value`], which a [`Printer`] turns into
//! text. Listings, JSON and sorting all start from that value, in `ps` and in `top`. [`top`]
//! defines the columns of procps's `top`, under the names that `top -O` lists, and
//! [`top_only`] those that throng's `top` adds.

mod capabilities;
mod cgroup;
mod printer;
pub mod sources;
mod systemd;
mod table;
mod time;
pub mod top;
pub mod top_only;
mod value;

use std::ffi::CStr;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use throng_scan::{Fields, Host, Task, Ticks};

use crate::view::locale::Locale;
use crate::view::origin::{NumaCpus, Origin};
use crate::view::recording::exited::Exit;
pub use printer::Printer;
pub use value::{Command, DurationStyle, Value};

/// How a value is positioned in its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
    /// Right-aligned. Unlike with `Right`, a number keeps its padding to the column's default width
    /// even if an earlier value has overflowed and shifted the line.
    Padded,
    /// Left-aligned, for long text. It differs from `Left` in two ways, both in `ps`. If the column
    /// is the last, it counts as only three cells when the line's width is chosen. And a value that
    /// starts past the end of the line is cut to one character.
    Elastic,
    /// A user or group: left-aligned, or right-aligned under `ps n`, which shows IDs.
    Account,
    /// A kernel symbol: left-aligned, or right-aligned under `ps n`. If left-aligned, it is cut
    /// past the end of the line as `Elastic` is.
    Symbol,
    /// A signal mask: right-aligned in 16 cells, or in 9 if the line is too short for that.
    Signals,
}

/// Which rows show a column when a process and its threads have separate rows, as under `ps -m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Process,
    Thread,
    Both,
}

/// A function that computes a column's value for a task.
type Read = for<'a> fn(&Task<'a>, &Context) -> Value<'a>;

/// How to get a value from a task. Several columns can share one source.
pub struct Source {
    /// The fields that `read` uses. [`needs`](Self::needs) adds those that depend on the options.
    pub fields: Fields,
    pub read: Read,
}

/// A column's names and layout, and where its value comes from.
pub struct Column {
    /// The names that select the column, as in `ps -o`, separated by spaces.
    keywords: &'static str,
    pub header: &'static str,
    /// The default width in cells. `None` means the number of digits in the host's `pid_max`.
    pub width: Option<u8>,
    pub align: Align,
    pub rows: RowKind,
    pub source: &'static Source,
    /// The value to sort by. It is usually `source`, but can be a more precise value, or whatever
    /// other value procps sorts this column by.
    pub order: &'static Source,
}

/// Every source is a static, so sources are compared by address.
impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Every column is a static, so columns are compared by address.
impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Column {
    pub fn keywords(&self) -> impl Iterator<Item = &'static str> {
        self.keywords.split(' ')
    }

    /// The first of its keywords.
    pub fn keyword(&self) -> &'static str {
        self.keywords().next().unwrap_or_default()
    }

    /// Looks up a keyword of `ps`. It returns the keyword as a static string, and its column.
    pub fn find(keyword: &[u8]) -> Option<(&'static str, &'static Self)> {
        table::columns().find_map(|column| {
            let mut keywords = column.keywords.split(' ');
            keywords
                .find(|own| own.as_bytes() == keyword)
                .map(|keyword| (keyword, column))
        })
    }

    /// Every keyword and its column, in alphabetical order, except the columns that are accepted
    /// only for compatibility and always show `-`.
    pub fn supported() -> Vec<(&'static str, &'static Self)> {
        let supported = table::columns().filter(|c| *c.source != sources::NOTHING);
        let mut all: Vec<_> = supported
            .flat_map(|c| c.keywords.split(' ').map(move |keyword| (keyword, c)))
            .collect();
        all.sort_by_key(|&(keyword, _)| keyword);
        all
    }
}

/// The options of `ps` that change what columns show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modifiers {
    /// Add reaped children's CPU time and page faults to their parent's (`S`).
    pub with_children: bool,
    /// Show users and groups as IDs (`n`).
    pub numeric: bool,
    /// Show the task's name in place of its command line (`c`).
    pub name_for_arguments: bool,
    /// Show the command line in place of the task's name (`-f`).
    pub arguments_for_name: bool,
    /// Show the environment after the name or command line (`e`).
    pub with_environment: bool,
    /// Show `<defunct>` after a zombie's name.
    pub marks_zombie_name: bool,
    /// The strftime(3) format of `lstart` (`-D`), in place of that of ctime(3).
    pub date_format: Option<&'static CStr>,
}

/// Everything that a column needs besides the task.
pub struct Context {
    /// The uptime, memory size and `pid_max` at the time of the scan.
    pub host: Host,
    pub modifiers: Modifiers,
    pub locale: Locale,
    pub origin: Origin,
    /// The Unix time of boot.
    booted: i64,
    /// The Unix time of the scan.
    pub now: i64,
    /// The time from boot to the scan.
    uptime: Ticks,
    /// The CPUs of each NUMA node. They are read on first use, because few listings need them.
    numa_nodes: OnceLock<Vec<NumaCpus>>,
    /// Where systemd keeps its units. It too is read on first use.
    systemd: OnceLock<systemd::Tree>,
}

impl Context {
    pub fn new(origin: &Origin, host: &Host, modifiers: Modifiers, locale: Locale) -> Self {
        let unix = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or(Duration::ZERO)
                .as_secs() as i64
        };
        Self {
            host: host.clone(),
            modifiers,
            locale,
            origin: origin.clone(),
            booted: unix(host.booted),
            now: unix(host.booted + host.uptime),
            uptime: host.age(Ticks(0)),
            numa_nodes: OnceLock::new(),
            systemd: OnceLock::new(),
        }
    }

    /// The number of digits in the host's `pid_max`.
    pub fn pid_digits(&self) -> usize {
        const DEFAULT_DIGITS: usize = 5;
        self.host
            .pid_max
            .map_or(DEFAULT_DIGITS, |max| max.to_string().len())
    }

    /// The host's architecture, as [`std::env::consts::ARCH`] names it.
    pub fn architecture(&self) -> &str {
        let saved = self.origin.snapshot_file();
        saved.map_or(std::env::consts::ARCH, |file| &file.metadata().architecture)
    }

    /// The time from the task's start to the scan, in clock ticks.
    fn since_start(&self, task: &Task<'_>) -> u64 {
        self.host.age(task.started).0
    }

    /// The same, or for a task that has ended, the time to its end.
    fn age(&self, task: &Task<'_>) -> u64 {
        let ticks =
            |exit: &Exit| (exit.lifetime.as_millis() * u128::from(Ticks::PER_SECOND) / 1000) as u64;
        self.exit(task)
            .map_or_else(|| self.since_start(task), ticks)
    }

    /// How the task ended, if the listing is of tasks that have.
    #[inline]
    fn exit(&self, task: &Task<'_>) -> Option<&Exit> {
        self.origin.recorded()?.exit(task)
    }

    /// The Unix time at which a task started. It is computed from the age, which is never negative,
    /// so a task that started during the scan is not shown as starting in the future.
    fn started(&self, task: &Task<'_>) -> i64 {
        let since_boot = (self.uptime.0 as i64).wrapping_sub(self.since_start(task) as i64);
        self.booted
            .saturating_add(since_boot.div_euclid(Ticks::PER_SECOND as i64))
    }

    /// The task's place among systemd's units, if its cgroup is known.
    fn systemd_place<'a>(&self, task: &Task<'a>) -> Option<systemd::Place<'a>> {
        let tree = self.systemd.get_or_init(|| systemd::Tree::of(&self.origin));
        tree.place(task.cgroup)
    }

    /// The NUMA node that has this CPU.
    fn numa_node(&self, cpu: u32) -> Option<u32> {
        let nodes = self.numa_nodes.get_or_init(|| self.origin.numa_nodes());
        nodes
            .iter()
            .find(|(_, cpus)| cpus.contains(&cpu))
            .map(|&(node, _)| node)
    }
}
