//! The keys that change something outside `top`: a signal, a nice value, or the saved settings.

use std::io;

use rustix::io::Errno;
use throng_scan::{Subject, Task};

use super::{AfterKey, Viewer};
use crate::commands::top::details::TaskId;
use crate::commands::top::rows::Listing;
use crate::commands::top::sample::Frame;
use crate::commands::top::{renice, saved};
use crate::view::signal::{Signal, Target};
use crate::view::text::{counted, sanitize};

/// The task that the user chose to act on. Its start time guards against its ID being reused while
/// the prompt is open.
#[derive(Clone)]
pub struct Chosen {
    id: TaskId,
    /// Its ID and name, for prompts and messages.
    pub title: String,
    pub nice: i32,
}

impl Chosen {
    pub fn new(task: &Task<'_>, frame: &Frame) -> Self {
        let kind = match task.subject {
            Subject::Process => "process",
            Subject::Thread => "thread",
        };
        let name = sanitize(task.name, frame.context.locale.charset);
        Self {
            id: TaskId::of(task),
            title: format!("{kind} {} ({name})", task.tid),
            nice: task.scheduling.nice,
        }
    }
}

impl Viewer {
    /// The frame, and the record of the cursor's row.
    fn chosen_record(&self) -> Result<(&Frame, u32), &'static str> {
        let (Some(frame), Listing::Tasks(rows)) = (&self.frame, &self.listing) else {
            return Err("Choose a task: Enter shows those of a group.");
        };
        let row = rows.get(self.cursor).ok_or("There is no task to choose.")?;
        Ok((frame, row.index))
    }

    /// The process to signal for the cursor's row. For a thread's row, that is the thread's
    /// process.
    pub(super) fn choose_to_signal(&self) -> Result<Chosen, &'static str> {
        if self.settings.is_secure {
            return Err("No signals are sent in secure mode, which -s or /etc/toprc sets.");
        }
        if !self.origin.is_real_procfs() {
            return Err("These tasks are not the running kernel's, so no signal can reach them.");
        }
        let (frame, index) = self.chosen_record()?;
        let process = frame.process(index).ok_or("That process has ended.")?;
        Ok(Chosen::new(&process, frame))
    }

    /// Sends the signal if the process is still the one that was chosen, and reports the outcome.
    pub(super) fn send(&mut self, chosen: &Chosen, signal: Signal) -> AfterKey {
        let Chosen { id, title, .. } = chosen;
        let opened = Target::open_if_started_at(&self.origin, id.pid, id.started);
        self.message = Some(
            match opened.and_then(|process| process.send(&self.origin, signal, None)) {
                Ok(()) => format!("Sent {signal} to {title}."),
                Err(Errno::SRCH) => format!("Nothing was sent: {title} has ended."),
                Err(errno) => format!("Cannot signal {title}: {}", io::Error::from(errno)),
            },
        );
        AfterKey::Scan
    }

    pub(super) fn choose_to_renice(&self) -> Result<Chosen, &'static str> {
        if self.settings.is_secure {
            return Err("No nice value is changed in secure mode, which -s or /etc/toprc sets.");
        }
        if !renice::is_own_namespace(&self.origin) {
            return Err("These tasks are not of this PID namespace, so they cannot be reniced.");
        }
        let (frame, index) = self.chosen_record()?;
        Ok(Chosen::new(&frame.task(index), frame))
    }

    /// Sets the nice value if the task is still the one that was chosen, and reports the outcome.
    pub(super) fn renice(&mut self, chosen: &Chosen, nice: i32) -> AfterKey {
        let Chosen { id, title, .. } = chosen;
        self.message = Some(match renice::set(&self.origin, *id, nice) {
            Ok(1) => format!("Set nice to {nice} for {title}."),
            Ok(count) => format!(
                "Set nice to {nice} for {} of {title}.",
                counted(count, "thread")
            ),
            Err(errno) => format!("Cannot renice {title}: {}.", renice::explain(errno)),
        });
        self.rereads_all = true;
        AfterKey::Scan
    }

    pub(super) fn save(&mut self) {
        let saved = saved::save(&self.settings);
        self.message = Some(saved.map_or_else(|error| error, |path| format!("Saved in {path:?}.")));
    }
}
