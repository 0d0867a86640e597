//! How long a leak can go on.

use crate::report::Finding;
use crate::report::rank::Rank;
use crate::report::thresholds::URGENT;
use crate::report::words::duration;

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
        _ => format!(
            " At this rate it reaches {} in {}.",
            ceiling.name,
            duration(seconds)
        ),
    };
    finding.figure("seconds_left", seconds);
    seconds
}
