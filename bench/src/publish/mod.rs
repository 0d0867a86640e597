//! Putting a report in `performance.md`.
//!
//! The page has a block for each benchmark and for each of the [`figures`], from a line `<!-- NAME -->` to the next
//! `<!-- end -->`. Only those are rewritten. What a figure's table shows is left out of its benchmark's, so that each
//! number stands once.

mod figures;
mod markdown;
mod plot;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::harness::report::{Comparison, Report};
use figures::{FIGURES, Figure};

const PAGE: &str = "performance.md";
const END: &str = "<!-- end -->";

/// Some values by size.
struct Line {
    label: String,
    points: Vec<(usize, f64)>,
}

/// One side of a figure.
struct Panel {
    title: &'static str,
    unit: &'static str,
    lines: Vec<Line>,
    /// How many of them are drawn.
    drawn: usize,
}

/// Fails now if [`write`] would for want of the page.
pub fn check(docs: &Path) -> Result<String> {
    let page = docs.join(PAGE);
    fs::read_to_string(&page).with_context(|| format!("cannot read {}", page.display()))
}

/// `host` says where and how the report was made.
pub fn write(docs: &Path, bench: &str, host: &str, mut report: Report) -> Result<()> {
    let mut page = check(docs)?;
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
            block += &markdown::beside(figure, &panels);
        }
        page = replace(&page, figure.name, &block)?;
    }
    figures()
        .filter(|figure| figure.published.is_some())
        .for_each(|figure| take_out(figure, &mut report.comparisons));
    figures::condense(bench, &mut report.comparisons);
    page = replace(&page, bench, &markdown::tables(host, &report))?;
    Ok(fs::write(docs.join(PAGE), page)?)
}

fn take_out(figure: &Figure, comparisons: &mut Vec<Comparison>) {
    comparisons.retain(|comparison| {
        comparison.target.is_some()
            || !comparison
                .subjects()
                .all(|(subject, _)| figure.shows(comparison, subject))
    });
    for comparison in comparisons {
        let mut extras = std::mem::take(&mut comparison.extras);
        extras.retain(|(subject, _)| !figure.shows(comparison, subject));
        comparison.extras = extras;
    }
}

fn replace(page: &str, name: &str, block: &str) -> Result<String> {
    let start = format!("<!-- {name} -->\n");
    let parts = page
        .split_once(&start)
        .and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) =
        parts.with_context(|| format!("{PAGE} has no block from {} to {END}", start.trim()))?;
    Ok(format!("{before}{start}\n{}\n\n{END}{after}", block.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::report::{Figures, TIME, Target};

    #[test]
    fn the_page_has_a_block_for_each_benchmark_and_figure() {
        let page = include_str!("../../../docs/performance.md");
        let names = crate::BENCHMARKS.iter().map(|benchmark| benchmark.name);
        for name in names.chain(FIGURES.iter().map(|figure| figure.name)) {
            assert_eq!(
                replace(page, name, "").unwrap().matches(END).count(),
                page.matches(END).count(),
                "{name}"
            );
        }
    }

    #[test]
    fn a_rerun_stands_beside_its_original_once_and_the_prose_stays() {
        let docs = tempfile::tempdir().unwrap();
        fs::write(
            docs.path().join(PAGE),
            format!("A\n<!-- zone -->\nold\n{END}\nB\n<!-- tkachuk -->\n{END}\nC\n"),
        )
        .unwrap();
        let comparison = |size| Comparison {
            peers: vec![("glibc".into(), Figures::of([1234.0]))],
            extras: vec![("LIFO buckets".into(), Figures::of([7.77]))],
            target: Some(Target::Ratio(300.0)),
            ..Comparison::alone("batch", size, (TIME, "ns"), [5.0])
        };
        let report = Report {
            comparisons: vec![comparison(10)],
            ..Report::default()
        };
        write(docs.path(), "zone", "a host", report).unwrap();
        let page = check(docs.path()).unwrap();
        assert!(
            page.contains("| batch | 10 | 5.00 | 1,234 | 246x | 300x, **unmet** |"),
            "{page}"
        );
        assert!(
            page.contains("| 10 | 2.28 | 1.87 | 1.74 |  | 7.77 |")
                && page.matches("7.77").count() == 1,
            "{page}"
        );
        assert!(
            page.starts_with("A\n")
                && page.contains("\nB\n")
                && page.ends_with("\nC\n")
                && !page.contains("\nold\n")
        );
        assert!(
            fs::read_to_string(docs.path().join("images/tkachuk.svg"))
                .unwrap()
                .contains("Tkachuk")
        );
    }
}
