//! Finding a VMA in an address space's maple tree, as `mtree_load` does, but without a lock.
//!
//! The tree can change meanwhile, so the caller must check the result against the VMA itself.
//! `bpf_find_vma` would be shorter, but it locks a task's `mm` without holding a reference to it.

use super::Unsupported;
use super::asm::{Helper, Label, Op, R1, R2, R3, R9, Test, Width};
use super::btf::TypeId;
use super::code::{Code, SHARED_ARRAY};
use super::kernel::Kernel;

/// The size and alignment of a node. A node is a parent pointer, then its pivots, then one more
/// slot than it has pivots. A pivot is the highest address that the slot with the same index
/// covers.
const NODE_BYTES: i32 = 256;
/// The bits of a pointer to a node that hold its `enum maple_type`.
const NODE_KIND_BITS: i32 = 0xf << 3;
/// `maple_leaf_64`, in those bits.
const LEAF: i32 = 1 << 3;
const LEAF_PIVOTS: i32 = 15;
/// The pivots of a `maple_arange_64`, the type of every node above the leaves.
const INTERNAL_PIVOTS: i32 = 9;
/// The search copies a node's pivots to the start of the shared array.
const PIVOTS: i32 = 0;
/// How much of the shared array the search uses.
pub(super) const RESERVED_BYTES: i32 = PIVOTS + 8 * LEAF_PIVOTS;
/// The most levels above a leaf that are searched. It is enough for at least several hundred VMAs.
const MAX_INTERNAL_LEVELS: usize = 3;

/// The types `mm_struct` and `vm_area_struct`.
pub(super) fn types(kernel: &Kernel) -> Result<(TypeId, TypeId), Unsupported> {
    let mm = kernel
        .btf
        .target(kernel.btf.route(kernel.task, "mm")?.type_id);
    mm.zip(kernel.vma)
        .ok_or_else(|| "the kernel's BTF has no `vm_area_struct`".into())
}

/// Emits the search. It replaces the tree's root in `R9` with the VMA that contains an address.
/// That address is in the shared array, at the offset `address`. If the tree is too deep, the code
/// jumps to `give_up`.
pub(super) fn find(code: &mut Code<'_>, address: i32, give_up: Label) {
    let leaf = code.label();
    for _ in 0..MAX_INTERNAL_LEVELS {
        jump_if_leaf(code, Test::Equal, leaf);
        descend(code, INTERNAL_PIVOTS, address);
    }
    jump_if_leaf(code, Test::NotEqual, give_up);
    code.bind(leaf);
    descend(code, LEAF_PIVOTS, address);
}

/// Jumps if the node in `R9` is a leaf (`Test::Equal`), or if it is not (`Test::NotEqual`).
fn jump_if_leaf(code: &mut Code<'_>, test: Test, to: Label) {
    code.set(R1, R9);
    code.op(Op::And, R1, NODE_KIND_BITS);
    code.jump_if(R1, test, LEAF, to);
}

/// Replaces the node in `R9` with its first slot whose pivot is not below the address. It counts
/// the lower pivots without branching, because branches are what the verifier spends its time on.
fn descend(code: &mut Code<'_>, pivots: i32, address: i32) {
    // Subtracting one turns an unused pivot, which is 0, into the highest value. Halving frees the
    // top bit, which then holds the sign of a difference.
    let load_comparable = |code: &mut Code<'_>, to, offset| {
        code.load(Width::U64, to, SHARED_ARRAY, offset);
        code.op(Op::Sub, to, 1);
        code.op(Op::ShiftRight, to, 1);
    };
    code.op(Op::And, R9, -NODE_BYTES);
    code.set_sum(R3, R9, 8);
    code.set_sum(R1, SHARED_ARRAY, PIVOTS);
    code.set(R2, 8 * pivots);
    code.call(Helper::ProbeReadKernel);
    load_comparable(code, R2, address);
    // `R3` is the slot's index among the node's words. Slot 0 follows the parent and the pivots.
    code.set(R3, 1 + pivots);
    for index in 0..pivots {
        load_comparable(code, R1, PIVOTS + 8 * index);
        code.op(Op::Sub, R1, R2);
        code.op(Op::ShiftRight, R1, 63);
        code.op(Op::Add, R3, R1);
    }
    code.op(Op::ShiftLeft, R3, 3);
    code.op(Op::Add, R9, R3);
    code.read_at(Width::U64, R9, R9, 0);
}
