//! Unicode's bidirectional and invisible format characters, which can disguise a name.

use throng_testkit::VirtualTerminal;

use crate::fake_proc::{FakeProc, PLAIN, Process};
use crate::sandbox::{Reader, Run, THRONG, command, text};

const NAME: &str = "a\u{202e}é\u{200b}\u{2066}z";
const SHOWN: &str = "a?é??z";

/// Returns a function that runs throng on a host whose one process has [`NAME`] as its name and in
/// its cgroup.
fn fake_host(root: &std::path::Path) -> impl Fn(&str) -> std::process::Command {
    let (fake, cgroup) = (FakeProc::new(root.into()), format!("/{NAME}"));
    let process = Process {
        name: NAME.as_bytes(),
        cgroup: cgroup.as_bytes(),
        state: 'D',
        user: 4100,
        task_limit: "1",
        ..PLAIN
    };
    fake.add(1, process);
    move |line| {
        let mut throng = command(THRONG, Reader::Automatic);
        throng.args(line.split(' ')).arg("--proc").arg(&fake.root);
        throng
    }
}

#[test]
fn reports_replace_them_and_output_that_imitates_procps_keeps_them() {
    let root = tempfile::tempdir().unwrap();
    let throng = fake_host(root.path());
    for line in [
        "limits",
        "stuck -d0",
        "top -bn1 --by name",
        "top -bn1 --by cgroup",
    ] {
        let report = text(&throng(line).output().unwrap().stdout);
        assert!(
            report.contains(SHOWN) && !report.contains('\u{202e}'),
            "{line}: {report}"
        );
    }
    for line in ["top -bn1 -w200", "pgrep -l a", "ps -e", "top --json -n1"] {
        assert!(throng(line).listing().contains(NAME), "{line}");
    }
}

#[test]
fn the_screen_replaces_them_and_stays_aligned() {
    let root = tempfile::tempdir().unwrap();
    let top = fake_host(root.path())("top --fields CGROUPS");
    let mut terminal = VirtualTerminal::open(top, 140, 24).unwrap();
    let screen = terminal.until_it_shows(&format!("0::/{SHOWN} {SHOWN}"));
    assert!(screen.contains("CGROUPS    COMMAND"), "{screen}");
    assert!(!text(terminal.bytes()).contains(['\u{202e}', '\u{200b}', '\u{2066}']));
}

#[test]
fn messages_replace_them() {
    for line in [
        "top -b --proc /NAME",
        "top -NAME",
        "top --NAME",
        "top -b -d NAME",
        "limits --from NAME",
        "ipcs --namespace NAME",
    ] {
        let mut throng = command(THRONG, Reader::Automatic);
        let line = line.replace("NAME", "\u{202e}\u{9b}2J");
        let message = text(&throng.args(line.split(' ')).output().unwrap().stderr);
        assert!(
            !message.is_empty() && !message.contains(['\u{202e}', '\u{9b}']),
            "{line:?}: {message:?}"
        );
    }
}
