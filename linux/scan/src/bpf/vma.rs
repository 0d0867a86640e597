//! Finding a VMA in an address space's maple tree, as `mtree_load` does, but without a lock.
//!
//! The tree can change meanwhile, so the caller must check the result against the VMA itself.
//! `bpf_find_vma` would be shorter, but it locks a task's `mm` without holding a reference to it.

use super::Unsupported;
use super::asm::{FRAME, Label, Op, R0, R1, R2, R9, Test, Width};
use super::btf::TypeId;
use super::code::{Code, SHARED_ARRAY};
use super::kernel::Kernel;
use super::prefetch::CACHE_LINE_BYTES;

/// The bits of a pointer to a node that hold its `enum maple_type`.
const NODE_KIND_SHIFT: i32 = 3;
const NODE_KIND_MASK: i32 = 0xf;
/// The most pivots that a search reads. It is enough for at least several hundred VMAs.
const MAX_STEPS: i32 = 48;

/// The kind of the current node. The search keeps this and the next four words at the start of the
/// shared array, where the verifier does not track them.
const KIND: i32 = 0;
/// The address of the next pivot to read, and of the end of the node's pivots.
const PIVOT: i32 = 8;
const PIVOTS_END: i32 = 16;
/// The size of the node's pivots, which is also the distance from a pivot to its slot.
const PIVOTS_BYTES: i32 = 24;
const STEPS_LEFT: i32 = 32;
/// How much of the shared array the search uses.
pub(super) const RESERVED_BYTES: i32 = 40;

/// How the verifier is shown that the search ends.
#[derive(Clone, Copy)]
pub(super) enum Bound {
    /// By `may_goto`, so that it checks one step.
    MayGoto,
    /// By a counter in this stack slot, so that it checks every step.
    Counter(i32),
}

/// The types `mm_struct` and `vm_area_struct`.
pub(super) fn types(kernel: &Kernel) -> Result<(TypeId, TypeId), Unsupported> {
    let mm = kernel.btf.route(kernel.task, "mm")?.type_id;
    let mm = kernel.btf.target(mm).ok_or("`mm` is not a pointer")?;
    Ok((mm, kernel.types.vma.get()?))
}

/// Emits the search. It replaces the tree's root in `R9` with the VMA that contains an address.
/// That address is in the shared array, at the offset `address`. If the tree is too deep, the code
/// jumps to `give_up`.
///
/// In each node it follows the first slot whose pivot is not below the address. A pivot is the
/// highest address that the slot with the same index covers.
pub(super) fn find(
    code: &mut Code<'_>,
    address: i32,
    bound: Bound,
    give_up: Label,
) -> Result<(), Unsupported> {
    let (btf, node) = (&code.kernel.btf, code.kernel.types.vma_tree_node.get()?);
    let leaf_kind = btf.enumerator("maple_leaf_64");
    let leaf_kind = (leaf_kind.ok_or("this kernel has no maple trees")? as i32) << NODE_KIND_SHIFT;
    let (leaf, internal) = (
        btf.route(node, "mr64.pivot")?,
        btf.route(node, "ma64.pivot")?,
    );
    let node_bytes = btf.size_of(node).unwrap_or(0);
    for (pivots, slots) in [(&leaf, "mr64.slot"), (&internal, "ma64.slot")] {
        if btf.route(node, slots)?.offset != leaf.offset + pivots.bytes as i32
            || !node_bytes.is_power_of_two()
        {
            return Err("this kernel's maple trees have other nodes".into());
        }
    }
    let [enter_node, is_sized, next_pivot, follow_slot] = [(); 4].map(|()| code.label());
    let (counter_base, counter) = match bound {
        Bound::MayGoto => (SHARED_ARRAY, STEPS_LEFT),
        Bound::Counter(slot) => (FRAME, slot),
    };
    code.set(R1, MAX_STEPS);
    code.store(Width::U64, counter_base, counter, R1);

    code.bind(enter_node);
    code.set(R1, R9);
    code.op(Op::And, R1, NODE_KIND_MASK << NODE_KIND_SHIFT);
    code.store(Width::U64, SHARED_ARRAY, KIND, R1);
    code.set(R2, leaf.bytes as i32);
    code.jump_if(R1, Test::Equal, leaf_kind, is_sized);
    code.set(R2, internal.bytes as i32);
    code.bind(is_sized);
    code.store(Width::U64, SHARED_ARRAY, PIVOTS_BYTES, R2);
    // A node is aligned to its size.
    code.op(Op::And, R9, -(node_bytes as i32));
    code.op(Op::Add, R9, leaf.offset);
    code.store(Width::U64, SHARED_ARRAY, PIVOT, R9);
    code.op(Op::Add, R9, R2);
    code.store(Width::U64, SHARED_ARRAY, PIVOTS_END, R9);

    code.bind(next_pivot);
    if let Bound::MayGoto = bound {
        code.may_goto(give_up);
    }
    code.load(Width::U64, R1, counter_base, counter);
    code.jump_if(R1, Test::Equal, 0, give_up);
    code.op(Op::Sub, R1, 1);
    code.store(Width::U64, counter_base, counter, R1);
    code.load(Width::U64, R9, SHARED_ARRAY, PIVOT);
    code.load(Width::U64, R1, SHARED_ARRAY, PIVOTS_END);
    code.jump_if(R9, Test::Equal, R1, follow_slot);
    code.set_sum(R1, R9, 8);
    code.store(Width::U64, SHARED_ARRAY, PIVOT, R1);
    code.read_at(Width::U64, R0, R9, 0);
    // Subtracting one turns an unused pivot, which is 0, into the highest value.
    code.op(Op::Sub, R0, 1);
    code.load(Width::U64, R1, SHARED_ARRAY, address);
    code.op(Op::Sub, R1, 1);
    code.jump_if(R0, Test::Below, R1, next_pivot);

    code.bind(follow_slot);
    code.load(Width::U64, R1, SHARED_ARRAY, PIVOTS_BYTES);
    code.op(Op::Add, R9, R1);
    code.read_at(Width::U64, R9, R9, 0);
    code.load(Width::U64, R1, SHARED_ARRAY, KIND);
    code.jump_if(R1, Test::NotEqual, leaf_kind, enter_node);
    Ok(())
}

/// Emits the code that [prefetches](super::prefetch) the node whose pointer is in `R9`.
pub(super) fn prefetch_node(code: &mut Code<'_>) -> Result<(), Unsupported> {
    let (btf, node) = (&code.kernel.btf, code.kernel.types.vma_tree_node.get()?);
    let node_bytes = btf.size_of(node).unwrap_or(0) as i32;
    code.op(Op::And, R9, -node_bytes);
    for offset in (0..node_bytes).step_by(CACHE_LINE_BYTES as usize) {
        code.read_at(Width::U64, R0, R9, offset);
    }
    Ok(())
}
