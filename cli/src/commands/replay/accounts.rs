//! Giving the C library the snapshot's users and groups, in this mount namespace alone.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::process::{getegid, geteuid};
use throng_archive::Metadata;

use crate::view::accounts::{AccountKind, Accounts};

/// Its daemon would answer before any file is read.
const CACHE: &str = "/var/run/nscd";

/// `bench` is any directory that can be covered for a moment.
pub fn cover(metadata: &Metadata, bench: &Path) -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let home = std::env::var_os("HOME").unwrap_or("/".into());
    let passwd = table(&metadata.users, AccountKind::User, user, |id| {
        match id == user {
            true => [
                format!("{group}::").as_bytes(),
                &plain(home.as_encoded_bytes()),
                b":/bin/sh",
            ]
            .concat(),
            false => format!("{id}::/:/bin/sh").into(),
        }
    });
    let groups = table(&metadata.groups, AccountKind::Group, group, |_| Vec::new());
    let sources = fs::read_to_string("/etc/nsswitch.conf").map(|text| {
        let others = text.lines().filter(|line| {
            !["passwd", "group"]
                .iter()
                .any(|list| line.trim_start().starts_with(list))
        });
        others
            .chain(["passwd: files", "group: files", ""])
            .collect::<Vec<_>>()
            .join("\n")
            .into_bytes()
    });

    let tmpfs = |directory: &Path| mount("throng", directory, "tmpfs", MountFlags::empty(), None);
    tmpfs(bench)?;
    let files = [("passwd", passwd), ("group", groups)]
        .into_iter()
        .chain(sources.map(|text| ("nsswitch.conf", text)));
    let covered = files.into_iter().try_for_each(|(name, text)| {
        let (file, place) = (bench.join(name), Path::new("/etc").join(name));
        fs::write(&file, text)?;
        fs::set_permissions(&file, Permissions::from_mode(0o444))?;
        mount_bind(&file, &place).map_err(|errno| {
            io::Error::other(format!(
                "cannot cover {}: {}",
                place.display(),
                io::Error::from(errno)
            ))
        })
    });
    unmount(bench, UnmountFlags::DETACH)?;
    match tmpfs(Path::new(CACHE)).map_err(io::Error::from) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => covered,
    }
}

/// So that a name cannot end its field or its line.
fn plain(name: &[u8]) -> Vec<u8> {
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

/// A line for each name, and one for the caller unless the snapshot has that number or name. Shells want it.
fn table(
    names: &BTreeMap<u32, Vec<u8>>,
    kind: AccountKind,
    own: u32,
    rest: impl Fn(u32) -> Vec<u8>,
) -> Vec<u8> {
    let own_name = Accounts::local(kind)
        .name_of(own)
        .filter(|name| !names.contains_key(&own) && names.values().all(|other| other != name));
    let all = names.iter().chain(own_name.iter().map(|name| (&own, name)));
    all.flat_map(|(&id, name)| {
        [
            plain(name),
            format!(":x:{id}:").into(),
            rest(id),
            b"\n".into(),
        ]
        .concat()
    })
    .collect()
}
