//! throng and procps print the same bytes and exit with the same status, on the fixtures.
//!
//! Both run under the name `ps` with the same PID, arguments and environment. `compare` holds the
//! only two exceptions: for the viewer's own row, and for the passing of time.
//!
//! `ONLY_LINES=TEXT` narrows a run to the command lines that contain TEXT.

mod compare;
mod line;

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Output;

use throng_testkit::{Fixtures, Launch, Need, Shell, USER_ID, output_on_terminal, procps, require};

use crate::sandbox::{Reader, Run, Sandbox, command};
use line::{Line, TerminalUse};

/// The viewer's PID. It is an odd number, so that no size in KiB can be mistaken for it, and it is
/// below the highest PID of the fixtures.
const VIEWER_PID: u32 = 29_999;
const SHELL_PID: u32 = 28_000;

/// How many times a line is tried. The order of rows can change with time too, and `compare` does not
/// allow for that.
const ATTEMPTS: usize = 8;

/// The columns of procps that are not compared here. Only some builds have systemd's, which
/// `systemd.rs` compares. The others hold sample text with which procps tests its own layout.
pub const UNSUPPORTED: &str = "unit uunit slice seat machine lsession ouid \
    _left _left2 _right _right2 _unlimited _unlimited2";

/// procps does not sort these columns by the values that they show. `differences.rs` checks that
/// throng does.
const MISSORTED: [&str; 3] = ["vsize", "tty4", "fgid"];

/// These change whenever any process maps a library, the viewer included, except in the fixture
/// `unshared`.
const SHARED_MEMORY_COLUMNS: [&str; 2] = ["pss", "uss"];

/// Under `m`, procps prints these for a thread without having read them: it shows zeros or stray
/// memory, or crashes. `-L` covers their values.
const UNREAD_UNDER_M: &str = "class cls cpuid eip esp intpri lastcpu ni nice numa oom oomadj opri \
    policy pri pri_api pri_bar pri_baz pri_foo priority psr rbytes rchars rops rtprio sched sgi_p \
    wbytes wcbytes wchan wchars wname wops";

on_both_readers!(command_lines_match_procps, every_column_matches_procps);

fn command_lines_match_procps(sandbox: &Sandbox) {
    compare_on_fixtures(sandbox, 0, listed_lines);
}

fn every_column_matches_procps(sandbox: &Sandbox) {
    compare_on_fixtures(sandbox, 0, || {
        [column_lines(), grouped_column_lines()].concat()
    });
}

#[test]
fn an_ordinary_user_sees_what_procps_shows_them() {
    Sandbox::run(Reader::Proc, |sandbox| {
        compare_on_fixtures(sandbox, USER_ID, || {
            [listed_lines(), grouped_column_lines()].concat()
        });
    });
}

fn listed_lines() -> Vec<String> {
    let lines = include_str!("lines.txt").lines();
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(String::from).collect()
}

fn columns() -> Vec<String> {
    let table = command(procps().unwrap(), Reader::Automatic)
        .arg("L")
        .listing();
    let keywords = table.lines().filter_map(|row| row.split(' ').next());
    let keywords = keywords.filter(|key| {
        UNSUPPORTED.split(' ').all(|own| own != *key) && !SHARED_MEMORY_COLUMNS.contains(key)
    });
    let keywords: Vec<String> = keywords.map(String::from).collect();
    assert!(keywords.len() > 150, "{table}");
    keywords
}

/// Each column alone, so that none depends on what was read for another. It appears three times because
/// a column that is too narrow, and the last of a row, are padded and cut by other rules.
fn column_lines() -> Vec<String> {
    let lines_for = |key: String| {
        let sorted = format!("ps -N -p {{self}} -o pid --sort={key}");
        let sorted = (!MISSORTED.contains(&&key[..])).then_some(sorted);
        sorted
            .into_iter()
            .chain([format!("ps -e -o pid,{key},{key}:1,{key}")])
    };
    columns().into_iter().flat_map(lines_for).collect()
}

/// Every column, a dozen at a time, for processes, for threads and for both.
fn grouped_column_lines() -> Vec<String> {
    let mut lines = Vec::new();
    for mode in ["-e", "-eL", "axm"] {
        let mut keys = columns();
        keys.retain(|key| mode != "axm" || UNREAD_UNDER_M.split(' ').all(|unread| unread != key));
        let groups = keys.chunks(12).map(|group| group.join(","));
        lines.extend(groups.map(|group| format!("ps {mode} -o pid,{group}")));
    }
    for mode in ["", "-L", "m", "--sort=-pss", "--sort=uss"] {
        lines.push(format!(
            "ps -p {{unshared}},{{unshared+1}},{{zombie+1}} -o pid,pss,uss {mode}"
        ));
    }
    lines
}

fn compare_on_fixtures(sandbox: &Sandbox, uid: u32, lines: impl FnOnce() -> Vec<String>) {
    require!(Need::Procps);
    let mut lines = lines();
    if let Ok(wanted) = env::var("ONLY_LINES") {
        lines.retain(|line| line.contains(&wanted));
    }
    let fixtures = Fixtures::start_all(sandbox.namespace).unwrap();
    assert_agreement(sandbox, &fixtures, uid, &lines);
}

/// Fails with every one of `lines`, written as in `lines.txt`, on which the two viewers differ.
pub fn assert_agreement(
    sandbox: &Sandbox,
    fixtures: &Fixtures,
    uid: u32,
    lines: &[impl AsRef<str>],
) {
    assert!(!lines.is_empty(), "there is no command line to compare");
    let mut lines: Vec<Line> = lines
        .iter()
        .map(|text| Line::parse(text.as_ref(), fixtures))
        .collect();
    // The shell's counters change with each command it runs, so the lines that need it come last.
    lines.sort_by_key(|line| line.terminal == TerminalUse::Controlling);

    let mut viewers = Viewers {
        sandbox,
        uid,
        procps: procps().unwrap(),
        shell: None,
    };
    let failures: Vec<String> = lines
        .iter()
        .filter_map(|line| Some(format!("{}\n{}", line.text, viewers.compare(line).err()?)))
        .collect();
    assert!(
        failures.is_empty(),
        "{} of {} command lines differ from procps:\n\n{}",
        failures.len(),
        lines.len(),
        failures.join("\n\n"),
    );
}

struct Viewers<'a> {
    sandbox: &'a Sandbox<'a>,
    uid: u32,
    procps: PathBuf,
    shell: Option<Shell>,
}

impl Viewers<'_> {
    fn compare(&mut self, line: &Line) -> Result<(), String> {
        let (procps, throng) = (self.procps.clone(), self.sandbox.link());
        let mut before = self.run(&procps, line);
        compare::check_expected(line, &before)?;
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            let ours = self.run(&throng, line);
            if compare::check_outputs(line, &before, &ours, &before).is_ok() {
                return Ok(());
            }
            let after = self.run(&procps, line);
            outcome = compare::check_outputs(line, &before, &ours, &after);
            // Retry only if the processes changed, or if the shell may not have gone back to sleep yet.
            let was_stable = compare::check_outputs(line, &before, &after, &before).is_ok();
            if outcome.is_ok() || (was_stable && line.terminal != TerminalUse::Controlling) {
                break;
            }
            before = after;
        }
        outcome
    }

    fn run(&mut self, program: &Path, line: &Line) -> Output {
        let namespace = self.sandbox.namespace;
        if line.terminal == TerminalUse::Controlling && self.shell.is_none() {
            namespace.set_next_pid(SHELL_PID).unwrap();
            self.shell = Some(Shell::start(namespace, self.uid).unwrap());
            throng_testkit::wait_until_idle(namespace).unwrap();
        }
        let mut command = command(program, self.sandbox.reader);
        command
            .arg0("ps")
            .args(&line.arguments)
            .envs(line.variables.iter().cloned());
        command.uid(self.uid).gid(self.uid).new_session();
        namespace.set_next_pid(VIEWER_PID).unwrap();
        let output = match line.terminal {
            TerminalUse::None => command.output(),
            TerminalUse::Output { columns, rows } => output_on_terminal(command, columns, rows),
            TerminalUse::Controlling => self.shell.as_mut().unwrap().output(&command),
        };
        output.unwrap()
    }
}
