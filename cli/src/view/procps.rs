//! The table of differences between the versions of procps that throng can imitate.
//!
//! `THRONG_PROCPS` names the version. A command calls [`choose_version`] once, and then asks the
//! table for a behaviour by name. No other module compares versions.
//!
//! Only input that two versions both accept, and answer differently, needs a row. An option or a
//! column that an older version refuses always works.

use std::ffi::CStr;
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
/// Whether a four-byte sequence for a code point above U+10FFFF is one character, and so one `?`.
pub const DECODES_BEYOND_UNICODE: ByVersion<bool> = ByVersion([true, true, false]);
/// Whether each byte of a private-use character becomes `?`.
pub const REPLACES_PRIVATE_USE: ByVersion<bool> = ByVersion([false, false, true]);
/// What stands for a command line that holds only NULs.
pub const BLANK_COMMAND_LINE: ByVersion<u8> = ByVersion([b'?', b'?', b'-']);

// ps

/// Whether, in a listing of threads, the main thread's row shows the CPU time, page faults, I/O and
/// pending signals of the whole process. If not, even the process's row under `m` shows only the
/// main thread's.
pub const LEADER_ROW_SHOWS_PROCESS: ByVersion<bool> = ByVersion([true, false, false]);
/// Whether `<defunct>` follows a zombie's name, as it always follows its bracketed command line.
pub const ZOMBIE_NAME_IS_MARKED: ByVersion<bool> = ByVersion([false, false, true]);
/// Whether `f` and `--forest` draw the children of PID 1 as roots.
pub const CHILDREN_OF_INIT_ARE_ROOTS: ByVersion<bool> = ByVersion([true, true, false]);
/// Whether the roots of a sorted tree are ordered by their parents' PIDs before the sort keys.
pub const SORTED_TREE_SORTS_BY_PARENT_FIRST: ByVersion<bool> = ByVersion([false, false, true]);
/// Whether `-p` acts as `-q` wherever `-q` would be allowed: it keeps its list's order and repeats,
/// and overrides options such as `-e` and `ax`.
pub const LONE_PID_LIST_IS_QUICK: ByVersion<bool> = ByVersion([false, false, true]);
/// Whether `-a` with `-d` selects the session leaders that have a terminal.
pub const AD_SELECTS_LEADERS_ON_TERMINALS: ByVersion<bool> = ByVersion([true, true, false]);
/// Whether the personality `sunos4` leaves out session leaders even under `ax`.
pub const SUNOS_AX_HIDES_LEADERS: ByVersion<bool> = ByVersion([true, true, false]);
/// Whether the last column of an AIX format, such as `%p %c`, is padded and cut to its width.
pub const AIX_FORMAT_PADS_LAST_COLUMN: ByVersion<bool> = ByVersion([true, true, false]);
/// The strftime(3) format of `lstart`. `None` means that of ctime(3), in English in any locale.
pub const LSTART_FORMAT: ByVersion<Option<&CStr>> = ByVersion([
    None,
    Some(c"%a %b %e %H:%M:%S %Y"),
    Some(c"%a %b %e %H:%M:%S %Y"),
]);
/// A name that `--signames` puts first if a mask holds `SIGRTMAX`.
pub const EXTRA_NAME_FOR_RTMAX: ByVersion<Option<&str>> =
    ByVersion([None, None, Some("BOGUS_-65")]);

// The columns of ps

/// Whether `cpu` shows the CPU that a thread last ran on, as `psr` does. If not, it shows `-`.
pub const CPU_COLUMN_SHOWS_PROCESSOR: ByVersion<bool> = ByVersion([false, false, true]);
/// Whether `class`, `cls` and `policy` sort by the policy's name, and not by its number.
pub const POLICY_SORTS_BY_NAME: ByVersion<bool> = ByVersion([false, false, true]);

// top

/// How many fields `-O` lists.
pub const TOP_FIELD_COUNT: ByVersion<usize> = ByVersion([78, 78, 81]);
/// The word after the number of logins, if that is 0.
pub const TOP_NO_USERS: ByVersion<&str> = ByVersion(["user", "user", "users"]);
/// Whether the counts of tasks are unpadded, and those in state D are counted apart as `d-sleep`.
pub const TOP_COUNTS_D_SLEEP: ByVersion<bool> = ByVersion([false, false, true]);
/// Whether an empty line follows the last frame of a batch, as it does the others.
pub const TOP_ENDS_WITH_EMPTY_LINE: ByVersion<bool> = ByVersion([false, false, true]);
/// The least width of the column P.
pub const TOP_PROCESSOR_WIDTH: ByVersion<usize> = ByVersion([1, 1, 2]);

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
