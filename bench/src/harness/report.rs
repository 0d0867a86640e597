//! What a benchmark found, and whether that meets its targets.

use std::fmt;

use super::stats::Summary;

/// The name of our own subject in every benchmark.
pub const OURS: &str = "throng";

/// The name of the earlier release that `--baseline` adds. It is never a peer.
pub const BASELINE: &str = "baseline";

/// The statically linked `throng`, where [`OURS`] is the dynamically linked one.
pub const STATIC_BINARY: &str = "static throng";
/// `throng-ipc` with its objects in shared memory. In that benchmark, [`OURS`] keeps them in private
/// memory.
pub const SHARED_STORE: &str = "shared store";
/// throng's general-purpose allocator, in the cases where [`OURS`] is a zone (an allocator for objects
/// of one size).
pub const HEAP: &str = "throng-heap";
/// Our single-threaded model of FreeBSD's per-CPU cache before Tkachuk's change. See `zone/buckets.rs`.
pub const SPLIT_BUCKETS: &str = "split buckets";
/// Our single-threaded model of that cache after his change.
pub const LIFO_BUCKETS: &str = "LIFO buckets";

/// Variants of our own code, which are shown in the tables but are not used in any ratio.
///
/// Every subject other than these, [`OURS`] and [`BASELINE`] is a peer.
/// A benchmark has no way to leave a peer out of its ratios.
const VARIANTS: [&str; 5] = [
    STATIC_BINARY,
    SHARED_STORE,
    HEAP,
    SPLIT_BUCKETS,
    LIFO_BUCKETS,
];

/// The default quantity: the time of one operation.
pub const TIME: &str = "time";

/// The time of a whole process, from spawn to exit.
pub const WALL_TIME: &str = "wall time";

/// The results of one benchmark.
#[derive(Debug, Default)]
pub struct Report {
    /// Lines for the heading: the peers' versions, and how to read the case names.
    pub about: Vec<String>,
    pub comparisons: Vec<Comparison>,
    /// What could not be measured on this machine, and why.
    pub left_out: Vec<String>,
}

/// One quantity of one case at one size, for each subject. Less is always better.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// What was run. It is the same at every size, so that a case can be plotted against size.
    pub case: String,
    pub size: usize,
    /// What was measured, such as `wall time`. Each quantity gets a table of its own.
    pub quantity: String,
    pub unit: String,
    pub ours: Measurement,
    /// Every subject but ours, by name. [`Comparison::add`] fills it.
    others: Vec<(String, Measurement)>,
    pub target: Option<Target>,
}

/// One subject's result in a [`Comparison`].
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    pub value: Summary,
    /// If `value` is wall time, the user and system time of the same runs, in the same unit.
    pub cpu: Option<Summary>,
}

/// What the project aims for a case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// Every peer's median is at least this many times ours.
    Ratio(f64),
    /// No sample of ours exceeds this, in the comparison's unit.
    AtMost(f64),
    /// Our median is at least this. It is for a speed-up, the one quantity of which more is better.
    AtLeast(f64),
}

impl Comparison {
    /// Compares named subjects, of which ours must be the first. `quantity` is a name and a unit.
    pub fn new<'a>(
        case: &str,
        size: usize,
        (quantity, unit): (&str, &str),
        subjects: impl IntoIterator<Item = (&'a str, Measurement)>,
    ) -> Self {
        let mut subjects = subjects.into_iter();
        let Some((OURS, ours)) = subjects.next() else {
            panic!("the first subject of {case} is not ours");
        };
        Self {
            case: case.into(),
            size,
            quantity: quantity.into(),
            unit: unit.into(),
            ours,
            others: subjects.map(|(name, other)| (name.into(), other)).collect(),
            target: None,
        }
    }

    /// A comparison that holds only our own samples so far.
    pub fn of_ours(
        case: &str,
        size: usize,
        quantity: (&str, &str),
        samples: impl IntoIterator<Item = f64>,
    ) -> Self {
        Self::new(case, size, quantity, [(OURS, Measurement::of(samples))])
    }

    pub fn with_target(self, target: Option<Target>) -> Self {
        Self { target, ..self }
    }

    /// Adds a subject. Its name alone decides whether it is a peer.
    pub fn add(&mut self, name: &str, measurement: Measurement) {
        self.others.push((name.into(), measurement));
    }

    /// Removes the variants of our own code that `is_unwanted` picks by name. Peers always stay.
    pub fn remove_variants(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        self.others
            .retain(|(name, _)| !(VARIANTS.contains(&name.as_str()) && is_unwanted(name)));
    }

    fn others(&self) -> impl Iterator<Item = (&str, &Measurement)> {
        self.others
            .iter()
            .map(|(name, other)| (name.as_str(), other))
    }

    /// The subjects that we are compared with: all but our own variants and the baseline.
    pub fn peers(&self) -> impl Iterator<Item = (&str, &Measurement)> {
        self.others().filter(|(name, _)| is_peer(name))
    }

    /// Each subject's name and result: ours, then the peers, then the rest.
    pub fn subjects(&self) -> impl Iterator<Item = (&str, &Measurement)> {
        std::iter::once((OURS, &self.ours))
            .chain(self.peers())
            .chain(self.others().filter(|(name, _)| !is_peer(name)))
    }

    /// The earlier release's result, under `--baseline`.
    pub fn baseline(&self) -> Option<&Measurement> {
        let (_, baseline) = self.others().find(|(name, _)| *name == BASELINE)?;
        Some(baseline)
    }

    /// The peer with the lowest median.
    pub fn best_peer(&self) -> Option<(&str, &Measurement)> {
        self.peers()
            .min_by(|(_, a), (_, b)| a.value.median.total_cmp(&b.value.median))
    }

    /// The best peer's name, if there are several peers to choose from.
    pub fn best_of_several(&self) -> Option<&str> {
        let (name, _) = self.best_peer().filter(|_| self.peers().count() > 1)?;
        Some(name)
    }

    /// The best peer's median divided by ours. It is `None` if there is no peer, or if our median is 0.
    pub fn ratio(&self) -> Option<f64> {
        let (_, best) = self.best_peer()?;
        Some(best.value.median / self.ours.value.median).filter(|ratio| ratio.is_finite())
    }

    /// Whether the target is met. `None` without a target, and in a comparison with the baseline,
    /// which runs no peers.
    pub fn met(&self) -> Option<bool> {
        Some(match self.target.filter(|_| self.baseline().is_none())? {
            Target::Ratio(floor) => self.ratio().is_some_and(|ratio| ratio >= floor),
            Target::AtMost(cap) => self.ours.value.max <= cap,
            Target::AtLeast(floor) => self.ours.value.median >= floor,
        })
    }
}

fn is_peer(name: &str) -> bool {
    name != BASELINE && !VARIANTS.contains(&name)
}

impl Measurement {
    /// A measurement without CPU time.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        Self {
            value: Summary::of(samples),
            cpu: None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ratio(floor) => write!(f, "{floor}x"),
            Self::AtMost(cap) => write!(f, "<= {cap}"),
            Self::AtLeast(floor) => write!(f, ">= {floor}"),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A comparison of wall time with one peer.
    pub fn comparison(ours: &[f64], peer: &[f64], target: Option<Target>) -> Comparison {
        let subjects = [(OURS, ours), ("peer", peer)]
            .map(|(name, samples)| (name, Measurement::of(samples.iter().copied())));
        Comparison::new("walk", 16_000, (WALL_TIME, "ms"), subjects).with_target(target)
    }

    #[test]
    fn a_ratio_target_is_a_floor_on_the_medians() {
        let met = |peer| comparison(&[1.0, 10.0, 90.0], &[peer], Some(Target::Ratio(50.0))).met();
        assert_eq!(met(500.0), Some(true));
        assert_eq!(met(499.0), Some(false));
    }

    #[test]
    fn a_cap_holds_for_every_run() {
        let met = |worst| comparison(&[3.0, 3.0, worst], &[50.0], Some(Target::AtMost(16.0))).met();
        assert_eq!(met(16.0), Some(true));
        assert_eq!(met(16.1), Some(false));
    }

    #[test]
    fn the_ratio_is_to_the_best_peer() {
        let mut both = comparison(&[2.0], &[100.0], None);
        both.add("quick", Measurement::of([6.0]));
        assert_eq!(both.ratio(), Some(3.0));
        assert_eq!(both.met(), None);
        let mut with_variant = comparison(&[2.0], &[100.0], None);
        with_variant.add(HEAP, Measurement::of([6.0]));
        assert_eq!(
            (with_variant.ratio(), with_variant.subjects().count()),
            (Some(50.0), 3)
        );
    }

    #[test]
    fn no_peer_can_be_left_out_of_the_ratio() {
        let subjects = [(OURS, 40.0), ("top", 1200.0), ("htop", 2800.0)]
            .map(|(name, time)| (name, Measurement::of([time])));
        let mut first_screen = Comparison::new("top -H", 16_000, ("first screen", "ms"), subjects);
        first_screen.remove_variants(|_| true);
        assert_eq!(
            (first_screen.ratio(), first_screen.best_of_several()),
            (Some(30.0), Some("top"))
        );
    }

    #[test]
    fn the_baseline_is_not_a_peer() {
        let mut walk = comparison(&[2.0], &[100.0], None);
        walk.add(BASELINE, Measurement::of([1.0]));
        assert_eq!((walk.ratio(), walk.best_of_several()), (Some(50.0), None));
    }
}
