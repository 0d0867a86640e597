//! `throng top`.
//!
//! ```text
//! Sampler --Frame--> Settings --Listing--> batch | json | screen
//!    ^                  |
//!    +-----Request------+
//! ```
//!
//! A [`Frame`](sample::Frame) is one scan, with the CPU usage since the one before.
//! [`Settings`](settings::Settings) are the user's choices, from options and keys. They say what the next
//! frame must contain, and arrange a frame's records as rows of tasks or of [`groups`].

mod batch;
mod cells;
mod groups;
mod json;
mod options;
mod sample;
mod screen;
mod settings;
mod system;

use std::process::ExitCode;

use throng_scan::Scope;

use crate::view::locale::Locale;
use crate::view::{Failure, arguments, columns, malloc, output, version};
pub use options::Options;
use sample::{Refresh, Sampler};

pub fn run(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    let locale = Locale::from_environment();
    let options: Options = arguments::parse(words, 1);
    if options.version {
        return version::print();
    }
    if options.list_fields {
        let lines = columns::top::ALL
            .iter()
            .map(|column| format!("{}\n", column.header));
        return output::print(&lines.collect::<String>());
    }
    let origin = options.origin.open()?;
    let settings = options.settings(&origin)?;
    let request = settings.request(Refresh::Never);
    let scope = if request.threads == Refresh::Always {
        Scope::Threads
    } else {
        Scope::Processes
    };
    origin.require(request.fields, scope)?;
    let sampler = Sampler::new(&origin, &settings.pids, options.delay(), locale);
    if options.is_batch() {
        batch::run(&options, settings, sampler)?;
    } else {
        screen::run(&options, settings, sampler)?;
    }
    Ok(ExitCode::SUCCESS)
}
