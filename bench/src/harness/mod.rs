//! What every benchmark shares: taking samples, summing them up and printing them.

pub mod crowd;
pub mod field;
pub mod host;
pub mod json;
pub mod listing;
pub mod options;
pub mod procps;
pub mod product;
pub mod program;
pub mod progress;
pub mod report;
pub mod rounds;
pub mod stats;
pub mod table;
pub mod user;
