//! The full-screen `top`, driven through a terminal.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use throng_testkit::{Launch, Need, Shape, ShortLived, Stuck, VirtualTerminal, Workload, require};

use crate::fake_proc::{FakeProc, PLAIN};
use crate::sandbox::{Reader, Run, Sandbox, command, rows};

on_both_readers!(
    it_shows_meters_counts_and_rows_at_80_by_24,
    keys_switch_views_sort_search_and_filter,
    a_signal_is_sent_only_after_confirming_and_only_to_the_chosen_process,
);

pub const DOWN: &str = "\x1b[B";

/// Starts `top` on a terminal, and waits until it shows percentages.
pub fn open(top: Command) -> VirtualTerminal {
    let mut terminal = VirtualTerminal::open(top, 80, 24).unwrap();
    terminal.until(|text| text.contains("% of "));
    terminal
}

/// The first word of each row of the table.
pub fn pids(text: &str) -> Vec<u32> {
    let rows = text
        .lines()
        .skip(6)
        .filter_map(|row| row.split_whitespace().next()?.parse().ok());
    rows.collect()
}

/// The row that the cursor is on.
pub fn selected_row(terminal: &VirtualTerminal) -> String {
    let is_marked = |&row: &u16| {
        terminal
            .screen()
            .cell(row, 0)
            .is_some_and(|cell| cell.bgcolor() != Default::default())
    };
    let row = (6..23).find(is_marked).expect("a row is marked");
    rows(&terminal.text()).swap_remove(row.into())
}

fn it_shows_meters_counts_and_rows_at_80_by_24(sandbox: &Sandbox) {
    sandbox.fixtures(&["blocked", "zombie"]);
    let mut terminal = open(sandbox.line("top -o -PID"));
    let text = terminal.text();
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
        selected_row(&terminal).starts_with("1 root 0 ") && lines[23].contains("Help"),
        "{text}"
    );

    terminal.press("1");
    assert!(
        terminal
            .until(|text| text.starts_with("  0  ["))
            .contains("CPU  [")
    );
    terminal.press("h");
    terminal.until_it_shows("q F10 quit");
    terminal.press("q");
    terminal.until_it_shows("COMMAND");
    terminal.press("q");
    assert!(terminal.end().success() && terminal.is_restored());
}

fn keys_switch_views_sort_search_and_filter(sandbox: &Sandbox) {
    sandbox.fixtures(&["threads", "memory", "cpu-time", "users"]);
    let mut terminal = open(sandbox.line("top -d0.2"));
    let mut after = |keys: &str, passes: &dyn Fn(&str) -> bool| {
        terminal.press(keys);
        terminal.until(passes);
        selected_row(&terminal)
    };
    assert!(after("M", &|text| text.contains("RES▽")).ends_with("resident"));
    assert!(after("T", &|text| text.contains("TIME+▽")).ends_with("cpu-time"));
    assert!(after(">", &|text| text.contains("nTH▽")).ends_with("threads"));
    assert!(after("NR", &|text| text.contains("PID△")).starts_with("1 "));
    assert!(after(DOWN, &|text| text.contains("2 of ")).ends_with("launcher"));

    let shows = |wanted: &'static [u32]| move |text: &str| pids(text) == wanted;
    assert!(
        after("/NAMELESS\r", &|text| text.contains("Help")
            && !text.contains("\n2 of "))
        .ends_with("nameless")
    );
    after("uregular\r", &shows(&[2101, 2109]));
    after("H", &shows(&[1304, 2101, 2102, 2109]));
    after("H\\gue\r", &shows(&[2101]));
    after("\r", &|text| {
        text.contains("└ guest-thread") && pids(text) == [2101, 2101, 2102]
    });
    after("\r", &shows(&[2101]));
    after("\\\x15\rc", &|text| text.contains("/usr/bin/app fixture"));
    after("c=\x1b[HV", &|text| {
        text.contains("├ memory") && text.contains("│ ├ locked")
    });

    after("g", &|text| {
        text.contains("groups by name") && text.contains("launcher")
    });
    assert!(
        after("g", &|text| text.contains("groups by user")
            && text.contains("regular"))
        .ends_with("root")
    );
    after(&format!("{DOWN}\r"), &|text| {
        text.contains("only regular") && pids(text) == [2101, 2109]
    });
    assert!(
        after("\x1b", &|text| text.contains("groups by user")
            && text.contains("  regular"))
        .ends_with("regular")
    );
}

fn a_signal_is_sent_only_after_confirming_and_only_to_the_chosen_process(sandbox: &Sandbox) {
    let catcher = || {
        sandbox.namespace.set_next_pid(500).unwrap();
        Workload::start(sandbox.namespace, "catch", |_| {}).unwrap()
    };
    let mut first = catcher();
    let mut terminal = open(sandbox.line("top -p 500"));
    terminal.press("k1\rn");
    terminal.until_it_shows("Nothing was sent.");
    terminal.press("knonesuch\r");
    terminal.until_it_shows("unknown signal");
    terminal.press("\x1b[200~k\ry\x1b[201~kusr1\r");
    terminal.until_it_shows("Send SIGUSR1 to process 500 (catcher)? y/n");
    terminal.press("y");
    assert_eq!(first.next_number().unwrap(), 10);

    terminal.press("k\r");
    terminal.until_it_shows("Send SIGTERM");
    first.reap().unwrap();
    let mut successor = catcher();
    terminal.press("y");
    terminal.until_it_shows("process 500 (catcher) has ended");
    sandbox.line("pkill -RTMAX catcher").listing();
    assert_eq!(
        (successor.pid(), successor.next_number().unwrap()),
        (500, 64)
    );
}

#[test]
fn no_signal_is_offered_for_a_copy_of_proc() {
    let directory = tempfile::tempdir().unwrap();
    let fake = FakeProc::new(directory.path().into());
    fake.add(1, PLAIN);
    let mut top = command(crate::sandbox::THRONG, Reader::Automatic);
    top.args(["top", "--proc"]).arg(&fake.root);
    let mut terminal = open(top);
    terminal.press("k");
    terminal.until_it_shows("no signal can reach them");
}

#[test]
fn a_paused_screen_does_not_change() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut terminal = open(sandbox.line("top -d0.02"));
        terminal.press("p");
        terminal.until_it_shows("PAUSED");
        ShortLived::start(sandbox.namespace).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert!(!terminal.until(|_| true).contains("crowd"));
        terminal.press("p");
        terminal.until_it_shows("crowd");
    });
}

#[test]
fn no_terminal_size_or_process_name_corrupts_the_screen() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.fixtures(&["names", "arguments", "tree"]);
        let mut terminal = open(sandbox.line("top -o -PID"));
        for (columns, lines) in [(2, 1), (3, 3), (20, 5), (41, 9), (79, 2), (500, 200)] {
            terminal.resize(columns, lines);
            terminal.press("1VcHg\x1b[F\x1b[C\x1b[6~ggg\x1b[Dh \x1b[HHc1");
            while terminal.read(std::time::Duration::from_millis(100))
                && terminal.bytes().len() < 1 << 22
            {}
        }
        terminal.resize(120, 60);
        let text = terminal.until(|text| {
            text.contains("VIRT") && text.contains("日本語") && text.ends_with("Pause\n")
        });
        assert!(
            text.contains(" ?[31mre") && text.contains(" café\n"),
            "{text}"
        );
        terminal.press("c");
        assert!(
            terminal
                .until_it_shows("arg-wide naïve")
                .contains(" ?[2J?]0;title?")
        );
        terminal.press("q");
        assert!(terminal.end().success());
    });
}

#[test]
fn no_color_means_none_and_the_cursor_still_shows() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut top = sandbox.line("top");
        top.env("NO_COLOR", "1").env("LANG", "C");
        let mut terminal = open(top);
        terminal.press("V");
        terminal.until(|_| true);
        let cells = || {
            (0..24)
                .flat_map(|row| (0..80).map(move |column| (row, column)))
                .filter_map(|(row, column)| terminal.screen().cell(row, column))
        };
        assert!(cells().all(
            |cell| cell.fgcolor() == Default::default() && cell.bgcolor() == Default::default()
        ));
        assert!(terminal.screen().cell(6, 0).unwrap().inverse() && terminal.bytes().is_ascii());
    });
}

#[test]
fn a_signal_that_ends_it_restores_the_terminal() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        for signal in [
            Signal::TERM,
            Signal::HUP,
            Signal::INT,
            Signal::USR1,
            Signal::POWER,
            Signal::IO,
        ] {
            let mut terminal = open(sandbox.line("top"));
            assert!(!terminal.is_restored());
            match signal {
                Signal::INT => terminal.press("\x03"),
                _ => kill_process(Pid::from_raw(terminal.id() as i32).unwrap(), signal).unwrap(),
            }
            assert_eq!(terminal.end().signal(), Some(signal.as_raw()));
            assert!(terminal.is_restored());
        }
        let mut terminal =
            VirtualTerminal::open(sandbox.line("top --proc /nonesuch"), 80, 24).unwrap();
        assert!(
            terminal.end().code() == Some(1)
                && terminal.is_restored()
                && terminal.text().contains("/nonesuch")
        );
    });
}

#[test]
fn suspending_restores_the_terminal_and_resuming_takes_it_again() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut shell = command("/bin/sh", sandbox.reader);
        shell.arg("-i").env("PS1", "ready> ");
        let mut terminal = VirtualTerminal::open(shell, 80, 24).unwrap();
        terminal.press(&format!(
            "{} top\n",
            sandbox.throng().get_program().display()
        ));
        terminal.until_it_shows("% of ");
        terminal.press("\x1a");
        terminal.until_it_shows("Stopped");
        assert!(terminal.is_restored());
        terminal.press("bg; sleep 0.3; echo still$?\n");
        terminal.until_it_shows("still0");
        assert!(terminal.is_restored());
        terminal.press("fg\n");
        terminal.until_it_shows("% of ");
        terminal.press("q");
        terminal.until(|text| text.trim_end().ends_with("ready>"));
        assert!(terminal.is_restored());
    });
}

#[test]
fn keys_are_answered_while_a_scan_is_blocked() {
    require!(Need::Fuse);
    Sandbox::run(Reader::Automatic, |sandbox| {
        let pid = Stuck::start(sandbox.namespace).unwrap().pid();
        let mut terminal = open(sandbox.line("top"));
        // Command lines need a scan, which waits a second for that process.
        terminal.press("c");
        terminal.until_it_shows("scanning");
        terminal.press("N");
        assert!(terminal.until_it_shows("PID▽").contains("scanning"));
        terminal.until_it_shows(&format!("Reading blocks on 1 process, such as {pid}"));
    });
}

#[test]
fn the_screen_works_when_no_thread_can_start() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut top = sandbox.line("top -n3 -d0.2");
        top.out_of_pids();
        let mut terminal = open(top);
        assert!(terminal.text().contains("testproc"));
        assert!(terminal.end().success() && terminal.is_restored());
    });
}

#[test]
fn clearing_a_filter_does_not_count_as_growth_and_a_group_fits_80_columns() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let pid = Workload::start(sandbox.namespace, "leak", |_| {})
            .unwrap()
            .pid();
        let mut terminal = open(sandbox.line("top -d0.2 --by name"));
        terminal.until_it_shows(&format!("pool-*-thread-*… in leaky ({pid})"));
        terminal.press("u4100\r");
        terminal.until_it_shows("0 of 0");
        terminal.press("=");
        let text = terminal.until_it_shows("http-exec");
        assert!(!text.contains("+30"), "{text}");
    });
}

#[test]
fn old_counts_of_threads_show_their_age() {
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.with_crowd(
            Shape {
                processes: 1,
                threads: 5000,
            },
            |_| {
                let mut terminal = open(sandbox.line("top -d0.2"));
                terminal.until_it_shows("s ago");
                terminal.press("H");
                terminal.until(|text| !text.contains("s ago"));
            },
        );
    });
}

#[test]
fn with_n_the_last_frame_stays_on_the_terminal_or_goes_to_a_pipe() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.fixtures(&["names", "threads"]);
        let mut terminal = VirtualTerminal::open(sandbox.line("top -n1 -p 109"), 80, 24).unwrap();
        assert!(terminal.end().success() && terminal.is_restored());
        assert!(
            terminal.text().starts_with("CPU  [")
                && terminal.text().trim_end().ends_with("日本語の名"),
            "{}",
            terminal.text()
        );
        // A thread ID selects that thread's process.
        let frame = sandbox.line("top -n1 -H -p 1302").listing();
        assert!(
            frame.starts_with("top - ") && pids(&frame).len() == 7,
            "{frame}"
        );
    });
}
