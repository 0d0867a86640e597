//! Telling the user what a directory of files copied from `/proc` lacks.

use std::path::Path;

/// The entries of a process's directory that a listing needs, each with what it loses without it.
const ENTRIES: [(&str, &str); 3] = [
    ("stat", "CPU and start times, terminals, priorities"),
    ("cmdline", "arguments"),
    ("task", "threads"),
];

/// A warning of what the copy lacks, if it has processes without `stat`. A process that has no
/// `status` either is taken to have exited during the copy, unless every process is like that.
pub fn what_it_lacks(root: &Path) -> Option<String> {
    let (mut directories, mut processes, mut missing) = (0, 0, [0; ENTRIES.len()]);
    for entry in root.read_dir().ok()?.flatten() {
        if !entry
            .file_name()
            .as_encoded_bytes()
            .iter()
            .all(u8::is_ascii_digit)
        {
            continue;
        }
        // An entry that cannot be examined is left for the scan to report.
        let lacks = |name| matches!(entry.path().join(name).try_exists(), Ok(false));
        let lacked = ENTRIES.map(|(name, _)| lacks(name));
        directories += 1;
        if !lacked[0] || !lacks("status") {
            processes += 1;
            for (count, is_lacked) in missing.iter_mut().zip(lacked) {
                *count += u64::from(is_lacked);
            }
        }
    }
    if directories > 0 && processes == 0 {
        return Some(format!(
            "{root:?} lacks both stat and status for every process, and a listing needs one of them"
        ));
    }
    (missing[0] > 0).then(|| {
        let parts: Vec<_> = (ENTRIES.iter().zip(missing))
            .filter(|&(_, count)| count > 0)
            .map(|((name, holds), count)| match count < processes {
                true => format!("PID/{name} ({holds}) for {count} of {processes} processes"),
                false => format!("PID/{name} ({holds})"),
            })
            .collect();
        format!(
            "{root:?} lacks {}: those values are unknown, whatever is shown",
            parts.join(", ")
        )
    })
}
