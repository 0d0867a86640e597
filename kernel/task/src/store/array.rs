//! An array that grows by a chunk at a time, while other CPUs read it. It never moves an element.

use alloc::boxed::Box;
use alloc::vec::Vec;

use once_cell::race::OnceBox;

use super::Field;
use crate::Error;

/// The number of elements in a chunk. Each costs a model time, so there are fewer in this crate's tests.
pub const CHUNK: u32 = if cfg!(test) { 2 } else { 32 };
/// The number of chunks in a directory, and of directories.
const WIDTH: u32 = if cfg!(test) { 64 } else { 512 };

type Directory<T> = [OnceBox<[T; CHUNK as usize]>; WIDTH as usize];

/// Three levels, like a page table. Most arrays have only their first directory, which is found sooner.
pub struct Array<T> {
    first: Box<Directory<T>>,
    directories: OnceBox<[OnceBox<Directory<T>>; WIDTH as usize]>,
    len: Field<u32>,
}

/// Collects `len` elements. Running out of memory is an error.
pub fn try_vec<T>(len: usize, element: impl FnMut(usize) -> T) -> Result<Vec<T>, Error> {
    let mut elements = Vec::new();
    (elements.try_reserve_exact(len)).map_err(|_| Error::OutOfMemory)?;
    elements.extend((0..len).map(element));
    Ok(elements)
}

fn try_box<T, const N: usize>(element: impl FnMut(usize) -> T) -> Result<Box<[T; N]>, Error> {
    (try_vec(N, element)?.try_into()).map_err(|_| unreachable!("it has N elements"))
}

fn get_or_add<T, const N: usize>(
    place: &OnceBox<[T; N]>,
    element: impl FnMut(usize) -> T,
) -> Result<&[T; N], Error> {
    place.get_or_try_init(|| try_box(element))
}

#[cfg(feature = "_count_lookups")]
std::thread_local! {
    static LOOKUPS: core::cell::Cell<u64> = const { core::cell::Cell::new(0) };
}

/// How many times this thread has looked up a record, in any table.
#[cfg(feature = "_count_lookups")]
pub fn lookups() -> u64 {
    LOOKUPS.get()
}

impl<T> Array<T> {
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            first: try_box(|_| OnceBox::new())?,
            directories: OnceBox::new(),
            len: Field::default(),
        })
    }

    /// The number of elements. It needs the lock under which the array grows.
    pub fn len(&self) -> u32 {
        self.len.get()
    }

    /// Adds a chunk. `element` makes each of its elements, given the index.
    #[cold]
    pub fn grow(&self, element: impl Fn(u32) -> T) -> Result<(), Error> {
        let start = self.len();
        let directory = match start / CHUNK / WIDTH {
            0 => &*self.first,
            WIDTH.. => return Err(Error::OutOfMemory),
            index => {
                let directories = get_or_add(&self.directories, |_| OnceBox::new())?;
                get_or_add(&directories[index as usize], |_| OnceBox::new())?
            }
        };
        get_or_add(&directory[(start / CHUNK % WIDTH) as usize], |offset| {
            element(start + offset as u32)
        })?;
        self.len.set(start + CHUNK);
        Ok(())
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        #[cfg(feature = "_count_lookups")]
        LOOKUPS.set(LOOKUPS.get() + 1);
        let chunk = match self.first.get((index / CHUNK) as usize) {
            Some(chunk) => chunk,
            None => {
                let directory = self
                    .directories
                    .get()?
                    .get((index / CHUNK / WIDTH) as usize)?;
                &directory.get()?[(index / CHUNK % WIDTH) as usize]
            }
        };
        Some(&chunk.get()?[(index % CHUNK) as usize])
    }

    /// The element at an index that is known to exist.
    #[inline(always)]
    pub fn at(&self, index: u32) -> &T {
        #[cold]
        fn out_of_range() -> ! {
            panic!("a record refers to one that was never made")
        }
        self.get(index).unwrap_or_else(|| out_of_range())
    }
}
