//! Reading a whole file, or saying at which line it is wrong and why.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::sync::Arc;

use throng_scan::stored::Builder;
use throng_scan::{Fields, Pid, Subject, Task, Tid};

use super::line::Line;
use super::source::{self, Source};
use super::{Facts, Recording, evidence, header, lineage, members};

/// As many as Linux has numbers.
const MOST_TASKS: usize = 1 << 22;
/// A task can be busy, as a thread and as a process.
const MOST_EVIDENCE: usize = 2 * MOST_TASKS;

/// A line's number, and what is wrong there.
type Fault = (u32, String);

/// Reads a file, or for `-` standard input.
pub fn load(path: &Path) -> Result<Recording, String> {
    if path == Path::new("-") {
        if io::stdin().is_terminal() {
            return Err("cannot read a snapshot from a terminal (name a file)".into());
        }
        return parse("standard input".into(), io::stdin().lock());
    }
    let file = File::open(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    if file
        .metadata()
        .is_ok_and(|found| found.len() > source::MOST_BYTES)
    {
        return Err(format!("cannot read {path:?}: {}", source::too_large()));
    }
    parse(format!("{path:?}"), file)
}

pub fn parse(title: String, input: impl Read) -> Result<Recording, String> {
    let mut source = Source::new(input).map_err(|error| format!("cannot read {title}: {error}"))?;
    let at = |(line, cause): Fault| format!("{title}, line {}: {cause}", line.max(1));
    let reading = Reading::of(&mut source).map_err(|cause| at((source.number, cause)))?;
    let Reading {
        mut facts,
        tasks,
        has_arguments,
        ..
    } = reading.checked(source.number).map_err(at)?;
    facts.has_arguments &= has_arguments;
    facts.cgroups.limited.sort_by(|a, b| a.path.cmp(&b.path));
    let tasks = Arc::new(tasks.finish(facts.host.clone(), facts.blocked.clone()));
    Ok(Recording {
        title,
        facts,
        tasks,
    })
}

/// What the checks across lines need of a task.
struct Sighting {
    tid: Tid,
    line: u32,
    pid: Pid,
    parent: Pid,
}

struct End {
    line: u32,
    tasks: usize,
    evidence: usize,
}

struct Reading {
    facts: Facts,
    tasks: Builder,
    sightings: Vec<Sighting>,
    evidence: usize,
    /// The first line of a type that is not known.
    first_unknown: Option<u32>,
    has_arguments: bool,
    end: Option<End>,
}

fn object<'a>(source: &'a Source<'_>) -> Result<Line<'a>, String> {
    const CUT: &str = "the file is cut short here";
    let text = source.text().map_err(|cause| {
        if source.is_ended() || source.number == 1 {
            cause
        } else {
            CUT.into()
        }
    })?;
    Line::parse(text).map_err(|error| {
        if text.trim() == "{" && source.is_ended() {
            "it is pretty-printed, and a snapshot has one object a line (jq -c . restores it)"
                .into()
        } else if text.trim_start().starts_with('[') {
            "it is an array, and a snapshot has one object a line (jq -c '.[]' restores it)".into()
        } else if text.contains("}\r{") {
            "its lines end in CR alone (tr '\\r' '\\n' restores it)".into()
        } else if error.is_eof() {
            if source.is_ended() {
                "the line ends within its object: it was cut or wrapped"
            } else {
                CUT
            }
            .into()
        } else if !text.trim_start().starts_with('{') {
            "it is not a JSON object".into()
        } else {
            format!(
                "it is not valid JSON: {}",
                error.to_string().replace("line 1 ", "")
            )
        }
    })
}

impl Reading {
    fn of(source: &mut Source<'_>) -> Result<Self, String> {
        if !source.advance()? {
            return Err("the file is empty".into());
        }
        let is_text = source
            .text()
            .is_ok_and(|text| text.trim_start().starts_with(['{', '[']));
        let facts = if is_text {
            header::take(&object(source)?)?
        } else {
            return Err(header::FOREIGN.into());
        };
        let mut reading = Self {
            facts,
            tasks: Builder::default(),
            sightings: Vec::new(),
            evidence: 0,
            first_unknown: None,
            has_arguments: false,
            end: None,
        };
        while source.advance()? {
            reading.take(&object(source)?, source.number)?;
        }
        Ok(reading)
    }

    fn take(&mut self, line: &Line<'_>, number: u32) -> Result<(), String> {
        match line.bytes("type")? {
            b"task" => self.take_task(line, number),
            b"header" => Err("a second snapshot starts here, and a file holds one".into()),
            b"end" if self.end.is_some() => Err("this is a second closing line".into()),
            b"end" => {
                self.end = Some(End {
                    line: number,
                    tasks: line.get("tasks")?.number()?,
                    evidence: line.get("evidence")?.number()?,
                });
                Ok(())
            }
            _ if self.evidence == MOST_EVIDENCE => Err(format!(
                "a snapshot has at most {MOST_EVIDENCE} lines of evidence"
            )),
            kind => {
                match evidence::take(kind, line, &mut self.facts)? {
                    true => self.evidence += 1,
                    false => drop(self.first_unknown.get_or_insert(number)),
                }
                Ok(())
            }
        }
    }

    fn take_task(&mut self, line: &Line<'_>, number: u32) -> Result<(), String> {
        if self.sightings.len() == MOST_TASKS {
            return Err(format!("a snapshot has at most {MOST_TASKS} tasks"));
        }
        let id = |key| {
            let value = line.get(key)?;
            let id = value.number::<i32>().ok().filter(|&id| id > 0);
            id.map(i32::cast_unsigned)
                .ok_or_else(|| value.is_not("a process ID"))
        };
        let inner = |key| line.has(key).then(|| line.get(key)?.object()).transpose();
        let (own, others) = (inner("own")?, inner("others")?);
        let mut task = Task::default();
        (task.pid, task.tid) = (Pid(id("pid")?), Tid(id("tid")?));
        members::take(line, &mut task)?;
        if let Some(key) = members::first_key(members::REQUIRED - task.fields) {
            return Err(format!("the key {key:?} is missing"));
        }
        self.has_arguments |= task.fields.contains(Fields::CMDLINE);
        self.sightings.push(Sighting {
            tid: task.tid,
            line: number,
            pid: task.pid,
            parent: task.parent,
        });

        if task.tid.0 != task.pid.0 {
            task.subject = Subject::Thread;
            self.tasks.push(&task, line.get("place")?.number()?);
            return Ok(());
        }
        self.tasks.push(&task, 0);
        if let Some(others) = &others {
            let mut model = task;
            members::take(others, &mut model)?;
            self.tasks.push_model(&model);
        }
        if let Some(own) = &own {
            members::take(own, &mut task)?;
            task.subject = Subject::Thread;
            self.tasks.push(&task, 0);
        }
        Ok(())
    }

    /// `last` is the file's last line.
    fn checked(mut self, last: u32) -> Result<Self, Fault> {
        let end = self.end.as_ref().ok_or((
            last,
            "the file is cut short here: it has no closing line".into(),
        ))?;
        let all = &mut self.sightings;
        all.sort_unstable_by_key(|task| (task.tid, task.line));
        if let Some([first, second]) = all.array_windows().find(|[a, b]| a.tid == b.tid) {
            return Err((
                second.line,
                format!(
                    "the ID {} is a duplicate of that on line {}",
                    second.tid, first.line
                ),
            ));
        }
        for (what, counted, found) in [
            ("tasks", end.tasks, all.len()),
            ("lines of evidence", end.evidence, self.evidence),
        ] {
            if counted != found {
                let hint = self
                    .first_unknown
                    .map(|line| format!(" (line {line} has an unknown type)"))
                    .unwrap_or_default();
                return Err((
                    end.line,
                    format!(
                        "the closing line counts {counted} {what}, and the file has {found}{hint}"
                    ),
                ));
            }
        }

        let find = |pid: Pid| {
            all.binary_search_by_key(&pid.0, |task| task.tid.0)
                .ok()
                .map(|index| &all[index])
        };
        for family in all.chunk_by(|a, b| a.pid == b.pid) {
            let Sighting { pid, line, .. } = family[0];
            if let Some(other) = find(pid).filter(|leader| leader.pid != pid) {
                return Err((
                    line,
                    format!(
                        "the PID {pid} is a duplicate of the thread's ID on line {}",
                        other.line
                    ),
                ));
            }
        }
        // A thread speaks for a leader that is missing.
        let mut processes: Vec<_> = all
            .iter()
            .filter(|task| task.tid.0 == task.pid.0 || find(task.pid).is_none())
            .collect();
        processes.sort_by_key(|task| task.pid);
        processes.dedup_by_key(|task| task.pid);
        let links: Vec<_> = processes
            .iter()
            .map(|task| (task.pid, task.parent))
            .collect();
        if let Some(&pid) = lineage::loops(&links).first() {
            let line = processes[processes.partition_point(|task| task.pid < pid)].line;
            return Err((
                line,
                format!("process {pid} is its own ancestor, in a cycle of parents"),
            ));
        }
        Ok(self)
    }
}
