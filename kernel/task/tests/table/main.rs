//! The task table against a naive model, against Linux, and on its own.

#![allow(
    clippy::incompatible_msrv,
    reason = "only the library builds with the oldest Rust"
)]

mod behaviour;
mod host;
mod linux;
mod memory;
mod model;

#[global_allocator]
static HEAP: throng_testkit::CountingAllocator = throng_testkit::CountingAllocator;
