//! What a benchmark found, and whether that meets its targets.

use std::fmt;

use super::stats::Summary;

/// The name of our own subject in every benchmark.
pub const OURS: &str = "throng";

/// The quantity that goes without saying: the time of one operation.
pub const TIME: &str = "time";

/// Everything that one benchmark has to say.
#[derive(Debug, Default)]
pub struct Report {
    /// Lines for the heading: the peers' versions, and how to read the case names.
    pub about: Vec<String>,
    pub comparisons: Vec<Comparison>,
    /// What could not be measured here, and why.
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
    pub ours: Figures,
    /// Each peer's name and figures.
    pub peers: Vec<(String, Figures)>,
    /// Subjects shown beside the peers, which count toward no ratio.
    pub extras: Vec<(String, Figures)>,
    pub target: Option<Target>,
}

/// One subject's side of a [`Comparison`].
#[derive(Clone, Copy, Debug)]
pub struct Figures {
    pub value: Summary,
    /// Where the value is wall time: user and system time of the same runs, in the same unit.
    pub cpu: Option<Summary>,
}

/// What the project promises for a case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// Every peer's median is at least this many times ours.
    Ratio(f64),
    /// No run of ours exceeds this, in the comparison's unit.
    AtMost(f64),
}

impl Comparison {
    /// Our samples of a quantity, which has a name and a unit, with no peer or target yet.
    pub fn alone(
        case: &str,
        size: usize,
        (quantity, unit): (&str, &str),
        samples: impl IntoIterator<Item = f64>,
    ) -> Self {
        Self {
            case: case.into(),
            size,
            quantity: quantity.into(),
            unit: unit.into(),
            ours: Figures::of(samples),
            peers: Vec::new(),
            extras: Vec::new(),
            target: None,
        }
    }

    /// The best peer's median over ours, or `None` without a peer or if ours is 0.
    pub fn ratio(&self) -> Option<f64> {
        let medians = self.peers.iter().map(|(_, peer)| peer.value.median);
        Some(medians.min_by(f64::total_cmp)? / self.ours.value.median)
            .filter(|ratio| ratio.is_finite())
    }

    /// Whether the target is met, or `None` without a target.
    pub fn met(&self) -> Option<bool> {
        Some(match self.target? {
            Target::Ratio(floor) => self.ratio().is_some_and(|ratio| ratio >= floor),
            Target::AtMost(cap) => self.ours.value.max <= cap,
        })
    }

    /// Each subject's name and figures, ours first.
    pub fn subjects(&self) -> impl Iterator<Item = (&str, &Figures)> {
        let others = self.peers.iter().chain(&self.extras);
        std::iter::once((OURS, &self.ours))
            .chain(others.map(|(name, other)| (name.as_str(), other)))
    }

    /// Makes extras of the peers that `is_extra` picks by name.
    pub fn set_aside(&mut self, is_extra: impl Fn(&str) -> bool) {
        self.extras
            .extend(self.peers.extract_if(.., |(name, _)| is_extra(name)));
    }
}

impl Figures {
    /// Figures with no CPU time beside them.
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
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A comparison of wall time with one peer.
    pub fn comparison(ours: &[f64], peer: &[f64], target: Option<Target>) -> Comparison {
        Comparison {
            case: "walk".into(),
            size: 16_000,
            quantity: "wall time".into(),
            unit: "ms".into(),
            ours: Figures::of(ours.iter().copied()),
            peers: vec![("peer".into(), Figures::of(peer.iter().copied()))],
            extras: Vec::new(),
            target,
        }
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
        both.peers.push(("quick".into(), Figures::of([6.0])));
        assert_eq!(both.ratio(), Some(3.0));
        assert_eq!(both.met(), None);
        both.set_aside(|name| name == "quick");
        assert_eq!((both.ratio(), both.subjects().count()), (Some(50.0), 3));
    }
}
