//! Searching, filtering and folding on `top`'s screen, and the age of its limit meter.

use std::fs;
use std::time::Duration;

use throng_testkit::Shape;

use crate::fake_proc::{FakeProc, PLAIN, Process, write};
use crate::frames::Frames;
use crate::groups::host;
use crate::sandbox::{Reader, Sandbox};
use crate::screen::{DOWN, open, pids, selected_row};

/// 1 has the children 2 and 5, 2 has 3, and 3 has 4. Each has an argument that ends in its PID.
fn add_family(fake: &FakeProc) {
    for (pid, parent) in [(1, 0), (2, 1), (3, 2), (4, 3), (5, 1)] {
        fake.add(
            pid,
            Process {
                name: format!("p{pid}").as_bytes(),
                ..PLAIN
            },
        );
        for (file, before) in [("stat", ") S "), ("status", "PPid:\t")] {
            let path = fake.root.join(format!("{pid}/{file}"));
            let text = fs::read_to_string(&path).unwrap();
            write(
                &path,
                text.replace(&format!("{before}1"), &format!("{before}{parent}")),
            );
        }
        fake.set(&format!("{pid}/cmdline"), format!("app\0--Shard\0n{pid}\0"));
    }
}

#[test]
fn the_search_and_the_filter_see_arguments_that_are_not_shown_and_names_too() {
    let (_directory, fake) = host();
    add_family(&fake);
    for (options, searched, filtered) in [("-o-PID", "shard n3", "N4"), ("-co-PID", "p3", "p4")] {
        let mut terminal = open(fake.throng(&format!("top {options}")));
        terminal.press(&format!("/{searched}\r"));
        terminal.until(|text| text.contains("3 of 5") && text.contains("Help"));
        terminal.press(&format!("\\{filtered}\r"));
        terminal.until(|text| pids(text) == [4]);
    }
}

#[test]
fn a_branch_folds_and_unfolds_and_a_search_opens_it() {
    let (_directory, fake) = host();
    add_family(&fake);
    let mut terminal = open(fake.throng("top -o-PID"));
    let mut after = |keys: &str, shown: &[u32], row: &str| {
        terminal.press(keys);
        terminal.until(|text| pids(text) == shown && text.contains(row));
    };
    after(&format!("V{DOWN}-"), &[1, 2, 5], "├ [+2] p2");
    after("+", &[1, 2, 3, 4, 5], "│ └ p3");
    // A row with nothing beneath it folds its parent.
    after(&format!("{DOWN}{DOWN}-"), &[1, 2, 3, 5], "│ └ [+1] p3");
    after("-", &[1, 2, 5], "├ [+2] p2");
    after("*", &[1, 2, 3, 4, 5], "└ p4");
    after("*", &[1, 2, 5], "├ [+2] p2");
    after("/n4\r", &[1, 2, 3, 4, 5], "4 of 5");
    terminal.until_it_shows("Help");
    assert!(selected_row(&terminal).ends_with("p4"));
}

#[test]
fn a_folded_row_has_the_cpu_of_the_rows_in_it() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut shell = crate::sandbox::command("/bin/sh", Reader::Automatic);
        let mut shell = shell
            .args(["-c", "(while :; do :; done); :"])
            .spawn()
            .unwrap();
        let mut terminal = open(sandbox.line("top -d0.2 -o-PID"));
        terminal.until(|text| text.matches(" sh\n").count() == 2);
        terminal.press("V*");
        terminal.until(|text| {
            let row = text.lines().find(|row| row.ends_with("[+1] sh"));
            let cells: Vec<_> = row.unwrap_or_default().split_whitespace().collect();
            cells.len() > 5 && cells[4] == "S" && cells[5].parse().is_ok_and(|cpu: f32| cpu > 0.0)
        });
        shell.kill().unwrap();
        shell.wait().unwrap();
    });
}

#[test]
fn an_old_reading_of_the_limit_shows_its_age() {
    let shape = Shape {
        processes: 4000,
        threads: 1,
    };
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.with_crowd(shape, |_| {
            // Only the search for the limit reads the crowd, so it is not repeated for seconds.
            let mut frames = Frames::start(sandbox.line("top --json -p1 -d0.1"));
            frames.when(|frame| frame["nearest_limit"]["age"].as_f64().unwrap() > 0.0);
            let mut terminal = open(sandbox.line("top -p1 -d0.1"));
            terminal.until(|text| {
                text.lines()
                    .nth(3)
                    .is_some_and(|line| line.ends_with("s ago"))
            });
        });
    });
}

#[test]
fn no_sequence_of_keys_fails_on_a_screen_of_any_size() {
    let (_directory, fake) = host();
    add_family(&fake);
    let cgroup = "/日本".repeat(40);
    fake.add(
        6,
        Process {
            name: "日本語\x1b".as_bytes(),
            cgroup: cgroup.as_bytes(),
            ..PLAIN
        },
    );
    let keys = "D|D|f|fcgroup |fargs>|g|g|w|H|V|V|-|+|*|c|i|=|<|>|R|M|T|1|h|p|/p\r|n|\\日\r| |\r|\x15|\
        \x1bOQ|\x1bOQ|\x1bOQ|\x1b[A|\x1b[B|\x1b[C|\x1b[D|\x1b[F|\x1b[6~";
    let (keys, mut random) = (
        Vec::from_iter(keys.split('|')),
        fastrand::Rng::with_seed(19),
    );
    for (columns, lines) in [(2, 1), (9, 7), (10, 20), (30, 12), (80, 24), (200, 3)] {
        let mut terminal = open(fake.throng("top -d0.05"));
        terminal.resize(columns, lines);
        for _ in 0..150 {
            terminal.press(random.choice(&keys).unwrap());
            terminal.read(Duration::from_millis(5));
        }
        // Leave any prompt or page, and quit. Ctrl-C would discard the keys that are still unread.
        terminal.press("\x1b\x1bq");
        let status = terminal.end();
        let output = String::from_utf8_lossy(terminal.bytes());
        assert!(status.success(), "{:?}", output.split("panicked").nth(1));
    }
}
