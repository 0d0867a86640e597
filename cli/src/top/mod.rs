//! `throng top`.
//!
//! ```text
//! Sampler --Frame--> View --Listing--> batch | json | screen
//!    ^                 |
//!    +------Wants------+
//! ```
//!
//! A [`Frame`](sample::Frame) is one scan, with what has changed since the one before. A [`View`](view::View) is the user's
//! choices: it says what the next scan must hold, and arranges a frame's records as rows or [`groups`].

mod batch;
mod cells;
mod groups;
mod history;
mod json;
mod machine;
mod names;
mod options;
mod sample;
mod screen;
mod view;

use std::process::ExitCode;

use throng_scan::Scope;

use crate::{Failure, arguments, heap, locale, output};
pub use options::Options;
use sample::{Sampler, Upkeep};

pub fn run(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    heap::prepare();
    let charset = locale::adopt();
    let options: Options = arguments::parse(words, 1);
    if options.version {
        return crate::version();
    }
    if options.list_fields {
        return output::say(
            &view::SORT_FIELDS
                .iter()
                .map(|field| format!("{}\n", field.0))
                .collect::<String>(),
        );
    }
    let origin = options.origin.open()?;
    let view = options.view(&origin)?;
    let wants = view.wants(Upkeep::Never);
    origin.require(
        wants.fields,
        if wants.threads == Upkeep::Always {
            Scope::Threads
        } else {
            Scope::Processes
        },
    )?;
    let sampler = Sampler::new(&origin, &view.pids, options.delay(), charset);
    if options.is_batch() {
        batch::run(&options, view, sampler)?;
    } else {
        screen::run(&options, view, sampler)?;
    }
    Ok(ExitCode::SUCCESS)
}
