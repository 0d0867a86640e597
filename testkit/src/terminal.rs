//! Runs programs on terminals: as their output, or as their controlling terminal.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::{Namespace, testproc};

/// Opens a pseudo-terminal of this size, and returns its master and slave ends.
pub(crate) fn open_pair(columns: u16, rows: u16) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let terminal = ioctl_tiocgptpeer(&master, flags)?;
    set_size(&terminal, columns, rows)?;
    Ok((master, terminal))
}

pub(crate) fn set_size(terminal: impl AsFd, columns: u16, rows: u16) -> io::Result<()> {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(terminal, size)?)
}

/// Runs `command` with its standard output on a raw terminal of this size.
pub fn output_on_terminal(mut command: Command, columns: u16, rows: u16) -> io::Result<Output> {
    let (master, terminal) = open_pair(columns, rows)?;
    let mut modes = tcgetattr(&terminal)?;
    modes.make_raw();
    tcsetattr(&terminal, OptionalActions::Now, &modes)?;

    let child = command.stdout(terminal).stderr(Stdio::piped()).spawn()?;
    // `command` holds a copy of the slave end, which would keep the read below from ending.
    drop(command);
    let mut stdout = Vec::new();
    // Once the slave end is closed, a read of the master fails with EIO instead of returning 0.
    match File::from(master).read_to_end(&mut stdout) {
        Err(error) if error.raw_os_error() != Some(libc::EIO) => return Err(error),
        _ => {}
    }
    Ok(Output {
        stdout,
        ..child.wait_with_output()?
    })
}

/// A shell that leads a session on a terminal. The session also has two sleeping jobs: one owned by the
/// shell's user, and one by another user.
pub struct Shell {
    process: Child,
    /// The files that take each command's standard output and standard error.
    outputs: [PathBuf; 2],
}

impl Shell {
    /// Starts a shell whose uid and gid are `id`. It lives until dropped.
    pub fn start(namespace: &Namespace, id: u32) -> io::Result<Shell> {
        let outputs = ["shell.out", "shell.err"].map(|name| namespace.scratch().join(name));
        for path in &outputs {
            File::create(path)?.set_permissions(Permissions::from_mode(0o666))?;
        }
        let mut command = namespace.testproc("shell");
        let mut process = command.arg(id.to_string()).stdin(Stdio::piped()).spawn()?;
        testproc::read_number(&mut process)?;
        Ok(Shell { process, outputs })
    }

    /// Runs the program, arguments and added environment of `command` in the foreground, with
    /// output to files. The program is found through `PATH`, so `argv[0]` is its bare name.
    pub fn output(&mut self, command: &Command) -> io::Result<Output> {
        let program = Path::new(command.get_program());
        let directory = program.parent().unwrap_or(program).as_os_str();
        let variables = command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));

        let mut line = Vec::new();
        for (name, value) in variables.chain([(OsStr::new("PATH"), directory)]) {
            line.extend([name.as_bytes(), b"=", &quoted(value)].concat());
        }
        line.extend(
            program
                .file_name()
                .into_iter()
                .chain(command.get_args())
                .flat_map(quoted),
        );
        let [stdout, stderr] = &self.outputs;
        writeln!(
            line,
            "</dev/null >{} 2>{}; echo $?",
            stdout.display(),
            stderr.display()
        )?;
        self.process
            .stdin
            .as_mut()
            .expect("piped by `start`")
            .write_all(&line)?;

        let code = testproc::read_number(&mut self.process)?;
        Ok(Output {
            status: ExitStatus::from_raw((code as i32) << 8),
            stdout: fs::read(stdout)?,
            stderr: fs::read(stderr)?,
        })
    }
}

/// Quotes one word for the shell, and appends a space.
fn quoted(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<&[u8]> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&b"'\\''"[..])[..], b"' "].concat()
}
