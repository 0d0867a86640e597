//! The full-screen `top`, driven through a terminal.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use throng_testkit::{Antic, Launch, Mayfly, Need, Shape, Stuck, VirtualTerminal, require};

use crate::copy::{Copy, PLAIN};
use crate::stage::{Reader, Run, Stage, command, rows};

on_both_readers!(
    it_shows_meters_counts_and_rows_at_80_by_24,
    keys_switch_views_sort_search_and_filter,
    a_signal_is_sent_only_after_confirming_and_only_to_the_chosen_process,
);

const DOWN: &str = "\x1b[B";

/// Waits until there are percentages.
fn open(top: Command) -> VirtualTerminal {
    let mut window = VirtualTerminal::open(top, 80, 24).unwrap();
    window.until(|text| text.contains("% of "));
    window
}

/// The first word of each row of the table.
fn pids(text: &str) -> Vec<u32> {
    let rows = text
        .lines()
        .skip(6)
        .filter_map(|row| row.split_whitespace().next()?.parse().ok());
    rows.collect()
}

/// The row that the cursor is on.
fn chosen(window: &VirtualTerminal) -> String {
    let is_marked = |&row: &u16| {
        window
            .screen()
            .cell(row, 0)
            .is_some_and(|cell| cell.bgcolor() != Default::default())
    };
    let row = (6..23).find(is_marked).expect("a row is marked");
    rows(&window.text()).swap_remove(row.into())
}

fn it_shows_meters_counts_and_rows_at_80_by_24(stage: &Stage) {
    stage.zoo(&["blocked", "zombie"]);
    let mut window = open(stage.line("top -o -PID"));
    let text = window.text();
    let lines: Vec<_> = text.lines().collect();
    for (line, start, part) in [
        (0, "CPU  [", "2 zombie"),
        (1, "Mem  [", "1 in D"),
        (2, "Swap [", "Load"),
        (3, "Limit[", "%"),
    ] {
        assert!(
            lines[line].starts_with(start) && lines[line].contains(part),
            "{text}"
        );
    }
    assert_eq!(
        rows(&text)[5],
        "PID△USER NI RES S %CPU %MEM TIME+ nTH COMMAND"
    );
    assert!(
        chosen(&window).starts_with("1 root 0 ") && lines[23].contains("Help"),
        "{text}"
    );

    window.press("1");
    assert!(
        window
            .until(|text| text.starts_with("  0  ["))
            .contains("CPU  [")
    );
    window.press("h");
    window.until_it_shows("q F10 quit");
    window.press("q");
    window.until_it_shows("COMMAND");
    window.press("q");
    assert!(window.end().success() && window.is_restored());
}

fn keys_switch_views_sort_search_and_filter(stage: &Stage) {
    stage.zoo(&["threads", "memory", "burner", "users"]);
    let mut window = open(stage.line("top -d0.2"));
    let mut after = |keys: &str, passes: &dyn Fn(&str) -> bool| {
        window.press(keys);
        window.until(passes);
        chosen(&window)
    };
    assert!(after("M", &|text| text.contains("RES▽")).ends_with("resident"));
    assert!(after("T", &|text| text.contains("TIME+▽")).ends_with("burner"));
    assert!(after(">", &|text| text.contains("nTH▽")).ends_with("threads"));
    assert!(after("NR", &|text| text.contains("PID△")).starts_with("1 "));
    assert!(after(DOWN, &|text| text.contains("2 of ")).ends_with("keeper"));

    let shows = |wanted: &'static [u32]| move |text: &str| pids(text) == wanted;
    assert!(
        after("/NAMELESS\r", &|text| text.contains("Help")
            && !text.contains("\n2 of "))
        .ends_with("nameless")
    );
    after("uvisitor\r", &shows(&[2101, 2109]));
    after("H", &shows(&[1304, 2101, 2102, 2109]));
    after("H\\gue\r", &shows(&[2101]));
    after("\r", &|text| {
        text.contains("└ guest-thread") && pids(text) == [2101, 2101, 2102]
    });
    after("\r", &shows(&[2101]));
    after("\\\x15\rc", &|text| text.contains("/usr/bin/zoo exhibit"));
    after("c=\x1b[HV", &|text| {
        text.contains("├ memory") && text.contains("│ ├ locked")
    });

    after("g", &|text| {
        text.contains("groups by name") && text.contains("keeper")
    });
    assert!(
        after("g", &|text| text.contains("groups by user")
            && text.contains("visitor"))
        .ends_with("root")
    );
    after(&format!("{DOWN}\r"), &|text| {
        text.contains("only visitor") && pids(text) == [2101, 2109]
    });
    assert!(
        after("\x1b", &|text| text.contains("groups by user")
            && text.contains("  visitor"))
        .ends_with("visitor")
    );
}

fn a_signal_is_sent_only_after_confirming_and_only_to_the_chosen_process(stage: &Stage) {
    let catcher = || {
        stage.namespace.set_next_pid(500).unwrap();
        Antic::start(stage.namespace, "catch", |_| {}).unwrap()
    };
    let mut first = catcher();
    let mut window = open(stage.line("top -p 500"));
    window.press("k1\rn");
    window.until_it_shows("Nothing was sent.");
    window.press("knonesuch\r");
    window.until_it_shows("unknown signal");
    window.press("\x1b[200~k\ry\x1b[201~kusr1\r");
    window.until_it_shows("Send SIGUSR1 to process 500 (catcher)? y/n");
    window.press("y");
    assert_eq!(first.next_number().unwrap(), 10);

    window.press("k\r");
    window.until_it_shows("Send SIGTERM");
    first.reap().unwrap();
    let mut heir = catcher();
    window.press("y");
    window.until_it_shows("process 500 (catcher) has ended");
    stage.line("pkill -RTMAX catcher").listing();
    assert_eq!((heir.pid(), heir.next_number().unwrap()), (500, 64));
}

#[test]
fn no_signal_is_offered_for_a_copy() {
    let directory = tempfile::tempdir().unwrap();
    let copy = Copy::new(directory.path().into());
    copy.add(1, PLAIN);
    let mut top = command(crate::stage::THRONG, Reader::Automatic);
    top.args(["top", "--proc"]).arg(&copy.root);
    let mut window = open(top);
    window.press("k");
    window.until_it_shows("no signal can reach them");
}

#[test]
fn a_paused_screen_holds_still() {
    Stage::run(Reader::Automatic, |stage| {
        let mut window = open(stage.line("top -d0.02"));
        window.press("p");
        window.until_it_shows("PAUSED");
        Mayfly::start(stage.namespace).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert!(!window.until(|_| true).contains("crowd"));
        window.press("p");
        window.until_it_shows("crowd");
    });
}

#[test]
fn any_size_and_any_name_keep_the_screen_whole() {
    Stage::run(Reader::Automatic, |stage| {
        stage.zoo(&["names", "arguments", "tree"]);
        let mut window = open(stage.line("top -o -PID"));
        for (columns, lines) in [(2, 1), (3, 3), (20, 5), (41, 9), (79, 2), (500, 200)] {
            window.resize(columns, lines);
            window.press("1VcHg\x1b[F\x1b[C\x1b[6~ggg\x1b[Dh \x1b[HHc1");
            while window.read(std::time::Duration::from_millis(100))
                && window.bytes().len() < 1 << 22
            {}
        }
        window.resize(120, 60);
        let text = window.until(|text| {
            text.contains("VIRT") && text.contains("日本語") && text.ends_with("Pause\n")
        });
        assert!(
            text.contains(" ?[31mre") && text.contains(" café\n"),
            "{text}"
        );
        window.press("c");
        assert!(
            window
                .until_it_shows("arg-wide naïve")
                .contains(" ?[2J?]0;title?")
        );
        window.press("q");
        assert!(window.end().success());
    });
}

#[test]
fn no_color_means_none_and_the_cursor_still_shows() {
    Stage::run(Reader::Automatic, |stage| {
        let mut top = stage.line("top");
        top.env("NO_COLOR", "1").env("LANG", "C");
        let mut window = open(top);
        window.press("V");
        window.until(|_| true);
        let cells = || {
            (0..24)
                .flat_map(|row| (0..80).map(move |column| (row, column)))
                .filter_map(|(row, column)| window.screen().cell(row, column))
        };
        assert!(cells().all(
            |cell| cell.fgcolor() == Default::default() && cell.bgcolor() == Default::default()
        ));
        assert!(window.screen().cell(6, 0).unwrap().inverse() && window.bytes().is_ascii());
    });
}

#[test]
fn a_signal_that_ends_it_restores_the_terminal() {
    Stage::run(Reader::Automatic, |stage| {
        for signal in [
            Signal::TERM,
            Signal::HUP,
            Signal::INT,
            Signal::USR1,
            Signal::POWER,
            Signal::IO,
        ] {
            let mut window = open(stage.line("top"));
            assert!(!window.is_restored());
            match signal {
                Signal::INT => window.press("\x03"),
                _ => kill_process(Pid::from_raw(window.id() as i32).unwrap(), signal).unwrap(),
            }
            assert_eq!(window.end().signal(), Some(signal.as_raw()));
            assert!(window.is_restored());
        }
        let mut window = VirtualTerminal::open(stage.line("top --proc /nonesuch"), 80, 24).unwrap();
        assert!(
            window.end().code() == Some(1)
                && window.is_restored()
                && window.text().contains("/nonesuch")
        );
    });
}

#[test]
fn suspending_restores_the_terminal_and_resuming_takes_it_again() {
    Stage::run(Reader::Automatic, |stage| {
        let mut shell = command("/bin/sh", stage.reader);
        shell.arg("-i").env("PS1", "ready> ");
        let mut window = VirtualTerminal::open(shell, 80, 24).unwrap();
        window.press(&format!("{} top\n", stage.throng().get_program().display()));
        window.until_it_shows("% of ");
        window.press("\x1a");
        window.until_it_shows("Stopped");
        assert!(window.is_restored());
        window.press("bg; sleep 0.3; echo still$?\n");
        window.until_it_shows("still0");
        assert!(window.is_restored());
        window.press("fg\n");
        window.until_it_shows("% of ");
        window.press("q");
        window.until(|text| text.trim_end().ends_with("ready>"));
        assert!(window.is_restored());
    });
}

#[test]
fn keys_are_answered_while_a_scan_is_blocked() {
    require!(Need::Fuse);
    Stage::run(Reader::Automatic, |stage| {
        let pid = Stuck::start(stage.namespace).unwrap().pid();
        let mut window = open(stage.line("top"));
        // Command lines need a scan, which waits a second for that process.
        window.press("c");
        window.until_it_shows("scanning");
        window.press("N");
        assert!(window.until_it_shows("PID▽").contains("scanning"));
        window.until_it_shows(&format!("Reading blocks on 1 process, such as {pid}"));
    });
}

#[test]
fn the_screen_works_when_no_thread_can_start() {
    Stage::run(Reader::Automatic, |stage| {
        let mut top = stage.line("top -n3 -d0.2");
        top.out_of_pids();
        let mut window = open(top);
        assert!(window.text().contains("actor"));
        assert!(window.end().success() && window.is_restored());
    });
}

#[test]
fn narrowing_and_widening_is_no_growth_and_a_group_fits_80_columns() {
    Stage::run(Reader::Automatic, |stage| {
        let pid = Antic::start(stage.namespace, "leak", |_| {}).unwrap().pid();
        let mut window = open(stage.line("top -d0.2 --by name"));
        window.until_it_shows(&format!("pool-*-thread-*… in leaky ({pid})"));
        window.press("u4100\r");
        window.until_it_shows("0 of 0");
        window.press("=");
        let text = window.until_it_shows("http-exec");
        assert!(!text.contains("+30"), "{text}");
    });
}

#[test]
fn old_counts_of_threads_show_their_age() {
    Stage::run(Reader::Proc, |stage| {
        stage.with_crowd(
            Shape {
                processes: 1,
                threads: 5000,
            },
            |_| {
                let mut window = open(stage.line("top -d0.2"));
                window.until_it_shows("s ago");
                window.press("H");
                window.until(|text| !text.contains("s ago"));
            },
        );
    });
}

#[test]
fn the_last_of_a_number_of_frames_stays_on_the_terminal_or_goes_down_a_pipe() {
    Stage::run(Reader::Automatic, |stage| {
        stage.zoo(&["names", "threads"]);
        let mut window = VirtualTerminal::open(stage.line("top -n1 -p 109"), 80, 24).unwrap();
        assert!(window.end().success() && window.is_restored());
        assert!(
            window.text().starts_with("CPU  [") && window.text().trim_end().ends_with("日本語の名"),
            "{}",
            window.text()
        );
        // A thread's number stands for its process.
        let frame = stage.line("top -n1 -H -p 1302").listing();
        assert!(
            frame.starts_with("top - ") && pids(&frame).len() == 7,
            "{frame}"
        );
    });
}
