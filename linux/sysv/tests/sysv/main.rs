//! Compares the heap store, the shared store and `throng-kernel`'s system call layer with the running
//! kernel, and tests the shared store among real processes.

mod backends;
mod cases;
mod direct;
mod files;
mod layer;
mod libc_calls;
mod linux;
mod processes;
mod random;
mod raw_calls;
mod script;
