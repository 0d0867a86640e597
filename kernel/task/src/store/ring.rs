//! Circular doubly linked lists of records. Every operation takes constant time.

use super::{Arena, Ix};

pub(crate) struct RingLinks<R> {
    next: Ix<R>,
    previous: Ix<R>,
}

impl<R> Default for RingLinks<R> {
    fn default() -> Self {
        Self {
            next: Ix::default(),
            previous: Ix::default(),
        }
    }
}

/// A record that can be in a ring. `N` tells its rings apart.
pub(crate) trait InRing<const N: usize>: Sized {
    fn links(&self) -> &RingLinks<Self>;
    fn links_mut(&mut self) -> &mut RingLinks<Self>;
}

pub(crate) struct Ring<R, const N: usize = 0> {
    pub first: Option<Ix<R>>,
}

impl<R, const N: usize> Default for Ring<R, N> {
    fn default() -> Self {
        Self { first: None }
    }
}

impl<R: InRing<N>, const N: usize> Ring<R, N> {
    #[inline(always)]
    pub fn push<D>(&mut self, arena: &mut Arena<R, D>, new: Ix<R>) {
        let next = *self.first.get_or_insert(new);
        let previous = if next == new {
            new
        } else {
            core::mem::replace(&mut arena[next].links_mut().previous, new)
        };
        arena[previous].links_mut().next = new;
        *arena[new].links_mut() = RingLinks { next, previous };
    }

    #[inline(always)]
    pub fn remove<D>(&mut self, arena: &mut Arena<R, D>, old: Ix<R>) {
        let RingLinks { next, previous } = *arena[old].links();
        arena[previous].links_mut().next = next;
        arena[next].links_mut().previous = previous;
        if self.first == Some(old) {
            self.first = (next != old).then_some(next);
        }
    }

    pub fn after<D>(&self, arena: &Arena<R, D>, member: Ix<R>) -> Option<Ix<R>> {
        Some(arena[member].links().next).filter(|&next| Some(next) != self.first)
    }

    pub fn iter<'a, D>(&'a self, arena: &'a Arena<R, D>) -> impl Iterator<Item = Ix<R>> + 'a {
        core::iter::successors(self.first, |&member| self.after(arena, member))
    }
}
