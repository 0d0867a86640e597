//! The BPF reader.
//!
//! Its programs are written at run time, by the functions here, for the running kernel and the
//! fields asked for. So there is no compiler to install and no object to relocate, and the
//! verifier sees a few hundred instructions with every offset already a constant.
//!
//! | Program | Runs | Gives |
//! |---|---|---|
//! | [`kernel`]'s probe | once | the caller's namespaces, and where each CPU's data lies |
//! | [`walk`] | on each worker, from one load | a [`row`] of raw values for each thread |
//! | [`arguments`] | on each guarded helper | one process's command line at a time |
//!
//! [`assemble`] puts the rows in order, and [`decode`] makes of them what `/proc` would print.
//! Below all these are [`code`], which turns paths such as `signal->tty->index` into loads, and
//! [`btf`], [`asm`] and [`sys`].
//!
//! The programs only read, and a bad pointer reads as zero. Whatever they cannot be sure of is
//! left to `/proc`.

mod access;
mod arguments;
mod asm;
mod assemble;
mod btf;
mod cmdlines;
mod code;
mod decode;
mod fields;
mod harvest;
mod kernel;
mod mappings;
mod row;
mod sys;
mod walk;

use std::sync::{Arc, PoisonError};

use throng_procfs::Fields;

pub(crate) use assemble::Census;
pub(crate) use cmdlines::read as read_cmdlines;
pub(crate) use kernel::Kernel;
pub(crate) use row::Layout;
use walk::Walk;

use crate::files::Root;
use crate::{Scan, Scope, workers};

/// Why BPF cannot be used, in words for a person.
#[derive(Debug)]
pub(crate) struct Refusal(pub String);

impl<T: Into<String>> From<T> for Refusal {
    fn from(cause: T) -> Self {
        Self(cause.into())
    }
}

/// Checks that BPF would show what `root` shows, and learns what reading `fields` takes, unless
/// an `earlier` scan has.
pub(crate) fn open(
    root: &Root,
    fields: Fields,
    earlier: Option<&Arc<Kernel>>,
) -> Result<Arc<Kernel>, Refusal> {
    access::check(root)?;
    match earlier.filter(|kernel| kernel.serves(fields)) {
        Some(kernel) => Ok(kernel.clone()),
        None => Kernel::probe(fields).map(Arc::new),
    }
}

/// Finds the tasks, of which there are about `tasks`, with as many of `fields` as BPF can give.
pub(crate) fn census(
    kernel: &Kernel,
    scan: &Scan,
    fields: Fields,
    tasks: usize,
    cores: usize,
) -> Result<Census, Refusal> {
    let layout = Layout::new(kernel, fields, scan.scope)?;
    let workers = workers::count(tasks, walk::SHARE).min(cores);
    let load = || Walk::load(kernel, &layout, workers);
    let (key, spare) = ((fields, scan.scope, workers), || {
        kernel
            .spare_walk
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    });
    let walk = if let Some((_, walk)) = spare().take_if(|spare| spare.0 == key) {
        Ok(walk)
    } else if fields.contains(Fields::CMDLINE) && workers > 1 {
        workers::beside(load, || {
            if let Ok(mut spare) = kernel.spare_reader.lock() {
                *spare = arguments::ArgumentReader::load(kernel).ok();
            }
        })
    } else {
        load()
    };
    let (harvests, walk) = walk?.run(&layout, tasks)?;
    *spare() = walk.map(|walk| (key, walk));
    assemble::assemble(layout, harvests, scan)
}

/// Loads the census program, and says how it would find tasks.
pub(crate) fn trial(
    kernel: &Kernel,
    fields: Fields,
    scope: Scope,
) -> Result<&'static str, Refusal> {
    Ok(Walk::load(kernel, &Layout::new(kernel, fields, scope)?, 1)?.describe())
}
