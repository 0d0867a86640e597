//! Former names of public items.

use crate::error::Result;
use crate::task::GroupHandle;
use crate::{Counts, Exiting, Host, Kernel, PendingClone, Pid, Task};

/// The former name of [`PendingClone`].
#[deprecated(note = "renamed to `PendingClone`")]
pub type Birth<H> = PendingClone<H>;

/// The former name of [`Counts`].
#[deprecated(note = "renamed to `Counts`")]
pub type Census = Counts;

/// The former name of [`Exiting`].
#[deprecated(note = "renamed to `Exiting`")]
pub type Leaving<H> = Exiting<H>;

impl<H: Host> Kernel<H> {
    /// The former name of [`counts`](Self::counts).
    #[deprecated(note = "renamed to `counts`")]
    pub fn census(&self) -> Counts {
        self.counts()
    }

    /// The former name of [`pgid_of`](Self::pgid_of).
    #[deprecated(note = "renamed to `pgid_of`")]
    pub fn number_of_group(&self, task: &Task<H>, group: GroupHandle) -> Result<Pid> {
        self.pgid_of(task, group)
    }

    /// The former name of [`force_kill`](Self::force_kill).
    #[deprecated(note = "renamed to `force_kill`")]
    pub fn slay(&self, task: &Task<H>) -> Result<()> {
        self.force_kill(task)
    }
}
