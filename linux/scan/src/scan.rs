//! The `Scan` builder, and the order of a scan's steps.

use std::path::PathBuf;
use std::sync::Arc;

use throng_procfs::table::ADDRESS_SPACE;
use throng_procfs::{Fields, Pid, Task, Tid};

use crate::choice::{self, Choice, Reader};
use crate::files::Root;
use crate::snapshot::{Snapshot, Table, TaskKey};
use crate::stored::Stored;
use crate::{Error, Host, bpf, first_pass, second_pass};

/// Which records a scan makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// A record for each process.
    #[default]
    Processes,
    /// A record for each thread.
    Threads,
    /// A record for each process, followed by a record for each of its threads except the leader.
    ProcessesAndOtherThreads,
    /// A record for each process. If the process has more than one thread, a record for each thread
    /// follows, including the leader.
    ProcessesAndThreads,
}

impl Scope {
    /// Whether a scan with this scope makes process records.
    pub(crate) fn has_processes(self) -> bool {
        self != Self::Threads
    }

    /// The key of the first record that this scope makes for a thread. For a leader that is the
    /// process record, if the scope has those.
    pub(crate) fn key(self, pid: Pid, tid: Tid) -> TaskKey {
        if self.has_processes() && tid.0 == pid.0 {
            TaskKey::process(pid)
        } else {
            TaskKey::thread(pid, tid)
        }
    }

    /// Whether the leader of a multithreaded process gets a thread record after its process record.
    pub(crate) fn repeats_leader(self) -> bool {
        self == Self::ProcessesAndThreads
    }

    /// Whether a scan with this scope makes thread records.
    pub(crate) fn has_threads(self) -> bool {
        self != Self::Processes
    }
}

/// A request for a [`Snapshot`]. It can be run any number of times.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    fields: Fields,
    /// More fields, which are read only if they cost no file.
    pub(crate) if_cheap: Fields,
    hides_kernel_threads: bool,
    pub(crate) scope: Scope,
    /// The processes to read, sorted and without duplicates. `None` means all.
    pub(crate) pids: Option<Vec<Pid>>,
    directory: PathBuf,
    pub(crate) reader: Option<Reader>,
    cores: usize,
    stored: Option<Arc<Stored>>,
}

type Filter<'a> = &'a mut dyn FnMut(&Task<'_>) -> bool;

impl Scan {
    /// Asks for `fields` of every process. The PID and TID are always filled. If
    /// [`Fields::CMDLINE`] is asked for, a task whose `cmdline` is empty also gets its name and
    /// state, which is what `ps` shows for it.
    pub fn new(fields: Fields) -> Self {
        Self {
            fields,
            if_cheap: Fields::empty(),
            hides_kernel_threads: false,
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

    /// Asks for these processes only. With the `/proc` reader on a live procfs, the cost does not
    /// depend on how many others there are. The BPF reader still visits every task, so unless it is
    /// forced, it is used only if there are at least 300 of these processes, or of their threads in
    /// a scan of threads. A PID that belongs to no process is ignored.
    pub fn pids(mut self, pids: impl IntoIterator<Item = Pid>) -> Self {
        let mut pids: Vec<_> = pids.into_iter().collect();
        pids.sort_unstable();
        pids.dedup();
        self.pids = Some(pids);
        self
    }

    /// Reads this directory instead of `/proc`. It may be another mount of procfs, or any directory
    /// that is laid out like one.
    pub fn proc_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = directory.into();
        self
    }

    /// Forces a reader. Without this, the environment variable `THRONG_READER` (`bpf` or `proc`)
    /// chooses. If that is unset, the scan uses the quicker of the readers that work.
    pub fn reader(mut self, reader: Reader) -> Self {
        self.reader = Some(reader);
        self
    }

    /// Uses at most this many cores. One core takes the longest, but uses the least CPU time.
    pub fn cores(mut self, cores: usize) -> Self {
        self.cores = cores.max(1);
        self
    }

    /// Also asks for those of `fields` that cost no file for each task, because BPF supplies them
    /// or they are in a file that is read anyway. [`Snapshot::fields`] tells which those were.
    #[doc(hidden)]
    pub fn if_cheap(mut self, fields: Fields) -> Self {
        self.if_cheap = fields;
        self
    }

    /// Leaves out PID 2 and its children, which in the initial PID namespace are the kernel threads.
    #[doc(hidden)]
    pub fn without_kernel_threads(mut self) -> Self {
        self.fields |= Fields::PARENT;
        self.hides_kernel_threads = true;
        self
    }

    /// Scans these stored records instead of a live host. The records have the fields that were
    /// stored, whichever fields the scan asks for.
    #[doc(hidden)]
    pub fn stored(mut self, stored: Arc<Stored>) -> Self {
        self.stored = Some(stored);
        self
    }

    /// Says which reader a run would use now, and why. Unless `/proc` is forced, it loads the BPF
    /// program to check that it works.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn choice(&self) -> Result<Choice, Error> {
        let root = Arc::new(Root::open(&self.directory, self.cores)?);
        choice::explain(self, &root, self.fields)
    }

    /// Takes the snapshot.
    ///
    /// # Errors
    /// The directory cannot be read or is not a procfs, a forced reader cannot be used, or
    /// `THRONG_READER` is invalid.
    pub fn run(&self) -> Result<Snapshot, Error> {
        self.take(None, None)
    }

    /// Takes the next of a series of snapshots, reusing what it can from `earlier`.
    ///
    /// With the `/proc` reader, the records of threads that have not run since `earlier` are copied,
    /// apart from the fields that can change while a thread sleeps, such as its pending signals. A
    /// change that another task makes to such a thread, such as a new nice value, shows within ten
    /// snapshots. From the third snapshot, files that are read again and again stay open until the
    /// series' snapshots are dropped: at most 32,768, and fewer under a low `RLIMIT_NOFILE` or when
    /// memory is short. At least 128 descriptors are left for the rest of the program.
    ///
    /// With the BPF reader, the programs stay loaded for the next call, until the returned snapshot
    /// is dropped.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_after(&self, earlier: &Snapshot) -> Result<Snapshot, Error> {
        self.take(None, Some(&earlier.table))
    }

    /// Takes a snapshot of the tasks that `keep` accepts, and reads as little as it can of the
    /// other tasks. `keep` is called for each record in order, and sees at least the fields in
    /// `needs`.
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

    /// Takes the snapshot, and then reads more fields of some records from `/proc`. `choose`
    /// returns the further fields for each record, in order. Name them in
    /// [`if_cheap`](Self::if_cheap) too, so that none is tried that this kernel lacks.
    #[doc(hidden)]
    pub fn run_further(
        &self,
        choose: impl FnOnce(&Snapshot) -> Vec<Fields>,
    ) -> Result<Snapshot, Error> {
        let mut snapshot = self.run()?;
        let root = Arc::new(Root::open(&self.directory, self.cores)?);
        let wanted: Vec<_> = (choose(&snapshot).into_iter())
            .map(|fields| fields - snapshot.fields)
            .enumerate()
            .filter(|(_, fields)| !fields.is_empty())
            .collect();
        let asked: Fields = wanted.iter().map(|&(_, fields)| fields).collect();
        if snapshot.fields.contains(Fields::VIRTUAL_SIZE) {
            snapshot.table.address_space_fields |= asked & ADDRESS_SPACE;
        }
        second_pass::read_fields(&mut snapshot.table, &root, wanted)?;
        snapshot.table.sort_stuck();
        Ok(snapshot)
    }

    /// Takes a snapshot. `filter` is the fields that the caller's filter needs, and the filter
    /// itself.
    fn take(
        &self,
        filter: Option<(Fields, Filter<'_>)>,
        earlier: Option<&Table>,
    ) -> Result<Snapshot, Error> {
        const KTHREADD: Pid = Pid(2);
        let mut snapshot = self.run_passes(filter, earlier)?;
        if self.hides_kernel_threads {
            (snapshot.table).filter(&mut |task| task.pid != KTHREADD && task.parent != KTHREADD);
        }
        Ok(snapshot)
    }

    /// Runs both passes.
    fn run_passes(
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
                fields: self.fields,
            });
        }
        let root = Arc::new(Root::open(&self.directory, self.cores)?);
        let needs = filter.as_ref().map(|(needs, _)| *needs);
        let mut wanted = (self.fields | needs.unwrap_or_default()) & Fields::all();
        let is_cmdline_only =
            wanted == Fields::CMDLINE && self.scope == Scope::Processes && root.is_live();
        if wanted.contains(Fields::CMDLINE) {
            wanted |= first_pass::CMDLINE_FALLBACK;
        }
        if wanted.intersects(ADDRESS_SPACE) {
            // A virtual size of 0 is how a task without an address space is recognised.
            wanted |= Fields::VIRTUAL_SIZE;
        }
        let unsupported = root.unsupported(wanted | self.if_cheap);
        wanted -= unsupported;
        let if_cheap = self.if_cheap - unsupported;
        let for_bpf = wanted | if_cheap;
        let caller = root.caller();

        let by_bpf = choice::with_bpf(
            self,
            &root,
            for_bpf,
            earlier.and_then(|table| table.kernel.as_ref()),
            |kernel, tasks| {
                Ok((
                    bpf::first_pass(kernel, &root, self, for_bpf, tasks)?,
                    kernel.clone(),
                ))
            },
        )?;
        // `known` is the set of fields that the second pass need not read.
        let (mut table, mut known, kernel) = match by_bpf {
            Some((
                bpf::FirstPass {
                    mut table,
                    fields,
                    keyed,
                    refetch,
                },
                kernel,
            )) => {
                table.caller = caller;
                wanted |= fields | keyed;
                second_pass::read_fields(&mut table, &root, refetch)?;
                (table, fields, Some(kernel))
            }
            None if is_cmdline_only => (
                first_pass::run_for_cmdlines(&root, self, caller)?,
                wanted,
                None,
            ),
            None => {
                let first = self.first_pass_fields(wanted, if_cheap, needs);
                wanted |= first;
                (
                    first_pass::run(&root, self, first, caller, earlier)?,
                    first,
                    None,
                )
            }
        };
        first_pass::drop_helpers(&mut table, self.scope);

        if let Some((needs, keep)) = filter {
            second_pass::add(&mut table, &root, kernel.as_ref(), (needs & wanted) - known)?;
            known |= needs;
            table.filter(keep);
        }
        second_pass::add(&mut table, &root, kernel.as_ref(), wanted - known)?;

        table.sort_stuck();
        let reader = if kernel.is_some() {
            Reader::Bpf
        } else {
            Reader::Proc
        };
        // Keep the programs loaded only for a series of scans.
        table.kernel = kernel.filter(|_| earlier.is_some());
        Ok(Snapshot {
            table,
            host: Host::read(&root),
            reader,
            fields: wanted | unsupported,
        })
    }

    /// The fields that a first pass through `/proc` should read. Two groups are left for the second
    /// pass. In a scan of threads, the fields of the address space are left, to be read once for
    /// each process. Under a filter, the fields in files that the filter does not need are left, to
    /// be read only for the tasks that it accepts. Of `if_cheap`, it has those that take no further
    /// file.
    fn first_pass_fields(&self, wanted: Fields, if_cheap: Fields, needs: Option<Fields>) -> Fields {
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
        let first = (wanted & early) - later;
        if if_cheap.is_empty() || !first.intersects(Fields::CREDENTIALS) {
            return first;
        }
        // Take all that is wanted from `status` now, instead of reading it again.
        first | ((wanted | if_cheap) & (Fields::STATUS | Fields::ADDRESSES))
    }
}
