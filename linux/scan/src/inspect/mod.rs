//! Facts about single tasks of the live host that are not fields of a scan: open files, the holders
//! of locks, and CPU affinity. Each is `None` or empty if the task has gone, or if the caller may not
//! know it.

mod file_locks;
mod open_files;
mod semaphores;
mod user_memory;

use throng_procfs::Tid;

pub use file_locks::{FileLock, file_locks, posix_write_locks};
pub use open_files::{DescriptorInfo, descriptor_info, descriptor_target, descriptors};
pub use semaphores::semaphore_holder;
pub use user_memory::UserMemory;

/// The CPUs that a thread may run on, in ascending order.
pub fn allowed_cpus(tid: Tid) -> Option<Vec<u32>> {
    let thread = rustix::process::Pid::from_raw(tid.0.try_into().ok()?)?;
    let set = rustix::thread::sched_getaffinity(Some(thread)).ok()?;
    let allowed = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu));
    let allowed = allowed.take(set.count() as usize);
    Some(allowed.map(|cpu| cpu as u32).collect())
}
