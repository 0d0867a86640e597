//! Former names of public items.

use crate::{Exiting, Host, Removed, Thread};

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
