//! The row format for values read from files: some fields of a `Task`, packed end to end.
//!
//! A row is a series of segments, one for each file that was read. A segment is a `Fields` set
//! followed by the values of those fields, in the order of the table in `throng-procfs`'s
//! `task.rs`. An empty set ends the row.

use throng_procfs::{Device, Fields, Pid, State, Task, Ticks, Tid};

/// A value that can be appended to a row, and taken from the front of one.
trait Member<'a>: Sized {
    fn put(self, row: &mut Vec<u8>);
    fn take(row: &mut &'a [u8]) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl<'a> Member<'a> for $type {
            fn put(self, row: &mut Vec<u8>) {
                row.extend_from_slice(&self.to_ne_bytes());
            }
            fn take(row: &mut &'a [u8]) -> Self {
                let (bytes, rest) = row.split_first_chunk().expect("a row holds what it declares");
                *row = rest;
                Self::from_ne_bytes(*bytes)
            }
        }
    )*};
}
integers!(u8, u32, i32, u64);

macro_rules! wrappers {
    ($($type:ident),*) => {$(
        impl<'a> Member<'a> for $type {
            fn put(self, row: &mut Vec<u8>) {
                self.0.put(row);
            }
            fn take(row: &mut &'a [u8]) -> Self {
                Self(Member::take(row))
            }
        }
    )*};
}
wrappers!(Device, Pid, State, Ticks, Tid);

impl<'a, T: Member<'a>> Member<'a> for Option<T> {
    fn put(self, row: &mut Vec<u8>) {
        row.push(self.is_some().into());
        if let Some(value) = self {
            value.put(row);
        }
    }
    fn take(row: &mut &'a [u8]) -> Self {
        (u8::take(row) != 0).then(|| T::take(row))
    }
}

impl<'a> Member<'a> for &'a [u8] {
    fn put(self, row: &mut Vec<u8>) {
        (self.len() as u32).put(row);
        row.extend_from_slice(self);
    }
    fn take(row: &mut &'a [u8]) -> Self {
        let len = u32::take(row) as usize;
        let (bytes, rest) = row.split_at(len);
        *row = rest;
        bytes
    }
}

/// Defines `pack` and `unpack` from the list of every field's values.
macro_rules! members {
    ($($field:ident: $($($member:ident).+ $(=> $key:literal as $codec:ident)?),+;)*) => {
        /// Appends a segment with `fields` of `task`.
        pub(crate) fn pack(task: &Task<'_>, fields: Fields, row: &mut Vec<u8>) {
            if fields.is_empty() {
                return;
            }
            fields.bits().put(row);
            $(if fields.contains(Fields::$field) {
                $(task.$($member).+.put(row);)+
            })*
        }

        /// Sets the members of `task` that the row holds.
        pub(crate) fn unpack<'a>(mut row: &'a [u8], task: &mut Task<'a>) {
            let row = &mut row;
            loop {
                let fields = Fields::from_bits_retain(u64::take(row));
                if fields.is_empty() {
                    return;
                }
                task.fields |= fields;
                // A fast path: with the BPF reader, most packed rows hold only one field.
                if fields.bits().is_power_of_two() {
                    let bit = fields.bits().trailing_zeros();
                    $(if bit == Fields::$field.bits().trailing_zeros() {
                        $(task.$($member).+ = Member::take(row);)+
                    } else)* {}
                    continue;
                }
                $(if fields.contains(Fields::$field) {
                    $(task.$($member).+ = Member::take(row);)+
                })*
            }
        }
    };
}

throng_procfs::for_each_field!(members);

/// Ends a row.
pub(crate) fn finish(row: &mut Vec<u8>) {
    Fields::empty().bits().put(row);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_has_members() {
        for field in Fields::all() {
            let mut row = Vec::new();
            pack(&Task::default(), field, &mut row);
            assert!(row.len() > size_of::<u64>(), "{field:?} packs nothing");
        }
    }

    #[test]
    fn a_row_gives_back_the_chosen_fields_and_no_others() {
        let mut task = Task::default();
        (task.name, task.cmdline) = (b"a\xff", b"left out");
        (task.parent, task.foreground_group) = (Pid(3), Some(Pid(0)));
        let mut row = Vec::new();
        pack(&task, Fields::NAME | Fields::TERMINAL, &mut row);
        pack(&task, Fields::PARENT, &mut row);
        finish(&mut row);

        let mut unpacked = Task::default();
        unpack(&row, &mut unpacked);
        (task.cmdline, task.fields) = (b"", Fields::NAME | Fields::TERMINAL | Fields::PARENT);
        assert_eq!(unpacked, task);
    }
}
