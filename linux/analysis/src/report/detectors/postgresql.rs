//! `lock`: sessions of PostgreSQL that wait for its own locks, such as those on tables and rows.
//!
//! To the kernel they look like idle sessions. But PostgreSQL says in each process's title what it does.

use std::collections::BTreeMap;

use super::groups::{largest_first, name_family, sum};
use crate::report::history::{History, Process};
use crate::report::rank::Rank;
use crate::report::thresholds::{TURN_SAMPLES, TURN_WAITERS};
use crate::report::words::{number, verb};
use crate::report::{Finding, Kind};

pub fn find(history: &History) -> Vec<Finding> {
    let mut by_server: BTreeMap<_, Vec<&Process>> = BTreeMap::new();
    for session in history.processes.iter().filter(|one| one.title().is_some()) {
        by_server.entry(session.parent).or_default().push(session);
    }
    (by_server.values().filter_map(|all| judge(history, all))).collect()
}

fn judge(history: &History, sessions: &[&Process]) -> Option<Finding> {
    let waiters = largest_first(sessions.iter().copied(), |one| history.mean(one.lock_waits));
    let (&(first, longest), mean) = (waiters.first()?, sum(&waiters));
    if waiters[0].0.lock_waits < 3 || (mean < TURN_WAITERS && longest < TURN_SAMPLES) {
        return None;
    }
    let is_idle = |one: &&Process| {
        one.life.is_alive()
            && one.last_ran * 2 < history.samples()
            && (one.title()).is_some_and(|title| title.ends_with(b"idle in transaction"))
    };
    let idle = (sessions.iter().copied().filter(is_idle)).min_by_key(|one| one.last_ran);
    let mut summary = format!(
        "{} {} for locks in the database, {} at a time.",
        name_family(&waiters),
        verb(waiters.len(), "wait"),
        number(mean)
    );
    if let Some(idle) = idle {
        summary += &format!(" The likely holder is {idle}, which is idle in a transaction.");
    }
    let mut finding = Finding::new(Kind::Lock, Rank::Contended, mean, summary);
    finding
        .by(idle.unwrap_or(first))
        .also(waiters.iter().map(|one| one.0.pid))
        .detail(
            "In SQL: select pid, pg_blocking_pids(pid), query from pg_stat_activity;".to_owned(),
        )
        .figure("lock", "postgresql")
        .figure("mean_waiters", mean)
        .throng(format!("ps -o pid,etime,args --ppid {}", first.parent));
    Some(finding)
}
