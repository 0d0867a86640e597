//! The names of a recording's files.

use std::io;
use std::path::{Path, PathBuf};

/// The path of the segment with this number. Each segment's is one more than the last's.
pub fn path_of(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("throng-{number:010}.rec"))
}

/// An empty file of this name marks a directory as an [export](super::export()).
pub const EXPORT_MARK: &str = "throng-export";

/// The numbers of the segments, in ascending order. Other files are ignored.
pub fn segments(directory: &Path) -> io::Result<Vec<u64>> {
    Ok(list(directory)?.0)
}

type Renamed = Vec<(u64, PathBuf)>;

/// The same, and the files whose names are a segment's and more, as if they had been compressed.
pub fn list(directory: &Path) -> io::Result<(Vec<u64>, Renamed)> {
    let (mut numbers, mut renamed) = (Vec::new(), Vec::new());
    for entry in directory.read_dir()? {
        let path = entry?.path();
        let parts = (path.file_name().and_then(|name| name.to_str()))
            .and_then(|name| name.strip_prefix("throng-")?.split_once(".rec"));
        let Some((Ok(number @ ..0x4000_0000_0000_0000), rest)) =
            parts.map(|(digits, rest)| (digits.parse::<u64>(), rest))
        else {
            continue;
        };
        if !rest.is_empty() {
            renamed.push((number, path));
        } else if path == path_of(directory, number) && path.is_file() {
            // Reading a FIFO could block.
            numbers.push(number);
        }
    }
    numbers.sort_unstable();
    Ok((numbers, renamed))
}
