//! Former names of public items.

use crate::{Error, Exit, Exiting, Host, Removed, Table, Thread, ThreadHandle};

/// The former name of [`Exiting`].
#[deprecated(note = "renamed to `Exiting`")]
pub type Leaving = Exiting;

/// The former name of [`Removed`].
#[deprecated(note = "renamed to `Removed`")]
pub type Remains<H> = Removed<H>;

impl<H: Host> Thread<'_, H> {
    /// The former name of [`sequence`](Self::sequence).
    #[deprecated(note = "renamed to `sequence`")]
    pub fn place(self) -> u64 {
        self.sequence()
    }
}

impl<H: Host> Table<H> {
    /// The former name of [`begin_group_exit`](Self::begin_group_exit).
    ///
    /// # Errors
    /// Those of `begin_group_exit`.
    #[deprecated(note = "renamed to `begin_group_exit`")]
    pub fn begin_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        self.begin_group_exit(thread, exit)
    }
}
