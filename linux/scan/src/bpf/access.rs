//! Checks that BPF would show the caller no more than a procfs does.
//!
//! A BPF program sees every task. So it is used only if the procfs would also show the caller every
//! task, with the same PIDs. Fields for which `/proc` checks `ptrace` access to each task come from
//! BPF only if the caller would pass that check for every task.

use rustix::fs::{Access, AtFlags, StatxFlags};
use rustix::thread::CapabilitySet;
use throng_procfs::Fields;

use super::Unsupported;
use crate::files::Root;

/// `PROC_USER_INIT_INO`: the inode of the initial user namespace, which is part of Linux's ABI.
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;
/// `PROC_PID_INIT_INO`, likewise.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The fields of the file `syscall`.
pub(super) const SYSCALL: Fields = Fields::SYSTEM_CALL
    .union(Fields::SYSTEM_CALL_ARGUMENT)
    .union(Fields::LATER_ARGUMENTS);
/// The fields in files that only their owner may open.
const OWNER_ONLY: Fields = Fields::IO.union(SYSCALL).union(Fields::DESCRIPTORS);
/// The fields that BPF can read, and that `/proc` shows only to a caller who may trace the task.
const TRACED: Fields = OWNER_ONLY
    .union(Fields::WCHAN)
    .union(Fields::ADDRESSES)
    .union(Fields::NAMESPACES)
    .union(Fields::EXE)
    .union(Fields::MAPPINGS);

fn capabilities() -> CapabilitySet {
    rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// Those of `fields` that `root` would show the caller for every task. It assumes that [`check`]
/// has succeeded.
pub(super) fn permitted(root: &Root, mut fields: Fields) -> Fields {
    if !fields.intersects(TRACED) {
        return fields;
    }
    let held = capabilities();
    if !held.contains(CapabilitySet::SYS_PTRACE) || may_be_confined(root) {
        return fields - TRACED;
    }
    if !held.intersects(CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE) {
        fields -= OWNER_ONLY;
    }
    // `syscall` needs the right to attach, which Yama's strictest setting takes from everyone.
    let may_not_attach = |scope: Vec<u8>| scope.starts_with(b"3");
    if fields.intersects(SYSCALL)
        && root
            .text("sys/kernel/yama/ptrace_scope")
            .is_some_and(may_not_attach)
    {
        fields -= SYSCALL;
    }
    fields
}

/// Whether a security module that has no label, such as Landlock, may refuse the caller some tasks
/// in spite of its capabilities. The kernel does not say whether a task is in a Landlock domain.
fn may_be_confined(root: &Root) -> bool {
    // Access to `fdinfo` makes the same check as the files do, and cannot hang.
    let is_refused =
        |path| rustix::fs::accessat(root, path, Access::READ_OK, AtFlags::EACCESS).is_err();
    let namespace = rustix::fs::statat(root, "self/ns/pid", AtFlags::empty());
    if namespace.is_ok_and(|stat| stat.st_ino == INITIAL_PID_NAMESPACE) {
        // `kthreadd` is in no domain.
        return is_refused("2/fdinfo");
    }
    // Here init may be in the caller's domain. Entering one needs `no_new_privs` or `CAP_SYS_ADMIN`.
    is_refused("1/fdinfo") || rustix::thread::no_new_privs() != Ok(false)
}

/// Succeeds if the caller can use BPF, and `root` would show it every task of its PID namespace.
pub(super) fn check(root: &Root) -> Result<(), Unsupported> {
    if !cfg!(target_arch = "x86_64") {
        return Err("it is written for x86-64 only".into());
    }
    let held = capabilities();
    if !held.contains(CapabilitySet::SYS_ADMIN)
        && !held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        return Err("it needs root, or CAP_BPF and CAP_PERFMON".into());
    }

    let path = root.path();
    if !root.is_live() || !root.is_callers_pid_namespace() {
        // That is also the answer if no descriptor is free to read `self/status` with.
        if rustix::io::dup(root).is_err() {
            return Err("RLIMIT_NOFILE leaves no file descriptor free".into());
        }
        return Err(format!("{path:?} is not the procfs of this PID namespace").into());
    }
    let user_namespace = rustix::fs::statat(root, "self/ns/user", AtFlags::empty());
    if user_namespace.is_ok_and(|stat| stat.st_ino != INITIAL_USER_NAMESPACE) {
        return Err("capabilities inside a user namespace are not enough".into());
    }
    if root
        .text("self/attr/current")
        .is_some_and(|label| is_confined(&label))
    {
        return Err(format!("a security policy may hide part of {path:?}").into());
    }

    let mount = rustix::fs::statx(root, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID);
    let hiding = mount.ok().zip(root.text("self/mountinfo"));
    let hiding = hiding.and_then(|(mount, table)| Hiding::of(mount.stx_mnt_id, &table));
    let sees_all = match hiding {
        Some(Hiding::Nothing) => true,
        Some(Hiding::Untraceable) => held.contains(CapabilitySet::SYS_PTRACE),
        Some(Hiding::Covered) | None => false,
    };
    // As a last check, read a file of init. A sandbox that the checks above missed would probably
    // hide it.
    if !sees_all || root.text("1/comm").is_none() {
        return Err(format!("{path:?} hides some processes from this user").into());
    }
    Ok(())
}

/// Whether an AppArmor, SELinux or Smack label puts limits on its holder.
fn is_confined(label: &[u8]) -> bool {
    let label = String::from_utf8_lossy(label);
    let label = label.trim_end_matches(['\0', '\n']);
    let is_unconfined = matches!(label, "" | "kernel" | "unconfined")
        || label.ends_with(" (unconfined)")
        || matches!(
            label.split(':').nth(2),
            Some("unconfined_t" | "unconfined_service_t" | "spc_t")
        );
    !is_unconfined
}

/// What a mount of procfs hides.
#[derive(Debug, PartialEq, Eq)]
enum Hiding {
    Nothing,
    /// `hidepid`: the processes that the caller may not trace.
    Untraceable,
    /// Something is mounted over a process's directory, or over a file in it.
    Covered,
}

impl Hiding {
    /// What the mount with this `id` hides, according to the text of `mountinfo`.
    fn of(id: u64, table: &[u8]) -> Option<Self> {
        let (id, table) = (id.to_string(), String::from_utf8_lossy(table));
        // Counting the fields of a line of `mountinfo` from 0, field 0 is the mount's ID, field 1
        // its parent's ID, and field 4 its mount point. The last field has the file system's
        // options.
        let field = |line, index| str::split(line, ' ').nth(index).unwrap_or_default();
        let own = table.lines().find(|line| field(line, 0) == id)?;

        let covers_process = |line: &str| {
            let inside = str::split(line, ' ')
                .nth(4)
                .and_then(|at| at.strip_prefix(field(own, 4)));
            inside.is_some_and(|at| at.trim_start_matches('/').starts_with(char::is_numeric))
        };
        let options = own.rsplit(' ').next()?;
        Some(
            if table
                .lines()
                .any(|line| field(line, 1) == id && covers_process(line))
            {
                Self::Covered
            } else if options
                .split(',')
                .any(|option| option.starts_with("hidepid="))
            {
                Self::Untraceable
            } else {
                Self::Nothing
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_that_hide_processes_are_told_from_those_that_do_not() {
        let table = b"20 1 0:5 / /proc rw - proc proc rw\n\
                      21 20 0:6 / /proc/sys/fs/binfmt_misc rw - binfmt_misc none rw\n\
                      30 1 0:7 / /a rw - proc proc rw,hidepid=invisible\n\
                      40 1 0:8 / /b rw - proc proc rw\n\
                      41 40 0:9 / /b/77 rw - tmpfs none rw\n";
        assert_eq!(Hiding::of(20, table), Some(Hiding::Nothing));
        assert_eq!(Hiding::of(30, table), Some(Hiding::Untraceable));
        assert_eq!(Hiding::of(40, table), Some(Hiding::Covered));
        assert_eq!(Hiding::of(50, table), None);
    }

    #[test]
    fn only_known_labels_count_as_unconfined() {
        for label in [
            "unconfined\n",
            "kernel\0",
            "unconfined_u:unconfined_r:unconfined_t:s0\0",
        ] {
            assert!(!is_confined(label.as_bytes()), "{label}");
        }
        for label in [
            "docker-default (enforce)\n",
            "unconfined_u:system_r:container_t:s0\0",
            "_",
        ] {
            assert!(is_confined(label.as_bytes()), "{label}");
        }
    }
}
