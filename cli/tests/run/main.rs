//! `throng run`, `ipcs` and `ipcrm`, checked against the running kernel's System V IPC.

mod binding;
mod exec;
mod inspection;
mod launching;
mod lifetime;
mod limits;
mod proc_files;
mod programs;
mod released;
mod scenarios;
mod test_dir;
