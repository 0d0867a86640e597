//! The kernel under a mock host, which records wake-ups and signals and runs no threads.

mod attachments;
mod fixture;
mod guide;
mod lifecycle;
mod locking;
mod memory;
mod proc;
mod signals;
mod stress;
mod waits;

#[global_allocator]
static HEAP: throng_testkit::CountingAllocator = throng_testkit::CountingAllocator;
