//! The C library: an allocator of IDs such as PIDs, and zones, which are caches of objects of one
//! size. `include/throng.h` declares it. Rust programs use `throng-id` and `throng-heap` instead.
//!
//! ```c
//! throng_zone *points = throng_zone_create("point", sizeof(struct point), _Alignof(struct point));
//! struct point *point = throng_zone_alloc(points);
//! throng_zone_free(points, point);
//! throng_zone_destroy(points);
//! ```
//!
//! The header is generated from this crate, so the comments on its public items are written for C
//! programmers. The Rust code behind these functions is not expected to panic. If it did, the
//! process would abort instead of unwinding into C.

#![cfg(target_os = "linux")]
// A `# Safety` heading would be copied into the C header, so each comment states its conditions in
// plain sentences.
#![allow(clippy::missing_safety_doc)]

mod handle;
mod ids;
mod zone;

pub use ids::*;
pub use zone::*;
