//! A task's cgroups, container and pod. Each function takes the contents of `/proc/PID/cgroup`, as
//! [`Task::cgroup`](throng_scan::Task::cgroup) has them: lines of `ID:CONTROLLERS:PATH`.

mod figures;
mod reader;

use memchr::memmem;

// A `Reader` finds the `Figures` of those cgroups, for the `throng` executable. They are not part of
// the stable API.
#[doc(hidden)]
pub use figures::{Cpu, Figures, Frozen, Memory, Pressure, Pressures, Stall};
#[doc(hidden)]
pub use reader::Reader;
pub(crate) use reader::ancestry;

const CONTAINER_ID_DIGITS: usize = 64;
const POD_UID_BYTES: usize = 36;

fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    file.split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty())
}

/// The task's cgroup in each hierarchy.
pub fn paths(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines(file).filter_map(|line| line.splitn(3, |&byte| byte == b':').nth(2))
}

/// The task's cgroup in the version 1 hierarchy that has `controller`. If `controller` is empty,
/// its cgroup in the version 2 hierarchy.
pub fn path_for_controller<'a>(file: &'a [u8], controller: &str) -> Option<&'a [u8]> {
    lines(file).find_map(|line| {
        let mut parts = line.splitn(3, |&byte| byte == b':').skip(1);
        let mut controllers = parts.next()?.split(|&byte| byte == b',');
        let is_wanted = controllers.any(|name| name == controller.as_bytes());
        parts.next().filter(|_| is_wanted)
    })
}

/// The one path that best identifies the task's service or container. It is the first that is not
/// `/`, trying the version 2 hierarchy, then `pids`, then `name=systemd`, then the others. If all
/// are `/`, so is the result.
pub fn main_path(file: &[u8]) -> Option<&[u8]> {
    let usual =
        ["", "pids", "name=systemd"].map(|controller| path_for_controller(file, controller));
    let mut all = usual.into_iter().flatten().chain(paths(file));
    all.find(|&path| path != b"/").or(paths(file).next())
}

/// Each path's directory names, innermost first.
fn names(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    paths(file).flat_map(|path| path.rsplit(|&byte| byte == b'/'))
}

/// The name of the innermost LXC container.
pub fn lxc(file: &[u8]) -> Option<&[u8]> {
    let prefixes: [&[u8]; 3] = [b"lxc.payload.", b"lxc.payload/", b"lxc/"];
    prefixes.into_iter().find_map(|prefix| {
        let rest = lines(file)
            .find_map(|line| Some(&line[memmem::rfind(line, prefix)? + prefix.len()..]))?;
        rest.split(|&byte| byte == b'/').next()
    })
}

/// The innermost container's ID. Runtimes name its cgroup `ID`, `RUNTIME-ID.scope`, or
/// `SLICE:RUNTIME:ID`. The cgroup of `conmon`, the supervisor of Podman and CRI-O, has the ID too,
/// but is outside the container.
pub fn container(file: &[u8]) -> Option<&[u8]> {
    names(file)
        .filter(|name| memmem::find(name, b"conmon").is_none())
        .find_map(|name| {
            let name = name.strip_suffix(b".scope").unwrap_or(name);
            let id = name.rsplit(|byte| b"-:".contains(byte)).next()?;
            (id.len() == CONTAINER_ID_DIGITS && id.iter().all(u8::is_ascii_hexdigit)).then_some(id)
        })
}

/// The UID of the Kubernetes pod, from a cgroup named `podUID` or `kubepods-podUID.slice`. In the
/// second form the UID's dashes are underscores. A static pod's UID is 32 hexadecimal digits
/// without dashes.
pub fn pod(file: &[u8]) -> Option<String> {
    let uid = names(file).find_map(|name| {
        let at = if name.starts_with(b"pod") {
            0
        } else {
            memmem::rfind(name, b"-pod")? + 1
        };
        let uid = name[at + "pod".len()..]
            .split(|&byte| byte == b'.')
            .next()?;
        let is_uid = matches!(uid.len(), 32 | POD_UID_BYTES)
            && uid
                .iter()
                .all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(byte));
        is_uid.then_some(uid)
    });
    uid.map(|uid| String::from_utf8_lossy(uid).replace('_', "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conmon_is_not_in_its_container_and_the_innermost_container_counts() {
        let (outer, inner) = ("a".repeat(64), "b".repeat(64));
        let conmon = format!("0::/machine.slice/libpod-conmon-{outer}.scope\n");
        assert_eq!(container(conmon.as_bytes()), None);
        let nested = format!("0::/docker/{outer}/system.slice/x.slice:cri-containerd:{inner}\n");
        assert_eq!(container(nested.as_bytes()), Some(inner.as_bytes()));
    }
}
