//! Formatting a frame as one line of JSON.

use std::os::unix::ffi::OsStrExt;

use throng_analysis::delta::{CpuUsage, StateCounts};
use throng_analysis::groups::Group;

use super::cgroups::CgroupUsage;
use super::rows::{Listing, Row};
use super::sample::Frame;
use super::settings::Settings;
use super::task_row::{Medium, RowFormatter};
use crate::view::accounts::AccountKind;
use crate::view::columns::{Command, Value, top};
use crate::view::json::{self, Object};
use crate::view::{Failure, limit, output};

/// How much text may gather before it is written out. Each thread's row repeats its process's
/// command line, so a whole frame can be far larger than the snapshot.
const MAX_BUFFERED_BYTES: usize = 1 << 20;

/// Appends a frame's summary and its rows, as one object on one line. It writes the start of a long
/// line to standard output itself, and leaves only the rest in `out`.
pub fn push_frame(
    settings: &Settings,
    frame: &Frame,
    listing: &Listing,
    out: &mut Vec<u8>,
) -> Result<(), Failure> {
    let mut result = Ok(());
    let system = &frame.system;
    json::push_line(out, |root| {
        root.number("time", frame.context.now)
            .number("uptime", frame.context.host.uptime.as_secs());
        root.object("load", |load| {
            for (key, average) in ["1m", "5m", "15m"].into_iter().zip(system.load) {
                load.decimal(key, average, 2);
            }
        });
        root.object("cpu", |object| cpu(object, &system.total))
            .objects("cpus", &system.cpus, cpu);
        root.object("memory", |object| {
            let memory = system.memory;
            object
                .number("total", memory.total_kib)
                .number("used", memory.used_kib())
                .number("free", memory.free_kib);
            object
                .number("cache", memory.cache_kib)
                .number("available", memory.available_kib);
            object
                .number("swap_total", memory.swap_total_kib)
                .number("swap_used", memory.swap_used_kib());
        });
        root.object("processes", |object| counts(object, frame.processes));
        root.object("threads", |object| counts(object, frame.threads));
        match &frame.nearest_limit {
            Some(nearest) => root.object("nearest_limit", |object| {
                limit::push_json(nearest, object);
                object.decimal("age", frame.nearest_limit_age.as_secs_f64(), 1);
            }),
            None => root.null("nearest_limit"),
        };
        match listing {
            Listing::Tasks(rows) => result = tasks(root, settings, frame, rows),
            Listing::Groups(groups) => {
                root.objects("groups", groups, |object, own| group(object, own, frame));
            }
        }
    });
    result
}

/// Writes the share of time that a CPU, or all CPUs together, spent in each mode.
fn cpu(object: &mut Object<'_>, cpu: &CpuUsage) {
    if let Some(number) = cpu.number {
        object.number("number", number);
    }
    for (key, percent) in CpuUsage::MODES.into_iter().zip(cpu.percents) {
        object.decimal(key, percent, 1);
    }
}

/// Writes the number of tasks in each state. Unlike in the text summary, "sleeping" leaves out
/// state D.
fn counts(object: &mut Object<'_>, counts: StateCounts) {
    object
        .number("total", counts.total)
        .number("running", counts.running);
    object
        .number("sleeping", counts.sleeping() - counts.uninterruptible)
        .number("uninterruptible", counts.uninterruptible);
    object
        .number("stopped", counts.stopped)
        .number("zombie", counts.zombie);
}

/// Writes the array `tasks`, with an object for each row.
fn tasks(
    root: &mut Object<'_>,
    settings: &Settings,
    frame: &Frame,
    rows: &[Row],
) -> Result<(), Failure> {
    let mut result = Ok(());
    let mut formatter = RowFormatter::new(settings, frame, Medium::Batch);
    let mut text = Vec::new();
    root.objects("tasks", rows, |object, row| {
        if result.is_err() {
            return;
        }
        if object.buffer().len() > MAX_BUFFERED_BYTES {
            result = output::write(object.buffer());
            object.buffer().clear();
        }
        let task = frame.task(row.index);
        object
            .number("pid", task.pid.0)
            .number("tid", task.tid.0)
            .number("ppid", task.parent.0);
        text.clear();
        formatter.printer.push_account(
            AccountKind::User,
            task.user.effective,
            usize::MAX,
            &mut text,
        );
        object
            .number("uid", task.user.effective)
            .text("user", &text)
            .text("state", [task.state.0]);
        object
            .number("priority", task.scheduling.priority)
            .number("nice", task.scheduling.nice);
        object
            .number("vsz", task.memory.virtual_kib)
            .number("rss", task.memory.resident_kib);
        object
            .number("shared", task.memory.shared_kib)
            .number("nlwp", task.threads);
        for (key, column) in [
            ("pcpu", &top::CPU),
            ("pmem", &top::MEMORY),
            ("time", &top::TIME),
        ] {
            let value = formatter.value(column, &task, row);
            formatter
                .printer
                .push_json(key, value, &task, object.key(key));
        }
        object.text("comm", task.name);
        if settings.shows_threads {
            object.text("process", frame.process_name(row.index));
        }
        if settings.shows_arguments {
            text.clear();
            Command::Arguments.push_raw(&task, &mut text);
            object.text("args", &text);
        }
        if !settings.extra_columns.is_empty() {
            object.object("fields", |object| {
                for (key, column) in &settings.extra_columns {
                    let is_known = task.fields.contains(column.source.fields);
                    let value = if is_known {
                        formatter.value(column, &task, row)
                    } else {
                        Value::Absent
                    };
                    formatter
                        .printer
                        .push_json(key, value, &task, object.key(key));
                }
            });
        }
    });
    result
}

/// Writes one row of the table of groups.
fn group(object: &mut Object<'_>, group: &Group, frame: &Frame) {
    object
        .text("name", &group.label)
        .flag("cut", group.is_truncated);
    object.number_or_null("pid", group.pid().map(|pid| pid.0));
    object.text_or_null("process", group.pid().map(|_| &group.process));
    object
        .number("count", group.count)
        .number("processes", group.processes)
        .decimal("pcpu", group.cpu_percent, 1);
    object
        .number_or_null("rss", group.resident_kib)
        .number("growth", group.growth);
    object
        .decimal("new_per_minute", group.new_per_minute, 2)
        .numbers("history", group.history)
        .flag("growing", group.is_growing);
    if let Some(wait) = group.wait() {
        object
            .text("state", [wait.state.0])
            .text_or_null("syscall", wait.system_call.map(|call| call.to_string()))
            .text_or_null("wchan", wait.wchan)
            .text_or_null("futex", wait.futex.map(|futex| futex.to_string()));
        object.object("largest", |object| {
            let part = &group.largest;
            object
                .number("pid", part.pid.0)
                .text("process", &part.process);
            object.text("name", &part.name).number("count", part.count);
        });
    }
    if frame.request.has_cgroups {
        let unknown = CgroupUsage::default();
        cgroup(
            object,
            frame.cgroups.get(&group.cgroup_file).unwrap_or(&unknown),
        );
    }
}

/// Writes how a group by cgroup stands against its limits. NaN is written as `null`.
fn cgroup(object: &mut Object<'_>, usage: &CgroupUsage) {
    let quota_path = usage
        .quota
        .as_ref()
        .map(|cpu| cpu.path.as_os_str().as_bytes());
    let memory_path = usage
        .memory
        .as_ref()
        .map(|memory| memory.path.as_os_str().as_bytes());
    object
        .decimal("quota", usage.quota_percent().unwrap_or(f64::NAN), 1)
        .decimal("throttled", usage.throttled_percent.unwrap_or(f64::NAN), 1)
        .text_or_null("quota_cgroup", quota_path)
        .number_or_null("memory", usage.memory_kib())
        .number_or_null("memory_limit", usage.memory_limit_kib())
        .text_or_null("memory_cgroup", memory_path)
        .flag("frozen", usage.is_frozen);
    object.object("pressure", |object| {
        for (key, percent) in ["cpu", "memory", "io"]
            .into_iter()
            .zip(usage.pressure_percents())
        {
            object.decimal(key, percent.unwrap_or(f64::NAN), 2);
        }
    });
}
