//! An intrusive circular doubly linked list, like Linux's `list_head`. One word of each element,
//! its *node*, holds both pointers.

use super::{FieldAccess, U32Field};
use crate::{Address, Store};

/// A handle on a list: where its head is, and where its elements keep their pointers.
#[derive(Clone, Copy)]
pub struct List {
    /// The record that holds the list's head.
    pub owner: Address,
    /// The field of `owner` that points to the first element, or is 0 if the list is empty.
    pub head: U32Field,
    next: U32Field,
    previous: U32Field,
}

impl List {
    /// `node` is the offset, within each element, of the word that holds its two pointers.
    #[inline(always)]
    pub const fn new(owner: Address, head: U32Field, node: u32) -> Self {
        Self {
            owner,
            head,
            next: U32Field::low(node),
            previous: U32Field::high(node),
        }
    }

    #[inline(always)]
    pub fn first(self, store: &impl Store) -> Option<Address> {
        store.pointer(self.owner, self.head)
    }

    #[inline(always)]
    pub fn last(self, store: &impl Store) -> Option<Address> {
        self.first(store)
            .map(|first| store.get(first, self.previous))
    }

    /// The next element, or `None` after the last.
    #[inline(always)]
    pub fn after(self, store: &impl Store, element: Address) -> Option<Address> {
        Some(store.get(element, self.next)).filter(|&next| Some(next) != self.first(store))
    }

    pub fn iter(self, store: &impl Store) -> impl Iterator<Item = Address> {
        core::iter::successors(self.first(store), move |&element| {
            self.after(store, element)
        })
    }

    pub fn iter_backwards(self, store: &impl Store) -> impl Iterator<Item = Address> {
        core::iter::successors(self.last(store), move |&element| {
            (Some(element) != self.first(store)).then(|| store.get(element, self.previous))
        })
    }

    #[inline(always)]
    pub fn push_back(self, store: &mut impl Store, element: Address) {
        let Some(first) = self.first(store) else {
            store.set_pair(element, self.next, element, element);
            return store.set(self.owner, self.head, element);
        };
        let last = store.get(first, self.previous);
        store.set_pair(element, self.next, first, last);
        store.set(last, self.next, element);
        store.set(first, self.previous, element);
    }

    pub fn push_front(self, store: &mut impl Store, element: Address) {
        self.push_back(store, element);
        if self.first(store) != Some(element) {
            store.set(self.owner, self.head, element);
        }
    }

    #[inline(always)]
    pub fn remove(self, store: &mut impl Store, element: Address) {
        let (previous, next) = (
            store.get(element, self.previous),
            store.get(element, self.next),
        );
        if next == element {
            return store.set(self.owner, self.head, 0);
        }
        store.set(previous, self.next, next);
        store.set(next, self.previous, previous);
        if self.first(store) == Some(element) {
            store.set(self.owner, self.head, next);
        }
    }

    /// Whether each element's successor points back to it.
    pub fn is_consistent(self, store: &impl Store) -> bool {
        self.iter(store)
            .all(|element| store.get(store.get(element, self.next), self.previous) == element)
    }
}
