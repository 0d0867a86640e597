//! Moving between groups and sessions.

use super::*;

impl Model {
    pub fn setpgid(
        &mut self,
        caller: usize,
        pid: u32,
        pgid: u32,
        label: usize,
    ) -> Result<(), Error> {
        let (own, ns) = (self.process_label(caller), self.namespace_of(caller));
        let leader = if pid == 0 {
            Some(self.processes[&own].leader)
        } else {
            self.find_thread(ns, pid)
        };
        let leader = leader.ok_or(Error::NotFound)?;
        let Thread {
            process, numbers, ..
        } = self.threads[&leader].clone();
        let (is_child, session) = (
            self.parent_process(process) == Some(own),
            self.session_of(own),
        );
        let pgid = if pgid == 0 {
            number_in(&numbers, ns)
        } else {
            pgid
        };
        let existing = self
            .find_group(ns, pgid)
            .filter(|group| self.groups[group].1 == session);
        let errors = [
            (self.processes[&process].leader != leader, Error::Invalid),
            (
                is_child && self.session_of(process) != session,
                Error::NotPermitted,
            ),
            (
                is_child && self.processes[&process].has_execed,
                Error::HasExeced,
            ),
            (!is_child && process != own, Error::NotFound),
            (
                self.sessions[&self.session_of(process)] == numbers,
                Error::NotPermitted,
            ),
            (
                existing.is_none() && pgid != number_in(&numbers, ns),
                Error::NotPermitted,
            ),
        ];
        errors
            .into_iter()
            .try_for_each(|(applies, error)| if applies { Err(error) } else { Ok(()) })?;
        self.process_mut(process).group = existing.unwrap_or(label);
        self.groups
            .entry(existing.unwrap_or(label))
            .or_insert((numbers, session));
        self.drop_empty_groups();
        Ok(())
    }

    pub fn setsid(&mut self, caller: usize, label: usize) -> Result<(), Error> {
        let numbers = self.threads[&self.process_of(caller).leader]
            .numbers
            .clone();
        if self
            .groups
            .values()
            .map(|group| &group.0)
            .chain(self.sessions.values())
            .any(|pids_in_use| *pids_in_use == numbers)
        {
            return Err(Error::NotPermitted);
        }
        self.groups.insert(label, (numbers.clone(), label));
        self.sessions.insert(label, numbers);
        self.process_mut(self.process_label(caller)).group = label;
        self.drop_empty_groups();
        Ok(())
    }

    pub fn drop_empty_groups(&mut self) {
        let is_empty = |&group: &usize, _: &mut _| {
            group != 0
                && self
                    .processes
                    .values()
                    .all(|process| process.group != group)
        };
        self.log.extend(
            self.groups
                .extract_if(.., is_empty)
                .map(|(group, _)| LogEntry::Removed("group", group)),
        );
        let is_empty =
            |&session: &usize, _: &mut _| self.groups.values().all(|group| group.1 != session);
        self.log.extend(
            self.sessions
                .extract_if(.., is_empty)
                .map(|(session, _)| LogEntry::Removed("session", session)),
        );
    }
}
