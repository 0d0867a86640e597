//! Look-ups, attributes, and the host's own entries.

use throng_procfs::{Cursor, Error, Kind, Layout, RangeSink};

use crate::model::*;

#[test]
fn only_the_plain_decimal_form_of_an_id_is_found() {
    let proc = small_procfs(Layout::Dotted);
    for path in [
        ".009",
        ".007",
        "007",
        "+7",
        ".+9",
        "7 ",
        "0",
        ".",
        "..9",
        ".7",
        "4294967303",
        "7/task/09",
        "7/task/.9",
        "7/task/20",
        ".9/task",
    ] {
        let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
        assert_eq!(
            proc.look_up(proc.resolve(directory.as_bytes()).unwrap(), name.as_bytes()),
            Err(Error::NotFound),
            "{path}"
        );
    }
    assert_eq!(proc.resolve(b".9/stat"), proc.resolve(b"7/task/9/stat"));
    assert_eq!(
        small_procfs(Layout::Linux).resolve(b".9"),
        Err(Error::NotFound)
    );
}

#[test]
fn a_tid_in_the_root_shows_the_totals_of_its_process() {
    let proc = small_procfs(Layout::Linux);
    let utime = |path| read(&proc, path).split(' ').nth(13).unwrap().to_owned();
    assert_eq!(
        ["7/stat", "9/stat", "7/task/7/stat", "9/task/8/stat"].map(utime),
        ["30", "30", "10", "10"]
    );
}

#[test]
fn only_the_dotted_leaders_stat_has_the_totals() {
    let tail = |layout, path| {
        read(&small_procfs(layout), path)
            .split_whitespace()
            .skip(51)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(tail(Layout::Linux, "7/stat"), "0");
    assert_eq!(
        ["7/stat", "7/task/7/stat", ".9/stat"].map(|path| tail(Layout::Dotted, path)),
        ["0 30 0 0 4", "0 30 0 0 4", "0"]
    );
}

#[test]
fn self_is_the_reader() {
    let proc = small_procfs(Layout::Linux);
    assert_eq!(
        [read(&proc, "self"), read(&proc, "thread-self")],
        ["7", "7/task/8"]
    );
    assert_eq!(
        [
            proc.resolve(b"/self/stat"),
            proc.resolve(b"thread-self/./stat")
        ],
        [proc.resolve(b"7/stat"), proc.resolve(b"7/task/8/stat")]
    );
    proc.view().remove(8);
    assert_eq!(proc.resolve(b"self/stat"), Err(Error::NotFound));
}

#[test]
fn a_node_never_shows_a_later_task_with_its_pid() {
    let proc = small_procfs(Layout::Linux);
    let [directory, file, extra] =
        ["20", "20/stat", "20/fd/3"].map(|path| proc.resolve(path.as_bytes()).unwrap());
    proc.view().remove(20);
    proc.view().add(20, 20);
    assert_eq!(
        [file, extra].map(|node| proc.read(node, &mut |_: &[u8]| {})),
        [Err(Error::Gone); 2]
    );
    assert_eq!(
        (proc.look_up(directory, b"stat"), proc.attributes(file)),
        (Err(Error::NotFound), Err(Error::NotFound))
    );
    assert_eq!(
        proc.list(directory, &mut Cursor(0), |_| true),
        Err(Error::NotFound)
    );
    assert_ne!(proc.resolve(b"20/stat").unwrap().inode(), file.inode());
}

#[test]
fn the_host_adds_and_overrides_at_any_level() {
    let proc = small_procfs(Layout::Linux);
    assert_eq!(read(&proc, "7/task/9/fd/12"), "extra 12 of Some(9)");
    assert_eq!(
        ["meminfo", "mine", "sys/kernel/mine"].map(|path| read(&proc, path)),
        ["extra 2097152 of None"; 3]
    );
    assert_eq!(read(&proc, "7/comm"), "extra 2097152 of Some(7)");
    assert_eq!(
        names(&proc, "7", &mut Cursor(0), 99),
        ". .. task status comm cmdline stat statm wchan cgroup fd"
    );
    assert!(names(&proc, "7/fd", &mut Cursor(0), 9_999).ends_with(" 1998 1999"));
}

#[test]
fn file_types_owners_and_errors_match_linux() {
    let proc = small_procfs(Layout::Linux);
    let stat = |path: &str| {
        proc.attributes(proc.resolve(path.as_bytes()).unwrap())
            .map(|found| (found.kind, found.mode, found.uid, found.links))
            .unwrap()
    };
    assert_eq!(
        [stat("7/task"), stat("7/fd"), stat("uptime")],
        [
            (Kind::Directory, 0o555, 1_000, 4),
            (Kind::Directory, 0o500, 1_000, 1),
            (Kind::File, 0o444, 0, 1)
        ]
    );
    assert_eq!(proc.resolve(b"7/stat/x"), Err(Error::NotADirectory));
    assert_eq!(
        proc.read(proc.resolve(b"7/fd").unwrap(), &mut |_: &[u8]| {}),
        Err(Error::IsADirectory)
    );
}

#[test]
fn a_range_sink_keeps_any_part_of_a_file() {
    let proc = small_procfs(Layout::Linux);
    let (whole, mut buffer) = (read(&proc, "7/status"), [0; 7]);
    for offset in 0..whole.len() + 3 {
        let mut sink = RangeSink::new(offset as u64, &mut buffer);
        proc.read(proc.resolve(b"7/status").unwrap(), &mut sink)
            .unwrap();
        assert!(
            sink.bytes()
                .iter()
                .eq(whole.as_bytes().iter().skip(offset).take(7))
        );
    }
}
