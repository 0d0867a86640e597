//! A damaged file is refused, with the line number and the cause.

use std::io::Write;

use serde_json::{Value, json};

use crate::objects;
use crate::sample::{SAMPLE, edited, throng};
use crate::sandbox::{Run, error_line_of, host_ps};

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, line: usize, cause: &str) {
    let (command, output) = throng("ps -e", file);
    let message = error_line_of(&command, &output);
    assert!(
        message.contains(&format!("line {line}: ")) && message.contains(cause),
        "not line {line} and {cause:?}: {message}"
    );
}

/// The index of a task's line.
fn index_of(tid: u32) -> usize {
    objects(SAMPLE)
        .iter()
        .position(|line| line["tid"] == tid)
        .unwrap()
}

/// The sample file, with `key` set to `value` in the line at `index`.
fn sample_with(index: usize, key: &str, value: Value) -> String {
    edited(|lines| lines[index][key] = value)
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_at_its_last_line() {
    let mut random = fastrand::Rng::with_seed(5);
    let line_ends = SAMPLE
        .trim_end()
        .match_indices('\n')
        .step_by(9)
        .map(|(end, _)| end + 1);
    for length in (0..40)
        .map(|_| random.usize(1..SAMPLE.len() - 1))
        .chain(line_ends)
    {
        let cut = &SAMPLE.as_bytes()[..length];
        assert_refused(
            cut,
            cut.trim_ascii_end().split(|&byte| byte == b'\n').count(),
            "cut short",
        );
    }
    assert_refused("", 1, "empty");
}

#[test]
fn each_kind_of_damage_is_named() {
    let (task, thread, last) = (index_of(1100), index_of(1101), SAMPLE.lines().count());
    let pretty: String = objects(SAMPLE)
        .iter()
        .map(|line| format!("{line:#}\n"))
        .collect();
    let utf16: Vec<_> = format!("\u{feff}{SAMPLE}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_refused(pretty, 1, "pretty-printed");
    assert_refused(utf16, 1, "UTF-16");
    assert_refused(Value::from(objects(SAMPLE)).to_string(), 1, "an array");
    assert_refused(b"\x7fELF\xff\n", 1, "not the header");
    assert_refused(SAMPLE.split_once('\n').unwrap().1, 1, "not the header");
    assert_refused(sample_with(0, "version", json!(2)), 1, "version 2 is newer");
    assert_refused(sample_with(0, "page_size", json!(0)), 1, "page_size");
    assert_refused(SAMPLE.replace('\n', "\r"), 1, "CR alone");
    assert_refused(
        sample_with(task, "type", json!("Task")),
        last,
        &format!("line {} has an unknown type", task + 1),
    );
    assert_refused(
        sample_with(index_of(201), "args", json!(["redacted"])),
        index_of(201) + 1,
        "remove this one",
    );
    assert_refused(SAMPLE.repeat(2), last + 1, "a second snapshot");
    assert_refused(
        format!("{SAMPLE}-- \nsent from a phone\n"),
        last + 1,
        "not a JSON object",
    );
    assert_refused(
        SAMPLE.replacen(r#","tid":1100"#, "\n,\"tid\":1100", 1),
        task + 1,
        "wrapped",
    );
    assert_refused(
        SAMPLE.replacen(r#""tid":1100,"#, r#""tid":1100"#, 1),
        task + 1,
        "not valid JSON",
    );
    assert_refused(
        SAMPLE.replacen(r#""tid":1100,"#, r#""tid":1100,"tid":7,"#, 1),
        task + 1,
        "there twice",
    );
    assert_refused(
        edited(|lines| drop(lines.remove(task))),
        last - 1,
        "tasks, and the file has",
    );
    assert_refused(
        edited(|lines| drop(lines.remove(last - 2))),
        last - 1,
        "lines of evidence",
    );
    assert_refused(
        edited(|lines| lines.insert(thread + 1, lines[task].clone())),
        thread + 2,
        &format!("duplicate of that on line {}", task + 1),
    );
    assert_refused(
        sample_with(thread, "pid", json!(1460)),
        thread + 1,
        "duplicate of the thread's ID",
    );
    assert_refused(sample_with(task, "ppid", json!(1100)), task + 1, "cycle");
    assert_refused(
        sample_with(index_of(2), "ppid", json!(1102)),
        index_of(2) + 1,
        "cycle",
    );
    for key in ["comm", "euid", "stime", "type"] {
        assert_refused(
            edited(|lines| drop(lines[task].as_object_mut().unwrap().remove(key))),
            task + 1,
            &format!("\"{key}\" is missing"),
        );
    }
    for (key, value) in [
        ("pid", json!(0)),
        ("rss", json!(-1)),
        ("euid", json!(1u64 << 32)),
        ("state", json!("\u{1b}")),
        ("args", json!("a b")),
        ("comm_hex", json!("6")),
    ] {
        assert_refused(
            sample_with(task, key, value),
            task + 1,
            &format!("\"{key}\" is "),
        );
    }
    let file = objects(SAMPLE)
        .iter()
        .position(|line| line["type"] == "file")
        .unwrap();
    for path in ["../etc/passwd", "1/stat", "self", ""] {
        assert_refused(
            sample_with(file, "path", json!(path)),
            file + 1,
            "a path within /proc",
        );
    }
}

pub fn gzipped(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder
        .write_all(text)
        .and_then(|()| encoder.finish())
        .unwrap()
}

#[test]
fn a_damaged_gzip_stream_is_refused_even_if_its_lines_are_whole() {
    let (mut whole, last) = (gzipped(SAMPLE.as_bytes()), SAMPLE.lines().count());
    assert_refused(&whole[..whole.len() - 3], last + 1, "gzip stream");
    let checksum = whole.len() - 6;
    whole[checksum] ^= 1;
    assert_refused(whole, last + 1, "gzip stream");
}

#[test]
fn size_limits_stop_the_reading() {
    assert!(
        host_ps("-e --from /dev/zero")
            .error_line()
            .contains("line 1: a line has at most 64 MiB")
    );
    assert_refused(
        gzipped(&[b'\n'; 1 << 16]).repeat(1 << 12),
        (1 << 24) + 1,
        "at most 16777216 lines",
    );
    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(3 << 30).unwrap();
    assert!(
        host_ps("-e --from")
            .arg(sparse.path())
            .error_line()
            .contains("at most 2 GiB")
    );
}

#[test]
fn each_command_fails_with_its_own_status() {
    for (line, status) in [
        ("ps", 1),
        ("top -b", 1),
        ("pgrep x", 3),
        ("limits", 2),
        ("stuck", 2),
        ("snapshot", 1),
    ] {
        let (command, output) = throng(line, "{}\n");
        assert!(
            error_line_of(&command, &output).contains("standard input, line 1")
                && output.status.code() == Some(status),
            "{line}"
        );
    }
    assert!(
        host_ps("--from /nowhere")
            .error_line()
            .contains("No such file")
    );
    assert!(
        host_ps("--from a --proc b")
            .error_line()
            .contains("cannot be combined")
    );
}

#[test]
fn extreme_values_break_no_command() {
    let file = edited(|lines| {
        for (key, value) in lines
            .iter_mut()
            .filter(|line| line["type"] == "task")
            .flat_map(|line| line.as_object_mut().unwrap())
        {
            match &key[..] {
                "utime" | "stime" | "cutime" | "starttime" | "vsz" | "rss" | "shared"
                | "minflt" | "data" | "stack" | "rchar" => *value = u64::MAX.into(),
                "threads" | "mappings" | "processor" | "policy" | "tty_nr" | "flags" | "sid"
                | "ruid" => *value = u32::MAX.into(),
                "nice" | "priority" => *value = i32::MIN.into(),
                _ => {}
            }
        }
    });
    for line in [
        "ps auxf",
        "ps -elLF",
        "ps axv S",
        "top -bHS",
        "top --json --by name",
        "top -b --by user",
        "pgrep -O 1 -n",
        "limits",
        "stuck",
    ] {
        let (_, output) = throng(line, &file);
        assert!(
            output.stderr.is_empty() && !output.stdout.is_empty()
                || line.starts_with("pgrep") && output.status.code() == Some(1),
            "{line}: {output:?}"
        );
    }
}
