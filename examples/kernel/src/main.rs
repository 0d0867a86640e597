//! A small x86-64 kernel on `throng-kernel`, which runs static Linux programs under QEMU.
//!
//! `glue` is all that connects it to throng. The other modules are the least that a kernel needs besides.
//!
//! - **A thread has no kernel stack.** Each CPU runs `scheduler::run` on its own stack. A system call that
//!   would block returns, and is made again when the thread is woken. That is also how throng's calls block.
//! - **The kernel is not preempted**, but it runs with interrupts enabled. A handler charges CPU time and
//!   sets a flag. It takes no lock and allocates nothing.
//! - **User memory is reached through the direct map**, so the kernel itself never has a page fault.
//!
//! All locks are spin locks. Their order is:
//!
//! 1. a running thread's `Private`;
//! 2. a process's `job` or `alarm`, or an open file's position;
//! 3. an address space, and then a process's `descriptors`;
//! 4. throng's own;
//! 5. those that `Host` takes: `inherited`, `credentials`, or a process's and then a thread's signals;
//! 6. those of a pipe, a terminal, the tree or a page cache;
//! 7. the wait table, and then the run queue;
//! 8. the heap's, and the page allocator's.

#![no_std]
#![no_main]

extern crate alloc;

mod arch;
mod credentials;
mod errno;
mod exec;
mod fs;
mod futex;
mod glue;
mod memory;
mod process;
mod scheduler;
mod signal;
mod syscall;
mod time;
mod user;
mod wait;

/// Starts `/init` from the initial RAM disk. The other CPUs are already idle in the scheduler.
fn start_init(initrd: &'static [u8]) -> errno::Result<()> {
    fs::tree::unpack(initrd);
    let task = glue::spawn_init()?;
    process::Current::with(&task, |init| {
        init.open_console()?;
        init.exec(b"/init", alloc::vec![b"/init".into()], &[])
    })?;
    scheduler::enqueue(task);
    Ok(())
}
