//! Copying some samples to a new recording.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use throng_scan::{Fields, Subject, Task, Tid};

use super::{Contents, ExitList, Exited, Player, Recording, Retention, Sample, Writer, directory};

/// Writes `samples`, and the tasks that ended at `times`, to the directory `out`, which must hold no
/// recording. Command lines are left out unless `has_arguments` is set.
///
/// # Errors
/// A sample cannot be read, or `out` cannot be written. The text says which. No segment is left in `out`.
pub fn export(
    recording: Arc<Recording>,
    samples: &[Sample],
    times: &RangeInclusive<SystemTime>,
    out: &Path,
    has_arguments: bool,
) -> Result<(), String> {
    let failed = |error| cannot_write(out, error);
    let Some(first) = samples.first() else {
        return Ok(());
    };
    let everything = Retention {
        max_bytes: u64::MAX,
        max_age: Duration::MAX,
    };
    let mut writer =
        Writer::open(out, everything, first.origin, SystemTime::UNIX_EPOCH).map_err(failed)?;
    if !directory::segments(out).map_err(failed)?.is_empty() {
        return Err(format!("{out:?} already holds a recording"));
    }
    copy(recording, samples, times, &mut writer, has_arguments)
        .and_then(|()| fs::write(out.join(directory::EXPORT_MARK), "").map_err(failed))
        .inspect_err(|_| {
            for number in directory::segments(out).unwrap_or_default() {
                _ = fs::remove_file(directory::path_of(out, number));
            }
        })
}

fn cannot_write(out: &Path, error: io::Error) -> String {
    format!("cannot write {out:?}: {error}")
}

fn copy(
    recording: Arc<Recording>,
    samples: &[Sample],
    times: &RangeInclusive<SystemTime>,
    writer: &mut Writer,
    has_arguments: bool,
) -> Result<(), String> {
    let (first, end) = (&samples[0], &samples[samples.len() - 1]);
    let (mut player, mut last) = (Player::new(recording.clone(), first)?, first);
    for sample in samples {
        if sample != first {
            player.go_to(sample)?;
        }
        let mut gone = Vec::new();
        if sample.origin != last.origin {
            // After a reboot, a TID and a start time do not identify a task.
            writer.begin_segment(sample.origin);
            gone.extend(writer.table().tasks().map(|task| task.tid));
        }
        // A leader's thread record goes by itself, when its process's is no longer followed by it.
        let table = player.table();
        let is_gone = |&(tid, _): &(Tid, Subject)| table.thread(tid).is_none();
        gone.extend(player.gone().filter(is_gone).map(|(tid, _)| tid));
        writer.update(
            with_leaders(&player)
                .into_iter()
                .map(|task| filtered(task, has_arguments)),
            &gone,
        );

        let mut metadata = player.metadata()?;
        metadata.has_arguments &= has_arguments;
        let (notes, mut exits) = (Vec::from_iter(player.notes()), ExitList::default());
        let mut summary = sample.summary;
        let mut add = |listed_by: &Sample, exited: &Exited<'_>| {
            metadata.users.extend(exited.users.clone());
            metadata.groups.extend(exited.groups.clone());
            exited.for_each(|task, exit| {
                if times.contains(&listed_by.summary.time_of(exit.ended)) {
                    let is_kept = exits.push(&filtered(*task, has_arguments), exit);
                    summary.dropped = summary.dropped.saturating_add((!is_kept).into());
                }
            });
        };
        add(sample, &player.exits()?);
        if sample == end {
            // A task is listed up to two samples after its end.
            recording.exits(&(end.summary.time..=*times.end()), |later, exited| {
                if later.position > end.position && later.origin.boot == end.origin.boot {
                    add(later, exited);
                }
            });
        }
        let contents = Contents {
            summary,
            metadata: &metadata,
            notes: &notes,
            exits: &exits,
        };
        (writer.append(&contents)).map_err(|error| cannot_write(writer.path(), error))?;
        last = sample;
    }
    Ok(())
}

fn filtered(mut task: Task<'_>, has_arguments: bool) -> Task<'_> {
    if !has_arguments {
        task.fields -= Fields::CMDLINE;
    }
    task
}

/// The records that changed, in the form that a scan gives: each process that has one, then its leader,
/// then its other threads.
fn with_leaders(player: &Player) -> Vec<Task<'_>> {
    let (table, mut tasks, mut last) = (player.table(), Vec::new(), None);
    let lone_leaders = player.gone().filter_map(|(tid, _)| table.thread(tid));
    for task in player.changed().chain(lone_leaders) {
        if last.replace(task.pid) != Some(task.pid) {
            let leader = table
                .thread(Tid(task.pid.0))
                .filter(|it| it.subject == Subject::Thread);
            tasks.extend(table.process(task.pid).into_iter().chain(leader));
        }
        tasks.extend((task.tid.0 != task.pid.0).then_some(task));
    }
    tasks
}
