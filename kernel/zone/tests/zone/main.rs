//! Zones and the heap, on a mock host.

mod behaviour;
mod debug;
mod heap;
mod host;
mod model;
mod typed;
