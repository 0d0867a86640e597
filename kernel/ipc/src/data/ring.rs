//! A circular list, linked both ways through one word of each member.

use super::{Narrow, Words};
use crate::{Address, Store};

#[derive(Clone, Copy)]
pub struct Ring {
    /// The record and field that hold the first member.
    pub owner: Address,
    pub head: Narrow,
    next: Narrow,
    previous: Narrow,
}

impl Ring {
    #[inline(always)]
    pub const fn new(owner: Address, head: Narrow, links: u32) -> Self {
        Self {
            owner,
            head,
            next: Narrow::low(links),
            previous: Narrow::high(links),
        }
    }

    #[inline(always)]
    pub fn first(self, store: &impl Store) -> Option<Address> {
        store.link(self.owner, self.head)
    }

    #[inline(always)]
    pub fn last(self, store: &impl Store) -> Option<Address> {
        self.first(store)
            .map(|first| store.get(first, self.previous))
    }

    #[inline(always)]
    pub fn after(self, store: &impl Store, member: Address) -> Option<Address> {
        Some(store.get(member, self.next)).filter(|&next| Some(next) != self.first(store))
    }

    pub fn iter(self, store: &impl Store) -> impl Iterator<Item = Address> {
        core::iter::successors(self.first(store), move |&member| self.after(store, member))
    }

    #[inline(always)]
    pub fn push_back(self, store: &mut impl Store, member: Address) {
        let Some(first) = self.first(store) else {
            store.set_pair(member, self.next, member, member);
            return store.set(self.owner, self.head, member);
        };
        let last = store.get(first, self.previous);
        store.set_pair(member, self.next, first, last);
        store.set(last, self.next, member);
        store.set(first, self.previous, member);
    }

    pub fn push_front(self, store: &mut impl Store, member: Address) {
        self.push_back(store, member);
        if self.first(store) != Some(member) {
            store.set(self.owner, self.head, member);
        }
    }

    #[inline(always)]
    pub fn remove(self, store: &mut impl Store, member: Address) {
        let (previous, next) = (
            store.get(member, self.previous),
            store.get(member, self.next),
        );
        if next == member {
            return store.set(self.owner, self.head, 0);
        }
        store.set(previous, self.next, next);
        store.set(next, self.previous, previous);
        if self.first(store) == Some(member) {
            store.set(self.owner, self.head, next);
        }
    }

    /// Whether each member's next has it as its previous.
    pub fn is_whole(self, store: &impl Store) -> bool {
        self.iter(store)
            .all(|member| store.get(store.get(member, self.next), self.previous) == member)
    }
}
