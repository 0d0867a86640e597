//! The set of a zone's slabs, by address. Debug mode uses it to recognise a pointer that is not
//! from this zone without dereferencing it.
//!
//! It is a digital search tree whose nodes are the slabs' headers: the next bit of a hash of the
//! address chooses each step down. It needs no memory of its own, and no balancing.

use crate::slab::Slab;

pub struct SlabTree {
    root: Option<Slab>,
}

impl SlabTree {
    pub const fn new() -> Self {
        Self { root: None }
    }

    pub fn find(&mut self, address: usize) -> Option<Slab> {
        *self.link(address)
    }

    /// The slab must stay valid until it is removed.
    pub fn insert(&mut self, slab: Slab) {
        *self.link(slab.address()) = Some(slab);
    }

    /// Removes `slab`, and moves a leaf of its subtree into its place. Any such leaf will do, since
    /// a search for the leaf passes through that place.
    pub fn remove(&mut self, slab: Slab) {
        let mut leaf = slab;
        // SAFETY: slabs in the tree are valid, and `&mut self` shows that we hold the zone's lock.
        unsafe {
            while let [Some(child), _] | [_, Some(child)] = leaf.0.as_ref().children {
                leaf = child;
            }
            *self.link(leaf.address()) = None;
            if leaf != slab {
                leaf.0.as_mut().children = slab.0.as_ref().children;
                *self.link(slab.address()) = Some(leaf);
            }
        }
    }

    /// The link that points to the slab at `address`, or the empty link where it would be inserted.
    fn link(&mut self, address: usize) -> &mut Option<Slab> {
        // Fibonacci hashing: the multiplier is 2^64 divided by the golden ratio.
        let mut path = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut link = &mut self.root;
        while let Some(mut slab) = link.filter(|slab| slab.address() != address) {
            // SAFETY: as in `remove`.
            link = unsafe { &mut slab.0.as_mut().children[(path >> 63) as usize] };
            path <<= 1;
        }
        link
    }
}
