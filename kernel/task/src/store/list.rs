//! Intrusive circular doubly linked lists, like Linux's `list_head`. Every operation takes constant
//! time.

use super::{Arena, Ix};

/// A record's node in a list.
pub(crate) struct ListLinks<R> {
    next: Ix<R>,
    previous: Ix<R>,
}

impl<R> Default for ListLinks<R> {
    fn default() -> Self {
        Self {
            next: Ix::default(),
            previous: Ix::default(),
        }
    }
}

/// A record that can be in a list. `N` selects the list, for a record that is in several.
pub(crate) trait InList<const N: usize>: Sized {
    fn links(&self) -> &ListLinks<Self>;
    fn links_mut(&mut self) -> &mut ListLinks<Self>;
}

pub(crate) struct List<R, const N: usize = 0> {
    pub first: Option<Ix<R>>,
}

impl<R, const N: usize> Default for List<R, N> {
    fn default() -> Self {
        Self { first: None }
    }
}

impl<R: InList<N>, const N: usize> List<R, N> {
    /// Appends a record.
    #[inline(always)]
    pub fn push<D>(&mut self, arena: &mut Arena<R, D>, new: Ix<R>) {
        let next = *self.first.get_or_insert(new);
        let previous = if next == new {
            new
        } else {
            core::mem::replace(&mut arena[next].links_mut().previous, new)
        };
        arena[previous].links_mut().next = new;
        *arena[new].links_mut() = ListLinks { next, previous };
    }

    #[inline(always)]
    pub fn remove<D>(&mut self, arena: &mut Arena<R, D>, old: Ix<R>) {
        let ListLinks { next, previous } = *arena[old].links();
        arena[previous].links_mut().next = next;
        arena[next].links_mut().previous = previous;
        if self.first == Some(old) {
            self.first = (next != old).then_some(next);
        }
    }

    /// The member that follows `member`, or `None` at the end of the list.
    pub fn after<D>(&self, arena: &Arena<R, D>, member: Ix<R>) -> Option<Ix<R>> {
        Some(arena[member].links().next).filter(|&next| Some(next) != self.first)
    }

    pub fn iter<'a, D>(&'a self, arena: &'a Arena<R, D>) -> impl Iterator<Item = Ix<R>> + 'a {
        core::iter::successors(self.first, |&member| self.after(arena, member))
    }
}
