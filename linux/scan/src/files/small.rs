//! Parsers for a task's files other than `stat`, `statm` and `status`.
//!
//! Each is given a `Task` whose `fields` are already set to those that the file supplies. No parser
//! fails: a parser that does not find a field's value either leaves it 0 or removes the field.

use throng_procfs::{Fields, Task};

use super::value_of;

/// The text without its final newline.
fn line(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\n").unwrap_or(text)
}

pub(super) fn comm<'a>(task: &mut Task<'a>, text: &'a [u8]) {
    task.name = line(text);
}

pub(super) fn cmdline<'a>(task: &mut Task<'a>, text: &'a [u8]) {
    task.cmdline = text;
}

pub(super) fn environ<'a>(task: &mut Task<'a>, text: &'a [u8]) {
    task.environ = text;
}

pub(super) fn cgroup<'a>(task: &mut Task<'a>, text: &'a [u8]) {
    task.cgroup = text;
}

pub(super) fn wchan<'a>(task: &mut Task<'a>, text: &'a [u8]) {
    task.wchan = if text == b"0" { b"" } else { line(text) };
}

pub(super) fn label<'a>(task: &mut Task<'a>, text: &'a [u8]) {
    task.label = line(text.strip_suffix(b"\0").unwrap_or(text));
}

pub(super) fn loginuid(task: &mut Task<'_>, text: &[u8]) {
    task.login_user = value_of(text, "").filter(|&uid| uid != u32::MAX);
}

pub(super) fn autogroup(task: &mut Task<'_>, text: &[u8]) {
    task.autogroup = value_of(text, "/autogroup-");
    let nice = line(text)
        .rsplit(|&byte| byte == b' ')
        .next()
        .unwrap_or_default();
    task.autogroup_nice = value_of(nice, "").unwrap_or(0);
}

pub(super) fn smaps_rollup(task: &mut Task<'_>, text: &[u8]) {
    let kib = |key| value_of::<u64>(text, key).unwrap_or(0);
    task.memory.proportional_kib = kib("Pss:");
    task.memory.proportional_anon_kib = kib("Pss_Anon:");
    task.memory.proportional_file_kib = kib("Pss_File:");
    task.memory.proportional_shmem_kib = kib("Pss_Shmem:");
    task.memory.unique_kib = kib("Private_Clean:").saturating_add(kib("Private_Dirty:"));
    task.memory.private_hugetlb_kib = kib("Private_Hugetlb:");
    task.memory.shared_hugetlb_kib = kib("Shared_Hugetlb:");
}

/// The file has three numbers: the time on a CPU, the run delay, and the count of time slices.
pub(super) fn schedstat(task: &mut Task<'_>, text: &[u8]) {
    let second = text.split(|&byte| byte == b' ').nth(1);
    let delay = second.and_then(|word| value_of(word, ""));
    task.fields.set(Fields::RUN_DELAY, delay.is_some());
    task.run_delay_ns = delay.unwrap_or(0);
}

pub(super) fn io(task: &mut Task<'_>, text: &[u8]) {
    task.fields
        .set(Fields::IO, value_of::<u64>(text, "rchar:").is_some());
    let count = |key| value_of(text, key).unwrap_or(0);
    task.io.read_chars = count("rchar:");
    task.io.written_chars = count("wchar:");
    task.io.read_calls = count("syscr:");
    task.io.write_calls = count("syscw:");
    task.io.read_bytes = count("read_bytes:");
    task.io.written_bytes = count("write_bytes:");
    task.io.cancelled_bytes = count("cancelled_write_bytes:");
}

pub(super) fn limits(task: &mut Task<'_>, text: &[u8]) {
    let soft = |row| match value_of::<String>(text, row)?.as_str() {
        "unlimited" => Some(u64::MAX),
        number => number.parse().ok(),
    };
    let (tasks, descriptors) = (soft("Max processes"), soft("Max open files"));
    task.fields.set(Fields::TASK_LIMIT, tasks.is_some());
    task.fields
        .set(Fields::DESCRIPTOR_LIMIT, descriptors.is_some());
    task.task_limit = tasks.unwrap_or(0);
    task.descriptor_limit = descriptors.unwrap_or(0);
}

/// Outside a system call the file starts with `-1` or `running`.
pub(super) fn syscall(task: &mut Task<'_>, text: &[u8]) {
    task.system_call = value_of(text, "");
    let argument = |position| {
        task.system_call?;
        let word = str::from_utf8(text).ok()?.split(' ').nth(position)?;
        u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
    };
    let values = [1, 2, 3, 4].map(|position| argument(position).unwrap_or(0));
    let (first, later) = (&mut task.system_call_argument, &mut task.later_arguments);
    [*first, later.second, later.third, later.fourth] = values;
}

pub(super) fn stack<'a>(task: &mut Task<'a>, text: &'a [u8]) {
    task.kernel_stack = text;
}
