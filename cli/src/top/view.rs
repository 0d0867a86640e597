//! The user's choices, and the rows that they make of a frame.

use throng_scan::{Fields, Pid, Task};

use super::groups::{self, By, Group, Grouper};
use super::sample::{Frame, Upkeep, Wants};
use crate::columns::{Column, Command, Printer, Source, sources::*};
use crate::locale::Accounts;
use crate::select::Selection;
use crate::sort::{self, SortKey};
use crate::text::push_number;
use crate::tree::{self, Branch};

/// What tasks are sorted by.
#[derive(Clone, Copy)]
pub enum Order {
    Cpu,
    /// These two depend on what is shown.
    Time,
    Command,
    By(&'static Source),
}

impl PartialEq for Order {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::By(own), Self::By(other)) => std::ptr::eq(*own, *other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

macro_rules! sort_fields {
    ($($name:literal $source:ident)*) => {
        &[("%CPU", Order::Cpu), ("TIME", Order::Time), ("TIME+", Order::Time), ("COMMAND", Order::Command),
            $(($name, Order::By(&$source))),*]
    };
}

/// By procps's names for them.
pub static SORT_FIELDS: &[(&str, Order)] = sort_fields![
    "PID" TID  "PPID" PARENT  "TGID" PID  "PGRP" PROCESS_GROUP  "SID" SESSION  "TTY" TERMINAL  "TPGID" FOREGROUND
    "UID" EFFECTIVE_UID  "USER" EFFECTIVE_USER  "RUID" REAL_UID  "RUSER" REAL_USER  "SUID" SAVED_UID
    "SUSER" SAVED_USER  "GID" EFFECTIVE_GID  "GROUP" EFFECTIVE_GROUP  "SUPGIDS" GROUP_IDS  "SUPGRPS" GROUP_NAMES
    "LOGID" LOGIN_UID  "S" STATE  "PR" PRIORITY  "NI" RAW_NICE  "nTH" THREADS  "P" PROCESSOR  "NU" NUMA_NODE
    "AGID" AUTOGROUP  "AGNI" AUTOGROUP_NICE  "STARTED" START_TICKS  "ELAPSED" AGE_TICKS  "%CUU" CPU_SHARE
    "%CUC" FAMILY_CPU_FINE  "%MEM" RESIDENT  "VIRT" VIRTUAL_KIB  "RES" RESIDENT  "RSS" RESIDENT  "SHR" SHARED
    "SWAP" SWAPPED  "CODE" CODE  "DATA" WRITABLE  "PSS" PROPORTIONAL  "USS" UNIQUE  "nMaj" OWN_MAJOR_FAULTS
    "nMin" OWN_MINOR_FAULTS  "OOMa" OOM_ADJUST  "OOMs" OOM_SCORE  "ioR" READ_BYTES  "ioRop" READ_CALLS
    "ioW" WRITTEN_BYTES  "ioWop" WRITE_CALLS  "WCHAN" WCHAN  "Flags" ALL_FLAGS  "EXE" EXE  "CGROUPS" CGROUPS
    "CGNAME" NAMED_CGROUPS  "LXC" LXC  "nsCGROUP" CGROUP_NAMESPACE  "nsIPC" IPC_NAMESPACE  "nsMNT" MOUNT_NAMESPACE
    "nsNET" NETWORK_NAMESPACE  "nsPID" PID_NAMESPACE  "nsTIME" TIME_NAMESPACE  "nsUSER" USER_NAMESPACE
    "nsUTS" UTS_NAMESPACE
];

impl Order {
    /// By one of those names, or by a keyword of `ps`.
    pub fn named(name: &str) -> Result<Self, String> {
        let field = SORT_FIELDS
            .iter()
            .find(|field| field.0.eq_ignore_ascii_case(name));
        let order =
            field
                .map(|field| field.1)
                .or_else(|| match Column::find(name.as_bytes())?.1.order {
                    source if std::ptr::eq(source, &CPU_SHARE) => Some(Self::Cpu),
                    source => (!std::ptr::eq(source, &NOTHING)).then_some(Self::By(source)),
                });
        order.ok_or_else(|| format!("cannot sort by {name:?} (-O lists the fields)"))
    }
}

#[derive(Clone)]
pub struct View {
    pub shows_threads: bool,
    pub shows_arguments: bool,
    pub hides_idle: bool,
    pub with_children: bool,
    pub is_tree: bool,
    pub by: Option<By>,
    /// Each order, and whether the lowest comes first.
    pub order: (Order, bool),
    pub group_order: (groups::Column, bool),
    /// The only processes to scan, in the order that breaks ties. None means all.
    pub pids: Vec<Pid>,
    pub selection: Option<Selection>,
    /// A text that each row must hold, in small letters.
    pub filter: String,
    /// The processes whose threads are shown beneath them.
    pub expanded: Vec<Pid>,
}

impl Default for View {
    fn default() -> Self {
        Self {
            shows_threads: false,
            shows_arguments: false,
            hides_idle: false,
            with_children: false,
            is_tree: false,
            by: None,
            order: (Order::Cpu, false),
            group_order: (groups::Column::Count, false),
            pids: Vec::new(),
            selection: None,
            filter: String::new(),
            expanded: Vec::new(),
        }
    }
}

/// A record of the frame, and where it hangs.
pub type Row = (u32, Branch);

pub enum Listing {
    Tasks(Vec<Row>),
    Groups(Vec<Group>),
}

impl Listing {
    pub fn len(&self) -> usize {
        match self {
            Self::Tasks(rows) => rows.len(),
            Self::Groups(groups) => groups.len(),
        }
    }
}

impl View {
    pub fn command(&self) -> Command {
        if self.shows_arguments {
            Command::Arguments
        } else {
            Command::Name
        }
    }

    pub fn time(&self) -> &'static Source {
        if self.with_children {
            &FAMILY_CPU_TICKS
        } else {
            &CPU_TICKS
        }
    }

    fn source(&self, order: Order) -> Option<&'static Source> {
        match order {
            Order::Cpu => None,
            Order::Time => Some(self.time()),
            Order::Command if self.shows_arguments => Some(&BARE_ARGUMENTS),
            Order::Command => Some(&SHORT_NAME),
            Order::By(source) => Some(source),
        }
    }

    /// `summary` is how well the counts of threads and the nearest limit are to be kept up.
    pub fn wants(&self, summary: Upkeep) -> Wants {
        // All but the last come with the times that every frame has.
        let mut fields = Fields::NAME
            | Fields::PARENT
            | Fields::SCHEDULING
            | Fields::STATM
            | Fields::EFFECTIVE_USER;
        fields |= self
            .selection
            .as_ref()
            .and_then(Selection::needs)
            .unwrap_or_default();
        match self.by {
            Some(By::Cgroup) => fields |= Fields::CGROUP,
            Some(_) => {}
            None => {
                let orders = [self.order.0, Order::Time, Order::Command];
                fields = orders
                    .into_iter()
                    .filter_map(|order| self.source(order))
                    .fold(fields, |all, source| all | source.fields);
            }
        }
        let has_threads = self.shows_threads || self.by.is_some() || !self.expanded.is_empty();
        Wants {
            fields,
            threads: if has_threads { Upkeep::Always } else { summary },
            limit: summary,
        }
    }

    fn selects(&self, task: &Task<'_>) -> bool {
        self.selection
            .as_ref()
            .is_none_or(|selection| selection.matches(task))
    }

    /// Whether a task's number, user or command holds `text`, which is in small letters.
    pub fn holds(
        &self,
        text: &str,
        task: &Task<'_>,
        printer: &mut Printer<'_>,
        buffer: &mut Vec<u8>,
    ) -> bool {
        buffer.clear();
        push_number(buffer, task.tid.0);
        buffer.push(0);
        printer.push_account(Accounts::Users, task.user.effective, usize::MAX, buffer);
        buffer.push(0);
        self.command().push_shown(task, buffer);
        contains(buffer, text)
    }

    pub fn arrange(&self, frame: &Frame, grouper: &mut Grouper) -> Listing {
        let Some(by) = self.by else {
            return Listing::Tasks(self.rows(frame));
        };
        let mut groups = grouper.group(frame, by, |task| self.selects(task));
        groups.retain(|group| {
            !(self.hides_idle && group.percent == 0.0) && group.holds(&self.filter)
        });
        groups::sort(&mut groups, self.group_order);
        Listing::Groups(groups)
    }

    fn rows(&self, frame: &Frame) -> Vec<Row> {
        let (mut printer, mut buffer) = (Printer::new(&frame.context), Vec::new());
        let is_narrowed = self.selection.is_some() || !self.filter.is_empty();
        let is_expanding = !self.shows_threads && !self.expanded.is_empty();
        // The record of each expanded process that is shown.
        let mut expanded = None;
        let mut is_shown = |index: u32| {
            let is_idle = self.hides_idle && frame.percents[index as usize] == 0.0;
            let is_own_row = if self.shows_threads {
                frame.is_thread(index)
            } else {
                frame.is_process(index)
            };
            if !is_own_row {
                return is_expanding && !is_idle && expanded == Some(frame.task(index).pid);
            }
            let is_shown = !is_idle
                && (!is_narrowed || {
                    let task = frame.task(index);
                    self.selects(&task)
                        && (self.filter.is_empty()
                            || self.holds(&self.filter, &task, &mut printer, &mut buffer))
                });
            if is_expanding && is_shown {
                expanded = Some(frame.task(index).pid).filter(|pid| self.expanded.contains(pid));
            }
            is_shown
        };
        let mut shown: Vec<u32> = (0..frame.snapshot.len() as u32)
            .filter(|&index| is_shown(index))
            .collect();
        let parents = (self.is_tree || is_expanding).then(|| self.parents(frame, &shown));
        if self.pids.len() > 1 {
            shown.sort_by_cached_key(|&index| {
                self.pids
                    .iter()
                    .position(|&pid| pid == frame.task(index).pid)
            });
        }

        let (order, is_rising) = self.order;
        match self.source(order) {
            Some(source) => {
                let key = SortKey {
                    source,
                    is_descending: !is_rising,
                };
                shown = sort::order(&frame.snapshot, shown, &[key], &frame.context);
            }
            None => shown.sort_by(|&a, &b| {
                let ordering = frame.percents[a as usize].total_cmp(&frame.percents[b as usize]);
                if is_rising {
                    ordering
                } else {
                    ordering.reverse()
                }
            }),
        }
        match parents {
            Some(parents) => tree::arrange(&parents, &shown, shown.iter()),
            None => shown
                .into_iter()
                .map(|index| (index, Branch::ROOT))
                .collect(),
        }
    }

    /// For each record, the one among `shown` that it hangs from: a thread's first row, or in a tree its parent's.
    fn parents(&self, frame: &Frame, shown: &[u32]) -> Vec<Option<u32>> {
        let links: Vec<_> = shown
            .iter()
            .map(|&index| frame.task(index))
            .map(|task| (task.pid, task.parent))
            .collect();
        let first_row_of = |pid| {
            let place = links.partition_point(|link| link.0 < pid);
            links
                .get(place)
                .filter(|link| link.0 == pid)
                .map(|_| shown[place])
        };
        let mut parents = vec![None; frame.snapshot.len()];
        for (&index, &(pid, parent)) in shown.iter().zip(&links) {
            let first = first_row_of(pid).filter(|&first| first != index);
            parents[index as usize] =
                first.or_else(|| first_row_of(parent).filter(|_| self.is_tree));
        }
        parents
    }
}

/// Whether `bytes` hold `text` in either case, if `text` is in small letters.
pub fn contains(bytes: &mut [u8], text: &str) -> bool {
    if !text.is_ascii() {
        return String::from_utf8_lossy(bytes).to_lowercase().contains(text);
    }
    bytes.make_ascii_lowercase();
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}
