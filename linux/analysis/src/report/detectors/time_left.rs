//! How long a leak can go on.

use crate::report::Finding;
use crate::report::rank::Rank;
use crate::report::thresholds::URGENT;
use crate::report::words::duration;

const FORECAST: &str = " At this rate it reaches";

/// A limit that a leak grows toward.
pub struct Ceiling {
    /// Its name and value, to follow "reaches".
    pub name: String,
    pub max: u64,
    /// How much of it is left.
    pub room: u64,
}

/// Adds the time left until the nearest of the limits is reached, and raises the leak's rank if that
/// is short. Returns the seconds.
pub fn add(
    finding: &mut Finding,
    ceilings: impl IntoIterator<Item = Ceiling>,
    per_second: f64,
) -> f64 {
    let Some(nearest) = ceilings.into_iter().min_by_key(|ceiling| ceiling.room) else {
        return f64::INFINITY;
    };
    let seconds = mention(finding.figure("max", nearest.max), &nearest, per_second);
    if seconds <= URGENT {
        finding.rank = Rank::UrgentLeak;
    }
    seconds
}

/// Adds the time left until a limit is reached, and returns the seconds.
pub fn mention(finding: &mut Finding, ceiling: &Ceiling, per_second: f64) -> f64 {
    let seconds = ceiling.room as f64 / per_second;
    finding.summary += &match ceiling.room {
        0 => format!(" It has reached {}.", ceiling.name),
        _ => format!("{FORECAST} {} in {}.", ceiling.name, duration(seconds)),
    };
    finding.figure("seconds_left", seconds);
    seconds
}

/// Undoes [`add`] for a leak that did not go on as it forecast, and adds a sentence that says why.
pub fn withdraw(finding: &mut Finding, why: &str) {
    if finding
        .number("seconds_left")
        .is_some_and(|left| left > 0.0)
        && let Some(start) = finding.summary.rfind(FORECAST)
    {
        finding.summary.truncate(start);
        finding.evidence.retain(|one| one.0 != "seconds_left");
        finding.detail(why.to_owned()).rank = Rank::Leak;
    }
}
