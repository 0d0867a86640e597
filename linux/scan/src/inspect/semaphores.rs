//! Who holds a System V semaphore.

use throng_procfs::Pid;

/// How many semaphores of a set are looked at.
const MAX_SEMAPHORES: usize = 64;

/// The process that took the semaphore which `waiter` waits for, in the set `id`. The kernel records
/// only who last changed a semaphore. If that left it at 0 and others wait, it was taken.
///
/// It is `None` if `waiter` is in another IPC namespace, or if no `semop` on the set has succeeded.
pub fn semaphore_holder(waiter: Pid, id: i32) -> Option<Pid> {
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
    if namespace(&waiter.to_string())? != namespace("self")? {
        return None;
    }
    // SAFETY: the struct is plain numbers, and `IPC_STAT` writes no more than one.
    let set = unsafe {
        let mut set: libc::semid_ds = std::mem::zeroed();
        (libc::semctl(id, 0, libc::IPC_STAT, &raw mut set) == 0).then_some(set)?
    };
    if set.sem_otime == 0 {
        return None;
    }
    // SAFETY: the three commands that are passed take no argument, and change nothing.
    let get = |number, command| unsafe { libc::semctl(id, number, command) };
    let taken = (0..(set.sem_nsems as usize).min(MAX_SEMAPHORES) as i32)
        .find(|&number| get(number, libc::GETNCNT) > 0 && get(number, libc::GETVAL) == 0)?;
    let pid = u32::try_from(get(taken, libc::GETPID)).ok();
    pid.filter(|&pid| pid != 0).map(Pid)
}
