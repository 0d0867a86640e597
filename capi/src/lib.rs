//! throng's IDs and zones for C, as `include/throng.h` declares them. Rust programs use `throng-id` and `throng-heap`.
//!
//! ```c
//! throng_zone *points = throng_zone_create("point", sizeof(struct point), _Alignof(struct point));
//! struct point *point = throng_zone_alloc(points);
//! throng_zone_free(points, point);
//! throng_zone_destroy(points);
//! ```
//!
//! The header is generated from this crate, so the comments on its items are written for C. Nothing beneath these
//! calls panics, and Rust would abort before it let a panic leave one.

#![cfg(target_os = "linux")]
// Each comment says what its pointers must be, in words that read well in the header.
#![allow(clippy::missing_safety_doc)]

mod handle;
mod ids;
mod zone;

pub use ids::*;
pub use zone::*;
