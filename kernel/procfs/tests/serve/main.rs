//! Serving `/proc`: listings, look-ups and formats.

mod formats;
mod listings;
mod model;
mod names;
