//! `throng run`, `ipcs` and `ipcrm`, checked against the running kernel's System V IPC.

mod inspection;
mod launching;
mod programs;
mod released;
mod scenarios;
mod test_dir;
