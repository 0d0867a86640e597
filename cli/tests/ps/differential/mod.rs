//! throng and procps print the same bytes and exit alike, in a zoo of odd processes.
//!
//! Both run under the name `ps` with the same PID, arguments and environment. `verdict` holds the
//! only two allowances: for the viewer's own row, and for the passing of time.
//!
//! `ONLY_LINES=TEXT` narrows a run to the command lines that contain TEXT.

mod line;
mod verdict;

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Output;

use throng_testkit::{Launch, Need, Shell, VISITOR, Zoo, output_in_window, procps, require};

use crate::stage::{Reader, Run, Stage, command};
use line::{Line, Setting};

/// Odd, so that no size in KiB can be taken for it, and below the zoo's highest.
const VIEWER_PID: u32 = 29_999;
const SHELL_PID: u32 = 28_000;

/// The order of rows can change with time too, which no bracket covers.
const ATTEMPTS: usize = 8;

/// These need systemd's library, or hold samples with which procps tests its own layout.
pub const UNSUPPORTED: &str = "unit uunit slice seat machine lsession ouid \
    _left _left2 _right _right2 _unlimited _unlimited2";

/// procps does not sort these by what they show: `differences` has the right results.
const MISSORTED: [&str; 3] = ["vsize", "tty4", "fgid"];

/// These move whenever any process maps a library, the viewer included, except in the hermit.
const SHARES: [&str; 2] = ["pss", "uss"];

/// Under `m`, procps prints these for a thread without having read them: it shows zeros or stray
/// memory, or crashes. `-L` covers their values.
const UNREAD_UNDER_M: &str = "class cls cpuid eip esp intpri lastcpu ni nice numa oom oomadj opri \
    policy pri pri_api pri_bar pri_baz pri_foo priority psr rbytes rchars rops rtprio sched sgi_p \
    wbytes wcbytes wchan wchars wname wops";

on_both_readers!(command_lines_match_procps, every_column_matches_procps);

fn command_lines_match_procps(stage: &Stage) {
    compare_in_zoo(stage, 0, listed_lines);
}

fn every_column_matches_procps(stage: &Stage) {
    compare_in_zoo(stage, 0, || {
        [column_lines(), grouped_column_lines()].concat()
    });
}

#[test]
fn an_ordinary_user_sees_what_procps_shows_them() {
    Stage::run(Reader::Proc, |stage| {
        compare_in_zoo(stage, VISITOR, || {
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
    let keywords = keywords
        .filter(|key| UNSUPPORTED.split(' ').all(|own| own != *key) && !SHARES.contains(key));
    let keywords: Vec<String> = keywords.map(String::from).collect();
    assert!(keywords.len() > 150, "{table}");
    keywords
}

/// Each column alone, so that none leans on what another had read. It appears three times because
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
            "ps -p {{hermit}},{{hermit+1}},{{zombie+1}} -o pid,pss,uss {mode}"
        ));
    }
    lines
}

fn compare_in_zoo(stage: &Stage, uid: u32, lines: impl FnOnce() -> Vec<String>) {
    require!(Need::Procps);
    let mut lines = lines();
    if let Ok(wanted) = env::var("ONLY_LINES") {
        lines.retain(|line| line.contains(&wanted));
    }
    let zoo = Zoo::open(stage.namespace).unwrap();
    assert_agreement(stage, &zoo, uid, &lines);
}

/// Fails with every one of `lines`, written as in `lines.txt`, on which the two viewers differ.
pub fn assert_agreement(stage: &Stage, zoo: &Zoo, uid: u32, lines: &[impl AsRef<str>]) {
    assert!(!lines.is_empty(), "there is no command line to compare");
    let mut lines: Vec<Line> = lines
        .iter()
        .map(|text| Line::parse(text.as_ref(), zoo))
        .collect();
    // The shell's counters move with each command it runs, so it joins the zoo last.
    lines.sort_by_key(|line| line.setting == Setting::Terminal);

    let mut viewers = Viewers {
        stage,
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
    stage: &'a Stage<'a>,
    uid: u32,
    procps: PathBuf,
    shell: Option<Shell>,
}

impl Viewers<'_> {
    fn compare(&mut self, line: &Line) -> Result<(), String> {
        let (procps, throng) = (self.procps.clone(), self.stage.link());
        let mut before = self.run(&procps, line);
        verdict::check_premise(line, &before)?;
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            let ours = self.run(&throng, line);
            if verdict::judge(line, &before, &ours, &before).is_ok() {
                return Ok(());
            }
            let after = self.run(&procps, line);
            outcome = verdict::judge(line, &before, &ours, &after);
            // Only a changing zoo earns another attempt. A shell may be caught on its way to sleep.
            let held_still = verdict::judge(line, &before, &after, &before).is_ok();
            if outcome.is_ok() || (held_still && line.setting != Setting::Terminal) {
                break;
            }
            before = after;
        }
        outcome
    }

    fn run(&mut self, program: &Path, line: &Line) -> Output {
        let namespace = self.stage.namespace;
        if line.setting == Setting::Terminal && self.shell.is_none() {
            namespace.set_next_pid(SHELL_PID).unwrap();
            self.shell = Some(Shell::start(namespace, self.uid).unwrap());
            throng_testkit::settle(namespace).unwrap();
        }
        let mut command = command(program, self.stage.reader);
        command
            .arg0("ps")
            .args(&line.arguments)
            .envs(line.variables.iter().cloned());
        command.uid(self.uid).gid(self.uid).new_session();
        namespace.set_next_pid(VIEWER_PID).unwrap();
        let output = match line.setting {
            Setting::Pipe => command.output(),
            Setting::VirtualTerminal { columns, rows } => output_in_window(command, columns, rows),
            Setting::Terminal => self.shell.as_mut().unwrap().output(&command),
        };
        output.unwrap()
    }
}
