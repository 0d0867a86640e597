//! The BPF reader.
//!
//! Its programs are generated at run time, for the running kernel and the fields asked for. So
//! there is no compiler to install and no object to relocate, and the verifier sees a few hundred
//! instructions in which every offset is already a constant.
//!
//! | Program | Runs | Produces |
//! |---|---|---|
//! | The *probe* in [`kernel`]: a setup program, not a kprobe | once | the caller's namespaces, and each CPU's per-CPU offset |
//! | [`walk`] | in the first pass; all workers share one program | a [`row`] of raw values for each leader, and for the other threads if the scan lists them or sums their values |
//! | [`cmdline_program`] | in the second pass; each worker loads its own | one process's command line at a time |
//!
//! A *raw value* is a member of a kernel structure, as the kernel stores it. [`fields`] declares
//! the raw values behind each field, and how to compute from them what `/proc` would print.
//! [`records`] turns the rows into records, in order. [`code`] turns paths such as
//! `signal->tty->index` into load instructions, using [`btf`], [`asm`] and [`sys`].
//!
//! Each program has a *shared array*: a BPF array map that this process also maps into its memory.
//! Requests and results pass through it.
//!
//! The programs never write to kernel structures, and a load through a bad pointer gives zero. Such
//! zeros are not in general detected. These come from `/proc` instead: fields that BPF cannot read,
//! names of kernel threads that may be longer than `comm`, the totals of a process whose thread
//! count changed during the walk, and command lines that the program declines to copy.

mod access;
mod asm;
mod batch;
mod btf;
mod cmdline_job;
mod cmdline_program;
mod code;
mod decode;
mod fields;
mod kernel;
mod records;
mod row;
mod sys;
mod vma;
mod walk;

use std::sync::{Arc, PoisonError};

use throng_procfs::Fields;

pub(crate) use cmdline_job::read as read_cmdlines;
pub(crate) use kernel::Kernel;
pub(crate) use records::FirstPass;
pub(crate) use row::Layout;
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
    scan: &Scan,
    fields: Fields,
    tasks: usize,
    cores: usize,
) -> Result<FirstPass, Unsupported> {
    let layout = Layout::new(kernel, fields, scan.scope)?;
    let workers = workers::count(tasks, walk::TASKS_PER_WORKER).min(cores);
    let load = || Walk::load(kernel, &layout, workers);
    let (key, cached) = ((fields, scan.scope, workers), || {
        kernel
            .cached_walk
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    });
    let walk = if let Some((_, walk)) = cached().take_if(|cached| cached.0 == key) {
        Ok(walk)
    } else if fields.contains(Fields::CMDLINE) && workers > 1 {
        // While the verifier checks the walk's program, another core loads the command line reader.
        workers::run_with_helper(load, || {
            if let Ok(mut cached) = kernel.preloaded_reader.lock() {
                *cached = cmdline_program::CmdlineReader::load(kernel).ok();
            }
        })
    } else {
        load()
    };
    let (batches, walk) = walk?.run(&layout, tasks)?;
    *cached() = walk.map(|walk| (key, walk));
    records::build(layout, batches, scan)
}

/// Loads the program of the first pass without running it, and says how it would find tasks.
pub(crate) fn try_load(
    kernel: &Kernel,
    fields: Fields,
    scope: Scope,
) -> Result<&'static str, Unsupported> {
    Ok(Walk::load(kernel, &Layout::new(kernel, fields, scope)?, 1)?.describe())
}
