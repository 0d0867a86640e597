//! The names of capabilities, for the column `pcaps`.

/// The names in `capabilities(7)`, without `CAP_`, in the order of their bits.
const NAMES: &str = "chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap \
    linux_immutable net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module \
    sys_rawio sys_chroot sys_ptrace sys_pacct sys_admin sys_boot sys_nice sys_resource sys_time \
    sys_tty_config mknod lease audit_write audit_control setfcap mac_override mac_admin syslog \
    wake_alarm block_suspend audit_read perfmon bpf checkpoint_restore";

/// The set of all [`NAMES`].
const FULL: u64 = (1 << 41) - 1;

/// procps leaves out the names from the first that would take its list to this length, not counting
/// that name's comma.
pub const MAX_SHOWN_BYTES: usize = 239;

/// Appends `full` for the set of every capability. For another set, it appends the names with
/// commas between them, and `+` in place of those that would reach `max_bytes`.
pub fn push_names(set: u64, max_bytes: usize, out: &mut Vec<u8>) {
    if set == FULL {
        return out.extend_from_slice(b"full");
    }
    let start = out.len();
    for (bit, name) in NAMES.split(' ').enumerate() {
        if set & (1 << bit) == 0 {
            continue;
        }
        if out.len() - start + name.len() >= max_bytes {
            return out.push(b'+');
        }
        out.extend((out.len() > start).then_some(b','));
        out.extend_from_slice(name.as_bytes());
    }
}
