//! What the fuzz targets in `fuzz/` call. Each takes any bytes, and panics if they show a fault.

use throng_archive::{Compression, SnapshotFile};
use throng_mount::procfs::{Task, TaskInfo};

/// What parses is printed again, and must then parse to the same record.
fn round_trip(
    text: &[u8],
    parse: for<'a> fn(&mut Task<'a>, &'a [u8]) -> bool,
    print: fn(&Task<'_>, &mut Vec<u8>),
) {
    let (mut task, mut again, mut printed) = (Task::default(), Task::default(), Vec::new());
    if !parse(&mut task, text) {
        return assert_eq!(task, Task::default(), "a failure changes the record");
    }
    print(&task, &mut printed);
    assert!(parse(&mut again, &printed), "{}", printed.escape_ascii());
    // These the printer may spell otherwise.
    (again.inner_pid, again.inner_tid) = (task.inner_pid, task.inner_tid);
    assert_eq!(task, again);
}

pub fn stat(text: &[u8]) {
    round_trip(
        text,
        |task, text| task.parse_stat(text).is_ok(),
        |task, out| {
            TaskInfo::from(*task).write_stat(4096, None, &mut |bytes: &[u8]| out.extend(bytes))
        },
    );
}

pub fn status(text: &[u8]) {
    round_trip(
        text,
        |task, text| task.parse_status(text).is_ok(),
        |task, out| TaskInfo::from(*task).write_status(&mut |bytes: &[u8]| out.extend(bytes)),
    );
}

/// Words with a NUL between them. No file is opened.
pub fn ps_options(words: &[u8]) {
    let words: Vec<_> = words.split(|&byte| byte == 0).map(Vec::from).collect();
    if words.iter().all(|word| !word.starts_with(b"--from"))
        && let Err(cause) = crate::commands::ps::check(&words)
    {
        assert_is_one_clean_line(&cause);
    }
}

/// What loads is written again, and must then load to the same tasks.
pub fn snapshot(file: &[u8]) {
    let load = |file: &[u8]| SnapshotFile::read("it", file);
    let first = match load(file) {
        Ok(first) => first,
        Err(error) => return assert_is_one_clean_line(&error.to_string()),
    };
    let (mut metadata, tasks, mut written) =
        (first.metadata().clone(), first.snapshot(), Vec::new());
    metadata.has_arguments = true;
    throng_archive::write(&metadata, &tasks, Compression::None, &mut written).unwrap();
    let again = load(&written).unwrap().snapshot();
    assert_eq!(tasks.len(), again.len());
    for (task, mut again) in tasks.iter().zip(again.iter()) {
        // The writer gives a leader its process's parent.
        again.parent = task.parent;
        // A thread that lacks what its fellows share is given it.
        if task.fields != again.fields
            && again.fields.contains(task.fields)
            && task.tid.0 != task.pid.0
        {
            continue;
        }
        assert_eq!(task, again);
    }
}

fn assert_is_one_clean_line(cause: &str) {
    assert!(
        !cause.is_empty() && !cause.contains(char::is_control),
        "{cause:?}"
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each seed, and a few hundred with bytes changed, cut out or repeated.
    #[test]
    fn the_targets_pass_on_their_seeds_and_near_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let (own_stat, own_status) = (
            std::fs::read("/proc/self/stat").unwrap(),
            std::fs::read("/proc/self/status").unwrap(),
        );
        let seeds = [
            (stat as fn(&[u8]), &own_stat[..]),
            (status, &own_status),
            (
                ps_options,
                b"-eL\0-o\0pid:9=X,args\0--sort=-rss\0-u\x000\0ww",
            ),
            (
                snapshot,
                include_bytes!("../../tests/snapshot/version-1.jsonl"),
            ),
        ];
        for (target, seed) in seeds {
            target(seed);
            for _ in 0..300 {
                let (mut input, at) = (seed.to_vec(), random.usize(..seed.len()));
                let from = random.usize(..seed.len());
                let piece = &seed[from..seed.len().min(from + random.usize(..4))];
                input.splice(
                    at..seed.len().min(at + random.usize(..4)),
                    piece.iter().copied(),
                );
                target(&input);
            }
        }
    }
}
