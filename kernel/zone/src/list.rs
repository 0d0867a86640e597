//! An intrusive doubly linked list, like Linux's `list_head`, so that adding a member needs no
//! memory.

use core::ptr::NonNull;

/// The pointers that a member embeds, to its neighbours in a list.
pub struct Links<T> {
    prev: Option<NonNull<T>>,
    next: Option<NonNull<T>>,
}

impl<T> Links<T> {
    pub const NONE: Self = Self {
        prev: None,
        next: None,
    };
}

/// A type that can be a member of a [`List`].
///
/// # Safety
/// `LINKS` is the offset of a `Links<Self>` that only a list touches.
pub unsafe trait Linked {
    const LINKS: usize;
}

/// The head of a list. Its members must stay valid, and in no other list, until they are removed.
pub struct List<T> {
    front: Option<NonNull<T>>,
    back: Option<NonNull<T>>,
    len: usize,
}

impl<T: Linked> List<T> {
    pub const fn new() -> Self {
        Self {
            front: None,
            back: None,
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl Iterator<Item = NonNull<T>> {
        // SAFETY: members are valid.
        core::iter::successors(self.front, |&member| unsafe { (*links(member)).next })
    }

    /// # Safety
    /// `member` is in no list. While it is in this list, it stays valid and joins no other.
    pub unsafe fn push_front(&mut self, member: NonNull<T>) {
        let next = self.front.replace(member);
        // SAFETY: the new member and the old front are valid.
        unsafe {
            *links(member) = Links { prev: None, next };
            match next {
                Some(next) => (*links(next)).prev = Some(member),
                None => self.back = Some(member),
            }
        }
        self.len += 1;
    }

    /// # Safety
    /// `member` is in this list.
    pub unsafe fn remove(&mut self, member: NonNull<T>) {
        // SAFETY: `member` and its neighbours are in the list, and so valid.
        unsafe {
            let Links { prev, next } = *links(member);
            match prev {
                Some(prev) => (*links(prev)).next = next,
                None => self.front = next,
            }
            match next {
                Some(next) => (*links(next)).prev = prev,
                None => self.back = prev,
            }
        }
        self.len -= 1;
    }

    pub fn pop_front(&mut self) -> Option<NonNull<T>> {
        // SAFETY: the front is a member.
        self.front.inspect(|&member| unsafe { self.remove(member) })
    }

    pub fn pop_back(&mut self) -> Option<NonNull<T>> {
        // SAFETY: the back is a member.
        self.back.inspect(|&member| unsafe { self.remove(member) })
    }
}

fn links<T: Linked>(member: NonNull<T>) -> *mut Links<T> {
    member.as_ptr().wrapping_byte_add(T::LINKS).cast()
}
