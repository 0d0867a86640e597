//! Both stores against the running kernel, and the shared store among real processes.

mod calls;
mod cases;
mod files;
mod linux;
mod processes;
mod random;
mod rules;
mod script;
mod worlds;
