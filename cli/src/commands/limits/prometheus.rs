//! The report of `limits` in Prometheus's text exposition format.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use throng_analysis::limits::{Kind, Limit, Report};

use super::report::oom_kills;

/// The maximum number of time series for each kind of limit. A kind such as `pids.max` has a series
/// for each *scope*, which is the user or cgroup that a limit applies to. The scopes that are
/// closest to their limits are kept.
const MAX_SCOPES: usize = 10;
/// The maximum number of counters of failed forks for one `pids.max`.
const MAX_COUNTERS: usize = 10;

/// Formats the report as metrics whose names start with `throng_`.
pub fn metrics(report: &Report) -> String {
    let mut scopes: HashMap<Kind, BTreeSet<String>> = HashMap::new();
    let series: Vec<_> = (report.limits.iter())
        .filter_map(|limit| {
            // The scope of these is the name of the process that is closest to its limit. As a
            // label, it would start a new time series whenever that process changed.
            let scope = if matches!(limit.kind, Kind::Mappings | Kind::Descriptors) {
                String::new()
            } else {
                label(&limit.applies_to)
            };
            let labels = format!("limit=\"{}\",scope=\"{scope}\"", limit.kind.name());
            // The limits come fullest first, so of several with the same scope, such as one user's
            // different soft limits, only the fullest is kept.
            let known = scopes.entry(limit.kind).or_default();
            (known.len() < MAX_SCOPES && known.insert(scope)).then_some((labels, limit))
        })
        .collect();

    let mut out = String::new();
    let mut family = |name: &str, help: &str, samples: Vec<(String, String)>| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            out,
            "# HELP throng_{name} {help}\n# TYPE throng_{name} {kind}"
        );
        for (labels, value) in samples {
            let _ = writeln!(out, "throng_{name}{labels} {value}");
        }
    };
    let each = |value: fn(&Limit) -> Option<String>| {
        let sample =
            |(labels, limit): &(String, &Limit)| Some((format!("{{{labels}}}"), value(limit)?));
        series.iter().filter_map(sample).collect::<Vec<_>>()
    };
    family(
        "limit_used",
        "How much of a limit is in use.",
        each(|limit| Some(limit.used.to_string())),
    );
    family(
        "limit_max",
        "The limit's value.",
        each(|limit| Some(limit.max.to_string())),
    );
    family(
        "limit_usage_ratio",
        "The share of a limit that is in use.",
        each(|limit| Some(format!("{:.6}", limit.ratio()))),
    );
    family(
        "limit_failures_total",
        "Forks that a cgroup's limit has refused.",
        (series
            .iter()
            .flat_map(|(labels, limit)| failure_counters(labels, limit)))
        .collect(),
    );
    let throttled = |limit: &Limit| Some(format!("{:.6}", limit.cpu.as_ref()?.throttled_share()?));
    for (name, help, samples) in [
        (
            "limit_oom_kills_total",
            "Processes of a cgroup that the OOM killer has killed.",
            each(|limit| Some(oom_kills(limit)?.to_string())),
        ),
        (
            "limit_throttled_ratio",
            "The share of periods in which a cgroup used up its CPU quota.",
            each(throttled),
        ),
    ] {
        if !samples.is_empty() {
            family(name, help, samples);
        }
    }
    family(
        "zombies",
        "Processes that have exited and are not reaped.",
        vec![(String::new(), report.zombies.to_string())],
    );
    let unseen: BTreeSet<_> = report.unseen.iter().map(|note| note.0).collect();
    let unseen = unseen
        .into_iter()
        .map(|what| (format!("{{what=\"{what}\"}}"), "1".into()));
    family("limits_unseen", "What could not be seen.", unseen.collect());
    out
}

/// The labels and the value of each of the kernel's counters of the forks that a limit refused. A
/// sum of them would fall when a cgroup beneath the limit is removed, so each has its own series.
fn failure_counters(labels: &str, limit: &Limit) -> Vec<(String, String)> {
    let own = |count: u64| (format!("{{{labels}}}"), count.to_string());
    if limit.failures_by_cgroup.is_empty() {
        return Vec::from_iter(limit.failures.map(own));
    }
    let counters = limit.failures_by_cgroup.iter().take(MAX_COUNTERS);
    counters
        .map(|(path, count)| match path.as_os_str().as_bytes() {
            path if path == limit.applies_to => own(*count),
            path => (
                format!("{{{labels},forked_in=\"{}\"}}", label(path)),
                count.to_string(),
            ),
        })
        .collect()
}

/// Escapes a label's value, which must be UTF-8. Control characters and invalid bytes become
/// `\xNN`, as in systemd's unit names.
fn label(bytes: &[u8]) -> String {
    let mut out = String::new();
    let escape_hex = |bytes: &[u8], out: &mut String| {
        bytes
            .iter()
            .for_each(|byte| _ = write!(out, "\\\\x{byte:02x}"))
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => out.extend(['\\', character]),
                _ if character.is_control() => {
                    escape_hex(character.encode_utf8(&mut [0; 4]).as_bytes(), &mut out)
                }
                _ => out.push(character),
            }
        }
        escape_hex(chunk.invalid(), &mut out);
    }
    out
}
