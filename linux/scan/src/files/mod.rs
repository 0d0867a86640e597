//! Everything that reads a procfs directory.
//!
//! The directory is *live* if it is the running kernel's procfs, and *copied* if it is a tree of
//! ordinary files. It can also be a FUSE mount; see `root::Kind`.

mod allowance;
mod held;
mod listing;
mod reader;
mod root;
mod small;
mod status_only;

use std::str::FromStr;

pub(crate) use held::{HeldFiles, held_descriptors};
pub(crate) use reader::{FileReader, Found};
pub use root::FUSE_SUPER_MAGIC;
pub(crate) use root::Root;

/// Parses the first word after `prefix`, on the first line that starts with it.
pub(crate) fn value_of<T: FromStr>(text: &[u8], prefix: &str) -> Option<T> {
    let mut lines = text.split(|&byte| byte == b'\n');
    let rest = lines.find_map(|line| line.strip_prefix(prefix.as_bytes()))?;
    str::from_utf8(rest)
        .ok()?
        .split_ascii_whitespace()
        .next()?
        .parse()
        .ok()
}
