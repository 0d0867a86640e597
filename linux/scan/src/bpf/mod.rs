//! The BPF reader.
//!
//! Its programs are generated at run time, for the running kernel and the fields asked for. So
//! there is no compiler to install and no object to relocate, and the verifier sees a few hundred
//! instructions in which every offset is already a constant.
//!
//! | Program | Runs | Produces |
//! |---|---|---|
//! | The *probe* in [`kernel`]: a setup program, not a kprobe | once | the caller's namespaces |
//! | [`cpus`] | once, for resident sizes | each CPU's per-CPU offset |
//! | [`walk`] | in the first pass; all workers share one program | a [`row`] of raw values for each leader, and for the other threads if the scan lists them or sums their values |
//! | [`walk`], twice | in each scan of a series of [`changes`] | a short row for every thread, and a full one for those that changed |
//! | [`symbols`] | in the second pass, for each distinct wait channel | a kernel function's name |
//! | [`cmdline_program`] | in the second pass; each worker has its own | a batch of command lines |
//! | [`tracepoints`] | at each fork, exec and exit, apart from any scan | a record in a ring buffer |
//!
//! A *raw value* is a member of a kernel structure, as the kernel stores it. [`fields`] declares
//! the raw values behind each field, and how to compute from them what `/proc` would print.
//! [`gather`] emits the instructions that read them, and [`records`] turns the rows into records,
//! in order. [`keyed`] adds the fields that are text. [`code`] turns paths such as
//! `signal->tty->index` into load instructions, using [`btf`], [`asm`] and [`sys`].
//!
//! Each program has a *shared array*: a BPF array map that this process also maps into its memory.
//! Requests and results pass through it.
//!
//! The programs never write to kernel structures, and a load through a bad pointer gives zero. Such
//! zeros are not in general detected, but a walk is used only if it passes a [`check`] against
//! `/proc`. These come from `/proc` instead: fields that BPF cannot read or that [`access`] rules
//! out, names of kernel threads that may be longer than `comm`, the totals of a process whose thread
//! count changed during the walk, values in rare states such as during a core dump, and command
//! lines that the program declines to copy.

mod access;
mod asm;
mod batch;
mod btf;
mod changes;
mod check;
mod cmdline_job;
mod cmdline_program;
mod code;
mod cpus;
mod decode;
mod fields;
mod gather;
mod kernel;
mod keyed;
mod prefetch;
mod records;
mod row;
mod signature;
mod symbols;
mod sys;
#[cfg(test)]
mod testing;
mod tracepoints;
mod vma;
mod walk;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use throng_procfs::Fields;

pub(crate) use changes::Changes;
pub(crate) use cmdline_job::read as read_cmdlines;
use cmdline_program::CmdlineReader;
pub(crate) use kernel::Kernel;
pub(crate) use keyed::add as add_keyed_fields;
pub(crate) use records::FirstPass;
pub(crate) use row::Layout;
pub(crate) use tracepoints::Tracepoints;
use walk::Walk;

use crate::files::Root;
use crate::{Scan, Scope, workers};

/// Why BPF cannot be used, as a message for a person.
#[derive(Debug)]
pub(crate) struct Unsupported(pub String);

impl<T: Into<String>> From<T> for Unsupported {
    fn from(cause: T) -> Self {
        Self(cause.into())
    }
}

/// Checks that BPF would show the same tasks as `root`, and probes the kernel for what reading
/// `fields` needs. The result of an `earlier` probe is reused if it is still valid.
pub(crate) fn open(
    root: &Root,
    fields: Fields,
    earlier: Option<&Arc<Kernel>>,
) -> Result<Arc<Kernel>, Unsupported> {
    access::check(root)?;
    match earlier.filter(|kernel| kernel.is_valid_for(fields)) {
        Some(kernel) => Ok(kernel.clone()),
        None => Kernel::probe(fields).map(Arc::new),
    }
}

/// The first pass: finds the tasks, and reads as many of `fields` as BPF can. `tasks` sets the
/// number of workers. It estimates how many processes the scan asks for, or how many threads if its
/// scope has them.
pub(crate) fn first_pass(
    kernel: &Kernel,
    root: &Arc<Root>,
    scan: &Scan,
    fields: Fields,
    tasks: usize,
) -> Result<FirstPass, Unsupported> {
    let fields = access::permitted(root, fields);
    let layout = Layout::new(kernel, fields, scan.scope)?;
    let workers = root.workers(tasks, walk::TASKS_PER_WORKER);
    let key = (fields, scan.scope, workers);
    let load = || load_walk(kernel, root, &layout, workers);
    let cached = lock(&kernel.cached_walk).take_if(|cached| cached.0 == key);
    let mut walk = if let Some((_, walk)) = cached {
        walk
    } else if fields.contains(Fields::CMDLINE) && workers > 1 {
        // While the verifier checks the walk's program, another core loads a command line reader.
        workers::run_with_helper(load, || {
            let reader = CmdlineReader::load(kernel);
            lock(&kernel.cmdline_readers).extend(reader);
        })?
    } else {
        load()?
    };
    let batches = walk.run(&layout, tasks)?;
    *lock(&kernel.cached_walk) = Some((key, walk));
    records::build(layout, batches, scan)
}

/// Loads the program of the first pass, and checks it against `/proc`.
fn load_walk(
    kernel: &Kernel,
    root: &Arc<Root>,
    layout: &Layout,
    workers: usize,
) -> Result<Walk, Unsupported> {
    let mut walk = Walk::load(kernel, layout, workers)?;
    check::own_process(&mut walk, layout, root)?;
    Ok(walk)
}

/// Does what the first pass does before it walks, and says how it would find tasks.
pub(crate) fn try_load(
    kernel: &Kernel,
    root: &Arc<Root>,
    fields: Fields,
    scope: Scope,
) -> Result<&'static str, Unsupported> {
    let layout = Layout::new(kernel, access::permitted(root, fields), scope)?;
    Ok(load_walk(kernel, root, &layout, 1)?.describe())
}

/// Locks one of the [`Kernel`]'s caches, which no panic can leave half updated.
fn lock<T>(cache: &Mutex<T>) -> MutexGuard<'_, T> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}
