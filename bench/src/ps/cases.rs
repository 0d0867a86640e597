//! Which commands run on which crowds, and the target for each.

use std::fmt;

use crate::harness::report::Target;
use crate::harness::user::Caller;

/// The size of the largest crowd. Every target for a ratio above 1 is at this size.
pub const TARGET_SIZE: usize = 16_000;
/// At these sizes start-up cost dominates, and throng changes from reading `/proc` to using BPF.
const SMALL_SIZES: [usize; 3] = [10, 100, 300];
/// These sizes only show the trend, so `--quick` leaves them out.
const MIDDLE_SIZES: [usize; 4] = [1_000, 2_000, 4_000, 8_000];
/// How many processes share the tasks of a [`Shape::Mixed`] crowd.
pub const MIXED_PROCESSES: usize = 200;

pub const NEVER_SLOWER: Target = Target::Ratio(1.0);
const PEAK_MIB: Target = Target::AtMost(16.0);

/// How a crowd's tasks are divided among processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// All in one process.
    Threads,
    /// Evenly among [`MIXED_PROCESSES`].
    Mixed,
    /// One task in each process.
    Processes,
}

/// The shape and size of a crowd.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub shape: Shape,
    pub tasks: usize,
}

/// A `ps` command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listing {
    FullThreads,
    BsdThreads,
    Every,
    Aux,
    OnePid,
}

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Case {
    pub listing: Listing,
    pub layout: Layout,
    pub caller: Caller,
}

/// Every case of a full run. Those that share a crowd are adjacent.
pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for tasks in SMALL_SIZES
        .into_iter()
        .chain(MIDDLE_SIZES)
        .chain([TARGET_SIZE])
    {
        for shape in [Shape::Threads, Shape::Mixed, Shape::Processes] {
            let layout = Layout { shape, tasks };
            for &listing in layout.listings() {
                cases.extend([Caller::Root, Caller::User].map(|caller| Case {
                    listing,
                    layout,
                    caller,
                }));
            }
        }
    }
    cases
}

impl Layout {
    pub fn processes(self) -> usize {
        match self.shape {
            Shape::Threads => 1,
            Shape::Mixed => MIXED_PROCESSES,
            Shape::Processes => self.tasks,
        }
    }

    pub fn threads_each(self) -> usize {
        self.tasks / self.processes()
    }

    /// The commands to run on this crowd. The one that opens the most files comes first, because the
    /// first is also run to warm the kernel's caches.
    fn listings(self) -> &'static [Listing] {
        use Listing::*;
        match (self.shape, SMALL_SIZES.contains(&self.tasks)) {
            (Shape::Mixed, true) => &[],
            (_, true) => &[Aux, Every],
            (Shape::Processes, false) => &[Aux, Every, OnePid],
            (_, false) => &[FullThreads, BsdThreads, Aux, Every],
        }
    }
}

impl Listing {
    /// The arguments, where `pid` is the argument of `-p`.
    pub fn args(self, pid: &str) -> Vec<&str> {
        match self {
            Self::FullThreads => vec!["-eLf"],
            Self::BsdThreads => vec!["axm"],
            Self::Every => vec!["-e"],
            Self::Aux => vec!["aux"],
            Self::OnePid => vec!["-p", pid],
        }
    }
}

impl Case {
    /// The name without the size.
    pub fn name(self) -> String {
        let shape = match self.layout.shape {
            Shape::Threads => "threads",
            Shape::Mixed => "mixed",
            Shape::Processes => "processes",
        };
        let caller = self.caller.name();
        format!(
            "ps {}, {shape}, {caller}",
            self.listing.args("PID").join(" ")
        )
    }

    pub fn in_quick_run(self) -> bool {
        !MIDDLE_SIZES.contains(&self.layout.tasks)
    }

    /// How many lines the header and the crowd account for. This process and `ps` itself add a few.
    pub fn min_lines(self) -> usize {
        1 + match self.listing {
            Listing::FullThreads => self.layout.tasks,
            Listing::BsdThreads => self.layout.tasks + self.layout.processes(),
            Listing::Every | Listing::Aux => self.layout.processes(),
            Listing::OnePid => 1,
        }
    }

    pub fn time_target(self) -> Option<Target> {
        use Listing::*;
        let (root, user) = match (self.listing, self.layout.shape, self.layout.tasks) {
            (FullThreads, _, TARGET_SIZE) => (50.0, 6.0),
            (BsdThreads, _, TARGET_SIZE) => (40.0, 4.0),
            (Every, Shape::Processes, TARGET_SIZE) => (40.0, 5.0),
            (Aux, Shape::Processes, TARGET_SIZE) => (20.0, 2.5),
            // The best peer of `ps -p` is procps's `ps -q`, which also reads only one process.
            (OnePid, _, TARGET_SIZE) | (Every | Aux, ..) => return Some(NEVER_SLOWER),
            _ => return None,
        };
        Some(Target::Ratio(match self.caller {
            Caller::Root => root,
            Caller::User => user,
        }))
    }

    /// Whether the case is one of the main results, which the docs always show: `ps -p` at
    /// [`TARGET_SIZE`], and any case whose target is a ratio above 1.
    pub fn is_headline(self) -> bool {
        self.time_target()
            .is_some_and(|target| target != NEVER_SLOWER || self.listing == Listing::OnePid)
    }

    pub fn memory_target(self) -> Option<Target> {
        (self.listing == Listing::FullThreads).then_some(PEAK_MIB)
    }
}

/// The name and the size: what `--only` matches.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.name(), self.layout.tasks)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_quick_run_keeps_every_target_above_never_slower() {
        let mut headline = all();
        headline.retain(|case| case.is_headline());
        // Two thread listings on two crowds and three process listings on one, for two callers.
        assert_eq!(headline.len(), (2 * 2 + 3) * 2);
        assert!(headline.iter().all(|case| case.in_quick_run()));
    }

    #[test]
    fn the_plain_listings_have_a_target_on_every_crowd() {
        for crowd in all().chunk_by(|a, b| a.layout == b.layout) {
            let plain = crowd
                .iter()
                .filter(|case| matches!(case.listing, Listing::Every | Listing::Aux));
            assert_eq!(
                plain.filter_map(|case| case.time_target()).count(),
                4,
                "{}",
                crowd[0]
            );
        }
    }

    #[test]
    fn every_crowd_has_exactly_the_size_it_is_reported_at() {
        for Case { layout, .. } in all() {
            assert_eq!(layout.processes() * layout.threads_each(), layout.tasks);
        }
    }

    #[test]
    fn no_two_cases_share_a_name_and_size() {
        let names: HashSet<String> = all().iter().map(Case::to_string).collect();
        assert_eq!(names.len(), all().len());
        assert!(names.contains("ps -p PID, processes, user, 16000"));
    }
}
