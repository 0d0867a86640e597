//! Judging the windows of one part of a run.

use std::sync::Arc;

use throng_archive::recording::{Player, Recording, Sample};

use super::merge::{Sighted, Survivors};
use super::window::{Moment, Window};
use crate::report::{Error, Query, Summary};

/// Slow leaks are looked for from this many steps of a part, and in its run from half of those.
const COARSE_STEPS: usize = 6;

pub struct Part<'a> {
    pub query: &'a Query,
    pub samples: &'a [Sample],
    /// The fewest steps in a window.
    pub steps: usize,
    /// Whether its run has other parts, and so is judged too.
    pub keeps_samples: bool,
}

/// What some parts showed.
#[derive(Default)]
pub struct Found {
    pub findings: Vec<Sighted>,
    pub host: Option<Summary>,
    pub unseen: Vec<(&'static str, String)>,
    /// Whether a window had what was asked about, and why some other had not.
    pub has_focus: bool,
    pub why_no_focus: Option<Error>,
    /// Why some samples could not be read.
    pub failure: Option<Error>,
    /// The samples from which the whole run is yet to be judged.
    kept: Vec<Moment>,
    /// Those of the first window, for the sake of the part before.
    first_survivors: Option<Survivors>,
}

impl Part<'_> {
    pub fn read(&self, recording: &Arc<Recording>) -> Found {
        let mut found = Found::default();
        found.failure = self.read_into(recording, &mut found).err();
        found
    }

    fn read_into(&self, recording: &Arc<Recording>, found: &mut Found) -> Result<(), Error> {
        let last = self.samples.len() - 1;
        // Whether the sample with this index ends one of so many equal pieces.
        let ends =
            |index: usize, pieces: usize| index * pieces / last > (index - 1) * pieces / last;
        let windows = (last / self.steps).max(1);

        let mut player =
            Player::new(recording.clone(), &self.samples[0]).map_err(Error::Recording)?;
        let first = Moment::whole(&player)?;
        let mut window = Window::new(&first)?;
        let mut coarse = (windows > 1).then(|| Window::new(&first)).transpose()?;
        found.kept.extend(self.keeps_samples.then_some(first));
        for (index, sample) in self.samples.iter().enumerate().skip(1) {
            player.go_to(sample).map_err(Error::Recording)?;
            window.add_next(&mut player)?;
            if ends(index, windows) {
                let edge = Moment::without_threads(&player)?;
                window.complete(&edge)?;
                found.add_survivors(&window);
                found.judge(self.query, &window, false);
                found.add_host(
                    Summary::of(&window.history),
                    std::mem::take(&mut window.history.unseen),
                );
                window.restart(edge);
            }
            if let Some(coarse) = coarse.as_mut().filter(|_| ends(index, COARSE_STEPS)) {
                let moment = Moment::whole(&player)?;
                coarse.add_whole(&moment);
                if index == last {
                    coarse.complete(&moment)?;
                    found.judge(self.query, coarse, true);
                }
                found.kept.extend(
                    (self.keeps_samples && ends(index, COARSE_STEPS / 2)).then_some(moment),
                );
            }
        }
        Ok(())
    }
}

impl Found {
    /// A coarse window has only a few of its samples, and so shows only what grows.
    fn judge(&mut self, query: &Query, window: &Window, is_coarse: bool) {
        match query.focus(&window.history) {
            Ok(focus) => {
                self.has_focus = true;
                let mut findings = crate::report::find(&window.history, focus.as_ref());
                findings.retain(|one| !is_coarse || one.is_leak());
                self.findings
                    .extend(Sighted::all(window, findings, is_coarse));
            }
            Err(error) => self.why_no_focus = Some(error),
        }
    }

    fn add_survivors(&mut self, window: &Window) {
        if self.first_survivors.is_none() {
            self.first_survivors = Some(Survivors::of(window));
        } else if Survivors::matter_to(&self.findings, window) {
            Survivors::of(window).mark(&mut self.findings);
        }
    }

    fn add_host(&mut self, later: Summary, unseen: Vec<(&'static str, String)>) {
        self.host = Some(match self.host.take() {
            Some(earlier) => later.after(&earlier),
            None => later,
        });
        self.unseen
            .retain(|known| unseen.iter().all(|note| note.0 != known.0));
        self.unseen.extend(unseen);
    }

    /// Adds what later parts showed.
    pub fn append(&mut self, later: Self) {
        later
            .host
            .into_iter()
            .zip([later.unseen])
            .for_each(|(host, unseen)| self.add_host(host, unseen));
        (later.first_survivors).inspect(|them| them.mark(&mut self.findings));
        self.findings.extend(later.findings);
        self.kept.extend(later.kept);
        self.has_focus |= later.has_focus;
        self.why_no_focus = later.why_no_focus.or(self.why_no_focus.take());
        self.failure = later.failure.or(self.failure.take());
    }

    /// Looks for leaks in the whole run.
    pub fn judge_kept_samples(&mut self, query: &Query) {
        let mut kept = std::mem::take(&mut self.kept);
        // A part begins with the sample that ends the one before.
        kept.dedup_by_key(|moment| moment.sample.position);
        if let [first, .., last] = &kept[..] {
            let window = Window::new(first).and_then(|mut window| {
                kept[1..].iter().for_each(|moment| window.add_whole(moment));
                window.complete(last).map(|()| window)
            });
            match window {
                Ok(window) => self.judge(query, &window, true),
                Err(error) => self.failure = Some(error),
            }
        }
    }
}
