//! Who is alive. A seat's token is an open file description's lock on one byte of a file.
//!
//! The kernel keeps a file's locks in a list, so they are spread over several.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::directory::Directory;
use crate::mapping::Mapping;

pub const FILES: u32 = 32;

pub fn file_name(seat: u32) -> String {
    format!("token-{}", seat % FILES)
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

/// A token, held for a moment.
pub struct Token(Option<File>, u32);

impl Token {
    /// `None` if someone has it.
    pub fn take(directory: &Directory, seat: u32) -> io::Result<Option<Self>> {
        let file = directory.open(&file_name(seat))?;
        match control(&file, seat, libc::F_OFD_SETLK, libc::F_WRLCK) {
            Ok(_) => Ok(Some(Self(Some(file), seat))),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn is_free(directory: &Directory, seat: u32) -> io::Result<bool> {
        Ok(control(
            &directory.open(&file_name(seat))?,
            seat,
            libc::F_OFD_GETLK,
            libc::F_WRLCK,
        )? == libc::F_UNLCK)
    }

    /// Holds it through a mapping instead, which lasts until it is dropped, or until `exec` or death.
    pub fn keep(mut self) -> io::Result<Mapping> {
        let mapping = Mapping::new(self.0.as_ref().expect("it is held"), 1)?;
        mapping.keep_from_children()?;
        self.0 = None;
        Ok(mapping)
    }
}

impl Drop for Token {
    /// Closing is not enough, if another thread has forked meanwhile.
    fn drop(&mut self) {
        if let Some(file) = &self.0 {
            let _ = control(file, self.1, libc::F_OFD_SETLK, libc::F_UNLCK);
        }
    }
}

/// Returns the type of lock that the kernel wrote back.
fn control(file: &File, seat: u32, command: i32, kind: i32) -> io::Result<i32> {
    // Every other byte, so that no two locks are neighbours.
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 2 * i64::from(seat),
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: these commands take a `flock`, which outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}
