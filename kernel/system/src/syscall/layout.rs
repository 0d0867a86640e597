//! Building and reading C structures.

use core::mem::offset_of;

use linux_raw_sys::general::rusage;

use crate::Usage;
use crate::procfs::Ticks;

/// A structure of at most `N` bytes that is being built. Each member is aligned to its size, and padding
/// is zeros.
pub struct Struct<const N: usize = 120> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Struct<N> {
    pub fn new() -> Self {
        Self {
            bytes: [0; N],
            len: 0,
        }
    }

    fn push<const SIZE: usize>(mut self, members: impl IntoIterator<Item = [u8; SIZE]>) -> Self {
        self.len = self.len.next_multiple_of(SIZE);
        for member in members {
            self.bytes[self.len..][..SIZE].copy_from_slice(&member);
            self.len += SIZE;
        }
        self
    }

    pub fn shorts(self, members: &[u16]) -> Self {
        self.push(members.iter().map(|it| it.to_le_bytes()))
    }

    pub fn ints(self, members: &[u32]) -> Self {
        self.push(members.iter().map(|it| it.to_le_bytes()))
    }

    pub fn longs(self, members: &[u64]) -> Self {
        self.push(members.iter().map(|it| it.to_le_bytes()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The 32-bit member at an offset.
pub fn int_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(
        *bytes[offset..]
            .first_chunk()
            .expect("it is within the structure"),
    )
}

/// The 64-bit member at an offset.
pub fn long_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(
        *bytes[offset..]
            .first_chunk()
            .expect("it is within the structure"),
    )
}

pub fn encode_usage(usage: Usage) -> [u8; size_of::<rusage>()] {
    let mut bytes = [0; size_of::<rusage>()];
    let microseconds = |Ticks(ticks)| ticks % Ticks::PER_SECOND * (1_000_000 / Ticks::PER_SECOND);
    for (offset, member) in [
        (
            offset_of!(rusage, ru_utime.tv_sec),
            usage.user.0 / Ticks::PER_SECOND,
        ),
        (
            offset_of!(rusage, ru_utime.tv_usec),
            microseconds(usage.user),
        ),
        (
            offset_of!(rusage, ru_stime.tv_sec),
            usage.system.0 / Ticks::PER_SECOND,
        ),
        (
            offset_of!(rusage, ru_stime.tv_usec),
            microseconds(usage.system),
        ),
        (offset_of!(rusage, ru_maxrss), usage.max_resident_kib),
        (offset_of!(rusage, ru_minflt), usage.minor_faults),
        (offset_of!(rusage, ru_majflt), usage.major_faults),
        (offset_of!(rusage, ru_inblock), usage.blocks_read),
        (offset_of!(rusage, ru_oublock), usage.blocks_written),
        (offset_of!(rusage, ru_nvcsw), usage.voluntary_switches),
        (offset_of!(rusage, ru_nivcsw), usage.involuntary_switches),
    ] {
        bytes[offset..][..8].copy_from_slice(&member.to_le_bytes());
    }
    bytes
}
