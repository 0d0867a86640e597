//! The tasks that ended in a stretch of a recording, in a form that scans run over.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use throng_archive::SnapshotFile;
use throng_archive::recording::{self, Player, Recording};
use throng_scan::stored::{self, Builder};
use throng_scan::{Fields, Task, Ticks};

use super::{Recorded, Recorders, Stretch, with_warnings};
use crate::view::output::warn;
use crate::view::terminal::standard_name;
use crate::view::text::counted;

/// The most tasks that one listing has.
const MAX_TASKS: usize = 4_000_000;

/// Its `ended` counts from 1970.
pub type Exit = recording::Exit;

impl Recorded {
    /// How a task of [`open_exited`](Self::open_exited) ended.
    pub fn exit(&self, task: &Task<'_>) -> Option<&Exit> {
        self.exits.get(task.later_arguments.second as usize)
    }

    /// The tasks that ended in a stretch, in that order. They can be of several boots, so their host is
    /// one that booted in 1970.
    pub fn open_exited(directory: &Path, stretch: Stretch) -> Result<Self, String> {
        let recording = Arc::new(Recording::open(directory)?);
        with_warnings(&recording, || read(&recording, stretch))
    }
}

fn read(recording: &Arc<Recording>, stretch: Stretch) -> Result<Recorded, String> {
    let (times, samples) = stretch.samples(recording)?;
    let total: usize = samples.iter().map(|one| one.summary.exits as usize).sum();
    if total > MAX_TASKS {
        return Err(format!(
            "{total} tasks ended in that stretch, and one listing has at most {MAX_TASKS} (choose a shorter one with --since and --until)"
        ));
    }
    let last = samples[samples.len() - 1];
    let mut metadata = Player::new(recording.clone(), &last)?.metadata()?;
    let recorders = Recorders::of(recording, &samples);
    if recorders.no_events.is_some() {
        warn(format_args!(
            "the recorder could not use BPF{}, and then kept only the tasks that a sample showed, as it last showed them",
            recorders.when()
        ));
    }
    let steps = samples.windows(2);
    if let gaps @ 1.. = steps.filter(|pair| !pair[1].follows(&pair[0])).count() {
        warn(format_args!(
            "the tasks that ended in {} are missing (throng record --status lists the gaps)",
            counted(gaps as u64, "gap")
        ));
    }
    if let dropped @ 1.. = samples
        .iter()
        .map(|one| u64::from(one.summary.dropped))
        .sum()
    {
        warn(format_args!(
            "the recorder dropped {} in that stretch, so some tasks may be missing",
            counted(dropped, "event")
        ));
    }

    let unix = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
    };
    let (mut builder, mut exits) = (Builder::default(), Vec::<Exit>::with_capacity(total));
    let mut booted = 0;
    recording.exits(&times, |sample, exited| {
        metadata.users.extend(exited.users.clone());
        metadata.groups.extend(exited.groups.clone());
        // It varies a little from sample to sample, which must not change the order of starts.
        let own = (unix(sample.summary.time_of(Duration::ZERO)).as_millis()
            * u128::from(Ticks::PER_SECOND)
            / 1000) as u64;
        booted = if own.abs_diff(booted) > Ticks::PER_SECOND / 2 {
            own
        } else {
            booted
        };
        exited.for_each(|task, exit| {
            let ended = sample.summary.time_of(exit.ended);
            if !times.contains(&ended) || exits.len() >= 2 * MAX_TASKS {
                return;
            }
            if !metadata.terminals.contains_key(&task.terminal) {
                let name = standard_name(task.terminal);
                metadata
                    .terminals
                    .extend(name.map(|name| (task.terminal, name)));
            }
            let mut task = *task;
            task.started = Ticks(task.started.0.saturating_add(booted));
            // Even a TID and a start time can recur. So a field that no column shows has its exit's index.
            task.fields |= Fields::LATER_ARGUMENTS;
            task.later_arguments.second = exits.len() as u64;
            builder.push(&task, exits.len() as u32);
            exits.push(Exit {
                ended: unix(ended),
                ..*exit
            });
        });
    });
    let now = unix(last.summary.expires());
    let host = stored::host(now, now, metadata.host.memory_kib, metadata.host.pid_max);
    metadata.host = host.ok_or("the recording's time is out of range")?;
    let tasks = builder.finish_list(metadata.host.clone(), |index| exits[index as usize].ended);
    Ok(Recorded {
        file: SnapshotFile::from_parts(format!("{:?}", recording.path()), metadata, tasks),
        recording: recording.clone(),
        sample: last,
        exits,
    })
}
