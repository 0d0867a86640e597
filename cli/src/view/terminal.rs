//! Terminals by name and by number.

use std::collections::BTreeMap;

use rustix::fs::FileType;
use throng_scan::Device;

/// Whose devices the tasks' terminals are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Devices<'a> {
    /// The viewer's own. A terminal has a name only if `/dev` has it under that name.
    Local,
    /// Those of another host or container, of which `/dev` here says nothing.
    Foreign,
    /// Those that a snapshot has names for.
    Saved(&'a BTreeMap<Device, String>),
}

const CONSOLES: u32 = 4;
/// Minor numbers of that driver from here on are serial ports.
const FIRST_SERIAL: u32 = 64;
const FIRST_PSEUDO: u32 = 136;
const LAST_PSEUDO: u32 = 143;

/// What is at a path: `Some(None)` if it is no character device.
fn device_at(path: &[u8]) -> Option<Option<Device>> {
    let stat = rustix::fs::stat(path).ok()?;
    let device = Device::new(
        rustix::fs::major(stat.st_rdev),
        rustix::fs::minor(stat.st_rdev),
    );
    Some((FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice).then_some(device))
}

impl Devices<'_> {
    /// The terminal's path within `/dev`.
    pub fn name(self, device: Device) -> Option<String> {
        if let Self::Saved(names) = self {
            return names.get(&device).cloned();
        }
        let name = match (device.major(), device.minor()) {
            (0, _) => return None,
            (CONSOLES, minor @ ..FIRST_SERIAL) => format!("tty{minor}"),
            (CONSOLES, minor) => format!("ttyS{}", minor - FIRST_SERIAL),
            (major @ FIRST_PSEUDO..=LAST_PSEUDO, minor) => {
                format!("pts/{}", (major - FIRST_PSEUDO) * 256 + minor)
            }
            (major, minor) => {
                let facts =
                    std::fs::read_to_string(format!("/sys/dev/char/{major}:{minor}/uevent"));
                facts
                    .ok()?
                    .lines()
                    .find_map(|line| line.strip_prefix("DEVNAME="))?
                    .to_owned()
            }
        };
        let is_there = || device_at(format!("/dev/{name}").as_bytes()) == Some(Some(device));
        (self == Self::Foreign || is_there()).then_some(name)
    }

    /// The terminal that a user means by `/dev/pts/1`, `pts/1`, `1` or `S0`; `-` or `?` is none.
    pub fn find(self, name: &[u8]) -> Option<Device> {
        if name == b"-" || name == b"?" {
            return Some(Device(0));
        }
        if let Self::Saved(names) = self {
            let is_meant = |own: &str| {
                ["/dev/pts/", "/dev/", "/dev/tty", ""].iter().any(|place| {
                    [place.as_bytes(), name].concat() == format!("/dev/{own}").as_bytes()
                })
            };
            if let Some((&device, _)) = names.iter().find(|entry| is_meant(entry.1)) {
                return Some(device);
            }
        }
        if self != Self::Local {
            let name = name.strip_prefix(b"/dev/").unwrap_or(name);
            let number = str::from_utf8(name.strip_prefix(b"pts/").unwrap_or(name));
            if let Some(minor) = number.ok().and_then(|number| number.parse().ok()) {
                return Some(Device::new(FIRST_PSEUDO, minor));
            }
        }
        if name.starts_with(b"/") {
            return device_at(name)?;
        }
        let places = ["/dev/pts/", "/dev/", "/dev/tty", "/dev/pty"];
        match places
            .iter()
            .find_map(|place| device_at(&[place.as_bytes(), name].concat()))
        {
            Some(found) => found,
            // The shell has taken an unquoted `?` for a file's name.
            None => (name.len() == 1 && device_at(name).is_some()).then_some(Device(0)),
        }
    }
}
