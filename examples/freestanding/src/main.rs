//! A kernel on `throng-kernel`, with no libc and no `std`. Linux stands in for its hardware.
//!
//! ```text
//! cd examples/freestanding && cargo run --release
//! ```
//!
//! | File | Contents |
//! |---|---|
//! | `board.rs` | The hardware: the entry point, a console, a clock and pages |
//! | `heap.rs` | `throng-zone` as the global allocator |
//! | `machine.rs` | The implementation of `throng_kernel::Host` |
//! | `scheduler.rs` | A run queue. Each thread is a future, so there are no stacks to switch |
//! | `programs.rs` | The programs that the threads run, which check their own results |

#![no_std]
#![no_main]

extern crate alloc;

mod board;
mod heap;
mod machine;
mod programs;
mod scheduler;

use alloc::boxed::Box;

use throng_kernel::id::Bounds;
use throng_kernel::{Error, Kernel};

use crate::machine::Machine;
use crate::scheduler::Scheduler;

fn boot() -> Result<(), Error> {
    let kernel = Box::leak(Box::new(Kernel::new(Machine::new())?));
    kernel.set_pid_bounds(None, Bounds::MAX_PIDS)?;
    Scheduler::run(kernel, programs::init)
}
