//! Choosing `top`'s columns on the screen, and seeing the one that it is sorted by.

use throng_testkit::VirtualTerminal;

use crate::fake_proc::PLAIN;
use crate::groups::host;
use crate::objects;
use crate::sandbox::{Reader, Run, THRONG, command, rows};
use crate::screen::open;

/// Waits until the table has this header, with single spaces.
#[track_caller]
pub fn until_header(terminal: &mut VirtualTerminal, header: &str) {
    terminal.until(|text| rows(text).iter().any(|row| row == header));
}

#[test]
fn the_sort_column_appears_except_where_procps_prints_a_batch_without_it() {
    let (_directory, fake) = host();
    fake.add(1, PLAIN);
    for (options, header) in [
        (
            "-o ioW",
            "PID USER NI RES S %CPU %MEM TIME+ nTH ioW▽COMMAND",
        ),
        (
            "-o VIRT",
            "PID USER VIRT▽ RES S %CPU %MEM TIME+ nTH COMMAND",
        ),
        (
            "-o wbytes/s",
            "PID USER RES S %CPU %MEM TIME+ nTH WRITE/s▽COMMAND",
        ),
        (
            "--by name -o PROCS",
            "COUNT PROCS▽ %CPU GROWTH NEW/MIN HISTORY GROUP",
        ),
    ] {
        until_header(&mut open(fake.throng(&format!("top {options}"))), header);
    }
    let header = |order| rows(&fake.throng(&format!("top -bn1 -o {order}")).listing()).remove(6);
    assert_eq!(header("ioW"), header("PID"));
    assert!(header("nivcsw").ends_with(" TIME+ IVCSW COMMAND"));
    let frame = &objects(&fake.throng("top --json -n1 -o PPID").listing())[0];
    assert_eq!(frame["tasks"][0]["fields"]["PPID"], 1);
}

#[test]
fn columns_are_added_moved_sorted_by_and_removed_on_the_screen() {
    let (_directory, fake) = host();
    fake.add(1, PLAIN);
    let mut terminal = open(fake.throng("top"));
    let mut after = |keys, header| {
        terminal.press(keys);
        until_header(&mut terminal, header);
    };
    after(
        "fsched ",
        "PID USER NI RES S %CPU▽ %MEM TIME+ nTH SCH COMMAND",
    );
    after(
        "\x1b[D\x1b[D",
        "PID USER NI RES S %CPU▽ %MEM SCH TIME+ nTH COMMAND",
    );
    after(
        "\x15user\r",
        "PID NI RES S %CPU▽ %MEM SCH TIME+ nTH COMMAND",
    );
    after(
        "\x15fds/s>",
        "PID NI RES S %CPU %MEM SCH TIME+ nTH FDS/s▽COMMAND",
    );
    after(" \x1bOQ", "PID NI RES S %CPU▽ %MEM SCH TIME+ nTH COMMAND");
    terminal.until_it_shows("Help");
}

#[test]
fn a_snapshot_file_has_no_rates_and_says_so() {
    let (directory, fake) = host();
    fake.add(1, PLAIN);
    let file = directory.path().join("saved.jsonl");
    fake.throng(&format!("snapshot -o {}", file.display()))
        .listing();
    let top = |options: &[&str]| {
        let mut top = command(THRONG, Reader::Automatic);
        top.arg("top").args(options).arg("--from").arg(&file);
        top
    };
    for options in [
        ["-b", "--fields=rbytes/s"],
        ["-b", "-o%delay"],
        ["-b", "--fields=futex"],
    ] {
        assert!(top(&options).error_line().contains("needs a live host"));
    }
    let mut terminal = open(top(&[]));
    terminal.press("D");
    terminal.until_it_shows("3.9M resident");
    terminal.press("frss/s ");
    terminal.until_it_shows("lacks rss/s");
}
