//! What `status` can supply in place of `stat`, which a copy of a procfs may lack: `sos report`
//! saves each process's `status`, and not its `stat`.

use throng_procfs::{Fields, Pid, Task};

use super::value_of;
use crate::packed;

/// Appends to `row` those of the `wanted` fields that the text of `status` has, but that
/// `Task::parse_status` leaves to `stat`. Returns those fields.
pub(super) fn pack(status: &[u8], wanted: Fields, row: &mut Vec<u8>) -> Fields {
    let (mut task, name) = (Task::default(), name(status));
    if let Some(name) = &name {
        task.name = name;
        task.fields |= Fields::NAME;
    }
    // The first number of each line is the ID in the procfs's PID namespace.
    if let Some((group, session)) = value_of(status, "NSpgid:").zip(value_of(status, "NSsid:")) {
        (task.process_group, task.session) = (Pid(group), Pid(session));
        task.fields |= Fields::SESSION;
    }
    packed::pack(&task, wanted & task.fields, row);
    wanted & task.fields
}

/// The task's name. `proc_task_name` escapes its newlines and backslashes.
fn name(status: &[u8]) -> Option<Vec<u8>> {
    let mut lines = status.split(|&byte| byte == b'\n');
    let mut rest = lines.find_map(|line| line.strip_prefix(b"Name:\t"))?;
    let mut name = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Some(name),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [byte, rest @ ..] => (*byte, rest),
        };
        name.push(byte);
    }
}
