//! Parsing a whole file, and checking that its lines agree with each other.

use throng_scan::stored::{Builder, Stored};
use throng_scan::{Fields, Pid, Subject, Task, Tid};

use crate::input::Input;
use crate::line::Line;
use crate::{Metadata, cycles, header, host_lines, limit_lines, members};

/// Linux's `PID_MAX_LIMIT`.
const MAX_TASKS: usize = 1 << 22;
/// The maximum number of [host lines](host_lines). It is twice `MAX_TASKS` because a task can have
/// two `busy` lines, which give its %CPU as a thread and as a process.
const MAX_HOST_LINES: usize = 2 * MAX_TASKS;

/// A line's number, and what is wrong there.
type LineError = (u32, String);

/// Returns the metadata, and the task records in the form that a `Scan` can read.
pub fn parse(mut input: Input<'_>) -> Result<(Metadata, Stored), LineError> {
    let parser = Parser::run(&mut input).map_err(|cause| (input.number, cause))?;
    let Parser {
        mut metadata,
        tasks,
        has_arguments,
        ..
    } = parser.checked(input.number)?;
    metadata.has_arguments &= has_arguments;
    metadata.cgroups.limited.sort_by(|a, b| a.path.cmp(&b.path));
    let tasks = tasks.finish(metadata.host.clone(), metadata.blocked.clone());
    Ok((metadata, tasks))
}

/// A task's IDs and the number of its line, for the checks across lines.
struct TaskLine {
    tid: Tid,
    line: u32,
    pid: Pid,
    parent: Pid,
}

/// The closing line, of type `end`: its line number, and the counts that it gives.
struct End {
    line: u32,
    tasks: usize,
    host_lines: usize,
}

/// What has been read from a file so far.
struct Parser {
    metadata: Metadata,
    tasks: Builder,
    task_lines: Vec<TaskLine>,
    host_lines: usize,
    limit_lines: usize,
    /// The length of the header and of those lines, which is about the memory that `metadata` takes.
    metadata_bytes: usize,
    /// The number of the first line whose type is not known.
    first_unknown: Option<u32>,
    /// Whether any task's line has had a command line.
    has_arguments: bool,
    end: Option<End>,
}

/// Parses the current line. If it is not a JSON object, the error message says what probably
/// happened to the file.
fn object<'a>(input: &'a Input<'_>) -> Result<Line<'a>, String> {
    const TRUNCATED: &str = "the file is cut short here";
    let text = input.text().map_err(|cause| {
        if input.has_newline() || input.number == 1 {
            cause
        } else {
            TRUNCATED.into()
        }
    })?;
    Line::parse(text).map_err(|error| {
        if text.trim() == "{" && input.has_newline() {
            "it is pretty-printed, and a snapshot has one object a line (jq -c . restores it)"
                .into()
        } else if text.trim_start().starts_with('[') {
            "it is an array, and a snapshot has one object a line (jq -c '.[]' restores it)".into()
        } else if text.contains("}\r{") {
            "its lines end in CR alone (tr '\\r' '\\n' restores it)".into()
        } else if error.is_eof() {
            if input.has_newline() {
                "the line ends within its object: it was cut or wrapped"
            } else {
                TRUNCATED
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

impl Parser {
    fn run(input: &mut Input<'_>) -> Result<Self, String> {
        if !input.advance()? {
            return Err("the file is empty".into());
        }
        input.check_memory(0)?;
        let starts_like_json = input
            .text()
            .is_ok_and(|text| text.trim_start().starts_with(['{', '[']));
        let metadata = if starts_like_json {
            header::decode(&object(input)?)?
        } else {
            return Err(header::NOT_A_HEADER.into());
        };
        let mut parser = Self {
            metadata,
            tasks: Builder::default(),
            task_lines: Vec::new(),
            host_lines: 0,
            limit_lines: 0,
            metadata_bytes: input.line_bytes(),
            first_unknown: None,
            has_arguments: false,
            end: None,
        };
        while input.advance()? {
            input.check_memory(parser.tasks.bytes() + parser.metadata_bytes)?;
            let metadata_lines = parser.host_lines + parser.limit_lines;
            parser.add_line(&object(input)?, input.number)?;
            if parser.host_lines + parser.limit_lines > metadata_lines {
                parser.metadata_bytes += input.line_bytes();
            }
        }
        Ok(parser)
    }

    fn add_line(&mut self, line: &Line<'_>, number: u32) -> Result<(), String> {
        match line.bytes("type")? {
            b"task" => self.add_task(line, number),
            b"header" => Err("a second snapshot starts here, and a file holds one".into()),
            b"end" if self.end.is_some() => Err("this is a second closing line".into()),
            b"end" => {
                self.end = Some(End {
                    line: number,
                    tasks: line.get("tasks")?.number()?,
                    host_lines: line.get("evidence")?.number()?,
                });
                Ok(())
            }
            _ if self.host_lines == MAX_HOST_LINES => Err(format!(
                "a snapshot has at most {MAX_HOST_LINES} lines of evidence"
            )),
            kind => {
                match host_lines::decode(kind, line, &mut self.metadata)? {
                    true => self.host_lines += 1,
                    false if limit_lines::decode(kind, line, &mut self.metadata)? => {
                        self.limit_lines += 1;
                    }
                    false => drop(self.first_unknown.get_or_insert(number)),
                }
                Ok(())
            }
        }
    }

    fn add_task(&mut self, line: &Line<'_>, number: u32) -> Result<(), String> {
        if self.task_lines.len() == MAX_TASKS {
            return Err(format!("a snapshot has at most {MAX_TASKS} tasks"));
        }
        let id = |key| {
            let value = line.get(key)?;
            let id = value.number::<i32>().ok().filter(|&id| id > 0);
            id.map(i32::cast_unsigned)
                .ok_or_else(|| value.expected("a process ID"))
        };
        let inner = |key| line.has(key).then(|| line.get(key)?.object()).transpose();
        // Only a main thread's line has these nested objects. `own` holds the main thread's values
        // where they differ from the whole process's. The other threads' lines leave out what they
        // share with the process. But a zombie main thread has no command line or memory in
        // `/proc`, so its values are poor defaults, and `others` then holds the defaults for those
        // lines.
        let (own, others) = (inner("own")?, inner("others")?);
        let mut task = Task::default();
        (task.pid, task.tid) = (Pid(id("pid")?), Tid(id("tid")?));
        members::decode(line, &mut task)?;
        if let Some(key) = members::first_key(members::REQUIRED - task.fields) {
            return Err(format!("the key {key:?} is missing"));
        }
        self.has_arguments |= task.fields.contains(Fields::CMDLINE);
        self.task_lines.push(TaskLine {
            tid: task.tid,
            line: number,
            pid: task.pid,
            parent: task.parent,
        });

        if task.tid.0 != task.pid.0 {
            task.subject = Subject::Thread;
            // `place` is the thread's index in the order in which the scan listed its process's
            // threads, where the main thread is 0.
            self.tasks.push(&task, line.get("place")?.number()?);
            return Ok(());
        }
        self.tasks.push(&task, 0);
        if let Some(others) = &others {
            let mut thread_defaults = task;
            members::decode(others, &mut thread_defaults)?;
            self.tasks.push_thread_defaults(&thread_defaults);
        }
        if let Some(own) = &own {
            members::decode(own, &mut task)?;
            task.subject = Subject::Thread;
            self.tasks.push(&task, 0);
        }
        Ok(())
    }

    /// Checks what no single line shows. `last` is the number of the file's last line.
    fn checked(mut self, last: u32) -> Result<Self, LineError> {
        let end = self.end.as_ref().ok_or((
            last,
            "the file is cut short here: it has no closing line".into(),
        ))?;
        let all = &mut self.task_lines;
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
            ("lines of evidence", end.host_lines, self.host_lines),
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
        // A PID must not also be the TID of a thread of another process.
        for process in all.chunk_by(|a, b| a.pid == b.pid) {
            let TaskLine { pid, line, .. } = process[0];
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
        // Where a process's main thread is missing, another of its threads gives the parent.
        let mut processes: Vec<_> = all
            .iter()
            .filter(|task| task.tid.0 == task.pid.0 || find(task.pid).is_none())
            .collect();
        processes.sort_by_key(|task| task.pid);
        processes.dedup_by_key(|task| task.pid);
        let parents: Vec<_> = processes
            .iter()
            .map(|task| (task.pid, task.parent))
            .collect();
        if let Some(&pid) = cycles::find(&parents).first() {
            let line = processes[processes.partition_point(|task| task.pid < pid)].line;
            return Err((
                line,
                format!("process {pid} is its own ancestor, in a cycle of parents"),
            ));
        }
        Ok(self)
    }
}
