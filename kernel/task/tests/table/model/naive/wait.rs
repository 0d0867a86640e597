//! Stops, and waiting.

use super::*;

impl Model {
    pub fn stop_or_continue(&mut self, process: usize, change: Change) {
        let (record, is_stop) = (self.process_mut(process), change != Change::Continued);
        if record.exit.is_some() || record.is_stopped == is_stop {
            return;
        }
        (record.is_stopped, record.unreported) = (is_stop, Some(change));
        let (leader, parent) = (record.leader, record.parent);
        let parent = parent.filter(|_| self.tracer_process(leader) != self.parent_process(process));
        for (watcher, _) in parent
            .into_iter()
            .chain(self.threads[&leader].tracer.filter(|_| !is_stop))
        {
            self.log
                .push(LogEntry::Changed(watcher, leader, change, Some(SIGCHLD)));
        }
    }

    /// Looks at every child and tracee of every thread, starting with the waiter's.
    pub fn find_event(
        &self,
        waiter: usize,
        resolved: ResolvedTarget,
        options: WaitOptions,
    ) -> Result<Option<(usize, Change)>, Error> {
        let mut watchers = self.process_of(waiter).threads.clone();
        let own_index = watchers
            .iter()
            .position(|&thread| thread == waiter)
            .unwrap();
        watchers.rotate_left(own_index);
        watchers.truncate(if options.contains(WaitOptions::NO_THREAD) {
            1
        } else {
            usize::MAX
        });
        let is_selected = |child: &Process| {
            options.contains(WaitOptions::ALL)
                || options.contains(WaitOptions::CLONE) == (child.exit_signal != SIGCHLD)
        };
        let candidates = watchers.into_iter().flat_map(|watcher| {
            let children = self
                .children(watcher)
                .into_iter()
                .map(|child| &self.processes[&child]);
            children
                .filter(|child| is_selected(child))
                .map(|child| child.leader)
                .chain(self.tracees(watcher).into_iter().rev())
        });

        let mut result = Err(Error::NoChild);
        for label in candidates {
            let (thread, process) = (&self.threads[&label], self.process_of(label));
            if matches!(resolved, ResolvedTarget::Thread(other) if other != label)
                || matches!(resolved, ResolvedTarget::Group(group) if group != process.group)
            {
                continue;
            }
            let is_tracing = self.tracer_process(label) == Some(self.process_label(waiter));
            let (change, required) = match (thread.trap, process.unreported) {
                _ if self.is_reapable(label) && (is_tracing || thread.tracer.is_none()) => (
                    process.exit.or(thread.exit).map(Change::Exited),
                    WaitOptions::EXITED,
                ),
                (Some(code), _) if is_tracing => {
                    (Some(Change::Trapped(code)), WaitOptions::empty())
                }
                (_, Some(Change::Continued)) => (process.unreported, WaitOptions::CONTINUED),
                _ => (
                    process.unreported.filter(|_| !is_tracing),
                    WaitOptions::STOPPED,
                ),
            };
            match change {
                Some(change) if options.contains(required) => return Ok(Some((label, change))),
                Some(Change::Exited(_)) => {}
                _ if is_tracing
                    && thread.state == Zombie
                    && !options.intersects(WaitOptions::EXITED | WaitOptions::CONTINUED) => {}
                _ => result = Ok(None),
            }
        }
        result
    }

    pub fn consume(&mut self, waiter: usize, thread: usize, change: Change) {
        let (own, process) = (self.process_label(waiter), self.process_label(thread));
        let Process {
            leader,
            cpu,
            children_cpu,
            ..
        } = self.processes[&process];
        match change {
            Change::Exited(_) if leader != thread => self.release(thread),
            Change::Exited(_) if self.parent_process(process) != Some(own) => self.detach(thread),
            Change::Exited(_) => {
                self.process_mut(own).children_cpu =
                    self.processes[&own].children_cpu + cpu + children_cpu;
                self.release(thread);
            }
            Change::Trapped(_) => self.thread_mut(thread).trap = None,
            _ => self.process_mut(process).unreported = None,
        }
    }
}
