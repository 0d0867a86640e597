//! The bodies of the fuzz targets in `fuzz/`. Each accepts arbitrary bytes, and panics if the input
//! exposes a bug.

mod recording;

pub use recording::recording;
use throng_archive::{Compression, SnapshotFile};
use throng_mount::procfs::{Fields, Task, TaskInfo};

/// Checks that text that parses can be printed and parsed again to the same record, and that a
/// failed parse leaves the record unchanged.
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
    // The PID and TID in the task's own PID namespace need not survive printing, so they are not
    // compared.
    (again.inner_pid, again.inner_tid) = (task.inner_pid, task.inner_tid);
    // The counts of context switches are optional in `status`, but are always printed, as 0 if
    // unknown.
    if !task.fields.contains(Fields::CONTEXT_SWITCHES) {
        again.fields.remove(Fields::CONTEXT_SWITCHES);
    }
    assert_eq!(task, again);
}

/// Fuzzes the parser and printer of `/proc/PID/stat`.
pub fn stat(text: &[u8]) {
    round_trip(
        text,
        |task, text| task.parse_stat(text).is_ok(),
        |task, out| {
            TaskInfo::from(*task).write_stat(4096, None, &mut |bytes: &[u8]| out.extend(bytes))
        },
    );
}

/// Fuzzes the parser and printer of `/proc/PID/status`.
pub fn status(text: &[u8]) {
    round_trip(
        text,
        |task, text| task.parse_status(text).is_ok(),
        |task, out| TaskInfo::from(*task).write_status(&mut |bytes: &[u8]| out.extend(bytes)),
    );
}

/// Fuzzes the option parser of `ps` with NUL-separated arguments. Input with `--from` is skipped,
/// since that would open a file.
pub fn ps_options(args: &[u8]) {
    let args: Vec<_> = args.split(|&byte| byte == 0).map(Vec::from).collect();
    if args.iter().all(|arg| !arg.starts_with(b"--from"))
        && let Err(message) = crate::commands::ps::check(&args)
    {
        assert_is_one_printable_line(&message);
    }
}

/// Fuzzes the snapshot reader. A file that loads must, when written out and read again, give the
/// same tasks.
pub fn snapshot(file: &[u8]) {
    let load = |file: &[u8]| SnapshotFile::read("it", file);
    let first = match load(file) {
        Ok(first) => first,
        Err(error) => return assert_is_one_printable_line(&error.to_string()),
    };
    let (mut metadata, tasks, mut written) =
        (first.metadata().clone(), first.snapshot(), Vec::new());
    metadata.has_arguments = true;
    throng_archive::write(&metadata, &tasks, Compression::None, &mut written).unwrap();
    let again = load(&written).unwrap().snapshot();
    assert_eq!(tasks.len(), again.len());
    for (task, mut again) in tasks.iter().zip(again.iter()) {
        // The file stores a single parent PID for a process and its leader thread, so the leader's
        // parent may differ after reloading.
        again.parent = task.parent;
        // A non-leader thread that lacked process-wide fields inherits them from its process on
        // reloading.
        if task.fields != again.fields
            && again.fields.contains(task.fields)
            && task.tid.0 != task.pid.0
        {
            continue;
        }
        assert_eq!(task, again);
    }
}

/// Checks that an error message is not empty, and has no newline or other control character.
fn assert_is_one_printable_line(message: &str) {
    assert!(
        !message.is_empty() && !message.contains(char::is_control),
        "{message:?}"
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs each target on a valid input, and on 300 copies with a few bytes replaced, removed or
    /// inserted.
    #[test]
    fn the_targets_pass_on_their_seeds_and_on_mutations_of_them() {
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
