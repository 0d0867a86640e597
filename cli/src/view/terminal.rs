//! Converting between a terminal's name and its device number.

use std::collections::BTreeMap;

use rustix::fs::FileType;
use throng_scan::Device;

/// Where the names of the tasks' terminals come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Devices<'a> {
    /// The tasks are this host's. A terminal has a name only if `/dev` has the device under that
    /// name.
    Local,
    /// The tasks come from `--proc DIR` and may be another host's or container's, so names are not
    /// checked against `/dev`.
    Foreign,
    /// The tasks are from a snapshot file, which holds these names.
    Saved(&'a BTreeMap<Device, String>),
}

/// The major number of virtual consoles and serial ports.
const TTY_MAJOR: u32 = 4;
/// Under `TTY_MAJOR`, this minor number and higher ones are serial ports.
const FIRST_SERIAL_MINOR: u32 = 64;
/// The range of major numbers of `/dev/pts/*`.
const FIRST_PTS_MAJOR: u32 = 136;
const LAST_PTS_MAJOR: u32 = 143;

/// The character device at `path`. It returns `None` if the path does not exist, and `Some(None)`
/// if it is another kind of file.
fn device_at(path: &[u8]) -> Option<Option<Device>> {
    let stat = rustix::fs::stat(path).ok()?;
    let device = Device::new(
        rustix::fs::major(stat.st_rdev),
        rustix::fs::minor(stat.st_rdev),
    );
    Some((FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice).then_some(device))
}

/// The name of a console, a serial port or a pseudoterminal, which is the same on every host.
pub fn standard_name(device: Device) -> Option<String> {
    Some(match (device.major(), device.minor()) {
        (TTY_MAJOR, minor @ ..FIRST_SERIAL_MINOR) => format!("tty{minor}"),
        (TTY_MAJOR, minor) => format!("ttyS{}", minor - FIRST_SERIAL_MINOR),
        (major @ FIRST_PTS_MAJOR..=LAST_PTS_MAJOR, minor) => {
            format!("pts/{}", (major - FIRST_PTS_MAJOR) * 256 + minor)
        }
        _ => return None,
    })
}

impl Devices<'_> {
    /// The terminal's path relative to `/dev`, such as `pts/1`.
    pub fn name(self, device: Device) -> Option<String> {
        if let Self::Saved(names) = self {
            return names.get(&device).cloned();
        }
        let from_sysfs = || {
            let (major, minor) = (device.major(), device.minor());
            let uevent = std::fs::read_to_string(format!("/sys/dev/char/{major}:{minor}/uevent"));
            (uevent.ok()?.lines()).find_map(|line| line.strip_prefix("DEVNAME=").map(String::from))
        };
        let name = match device.major() {
            0 => return None,
            _ => standard_name(device).or_else(from_sysfs)?,
        };
        let exists = || device_at(format!("/dev/{name}").as_bytes()) == Some(Some(device));
        (self == Self::Foreign || exists()).then_some(name)
    }

    /// Finds the terminal that an argument such as `/dev/pts/1`, `pts/1`, `1` or `S0` names. `-`
    /// and `?` mean no terminal, which is device 0.
    pub fn find(self, name: &[u8]) -> Option<Device> {
        if name == b"-" || name == b"?" {
            return Some(Device(0));
        }
        if let Self::Saved(names) = self {
            let matches = |saved: &str| {
                ["/dev/pts/", "/dev/", "/dev/tty", ""].iter().any(|prefix| {
                    [prefix.as_bytes(), name].concat() == format!("/dev/{saved}").as_bytes()
                })
            };
            if let Some((&device, _)) = names.iter().find(|entry| matches(entry.1)) {
                return Some(device);
            }
        }
        if self != Self::Local {
            let name = name.strip_prefix(b"/dev/").unwrap_or(name);
            let number = str::from_utf8(name.strip_prefix(b"pts/").unwrap_or(name));
            if let Some(minor) = number.ok().and_then(|number| number.parse().ok()) {
                return Some(Device::new(FIRST_PTS_MAJOR, minor));
            }
        }
        if name.starts_with(b"/") {
            return device_at(name)?;
        }
        let prefixes = ["/dev/pts/", "/dev/", "/dev/tty", "/dev/pty"];
        match prefixes
            .iter()
            .find_map(|prefix| device_at(&[prefix.as_bytes(), name].concat()))
        {
            Some(found) => found,
            // The shell expands an unquoted `?` to any file with a one-character name. As procps
            // does, take such a name to mean `?`.
            None => (name.len() == 1 && device_at(name).is_some()).then_some(Device(0)),
        }
    }
}
