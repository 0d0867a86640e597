//! Finding a mapping in an address space's maple tree, without a lock.
//!
//! The result is only a guess, which the caller must check against the mapping itself.
//! `bpf_find_vma` would be shorter, but locks a task's memory without holding a reference to it.

use super::Refusal;
use super::asm::{Helper, Label, Op, R1, R2, R3, R9, Test, Width};
use super::btf::TypeId;
use super::code::{Code, WINDOW};
use super::kernel::Kernel;

/// A pointer to a node has the node's kind in its low bits. A node is a parent, then its pivots,
/// then one more slot than it has pivots.
const NODE_BYTES: i32 = 256;
const NODE_KIND_BITS: i32 = 0xf << 3;
const LEAF: i32 = 1 << 3;
const LEAF_PIVOTS: i32 = 15;
const BRANCH_PIVOTS: i32 = 9;
/// The search keeps a node's pivots at the start of the window, in this many bytes.
const PIVOTS: i32 = 0;
pub(super) const WINDOW_BYTES: i32 = PIVOTS + 8 * LEAF_PIVOTS;
/// Enough for hundreds of mappings at the least.
const MOST_BRANCHES: usize = 3;

/// The types of an address space and of a mapping.
pub(super) fn types(kernel: &Kernel) -> Result<(TypeId, TypeId), Refusal> {
    let memory = kernel.btf.target(kernel.btf.route(kernel.task, "mm")?.kind);
    memory
        .zip(kernel.mapping)
        .ok_or_else(|| "the kernel's BTF has no `vm_area_struct`".into())
}

/// Goes from the tree's root in `R9` to the mapping of the address at `address` in the window.
pub(super) fn find(code: &mut Code<'_>, address: i32, give_up: Label) {
    let leaf = code.label();
    for _ in 0..MOST_BRANCHES {
        jump_if_leaf(code, Test::Equal, leaf);
        descend(code, BRANCH_PIVOTS, address);
    }
    jump_if_leaf(code, Test::NotEqual, give_up);
    code.bind(leaf);
    descend(code, LEAF_PIVOTS, address);
}

fn jump_if_leaf(code: &mut Code<'_>, test: Test, to: Label) {
    code.set(R1, R9);
    code.op(Op::And, R1, NODE_KIND_BITS);
    code.jump_if(R1, test, LEAF, to);
}

/// Replaces the node in `R9` with its first slot whose pivot is not below the address. It counts
/// the pivots that are, with no branch, since branches are what the verifier spends its time on.
fn descend(code: &mut Code<'_>, pivots: i32, address: i32) {
    // Less one, an unused pivot of 0 is the highest. Halved, a difference has a sign.
    let load_comparable = |code: &mut Code<'_>, to, offset| {
        code.load(Width::U64, to, WINDOW, offset);
        code.op(Op::Sub, to, 1);
        code.op(Op::ShiftRight, to, 1);
    };
    code.op(Op::And, R9, -NODE_BYTES);
    code.set_address(R3, R9, 8);
    code.set_address(R1, WINDOW, PIVOTS);
    code.set(R2, 8 * pivots);
    code.call(Helper::ProbeReadKernel);
    load_comparable(code, R2, address);
    code.set(R3, 1 + pivots);
    for index in 0..pivots {
        load_comparable(code, R1, PIVOTS + 8 * index);
        code.op(Op::Sub, R1, R2);
        code.op(Op::ShiftRight, R1, 63);
        code.op(Op::Add, R3, R1);
    }
    code.op(Op::ShiftLeft, R3, 3);
    code.op(Op::Add, R9, R3);
    code.peek(Width::U64, R9, R9, 0);
}
