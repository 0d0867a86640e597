//! Choosing between the BPF and `/proc` readers for the first pass.

use std::fmt;
use std::sync::Arc;

use throng_procfs::Fields;

use crate::bpf::{self, Kernel, Unsupported};
use crate::files::Root;
use crate::{Error, Scan};

/// With fewer tasks than this, reading their files takes less time than loading the BPF programs.
const BPF_BREAK_EVEN: usize = 300;
/// If the estimated number of processes is below this, they are counted before BPF is chosen, since
/// the estimate can be far too high. At or above this number, the estimate is trusted without
/// counting.
const COUNT_EXACTLY_BELOW: usize = 3000;

/// A way to find the host's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reader {
    /// A BPF program reads the tasks inside the kernel. It needs `CAP_BPF` and `CAP_PERFMON`.
    Bpf,
    /// The files of `/proc` are read, and `bpf()` is never called.
    Proc,
}

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bpf => "bpf",
            Self::Proc => "proc",
        })
    }
}

/// The reader that a scan would use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// The reader.
    pub reader: Reader,
    /// Why it was chosen, as a message for a person.
    pub reason: String,
}

/// The reader that the scan or `THRONG_READER` demands, if either does.
pub(crate) fn forced(scan: &Scan) -> Result<Option<Reader>, Error> {
    if scan.reader.is_some() {
        return Ok(scan.reader);
    }
    let name = std::env::var_os("THRONG_READER").unwrap_or_default();
    match name.as_encoded_bytes() {
        b"" => Ok(None),
        b"bpf" => Ok(Some(Reader::Bpf)),
        b"proc" => Ok(Some(Reader::Proc)),
        _ => Err(Error::UnknownReader { name }),
    }
}

/// About how many processes, or threads if the scope has them, the `/proc` reader would read. This
/// module calls that number `tasks`. The BPF walk visits every thread regardless.
fn estimate_tasks(scan: &Scan, root: &Root) -> usize {
    match &scan.pids {
        Some(pids) if scan.scope.has_threads() && pids.len() < BPF_BREAK_EVEN => {
            pids.iter().map(|&pid| root.thread_count(pid)).sum()
        }
        Some(pids) => pids.len(),
        None if scan.scope.has_threads() => root.task_estimate().unwrap_or(BPF_BREAK_EVEN),
        None => match root.process_estimate() {
            // In a container the estimate may count the container's threads, or processes outside
            // the container.
            BPF_BREAK_EVEN..COUNT_EXACTLY_BELOW => root.count_processes(BPF_BREAK_EVEN),
            processes => processes,
        },
    }
}

/// Runs `first_pass`, with an estimate of the number of tasks, if BPF is the reader to use. Returns
/// `None` if `/proc` is to be read instead: because it is forced or quicker, or because BPF failed
/// and was not forced.
pub(crate) fn with_bpf<T>(
    scan: &Scan,
    root: &Root,
    fields: Fields,
    earlier: Option<&Arc<Kernel>>,
    first_pass: impl FnOnce(&Arc<Kernel>, usize) -> Result<T, Unsupported>,
) -> Result<Option<T>, Error> {
    let forced = forced(scan)?;
    if forced == Some(Reader::Proc) {
        return Ok(None);
    }
    let tasks = if root.is_live() {
        estimate_tasks(scan, root)
    } else {
        0
    };
    if forced.is_none() && tasks < BPF_BREAK_EVEN {
        return Ok(None);
    }
    match bpf::open(root, fields, earlier).and_then(|kernel| first_pass(&kernel, tasks)) {
        Ok(result) => Ok(Some(result)),
        Err(Unsupported(cause)) if forced.is_some() => Err(Error::Bpf { cause }),
        Err(_) => Ok(None),
    }
}

/// Makes the same choice as [`with_bpf`] without scanning, and gives the reason.
pub(crate) fn explain(scan: &Scan, root: &Arc<Root>, fields: Fields) -> Result<Choice, Error> {
    let choice = |reader, reason| Ok(Choice { reader, reason });
    let forced_by = if scan.reader.is_some() {
        "the caller"
    } else {
        "THRONG_READER"
    };
    let forced = forced(scan)?;
    if forced == Some(Reader::Proc) {
        return choice(Reader::Proc, format!("forced by {forced_by}"));
    }
    let loaded = bpf::open(root, fields, None)
        .and_then(|kernel| bpf::try_load(&kernel, root, fields, scan.scope));
    match (loaded, forced) {
        (Err(Unsupported(cause)), Some(_)) => Err(Error::Bpf { cause }),
        (Err(Unsupported(cause)), None) => {
            choice(Reader::Proc, format!("BPF cannot be used: {cause}"))
        }
        (Ok(how), Some(_)) => choice(Reader::Bpf, format!("forced by {forced_by}; it {how}")),
        (Ok(how), None) => match estimate_tasks(scan, root) {
            tasks @ ..BPF_BREAK_EVEN => choice(
                Reader::Proc,
                format!("quicker for about {tasks} tasks; bpf works, from {BPF_BREAK_EVEN} tasks"),
            ),
            tasks => choice(
                Reader::Bpf,
                format!("allowed, and quicker for about {tasks} tasks; it {how}"),
            ),
        },
    }
}
