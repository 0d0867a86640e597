//! What debug mode reports.

use core::fmt;

/// A misuse of a zone that [debug mode](crate::Options::debug) detected. It is unrelated to a page
/// fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault<'a> {
    /// The kind of misuse.
    pub kind: FaultKind,
    /// The zone's name.
    pub zone: &'a str,
    /// The size of the zone's objects.
    pub object_bytes: usize,
    /// The object's address, or for [`FaultKind::ForeignPointer`] the pointer that was freed.
    pub address: usize,
    /// For an overrun or a write after free, the offset of the first overwritten byte from the
    /// object's start, which is negative for a byte before the object. Otherwise 0.
    pub offset: isize,
}

/// The kinds of [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// An object was freed that is not in use.
    DoubleFree,
    /// A pointer was freed that is not the start of one of the zone's objects.
    ForeignPointer,
    /// Bytes just after or just before an object were written. Found when the object is freed.
    Overrun,
    /// A free object was written. Found when it is next allocated, by `reclaim`, or when the zone
    /// is dropped.
    WriteAfterFree,
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            zone,
            object_bytes,
            address,
            offset,
        } = self;
        write!(f, "zone {zone} ({object_bytes} bytes): ")?;
        match kind {
            FaultKind::DoubleFree => write!(f, "double free of {address:#x}"),
            FaultKind::ForeignPointer => {
                write!(f, "free of {address:#x}, which is not one of its objects")
            }
            FaultKind::Overrun => write!(f, "overrun of {address:#x}, at offset {offset}"),
            FaultKind::WriteAfterFree => write!(
                f,
                "write to {address:#x} after its free, at offset {offset}"
            ),
        }
    }
}
