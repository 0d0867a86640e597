//! Reading in full only the threads that have changed.
//!
//! A first walk reads only each thread's [signature](super::signature). A second reads the full row of
//! each thread whose signature differs from its last one, and of its leader. The other threads' full
//! rows are kept from earlier scans, because their process's totals need them.
//!
//! What no signature shows, such as the renaming of an executable, is found because every thread is
//! read in full once in [`FULL_READ_PERIOD`] scans.

use std::collections::HashMap;
use std::sync::Arc;

use throng_procfs::table::ADDRESS_SPACE;
use throng_procfs::{Fields, Pid, State, Subject, Tid};

use super::batch::Batch;
use super::fields::Value;
use super::kernel::Kernel;
use super::records::{self, FirstPass};
use super::row::Layout;
use super::signature::{Signatures, Signed};
use super::{Unsupported, access, keyed, lock};
use crate::files::Root;
use crate::snapshot::{Table, first_survivors};
use crate::{Error, Scan, Scope, second_pass};

const FULL_READ_PERIOD: u32 = 600;
/// Leaves a block of an arena room for one more row.
const CHUNK_BYTES: usize = 60 << 10;

pub(crate) struct Changes {
    /// Its `cached_walk` is the walk that reads full rows.
    kernel: Arc<Kernel>,
    fields: Fields,
    layout: Layout,
    signatures: Signatures,
    /// The threads of the last scan, in ascending order of TID.
    threads: Vec<Thread>,
    /// The TIDs that have gone since the last scan that succeeded.
    gone: Vec<Tid>,
    cgroups: HashMap<u64, CssSet>,
    scans: u32,
}

struct Thread {
    pid: Pid,
    tid: Tid,
    signature: u64,
    /// Its full row. It is empty until that has been read.
    row: Box<[u8]>,
    /// Whether its record is due to be given.
    is_changed: bool,
    /// The keyed fields whose text is due to be read.
    new_keys: Fields,
}

/// The text of `/proc/PID/cgroup` for one `css_set`.
#[derive(Default)]
struct CssSet {
    threads: usize,
    text: Option<Arc<[u8]>>,
}

impl Changes {
    pub fn load(root: &Arc<Root>, fields: Fields) -> Result<Self, Unsupported> {
        let kernel = super::open(root, fields, None)?;
        let scope = Scope::ProcessesAndThreads;
        let permitted = access::permitted(root, fields);
        let layout = Layout::new(&kernel, permitted, scope)?;
        let walk = super::load_walk(&kernel, root, &layout, 1)?;
        *lock(&kernel.cached_walk) = Some(((permitted, scope, 1), walk));

        let signatures = Signatures::load(&kernel, root)?;
        Ok(Self {
            kernel,
            fields,
            layout,
            signatures,
            threads: Vec::new(),
            gone: Vec::new(),
            cgroups: HashMap::new(),
            scans: 0,
        })
    }

    pub fn cgroup(&self, css_set: u64) -> Option<&Arc<[u8]>> {
        self.cgroups.get(&css_set)?.text.as_ref()
    }

    /// Returns the records that may have changed, and the TIDs that have gone.
    pub fn scan(&mut self, root: &Arc<Root>) -> Result<(Table, Vec<Tid>), Error> {
        self.scans = (self.scans + 1) % FULL_READ_PERIOD;
        if self.scans == 0 {
            lock(&self.kernel.symbols).forget_names();
        }
        self.cgroups.retain(|_, set| set.threads > 0);
        let first_pass = (self.find_changes())
            .and_then(|pids| self.read_rows(&pids).and_then(|()| self.records(&pids)));
        let table = self.complete(
            root,
            first_pass.map_err(|Unsupported(cause)| Error::Bpf { cause })?,
        )?;
        // What hung is tried again, in case the process never runs.
        for thread in self.threads.iter_mut().filter(|one| one.is_changed) {
            if table.stuck.binary_search(&thread.pid).is_err() {
                (thread.is_changed, thread.new_keys) = (false, Fields::empty());
            }
        }
        Ok((table, std::mem::take(&mut self.gone)))
    }

    fn position(&self, tid: Tid) -> Option<usize> {
        self.threads.binary_search_by_key(&tid, |it| it.tid).ok()
    }

    /// Runs the first walk, and marks the threads that changed. Returns their processes, and those of
    /// the threads that have gone, sorted.
    fn find_changes(&mut self) -> Result<Vec<Pid>, Unsupported> {
        let (mut pids, own) = (Vec::new(), Tid(std::process::id()));
        let now = self.signatures.read(self.threads.len())?;
        let threads = Vec::with_capacity(now.len());
        let mut known = std::mem::replace(&mut self.threads, threads).into_iter();
        for Signed {
            pid,
            tid,
            signature,
        } in now
        {
            let has_gone = |one: &Thread| one.tid < tid || (one.tid == tid && one.pid != pid);
            while known.as_slice().first().is_some_and(has_gone)
                && let Some(thread) = known.next()
            {
                pids.push(thread.pid);
                self.forget(&thread);
            }
            let is_known = known.as_slice().first().is_some_and(|one| one.tid == tid);
            let mut thread = is_known
                .then(|| known.next())
                .flatten()
                .unwrap_or_else(|| Thread {
                    pid,
                    tid,
                    signature,
                    row: Box::default(),
                    is_changed: true,
                    new_keys: Fields::all(),
                });
            // The recorder's own thread may not have been charged any time since the last scan.
            thread.is_changed |=
                std::mem::replace(&mut thread.signature, signature) != signature || tid == own;
            // Neighbours, which are mostly of one process, take their turn together.
            if tid.0 / 32 % FULL_READ_PERIOD == self.scans {
                (thread.is_changed, thread.new_keys) = (true, Fields::all());
            }
            if thread.is_changed && pids.last() != Some(&pid) {
                pids.push(pid);
            }
            self.threads.push(thread);
        }
        for thread in known {
            pids.push(thread.pid);
            self.forget(&thread);
        }
        pids.sort_unstable();
        pids.dedup();
        Ok(pids)
    }

    fn forget(&mut self, thread: &Thread) {
        self.gone.push(thread.tid);
        if !thread.row.is_empty() {
            let css_set = self.layout.get(&thread.row, Value::CssSet);
            self.cgroups.entry(css_set).or_default().threads -= 1;
        }
    }

    /// Reads the full rows of the threads that changed, and of the leaders of `pids`. If one of those
    /// has exited, it reads all the threads of its process.
    fn read_rows(&mut self, pids: &[Pid]) -> Result<(), Unsupported> {
        let mut with_zombie_leader = Vec::new();
        for &pid in pids {
            if let Some(index) = self.position(Tid(pid.0)) {
                let leader = &mut self.threads[index];
                leader.is_changed = true;
                let get = |value| self.layout.get(&leader.row, value);
                if leader.row.len() == self.layout.row_bytes(true)
                    && get(Value::VirtualPages) == 0
                    && get(Value::Threads) > 1
                {
                    with_zombie_leader.push(pid);
                }
            }
        }
        // Such a process's record lacks what its threads share, so each of theirs must be renewed.
        if !with_zombie_leader.is_empty() {
            for thread in &mut self.threads {
                thread.is_changed |= with_zombie_leader.binary_search(&thread.pid).is_ok();
            }
        }
        let indices = (0..self.threads.len()).filter(|&index| self.threads[index].is_changed);
        let indices = Vec::from_iter(indices);
        // Neighbours are read in one call.
        let ranges = indices
            .chunk_by(|a, b| a + 1 == *b)
            .map(|run| self.threads[run[0]].tid..=self.threads[run[run.len() - 1]].tid);
        let batch = match &mut *lock(&self.kernel.cached_walk) {
            Some((_, walk)) => walk.run_for(&self.layout, &Vec::from_iter(ranges))?,
            None => return Err("the walk is not loaded".into()),
        };
        let batch = records::merge(vec![batch]);

        let (mut rows, mut missing) = (batch.threads.iter().peekable(), Vec::new());
        for index in indices {
            let thread = &mut self.threads[index];
            while rows.next_if(|one| one.tid < thread.tid).is_some() {}
            let Some(found) = rows.next_if(|one| (one.pid, one.tid) == (thread.pid, thread.tid))
            else {
                missing.push(index);
                continue;
            };
            let row = &batch.arena.get(found.row)[..self.layout.row_bytes(found.has_mm.is_some())];
            if !thread.row.is_empty() {
                thread.new_keys |= self.layout.changed_keys(&thread.row, row);
            }
            let css_set =
                |row: &[u8]| (!row.is_empty()).then(|| self.layout.get(row, Value::CssSet));
            let (old, new) = (css_set(&thread.row), css_set(row));
            if old != new {
                old.inspect(|&key| self.cgroups.entry(key).or_default().threads -= 1);
                new.inspect(|&key| self.cgroups.entry(key).or_default().threads += 1);
            }
            if thread.row.len() == row.len() {
                thread.row.copy_from_slice(row);
            } else {
                thread.row = row.into();
            }
        }
        if !missing.is_empty() {
            // They have been reaped since the first walk.
            let threads = std::mem::take(&mut self.threads).into_iter().enumerate();
            for (index, thread) in threads {
                match missing.binary_search(&index) {
                    Ok(_) => self.forget(&thread),
                    Err(_) => self.threads.push(thread),
                }
            }
        }
        Ok(())
    }

    /// Builds the records of the threads that changed, from the rows of all the threads of `pids`.
    fn records(&self, pids: &[Pid]) -> Result<FirstPass, Unsupported> {
        let (mut batch, mut rows) = (Batch::default(), Vec::new());
        let is_wanted = |pid: Pid| pids.binary_search(&pid).is_ok();
        for run in self
            .threads
            .chunk_by(|a, b| a.pid == b.pid)
            .filter(|run| is_wanted(run[0].pid))
        {
            let unchanged = run.iter().filter(|one| !one.is_changed);
            batch.add_unlisted(&self.layout, run[0].pid, unchanged.map(|one| &*one.row));
            for thread in run.iter().filter(|one| one.is_changed) {
                rows.extend_from_slice(&thread.row);
                if rows.len() > CHUNK_BYTES {
                    batch.add(&self.layout, &rows);
                    rows.clear();
                }
            }
        }
        batch.add(&self.layout, &rows);
        let scan = Scan::new(self.fields).if_cheap(Fields::DESCRIPTORS);
        let scan = scan.scope(Scope::ProcessesAndThreads);
        records::build(self.layout.clone(), vec![batch], &scan)
    }

    /// The second pass.
    fn complete(&mut self, root: &Arc<Root>, first: FirstPass) -> Result<Table, Error> {
        let mut table = first.table;
        second_pass::read_fields(&mut table, root, first.refetch)?;
        let with_new_keys = self.threads.iter().filter(|one| !one.new_keys.is_empty());
        let new_keys = Vec::from_iter(with_new_keys.map(|one| (one.tid, one.new_keys)));
        let survivors = first_survivors(&table.entries).into_iter();
        let mut survivors = Vec::from_iter(survivors.map(|index| table.entries[index].key.tid));
        survivors.sort_unstable();
        let is_wanted = |tid, subject, field: Fields| {
            let is_new = |index: usize| new_keys[index].1.contains(field);
            field == Fields::WCHAN
                || (field == Fields::EXE && survivors.binary_search(&tid).is_ok())
                || ((field != Fields::EXE || subject == Subject::Process)
                    && new_keys
                        .binary_search_by_key(&tid, |one| one.0)
                        .is_ok_and(is_new))
        };
        keyed::add_where(&self.kernel, &mut table, root, first.keyed, is_wanted)?;
        table.address_space_fields |= first.keyed & ADDRESS_SPACE;

        // What BPF may not read, `/proc` shows for only some tasks. Trying costs a file for each.
        let rest = self.fields - first.fields - first.keyed;
        second_pass::add(&mut table, root, Some(&self.kernel), rest)?;

        let mut waiting = Vec::new();
        for index in 0..table.entries.len() {
            let task = table.task_with(index, Fields::STATE | Fields::FLAGS);
            if task.state == State::UNINTERRUPTIBLE {
                waiting.push((index, Fields::KERNEL_STACK));
            }
            if task.fields.contains(Fields::CGROUP)
                && let Some(thread) = self.position(task.tid)
                && let row = &self.threads[thread].row
                // An exiting task is shown in the root of each version 1 hierarchy.
                && let Some([key, 0]) = self.layout.key(Fields::CGROUP, [row, row])
                && let Some(set) = self.cgroups.get_mut(&key)
                && set.text.as_deref() != Some(task.cgroup)
            {
                set.text = Some(task.cgroup.into());
            }
        }
        second_pass::read_fields(&mut table, root, waiting)?;
        table.sort_stuck();
        Ok(table)
    }
}
