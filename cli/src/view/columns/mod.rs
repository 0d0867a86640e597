//! What can be shown of a task.
//!
//! A [`Column`] is one row of [`table`]: its keywords, its layout, and its [`Source`]. A source
//! says which fields it needs, and turns a task into a [`Value`], which a [`Printer`] makes into
//! text. Listings, JSON and sorting all start from that value, in `ps` and in `top`. The columns that
//! procps's `top` has under names of its own are in [`top`].

mod calendar;
mod cgroup;
mod printer;
pub mod sources;
mod table;
pub mod top;
mod value;

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use throng_scan::{Fields, Host, Task, Ticks};

use crate::view::locale::Locale;
use crate::view::origin::{NumaCpus, Origin};
pub use printer::Printer;
pub use value::{Command, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
    /// Right, and as wide as the column usually is even when the line is out of step.
    Padded,
    /// Left, and cut to fit. In the last column it takes the rest of the line.
    Elastic,
    /// Left for names, right for numbers.
    Account,
    /// As `Elastic`, but right when numbers are asked for.
    Symbol,
    /// Right, in 9 cells or, when the line has room, 16.
    Signals,
}

/// Where a process and its threads have separate rows, the ones that show a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    Process,
    Thread,
    Both,
}

type Read = for<'a> fn(&Task<'a>, &Context) -> Value<'a>;

pub struct Source {
    pub fields: Fields,
    pub read: Read,
}

pub struct Column {
    /// With a space between them.
    keywords: &'static str,
    pub header: &'static str,
    /// `None` is the width of the host's highest PID.
    pub width: Option<u8>,
    pub align: Align,
    pub rows: Rows,
    pub source: &'static Source,
    /// What it sorts by.
    pub order: &'static Source,
}

/// Each column and each source is a static, and is equal only to itself.
impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Column {
    /// The first of its keywords.
    pub fn keyword(&self) -> &'static str {
        self.keywords.split(' ').next().unwrap_or_default()
    }

    /// The column with this keyword of `ps`, and that keyword.
    pub fn find(keyword: &[u8]) -> Option<(&'static str, &'static Self)> {
        table::COLUMNS.iter().find_map(|column| {
            let mut keywords = column.keywords.split(' ');
            keywords
                .find(|own| own.as_bytes() == keyword)
                .map(|keyword| (keyword, column))
        })
    }

    /// Every keyword that can have a value, and its column, in alphabetical order.
    pub fn filled() -> Vec<(&'static str, &'static Self)> {
        let filled = table::COLUMNS
            .iter()
            .filter(|c| *c.source != sources::NOTHING);
        let mut all: Vec<_> = filled
            .flat_map(|c| c.keywords.split(' ').map(move |keyword| (keyword, c)))
            .collect();
        all.sort_by_key(|&(keyword, _)| keyword);
        all
    }
}

/// The user's choices that change what columns hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modifiers {
    /// Count reaped children's time and faults with their parent's.
    pub with_children: bool,
    /// Show accounts as numbers.
    pub numeric: bool,
    /// Show the name where the arguments would be.
    pub name_for_arguments: bool,
    /// Show the arguments where the name would be.
    pub arguments_for_name: bool,
    /// Show the environment after either.
    pub with_environment: bool,
}

/// All that a column needs besides the task.
pub struct Context {
    pub host: Host,
    pub modifiers: Modifiers,
    pub locale: Locale,
    pub origin: Origin,
    /// The Unix times of boot and of the scan.
    booted: i64,
    pub now: i64,
    uptime: Ticks,
    numa_nodes: OnceLock<Vec<NumaCpus>>,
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
        }
    }

    /// The width of the host's highest PID.
    pub fn pid_digits(&self) -> usize {
        const USUAL: usize = 5;
        self.host.pid_max.map_or(USUAL, |max| max.to_string().len())
    }

    fn age(&self, task: &Task<'_>) -> u64 {
        self.host.age(task.started).0
    }

    /// The Unix time of a task's start. Going by its age keeps that out of the future.
    fn started(&self, task: &Task<'_>) -> i64 {
        let since_boot = (self.uptime.0 as i64).wrapping_sub(self.age(task) as i64);
        self.booted
            .saturating_add(since_boot.div_euclid(Ticks::PER_SECOND as i64))
    }

    fn numa_node(&self, cpu: u32) -> Option<u32> {
        let nodes = self.numa_nodes.get_or_init(|| self.origin.numa_nodes());
        nodes
            .iter()
            .find(|(_, cpus)| cpus.contains(&cpu))
            .map(|&(node, _)| node)
    }
}
