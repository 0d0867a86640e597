//! Stops, and waiting.

use super::*;

impl Model {
    pub fn stop_or_continue(&mut self, process: usize, change: Change) {
        let (record, is_stop) = (self.p(process), change != Change::Continued);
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
            self.notes
                .push(Note::Changed(watcher, leader, change, Some(SIGCHLD)));
        }
    }

    /// Looks at every child and tracee of every thread, starting with the waiter's.
    pub fn find_news(
        &self,
        waiter: usize,
        aim: Aim,
        options: WaitOptions,
    ) -> Result<Option<(usize, Change)>, Error> {
        let mut watchers = self.process_of(waiter).threads.clone();
        let own_place = watchers
            .iter()
            .position(|&thread| thread == waiter)
            .unwrap();
        watchers.rotate_left(own_place);
        watchers.truncate(if options.contains(WaitOptions::NO_THREAD) {
            1
        } else {
            usize::MAX
        });
        let is_taken = |child: &Process| {
            options.contains(WaitOptions::ALL)
                || options.contains(WaitOptions::CLONE) == (child.exit_signal != SIGCHLD)
        };
        let charges = watchers.into_iter().flat_map(|watcher| {
            let children = self
                .children(watcher)
                .into_iter()
                .map(|child| &self.processes[&child]);
            children
                .filter(|child| is_taken(child))
                .map(|child| child.leader)
                .chain(self.tracees(watcher).into_iter().rev())
        });

        let mut result = Err(Error::NoChild);
        for label in charges {
            let (thread, process) = (&self.threads[&label], self.process_of(label));
            if matches!(aim, Aim::Thread(other) if other != label)
                || matches!(aim, Aim::Group(group) if group != process.group)
            {
                continue;
            }
            let is_tracing = self.tracer_process(label) == Some(self.owner(waiter));
            let (change, asks) = match (thread.trap, process.unreported) {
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
                Some(change) if options.contains(asks) => return Ok(Some((label, change))),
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
        let (own, process) = (self.owner(waiter), self.owner(thread));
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
                self.p(own).children_cpu = self.processes[&own].children_cpu + cpu + children_cpu;
                self.release(thread);
            }
            Change::Trapped(_) => self.t(thread).trap = None,
            _ => self.p(process).unreported = None,
        }
    }
}
