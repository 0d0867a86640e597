//! The terminals on the serial ports: their line discipline, and their part in job control.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::*;
use spin::{Lazy, Mutex};
use throng_kernel::Pid;
use throng_kernel::procfs::Device;
use throng_kernel::task::{GroupHandle, ProcessHandle, SessionHandle};

use super::tree::{TTY, TTY_S0};
use crate::arch::serial;
use crate::errno::*;
use crate::glue::{KERNEL, Task};
use crate::process::Current;
use crate::wait::{self, Channel};

/// Input stays in the port while this much is unread, and a line is cut here.
const MAX_INPUT: usize = 4_096;

static TTYS: Lazy<[Tty; serial::COUNT]> = Lazy::new(|| core::array::from_fn(Tty::new));

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Termios {
    input: u32,
    output: u32,
    control: u32,
    local: u32,
    discipline: u8,
    characters: [u8; 19],
}

pub struct Tty {
    port: usize,
    state: Mutex<State>,
    /// Set while it is a controlling terminal.
    control: Mutex<Option<Control>>,
}

struct State {
    termios: Termios,
    window: [u16; 4],
    /// The line that is being typed.
    line: Vec<u8>,
    /// What can be read. `None` ends a read: it follows each line, and alone is the end of the file.
    input: VecDeque<Option<u8>>,
}

#[derive(Clone, Copy)]
struct Control {
    leader: ProcessHandle,
    session: SessionHandle,
    foreground: GroupHandle,
}

impl Tty {
    fn new(port: usize) -> Self {
        let termios = Termios {
            input: ICRNL,
            output: OPOST | ONLCR,
            control: B38400 | CS8 | CREAD,
            local: ISIG | ICANON | ECHO | ECHOE | ECHOK,
            discipline: 0,
            characters: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\0\0\0\0\0\0\0",
        };
        let (window, line, input) = Default::default();
        let state = Mutex::new(State {
            termios,
            window,
            line,
            input,
        });
        Self {
            port,
            state,
            control: Mutex::new(None),
        }
    }

    /// The terminal that a device file leads to, if it is one.
    pub fn open(device: Device, task: &Task) -> Result<Option<&'static Self>> {
        match device {
            TTY => Ok(Some(Self::controlling(task).ok_or(ENXIO)?.0)),
            _ => Ok(TTYS.iter().find(|it| it.device() == device)),
        }
    }

    /// A thread's controlling terminal, and the foreground process group there.
    pub fn controlling(task: &Task) -> Option<(&'static Self, GroupHandle)> {
        let (_, session) = KERNEL.group_and_session(task).ok()?;
        let control = |tty: &Self| tty.control.lock().filter(|it| it.session == session);
        TTYS.iter()
            .find_map(|tty| Some((tty, control(tty)?.foreground)))
    }

    pub fn device(&self) -> Device {
        Device(TTY_S0.0 + self.port as u32)
    }

    pub fn channel(&self) -> Channel {
        Channel::Object(core::ptr::from_ref(self).addr())
    }

    pub fn poll(&self) -> u32 {
        POLLOUT | (POLLIN * u32::from(!self.state.lock().input.is_empty()))
    }

    /// `VMIN` is taken to be 1, and `VTIME` 0.
    pub fn read(&self, reader: &Current<'_>, buffer: &mut [u8]) -> Result<usize> {
        let (group, _) = KERNEL.group_and_session(reader.task)?;
        if self.foreground(reader.task).is_ok_and(|it| it != group) {
            ensure(
                !reader.ignores_or_blocks(SIGTTIN) && !KERNEL.is_orphaned(reader.task)?,
                EIO,
            )?;
            KERNEL.signal_group(group, SIGTTIN as u8)?;
            return Err(BLOCKED);
        }
        let input = &mut self.state.lock().input;
        ensure(!input.is_empty(), EAGAIN)?;
        let bytes = core::iter::from_fn(|| input.pop_front_if(|it| it.is_some())?);
        let length = buffer
            .iter_mut()
            .zip(bytes)
            .map(|(slot, byte)| *slot = byte)
            .count();
        input.pop_front_if(|it| it.is_none());
        Ok(length)
    }

    pub fn write(&self, bytes: &[u8]) {
        self.output(&self.state.lock().termios, bytes);
    }

    fn output(&self, termios: &Termios, bytes: &[u8]) {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match line
                .strip_suffix(b"\n")
                .filter(|_| !termios.output & (OPOST | ONLCR) == 0)
            {
                Some(text) => [text, b"\r\n"]
                    .iter()
                    .for_each(|it| serial::send(self.port, it)),
                None => serial::send(self.port, line),
            }
        }
    }

    /// Takes a byte that has been typed. Returns any signal that it stands for.
    fn input(&self, mut byte: u8) -> Option<u32> {
        let State {
            termios,
            line,
            input,
            ..
        } = &mut *self.state.lock();
        let is = |index: u32| byte != 0 && byte == termios.characters[index as usize];
        let echo =
            |bytes: &[u8]| _ = (termios.local & ECHO != 0).then(|| self.output(termios, bytes));
        let signal = [(VINTR, SIGINT), (VQUIT, SIGQUIT), (VSUSP, SIGTSTP)]
            .into_iter()
            .find(|it| is(it.0));
        let (is_canonical, is_end) = (termios.local & ICANON != 0, is(VEOF));
        if let Some((_, signal)) = signal.filter(|_| termios.local & ISIG != 0) {
            echo(&[b'^', byte ^ 0x40]);
            (*line, *input) = Default::default();
            return Some(signal);
        } else if is_canonical && (is(VERASE) || is(VKILL)) {
            let kept = if is(VKILL) {
                0
            } else {
                line.len().saturating_sub(1)
            };
            line.drain(kept..).for_each(|_| echo(b"\x08 \x08"));
            return None;
        }
        if byte == b'\r' && termios.input & ICRNL != 0 {
            byte = b'\n';
        }
        if !(is_canonical && is_end) && (line.len() < MAX_INPUT || byte == b'\n') {
            echo(&[byte]);
            line.push(byte);
        }
        if !is_canonical || is_end || byte == b'\n' {
            input.extend(line.drain(..).map(Some).chain(is_canonical.then_some(None)));
        }
        None
    }

    fn foreground(&self, task: &Task) -> Result<GroupHandle> {
        let own = Self::controlling(task).filter(|(tty, _)| tty.port == self.port);
        Ok(own.ok_or(ENOTTY)?.1)
    }

    pub fn ioctl(&self, caller: &mut Current<'_>, request: u32, address: u64) -> Result {
        let task = caller.task;
        let State {
            termios, window, ..
        } = *self.state.lock();
        match request {
            TCGETS => return caller.put(address, termios),
            TIOCGWINSZ => return caller.put(address, window),
            TIOCGPGRP => {
                // The group may have gone.
                let pgid = KERNEL
                    .pgid_of(task, self.foreground(task)?)
                    .unwrap_or(Pid(0));
                return caller.put(address, pgid.0);
            }
            TCSETS | TCSETSW | TCSETSF => {
                let (termios, state) = (caller.get::<Termios>(address)?, &mut *self.state.lock());
                state.termios = termios;
                if termios.local & ICANON == 0 {
                    state.input.retain(Option::is_some);
                    state.input.extend(state.line.drain(..).map(Some));
                }
            }
            TIOCSWINSZ => self.state.lock().window = caller.get(address)?,
            // Output is never buffered, so `tcdrain` has nothing to wait for.
            TCSBRK => {}
            TIOCSPGRP => {
                self.foreground(task)?;
                let group = KERNEL.find_group(task, Pid(caller.get(address)?))?;
                self.control.lock().as_mut().ok_or(ENOTTY)?.foreground = group;
            }
            TIOCSCTTY => {
                let is_leader = KERNEL.getsid(task, Pid(0))? == task.getpid();
                ensure(is_leader && Self::controlling(task).is_none(), EPERM)?;
                let (foreground, session) = KERNEL.group_and_session(task)?;
                let control = &mut *self.control.lock();
                ensure(control.is_none(), EPERM)?;
                *control = Some(Control {
                    leader: task.process(),
                    session,
                    foreground,
                });
            }
            _ => return Err(ENOTTY),
        }
        Ok(0)
    }
}

/// Takes what has come in on the serial port.
pub fn receive() {
    let tty = &TTYS[0];
    while tty
        .state
        .try_lock()
        .is_some_and(|it| it.input.len() < MAX_INPUT)
        && let Some(byte) = serial::receive()
    {
        let (signal, control) = (tty.input(byte), *tty.control.lock());
        if let Some((signal, control)) = signal.zip(control) {
            _ = KERNEL.signal_group(control.foreground, signal as u8);
        }
        wait::wake_all(tty.channel());
    }
}

/// If a process that is exiting leads a session with a terminal, hangs that up.
pub fn hang_up(process: ProcessHandle) {
    for tty in TTYS.iter() {
        let control = tty.control.lock().take_if(|it| it.leader == process);
        control.inspect(|it| _ = KERNEL.signal_group(it.foreground, SIGHUP as u8));
    }
}
