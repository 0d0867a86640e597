//! Loading kernel structures into the CPU's cache before a loop needs them.
//!
//! The programs spend most of their time on cache misses, each of which must finish before the
//! pointer to the next structure is known. So each iteration also touches the structures of the
//! iterations that follow: the task of one, and what the task of a nearer one points to. Those
//! misses are independent, and the CPU overlaps them. BPF has no prefetch instruction, so these are
//! loads whose results are not used, and a stale or null pointer does no harm.

use super::asm::{R1, R2, Reg, Width};
use super::btf::Route;
use super::code::Code;

pub(super) const CACHE_LINE_BYTES: i32 = 64;

/// Emits a load from each cache line that `routes` reach after following `depth` pointers from the
/// typed pointer `base`. It clobbers `R1` and `R2`.
pub(super) fn touch<'r>(
    code: &mut Code<'_>,
    base: Reg,
    routes: impl IntoIterator<Item = &'r Route>,
    depth: usize,
) {
    let mut loads: Vec<_> = (routes.into_iter())
        .filter_map(|route| {
            let (offset, width) = match route.hops.get(depth) {
                Some(&pointer) => (pointer, Width::U64),
                None => (route.offset, Width::of(route.bytes).unwrap_or(Width::U8)),
            };
            Some((route.hops.get(..depth)?, offset, width))
        })
        .collect();
    loads.sort_by_key(|&(hops, offset, _)| (hops, offset));
    loads.dedup_by_key(|&mut (hops, offset, _)| (hops, offset / CACHE_LINE_BYTES));
    for loads in loads.chunk_by(|a, b| a.0 == b.0) {
        let mut pointer = base;
        for &hop in loads[0].0 {
            code.load(Width::U64, R2, pointer, hop);
            pointer = R2;
        }
        for &(_, offset, width) in loads {
            code.load(width, R1, pointer, offset);
        }
    }
}
