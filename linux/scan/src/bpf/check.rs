//! Checking a newly loaded walk: what it reads of the caller's own process must be what `/proc`
//! shows.
//!
//! BTF gives the offsets and the enums, but not the kernel's macros, nor how `/proc` computes each
//! value. A kernel that differs in those is read through `/proc`.

use std::sync::Arc;

use throng_procfs::{Fields, Pid, Subject, Task, Tid};

use super::Unsupported;
use super::fields::Value;
use super::row::Layout;
use super::walk::Walk;
use crate::files::{FileReader, Root};
use crate::packed;
use crate::snapshot::TaskKey;

/// How often a field must differ to count as wrong. The caller's other threads can change a value
/// and change it back.
const ATTEMPTS: usize = 20;

/// Succeeds if the walk's row for the caller's leader agrees with `/proc`.
pub(super) fn own_process(
    walk: &mut Walk,
    layout: &Layout,
    root: &Arc<Root>,
) -> Result<(), Unsupported> {
    let pid = Pid(std::process::id());
    let mut files = FileReader::new(root.clone());
    // To read its own `syscall`, the caller is in a system call. To the walk it is running. And each
    // way of reading opens descriptors of its own.
    let mut unconfirmed = layout.fields - super::access::SYSCALL - Fields::DESCRIPTORS;
    // A process's record needs the rows of all its threads. If the caller turns out to have more
    // than one, its leader's thread record is checked instead.
    let mut key = TaskKey::process(pid);
    let mut rows = [Vec::new(), Vec::new()];
    for _ in 0..ATTEMPTS {
        let mut read = |row: &mut Vec<u8>| {
            row.clear();
            let result = files.read(key, unconfirmed, row);
            packed::finish(row);
            result.map_err(|error| error.to_string())
        };
        read(&mut rows[0])?;
        let raw = walk.row_of(layout, Tid(pid.0))?;
        read(&mut rows[1])?;
        if key.subject == Subject::Process && layout.get(&raw, Value::Threads) != 1 {
            key = TaskKey::thread(pid, Tid(pid.0));
            continue;
        }

        let mut walked = Task::default();
        walked.subject = key.subject;
        layout.decode(unconfirmed, [&raw, &raw], &mut walked);
        let [before, after] = rows.each_ref().map(|row| {
            let mut task = Task::default();
            packed::unpack(row, &mut task);
            task
        });
        unconfirmed &= before.fields & after.fields & outside(&walked, &before, &after);
        unconfirmed -= layout.in_doubt([&raw, &raw]);
        if unconfirmed.is_empty() {
            return Ok(());
        }
    }
    let names: Vec<_> = unconfirmed.iter_names().map(|(name, _)| name).collect();
    let names = names.join(", ");
    Err(format!("on this kernel it reads other values than /proc shows, for {names}").into())
}

/// Defines `outside` from the list of every field's values.
macro_rules! compare {
    ($($field:ident: $($($member:ident).+ $(=> $key:literal as $codec:ident)?),+;)*) => {
        /// The fields in which `task` has a value that is not between those of `a` and `b`.
        fn outside(task: &Task<'_>, a: &Task<'_>, b: &Task<'_>) -> Fields {
            let mut fields = Fields::empty();
            $($(
                let ends = [a.$($member).+, b.$($member).+];
                if !(ends[0].min(ends[1])..=ends[0].max(ends[1])).contains(&task.$($member).+) {
                    fields |= Fields::$field;
                }
            )+)*
            fields
        }
    };
}

throng_procfs::for_each_field!(compare);

#[cfg(test)]
mod tests {
    use std::path::Path;

    use throng_testkit::{Need, require};

    use super::super::kernel::Kernel;
    use super::super::sys::BtfData;
    use super::*;
    use crate::Scope;

    fn check(kernel: &Kernel, fields: Fields) -> Result<(), String> {
        let root = Arc::new(Root::open(Path::new("/proc"), 1).unwrap());
        let layout = Layout::new(kernel, fields, Scope::Processes).unwrap();
        let mut walk = Walk::load(kernel, &layout, 1).unwrap();
        own_process(&mut walk, &layout, &root).map_err(|Unsupported(cause)| cause)
    }

    #[test]
    fn every_field_passes_on_this_kernel() {
        require!(Need::Bpf);
        let kernel = Kernel::probe(Fields::all()).unwrap();
        assert_eq!(check(&kernel, Fields::all()), Ok(()));
    }

    /// RHEL 8 numbers `enum pid_type` differently. This kernel does not, so if its BTF is made to
    /// say so, the walk reads the wrong members: which shows that it follows BTF.
    #[test]
    fn the_order_of_pid_types_comes_from_btf_and_wrong_values_are_refused() {
        require!(Need::Bpf);
        let fields = Fields::SESSION | Fields::PARENT;
        let real = Kernel::probe(fields).unwrap();
        let mut btf = BtfData::open().unwrap().to_vec();
        let of_process = real.btf.enumerator("PIDTYPE_TGID").unwrap();
        for name in ["PIDTYPE_PGID", "PIDTYPE_SID"] {
            let at = real.btf.enumerator_position(name).unwrap();
            btf[at..at + 4].copy_from_slice(&of_process.to_ne_bytes());
        }
        let misled = Kernel::probe_with(BtfData::Copied(btf), fields).unwrap();
        let cause = check(&misled, fields).unwrap_err();
        assert!(cause.ends_with("than /proc shows, for SESSION"), "{cause}");
    }
}
