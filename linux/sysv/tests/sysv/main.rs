//! Compares the heap store and the shared store with the running kernel, and tests the shared store
//! among real processes.

mod backends;
mod cases;
mod direct;
mod files;
mod libc_calls;
mod linux;
mod processes;
mod random;
mod script;
