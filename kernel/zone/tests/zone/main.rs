//! Zones and the heap, on a machine whose CPUs and pages are make-believe.

mod behaviour;
mod debug;
mod heap;
mod machine;
mod model;
mod typed;
