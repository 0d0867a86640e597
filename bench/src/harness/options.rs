//! The command-line options that a benchmark acts on.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::binary;
use super::rounds::Budget;

#[derive(Debug, Default, clap::Args)]
pub struct Options {
    /// Run fewer sizes, cases and rounds, for about a minute in all
    #[arg(long)]
    pub quick: bool,

    /// Run just the cases whose "NAME, SIZE" contains TEXT; if repeated, all must match
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub only: Vec<String>,

    /// Time this binary, and the libthrong.a beside it, instead of building the workspace's
    #[arg(long, value_name = "PATH")]
    throng: Option<PathBuf>,

    /// Time this statically linked binary too (ps and ps-pid). By default scripts/build-static
    /// builds one, unless --throng or --baseline is given
    #[arg(long, value_name = "PATH", conflicts_with = "baseline")]
    throng_static: Option<PathBuf>,

    /// Compare with this earlier release's binary instead of the peers (ps, ps-pid, top, snapshot
    /// and ipc-ops). With --quick there are fewer cases, but not fewer rounds
    #[arg(long, value_name = "PATH")]
    pub baseline: Option<PathBuf>,
}

impl Options {
    /// The cases whose text matches `--only`. It is an error if none does.
    pub fn select<Case: ToString>(&self, mut cases: Vec<Case>) -> Result<Vec<Case>> {
        let example = cases.last().map(Case::to_string).unwrap_or_default();
        cases.retain(|case| self.only.iter().all(|text| case.to_string().contains(text)));
        ensure!(
            !cases.is_empty(),
            "no case matches --only {:?} (cases have names such as {example:?})",
            self.only
        );
        Ok(cases)
    }

    /// The `throng` binary to time. It is built now, unless `--throng` gave its path.
    pub fn throng(&self) -> Result<PathBuf> {
        self.throng.clone().map_or_else(binary::build, Ok)
    }

    /// The statically linked `throng` to time. It is built now only if the other binary is too, so that
    /// the two are never of different source by accident.
    pub fn static_throng(&self) -> Result<Option<PathBuf>> {
        match (&self.throng_static, &self.throng, &self.baseline) {
            (None, None, None) => binary::build_static().map(Some),
            (given, ..) => Ok(given.clone()),
        }
    }

    /// A budget of `full` rounds, or of `quick` rounds in a quick run. A comparison with the
    /// baseline looks for small differences and has no slow peers, so it always gets `full`.
    pub fn rounds(&self, full: usize, quick: usize) -> Budget {
        let is_short = self.quick && self.baseline.is_none();
        Budget {
            rounds: if is_short { quick } else { full },
            time: Duration::ZERO,
        }
    }

    /// The line of a report's heading that says what throng is compared with.
    pub fn against(&self, peers: &str) -> String {
        match &self.baseline {
            Some(path) => format!("Against the baseline {}, without peers", path.display()),
            None => format!("Against {peers}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(only: &[&str]) -> Result<Vec<&'static str>> {
        let options = Options {
            only: only.iter().map(|&text| text.into()).collect(),
            ..Options::default()
        };
        options.select(vec!["aux, root", "aux, user", "axm, root"])
    }

    #[test]
    fn each_filter_narrows_the_cases() {
        assert_eq!(select(&[]).unwrap().len(), 3);
        assert_eq!(select(&["root"]).unwrap(), ["aux, root", "axm, root"]);
        assert_eq!(select(&["root", "aux"]).unwrap(), ["aux, root"]);
    }

    #[test]
    fn a_filter_that_matches_nothing_shows_what_a_name_looks_like() {
        let error = select(&["top"]).unwrap_err().to_string();
        assert!(
            error.contains("top") && error.contains("axm, root"),
            "{error}"
        );
    }
}
