//! All that connects this kernel to throng.

mod context;
mod describe;
pub mod heap;
mod host;
pub mod proc;
mod syscall;

use alloc::boxed::Box;

use spin::{Lazy, Once};
use throng_kernel::Kernel;
use throng_kernel::task::ProcessHandle;

use crate::arch::trap::UserState;
use crate::errno::Result;
use crate::process::{Process, Thread};

pub type Task = throng_kernel::Task<host::Machine>;

pub static KERNEL: Lazy<Kernel<host::Machine>> =
    Lazy::new(|| Kernel::new(host::Machine).expect("there is memory at boot"));

static INIT: Once<ProcessHandle> = Once::new();

/// Makes process 1, which has no program yet.
pub fn spawn_init() -> Result<Task> {
    let task = KERNEL.spawn(Thread::new(
        UserState::new(0, 0),
        Default::default(),
        [0; _],
        0,
    )?)?;
    task.set_process_data(Box::<Process>::default())?;
    Process::of(&task).signals.lock().threads = 1;
    INIT.call_once(|| task.process());
    Ok(task)
}
