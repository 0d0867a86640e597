//! The table of differences between the versions of procps that throng can imitate.
//!
//! `THRONG_PROCPS` names the version. A command calls [`choose_version`] once, and then asks the
//! table for a behaviour by name. No other module compares versions.
//!
//! Only input that two versions both accept, and answer differently, needs a row. An option or a
//! column that an older version refuses always works.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::arguments::env_var;
use super::text::quote;

// The table. Each row has the values for 4.0.2, 4.0.4 and 4.0.6.

/// The version's number.
pub const VERSION: ByVersion<&str> = ByVersion(["4.0.2", "4.0.4", "4.0.6"]);

// Names and command lines, in every command

/// Whether UTF-8 text is still read as UTF-8 after an invalid byte, and each byte of a C1 control
/// character becomes `?`.
pub const RESUMES_UTF8: ByVersion<bool> = ByVersion([false, true, true]);
/// What replaces a control byte in text that is not read as UTF-8.
pub const CONTROL_BYTE_OUTSIDE_UTF8: ByVersion<u8> = ByVersion([b'.', b'.', b'?']);

// ps

// The columns of ps

/// Whether `cpu` shows the CPU that a thread last ran on, as `psr` does. If not, it shows `-`.
pub const CPU_COLUMN_SHOWS_PROCESSOR: ByVersion<bool> = ByVersion([false, false, true]);

// top

// pgrep, pkill and pidwait

/// One row of the table.
pub struct ByVersion<T>([T; 3]);

impl<T: Copy> ByVersion<T> {
    /// The value for the chosen version.
    #[inline]
    pub fn get(&self) -> T {
        self.0[CHOSEN.load(Relaxed)]
    }
}

/// The index of the chosen version in each row. It is set before any other thread starts.
static CHOSEN: AtomicUsize = AtomicUsize::new(0);

/// Chooses the version that `THRONG_PROCPS` names, or 4.0.2 if that is unset or empty.
pub fn choose_version() -> Result<(), String> {
    let Some(name) = env_var("THRONG_PROCPS") else {
        return Ok(());
    };
    let index = VERSION.0.iter().position(|&version| name == version);
    let index = index.ok_or_else(|| {
        format!(
            "THRONG_PROCPS is {}, which is not a version that throng can imitate (set it to one of {}, or unset it)",
            quote(name.as_bytes()),
            VERSION.0.join(", ")
        )
    })?;
    CHOSEN.store(index, Relaxed);
    Ok(())
}
