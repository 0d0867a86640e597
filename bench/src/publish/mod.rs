//! Writes a report into `performance.md` and `experiments.md`.
//!
//! Each benchmark and each of the [`figures`] has a block on one of those pages, from a line
//! `<!-- NAME -->` to the next `<!-- end -->`. Only the blocks are rewritten, on whichever page they
//! are. What a figure's table shows is left out of its benchmark's tables, so that each number
//! appears once.

mod figures;
mod markdown;
mod plot;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::harness::report::{Comparison, Report};
use figures::{FIGURES, Figure};

const PAGES: [&str; 2] = ["performance.md", "experiments.md"];
const END: &str = "<!-- end -->";

/// One series of values, by size.
struct Line {
    label: String,
    points: Vec<(usize, f64)>,
}

/// One chart of a figure: the original experiment's results, or ours.
struct Panel {
    title: &'static str,
    unit: &'static str,
    lines: Vec<Line>,
    /// How many of the lines are plotted. The rest are only in the table.
    drawn: usize,
}

/// Reads the two pages. It is also called before a benchmark runs, so that a missing page is reported
/// at once.
pub fn read_pages(docs: &Path) -> Result<Vec<String>> {
    let read = |name| {
        let page = docs.join(name);
        fs::read_to_string(&page).with_context(|| format!("cannot read {}", page.display()))
    };
    PAGES.into_iter().map(read).collect()
}

/// Rewrites the blocks and plots of the benchmark named `bench`. `host` describes the machine.
pub fn write(docs: &Path, bench: &str, host: &str, mut report: Report) -> Result<()> {
    let mut pages = read_pages(docs)?;
    fs::create_dir_all(docs.join("images"))?;
    let figures = || FIGURES.iter().filter(|figure| figure.bench == bench);
    for figure in figures() {
        let (panels, mut block) = (figure.panels(&report), String::new());
        if let Some(caption) = figure.caption {
            let file = format!("images/{}.svg", figure.name);
            fs::write(docs.join(&file), plot::draw(figure, &panels)?)?;
            block += &format!("![{caption}]({file})\n\n");
        }
        if figure.published.is_some() {
            block += &markdown::published_and_ours(figure, &panels);
        }
        replace(&mut pages, figure.name, &block)?;
    }
    figures()
        .filter(|figure| figure.published.is_some())
        .for_each(|figure| remove_shown_by(figure, &mut report.comparisons));
    figures::condense(bench, &mut report.comparisons);
    replace(&mut pages, bench, &markdown::tables(host, &report))?;
    for (name, page) in PAGES.into_iter().zip(pages) {
        fs::write(docs.join(name), page)?;
    }
    Ok(())
}

/// Removes the results that the figure's table shows, except those that a target or a ratio needs.
fn remove_shown_by(figure: &Figure, comparisons: &mut Vec<Comparison>) {
    comparisons.retain(|comparison| {
        comparison.target.is_some()
            || !comparison
                .subjects()
                .all(|(subject, _)| figure.shows(comparison, subject))
    });
    for comparison in comparisons {
        let whole = comparison.clone();
        comparison.remove_variants(|subject| figure.shows(&whole, subject));
    }
}

/// Replaces the contents of the block called `name`, on the page that has it.
fn replace(pages: &mut [String], name: &str, block: &str) -> Result<()> {
    let start = format!("<!-- {name} -->\n");
    for page in pages {
        if let Some((before, rest)) = page.split_once(&start)
            && let Some((_, after)) = rest.split_once(END)
        {
            *page = format!("{before}{start}\n{}\n\n{END}{after}", block.trim());
            return Ok(());
        }
    }
    bail!(
        "neither {} has a block from {} to {END}",
        PAGES.join(" nor "),
        start.trim()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::report::{LIFO_BUCKETS, Measurement, TIME, Target};

    #[test]
    fn the_pages_have_one_block_for_each_benchmark_and_figure() {
        let original = [
            include_str!("../../../docs/performance.md"),
            include_str!("../../../docs/experiments.md"),
        ];
        let names = crate::BENCHMARKS.iter().map(|benchmark| benchmark.name);
        for name in names.chain(FIGURES.iter().map(|figure| figure.name)) {
            let mut pages = original.map(String::from);
            replace(&mut pages, name, "").unwrap();
            let (pages, original) = (pages.concat(), original.concat());
            assert_eq!(
                pages.matches(END).count(),
                original.matches(END).count(),
                "{name}"
            );
            assert_eq!(pages.matches(&format!("<!-- {name} -->")).count(), 1);
        }
    }

    /// Publishes one comparison of the `zone` benchmark on two small pages, and returns them.
    fn publish_zone(docs: &Path, others: &[(&str, f64)]) -> Vec<String> {
        let pages = [
            format!("A\n<!-- zone -->\nold\n{END}\n"),
            format!("B\n<!-- tkachuk -->\n{END}\nC\n"),
        ];
        for (name, page) in PAGES.into_iter().zip(pages) {
            fs::write(docs.join(name), page).unwrap();
        }
        let mut comparison = Comparison::of_ours("batch", 10, (TIME, "ns"), [5.0]);
        for &(name, time) in others {
            comparison.add(name, Measurement::of([time]));
        }
        let report = Report {
            comparisons: vec![comparison.with_target(Some(Target::Ratio(300.0)))],
            ..Report::default()
        };
        write(docs, "zone", "a host", report).unwrap();
        read_pages(docs).unwrap()
    }

    #[test]
    fn a_rerun_is_beside_its_original_once_and_the_prose_stays() {
        let docs = tempfile::tempdir().unwrap();
        let pages = publish_zone(docs.path(), &[("glibc", 1234.0), (LIFO_BUCKETS, 7.77)]);
        let both = pages.concat();
        assert!(
            pages[0].contains("| batch | 10 | 5.00 | 1,234 | 246x | 300x, **unmet** |"),
            "{both}"
        );
        assert!(
            pages[1].contains("| 10 | 2.28 | 1.87 | 1.74 |  | 7.77 |")
                && both.matches("7.77").count() == 1,
            "{both}"
        );
        assert!(
            both.starts_with("A\n")
                && both.contains("\nB\n")
                && both.ends_with("\nC\n")
                && !both.contains("\nold\n")
        );
        assert!(
            fs::read_to_string(docs.path().join("images/tkachuk.svg"))
                .unwrap()
                .contains("Tkachuk")
        );
    }

    #[test]
    fn a_published_ratio_is_against_the_best_peer_and_names_it() {
        let docs = tempfile::tempdir().unwrap();
        let pages = publish_zone(docs.path(), &[("glibc", 1234.0), ("google-tcmalloc", 10.0)]);
        for line in [
            "| throng | glibc | google-tcmalloc | Best peer | Ratio | Target |",
            "| batch | 10 | 5.00 | 1,234 | 10.0 | google-tcmalloc | 2.00x | 300x, **unmet** |",
        ] {
            assert!(pages[0].contains(line), "{}", pages[0]);
        }
    }
}
