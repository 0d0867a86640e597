//! A frame as one line of JSON.

use throng_scan::Ticks;

use super::cells::{self, Pen, Sizes};
use super::groups::Group;
use super::machine::{Cpu, USES};
use super::sample::{Counts, Frame};
use super::view::{Listing, Row, View};
use crate::columns::{Command, Printer};
use crate::json::{self, Object};
use crate::locale::Accounts;

pub fn push_frame(view: &View, frame: &Frame, listing: &Listing, out: &mut Vec<u8>) {
    let machine = &frame.machine;
    json::push_line(out, |all| {
        all.number("time", frame.context.now)
            .number("uptime", frame.context.host.uptime.as_secs());
        all.object("load", |load| {
            for (key, average) in ["1m", "5m", "15m"].into_iter().zip(machine.load) {
                load.decimal(key, average, 2);
            }
        });
        all.object("cpu", |object| cpu(object, &machine.total))
            .objects("cpus", &machine.cpus, cpu);
        all.object("memory", |object| {
            let memory = machine.memory;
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
        all.object("processes", |object| counts(object, frame.processes));
        all.object("threads", |object| counts(object, frame.threads));
        match &frame.nearest_limit {
            Some(limit) => all.object("nearest_limit", |object| limit.describe(object)),
            None => all.null("nearest_limit"),
        };
        match listing {
            Listing::Tasks(rows) => tasks(all, view, frame, rows),
            Listing::Groups(groups) => drop(all.objects("groups", groups, group)),
        }
    });
}

fn cpu(object: &mut Object<'_>, cpu: &Cpu<f32>) {
    if let Some(number) = cpu.number {
        object.number("number", number);
    }
    for (key, percent) in USES.into_iter().zip(cpu.uses) {
        object.decimal(key, percent, 1);
    }
}

fn counts(object: &mut Object<'_>, counts: Counts) {
    object
        .number("total", counts.total)
        .number("running", counts.running);
    object
        .number("sleeping", counts.asleep() - counts.uninterruptible)
        .number("uninterruptible", counts.uninterruptible);
    object
        .number("stopped", counts.stopped)
        .number("zombie", counts.zombie);
}

fn tasks(all: &mut Object<'_>, view: &View, frame: &Frame, rows: &[Row]) {
    let mut pen = Pen {
        view,
        printer: Printer::new(&frame.context),
        sizes: Sizes::Brief,
    };
    let mut text = Vec::new();
    all.objects("tasks", rows, |object, &(index, _)| {
        let task = frame.task(index);
        object
            .number("pid", task.pid.0)
            .number("tid", task.tid.0)
            .number("ppid", task.parent.0);
        text.clear();
        pen.printer
            .push_account(Accounts::Users, task.user.effective, usize::MAX, &mut text);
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
        object.decimal("pcpu", frame.percents[index as usize], 1);
        object.decimal(
            "pmem",
            cells::memory_percent(&task, frame.context.host.memory_kib),
            1,
        );
        object
            .decimal(
                "time",
                pen.ticks(&task) as f64 / Ticks::PER_SECOND as f64,
                2,
            )
            .text("comm", task.name);
        if view.shows_arguments {
            text.clear();
            Command::Arguments.push_exact(&task, &mut text);
            object.text("args", &text);
        }
    });
}

fn group(object: &mut Object<'_>, group: &Group) {
    object.text("name", &group.label).flag("cut", group.is_cut);
    object.number_or_null("pid", group.pid().map(|pid| pid.0));
    object.text_or_null("process", group.pid().map(|_| &group.process));
    object
        .number("count", group.count)
        .number("processes", group.processes)
        .decimal("pcpu", group.percent, 1);
    object
        .number_or_null("rss", group.resident_kib)
        .number("growth", group.growth);
    object
        .decimal("new_per_minute", group.rate, 2)
        .numbers("history", group.history)
        .flag("growing", group.is_growing);
}
