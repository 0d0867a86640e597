//! `prctl`, `unshare` and `setns`.

use linux_raw_sys::errno::EINVAL;
use linux_raw_sys::general as linux;
use linux_raw_sys::prctl::{PR_GET_CHILD_SUBREAPER, PR_SET_CHILD_SUBREAPER};

use super::{Call, Context, DONE, File, Outcome, Result, ensure};
use crate::Host;
use crate::flags::{CLONE_NEWIPC, CLONE_NEWPID, CLONE_NEWUSER, CLONE_SYSVSEM, CLONE_VM};

/// The flags for namespaces that the host keeps.
pub const HOST_NAMESPACES: u64 = (linux::CLONE_NEWNS
    | linux::CLONE_NEWUTS
    | linux::CLONE_NEWNET
    | linux::CLONE_NEWUSER
    | linux::CLONE_NEWCGROUP
    | linux::CLONE_NEWTIME) as u64;
/// What only a process with one thread can unshare, and for which that is then nothing to do.
const SHARED_BY_THREADS: u64 =
    (linux::CLONE_THREAD | linux::CLONE_SIGHAND | linux::CLONE_VM) as u64;
const OWN_NAMESPACES: u64 = CLONE_NEWIPC | CLONE_NEWPID;

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    pub(super) fn prctl(&mut self, option: u32, argument: u64) -> Result {
        let (kernel, task) = (self.kernel, self.task);
        match option {
            PR_SET_CHILD_SUBREAPER => kernel.set_subreaper(task, argument != 0)?,
            PR_GET_CHILD_SUBREAPER => {
                let is_subreaper = kernel.update(task, |locked, _| {
                    Ok(locked.process(task.process())?.is_subreaper())
                })?;
                self.context
                    .write(argument, &u32::from(is_subreaper).to_le_bytes())?;
            }
            _ => return Ok(Outcome::Unknown),
        }
        Ok(DONE)
    }

    pub(super) fn unshare(&mut self, flags: u64) -> Result {
        let (kernel, task) = (self.kernel, self.task);
        let for_host = flags & (HOST_NAMESPACES | u64::from(linux::CLONE_FS | linux::CLONE_FILES));
        ensure(
            flags & !(for_host | SHARED_BY_THREADS | OWN_NAMESPACES | CLONE_SYSVSEM) == 0,
            EINVAL,
        )?;
        if flags & (SHARED_BY_THREADS | u64::from(linux::CLONE_NEWUSER)) != 0 {
            let threads = kernel.update(task, |locked, _| {
                Ok(locked.process(task.process())?.thread_count())
            })?;
            ensure(threads == 1, EINVAL)?;
        }
        let (for_children, is_memory_shared) = {
            let resources = task.0.resources.lock();
            (
                resources.pid_namespace_for_children,
                resources
                    .address_space
                    .as_ref()
                    .is_some_and(|it| it.is_shared()),
            )
        };
        ensure(flags & CLONE_VM == 0 || !is_memory_shared, EINVAL)?;
        // After this, only a lack of memory can leave the host's part done and this crate's not.
        kernel.check_namespace_flags(task, flags, for_children)?;
        if for_host != 0 {
            self.context.unshare(for_host)?;
        }
        Ok(kernel.unshare(task, flags & !for_host).map(|()| DONE)?)
    }

    pub(super) fn setns(&mut self, descriptor: i32, flags: u32) -> Result {
        let (kernel, task, flags) = (self.kernel, self.task, u64::from(flags));
        match self.context.file(descriptor)? {
            File::Namespace(namespace) => {
                ensure([0, namespace.flag()].contains(&flags), EINVAL)?;
                kernel.setns(task, namespace)?;
            }
            File::Pidfd(pidfd) => {
                ensure(
                    flags != 0 && flags & !(HOST_NAMESPACES | OWN_NAMESPACES) == 0,
                    EINVAL,
                )?;
                if flags & HOST_NAMESPACES != 0 {
                    // A new user namespace can bring the capabilities that the rest needs.
                    let known = if flags & CLONE_NEWUSER == 0 { flags } else { 0 };
                    kernel.check_or_enter(task, pidfd.process, known, false)?;
                    self.context.setns(pidfd.process, flags & HOST_NAMESPACES)?;
                }
                kernel.setns_of_process(task, pidfd.process, flags)?;
            }
            File::Other => return Ok(Outcome::Unknown),
        }
        Ok(DONE)
    }
}
