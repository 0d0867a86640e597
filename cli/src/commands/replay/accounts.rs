//! Making the C library resolve UIDs and GIDs to the names in the snapshot. Generated files are
//! bind-mounted over those in `/etc`, in the sandbox's mount namespace only.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::process::{getegid, geteuid};
use throng_archive::Metadata;

use crate::view::accounts::{AccountKind, Accounts};

/// The directory of nscd's socket. An empty tmpfs is mounted over it, since glibc would ask the
/// host's name service cache daemon before it reads any file.
const NSCD_DIRECTORY: &str = "/var/run/nscd";

/// Mounts generated files over `/etc/passwd`, `/etc/group` and `/etc/nsswitch.conf`.
///
/// They are written to a tmpfs that is briefly mounted on `staging`, which can be any directory.
/// The bind mounts keep the files alive after it is unmounted from there.
pub fn mount_over_etc(metadata: &Metadata, staging: &Path) -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let home = std::env::var_os("HOME").unwrap_or("/".into());
    let passwd = account_file(&metadata.users, AccountKind::User, user, |id| {
        match id == user {
            true => [
                format!("{group}::").as_bytes(),
                &sanitize(home.as_encoded_bytes()),
                b":/bin/sh",
            ]
            .concat(),
            false => format!("{id}::/:/bin/sh").into(),
        }
    });
    let groups = account_file(&metadata.groups, AccountKind::Group, group, |_| Vec::new());
    let nsswitch = fs::read_to_string("/etc/nsswitch.conf").map(|text| {
        let others = text.lines().filter(|line| {
            !["passwd", "group"]
                .iter()
                .any(|database| line.trim_start().starts_with(database))
        });
        others
            .chain(["passwd: files", "group: files", ""])
            .collect::<Vec<_>>()
            .join("\n")
            .into_bytes()
    });

    let tmpfs = |directory: &Path| mount("throng", directory, "tmpfs", MountFlags::empty(), None);
    tmpfs(staging)?;
    let files = [("passwd", passwd), ("group", groups)]
        .into_iter()
        .chain(nsswitch.map(|text| ("nsswitch.conf", text)));
    let mounted = files.into_iter().try_for_each(|(name, text)| {
        let (file, target) = (staging.join(name), Path::new("/etc").join(name));
        fs::write(&file, text)?;
        fs::set_permissions(&file, Permissions::from_mode(0o444))?;
        mount_bind(&file, &target).map_err(|errno| {
            io::Error::other(format!(
                "cannot cover {}: {}",
                target.display(),
                io::Error::from(errno)
            ))
        })
    });
    unmount(staging, UnmountFlags::DETACH)?;
    match tmpfs(Path::new(NSCD_DIRECTORY)).map_err(io::Error::from) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => mounted,
    }
}

/// Replaces colons and control characters with `?`, so that a name cannot end its field or its
/// line.
fn sanitize(name: &[u8]) -> Vec<u8> {
    name.iter()
        .map(|&byte| {
            if byte == b':' || byte.is_ascii_control() {
                b'?'
            } else {
                byte
            }
        })
        .collect()
}

/// The text of `passwd` or `group`. `rest` gives the fields of a line that follow the ID.
///
/// Shells expect to find their own user, so `own_id`, the user or group that runs `replay`, gets a
/// line too, unless the snapshot already uses that ID or name.
fn account_file(
    names: &BTreeMap<u32, Vec<u8>>,
    kind: AccountKind,
    own_id: u32,
    rest: impl Fn(u32) -> Vec<u8>,
) -> Vec<u8> {
    let own_name = Accounts::local(kind)
        .name_of(own_id)
        .filter(|name| !names.contains_key(&own_id) && names.values().all(|other| other != name));
    let all = names
        .iter()
        .chain(own_name.iter().map(|name| (&own_id, name)));
    all.flat_map(|(&id, name)| {
        [
            sanitize(name),
            format!(":x:{id}:").into(),
            rest(id),
            b"\n".into(),
        ]
        .concat()
    })
    .collect()
}
