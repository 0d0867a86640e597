//! Finding a VMA in an address space's maple tree, as `mtree_load` does, but without a lock.
//!
//! The tree can change meanwhile, so the caller must check the result against the VMA itself.
//! `bpf_find_vma` would be shorter, but it locks a task's `mm` without holding a reference to it.

use super::Unsupported;
use super::asm::{Helper, Label, Op, R1, R2, R3, R9, Test, Width};
use super::btf::TypeId;
use super::code::{Code, SHARED_ARRAY};
use super::kernel::Kernel;

/// The bits of a pointer to a node that hold its `enum maple_type`.
const NODE_KIND_SHIFT: i32 = 3;
const NODE_KIND_MASK: i32 = 0xf;
/// The search copies a node's pivots to the start of the shared array.
const PIVOTS: i32 = 0;
/// How much of the shared array the search may use.
pub(super) const RESERVED_BYTES: i32 = 128;
/// The most levels above a leaf that are searched. It is enough for at least several hundred VMAs.
const MAX_INTERNAL_LEVELS: usize = 3;

/// The types `mm_struct` and `vm_area_struct`.
pub(super) fn types(kernel: &Kernel) -> Result<(TypeId, TypeId), Unsupported> {
    let mm = kernel.btf.route(kernel.task, "mm")?.type_id;
    let mm = kernel.btf.target(mm).ok_or("`mm` is not a pointer")?;
    Ok((mm, kernel.types.vma.get()?))
}

/// Emits the search. It replaces the tree's root in `R9` with the VMA that contains an address.
/// That address is in the shared array, at the offset `address`. If the tree is too deep, the code
/// jumps to `give_up`.
pub(super) fn find(code: &mut Code<'_>, address: i32, give_up: Label) -> Result<(), Unsupported> {
    let leaf = code.label();
    for _ in 0..MAX_INTERNAL_LEVELS {
        jump_if_leaf(code, Test::Equal, leaf)?;
        descend(code, "ma64", address)?;
    }
    jump_if_leaf(code, Test::NotEqual, give_up)?;
    code.bind(leaf);
    descend(code, "mr64", address)
}

/// Jumps if the node in `R9` is a leaf (`Test::Equal`), or if it is not (`Test::NotEqual`).
fn jump_if_leaf(code: &mut Code<'_>, test: Test, to: Label) -> Result<(), Unsupported> {
    let leaf = code.kernel.btf.enumerator("maple_leaf_64");
    let leaf = leaf.ok_or("this kernel has no maple trees")?;
    code.set(R1, R9);
    code.op(Op::And, R1, NODE_KIND_MASK << NODE_KIND_SHIFT);
    code.jump_if(R1, test, (leaf as i32) << NODE_KIND_SHIFT, to);
    Ok(())
}

/// Replaces the node in `R9` with its first slot whose pivot is not below the address. A pivot is
/// the highest address that the slot with the same index covers. `variant` is the member of
/// `struct maple_node` that describes the node.
///
/// It counts the lower pivots without branching, because branches are what the verifier spends its
/// time on.
fn descend(code: &mut Code<'_>, variant: &str, address: i32) -> Result<(), Unsupported> {
    let (btf, node) = (&code.kernel.btf, code.kernel.types.vma_tree_node.get()?);
    let node_bytes = btf.size_of(node).unwrap_or(0);
    let pivots = btf.route(node, &format!("{variant}.pivot"))?;
    let slots = btf.route(node, &format!("{variant}.slot"))?;
    if !node_bytes.is_power_of_two() || pivots.bytes as i32 > RESERVED_BYTES {
        return Err("this kernel's maple trees have nodes of another size".into());
    }
    // Subtracting one turns an unused pivot, which is 0, into the highest value. Halving frees the
    // top bit, which then holds the sign of a difference.
    let load_comparable = |code: &mut Code<'_>, to, offset| {
        code.load(Width::U64, to, SHARED_ARRAY, offset);
        code.op(Op::Sub, to, 1);
        code.op(Op::ShiftRight, to, 1);
    };
    // A node is aligned to its size.
    code.op(Op::And, R9, -(node_bytes as i32));
    code.set_sum(R3, R9, pivots.offset);
    code.set_sum(R1, SHARED_ARRAY, PIVOTS);
    code.set(R2, pivots.bytes as i32);
    code.call(Helper::ProbeReadKernel);
    load_comparable(code, R2, address);
    // `R3` is the slot's index.
    code.set(R3, 0);
    for offset in (0..pivots.bytes as i32).step_by(8) {
        load_comparable(code, R1, PIVOTS + offset);
        code.op(Op::Sub, R1, R2);
        code.op(Op::ShiftRight, R1, 63);
        code.op(Op::Add, R3, R1);
    }
    code.op(Op::ShiftLeft, R3, 3);
    code.op(Op::Add, R9, R3);
    code.read_at(Width::U64, R9, R9, slots.offset);
    Ok(())
}
