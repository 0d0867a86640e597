//! `throng record --status`.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use throng_analysis::report::words::{bytes, counted, duration, number};
use throng_archive::recording::{Recording, Sample};

use crate::view::json;
use crate::view::locale::Locale;
use crate::view::recording::{Recorders, span_of, time};
use crate::view::text::sanitize;

/// The text lists this many gaps, the latest ones.
const MAX_GAPS: usize = 20;

/// A place where one sample does not lead to the next.
struct Gap {
    times: [SystemTime; 2],
    /// A keyword, and words for a person.
    cause: (&'static str, &'static str),
}

struct Status<'a> {
    samples: &'a [Sample],
    recorders: Recorders,
    bytes: u64,
    gaps: Vec<Gap>,
    /// The time from sample to sample, gaps left out, and the recorder's CPU time in it.
    recorded: Duration,
    cost: Duration,
    steps: u32,
}

fn gap(earlier: &Sample, later: &Sample) -> Option<Gap> {
    let cause = if earlier.origin.boot != later.origin.boot {
        ("reboot", "the host rebooted")
    } else if earlier.origin.run != later.origin.run {
        ("stopped", "the recorder was stopped, or could not write")
    } else if !later.follows(earlier) {
        ("missing", "the recorder could not run, or samples are lost")
    } else if later.summary.has_clock_stepped(&earlier.summary) {
        ("clock", "the clock was set")
    } else {
        return None;
    };
    Some(Gap {
        times: [earlier, later].map(|one| one.summary.time),
        cause,
    })
}

/// Describes some samples, of which there is at least one.
pub fn describe(recording: &Arc<Recording>, samples: &[Sample], is_json: bool) -> Vec<u8> {
    let mut status = Status {
        samples,
        recorders: Recorders::of(recording, samples),
        bytes: recording.bytes(),
        gaps: samples
            .windows(2)
            .filter_map(|pair| gap(&pair[0], &pair[1]))
            .collect(),
        recorded: Duration::ZERO,
        cost: Duration::ZERO,
        steps: 0,
    };
    for pair in samples.windows(2).filter(|pair| pair[1].follows(&pair[0])) {
        status.recorded += pair[1].summary.uptime - pair[0].summary.uptime;
        (status.cost, status.steps) = (status.cost + pair[1].summary.cost, status.steps + 1);
    }
    if is_json {
        status.json()
    } else {
        status.text().into_bytes()
    }
}

impl Status<'_> {
    fn span(&self) -> [SystemTime; 2] {
        span_of(self.samples)
    }

    fn sum(&self, count: fn(&Sample) -> u32) -> usize {
        self.samples.iter().map(|one| count(one) as usize).sum()
    }

    fn max(&self, count: fn(&Sample) -> u32) -> u32 {
        self.samples.iter().map(count).max().unwrap_or(0)
    }

    fn cpu_percent(&self) -> f64 {
        self.cost.div_duration_f64(self.recorded) * 100.0
    }

    fn text(&self) -> String {
        let charset = Locale::from_environment().charset;
        let mut text = String::new();
        let mut line = |label: &str, words: String| {
            _ = writeln!(text, "{label:<9}{}", sanitize(words.as_bytes(), charset))
        };
        let hosts = self.recorders.hosts.join(&b", "[..]);
        line("Host", String::from_utf8_lossy(&hosts).into());
        line(
            "Span",
            format!(
                "{} {}",
                time::show_span(self.span()),
                time::format(self.span()[1], "%Z")
            ),
        );
        let mut samples = counted(self.samples.len(), "sample");
        let resident = bytes(f64::from(self.max(|one| one.summary.resident_kib)) * 1024.0);
        let mut cost = format!("at most {resident} resident");
        if self.steps > 0 {
            let each = |total: Duration| duration((total / self.steps).as_secs_f64());
            samples += &format!(", {} apart", each(self.recorded));
            cost = format!(
                "{}% of a CPU, {} a sample, {cost}",
                number(self.cpu_percent()),
                each(self.cost)
            );
        }
        line("Samples", samples);
        line("Size", bytes(self.bytes as f64));
        line("Cost", cost);
        line(
            "Tasks",
            format!(
                "at most {} at once, {} ended, {} dropped",
                counted(self.max(|one| one.summary.counts[1]) as usize, "thread"),
                self.sum(|one| one.summary.exits),
                counted(self.sum(|one| one.summary.dropped), "event")
            ),
        );
        if let Some(cause) = &self.recorders.no_events {
            line(
                "Lacks",
                format!(
                    "the tasks that no sample shows: BPF could not be used{}, because {cause}",
                    self.recorders.when()
                ),
            );
        }
        let (earlier, shown) = self.gaps.split_at(self.gaps.len().saturating_sub(MAX_GAPS));
        let first = match (earlier.len(), shown.len()) {
            (0, 0) => Some("none".into()),
            (0, _) => None,
            (more, _) => Some(format!("{more} earlier ones (--json lists all), and:")),
        };
        let gaps = shown
            .iter()
            .map(|gap| format!("{}: {}", time::show_span(gap.times), gap.cause.1));
        for (index, words) in first.into_iter().chain(gaps).enumerate() {
            line(if index == 0 { "Gaps" } else { "" }, words);
        }
        text
    }

    fn json(&self) -> Vec<u8> {
        let (mut out, [first, last]) = (Vec::new(), self.span());
        json::push_line(&mut out, |object| {
            object
                .text(
                    "host",
                    self.recorders.hosts.last().map_or(&[][..], Vec::as_slice),
                )
                .decimal("first", time::unix(first), 3)
                .decimal("last", time::unix(last), 3)
                .number("samples", self.samples.len())
                .decimal("seconds", self.recorded.as_secs_f64(), 3)
                .number("bytes", self.bytes)
                .decimal("cpu_seconds", self.cost.as_secs_f64(), 3)
                .decimal("cpu_percent", self.cpu_percent(), 2)
                .number("max_resident_kib", self.max(|one| one.summary.resident_kib))
                .number("max_threads", self.max(|one| one.summary.counts[1]))
                .number("ended", self.sum(|one| one.summary.exits))
                .number("dropped", self.sum(|one| one.summary.dropped))
                .flag("has_events", self.recorders.no_events.is_none())
                .objects("gaps", &self.gaps, |object, gap| {
                    let [from, to] = gap.times.map(time::unix);
                    object
                        .decimal("from", from, 3)
                        .decimal("to", to, 3)
                        .text("cause", gap.cause.0);
                });
        });
        out
    }
}
