//! Both stores against the running kernel, and the shared store among real processes.

mod cases;
mod differential;
mod files;
mod linux;
mod processes;
mod rules;
mod script;
