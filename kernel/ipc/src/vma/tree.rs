//! An AVL tree of mappings, ordered by address. Its nodes are in a vector, so that room for them can
//! be reserved.

use super::Vma;
use crate::Error;
use crate::chunks::Chunks;
use crate::error::{Result, ensure};

/// The index of a node.
type Link = Option<u32>;

const LOWER: usize = 0;
const HIGHER: usize = 1;

struct Node<S> {
    /// `None` in a free node, whose `LOWER` child is the next free node.
    vma: Option<Vma<S>>,
    children: [Link; 2],
    height: u8,
}

pub struct Tree<S> {
    nodes: Chunks<Node<S>>,
    root: Link,
    free: Link,
    length: usize,
}

impl<S> Tree<S> {
    pub const fn new() -> Self {
        Self {
            nodes: Chunks::new(),
            root: None,
            free: None,
            length: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let wanted = self.length.saturating_add(more);
        ensure(u32::try_from(wanted).is_ok(), Error::OutOfMemory)?;
        self.nodes.reserve(wanted.saturating_sub(self.nodes.len()))
    }

    /// The lowest mapping that ends above `address`, as Linux's `find_vma`.
    pub fn find(&self, address: u64) -> Option<&Vma<S>> {
        self.find_node(address).map(|node| self.vma(node))
    }

    /// The caller may shrink the mapping, since that keeps the order.
    pub fn find_mut(&mut self, address: u64) -> Option<&mut Vma<S>> {
        let node = self.find_node(address)?;
        self.node_mut(node).vma.as_mut()
    }

    pub fn insert(&mut self, vma: Vma<S>) {
        let leaf = Node {
            vma: Some(vma),
            children: [None; 2],
            height: 1,
        };
        let new = match self.free {
            Some(free) => {
                self.free = core::mem::replace(self.node_mut(free), leaf).children[LOWER];
                free
            }
            None => {
                self.nodes.push(leaf);
                self.nodes.len() as u32 - 1
            }
        };
        self.length += 1;
        self.root = Some(self.link_below(self.root, new));
    }

    /// Removes the mapping that begins at `start`, which must exist.
    pub fn remove(&mut self, start: u64) -> Vma<S> {
        let (root, removed) = self.unlink_below(self.root, start);
        self.node_mut(removed).children[LOWER] = self.free.replace(removed);
        (self.root, self.length) = (root, self.length - 1);
        self.node_mut(removed).vma.take().expect("it was in use")
    }

    fn find_node(&self, address: u64) -> Link {
        let (mut next, mut found) = (self.root, None);
        while let Some(node) = next {
            let is_above = self.vma(node).range.end > address;
            found = if is_above { next } else { found };
            next = self.node(node).children[if is_above { LOWER } else { HIGHER }];
        }
        found
    }

    /// Adds `new` to a subtree, and returns the subtree's root.
    fn link_below(&mut self, root: Link, new: u32) -> u32 {
        let Some(root) = root else { return new };
        let side = usize::from(self.vma(new).range.start > self.vma(root).range.start);
        let child = self.link_below(self.node(root).children[side], new);
        self.node_mut(root).children[side] = Some(child);
        self.rebalance(root)
    }

    /// Takes the node that begins at `start` out of a subtree. Returns the subtree's root, and that
    /// node.
    fn unlink_below(&mut self, root: Link, start: u64) -> (Link, u32) {
        let root = root.expect("a mapping begins there");
        let (children, root_start) = (self.node(root).children, self.vma(root).range.start);
        if start != root_start {
            let side = usize::from(start > root_start);
            let (child, removed) = self.unlink_below(children[side], start);
            self.node_mut(root).children[side] = child;
            return (Some(self.rebalance(root)), removed);
        }
        let [lower @ Some(_), Some(higher)] = children else {
            return (children[LOWER].or(children[HIGHER]), root);
        };
        // The next node in order takes the root's place.
        let mut next = higher;
        while let Some(child) = self.node(next).children[LOWER] {
            next = child;
        }
        let (higher, _) = self.unlink_below(Some(higher), self.vma(next).range.start);
        self.node_mut(next).children = [lower, higher];
        (Some(self.rebalance(next)), root)
    }

    /// Restores the balance of a subtree whose two sides differ in height by at most 2, and returns
    /// its root.
    fn rebalance(&mut self, root: u32) -> u32 {
        let heights = self.update_height(root);
        if heights[LOWER].abs_diff(heights[HIGHER]) < 2 {
            return root;
        }
        let tall = usize::from(heights[HIGHER] > heights[LOWER]);
        let child = self.node(root).children[tall].expect("it is the taller");
        let heights = self.update_height(child);
        if heights[1 - tall] > heights[tall] {
            self.node_mut(root).children[tall] = Some(self.rotate(child, 1 - tall));
        }
        self.rotate(root, tall)
    }

    /// Makes the child on this side the subtree's root, and returns it.
    fn rotate(&mut self, root: u32, side: usize) -> u32 {
        let child = self.node(root).children[side].expect("it is the taller");
        self.node_mut(root).children[side] = self.node_mut(child).children[1 - side].replace(root);
        self.update_height(root);
        self.update_height(child);
        child
    }

    /// Sets the node's height from those of its children, and returns theirs.
    fn update_height(&mut self, node: u32) -> [u8; 2] {
        let heights = self.node(node).children.map(|child| self.height_of(child));
        self.node_mut(node).height = 1 + heights[LOWER].max(heights[HIGHER]);
        heights
    }

    fn height_of(&self, node: Link) -> u8 {
        node.map_or(0, |node| self.node(node).height)
    }

    #[cfg(test)]
    pub fn height(&self) -> u8 {
        self.height_of(self.root)
    }

    fn vma(&self, node: u32) -> &Vma<S> {
        self.node(node).vma.as_ref().expect("it is in use")
    }

    fn node(&self, node: u32) -> &Node<S> {
        &self.nodes[node as usize]
    }

    fn node_mut(&mut self, node: u32) -> &mut Node<S> {
        &mut self.nodes[node as usize]
    }
}
