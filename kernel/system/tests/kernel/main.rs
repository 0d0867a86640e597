//! The kernel under a mock host, which records wake-ups and signals and runs no threads.

mod attachments;
mod fixture;
mod full_host;
mod futures;
mod guide;
mod interleavings;
mod lifecycle;
mod lock_steps;
mod locking;
mod lookups;
mod memory;
mod namespaces;
mod optional_proc;
mod proc;
mod signals;
mod stress;
mod syscalls;
mod waits;

#[global_allocator]
static HEAP: throng_testkit::CountingAllocator = throng_testkit::CountingAllocator;
