//! Reparenting the children of a thread that exits.

use crate::host::Notifier;
use crate::records::{Init, ProcessRecord, Records, TaskRef, ThreadRecord};
use crate::store::Key;
use crate::{Error, Event, Host, Process, ProcessHandle, Table, ThreadState};

impl<H: Host> Table<H> {
    /// `PR_SET_CHILD_SUBREAPER`: sets whether a process adopts its orphaned descendants, within its
    /// own namespace. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn set_subreaper(
        &mut self,
        process: ProcessHandle,
        is_subreaper: bool,
    ) -> Result<(), Error> {
        (self.records).set_subreaper(self.records.processes.find(process.0)?, is_subreaper);
        Ok(())
    }
}

/// How far the search for a new parent has got.
#[derive(Default)]
pub(crate) enum Search {
    #[default]
    NotBegun,
    /// This ancestor is the next to be considered.
    At(Key),
    /// It is this thread.
    Found(Key),
}

impl Records {
    pub(crate) fn set_subreaper(&self, process: &ProcessRecord, is_subreaper: bool) {
        let was_subreaper = process.is_subreaper.replace(is_subreaper);
        (self.subreapers).add(i32::from(is_subreaper) - i32::from(was_subreaper));
    }

    /// Takes one step toward the new parent for the children of one of `process`'s threads, as Linux's
    /// `find_new_reaper`. It is another thread of the process, or the nearest subreaper, or the
    /// namespace's init. If what the last step found has gone, the search starts again.
    fn find_new_reaper<'r>(
        &'r self,
        process: &'r ProcessRecord,
        search: &mut Search,
    ) -> Option<&'r ThreadRecord> {
        let can_adopt = |it: &&ThreadRecord| {
            it.in_living.is_linked() || it.state.get() == ThreadState::Draining
        };
        if let Search::Found(key) = *search
            && let found @ Some(_) = self.threads.find(key).ok().filter(can_adopt)
        {
            return found;
        }
        let ancestor = match *search {
            Search::At(key) => self.processes.find(key).ok(),
            _ => None,
        };
        // A dead process no longer leads to its parent.
        let ancestor = ancestor.filter(|it| !self.leader(it).is(ThreadState::Dead));
        let first_living = |process: &ProcessRecord| process.living.first.follow(self);
        let own = match ancestor {
            Some(ancestor) => first_living(ancestor).filter(|_| ancestor.is_subreaper.get()),
            // If the process is in exec, choose the thread that is in exec. If it is exiting, choose
            // none of its threads. Otherwise the children would move again each time one of the killed
            // threads exits.
            None => (process.exec.follow(self))
                .or_else(|| first_living(process).filter(|_| process.exit.get().is_none())),
        };
        // The search stays within the namespace. With no subreaper anywhere, it stops at once.
        let namespace = process.namespace.at(self);
        let next = (self.watcher(&ancestor.unwrap_or(process).parent_link))
            .filter(|parent| self.subreapers.get() > 0 && parent.process.namespace.is(namespace));
        let found = match (own, next, namespace.init.get()) {
            (Some(thread), ..) => thread,
            (None, Some(parent), _) => {
                *search = Search::At(parent.process.header.key());
                return None;
            }
            (None, None, Init::Living(init)) => init
                .follow(self)
                .and_then(first_living)
                .expect("an init that has no living thread is draining"),
            (None, None, Init::Draining(thread)) => thread.follow(self).expect("it is an index"),
            _ => unreachable!("an init outlasts its namespace's threads"),
        };
        *search = Search::Found(found.header.key());
        Some(found)
    }
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    /// Gives a thread's oldest child to a new parent, as Linux's `forget_original_parent` and
    /// `reparent_leader` do for each, or else takes a step toward finding that parent.
    #[inline(never)]
    pub(crate) fn reparent_first(&mut self, parent: TaskRef<'t>, search: &mut Search) {
        let records = self.records;
        let Some(reaper) = records.find_new_reaper(parent.process, search) else {
            return;
        };
        let (reaper, child) = (
            records.task(reaper),
            records.watched(parent.thread.children.first.at(records)),
        );
        let is_other_process = !core::ptr::eq(reaper.process, parent.process);
        if is_other_process {
            // The new parent did not choose the exit signal, so it gets `SIGCHLD`.
            child.process.exit_signal.set(H::SIGCHLD);
        }
        records.unlink(&child.process.parent_link, parent);
        records.link_child(reaper, child.process, H::SIGCHLD);
        records.reindex(&child.process.parent_link, child, reaper);
        self.notify(Event::Reparented {
            child: Process::new(self.table, child.process),
        });
        self.notify_if_orphaned(child.process);
        // The last thread of an init reaps what it is given, even by another of its threads.
        let is_news = is_other_process || reaper.is(ThreadState::Draining);
        if is_news && child.is_reapable() && !child.is_traced() {
            self.notify_exit(child);
        }
    }
}
