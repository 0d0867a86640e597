//! How a wait finds a child without looking at the others.
//!
//! A *tie* joins a watcher to a child or a tracee. The watcher's process files it in up to three
//! trees, and [`Table::refile`] keeps it where its target's state says it belongs.
//!
//! | Tree | Holds | In order of | Answers |
//! |---|---|---|---|
//! | broods | One tie of each *brood* | hope, kind, group, watcher | Is there anything to wait for? |
//! | news | Ties with something to report | class, watcher, age | Which is reported first? |
//! | news by group | The same | group, class, watcher, age | And within one group? |
//!
//! A brood is the ties that agree in all of those keys. The rest hang in a ring from the one in
//! the tree, so a million children of one thread in one group are one node.

use crate::records::{GroupRecord, Job, MATES, ProcessRecord, ThreadRecord, Tie};
use crate::store::{Ix, Ring};
use crate::{Change, Host, Table, ThreadState};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A child that exits with `SIGCHLD`.
    #[default]
    Child,
    /// Any other child.
    Clone,
    Tracee,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Child, Self::Clone, Self::Tracee];
}

/// Which waits a tie keeps from failing with `ECHILD`. A zombie that can be reaped has none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hope {
    Any,
    /// Not those for stops alone: it is a traced leader that has exited before its other threads.
    NotStops,
}

impl Hope {
    pub const ALL: [Self; 2] = [Self::Any, Self::NotStops];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum News {
    Exit,
    Stop,
    Trap,
    Continue,
}

impl News {
    pub const COUNT: u32 = 4;

    /// A wait takes or leaves each such pair whole.
    #[inline]
    pub fn class(self, kind: Kind) -> u32 {
        kind as u32 * Self::COUNT + self as u32
    }

    #[inline]
    fn of(change: Change) -> Self {
        match change {
            Change::Exited(_) => Self::Exit,
            Change::Stopped(_) => Self::Stop,
            Change::Trapped(_) => Self::Trap,
            Change::Continued => Self::Continue,
        }
    }
}

impl Tie {
    #[inline]
    pub(crate) fn class(&self) -> u32 {
        self.news.map_or(u32::MAX, |news| news.class(self.kind))
    }

    #[inline]
    fn brood(&self) -> (Option<Hope>, Kind, u32, u32) {
        (self.hope, self.kind, self.group.get(), self.watcher.get())
    }
}

#[inline(always)]
fn is_reapable(index: Ix<ThreadRecord>, thread: &ThreadRecord, process: &ProcessRecord) -> bool {
    thread.state == Some(ThreadState::Zombie)
        && (process.leader != index || process.thread_count == 1)
}

impl<H: Host> Table<H> {
    /// Ties a process that has just been created to its parent, in a reserved slot.
    #[inline]
    pub(crate) fn tie_child(&mut self, parent: Ix<ThreadRecord>, leader: Ix<ThreadRecord>) {
        self.last_serial += 1;
        let process = &mut self.processes[self.threads[leader].process];
        let tie = self.ties.insert(Tie {
            watcher: parent,
            target: leader,
            group: process.group,
            kind: Self::child_kind(process),
            serial: self.last_serial,
            ..Tie::default()
        });
        process.tie = Some(tie);
        let parent = &mut self.threads[parent];
        parent.children.push(&mut self.ties, tie);
        // A new child has no news.
        let owner = parent.process;
        self.join_brood(owner, tie, Hope::Any);
    }

    /// Ties a thread to its tracer, in a reserved slot.
    pub(crate) fn tie_tracee(&mut self, tracer: Ix<ThreadRecord>, tracee: Ix<ThreadRecord>) {
        self.last_serial += 1;
        let process = &mut self.processes[self.threads[tracee].process];
        let tie = self.ties.insert(Tie {
            watcher: tracer,
            target: tracee,
            group: process.group,
            kind: Kind::Tracee,
            // Linux reports the oldest child first, but the newest tracee.
            serial: !self.last_serial,
            ..Tie::default()
        });
        process.traced += 1;
        self.threads[tracee].trace = Some(tie);
        self.threads[tracer].tracees.push(&mut self.ties, tie);
        self.refile_thread(tracee);
    }

    #[inline]
    pub(crate) fn untie(&mut self, tie: Ix<Tie>) {
        self.unfile(tie);
        let Tie {
            watcher,
            target,
            kind,
            ..
        } = self.ties[tie];
        let process = &mut self.processes[self.threads[target].process];
        if kind == Kind::Tracee {
            process.traced -= 1;
            (self.threads[target].trace, self.threads[target].trap) = (None, None);
            self.threads[watcher].tracees.remove(&mut self.ties, tie);
        } else {
            process.tie = None;
            self.threads[watcher].children.remove(&mut self.ties, tie);
        }
        self.ties.remove(tie);
    }

    /// Makes a child the youngest of another thread.
    pub(crate) fn hand_over(&mut self, tie: Ix<Tie>, heir: Ix<ThreadRecord>) {
        self.unfile(tie);
        self.last_serial += 1;
        let record = &mut self.ties[tie];
        record.serial = self.last_serial;
        let old = core::mem::replace(&mut record.watcher, heir);
        self.threads[old].children.remove(&mut self.ties, tie);
        self.threads[heir].children.push(&mut self.ties, tie);
        self.rekey(tie);
    }

    #[inline]
    fn child_kind(process: &ProcessRecord) -> Kind {
        if process.exit_signal == H::SIGCHLD {
            Kind::Child
        } else {
            Kind::Clone
        }
    }

    /// Whether it is a zombie, and not a leader that other threads outlast.
    #[inline]
    pub(crate) fn is_reapable(&self, thread: Ix<ThreadRecord>) -> bool {
        let record = &self.threads[thread];
        is_reapable(thread, record, &self.processes[record.process])
    }

    /// Whether `thread` is traced from the process of `watcher`.
    #[inline]
    pub(crate) fn is_traced_from(
        &self,
        thread: Ix<ThreadRecord>,
        watcher: Ix<ThreadRecord>,
    ) -> bool {
        self.tracer_of(thread)
            .is_some_and(|tracer| self.threads[tracer].process == self.threads[watcher].process)
    }

    /// What a wait would report of a tie's target. A tracer has its exit first, and its traps in
    /// place of its stops.
    #[inline]
    pub(crate) fn change(&self, tie: Ix<Tie>) -> Option<Change> {
        let Tie {
            watcher, target, ..
        } = self.ties[tie];
        let thread = &self.threads[target];
        let process = &self.processes[thread.process];
        let is_tracing = thread.trace.is_some() && self.is_traced_from(target, watcher);
        if (is_tracing || thread.trace.is_none()) && is_reapable(target, thread, process) {
            return process.exit.or(thread.exit).map(Change::Exited);
        }
        match (thread.trap, process.job) {
            (Some(code), _) if is_tracing => Some(Change::Trapped(code)),
            (_, Job::Stopped(Some(signal))) if !is_tracing => Some(Change::Stopped(signal)),
            (_, Job::Continued) => Some(Change::Continued),
            _ => None,
        }
    }

    /// Files a tie by its target's present state.
    #[inline]
    pub(crate) fn refile(&mut self, tie: Ix<Tie>) {
        let Tie {
            watcher, target, ..
        } = self.ties[tie];
        let news = self.change(tie).map(News::of);
        let hope = match self.threads[target].state {
            _ if news == Some(News::Exit) => None,
            Some(ThreadState::Zombie) if self.is_traced_from(target, watcher) => {
                Some(Hope::NotStops)
            }
            _ => Some(Hope::Any),
        };
        self.file(tie, hope, news);
    }

    #[inline]
    fn unfile(&mut self, tie: Ix<Tie>) {
        self.file(tie, None, None);
    }

    /// Files a tie whose target may have changed its group or exit signal too.
    fn rekey(&mut self, tie: Ix<Tie>) {
        self.unfile(tie);
        let process = self.process_of(self.ties[tie].target);
        let (group, kind) = (process.group, Self::child_kind(process));
        let record = &mut self.ties[tie];
        record.group = group;
        if record.kind != Kind::Tracee {
            record.kind = kind;
        }
        self.refile(tie);
    }

    /// The ties to a thread: if it is a leader its parent's, and its tracer's.
    #[inline]
    pub(crate) fn ties_to(&self, thread: Ix<ThreadRecord>) -> [Option<Ix<Tie>>; 2] {
        let record = &self.threads[thread];
        let process = &self.processes[record.process];
        [
            process.tie.filter(|_| process.leader == thread),
            record.trace,
        ]
    }

    #[inline]
    pub(crate) fn refile_thread(&mut self, thread: Ix<ThreadRecord>) {
        for tie in self.ties_to(thread).into_iter().flatten() {
            self.refile(tie);
        }
    }

    /// Files every tie to a process and its threads, after any change to it.
    pub(crate) fn refile_process(&mut self, process: Ix<ProcessRecord>) {
        let ProcessRecord {
            tie,
            leader,
            mut traced,
            ..
        } = self.processes[process];
        if let Some(tie) = tie {
            self.rekey(tie);
        }
        let mut next = Some(leader);
        while let Some(thread) = next.filter(|_| traced > 0) {
            if let Some(tie) = self.threads[thread].trace {
                self.rekey(tie);
                traced -= 1;
            }
            next = self.next_thread(thread);
        }
    }

    #[inline(always)]
    fn file(&mut self, tie: Ix<Tie>, hope: Option<Hope>, news: Option<News>) {
        let Tie {
            watcher,
            hope: old_hope,
            news: old_news,
            ..
        } = self.ties[tie];
        let owner = self.threads[watcher].process;
        if hope != old_hope {
            if let Some(hope) = old_hope {
                self.leave_brood(owner, tie, hope);
            }
            if let Some(hope) = hope {
                self.join_brood(owner, tie, hope);
            }
        }
        if news != old_news {
            if old_news.is_some() {
                let owner = &mut self.processes[owner];
                owner.news.remove(&mut self.ties, tie);
                owner.news_by_group.remove(&mut self.ties, tie);
            }
            self.ties[tie].news = news;
            if news.is_some() {
                self.add_news(owner, tie);
            }
        }
    }

    #[inline]
    fn add_news(&mut self, owner: Ix<ProcessRecord>, tie: Ix<Tie>) {
        let (threads, new) = (&self.threads, &self.ties[tie]);
        let compare = |tie: &Tie| {
            let key = |tie: &Tie| (tie.class(), threads[tie.watcher].place, tie.serial);
            key(tie).cmp(&key(new))
        };
        let by_group = |tie: &Tie| {
            tie.group
                .get()
                .cmp(&new.group.get())
                .then_with(|| compare(tie))
        };
        let owner = &mut self.processes[owner];
        let places = (
            owner.news.find(&self.ties, compare),
            owner.news_by_group.find(&self.ties, by_group),
        );
        let (Err(place), Err(place_by_group)) = places else {
            unreachable!("serials differ")
        };
        owner.news.insert(&mut self.ties, place, tie);
        owner
            .news_by_group
            .insert(&mut self.ties, place_by_group, tie);
    }

    #[inline]
    fn join_brood(&mut self, owner: Ix<ProcessRecord>, tie: Ix<Tie>, hope: Hope) {
        let record = &mut self.ties[tie];
        record.hope = Some(hope);
        self.threads[record.watcher].pending[hope as usize][record.kind as usize] += 1;
        let (brood, broods) = (record.brood(), &mut self.processes[owner].broods);
        let found = broods.find(&self.ties, |other| other.brood().cmp(&brood));
        let first = found
            .map_err(|vacancy| broods.insert(&mut self.ties, vacancy, tie))
            .ok();
        Ring::<Tie, MATES> { first }.push(&mut self.ties, tie);
    }

    #[inline]
    fn leave_brood(&mut self, owner: Ix<ProcessRecord>, tie: Ix<Tie>, hope: Hope) {
        let record = &mut self.ties[tie];
        record.hope = None;
        self.threads[record.watcher].pending[hope as usize][record.kind as usize] -= 1;
        let is_in_tree = record.in_broods.is_linked();
        let mut mates = Ring::<Tie, MATES> { first: Some(tie) };
        mates.remove(&mut self.ties, tie);
        if is_in_tree {
            let broods = &mut self.processes[owner].broods;
            match mates.first {
                Some(mate) => broods.replace(&mut self.ties, tie, mate),
                None => broods.remove(&mut self.ties, tie),
            }
        }
    }

    /// Whether a process has a brood of this hope and kind, in this group and of this watcher if given.
    pub(crate) fn has_brood(
        &self,
        owner: Ix<ProcessRecord>,
        (hope, kind): (Hope, Kind),
        group: Option<Ix<GroupRecord>>,
        watcher: Option<Ix<ThreadRecord>>,
    ) -> bool {
        if let (None, Some(watcher)) = (group, watcher) {
            return self.threads[watcher].pending[hope as usize][kind as usize] > 0;
        }
        let least = (
            Some(hope),
            kind,
            group.map_or(0, Ix::get),
            watcher.map_or(0, Ix::get),
        );
        let first = self.processes[owner]
            .broods
            .first_from(&self.ties, |tie| tie.brood() < least);
        first.map(|tie| &self.ties[tie]).is_some_and(|tie| {
            (tie.hope, tie.kind) == (Some(hope), kind)
                && group.is_none_or(|group| tie.group == group)
                && watcher.is_none_or(|watcher| tie.watcher == watcher)
        })
    }
}
