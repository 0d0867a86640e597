//! The names that some items had in the first release.

/// The former name of [`TaskInfo`](crate::TaskInfo).
#[deprecated(note = "renamed to `TaskInfo`")]
pub type Profile<'a> = crate::TaskInfo<'a>;

/// The former name of [`NamespaceIds`](crate::NamespaceIds).
#[deprecated(note = "renamed to `NamespaceIds`")]
pub type Numbers = crate::NamespaceIds;

/// The former name of [`RangeSink`](crate::RangeSink).
#[deprecated(note = "renamed to `RangeSink`")]
pub type Window<'b> = crate::RangeSink<'b>;

// These two are re-exports, not type aliases. `Facts` is a trait, which an alias cannot name.
// `Place` is an enum, and `use Place::*` does not work through an alias. The compiler does not warn
// about a deprecated re-export.
#[deprecated(note = "renamed to `Directory`")]
#[doc(no_inline)]
pub use crate::Directory as Place;
#[deprecated(note = "renamed to `SystemInfo`")]
#[doc(no_inline)]
pub use crate::SystemInfo as Facts;
