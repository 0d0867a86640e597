//! `throng ps`.
//!
//! ```text
//! words -> options -> plan -> scan -> rows in order -> listing or json
//! ```
//!
//! [`options`] reads the three grammars and judges nothing. [`plan`] checks the combination, and
//! with [`format`] and [`lists`] settles the columns, the selection and the order.

mod forest;
mod format;
pub mod help;
mod json;
mod layout;
mod listing;
mod lists;
mod options;
mod plan;
mod screen;
mod standard;

use std::process::ExitCode;

use throng_scan::{DataSource, Fields, Scope, Snapshot, Subject, Task};

use crate::view::columns::{Context, Rows};
use crate::view::locale::Locale;
use crate::view::tree::Branch;
use crate::view::{Failure, malloc, output, sort};
use plan::{Order, Plan, Request, Threads};

/// One line of output.
#[derive(Clone, Copy)]
struct Row {
    /// Its record in the snapshot.
    index: u32,
    /// Which columns it fills.
    fills: Rows,
    branch: Branch,
}

impl Row {
    fn new(index: u32) -> Self {
        Self {
            index,
            fills: Rows::Both,
            branch: Branch::ROOT,
        }
    }

    fn task(self, snapshot: &Snapshot) -> Task<'_> {
        snapshot
            .get(self.index as usize)
            .expect("rows are made from the snapshot")
    }

    fn shows(self, column: Rows) -> bool {
        self.fills == Rows::Both || column == Rows::Both || self.fills == column
    }
}

pub fn run(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    let locale = Locale::from_environment();
    let plan = match plan::make(words)? {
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
    // The process is about to end, which frees it faster.
    std::mem::forget(snapshot);
    Ok(if rows.is_empty() {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

/// Reads a command line, and lists nothing.
#[cfg(any(fuzzing, test))]
pub fn check(words: &[Vec<u8>]) -> Result<(), String> {
    plan::make(words).map(drop)
}

fn scan(plan: &Plan) -> Result<Snapshot, Failure> {
    let scope = if plan.threads == Threads::Hidden {
        Scope::Processes
    } else {
        Scope::ProcessesAndOtherThreads
    };
    plan.origin.require(
        plan.fields() | plan.selection.needs().unwrap_or_default(),
        scope,
    )?;
    let mut scan = plan.origin.scan(plan.fields()).scope(scope);
    if let Some(pids) = plan.selection.pids() {
        scan = scan.pids(pids);
    }
    let Some(needs) = plan.selection.needs() else {
        return Ok(scan.run()?);
    };
    let (mut is_selected, mut last) = (false, None);
    let snapshot = scan.run_where(needs, |task| {
        // Threads that are shown beneath their process come and go with it.
        if plan.threads != Threads::Beneath || last.replace(task.pid) != Some(task.pid) {
            is_selected = plan.selection.matches(task);
        }
        is_selected
    });
    Ok(snapshot?)
}

fn arrange(plan: &Plan, snapshot: &Snapshot, context: &Context) -> Vec<Row> {
    let all = 0..snapshot.len() as u32;
    let sorted = |keys| sort::order(snapshot, all.clone().collect(), keys, context);
    let rows: Vec<Row> = match &plan.order {
        Order::Natural => all.map(Row::new).collect(),
        Order::Sorted(keys) => sorted(keys).into_iter().map(Row::new).collect(),
        Order::Tree(keys, _) => forest::arrange(snapshot, &sorted(keys)),
        Order::AsListed(pids) => {
            let all: Vec<_> = snapshot.iter().map(|task| task.pid.0).collect();
            let of = |&pid| all.partition_point(|&p| p < pid)..all.partition_point(|&p| p <= pid);
            pids.iter()
                .flat_map(of)
                .map(|index| Row::new(index as u32))
                .collect()
        }
    };
    if !plan.splits_rows {
        return rows;
    }
    let mut split = Vec::with_capacity(2 * rows.len());
    for row in rows {
        if snapshot.subject(row.index as usize) == Some(Subject::Process) {
            split.push(Row {
                fills: Rows::Process,
                ..row
            });
        }
        if plan.threads == Threads::Beneath {
            split.push(Row {
                fills: Rows::Thread,
                ..row
            });
        }
    }
    split
}

impl Plan {
    /// What the columns and the order need to know of a task.
    fn fields(&self) -> Fields {
        let shown = self
            .items
            .iter()
            .filter_map(|item| item.column)
            .map(|column| column.source);
        let keys = match &self.order {
            Order::Sorted(keys) | Order::Tree(keys, _) => &keys[..],
            Order::Natural | Order::AsListed(_) => &[],
        };
        let links = if let Order::Tree(..) = self.order {
            Fields::PARENT
        } else {
            Fields::empty()
        };
        let sources = shown.chain(keys.iter().map(|key| key.source));
        sources.fold(links, |fields, source| {
            fields | source.needs(self.modifiers)
        })
    }
}
