//! `throng run`, `ipcs` and `ipcrm`, with the running kernel as the oracle.

mod inspection;
mod launching;
mod programs;
mod released;
mod scenarios;
mod test_dir;
