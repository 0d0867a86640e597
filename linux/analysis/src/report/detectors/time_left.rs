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

/// Adds the time left until the nearest of the limits is reached, and raises the rank if that is
/// short.
pub fn add(finding: &mut Finding, ceilings: impl IntoIterator<Item = Ceiling>, per_second: f64) {
    let Some(nearest) = ceilings.into_iter().min_by_key(|ceiling| ceiling.room) else {
        return;
    };
    let seconds = nearest.room as f64 / per_second;
    finding.summary += &match nearest.room {
        0 => format!(" It has reached {}.", nearest.name),
        _ => format!(
            " At this rate it reaches {} in {}.",
            nearest.name,
            duration(seconds)
        ),
    };
    finding
        .figure("max", nearest.max)
        .figure("seconds_left", seconds);
    if seconds <= URGENT {
        finding.rank = finding.rank.min(Rank::UrgentLeak);
    }
}
