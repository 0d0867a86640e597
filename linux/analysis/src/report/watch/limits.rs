//! Reading the limits without waiting for a stuck process.

use std::collections::BTreeSet;

use throng_scan::namespaces::NamespaceTree;
use throng_scan::{CgroupFs, Cgroups, DataSource, Fields, Pid, Scan, Snapshot};

use crate::limits::{Query, Report};
use crate::report::Error;
use crate::stuck;

/// Counting a process's mappings can block for ever. So if no thread can start,
/// the processes with a thread in state D are left out.
pub fn read(source: &dyn DataSource) -> Result<Report, Error> {
    if super::can_start_thread() {
        return Query::new(source).run().map_err(Error::Limits);
    }
    let waiting = stuck::scan_uninterruptible(source.scan(Fields::STATE))?;
    let waiting: BTreeSet<_> = waiting.iter().map(|task| task.pid).collect();
    let all = source.scan(Fields::empty()).run()?;
    let pids = all.iter().map(|task| task.pid);
    let rest = Only(source, pids.filter(|pid| !waiting.contains(pid)).collect());
    Query::new(&rest).run().map_err(Error::Limits)
}

/// A host of which scans show only some processes.
struct Only<'a>(&'a dyn DataSource, Vec<Pid>);

impl throng_scan::Sealed for Only<'_> {}

impl DataSource for Only<'_> {
    fn scan(&self, fields: Fields) -> Scan {
        self.0.scan(fields).pids(self.1.iter().copied())
    }

    fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.0.file(path)
    }

    fn page_bytes(&self) -> u32 {
        self.0.page_bytes()
    }

    fn cgroups(&self) -> Cgroups {
        self.0.cgroups()
    }

    fn cgroup_fs(&self) -> CgroupFs {
        self.0.cgroup_fs()
    }

    fn namespaces(&self, processes: &Snapshot) -> NamespaceTree {
        self.0.namespaces(processes)
    }
}
