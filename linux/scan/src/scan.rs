//! What to read, and the order of the steps.

use std::path::PathBuf;
use std::sync::Arc;

use throng_procfs::table::ADDRESS_SPACE;
use throng_procfs::{Fields, Pid, Task, Tid};

use crate::choice::{self, Choice, Reader};
use crate::files::Root;
use crate::snapshot::{Place, Snapshot, Table};
use crate::stored::Stored;
use crate::{Error, Host, bpf, census, details};

/// Which records a scan makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// One for each process.
    #[default]
    Processes,
    /// One for each thread.
    Threads,
    /// One for each process, followed by one for each of its threads but the leader.
    ProcessesAndOtherThreads,
    /// One for each process, followed by one for each of its threads if it has several.
    ProcessesAndThreads,
}

impl Scope {
    pub(crate) fn has_processes(self) -> bool {
        self != Self::Threads
    }

    /// The record that this scope makes for a thread.
    pub(crate) fn place(self, pid: Pid, tid: Tid) -> Place {
        if self.has_processes() && tid.0 == pid.0 {
            Place::process(pid)
        } else {
            Place::thread(pid, tid)
        }
    }

    /// Whether the leader of several threads has a thread's record after its process's.
    pub(crate) fn repeats_leader(self) -> bool {
        self == Self::ProcessesAndThreads
    }

    pub(crate) fn has_threads(self) -> bool {
        self != Self::Processes
    }
}

/// A request for a [`Snapshot`]. It can be run any number of times.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    fields: Fields,
    pub(crate) scope: Scope,
    /// Rising, without repeats.
    pub(crate) pids: Option<Vec<Pid>>,
    directory: PathBuf,
    pub(crate) reader: Option<Reader>,
    cores: usize,
    stored: Option<Arc<Stored>>,
}

type Filter<'a> = &'a mut dyn FnMut(&Task<'_>) -> bool;

impl Scan {
    /// Asks for `fields` of every process. A record's IDs are always filled, and one that has no
    /// arguments to give has its name and state instead.
    pub fn new(fields: Fields) -> Self {
        Self {
            fields,
            scope: Scope::default(),
            pids: None,
            directory: "/proc".into(),
            reader: None,
            cores: usize::MAX,
            stored: None,
        }
    }

    /// Asks for processes, threads or both.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.scope = scope;
        self
    }

    /// Asks for these processes only, at a cost that does not depend on the others. A number
    /// that is no process's is passed over.
    pub fn pids(mut self, pids: impl IntoIterator<Item = Pid>) -> Self {
        let mut pids: Vec<_> = pids.into_iter().collect();
        pids.sort_unstable();
        pids.dedup();
        self.pids = Some(pids);
        self
    }

    /// Reads another procfs than `/proc`, or a directory laid out like one.
    pub fn proc_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = directory.into();
        self
    }

    /// Forces a reader. Otherwise the environment's `THRONG_READER` (`bpf` or `proc`) may, and
    /// failing that the quicker one that works is used.
    pub fn reader(mut self, reader: Reader) -> Self {
        self.reader = Some(reader);
        self
    }

    /// Works on at most this many cores. One takes the longest, and the least CPU time.
    pub fn cores(mut self, cores: usize) -> Self {
        self.cores = cores.max(1);
        self
    }

    /// Runs over these records, with whatever fields they have, and not over a host.
    #[doc(hidden)]
    pub fn stored(mut self, stored: Arc<Stored>) -> Self {
        self.stored = Some(stored);
        self
    }

    /// Says which reader a run would use now, and why. To be sure, it loads the BPF reader
    /// unless the other is forced.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn choice(&self) -> Result<Choice, Error> {
        choice::explain(self, &Root::open(&self.directory, self.cores)?, self.fields)
    }

    /// Takes the snapshot.
    ///
    /// # Errors
    /// The directory cannot be read or is no procfs, or a forced reader cannot be used.
    pub fn run(&self) -> Result<Snapshot, Error> {
        self.take(None, None)
    }

    /// Takes the next of a series of snapshots. Through `/proc`, a process that has not run since `earlier` has
    /// only its leader read, and its other threads are copied from there. What another process changes about
    /// those, such as a nice value, shows within ten snapshots. Through BPF, the programs stay
    /// loaded for the next, until the snapshot is dropped.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_after(&self, earlier: &Snapshot) -> Result<Snapshot, Error> {
        self.take(None, Some(&earlier.table))
    }

    /// Takes a snapshot of the tasks that `keep` accepts, and reads little of the others. `keep`
    /// is asked about each record in order, and sees at least the fields in `needs`.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_where(
        &self,
        needs: Fields,
        mut keep: impl FnMut(&Task<'_>) -> bool,
    ) -> Result<Snapshot, Error> {
        self.take(Some((needs, &mut keep)), None)
    }

    /// Takes the snapshot, and then reads of each record the further fields that `choose` gives for it.
    #[doc(hidden)]
    pub fn run_further(
        &self,
        choose: impl FnOnce(&Snapshot) -> Vec<Fields>,
    ) -> Result<Snapshot, Error> {
        let mut snapshot = self.run()?;
        let wanted = choose(&snapshot)
            .into_iter()
            .enumerate()
            .filter(|(_, fields)| !fields.is_empty());
        let root = Arc::new(Root::open(&self.directory, self.cores)?);
        details::correct(&mut snapshot.table, &root, wanted.collect())?;
        snapshot.table.settle_stuck();
        Ok(snapshot)
    }

    fn take(
        &self,
        filter: Option<(Fields, Filter<'_>)>,
        earlier: Option<&Table>,
    ) -> Result<Snapshot, Error> {
        if let Some(stored) = &self.stored {
            let mut table = stored.table(self, self.fields);
            if let Some((_, keep)) = filter {
                table.filter(keep);
            }
            return Ok(Snapshot {
                table,
                host: stored.host.clone(),
                reader: Reader::Proc,
            });
        }
        let root = Arc::new(Root::open(&self.directory, self.cores)?);
        let needs = filter.as_ref().map(|(needs, _)| *needs);
        let mut wanted = (self.fields | needs.unwrap_or_default()) & Fields::all();
        let is_arguments_only =
            wanted == Fields::CMDLINE && self.scope == Scope::Processes && root.is_live();
        if wanted.contains(Fields::CMDLINE) {
            wanted |= census::STAND_IN;
        }
        if wanted.intersects(ADDRESS_SPACE) {
            wanted |= Fields::VIRTUAL_SIZE;
        }
        let caller = root.caller();

        let by_bpf = choice::with_bpf(
            self,
            &root,
            wanted,
            earlier.and_then(|table| table.kernel.as_ref()),
            |kernel, tasks| {
                Ok((
                    bpf::census(kernel, self, wanted, tasks, self.cores)?,
                    kernel.clone(),
                ))
            },
        )?;
        let (mut table, mut known, kernel) = match by_bpf {
            Some((
                bpf::Census {
                    mut table,
                    fields,
                    doubts,
                },
                kernel,
            )) => {
                table.caller = caller;
                details::correct(&mut table, &root, doubts)?;
                (table, fields, Some(kernel))
            }
            None if is_arguments_only => {
                (census::take_arguments(&root, self, caller)?, wanted, None)
            }
            None => {
                let first = self.census_fields(wanted, needs);
                (
                    census::take(&root, self, first, caller, earlier)?,
                    first,
                    None,
                )
            }
        };
        census::drop_helpers(&mut table, self.scope);

        if let Some((needs, keep)) = filter {
            details::add(&mut table, &root, kernel.as_ref(), (needs & wanted) - known)?;
            known |= needs;
            table.filter(keep);
        }
        details::add(&mut table, &root, kernel.as_ref(), wanted - known)?;

        table.settle_stuck();
        let reader = if kernel.is_some() {
            Reader::Bpf
        } else {
            Reader::Proc
        };
        table.kernel = kernel.filter(|_| earlier.is_some());
        Ok(Snapshot {
            table,
            host: Host::read(&root),
            reader,
        })
    }

    /// What a census through files should read: nothing that threads can share, and under a
    /// filter no file that only the survivors need.
    fn census_fields(&self, wanted: Fields, needs: Option<Fields>) -> Fields {
        let later = if self.scope.has_threads() {
            ADDRESS_SPACE
        } else {
            Fields::empty()
        };
        let early = match needs {
            Some(needs) if needs.intersects(Fields::CREDENTIALS) => {
                needs | Fields::STAT | Fields::STATUS
            }
            Some(needs) => needs | Fields::STAT,
            None => wanted,
        };
        (wanted & early) - later
    }
}
