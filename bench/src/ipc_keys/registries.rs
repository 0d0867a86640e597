//! The four subjects that map keys to semaphore sets: `throng-ipc` in private memory and in shared
//! memory, the kernel, and a linear scan.

use std::io;
use std::sync::Mutex;

use anyhow::{Context, Result};
use throng_ipc::flags::IPC_CREAT;
use throng_ipc::{Caller, Id, Key, Kind, Limits};

const FLAGS: i32 = IPC_CREAT | 0o600;

/// The calls that are timed.
pub trait Keys {
    /// `semget(key, 1, IPC_CREAT | 0600)`.
    fn get(&mut self, key: i32) -> Result<i32>;
    fn remove(&mut self, id: i32) -> Result<()>;

    /// Removes the sets that would otherwise remain for the next sample.
    fn clear(&mut self, _ids: &[i32]) -> Result<()> {
        Ok(())
    }
}

/// A subject: one implementation of a table from keys to semaphore sets.
pub trait Registry: 'static {
    /// Runs `work` on a table that has no keys.
    fn with<T>(work: impl FnOnce(&mut dyn Keys) -> Result<T>) -> Result<T>;
}

/// The default limits, but with the most semaphore sets that throng allows.
fn high_limits() -> Limits {
    let mut limits = Limits::default();
    limits.semmni = Limits::MAX.semmni;
    limits
}

/// `throng-ipc` with its objects in this process's private memory.
pub struct Heap(throng_ipc::Namespace<spin::Mutex<()>>);

/// The task that makes every call on [`Heap`].
struct Task;

impl Caller for Task {
    fn pid(&self) -> u32 {
        2
    }

    fn uid(&self) -> u32 {
        1000
    }

    fn gid(&self) -> u32 {
        1000
    }

    fn now(&self) -> i64 {
        1
    }

    fn wake(&self, _: u64) {}
}

impl Registry for Heap {
    fn with<T>(work: impl FnOnce(&mut dyn Keys) -> Result<T>) -> Result<T> {
        let mut heap = Self(throng_ipc::Namespace::new([
            fastrand::u64(..),
            fastrand::u64(..),
        ]));
        heap.0.call(&Task).set_limits(high_limits())?;
        work(&mut heap)
    }
}

impl Keys for Heap {
    fn get(&mut self, key: i32) -> Result<i32> {
        Ok(self.0.call(&Task).semget(Key(key), 1, FLAGS)?.0)
    }

    fn remove(&mut self, id: i32) -> Result<()> {
        Ok(self.0.call(&Task).remove(Kind::Set, Id(id))?)
    }
}

/// `throng-ipc` with its objects in a shared mapping of a file on tmpfs, as under `throng run`.
pub struct Shared;

impl Registry for Shared {
    fn with<T>(work: impl FnOnce(&mut dyn Keys) -> Result<T>) -> Result<T> {
        let directory =
            tempfile::tempdir_in("/dev/shm").context("cannot make a directory in /dev/shm")?;
        let namespace = throng_sysv::Namespace::open(directory.path())?;
        let mut member = namespace.join()?;
        member.ipc().set_limits(high_limits())?;
        work(&mut member)
    }
}

impl Keys for throng_sysv::Member<'_> {
    fn get(&mut self, key: i32) -> Result<i32> {
        Ok(self.ipc().semget(Key(key), 1, FLAGS)?.0)
    }

    fn remove(&mut self, id: i32) -> Result<()> {
        Ok(self.ipc().remove(Kind::Set, Id(id))?)
    }
}

/// The running Linux kernel. The caller must be in a private IPC namespace.
pub struct Kernel;

impl Registry for Kernel {
    fn with<T>(work: impl FnOnce(&mut dyn Keys) -> Result<T>) -> Result<T> {
        work(&mut Self)
    }
}

fn checked(result: i32) -> Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error().into())
    } else {
        Ok(result)
    }
}

impl Keys for Kernel {
    fn get(&mut self, key: i32) -> Result<i32> {
        // SAFETY: it takes no pointer.
        checked(unsafe { libc::semget(key, 1, FLAGS) })
    }

    fn remove(&mut self, id: i32) -> Result<()> {
        // SAFETY: this command takes no argument.
        checked(unsafe { libc::semctl(id, 0, libc::IPC_RMID) }).map(drop)
    }

    fn clear(&mut self, ids: &[i32]) -> Result<()> {
        ids.iter().try_for_each(|&id| self.remove(id))
    }
}

/// A model of Linux before Knispel's hash table: a locked array of pointers to sets, each of which is
/// dereferenced to read its key. It checks no permissions and keeps no statistics, which works in its
/// favor.
#[derive(Default)]
pub struct Scan(Mutex<Vec<Option<Box<Set>>>>);

struct Set {
    key: i32,
    /// Pads a set to 256 bytes, the size of an object's header in `throng-ipc`.
    _rest: [u64; 31],
}

impl Registry for Scan {
    fn with<T>(work: impl FnOnce(&mut dyn Keys) -> Result<T>) -> Result<T> {
        work(&mut Self::default())
    }
}

impl Keys for Scan {
    fn get(&mut self, key: i32) -> Result<i32> {
        let (mut sets, mut vacant) = (self.0.lock().expect("nothing panics"), None);
        for (index, set) in sets.iter().enumerate() {
            match set {
                Some(set) if set.key == key => return Ok(index as i32),
                Some(_) => {}
                None => vacant = vacant.or(Some(index)),
            }
        }
        let index = vacant.unwrap_or_else(|| {
            sets.push(None);
            sets.len() - 1
        });
        sets[index] = Some(Box::new(Set { key, _rest: [0; _] }));
        Ok(index as i32)
    }

    fn remove(&mut self, id: i32) -> Result<()> {
        self.0.lock().expect("nothing panics")[id as usize]
            .take()
            .map(drop)
            .context("no such set")
    }
}
