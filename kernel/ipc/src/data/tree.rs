//! A digital search tree through its members. Each step down is chosen by the next bit of the key's
//! hash, so it needs no balancing, and a change writes at most three words.

use super::radix::Place;
use super::{Narrow, Wide, Words};
use crate::{Address, Store};

#[derive(Clone, Copy)]
pub struct Tree {
    pub root: Place,
    pub key: Wide,
    /// The word that holds a member's two children.
    pub children: u32,
}

impl Tree {
    #[inline(always)]
    pub fn find(self, store: &impl Store, key: u64) -> Option<Address> {
        let (record, field) = self.place(store, key);
        store.link(record, field)
    }

    /// `member` has its key, which no other has, and no children.
    pub fn insert(self, store: &mut impl Store, member: Address) {
        self.put(store, member, member);
    }

    /// Any leaf below a member shares the path to it, and so can take its place.
    pub fn remove(self, store: &mut impl Store, member: Address) {
        let mut leaf = member;
        while let Some(child) = (0..2).find_map(|side| store.link(leaf, self.child(side))) {
            leaf = child;
        }
        self.put(store, leaf, 0);
        if leaf != member {
            store.store(leaf + self.children, store.load(member + self.children));
            self.put(store, member, leaf);
        }
    }

    fn put(self, store: &mut impl Store, at: Address, value: Address) {
        let (record, field) = self.place(store, store.get(at, self.key));
        store.set(record, field, value);
    }

    #[inline]
    fn child(self, side: u32) -> Narrow {
        Narrow::low(self.children).plus(side)
    }

    /// Where the member with this key is, or would go.
    #[inline(always)]
    fn place(self, store: &impl Store, key: u64) -> Place {
        let mut path = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut place = self.root;
        while let Some(member) = store
            .link(place.0, place.1)
            .filter(|&member| store.get(member, self.key) != key)
        {
            place = (member, self.child((path >> 63) as u32));
            path <<= 1;
        }
        place
    }
}
