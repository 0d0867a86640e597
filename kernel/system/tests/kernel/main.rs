//! The parts together, under a host that runs nothing.

mod attachments;
mod guide;
mod lives;
mod locking;
mod memory;
mod proc;
mod signals;
mod stage;
mod stress;
mod waits;

#[global_allocator]
static HEAP: throng_testkit::CountingAllocator = throng_testkit::CountingAllocator;
