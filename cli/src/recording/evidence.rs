//! The lines that are neither tasks, nor the header, nor the end.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use throng_scan::{Pid, Tid};

use super::line::{Line, Value};
use super::{Cgroup, Facts};
use crate::json::{self, Object};

const MOST_FILES: usize = 4096;
const MOST_PATH_BYTES: usize = 255;

/// Appends them, and returns how many they are. A type that is added later must not count, as older readers pass it over.
pub fn put(facts: &Facts, out: &mut Vec<u8>) -> usize {
    let mut count = 0;
    let mut line = |kind: &str, fill: &dyn Fn(&mut Object<'_>)| {
        count += 1;
        json::push_line(out, |object| fill(object.text("type", kind)));
    };
    for (path, text) in &facts.files {
        line("file", &|object| {
            _ = object.text("path", path).text("text", text)
        });
    }
    for cgroup in &facts.cgroups.limited {
        line("cgroup", &|object| {
            object.text("path", cgroup.path.as_os_str().as_bytes());
            object.text("directory", cgroup.directory.as_os_str().as_bytes());
            object
                .exact("current", cgroup.current)
                .exact("max", cgroup.most);
            object.number_or_null("failures", cgroup.failures);
        });
    }
    for (tid, &has_run) in &facts.stuck {
        line("stuck", &|object| {
            _ = object.number("tid", tid.0).flag_or_null("ran", has_run)
        });
    }
    if let Some(interval) = &facts.interval {
        line("interval", &|object| {
            _ = object
                .decimal("seconds", interval.length.as_secs_f64(), 3)
                .text("stat", &interval.stat)
        });
        for (&(pid, tid), &percent) in &interval.percents {
            line("busy", &|object| {
                object
                    .number("pid", pid.0)
                    .number_or_null("tid", tid.map(|tid| tid.0))
                    .decimal("pcpu", percent, 2);
            });
        }
    }
    count
}

/// Adds a line of this type to the facts, and says whether the type is known.
pub fn take(kind: &[u8], line: &Line<'_>, facts: &mut Facts) -> Result<bool, String> {
    let path = |key| {
        line.bytes(key)
            .map(|bytes| PathBuf::from(OsStr::from_bytes(bytes)))
    };
    let nullable = |key| line.get(key).map(Value::unless_null);
    match kind {
        b"file" => {
            let path = file_path(line.get("path")?)?;
            if facts.files.len() == MOST_FILES {
                return Err(format!("there are more than {MOST_FILES} files"));
            }
            if facts
                .files
                .insert(path.clone(), line.bytes("text")?.into())
                .is_some()
            {
                return Err(format!("the file {path:?} is there twice"));
            }
        }
        b"cgroup" => facts.cgroups.limited.push(Cgroup {
            path: path("path")?,
            directory: path("directory")?,
            current: line.get("current")?.number()?,
            most: line.get("max")?.number()?,
            failures: nullable("failures")?.map(Value::number).transpose()?,
        }),
        b"stuck" => {
            facts.stuck.insert(
                Tid(line.get("tid")?.number()?),
                nullable("ran")?.map(Value::flag).transpose()?,
            );
        }
        b"interval" => {
            let interval = facts.interval.get_or_insert_default();
            (interval.length, interval.stat) =
                (line.get("seconds")?.time()?, line.bytes("stat")?.into());
        }
        b"busy" => {
            let task = (
                Pid(line.get("pid")?.number()?),
                nullable("tid")?.map(Value::number).transpose()?.map(Tid),
            );
            facts
                .interval
                .get_or_insert_default()
                .percents
                .insert(task, line.get("pcpu")?.decimal()? as f32);
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// `replay` serves these, so none may stand in for a task, or for the reader's own directory.
fn file_path(value: Value<'_>) -> Result<String, String> {
    let path = value.text()?;
    let is_plain = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && !name.ends_with("self")
            && name.bytes().all(|byte| byte.is_ascii_graphic())
    };
    if path.len() > MOST_PATH_BYTES || !path.split('/').all(is_plain) {
        return Err(value.is_not("a path within /proc"));
    }
    Ok(path.into())
}
