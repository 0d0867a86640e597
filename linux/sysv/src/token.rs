//! Who is alive. A seat's token is an open file description's lock on two bytes of a file.
//!
//! The first byte gives the right to the seat. Only a living member holds the second too, so one who is
//! clearing up after a death does not make the dead seem alive. The kernel keeps a file's locks in a list,
//! so they are spread over several.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::io::{Errno, Result};

use crate::directory::{Descriptor, Directory, Name};
use crate::mapping::Mapping;

pub const FILES: u32 = 32;

const CLAIM: i64 = 0;
const LIFE: i64 = 1;

pub fn file_of(seat: u32) -> Name {
    Name::Tokens(seat % FILES)
}

/// Keeps other threads from forking until it is dropped. A child would inherit the descriptor of a token
/// not yet kept, and so keep its member seeming alive.
pub fn hold_off_forks() -> MutexGuard<'static, ()> {
    static FORKS: Mutex<()> = Mutex::new(());
    static HANDLERS: Once = Once::new();
    thread_local!(static FORKING: Cell<Option<MutexGuard<'static, ()>>> = const { Cell::new(None) });
    fn hold() -> MutexGuard<'static, ()> {
        FORKS.lock().unwrap_or_else(PoisonError::into_inner)
    }
    extern "C" fn before() {
        let _ = FORKING.try_with(|forking| forking.set(Some(hold())));
    }
    extern "C" fn after() {
        let _ = FORKING.try_with(Cell::take);
    }
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are plain functions.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    });
    hold()
}

/// The right to a seat, held for a moment.
pub struct Token(Option<Descriptor>, u32);

impl Token {
    /// `None` if someone has it.
    pub fn take(directory: &Directory, seat: u32) -> Result<Option<Self>> {
        let file = directory.open(file_of(seat))?;
        match control(&file, (seat, CLAIM), libc::F_OFD_SETLK, libc::F_WRLCK) {
            Ok(_) => Ok(Some(Self(Some(file), seat))),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    pub fn is_kept(directory: &Directory, seat: u32) -> Result<bool> {
        control(
            &directory.open(file_of(seat))?,
            (seat, LIFE),
            libc::F_OFD_GETLK,
            libc::F_WRLCK,
        )
        .map(|kind| kind != libc::F_UNLCK)
    }

    /// Holds both bytes through a mapping, which lasts until it is dropped, or until `exec` or death.
    pub fn keep(mut self) -> Result<Mapping> {
        let file = self.0.as_ref().expect("it is held");
        let mapping = Mapping::new(file, 1)?;
        control(file, (self.1, LIFE), libc::F_OFD_SETLK, libc::F_WRLCK)?;
        self.0 = None;
        Ok(mapping)
    }
}

impl Drop for Token {
    /// Closing is not enough, if another thread has forked meanwhile.
    fn drop(&mut self) {
        if let Some(file) = &self.0 {
            let _ = control(file, (self.1, CLAIM), libc::F_OFD_SETLK, libc::F_UNLCK);
        }
    }
}

/// Returns the type of lock that the kernel wrote back. `errno` is left as it was.
fn control(file: &Descriptor, (seat, byte): (u32, i64), command: i32, kind: i32) -> Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 2 * i64::from(seat) + byte,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: these commands take a `flock`, which outlives the call. `errno` is this thread's.
    unsafe {
        let (errno, before) = (libc::__errno_location(), *libc::__errno_location());
        match libc::fcntl(file.as_fd().as_raw_fd(), command, &mut lock) {
            0 => Ok(lock.l_type.into()),
            _ => Err(Errno::from_raw_os_error(errno.replace(before))),
        }
    }
}
