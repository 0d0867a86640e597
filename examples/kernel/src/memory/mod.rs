//! Physical pages, page tables and address spaces.

pub mod calls;
pub mod frame;
mod page_table;
pub mod space;

pub const PAGE: u64 = 4_096;
/// The end of what a program can map.
pub const USER_END: u64 = (1 << 47) - PAGE;

/// An address space, with its `mmap_lock`.
pub type Memory = spin::lock_api::Mutex<space::AddressSpace>;
