//! Compares throng's output with procps's. Bytes must be equal, with two exceptions.
//!
//! - The viewer lists itself, and the two are different programs. In a row that shows the viewer's
//!   PID, the other words that hold a digit or a slash (sizes, times, masks, its path) may differ.
//! - Time passes. procps runs before and after throng, and where its two runs differ in a number,
//!   throng's may lie between them.

use std::process::Output;

use super::VIEWER_PID;
use super::line::{Expected, Line, OwnRow};
use crate::sandbox::{is_one_line, text};

const ROWS_SHOWN: usize = 2;

/// Checks that procps does what the line says it does.
pub fn check_expected(line: &Line, procps: &Output) -> Result<(), String> {
    let seen = match (procps.status.code(), procps.stderr.is_empty()) {
        (Some(0), _) if !procps.stdout.is_empty() => Some(Expected::Lists),
        (Some(1), true) => Some(Expected::SelectsNothing),
        (Some(1), false) => Some(Expected::Fails),
        _ => None,
    };
    if seen == Some(line.expected) {
        return Ok(());
    }
    let expected = line.expected;
    Err(format!(
        "  the line is wrong: not {expected:?} but {}",
        summary(procps)
    ))
}

/// Compares our run with the runs of procps before and after it. The error describes the difference.
pub fn check_outputs(
    line: &Line,
    before: &Output,
    ours: &Output,
    after: &Output,
) -> Result<(), String> {
    let stderr_fits = match before.stderr.is_empty() {
        true => ours.stderr.is_empty(),
        false => is_one_line(&ours.stderr),
    };
    if ours.status != before.status || !stderr_fits {
        return Err(format!(
            "  procps: {}\n  throng: {}",
            summary(before),
            summary(ours)
        ));
    }
    compare_listings(
        line.own_row,
        [before, ours, after].map(|output| &output.stdout[..]),
    )
}

fn compare_listings(own_row: OwnRow, listings: [&[u8]; 3]) -> Result<(), String> {
    let [before, ours, after] = listings.map(|listing| comparable_rows(listing, own_row));
    let agrees = |index: usize| match (before.get(index), ours.get(index), after.get(index)) {
        (Some(before), Some(ours), Some(after)) => is_bracketed(before, ours, after),
        _ => false,
    };
    let rows = 0..before.len().max(ours.len());
    let differing: Vec<usize> = rows.filter(|&index| !agrees(index)).collect();
    if differing.is_empty() {
        return Ok(());
    }
    let (count, theirs, mine) = (differing.len(), before.len(), ours.len());
    let mut report = format!("  {count} rows differ; procps has {theirs}, throng {mine}");
    for &index in differing.iter().take(ROWS_SHOWN) {
        let [theirs, mine] =
            [&before, &ours].map(|rows| rows.get(index).map_or(&[][..], Vec::as_slice));
        let column = theirs.iter().zip(mine).take_while(|(a, b)| a == b).count();
        report += &format!("\n  procps {:>4}: {}", index + 1, excerpt(theirs, column));
        report += &format!("\n  throng {:>4}: {}", index + 1, excerpt(mine, column));
    }
    Err(report)
}

/// The rows, each with its newline, and with the viewer's own masked.
fn comparable_rows(listing: &[u8], own_row: OwnRow) -> Vec<Vec<u8>> {
    let pid = VIEWER_PID.to_string();
    let (mut rows, mut anywhere) = (Vec::new(), Vec::new());
    let mut pid_position = None;
    for row in listing.split_inclusive(|&byte| byte == b'\n') {
        let row_words = || words(row).map(|(_, word)| word);
        // Under `m` the viewer's thread follows it, with a dash for a PID.
        let own_thread = pid_position.is_some_and(|at| row_words().nth(at) == Some(b"-"));
        pid_position = row_words().position(|word| word == pid.as_bytes());
        match own_row {
            _ if pid_position.is_none() && !own_thread => rows.push(row.to_vec()),
            OwnRow::Exact => rows.push(row.to_vec()),
            OwnRow::Masked => rows.push(mask(row, &pid)),
            OwnRow::Anywhere => anywhere.push(mask(row, &pid)),
        }
    }
    rows.extend(anywhere);
    rows
}

fn mask(row: &[u8], pid: &str) -> Vec<u8> {
    let varies = |byte: &u8| byte.is_ascii_digit() || *byte == b'/';
    let masked =
        words(row).map(
            |(_, word)| match word != pid.as_bytes() && word.iter().any(varies) {
                true => &b"#"[..],
                false => word,
            },
        );
    masked.collect::<Vec<_>>().join(&b' ')
}

/// The offset of the end of each word, and the word.
fn words(row: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    let pieces = row.split(|&byte| byte == b' ' || byte == b'\n');
    let placed = pieces.map(move |word| {
        next += word.len() + 1;
        (next - 1, word)
    });
    placed.filter(|(_, word)| !word.is_empty())
}

/// Whether each word of our row equals that in one of procps's rows, or is a number between the two.
fn is_bracketed(before: &[u8], ours: &[u8], after: &[u8]) -> bool {
    if ours == before || ours == after {
        return true;
    }
    if before == after || (ours.len() != before.len() && ours.len() != after.len()) {
        return false;
    }
    let [before, ours, after] = [before, ours, after].map(|row| words(row).collect::<Vec<_>>());
    let fits = |index: usize| {
        let [(before_end, before), (end, ours), (after_end, after)] =
            [before[index], ours[index], after[index]];
        (end == before_end || end == after_end)
            && (ours == before || ours == after || lies_between(before, ours, after))
    };
    ours.len() == before.len() && ours.len() == after.len() && (0..ours.len()).all(fits)
}

/// For numbers such as `12`, `3.5` and `01:07`, when all three are written alike.
fn lies_between(before: &[u8], ours: &[u8], after: &[u8]) -> bool {
    let read = |word: &[u8]| {
        let digits = text(word).replace(['.', ':'], "").parse::<u64>().ok()?;
        let form = text(word)
            .trim_start_matches(char::is_numeric)
            .replace(char::is_numeric, "0");
        Some((digits, form))
    };
    let (Some(before), Some(ours), Some(after)) = (read(before), read(ours), read(after)) else {
        return false;
    };
    let range = before.0.min(after.0)..before.0.max(after.0);
    ours.1 == before.1 && ours.1 == after.1 && range.contains(&ours.0)
}

/// The start of a row, and its part around `column`.
fn excerpt(row: &[u8], column: usize) -> String {
    let part =
        |start: usize, end: usize| row[start.min(row.len())..end.min(row.len())].escape_ascii();
    match column {
        0..100 => format!("|{}|", part(0, column.max(60) + 40)),
        _ => format!(
            "|{}| at {}: |{}|",
            part(0, 24),
            column - 40,
            part(column - 40, column + 40)
        ),
    }
}

fn summary(output: &Output) -> String {
    let stderr = text(&output.stderr);
    let (count, first) = (stderr.lines().count(), stderr.lines().next().unwrap_or(""));
    format!("{}, {count} lines on stderr: {first}", output.status)
}

fn agree(own_row: OwnRow, listings: [&str; 3]) -> bool {
    compare_listings(own_row, listings.map(str::as_bytes)).is_ok()
}

#[test]
fn only_numbers_in_the_viewers_own_row_may_differ() {
    let procps = "    1  8 S\n29999 12 R\n";
    let accepts = |own_row, ours| agree(own_row, [procps, ours, procps]);
    assert!(accepts(OwnRow::Masked, "    1  8 S\n29999 4 R\n"));
    assert!(!accepts(OwnRow::Exact, "    1  8 S\n29999 16 R\n"));
    assert!(!accepts(OwnRow::Masked, "    1  8 S\n29999 12 S\n"));
    assert!(!accepts(OwnRow::Masked, "    1  9 S\n29999 12 R\n"));
    assert!(!accepts(OwnRow::Masked, "    1  8 S \n29999 12 R\n"));
    assert!(!accepts(OwnRow::Masked, "29999 12 R\n    1  8 S\n"));
    assert!(accepts(OwnRow::Anywhere, "29999 12 R\n    1  8 S\n"));
    assert!(!accepts(OwnRow::Anywhere, "    1  8 S\n"));
}

#[test]
fn only_numbers_between_two_runs_of_procps_may_differ() {
    let accepts = |ours| agree(OwnRow::Masked, ["10.2 00:58 7\n", ours, " 9.7 01:01 7\n"]);
    assert!(accepts(" 9.9 01:00 7\n"));
    assert!(!accepts(" 9.6 01:00 7\n"));
    assert!(!accepts("9.9  01:00 7\n"));
    assert!(!accepts("  99 01:00 7\n"));
    assert!(!accepts(" 9.9 01:00 8\n"));
}
