//! Serving `/proc`: listings, look-ups and formats.

mod formats;
mod listings;
mod lookups;
mod model;
