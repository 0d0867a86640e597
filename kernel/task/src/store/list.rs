//! Intrusive circular doubly linked lists, like Linux's `list_head`. Every operation takes constant
//! time.

use super::{Ix, Ptr, Record, Store};

/// A record's node in a list.
pub(crate) struct ListLinks<R> {
    next: Ptr<R>,
    previous: Ptr<R>,
}

impl<R> Default for ListLinks<R> {
    fn default() -> Self {
        Self {
            next: Ptr::default(),
            previous: Ptr::default(),
        }
    }
}

impl<R: Record> ListLinks<R> {
    #[inline(always)]
    pub fn is_linked(&self) -> bool {
        self.next.is_some()
    }

    /// Whether `own`, whose node this is, is the only member of its list.
    #[inline(always)]
    pub fn is_alone(&self, own: &R) -> bool {
        self.next.is(own)
    }
}

/// A record that can be in a list. `N` selects the list, for a record that is in several.
pub(crate) trait InList<const N: usize>: Record + Sized {
    fn links(&self) -> &ListLinks<Self>;
}

pub(crate) struct List<R, const N: usize = 0> {
    pub first: Ptr<R>,
}

impl<R, const N: usize> Default for List<R, N> {
    fn default() -> Self {
        Self {
            first: Ptr::default(),
        }
    }
}

impl<R: InList<N>, const N: usize> List<R, N> {
    /// Puts `new` before `next` in its circle, or else in a circle of its own.
    #[inline(always)]
    pub fn link(store: &impl Store<R>, new: &R, next: Option<&R>) {
        let previous = next.map_or(new, |next| match next.links().is_alone(next) {
            true => next,
            false => next.links().previous.at(store),
        });
        let next = next.unwrap_or(new);
        new.links().next.point_at(next);
        new.links().previous.point_at(previous);
        next.links().previous.point_at(new);
        previous.links().next.point_at(new);
    }

    /// Takes a record out of its circle, and returns the one after it, unless it was alone.
    #[inline(always)]
    pub fn unlink<'s>(store: &'s impl Store<R>, old: &R) -> Option<&'s R> {
        let next = old.links().next.replace(Ix::NONE);
        if next.0 == old.index() {
            return None;
        }
        let (next, previous) = (store.record(next.0), old.links().previous.at(store));
        previous.links().next.point_at(next);
        next.links().previous.point_at(previous);
        Some(next)
    }

    /// Appends a record.
    #[inline(always)]
    pub fn push(&self, store: &impl Store<R>, new: &R) {
        let first = self.first.follow(store);
        Self::link(store, new, first);
        if first.is_none() {
            self.first.point_at(new);
        }
    }

    #[inline(always)]
    pub fn remove(&self, store: &impl Store<R>, old: &R) {
        let next = Self::unlink(store, old);
        if self.first.is(old) {
            self.first.point(next);
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.first.is_some()
    }

    pub fn last<'s>(&self, store: &'s impl Store<R>) -> Option<&'s R> {
        Some(self.first.follow(store)?.links().previous.at(store))
    }

    /// The member that follows `member`, or `None` at the end of the list.
    pub fn after<'s>(&self, store: &'s impl Store<R>, member: &R) -> Option<&'s R> {
        let next = member.links().next.get();
        (next.0 != self.first.get().0).then(|| store.record(next.0))
    }

    pub fn iter<'s>(&'s self, store: &'s impl Store<R>) -> impl Iterator<Item = &'s R> {
        core::iter::successors(self.first.follow(store), |member| self.after(store, member))
    }
}
