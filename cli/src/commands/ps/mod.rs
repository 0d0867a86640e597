//! `throng ps`.
//!
//! ```text
//! arguments -> options -> plan -> scan -> ordered rows -> listing or json
//! ```
//!
//! [`options`] parses the three option syntaxes: UNIX, BSD and GNU. The [`personality`] changes
//! what some letters mean. [`plan`] checks that the options are compatible, and decides on the
//! columns (with [`mod@format`] and [`standard`]), the selection (with [`lists`]) and the order.
//! [`listing`] or [`json`] then prints the rows.

mod forest;
mod format;
pub mod help;
mod json;
mod layout;
mod listing;
mod lists;
mod named_formats;
mod options;
mod personality;
mod plan;
mod screen;
mod signal_names;
mod standard;

use std::process::ExitCode;

use throng_scan::{DataSource, Fields, Scope, Snapshot, Task};

use crate::view::columns::{Context, RowKind};
use crate::view::locale::Locale;
use crate::view::tree::TreePosition;
use crate::view::{Failure, malloc, origin, output, procps, sort};
use plan::{Order, Plan, Request, Threads};

/// One line of output.
#[derive(Clone, Copy)]
struct Row {
    /// The index of the task's record in the snapshot.
    index: u32,
    /// Whether it shows the columns of a process, those of a thread, or both.
    kind: RowKind,
    /// Where the row is in the process tree. Without a tree, every row is a root.
    position: TreePosition,
}

impl Row {
    fn new(index: u32) -> Self {
        Self {
            index,
            kind: RowKind::Both,
            position: TreePosition::ROOT,
        }
    }

    fn task(self, snapshot: &Snapshot) -> Task<'_> {
        snapshot
            .get(self.index as usize)
            .expect("rows are made from the snapshot")
    }

    /// Whether this row shows a value in a column, and not `-`. `column` is the kind of row that
    /// the column is meant for.
    fn shows(self, column: RowKind) -> bool {
        self.kind == RowKind::Both || column == RowKind::Both || self.kind == column
    }
}

/// Runs the command with the arguments after `ps`. As in procps, the exit status is 1 if no task is
/// listed.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    procps::choose_version()?;
    let locale = Locale::from_environment();
    let plan = match plan::parse(args)? {
        Request::List(plan) => plan,
        Request::Help => return output::print(help::USAGE),
        Request::Keywords => return output::print(&help::keywords()),
        Request::Version => return crate::view::version::print(),
    };

    let snapshot = scan(&plan)?;
    output::warn_of_stuck(snapshot.stuck());
    let context = Context::new(&plan.origin, snapshot.host(), plan.modifiers, locale);
    let rows = arrange(&plan, &snapshot, &context);
    if plan.is_json {
        json::write(&plan, &snapshot, &context, &rows)?;
    } else {
        listing::write(&plan, &snapshot, &context, &rows)?;
    }
    // The process is about to exit, which releases the memory faster than dropping it would.
    std::mem::forget(snapshot);
    Ok(if rows.is_empty() {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

/// Parses and checks a command line without listing anything, for the fuzzer.
#[cfg(any(fuzzing, test))]
pub fn check(args: &[Vec<u8>]) -> Result<(), String> {
    plan::parse(args).map(drop)
}

/// Reads the selected tasks, with only the fields that the plan needs.
fn scan(plan: &Plan) -> Result<Snapshot, Failure> {
    let scope = match plan.threads {
        Threads::Hidden => Scope::Processes,
        _ if procps::LEADER_ROW_SHOWS_PROCESS.get() && !plan.is_exited => {
            Scope::ProcessesAndOtherThreads
        }
        _ => Scope::Threads,
    };
    let (mut fields, needs) = (plan.fields(), plan.selection.needs());
    // The column can show `-` for what a snapshot lacks. Option `e` has no way to.
    if !plan.modifiers.with_environment {
        fields -= plan.origin.warn_if_missing(fields & Fields::ENVIRON, scope);
    }
    // A task that has ended has few fields, and shows no value for the others.
    let checked = if plan.is_exited {
        Fields::CMDLINE | Fields::ENVIRON
    } else {
        Fields::all()
    };
    (plan.origin).check_fields((fields | needs.unwrap_or_default()) & checked, scope)?;
    let mut scan = origin::as_libproc(plan.origin.scan(fields).scope(scope));
    if let Some(pids) = plan.selection.pids() {
        scan = scan.pids(pids);
    }
    let Some(needs) = needs else {
        return Ok(scan.run()?);
    };
    let (mut is_selected, mut last) = (false, None);
    let snapshot = scan.run_where(needs, |task| {
        // Under `-m`, threads are shown if their process is, so only a process's first record is
        // tested.
        if plan.threads != Threads::UnderProcess || last.replace(task.pid) != Some(task.pid) {
            is_selected = plan.selection.matches(task);
        }
        is_selected
    });
    Ok(snapshot?)
}

/// Turns the snapshot's records into rows, in the order of output.
fn arrange(plan: &Plan, snapshot: &Snapshot, context: &Context) -> Vec<Row> {
    let all = 0..snapshot.len() as u32;
    let sorted = |keys| sort::order(snapshot, all.clone().collect(), keys, context);
    let rows: Vec<Row> = match &plan.order {
        Order::ByPid => all.map(Row::new).collect(),
        Order::Sorted(keys) => sorted(keys).into_iter().map(Row::new).collect(),
        Order::Tree(keys, _) => forest::arrange(snapshot, &sorted(keys)),
        Order::AsListed(pids) => {
            // The records are sorted by PID, so those of one process form a range.
            let all = all.filter_map(|index| snapshot.pid(index as usize));
            let all: Vec<_> = all.map(|pid| pid.0).collect();
            let indices_of =
                |&pid| all.partition_point(|&p| p < pid)..all.partition_point(|&p| p <= pid);
            pids.iter()
                .flat_map(indices_of)
                .map(|index| Row::new(index as u32))
                .collect()
        }
    };
    if !plan.splits_rows {
        return rows;
    }
    // The scan has one record for a process and its main thread, which comes first. It gives the
    // process's row and then, if threads are shown, the main thread's row.
    let mut split = Vec::with_capacity(2 * rows.len());
    let mut last = None;
    for row in rows {
        let pid = snapshot.pid(row.index as usize);
        if std::mem::replace(&mut last, pid) != pid {
            split.push(Row {
                kind: RowKind::Process,
                ..row
            });
        }
        if plan.threads == Threads::UnderProcess {
            split.push(Row {
                kind: RowKind::Thread,
                ..row
            });
        }
    }
    split
}

impl Plan {
    /// The fields that the columns and the order need.
    fn fields(&self) -> Fields {
        let shown = self
            .items
            .iter()
            .filter_map(|item| item.column)
            .map(|column| column.source);
        let keys = match &self.order {
            Order::Sorted(keys) | Order::Tree(keys, _) => &keys[..],
            Order::ByPid | Order::AsListed(_) => &[],
        };
        let tree_fields = if let Order::Tree(..) = self.order {
            Fields::PARENT
        } else {
            Fields::empty()
        };
        let sources = shown.chain(keys.iter().map(|key| key.source));
        sources.fold(tree_fields, |fields, source| {
            fields | source.needs(self.modifiers)
        })
    }
}
