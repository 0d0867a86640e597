//! Which commands run on which crowds, and the target for each.

use std::fmt;

use throng_testkit::Linkage;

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
/// The target of `ps -p` against procps's `ps -p` alone, which reads every process.
const AGAINST_PS_P: Target = Target::Ratio(300.0);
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
    /// The same, with a statically linked program. Only this crowd leaves the time to start `ps`
    /// unaffected: see [`Linkage::Dynamic`].
    StaticProcesses,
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
    WaitingThreads,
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

/// Every case of a full run. Those that share a crowd are adjacent, and so are those that differ only
/// in their caller.
pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for tasks in SMALL_SIZES
        .into_iter()
        .chain(MIDDLE_SIZES)
        .chain([TARGET_SIZE])
    {
        for shape in [
            Shape::Threads,
            Shape::Mixed,
            Shape::Processes,
            Shape::StaticProcesses,
        ] {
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
            Shape::Processes | Shape::StaticProcesses => self.tasks,
        }
    }

    pub fn linkage(self) -> Linkage {
        match self.shape {
            Shape::StaticProcesses => Linkage::Static,
            _ => Linkage::Dynamic,
        }
    }

    /// Whether this is one of the two crowds of [`TARGET_SIZE`] processes.
    pub fn has_most_processes(self) -> bool {
        self.processes() == TARGET_SIZE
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
            (Shape::StaticProcesses, _) if self.tasks != TARGET_SIZE => &[],
            (_, true) => &[Aux, Every],
            (Shape::Processes | Shape::StaticProcesses, false) => &[Aux, Every, OnePid],
            _ if self.tasks == TARGET_SIZE => {
                &[WaitingThreads, FullThreads, BsdThreads, Aux, Every]
            }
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
            Self::WaitingThreads => vec!["-eLo", "pid,tid,stat,wchan,cgroup"],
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
            Shape::StaticProcesses => "static processes",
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
            Listing::FullThreads | Listing::WaitingThreads => self.layout.tasks,
            Listing::BsdThreads => self.layout.tasks + self.layout.processes(),
            Listing::Every | Listing::Aux => self.layout.processes(),
            Listing::OnePid => 1,
        }
    }

    pub fn time_target(self) -> Option<Target> {
        use Listing::*;
        let (root, user) = match (self.listing, self.layout.shape, self.layout.tasks) {
            (FullThreads, _, TARGET_SIZE) => (90.0, 6.0),
            (WaitingThreads, _, TARGET_SIZE) if self.caller == Caller::Root => {
                return Some(Target::Ratio(30.0));
            }
            (BsdThreads, _, TARGET_SIZE) => (40.0, 4.0),
            (Every, Shape::StaticProcesses, TARGET_SIZE) => (80.0, 7.0),
            (Aux, Shape::StaticProcesses, TARGET_SIZE) => (40.0, 3.5),
            // The best peer of `ps -p` is procps's `ps -q`, which also reads only one process.
            (OnePid, _, TARGET_SIZE) | (Every | Aux, ..) => return Some(NEVER_SLOWER),
            _ => return None,
        };
        Some(Target::Ratio(match self.caller {
            Caller::Root => root,
            Caller::User => user,
        }))
    }

    /// The second target of `ps -p`, which is against procps's `ps -p` alone.
    pub fn target_against_ps_p(self) -> Option<Target> {
        (self.listing == Listing::OnePid && self.layout.shape == Shape::StaticProcesses)
            .then_some(AGAINST_PS_P)
    }

    /// Whether the case is one of the main results: those in which procps reads [`TARGET_SIZE`] tasks.
    pub fn is_headline(self) -> bool {
        let lists_threads = !matches!(
            self.listing,
            Listing::Every | Listing::Aux | Listing::OnePid
        );
        self.layout.has_most_processes() || (lists_threads && self.layout.tasks == TARGET_SIZE)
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
        // Three thread listings on two crowds and three process listings on two, for two callers.
        assert_eq!(headline.len(), (3 * 2 + 3 * 2) * 2);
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
