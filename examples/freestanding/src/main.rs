//! A kernel on `throng-kernel`, with no libc and no `std`. Linux stands in for its hardware.
//!
//! ```text
//! cd examples/freestanding && cargo run --release
//! ```
//!
//! | File | Is |
//! |---|---|
//! | `board.rs` | The hardware: a start, a console, a clock and pages |
//! | `heap.rs` | Zones as the global allocator |
//! | `machine.rs` | The `Host` |
//! | `scheduler.rs` | A run queue. A thread is a future, where a real one has a stack |
//! | `programs.rs` | What the threads do. They assert their results |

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
