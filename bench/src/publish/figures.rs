//! The plots, and the tables that put a published experiment's results beside those of our rerun.

use super::{Line, Panel};
use crate::boot::LINUX;
use crate::harness::report::{Comparison, OURS, Report, TIME, WALL_TIME};

/// A plot, a table or both, made from one benchmark's report.
pub struct Figure {
    /// The name of its block in the docs, and of its SVG file.
    pub name: &'static str,
    /// The benchmark whose report it is made from.
    pub bench: &'static str,
    /// The caption of its plot. `None` means that it has only a table.
    pub caption: Option<&'static str>,
    /// What a size counts, such as `Threads`. It labels the x axis and the table's first column.
    pub size: &'static str,
    /// Whether the sizes, and the values, are drawn on a logarithmic scale.
    pub is_logarithmic: [bool; 2],
    /// The results of the original experiment. A figure that has them also gets a table.
    pub published: Option<Published>,
    ours: Ours,
}

/// The results that the author of an experiment published.
pub struct Published {
    title: &'static str,
    unit: &'static str,
    sizes: &'static [usize],
    /// Each line's label, and its value at each of `sizes`.
    lines: &'static [(&'static str, &'static [f64])],
    /// Whether each value is a total, to be divided by its size.
    are_totals: bool,
}

/// Which of a report's results a figure shows.
struct Ours {
    title: &'static str,
    quantity: &'static str,
    /// The unit to show, and what to divide the report's values by to convert them to it.
    unit: (&'static str, f64),
    /// Each line's label, the start of its case's name, and its subject. A line gets the color of the
    /// published line with the same index.
    lines: &'static [(&'static str, &'static str, &'static str)],
    /// How many of the lines, from the first, are plotted. The rest are only in the table.
    drawn: usize,
}

const RERUN: &str = "Our rerun";
const FRANKE_SIZES: &[usize] = &[
    100, 2_000, 10_000, 20_000, 26_000, 30_000, 32_000, 32_700, 32_767,
];

#[rustfmt::skip]
pub const FIGURES: [Figure; 13] = [
    Figure {
        name: "ps-threads", bench: "ps", caption: Some("ps -eLf on one process, by its threads"),
        size: "Threads", is_logarithmic: [true, true], published: None,
        ours: Ours { title: "ps -eLf", quantity: WALL_TIME, unit: ("ms", 1.0), drawn: 3, lines: &[
            ("procps", "ps -eLf, threads, root", "procps"),
            ("throng, as a user", "ps -eLf, threads, user", OURS),
            ("throng, as root", "ps -eLf, threads, root", OURS),
        ] },
    },
    Figure {
        name: "franke", bench: "pid", caption: Some("The cost of allocating a PID, in 2002 and now"),
        size: "Tasks", is_logarithmic: [false, true],
        published: Some(Published {
            title: "Franke, 2002", unit: "µs for each PID", sizes: FRANKE_SIZES, are_totals: false, lines: &[
                ("retry", &[0.27, 2.0, 375.0, 3_095.0, 7_956.0, 19_584.0, 94_498.0, 656_270.0, 32_603_396.0]),
                ("bitmap", &[0.38, 14.4, 947.0, 4_595.0, 7_954.0, 10_947.0, 12_266.0, 13_369.0, 17_998.0]),
            ],
        }),
        ours: Ours { title: RERUN, quantity: TIME, unit: ("µs for each PID", 1e3), drawn: 6, lines: &[
            ("retry", "replace", "retry"),
            ("lazy sweep", "replace", "lazy-sweep"),
            ("Bitmap", "replace", OURS),
            ("sweep", "replace", "sweep"),
            ("hash probe", "replace", "hash-probe"),
            ("slot table", "replace", "slot-table"),
            ("adaptive", "replace", "adaptive"),
        ] },
    },
    Figure {
        name: "franke-searches", bench: "pid", caption: None, size: "Tasks", is_logarithmic: [false, false],
        published: Some(Published {
            title: "Franke, 2002", unit: "searches", sizes: FRANKE_SIZES, are_totals: false, lines: &[
                ("retry", &[2.0, 76.0, 1_818.0, 4_616.0, 6_413.0, 8_178.0, 486.0, 499.0, 10.0]),
                ("bitmap", &[2.0, 322.0, 2_763.0, 5_770.0, 7_533.0, 8_911.0, 487.0, 499.0, 10.0]),
            ],
        }),
        ours: Ours { title: RERUN, quantity: "searches", unit: ("searches", 1.0), drawn: 0, lines: &[
            ("retry", "replace", "retry"),
            ("sweep", "replace", "sweep"),
            ("lazy sweep", "replace", "lazy-sweep"),
        ] },
    },
    Figure {
        name: "schultz", bench: "fork-wait", caption: Some("A fork, exit and wait, by the number of other children"),
        size: "Children", is_logarithmic: [true, true], published: None,
        ours: Ours { title: "Our rerun of Schultz, 2004", quantity: TIME, unit: ("ns for a cycle", 1.0), drawn: 4, lines: &[
            ("retry", "cycle", "retry"),
            ("slot table", "cycle", "slot-table"),
            ("Bitmap", "cycle", OURS),
            ("hash probe", "cycle", "hash-probe"),
        ] },
    },
    Figure {
        name: "kernel-cpus", bench: "kernel", caption: Some("The speed-up of throng-kernel, by the number of CPUs"),
        size: "CPUs", is_logarithmic: [false, false], published: None,
        ours: Ours { title: "throng-kernel", quantity: crate::kernel::SPEED_UP, unit: ("calls a second, over those of one CPU", 1.0), drawn: 3, lines: &[
            ("cycle", "cycle", OURS),
            ("getppid", "getppid", OURS),
            ("semop", "semop", OURS),
        ] },
    },
    Figure {
        name: "knispel", bench: "ipc-keys", caption: Some("The cost of semget, in 2017 and now"),
        size: "Keys", is_logarithmic: [true, true],
        published: Some(Published {
            title: "Knispel, 2017", unit: "ns for each call", sizes: &[1, 10, 32, 100, 1_000, 10_000, 31_900], are_totals: true, lines: &[
                ("create, scan", &[3.5e3, 7.6e3, 16.2e3, 72.9e3, 5.63e6, 1.34e9, 17.6e9]),
                ("create, hash", &[4.9e3, 8.6e3, 15.9e3, 41.8e3, 0.50e6, 7.2e6, 22.2e6]),
                ("look up, scan", &[2.1e3, 4.5e3, 13.0e3, 82.9e3, 5.78e6, 1.47e9, 17.4e9]),
                ("look up, hash", &[2.5e3, 4.8e3, 10.8e3, 25.1e3, 0.22e6, 2.5e6, 7.8e6]),
            ],
        }),
        ours: Ours { title: RERUN, quantity: TIME, unit: ("ns for each call", 1.0), drawn: 4, lines: &[
            ("create, scan", "create", "linear scan"),
            ("create, shared", "create", "shared store"),
            ("look up, scan", "lookup", "linear scan"),
            ("look up, shared", "lookup", "shared store"),
            ("create, heap", "create", OURS),
            ("look up, heap", "lookup", OURS),
            ("create, kernel", "create", "kernel"),
            ("look up, kernel", "lookup", "kernel"),
        ] },
    },
    Figure {
        name: "tkachuk", bench: "zone", caption: Some("Split and last-in first-out buckets, in 2005 and now"),
        size: "Batch", is_logarithmic: [true, false],
        published: Some(Published {
            title: "Tkachuk, 2005", unit: "s for 100,000 sockets", sizes: &[1, 10, 100, 1_000], are_totals: false, lines: &[
                ("split", &[2.41, 2.28, 2.51, 2.84]),
                ("LIFO", &[2.06, 1.87, 2.27, 2.51]),
                ("LIFO, folded", &[1.85, 1.74, 2.18, 2.39]),
            ],
        }),
        ours: Ours { title: RERUN, quantity: TIME, unit: ("ns for each object", 1.0), drawn: 4, lines: &[
            ("split", "batch", "split buckets"),
            ("LIFO", "batch", "LIFO buckets"),
            ("filled, split", "filled", "split buckets"),
            ("filled, LIFO", "filled", "LIFO buckets"),
        ] },
    },
    Figure {
        name: "molnar", bench: "procfs", caption: Some("procps on a process of many threads, in 2003 and now"),
        size: "Threads", is_logarithmic: [true, true],
        published: Some(Published {
            title: "Molnar, 2003", unit: "s", sizes: &[1_000, 2_000, 4_000, 8_000, 16_000], are_totals: false, lines: &[
                ("ps, after", &[0.02, 0.03, 0.03, 0.03, 0.04]),
                ("threads, after", &[0.89, 1.72, 3.40, 6.87, 15.57]),
                ("top, after", &[0.11, 0.12, 0.12, 0.13, 0.16]),
                ("ps, before", &[0.77, 1.52, 3.13, 6.44, 13.81]),
                ("threads, before", &[0.93, 1.85, 3.78, 7.73, 18.37]),
                ("top, before", &[0.75, 1.53, 3.23, 7.60, 22.12]),
            ],
        }),
        ours: Ours { title: RERUN, quantity: TIME, unit: ("ms", 1.0), drawn: 3, lines: &[
            ("ps -e", "ps -e", OURS),
            ("ps axm", "ps axm", OURS),
            ("top -b -n1", "top", OURS),
        ] },
    },
    Figure {
        name: "boot-pid", bench: "boot", caption: Some("Allocating a PID, on the example kernel and on Linux"),
        size: "Tasks", is_logarithmic: [false, false], published: None,
        ours: Ours { title: "Franke: PID allocation", quantity: TIME, unit: ("µs for each clone", 1.0), drawn: 2, lines: &[
            ("throng", "clone", OURS),
            ("Linux", "clone", LINUX),
        ] },
    },
    Figure {
        name: "boot-fork", bench: "boot", caption: Some("A fork, exit and wait, on the example kernel and on Linux"),
        size: "Processes", is_logarithmic: [true, false], published: None,
        ours: Ours { title: "Schultz: fork, exit and wait", quantity: TIME, unit: ("µs for a cycle", 1.0), drawn: 2, lines: &[
            ("throng", "fork", OURS),
            ("Linux", "fork", LINUX),
        ] },
    },
    Figure {
        name: "boot-keys", bench: "boot", caption: Some("The cost of semget, on the example kernel and on Linux"),
        size: "Keys", is_logarithmic: [true, true], published: None,
        ours: Ours { title: "Knispel: System V keys", quantity: TIME, unit: ("µs for each call", 1.0), drawn: 6, lines: &[
            ("create, throng", "create", OURS),
            ("look up, throng", "look up", OURS),
            ("child, throng", "in a new process", OURS),
            ("create, Linux", "create", LINUX),
            ("look up, Linux", "look up", LINUX),
            ("child, Linux", "in a new process", LINUX),
        ] },
    },
    Figure {
        name: "boot-sockets", bench: "boot", caption: Some("Making and closing sockets, on the example kernel and on Linux"),
        size: "Batch", is_logarithmic: [true, false], published: None,
        ours: Ours { title: "Tkachuk: sockets", quantity: TIME, unit: ("µs for each socket", 1.0), drawn: 2, lines: &[
            ("throng", "socket", OURS),
            ("Linux", "socket", LINUX),
        ] },
    },
    Figure {
        name: "boot-proc", bench: "boot", caption: Some("busybox on a process of many threads, on the example kernel and on Linux"),
        size: "Threads", is_logarithmic: [true, true], published: None,
        ours: Ours { title: "Molnar: /proc", quantity: TIME, unit: ("ms", 1e3), drawn: 6, lines: &[
            ("ps, throng", "processes", OURS),
            ("ps -T, throng", "threads", OURS),
            ("top, throng", "top", OURS),
            ("ps, Linux", "processes", LINUX),
            ("ps -T, Linux", "threads", LINUX),
            ("top, Linux", "top", LINUX),
        ] },
    },
];

impl Figure {
    fn belongs_to_line(
        &self,
        line: &(&str, &str, &str),
        comparison: &Comparison,
        subject: &str,
    ) -> bool {
        comparison.quantity == self.ours.quantity
            && comparison.case.starts_with(line.1)
            && subject == line.2
    }

    /// Whether the figure includes this subject's result in `comparison`.
    pub fn shows(&self, comparison: &Comparison, subject: &str) -> bool {
        self.ours
            .lines
            .iter()
            .any(|line| self.belongs_to_line(line, comparison, subject))
    }

    /// The published panel, if there is one, and then ours.
    pub(super) fn panels(&self, report: &Report) -> Vec<Panel> {
        let theirs = self.published.as_ref().map(
            |Published {
                 title,
                 unit,
                 sizes,
                 lines,
                 are_totals,
             }| {
                let point = |(&size, value): (&usize, &f64)| {
                    (
                        size,
                        if *are_totals {
                            value / size as f64
                        } else {
                            *value
                        },
                    )
                };
                let line = |(label, values): &(&str, &[f64])| Line {
                    label: label.to_string(),
                    points: sizes.iter().zip(*values).map(point).collect(),
                };
                Panel {
                    title,
                    unit,
                    lines: lines.iter().map(line).collect(),
                    drawn: lines.len(),
                }
            },
        );
        let Ours {
            title,
            unit: (unit, scale),
            lines,
            drawn,
            ..
        } = self.ours;
        let line = |line: &(&str, &str, &str)| {
            let points = report.comparisons.iter().filter_map(|comparison| {
                let (_, measurement) = comparison
                    .subjects()
                    .find(|(subject, _)| self.belongs_to_line(line, comparison, subject))?;
                Some((comparison.size, measurement.value.median / scale))
            });
            Line {
                label: line.0.into(),
                points: points.collect(),
            }
        };
        theirs
            .into_iter()
            .chain([Panel {
                title,
                unit,
                lines: lines.iter().map(line).collect(),
                drawn,
            }])
            .collect()
    }
}

/// Removes the rows that the docs do not show. The report on standard output still has them.
pub fn condense(bench: &str, comparisons: &mut Vec<Comparison>) {
    match bench {
        // Many cases have only the target 1x. Of those that meet it, only the lowest ratio is kept, and
        // those of the largest dynamically linked crowd of processes, to go beside the static one's.
        "ps" => {
            let is_largest = |one: &Comparison| one.size == crate::ps::TARGET_SIZE;
            let is_routine = |one: &Comparison| {
                one.target == Some(crate::ps::NEVER_SLOWER)
                    && one.met() == Some(true)
                    && !(is_largest(one) && one.case.contains("processes"))
            };
            let closest = comparisons
                .iter()
                .filter(|one| is_routine(one))
                .filter_map(Comparison::ratio)
                .min_by(f64::total_cmp);
            comparisons.retain(|one| match is_routine(one) {
                true => one.ratio() == closest,
                false => {
                    one.met() == Some(false)
                        || (is_largest(one) && (one.target.is_some() || one.quantity == WALL_TIME))
                }
            });
        }
        "ps-pid" => comparisons
            .retain(|one| one.quantity == WALL_TIME || one.size == crate::ps::TARGET_SIZE),
        "kernel" => {
            comparisons.retain(|one| one.quantity != crate::kernel::SPEED_UP || one.size > 1)
        }
        // The plots have the sizes in between.
        "boot" => {
            let ends = |sizes: &[Comparison]| match sizes {
                [first, .., last] => vec![first.clone(), last.clone()],
                _ => sizes.into(),
            };
            let cases =
                comparisons.chunk_by(|a, b| (&a.case, &a.quantity) == (&b.case, &b.quantity));
            *comparisons = cases.flat_map(ends).collect();
        }
        "pid" => comparisons.retain(|one| one.quantity != "searches"),
        "ipc-keys" => comparisons.retain(|one| [100, 31_900, 1_000_000].contains(&one.size)),
        _ => {}
    }
}
