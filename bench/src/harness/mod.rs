//! What every benchmark shares: taking samples, summarizing them and printing the results.

pub mod binary;
pub mod by_size;
pub mod callers;
pub mod crowd;
pub mod host;
pub mod json;
pub mod listing;
pub mod options;
pub mod procps;
pub mod program;
pub mod progress;
pub mod report;
pub mod rounds;
pub mod stats;
pub mod table;
pub mod user;
