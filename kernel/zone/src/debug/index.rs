//! The set of a zone's slabs, by address, so that a foreign pointer is known without following it.
//!
//! It is a digital search tree through the slabs' headers: each step down is chosen by the next bit of
//! a hash of the address. It needs no memory and no balancing.

use crate::slab::Slab;

pub struct Index {
    root: Option<Slab>,
}

impl Index {
    pub const fn new() -> Self {
        Self { root: None }
    }

    pub fn find(&mut self, address: usize) -> Option<Slab> {
        *self.place(address)
    }

    /// The slab must stay valid until it is removed.
    pub fn insert(&mut self, slab: Slab) {
        *self.place(slab.address()) = Some(slab);
    }

    /// Any leaf below a slab shares the path to it, and so can take its place.
    pub fn remove(&mut self, slab: Slab) {
        let mut leaf = slab;
        // SAFETY: slabs in the index are valid, and their headers are ours while it is.
        unsafe {
            while let [Some(child), _] | [_, Some(child)] = leaf.0.as_ref().children {
                leaf = child;
            }
            *self.place(leaf.address()) = None;
            if leaf != slab {
                leaf.0.as_mut().children = slab.0.as_ref().children;
                *self.place(slab.address()) = Some(leaf);
            }
        }
    }

    /// Where the slab at `address` is, or would go.
    fn place(&mut self, address: usize) -> &mut Option<Slab> {
        let mut path = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut place = &mut self.root;
        while let Some(mut slab) = place.filter(|slab| slab.address() != address) {
            // SAFETY: as in `remove`.
            place = unsafe { &mut slab.0.as_mut().children[(path >> 63) as usize] };
            path <<= 1;
        }
        place
    }
}
