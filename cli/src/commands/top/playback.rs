//! Moving from sample to sample of a recording.

use std::sync::Arc;

use throng_archive::recording::{Player, Recording, Sample};

use crate::view::origin::Origin;
use crate::view::recording::Recorded;

pub struct Playback {
    pub recording: Arc<Recording>,
    /// It is made when it is first needed.
    player: Option<Player>,
    /// The samples that were rebuilt last.
    recent: Vec<Origin>,
}

impl Playback {
    /// `origin` is a sample of `recording` that has been rebuilt already.
    pub fn new(recording: Arc<Recording>, origin: &Origin) -> Self {
        Self {
            recording,
            player: None,
            recent: vec![origin.clone()],
        }
    }

    /// Rebuilds a sample, and the one that it follows if there is one. The rates are from that to this.
    pub fn pair(&mut self, sample: &Sample) -> Result<(Option<Origin>, Origin), String> {
        let before = self
            .recording
            .before(sample.position)
            .filter(|before| sample.follows(before));
        let before = before.and_then(|before| self.origin(&before).ok());
        let now = self.origin(sample)?;
        self.recent = before.iter().chain([&now]).cloned().collect();
        Ok((before, now))
    }

    fn origin(&mut self, sample: &Sample) -> Result<Origin, String> {
        let is_wanted = |origin: &&Origin| origin.recorded().is_some_and(|it| it.sample == *sample);
        if let Some(origin) = self.recent.iter().find(is_wanted) {
            return Ok(origin.clone());
        }
        let player = match &mut self.player {
            Some(player) => player.go_to(sample).map(|()| player)?,
            none => none.insert(Player::new(self.recording.clone(), sample)?),
        };
        Ok(Origin::Recorded(Recorded::of(player)?.into()))
    }
}
