//! `pgrep` against procps, and what it adds.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use throng_testkit::{Fixtures, Launch, Need, Procps, Stuck, require};

use crate::sandbox::{Reader, Run, Sandbox, command, numbers, text};

on_both_readers!(
    command_lines_give_what_procps_gives,
    it_matches_neither_itself_nor_on_request_its_ancestors,
    options_newer_than_procps_4_0_2_work,
    a_stuck_process_is_matched_by_its_name,
);

fn command_lines_give_what_procps_gives(sandbox: &Sandbox) {
    require!(Need::Procps);
    Fixtures::start_all(sandbox.namespace).unwrap();
    let (link, pidfile) = (
        sandbox.link().with_file_name("pgrep"),
        sandbox.link().with_file_name("pid"),
    );
    symlink("throng", &link).unwrap();
    fs::write(&pidfile, "1800\n").unwrap();
    let (mut failures, mut matching, mut least_matching) = (Vec::new(), 0, 0);
    for version in Procps::installed() {
        least_matching += if version == Procps::V4_0_2 { 80 } else { 35 };
        let mut since = None;
        for line in include_str!("pgrep_lines.txt").lines() {
            since = line.strip_prefix("# Since ").or(since);
            // The versions differ only in how they treat text, so to save time the later ones skip
            // the old lines that neither show it nor search command lines.
            let has_text = ["-l", "-a", "-f"]
                .iter()
                .any(|option| line.contains(option));
            let is_run = since.map_or(has_text || version == Procps::V4_0_2, |first| {
                version.number() >= first
            });
            if line.starts_with('#') || !is_run {
                continue;
            }
            let word = |word: &str| {
                word.replace('~', " ")
                    .replace("''", "")
                    .replace('@', pidfile.to_str().unwrap())
            };
            let [ours, theirs] = [&link, &version.program("pgrep")].map(|program| {
                let output = command(program, sandbox.reader)
                    .env("THRONG_PROCPS", version.number())
                    .args(line.split(' ').map(word))
                    .output()
                    .unwrap();
                // After a usage error procps prints its usage.
                let code = output.status.code();
                (code, (code != Some(2)).then(|| text(&output.stdout)))
            });
            matching += usize::from(theirs.0 == Some(0));
            if ours != theirs {
                failures.push(format!(
                    "pgrep {line} ({version:?})\n  ours:   {:.300}\n  procps: {:.300}",
                    format!("{ours:?}"),
                    format!("{theirs:?}")
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(
        matching >= least_matching,
        "only {matching} lines match anything"
    );
}

fn it_matches_neither_itself_nor_on_request_its_ancestors(sandbox: &Sandbox) {
    let in_shell = |options: &str| {
        let script = format!(
            "{} pgrep {options}; echo $$",
            sandbox.throng().get_program().display()
        );
        let mut pids = numbers(
            &command("/bin/sh", sandbox.reader)
                .args(["-c", &script])
                .new_session()
                .listing(),
        );
        let shell = pids.pop().unwrap();
        pids.into_iter().map(|pid| pid == shell).collect::<Vec<_>>()
    };
    for options in ["-f pgrep", "-wf pgrep", "-s 0", "-g 0", "-v -x testproc"] {
        assert_eq!(in_shell(options), [true], "{options}");
        assert!(in_shell(&format!("-A {options}")).is_empty(), "{options}");
    }
}

fn options_newer_than_procps_4_0_2_work(sandbox: &Sandbox) {
    let handler = sandbox.fixtures(&["signals"]).pid("signals");
    sandbox.namespace.set_next_pid(500).unwrap();
    let mut sleeper = (sandbox.namespace)
        .spawn_sleeping(Command::new("sleep").arg("99").env("COLOUR", "deep blue"));
    let found = |words: &[&str]| {
        numbers(&text(
            &sandbox.line("pgrep").args(words).output().unwrap().stdout,
        ))
    };
    assert_eq!(found(&["-H", "--signal", "INT"]), [handler]);
    assert!(found(&["-H"]).is_empty());
    assert_eq!(sandbox.line("pgrep --quiet sleep").listing(), "");
    assert_eq!(found(&["-p", "1,500,999"]), [1, 500]);
    assert_eq!(found(&["--env", "SHAPE,COLOUR"]), [500]);
    assert_eq!(found(&["--env", "COLOUR=deep blue"]), [500]);
    assert!(found(&["--env", "COLOUR=deep"]).is_empty());
    sleeper.kill().unwrap();
    sleeper.wait().unwrap();
}

fn a_stuck_process_is_matched_by_its_name(sandbox: &Sandbox) {
    require!(Need::File("/dev/fuse"));
    let pid = Stuck::start(sandbox.namespace).unwrap().pid();
    let output = sandbox.line(r"pgrep -af ^\[stuck").output().unwrap();
    assert_eq!(text(&output.stdout), format!("{pid} [stuck]\n"));
    assert!(text(&output.stderr).contains(&format!("process {pid} is stuck")));
}

#[test]
fn a_pidfile_may_have_been_edited_and_may_need_a_lock() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let path = sandbox.namespace.scratch().join("pid");
        for contents in ["1", "1\r\n", "\u{feff}1\n", "\n  1\n/var/lib/db\n"] {
            fs::write(&path, contents).unwrap();
            assert_eq!(
                sandbox.line("pgrep -F").arg(&path).listing(),
                "1\n",
                "{contents:?}"
            );
        }
        assert!(
            sandbox
                .line("pgrep -L -F")
                .arg(&path)
                .error_line()
                .contains("locked")
        );
        let file = File::open(&path).unwrap();
        file.lock().unwrap();
        assert_eq!(sandbox.line("pgrep -L -F").arg(&path).listing(), "1\n");
        for contents in ["", "0", "-1", "1x", "99999999999"] {
            fs::write(&path, contents).unwrap();
            assert!(
                sandbox
                    .line("pgrep -F")
                    .arg(&path)
                    .error_line()
                    .contains("not valid"),
                "{contents:?}"
            );
        }
    });
}

#[test]
fn a_shell_reads_quoted_arguments_back_unchanged() {
    let version = Procps::V4_0_6;
    require!(Need::ProcpsVersion(version));
    Sandbox::run(Reader::Automatic, |sandbox| {
        // The shell waits for its input, and ignores the words.
        let start = |words: &[Vec<u8>]| {
            let mut shell = command("/bin/sh", sandbox.reader);
            let words = words.iter().map(|word| OsStr::from_bytes(word));
            let shell = shell.args(["-s", "x"]).args(words).stdin(Stdio::piped());
            sandbox.namespace.spawn_sleeping(shell)
        };
        let printable = (b' '..=b'~').map(|byte| vec![byte]);
        let mut words: Vec<_> = printable
            .chain(["".into(), "é".into(), "it's".into()])
            .collect();
        let mut shell = start(&words);
        let mut procps = command(version.program("pgrep"), sandbox.reader);
        assert_eq!(
            sandbox.line("pgrep -Qa -x sh").listing(),
            procps.args(["-Qa", "-x", "sh"]).listing()
        );
        shell.wait().unwrap();

        words.extend([&b"a\n1\\'"[..], b"\x1b[2J\xff", "\u{202e}".as_bytes(), b""].map(Vec::from));
        let mut shell = start(&words);
        let listing = sandbox.line("pgrep -Qa -x sh").listing();
        shell.wait().unwrap();
        crate::assert_no_control_bytes(listing.as_bytes());
        let quoted = listing.split_once(" -s x ").unwrap().1;
        let mut bash = command("/bin/bash", sandbox.reader);
        let output = bash
            .args(["-c", &format!("printf '%s\\0' {quoted}")])
            .output();
        assert_eq!(output.unwrap().stdout, [words.join(&0), vec![0]].concat());
    });
}

#[test]
fn libproc_hide_kernel_hides_pid_2_and_its_children_from_pgrep_and_top() {
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.namespace.set_next_pid(2).unwrap();
        let _sleepers = [(); 2].map(|()| {
            sandbox
                .namespace
                .spawn_sleeping(Command::new("sleep").arg("600"))
        });
        let hiding = |line| sandbox.line(line).env("LIBPROC_HIDE_KERNEL", "1").listing();
        assert_eq!(
            sandbox.line("pgrep sleep").listing().lines().next(),
            Some("2")
        );
        assert_eq!(hiding("pgrep -c sleep"), "1\n");
        // `--a` is short for `--accum-time-toggle`, as in procps 4.0.2.
        assert_eq!(hiding("top --a -bn1").matches("sleep\n").count(), 1);
    });
}
