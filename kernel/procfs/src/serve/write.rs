//! Writing to the files of `sys/kernel`, and to extras.

use super::node::{MachineFile, NodeType, Setting};
use crate::{Error, Kind, Node, Optional, Procfs, SystemInfo, Tasks};

/// `__NEW_UTS_LEN`.
const MAX_HOST_NAME_BYTES: usize = 64;

/// What has been written to a file of `sys/kernel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NewSetting<'a> {
    /// `hostname`.
    HostName(&'a [u8]),
    /// `pid_max`.
    PidMax(u32),
    /// `threads-max`.
    ThreadsMax(u64),
    /// `ns_last_pid`.
    LastPid(u32),
    /// `sem`, with any values that were not written as they were.
    Sets([u64; 4]),
    /// `msgmax`.
    Msgmax(u64),
    /// `msgmnb`.
    Msgmnb(u64),
    /// `msgmni`.
    Msgmni(u64),
    /// `shmmax`.
    Shmmax(u64),
    /// `shmall`.
    Shmall(u64),
    /// `shmmni`.
    Shmmni(u64),
}

/// Replaces the first of `values` with the numbers in `text`. As in Linux's `proc_dointvec`, they may be
/// octal or hexadecimal, there may be fewer, and what follows the last that is needed is ignored.
fn parse(text: &[u8], values: &mut [u64]) -> Result<(), Error> {
    let mut words = text
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
        .peekable();
    words.peek().ok_or(Error::Invalid)?;
    values.iter_mut().zip(words).try_for_each(|(value, word)| {
        let (digits, radix) = match word {
            [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
            [b'0', ..] => (word, 8),
            _ => (word, 10),
        };
        let digits = str::from_utf8(digits)
            .ok()
            .filter(|it| !it.starts_with('+'));
        *value = digits
            .and_then(|it| u64::from_str_radix(it, radix).ok())
            .ok_or(Error::Invalid)?;
        Ok(())
    })
}

impl Setting {
    /// Its file's mode, where settings can be written. `ns_last_pid` takes a capability instead.
    pub(super) fn mode(self) -> u16 {
        match self {
            Self::System | Self::Release => 0o444,
            Self::LastPid => 0o666,
            _ => 0o644,
        }
    }
}

impl<V: Tasks + SystemInfo> Procfs<V> {
    /// Takes all that one `write` at offset 0 has for a file. For an extra, the host's VFS must have checked
    /// the mode. For a file of `sys/kernel` it must not, since the view decides: root of a user namespace may
    /// write some.
    ///
    /// # Errors
    /// [`Error::Denied`] for a file that cannot be written, [`Error::Invalid`], [`Error::IsADirectory`],
    /// [`Error::Gone`], or the error from [`SystemInfo::set`] or [`SystemInfo::write_extra`].
    pub fn write(&self, node: Node, text: &[u8]) -> Result<(), Error> {
        match node.node_type {
            _ if node.kind() == Kind::Directory => Err(Error::IsADirectory),
            _ if !self.task_exists(node) => Err(Error::Gone),
            NodeType::Extra(extra) => self.view.write_extra(extra.id, node.task(), text),
            NodeType::OfMachine(MachineFile::Setting(setting))
                if self.view.optional().contains(Optional::SETTINGS) =>
            {
                self.write_setting(setting, text)
            }
            _ => Err(Error::Denied),
        }
    }

    fn write_setting(&self, setting: Setting, text: &[u8]) -> Result<(), Error> {
        let mut settings = self.view.machine().settings;
        let one = || {
            let mut value = [0];
            parse(text, &mut value).map(|()| value[0])
        };
        let narrow = || u32::try_from(one()?).map_err(|_| Error::Invalid);
        self.view.set(match setting {
            Setting::System | Setting::Release => return Err(Error::Denied),
            _ if text.is_empty() => return Ok(()),
            Setting::HostName => {
                let line = text
                    .split(|byte| b"\n\0".contains(byte))
                    .next()
                    .unwrap_or(text);
                NewSetting::HostName(&line[..line.len().min(MAX_HOST_NAME_BYTES)])
            }
            Setting::PidMax => NewSetting::PidMax(narrow()?),
            Setting::LastPid => NewSetting::LastPid(narrow()?),
            Setting::ThreadsMax => NewSetting::ThreadsMax(one()?),
            Setting::Sets => {
                parse(text, &mut settings.sets).map(|()| NewSetting::Sets(settings.sets))?
            }
            Setting::Queues(index) => [NewSetting::Msgmax, NewSetting::Msgmnb, NewSetting::Msgmni]
                [usize::from(index)](one()?),
            Setting::Segments(index) => {
                [NewSetting::Shmmax, NewSetting::Shmall, NewSetting::Shmmni][usize::from(index)](
                    one()?,
                )
            }
        })
    }
}
