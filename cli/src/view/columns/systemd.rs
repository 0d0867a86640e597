//! What a task's cgroup says about its place in systemd: its unit, slice and login session.
//!
//! procps gets these from libsystemd, with the functions of `sd_pid_get_unit(3)`. They follow from
//! the cgroup's path, which has this form:
//!
//! ```text
//! /user.slice/user-1000.slice/user@1000.service/app.slice/editor.service/worker
//!  `-------- slices --------' `----- unit ----' `slices-' `-user unit--'
//! ```
//!
//! Only the name of a machine and the seat of a session need files in `/run/systemd`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use throng_analysis::cgroup::path_for_controller;
use throng_scan::{DataSource, Pid};

use crate::view::origin::Origin;

/// The hierarchies that systemd can keep its units in: cgroup v2, and its own in cgroup v1.
const CONTROLLERS: [&str; 2] = ["", "name=systemd"];
const UNIT_TYPES: &str = "service socket target device mount automount swap timer path slice scope";
const MAX_UNIT_NAME_BYTES: usize = 255;

/// Where systemd's tree of cgroups is, which the cgroup of PID 1 tells.
pub struct Tree {
    /// The entry of [`CONTROLLERS`] in which PID 1 is in `init.scope`, if it is in either.
    controller: Option<&'static str>,
    /// The text of PID 1's `cgroup` file.
    init: Vec<u8>,
}

impl Tree {
    pub fn of(origin: &Origin) -> Self {
        let init = match origin.snapshot_file() {
            Some(file) => (file.snapshot().iter())
                .find(|task| task.pid == Pid(1))
                .map(|task| task.cgroup.to_vec()),
            None => origin.file("1/cgroup"),
        };
        Self::new(init.unwrap_or_default())
    }

    fn new(init: Vec<u8>) -> Self {
        let controller = CONTROLLERS.into_iter().find(|controller| {
            path_for_controller(&init, controller)
                .is_some_and(|path| path.ends_with(b"/init.scope"))
        });
        Self { controller, init }
    }

    /// The place of the task that has this `cgroup` file. It is `None` if the file is empty, or
    /// names no hierarchy that systemd uses.
    ///
    /// libsystemd chooses the hierarchy by what is mounted at `/sys/fs/cgroup`, which says nothing
    /// about a snapshot or another procfs. So it is the one that holds `init.scope`, or else the
    /// first in which the task is not at the root.
    pub fn place<'a>(&self, file: &'a [u8]) -> Option<Place<'a>> {
        let path_in = |controller| Some((controller, path_for_controller(file, controller)?));
        let (controller, path) = match self.controller {
            Some(controller) => path_in(controller)?,
            None => (CONTROLLERS.into_iter().filter_map(path_in))
                .min_by_key(|&(_, path)| path == b"/")?,
        };
        // The kernel adds this for a zombie whose cgroup has been removed.
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let relative = path
            .strip_prefix(self.root(controller))
            .filter(|rest| matches!(rest, [] | [b'/', ..]));
        Some(Place(relative.unwrap_or(path)))
    }

    /// The cgroup at the top of the tree. It is empty except in a container that has no cgroup
    /// namespace. Before version 226, systemd kept itself in `system.slice` or `system`.
    fn root(&self, controller: &str) -> &[u8] {
        let path = path_for_controller(&self.init, controller).unwrap_or_default();
        let mut own = ["/init.scope", "/system.slice", "/system", "/"].into_iter();
        own.find_map(|name| path.strip_suffix(name.as_bytes()))
            .unwrap_or(path)
    }
}

/// A cgroup's path from the top of systemd's tree.
#[derive(Clone, Copy)]
pub struct Place<'a>(&'a [u8]);

impl<'a> Place<'a> {
    /// The names in the path, outermost first. systemd puts `_` before a name that could be taken
    /// for one of the kernel's files, such as `cpu.service`, and that is removed.
    fn names(self) -> impl Iterator<Item = &'a [u8]> {
        (self.0.split(|&byte| byte == b'/'))
            .filter(|name| !name.is_empty())
            .map(|name| name.strip_prefix(b"_").unwrap_or(name))
    }

    /// The system unit, as `sd_pid_get_unit`.
    pub fn unit(self) -> Option<&'a [u8]> {
        next_unit(&mut self.names())
    }

    /// The unit of a user's service manager, as `sd_pid_get_user_unit`.
    pub fn user_unit(self) -> Option<&'a [u8]> {
        let mut names = self.names();
        let unit = next_unit(&mut names)?;
        let manager = between(unit, "user@", ".service").and_then(uid);
        manager.or(session_of(unit))?;
        next_unit(&mut names)
    }

    /// The innermost slice above the system unit, as `sd_pid_get_slice`.
    pub fn slice(self) -> &'a [u8] {
        let slices = self.names().take_while(|name| is_slice(name));
        slices.last().unwrap_or(b"-.slice")
    }

    /// The ID of the login session, as `sd_pid_get_session`.
    pub fn session(self) -> Option<&'a [u8]> {
        session_of(self.unit()?)
    }

    /// The decimal UID of the user whose slice this is, as `sd_pid_get_owner_uid`.
    pub fn owner(self) -> Option<&'a [u8]> {
        uid(between(self.slice(), "user-", ".slice")?)
    }
}

/// Skips slices, and takes the next name if it is a unit's.
fn next_unit<'a>(names: &mut impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    names
        .find(|name| !is_slice(name))
        .filter(|name| is_unit(name) && !name.ends_with(b".slice"))
}

/// Whether the name is `NAME.TYPE` or `NAME@INSTANCE.TYPE`, by the rules of `systemd.unit(5)`.
fn is_unit(name: &[u8]) -> bool {
    let Some(dot) = name.iter().rposition(|&byte| byte == b'.') else {
        return false;
    };
    let (stem, unit_type) = (&name[..dot], &name[dot + 1..]);
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b":-_.\\@".contains(byte);
    let at = stem.iter().position(|&byte| byte == b'@');
    name.len() <= MAX_UNIT_NAME_BYTES
        && UNIT_TYPES.split(' ').any(|own| own.as_bytes() == unit_type)
        && !stem.is_empty()
        && stem.iter().all(is_allowed)
        && at.is_none_or(|at| at > 0 && at + 1 < stem.len())
}

fn is_slice(name: &[u8]) -> bool {
    name.ends_with(b".slice") && !name.contains(&b'@') && is_unit(name)
}

fn session_of(unit: &[u8]) -> Option<&[u8]> {
    between(unit, "session-", ".scope").filter(|id| id.iter().all(u8::is_ascii_alphanumeric))
}

/// The part of `name` between `prefix` and `suffix`, if it has both and that part is not empty.
fn between<'a>(name: &'a [u8], prefix: &str, suffix: &str) -> Option<&'a [u8]> {
    let middle = name.strip_prefix(prefix.as_bytes())?;
    (middle.strip_suffix(suffix.as_bytes())).filter(|middle| !middle.is_empty())
}

/// `digits`, if systemd takes them as a UID. It refuses leading zeros, and -1 in 16 or 32 bits.
fn uid(digits: &[u8]) -> Option<&[u8]> {
    let is_plain = matches!(digits, [b'0'] | [b'1'..=b'9', ..]);
    let uid: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    (is_plain && uid != u32::MAX && uid != u32::from(u16::MAX)).then_some(digits)
}

/// The name of the virtual machine or container that runs in `unit`, as `sd_pid_get_machine_name`.
/// For another host's tasks, it is known only if the unit has the name that `systemd-machined` or
/// `machinectl start` gives it.
pub fn machine(unit: &[u8], origin: &Origin) -> Option<Vec<u8>> {
    if origin.is_local() {
        let link = format!("/run/systemd/machines/unit:{}", str::from_utf8(unit).ok()?);
        return Some(fs::read_link(link).ok()?.as_os_str().as_bytes().to_vec());
    }
    between(unit, "machine-", ".scope")
        .map(unescape)
        .or_else(|| Some(between(unit, "systemd-nspawn@", ".service")?.to_vec()))
}

/// The seat of a login session on this host, as `sd_session_get_seat`.
pub fn seat(session: &[u8], origin: &Origin) -> Option<Vec<u8>> {
    let session = str::from_utf8(session).ok().filter(|_| origin.is_local())?;
    let file = fs::read(Path::new("/run/systemd/sessions").join(session)).ok()?;
    let mut lines = file.split(|&byte| byte == b'\n');
    lines.find_map(|line| Some(line.strip_prefix(b"SEAT=")?.to_vec()))
}

/// Decodes each `\xNN` in a part of a unit's name.
fn unescape(mut rest: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    while let [first, others @ ..] = rest {
        let digits = rest.strip_prefix(b"\\x").and_then(|after| after.get(..2));
        let byte =
            digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        text.push(byte.unwrap_or(*first));
        rest = if byte.is_some() { &rest[4..] } else { others };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(init: &str, file: &str) -> Option<String> {
        let unit = Tree::new(init.into()).place(file.as_bytes())?.unit()?;
        Some(String::from_utf8_lossy(unit).into())
    }

    #[test]
    fn the_hierarchy_that_holds_init_scope_is_used() {
        let both = "1:name=systemd:/one.service\n0::/two.service\n";
        for (init, expected) in [
            ("1:name=systemd:/init.scope\n0::/\n", "one.service"),
            ("1:name=systemd:/\n0::/init.scope\n", "two.service"),
            (
                "1:name=systemd:/init.scope\n0::/init.scope\n",
                "two.service",
            ),
        ] {
            assert_eq!(unit(init, both).as_deref(), Some(expected), "{init}");
        }
    }

    #[test]
    fn without_pid_1_the_hierarchy_in_which_the_task_has_a_cgroup_is_used() {
        for file in [
            "0::/a.service\n",
            "1:name=systemd:/a.service\n",
            "1:name=systemd:/a.service\n0::/\n",
            "1:name=systemd:/\n0::/a.service\n",
        ] {
            assert_eq!(unit("", file).as_deref(), Some("a.service"), "{file}");
        }
        assert_eq!(unit("", "2:cpu:/a.service\n"), None);
    }
}
