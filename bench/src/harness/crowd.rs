//! Starting a crowd, with errors that say what to do.

use anyhow::{Context, Result};
use throng_testkit::{Crowd, CrowdLock, Linkage, Namespace, Shape};

use super::progress::Progress;
use super::user;

/// Creates a private PID namespace and forks. Only the child returns, as the namespace's PID 1.
pub fn enter_namespace() -> Result<Namespace> {
    Namespace::enter()
        .context("cannot create a private PID namespace (run as root, or allow user namespaces)")
}

/// Waits for the machine-wide lock that allows one crowd at a time.
pub fn lock(progress: &Progress) -> Result<CrowdLock> {
    progress.show("waiting until no other crowd runs");
    CrowdLock::acquire().context("cannot take the crowd lock")
}

/// A crowd's name in a case: `PROCESSES x THREADS`, and `static` if it is statically linked.
pub fn name(shape: Shape, linkage: Linkage) -> String {
    let suffix = match linkage {
        Linkage::Dynamic => "",
        Linkage::Static => " static",
    };
    format!("{} x {}{suffix}", shape.processes, shape.threads)
}

/// Starts a crowd that an ordinary user owns.
pub fn start<'a>(
    namespace: &'a Namespace,
    lock: &'a mut CrowdLock,
    (shape, linkage): (Shape, Linkage),
    progress: &Progress,
) -> Result<Crowd<'a>> {
    let size = format!("{} tasks", name(shape, linkage));
    progress.show(&format!("starting {size}"));
    Crowd::start_linked(namespace, lock, shape, linkage, Some(user::ordinary_uid()))
        .with_context(|| format!("cannot start a crowd of {size}"))
}
