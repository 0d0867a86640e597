//! `throng top --from DIR`, driven through a terminal.

use std::process::Command;

use throng_testkit::VirtualTerminal;

use crate::recorder::{Recorder, unix};
use crate::sandbox::{Reader, Run, Sandbox};

#[test]
fn it_steps_jumps_and_plays_under_a_timeline_that_shows_a_spike() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.05");
        let before = recorder.next_sample();
        let script = "for n in $(seq 40); do sleep 999 & done; echo; exec >&-; while :; do :; done";
        let mut burst = Command::new("/usr/bin/unshare");
        let burst = burst
            .args(["--pid", "--kill-child", "/bin/sh", "-c", script])
            .stdout(std::process::Stdio::piped());
        let mut burst = burst.spawn().unwrap();
        std::io::Read::read_exact(burst.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let during = recorder.next_sample();
        burst.kill().unwrap();
        burst.wait().unwrap();
        recorder.next_sample();
        recorder.next_sample();

        let mut terminal = VirtualTerminal::open(recorder.read("top -o -PID"), 100, 24).unwrap();
        let has_burst = |text: &str| text.contains(" sleep");
        let first = terminal.until(|text| text.contains(" each"));
        let threads = first
            .lines()
            .find(|line| line.starts_with("Threads  "))
            .unwrap();
        assert!(
            threads.starts_with("Threads  ▁") && threads.contains('█') && !has_burst(&first),
            "{first}"
        );
        assert!(
            first.contains("Recording of ") && first.contains("\nPressure "),
            "{first}"
        );

        terminal.press(&"]".repeat(2000));
        terminal.until_it_shows("This is the last sample");
        terminal.press(&format!("b{}\r", unix(during)));
        terminal.until(has_burst);
        terminal.press("b2001-01-01\r");
        terminal.until_it_shows("has no sample at 2001-01-01");
        terminal.press(&"[".repeat(200));
        terminal.until(|text| text.contains("This is the first sample") && !has_burst(text));
        terminal.press("p");
        terminal.until(|text| has_burst(text) && text.contains("PLAYING"));
        terminal.press("pk");
        terminal.until_it_shows("no signal can reach them");

        // Space reads what has been recorded since.
        let mut late = Command::new("/usr/bin/tail")
            .args(["-f", "/dev/null"])
            .spawn()
            .unwrap();
        let now = recorder.next_sample();
        terminal.press(" ");
        while !terminal.text().contains(" tail") {
            terminal.press(&format!("b{}\r", unix(now)));
            assert!(
                terminal.read(std::time::Duration::from_secs(30)),
                "{}",
                terminal.text()
            );
        }
        terminal.press("q");
        assert!(terminal.end().success() && terminal.is_restored());
        late.kill().unwrap();
        late.wait().unwrap();
        recorder.stop();

        // A batch has one frame for each sample, with the rates since the sample before.
        let frames = recorder
            .read(&format!("top --json -n 1000 --at {}", unix(before)))
            .listing();
        let status = recorder
            .record(&format!("--status --json --since {}", unix(before)))
            .listing();
        assert!(
            status.contains(&format!(r#""samples":{},"#, frames.lines().count())),
            "{status}"
        );
        let busiest = recorder
            .read(&format!("top -b --at {}", unix(during)))
            .listing();
        assert!(
            busiest
                .lines()
                .skip(7)
                .take(2)
                .any(|row| row.ends_with(" sh")),
            "{busiest}"
        );
    });
}
