//! What a history lacks.

use super::History;
use crate::delta::Counter;
use crate::limits;
use crate::report::words::counted;

impl History {
    /// Notes something that could not be seen. `sentence` is to follow the words "Not seen:".
    pub fn note_unseen(&mut self, keyword: &'static str, sentence: impl Into<String>) {
        self.unseen.push((keyword, sentence.into()));
    }

    pub fn note_no_events(&mut self, cause: &str) {
        let note = format!(
            "short-lived tasks, except as CPU time that their parents reap: BPF cannot be used, because {cause}"
        );
        self.note_unseen("events", note);
    }

    /// Sets the limits at the end, and notes which could not be read.
    pub fn add_last_limits(&mut self, report: limits::Report) {
        self.limits[1] = report.limits;
        for (keyword, sentence) in report.unseen {
            match keyword {
                "processes" => self.note_unseen(keyword, "other users' processes (run as root)"),
                "namespace" => {
                    self.note_unseen(keyword, "the tasks outside this PID namespace");
                }
                "settings" | "cgroups" => {
                    self.note_unseen("limits", format!("some limits: {sentence}"))
                }
                // The rest are about single processes, as the note of `note_what_is_hidden` is.
                _ => {}
            }
        }
    }

    /// Notes the processes whose counters the caller may not read, and the counters that the kernel
    /// lacks.
    pub fn note_what_is_hidden(&mut self) {
        let hidden = (self.living())
            .filter(|one| !one.is_kernel_thread && !one.is_zombie)
            .filter(|one| !one.usage.is_known(Counter::ReadChars))
            .count();
        if hidden > 0 {
            let processes = counted(hidden, "process");
            let note = format!("the I/O, descriptors and futexes of {processes} (run as root)");
            self.note_unseen("traced", note);
        }
        if !(self.threads.iter()).any(|one| one.usage.is_known(Counter::RunDelay)) {
            self.note_unseen("run-delay", "run delay, which this kernel does not count");
        }
    }
}
