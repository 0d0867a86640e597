//! An intrusive digital search tree. At each level, the next bit of the key's hash chooses the
//! child. So the tree needs no balancing, and a change writes at most three words.

use super::radix::FieldRef;
use super::{FieldAccess, U32Field, U64Field};
use crate::{Address, Store};

/// A handle on a tree: where its root pointer is, and where its nodes keep their fields.
#[derive(Clone, Copy)]
pub struct Tree {
    pub root: FieldRef,
    /// The field of a node that holds its key.
    pub key: U64Field,
    /// The offset of the word that holds a node's two children.
    pub children: u32,
}

impl Tree {
    #[inline(always)]
    pub fn find(self, store: &impl Store, key: u64) -> Option<Address> {
        let (record, field) = self.locate(store, key);
        store.pointer(record, field)
    }

    /// `node` must have its key set, and no children. No other node may have that key.
    pub fn insert(self, store: &mut impl Store, node: Address) {
        self.put(store, node, node);
    }

    /// Removes the node, and moves any leaf below it into its place. That leaf's hash starts with
    /// the same bits, so it is valid there.
    pub fn remove(self, store: &mut impl Store, node: Address) {
        let mut leaf = node;
        while let Some(child) = (0..2).find_map(|side| store.pointer(leaf, self.child(side))) {
            leaf = child;
        }
        self.put(store, leaf, 0);
        if leaf != node {
            store.store(leaf + self.children, store.load(node + self.children));
            self.put(store, node, leaf);
        }
    }

    /// Finds the child pointer at which a search for the key of the node `at` ends, and sets that
    /// pointer to `value`.
    fn put(self, store: &mut impl Store, at: Address, value: Address) {
        let (record, field) = self.locate(store, store.get(at, self.key));
        store.set(record, field, value);
    }

    #[inline]
    fn child(self, side: u32) -> U32Field {
        U32Field::low(self.children).plus(side)
    }

    /// The pointer to the node with this key, or the null pointer where it would go.
    #[inline(always)]
    fn locate(self, store: &impl Store, key: u64) -> FieldRef {
        // Fibonacci hashing. The multiplier is odd, so different keys have different paths.
        let mut path = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut position = self.root;
        while let Some(node) = store
            .pointer(position.0, position.1)
            .filter(|&node| store.get(node, self.key) != key)
        {
            position = (node, self.child((path >> 63) as u32));
            path <<= 1;
        }
        position
    }
}
