//! Finding a mapping in an address space's maple tree, without a lock.
//!
//! The result is only a guess, which the caller must check against the mapping itself.
//! `bpf_find_vma` would be shorter, but locks a task's memory without holding a reference to it.

use super::Refusal;
use super::asm::{FRAME, Helper, Label, Op, R0, R1, R2, R3, R6, R9, Reg, Test, Width};
use super::batch::{self, POINTERS, SLOT};
use super::btf::TypeId;
use super::code::{Code, SCRATCH};
use super::kernel::Kernel;
use super::sys::{Program, Trigger};

/// A pointer to a node has the node's kind in its low bits. A node is a parent, then its pivots,
/// then one more slot than it has pivots.
const NODE_BYTES: i32 = 256;
const NODE_KIND_BITS: i32 = 0xf << 3;
const LEAF: i32 = 1 << 3;
const LEAF_PIVOTS: i32 = 15;
const BRANCH_PIVOTS: i32 = 9;
/// Where on the stack a node is copied to.
const NODE: i32 = SCRATCH - NODE_BYTES;
/// Enough for hundreds of mappings at the least.
const MOST_BRANCHES: usize = 3;

/// The types of an address space and of a mapping.
pub(super) fn types(kernel: &Kernel) -> Result<(TypeId, TypeId), Refusal> {
    let memory = kernel.btf.target(kernel.btf.route(kernel.task, "mm")?.kind);
    memory
        .zip(kernel.mapping)
        .ok_or_else(|| "the kernel's BTF has no `vm_area_struct`".into())
}

/// Goes from the tree's root in `R9` to the mapping of the address stored at `base + offset`.
pub(super) fn find(code: &mut Code<'_>, base: Reg, offset: i32, give_up: Label) {
    let leaf = code.label();
    for _ in 0..MOST_BRANCHES {
        jump_if_leaf(code, Test::Equal, leaf);
        descend(code, BRANCH_PIVOTS, base, offset);
    }
    jump_if_leaf(code, Test::NotEqual, give_up);
    code.bind(leaf);
    descend(code, LEAF_PIVOTS, base, offset);
}

fn jump_if_leaf(code: &mut Code<'_>, test: Test, to: Label) {
    code.set(R1, R9);
    code.op(Op::And, R1, NODE_KIND_BITS);
    code.jump_if(R1, test, LEAF, to);
}

/// Replaces the node in `R9` with its first slot whose pivot is not below the address.
fn descend(code: &mut Code<'_>, pivots: i32, base: Reg, offset: i32) {
    let found = code.label();
    code.op(Op::And, R9, -NODE_BYTES);
    code.set(R3, R9);
    code.set_address(R1, FRAME, NODE);
    code.set(R2, NODE_BYTES);
    code.call(Helper::ProbeReadKernel);
    code.load(Width::U64, R2, base, offset);
    for index in 0..=pivots {
        code.load(Width::U64, R9, FRAME, NODE + 8 * (1 + pivots + index));
        if index < pivots {
            code.load(Width::U64, R1, FRAME, NODE + 8 * (1 + index));
            code.jump_if(R1, Test::AtLeast, R2, found);
        }
    }
    code.bind(found);
}

/// A program that brings into the cache what reading the arguments of a [`batch`] of tasks will
/// need, down to their mappings. Its pointers are those of the tasks' `thread_node`s. They may be
/// stale, which does no harm, since nothing that it loads is used.
pub(super) fn warming_program(kernel: &Kernel) -> Result<Program, Refusal> {
    /// Beside each pointer, its task's `arg_start`.
    const ADDRESSES: i32 = batch::BYTES;

    kernel
        .functions
        .cast
        .ok_or("this kernel cannot type a pointer")?;
    let routes = |paths: &[&str]| -> Result<Vec<_>, Refusal> {
        paths
            .iter()
            .map(|path| kernel.btf.route(kernel.task, path))
            .collect()
    };
    let link = kernel.btf.route(kernel.task, "thread_node")?.offset;
    let needed = routes(&[
        "usage.refs.counter",
        "alloc_lock.rlock.raw_lock.val.counter",
        "thread_pid->tasks[0].first",
        "mm->mm_users.counter",
        "mm->mmap_lock.count.counter",
        "mm->mm_mt.ma_root",
        "mm->arg_start",
        "mm->env_end",
    ])?;

    let mut code = Code::new(kernel, 2 * batch::BYTES as usize)?;
    let done = code.label();
    for depth in 0..2 {
        code.for_each_pointer(done, |code, _| {
            code.op(Op::Sub, R1, link);
            code.cast(kernel.task);
            code.set(R6, R0);
            code.touch(R6, &needed, depth)?;
            if depth == 1 {
                code.fetch(R0, R6, kernel.task, "mm->arg_start")?;
                code.store(Width::U64, SLOT, ADDRESSES, R0);
                code.fetch(R0, R6, kernel.task, "mm->mm_mt.ma_root")?;
                code.store(Width::U64, SLOT, POINTERS, R0);
            }
            Ok(())
        })?;
    }
    // Most trees are a branch or two and a leaf. Past the leaf, the pointer is a mapping's.
    for level in 0..=MOST_BRANCHES {
        code.for_each_pointer(done, |code, _| {
            code.set(R9, R1);
            code.op(Op::And, R9, -64);
            (0..NODE_BYTES)
                .step_by(64)
                .for_each(|line| code.peek(Width::U64, R0, R9, line));
            Ok(())
        })?;
        if level == MOST_BRANCHES {
            break;
        }
        code.for_each_pointer(done, |code, next| {
            let (leaf, is_node) = (code.label(), code.label());
            code.set(R9, R1);
            code.op(Op::And, R1, 7);
            code.jump_if(R1, Test::NotEqual, 0, is_node);
            code.store(Width::U64, SLOT, POINTERS, 0);
            code.jump(next);
            code.bind(is_node);
            jump_if_leaf(code, Test::Equal, leaf);
            descend(code, BRANCH_PIVOTS, SLOT, ADDRESSES);
            code.store(Width::U64, SLOT, POINTERS, R9);
            code.jump(next);
            code.bind(leaf);
            descend(code, LEAF_PIVOTS, SLOT, ADDRESSES);
            code.store(Width::U64, SLOT, POINTERS, R9);
            Ok(())
        })?;
    }
    code.bind(done);
    code.exit_with(0);
    code.load_program(Trigger::Call)
}
