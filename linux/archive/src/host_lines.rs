//! The *host lines*, which are all the lines other than the header, task and end lines. They hold
//! files of `/proc`, cgroups, threads that are stuck in state D, and the CPU usage of the host and
//! of each task. The closing line (of type `end`) counts them under the key `evidence`, and error
//! messages call them "lines of evidence".

use std::os::unix::ffi::OsStrExt;

use throng_scan::{Cgroup, Pid, Tid};

use crate::Metadata;
use crate::json::{self, Object};
use crate::line::{Line, Value};

const MAX_FILES: usize = 4096;
const MAX_PATH_BYTES: usize = 255;

/// Appends the lines, and returns how many there are. A type of line that is added in future must
/// be left out of the count, because older readers skip it and would find too few.
pub fn encode(metadata: &Metadata, out: &mut Vec<u8>) -> usize {
    let mut count = 0;
    let mut line = |kind: &str, fill: &dyn Fn(&mut Object<'_>)| {
        count += 1;
        json::push_line(out, |object| fill(object.text("type", kind)));
    };
    for (path, text) in &metadata.files {
        line("file", &|object| {
            _ = object.text("path", path).text("text", text)
        });
    }
    // `path` is as in `/proc/PID/cgroup`, and `directory` is the cgroup's directory in the mounted
    // file system. `current` and `max` are `pids.current` and `pids.max`, and `failures` is the
    // number of refused forks, from `pids.events`.
    for cgroup in &metadata.cgroups.limited {
        line("cgroup", &|object| {
            object.text("path", cgroup.path.as_os_str().as_bytes());
            object.text("directory", cgroup.directory.as_os_str().as_bytes());
            object
                .number_or_string("current", cgroup.current)
                .number_or_string("max", cgroup.max);
            object.number_or_null("failures", cgroup.failures);
        });
    }
    for (tid, &has_run) in &metadata.stuck {
        line("stuck", &|object| {
            _ = object.number("tid", tid.0).flag_or_null("ran", has_run)
        });
    }
    if let Some(interval) = &metadata.interval {
        line("interval", &|object| {
            _ = object
                .decimal("seconds", interval.length.as_secs_f64(), 3)
                .text("stat", &interval.stat)
        });
        for (&(pid, tid), &percent) in interval.percents.iter().filter(|entry| entry.1.is_finite())
        {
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

/// Adds the contents of a line of type `kind` to the metadata, and returns whether the type is
/// known.
pub fn decode(kind: &[u8], line: &Line<'_>, metadata: &mut Metadata) -> Result<bool, String> {
    let nullable = |key| line.get(key).map(Value::non_null);
    match kind {
        b"file" => {
            let path = file_path(line.get("path")?)?;
            if metadata.files.len() == MAX_FILES {
                return Err(format!("there are more than {MAX_FILES} files"));
            }
            if metadata
                .files
                .insert(path.clone(), line.bytes("text")?.into())
                .is_some()
            {
                return Err(format!("the file {path:?} is there twice"));
            }
        }
        b"cgroup" => {
            let mut cgroup = Cgroup::default();
            (cgroup.path, cgroup.directory) = (line.path("path")?, line.path("directory")?);
            (cgroup.current, cgroup.max) =
                (line.get("current")?.number()?, line.get("max")?.number()?);
            cgroup.failures = nullable("failures")?.map(Value::number).transpose()?;
            metadata.cgroups.limited.push(cgroup);
        }
        b"stuck" => {
            metadata.stuck.insert(
                Tid(line.get("tid")?.number()?),
                nullable("ran")?.map(Value::flag).transpose()?,
            );
        }
        b"interval" => {
            let interval = metadata.interval.get_or_insert_default();
            (interval.length, interval.stat) =
                (line.get("seconds")?.time()?, line.bytes("stat")?.into());
        }
        b"busy" => {
            let task = (
                Pid(line.get("pid")?.number()?),
                nullable("tid")?.map(Value::number).transpose()?.map(Tid),
            );
            metadata
                .interval
                .get_or_insert_default()
                .percents
                .insert(task, line.get("pcpu")?.decimal()? as f32);
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Checks the path of a `file` line. `throng replay` serves these files as part of `/proc`, so a
/// path must be the relative path of a system-wide file. It must not lie in a task's directory,
/// `self` or `thread-self`.
fn file_path(value: Value<'_>) -> Result<String, String> {
    let path = value.text()?;
    // A name that starts with a letter is not a PID, `.` or `..`.
    let is_plain = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && !name.ends_with("self")
            && name.bytes().all(|byte| byte.is_ascii_graphic())
    };
    if path.len() > MAX_PATH_BYTES || !path.split('/').all(is_plain) {
        return Err(value.expected("a path within /proc"));
    }
    Ok(path.into())
}
