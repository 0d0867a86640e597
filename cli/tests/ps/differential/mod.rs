//! throng and procps print the same bytes and exit with the same status, on the fixtures.
//!
//! Each test starts the fixtures once, and compares every version of procps with throng under the
//! matching `THRONG_PROCPS`.
//!
//! Both run under the name `ps` with the same PID, arguments and environment. `compare` holds the
//! only two exceptions: for the viewer's own row, and for the passing of time.
//!
//! `ONLY_LINES=TEXT` narrows a run to the command lines that contain TEXT.

mod compare;
mod line;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, thread};

use throng_testkit::{Fixtures, Launch, Need, Procps, Shell, USER_ID, output_on_terminal, require};

use crate::sandbox::{Reader, Run, Sandbox, command};
use line::{Line, TerminalUse};

/// The viewer's PID. It is an odd number, so that no size in KiB can be mistaken for it, and it is
/// below the highest PID of the fixtures.
const VIEWER_PID: u32 = 29_999;
const SHELL_PID: u32 = 28_000;

/// How many times a line is tried. The order of rows can change with time too, and `compare` does not
/// allow for that. Under emulation, the order by `%cpu` changes between most pairs of runs.
const ATTEMPTS: usize = 32;

/// procps converts the uptime to ticks in floating point and truncates, so its clock is sometimes one
/// tick behind. Only a run that starts this much later is sure to see no earlier time than throng did.
const PROCPS_CLOCK_LAG: Duration = Duration::from_millis(10);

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

/// For a task with no readable environment, procps 4.0.6 repeats the previous column's text.
const GARBLED_IF_EMPTY: &str = "environ";

/// Under `m`, procps prints these for a thread without having read them: it shows zeros or stray
/// memory, or crashes. `-L` covers their values.
const UNREAD_UNDER_M: &str = "class cls cpuid eip esp intpri lastcpu ni nice numa oom oomadj opri \
    policy pri pri_api pri_bar pri_baz pri_foo priority psr rbytes rchars rops rtprio sched sgi_p \
    wbytes wcbytes wchan wchars wname wops";

on_both_readers!(
    command_lines_match_procps,
    every_column_matches_procps,
    libproc_hide_kernel_hides_pid_2_and_its_children,
);

fn command_lines_match_procps(sandbox: &Sandbox) {
    compare_on_fixtures(sandbox, 0, |_| listed_lines());
}

fn every_column_matches_procps(sandbox: &Sandbox) {
    compare_on_fixtures(sandbox, 0, |version| {
        let environ = "@since=4.0.6 ps -p {threads},{tree} -o pid,environ,environ:1,environ";
        [
            column_lines(version),
            grouped_column_lines(version),
            vec![environ.into()],
        ]
        .concat()
    });
}

fn libproc_hide_kernel_hides_pid_2_and_its_children(sandbox: &Sandbox) {
    require!(Need::Procps);
    sandbox.namespace.set_next_pid(2).unwrap();
    // The shell sleeps once it has started its child.
    #[expect(clippy::zombie_processes, reason = "the namespace's end reaps it")]
    let _parent = sandbox
        .namespace
        .spawn_sleeping(Command::new("sh").args(["-c", "sleep 600 & wait"]));
    assert_eq!(std::fs::read_to_string("/proc/2/comm").unwrap(), "sh\n");
    let fixtures = sandbox.fixtures(&["threads"]);
    let lines = [
        "ps -e",
        "LIBPROC_HIDE_KERNEL=1 ps -e",
        "LIBPROC_HIDE_KERNEL= ps axf",
        "LIBPROC_HIDE_KERNEL=1 ps -eL",
        "LIBPROC_HIDE_KERNEL=1 ps -N -p 1",
        "LIBPROC_HIDE_KERNEL=1 ps -p 1,2",
    ];
    assert_agreement(sandbox, &fixtures, 0, &lines);
}

#[test]
fn an_ordinary_user_sees_what_procps_shows_them() {
    Sandbox::run(Reader::Proc, |sandbox| {
        compare_on_fixtures(sandbox, USER_ID, |version| {
            // Only the columns depend on both the user and the version.
            let listed = (version == Procps::V4_0_2).then(listed_lines);
            [listed.unwrap_or_default(), grouped_column_lines(version)].concat()
        });
    });
}

fn listed_lines() -> Vec<String> {
    let lines = include_str!("lines.txt").lines();
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(String::from).collect()
}

fn columns(version: Procps) -> Vec<String> {
    let table = command(version.program("ps"), Reader::Automatic)
        .arg("L")
        .listing();
    let keywords = table.lines().filter_map(|row| row.split(' ').next());
    let keywords = keywords.filter(|key| {
        UNSUPPORTED.split(' ').all(|own| own != *key) && !SHARED_MEMORY_COLUMNS.contains(key)
    });
    let keywords = keywords.filter(|&key| key != GARBLED_IF_EMPTY);
    let keywords: Vec<String> = keywords.map(String::from).collect();
    assert!(keywords.len() > 150, "{table}");
    keywords
}

/// Each column alone, so that none depends on what was read for another. It appears three times because
/// a column that is too narrow, and the last of a row, are padded and cut by other rules.
///
/// These lines are many, so later versions get only those that can differ: 4.0.4 has the same columns
/// as 4.0.2, while 4.0.6 adds some and sorts others differently.
fn column_lines(version: Procps) -> Vec<String> {
    let known = match version {
        Procps::V4_0_2 => Vec::new(),
        Procps::V4_0_4 => return Vec::new(),
        Procps::V4_0_6 => columns(Procps::V4_0_2),
    };
    let lines_for = |key: String| {
        let sorted = format!("ps -N -p {{self}} -o pid --sort={key}");
        let alone = format!("ps -e -o pid,{key},{key}:1,{key}");
        let sorted = (!MISSORTED.contains(&&key[..])).then_some(sorted);
        sorted
            .into_iter()
            .chain((!known.contains(&key)).then_some(alone))
    };
    columns(version).into_iter().flat_map(lines_for).collect()
}

/// Every column, a dozen at a time, for processes, for threads and for both.
fn grouped_column_lines(version: Procps) -> Vec<String> {
    let mut lines = Vec::new();
    for mode in ["-e", "-eL", "axm"] {
        let mut keys = columns(version);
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

/// Compares the lines that `lines` gives for each version.
fn compare_on_fixtures(sandbox: &Sandbox, uid: u32, lines: impl Fn(Procps) -> Vec<String>) {
    require!(Need::Procps);
    let wanted = env::var("ONLY_LINES").unwrap_or_default();
    let fixtures = Fixtures::start_all(sandbox.namespace).unwrap();
    assert_agreement_by_version(sandbox, &fixtures, uid, |version| {
        let mut lines = lines(version);
        lines.retain(|line| line.contains(&wanted));
        lines
    });
}

/// Fails with every one of `lines`, written as in `lines.txt`, on which throng differs from a version
/// of procps.
pub fn assert_agreement(
    sandbox: &Sandbox,
    fixtures: &Fixtures,
    uid: u32,
    lines: &[impl AsRef<str>],
) {
    assert_agreement_by_version(sandbox, fixtures, uid, |_| {
        lines.iter().map(|line| line.as_ref().into()).collect()
    });
}

fn assert_agreement_by_version(
    sandbox: &Sandbox,
    fixtures: &Fixtures,
    uid: u32,
    lines: impl Fn(Procps) -> Vec<String>,
) {
    let installed = Procps::installed();
    let mut cases = Vec::new();
    for &imitated in &installed {
        for text in lines(imitated) {
            let line = Line::parse(&text, fixtures);
            let reference = line.reference(imitated).filter(|v| installed.contains(v));
            cases.extend(reference.map(|reference| Case {
                line,
                imitated,
                reference,
            }));
        }
    }
    assert!(!cases.is_empty(), "there is no command line to compare");
    // The shell's counters change with each command it runs, so the lines that need it come last.
    cases.sort_by_key(|case| case.line.terminal == TerminalUse::Controlling);

    let mut viewers = Viewers {
        sandbox,
        uid,
        shell: None,
    };
    let failure = |case: &Case| {
        let (report, version) = (viewers.compare(case).err()?, case.imitated.number());
        Some(format!("as {version}: {}\n{report}", case.line.text))
    };
    let failures: Vec<String> = cases.iter().filter_map(failure).collect();
    assert!(
        failures.is_empty(),
        "{} of {} command lines differ from procps:\n\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n\n"),
    );
}

/// One comparison.
struct Case {
    line: Line,
    /// The version that throng is told to imitate.
    imitated: Procps,
    /// The version that it is compared with. It is a later one if `imitated` refuses the line.
    reference: Procps,
}

struct Viewers<'a> {
    sandbox: &'a Sandbox<'a>,
    uid: u32,
    shell: Option<Shell>,
}

impl Viewers<'_> {
    fn compare(&mut self, case: &Case) -> Result<(), String> {
        let (procps, throng) = (case.reference.program("ps"), self.sandbox.link());
        let line = &case.line;
        let mut before = self.run(&procps, case);
        compare::check_expected(line, &before)?;
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            let ours = self.run(&throng, case);
            if compare::check_outputs(line, &before, &ours, &before).is_ok() {
                return Ok(());
            }
            thread::sleep(PROCPS_CLOCK_LAG);
            let after = self.run(&procps, case);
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

    fn run(&mut self, program: &Path, case: &Case) -> Output {
        let (namespace, line) = (self.sandbox.namespace, &case.line);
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
        if case.imitated != Procps::V4_0_2 {
            command.env("THRONG_PROCPS", case.imitated.number());
        }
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
