//! Finding members and functions in the kernel's BTF, the table of its own types.
//!
//! The table has over 100,000 entries of varying length, and no index. General BPF loaders parse
//! them all. This module skips through them once, only as far as the last name that it needs, and
//! records the offset of every sixteenth entry: a *checkpoint*. Linux 7.0 sorts the entries by name,
//! so that only a few of the names need be read.

use std::iter::successors;
use std::ops::Range;

use super::Unsupported;
use super::sys::BtfData;

const MAGIC: u16 = 0xeb9f;
/// The size of a `struct btf_type`.
const ENTRY_BYTES: usize = 12;
/// The number of entries from one checkpoint to the next.
const STRIDE: u32 = 16;
/// The most members that an enum can have for [`Name::EnumWith`] to find it.
const MAX_SHORT_ENUM: usize = 8;

// Values of `BTF_KIND_*`. Those from `TYPEDEF` to `RESTRICT` are typedefs and qualifiers.
const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const TYPE_TAG: u32 = 18;

/// For each `BTF_KIND_*`, the bytes that follow its 12-byte `btf_type`: a fixed size, and a size
/// for each of its `vlen` items.
#[rustfmt::skip]
const TAILS: [(u8, u8); 20] = [
    (0, 0), (4, 0), (0, 0), (12, 0), (0, 12), (0, 12), (0, 8), (0, 0), (0, 0), (0, 0),
    (0, 0), (0, 0), (0, 0), (0, 8), (4, 0), (0, 12), (0, 0), (4, 0), (0, 0), (0, 12),
];

/// A BTF type ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TypeId(pub u32);

/// A name to look for.
#[derive(Clone, Copy)]
pub(super) enum Name {
    Struct(&'static str),
    Function(&'static str),
    Typedef(&'static str),
    /// A named enum. Once it is found, [`Btf::enumerator`] knows its members.
    Enum(&'static str),
    /// The same for a short anonymous enum, by one of its members.
    EnumWith(&'static str),
}

/// A path such as `signal->tty->index`, resolved into offsets.
#[derive(Clone, Debug)]
pub(super) struct Route {
    /// The offset of each pointer to follow on the way.
    pub hops: Vec<i32>,
    /// The offset of the final member, from the last pointer followed.
    pub offset: i32,
    /// The size of the final member.
    pub bytes: u32,
    /// The type of the final member.
    pub type_id: TypeId,
}

/// A `struct btf_type`, and its offset in the table.
#[derive(Clone, Copy)]
struct Entry {
    at: usize,
    /// The offset of its name in the string section.
    name: u32,
    kind: u32,
    /// `vlen`: how many members, parameters or enumerators follow it.
    items: usize,
    /// A size or a type ID, depending on the kind.
    operand: u32,
}

impl Entry {
    #[inline]
    fn at(types: &[u8], at: usize) -> Option<Self> {
        let head = types.get(at..at + 12)?;
        let (name, info, operand) = (word(head, 0)?, word(head, 4)?, word(head, 8)?);
        Some(Self {
            at,
            name,
            kind: (info >> 24) & 0x1f,
            items: info as usize & 0xffff,
            operand,
        })
    }

    fn is_short_anonymous_enum(self) -> bool {
        self.kind == ENUM && self.name == 0 && self.items <= MAX_SHORT_ENUM
    }

    /// Whether this is the entry that `name` asks for.
    fn is(self, name: Name, types: &[u8], strings: &[u8]) -> bool {
        match (name, self.kind) {
            (Name::Struct(name), STRUCT)
            | (Name::Function(name), FUNCTION)
            | (Name::Typedef(name), TYPEDEF)
            | (Name::Enum(name), ENUM) => is_named(strings, self.name, name),
            (Name::EnumWith(name), ENUM) => self.enumerator(types, strings, name).is_some(),
            _ => false,
        }
    }

    /// The offset of the value of this enum's member `name`. A `struct btf_enum` is a name and a
    /// value.
    fn enumerator(self, types: &[u8], strings: &[u8], name: &str) -> Option<usize> {
        let mut members = (0..self.items).map(|index| self.at + 12 + 8 * index);
        let is_it = |&at: &usize| word(types, at).is_some_and(|own| is_named(strings, own, name));
        members.find(is_it).map(|at| at + 4)
    }

    /// The offset of the next entry, or `None` if this entry is of an unknown kind.
    #[inline]
    fn end(self) -> Option<usize> {
        let &(fixed, each) = TAILS.get(self.kind as usize)?;
        Some(self.at + 12 + usize::from(fixed) + usize::from(each) * self.items)
    }
}

/// The 32-bit word at a byte offset.
fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Whether the string at offset `at` of the string section is `name`.
fn is_named(strings: &[u8], at: u32, name: &str) -> bool {
    let rest = strings
        .get(at as usize..)
        .and_then(|text| text.strip_prefix(name.as_bytes()));
    rest.is_some_and(|rest| rest.first() == Some(&0))
}

/// The kernel's BTF. `types` and `strings` are its two sections within `data`.
pub(super) struct Btf {
    data: BtfData,
    types: Range<usize>,
    strings: Range<usize>,
    /// Where entries 1, 17, 33 and so on start.
    checkpoints: Vec<u32>,
    /// The enums that were looked for and found.
    enums: Vec<Entry>,
}

impl Btf {
    /// Looks up `names` in the table that `data` holds.
    pub fn new<const N: usize>(
        data: BtfData,
        names: [Name; N],
    ) -> Result<(Self, [Option<TypeId>; N]), Unsupported> {
        // In `struct btf_header`, the header's length is at byte 4. Each section's offset from the
        // end of the header, and its length, are at byte 8 for types and at byte 16 for strings.
        let section = |at| {
            let start = word(&data, 4)? as usize + word(&data, at)? as usize;
            let range = start..start + word(&data, at + 4)? as usize;
            (data.starts_with(&MAGIC.to_ne_bytes()) && range.end <= data.len()).then_some(range)
        };
        let (types, strings) = section(8)
            .zip(section(16))
            .ok_or("the kernel's BTF is malformed")?;
        let mut btf = Self {
            data,
            types,
            strings,
            checkpoints: Vec::new(),
            enums: Vec::new(),
        };
        let found = btf
            .search_sorted(names)
            .unwrap_or_else(|| btf.search(names));
        Ok((btf, found))
    }

    /// As [`search`](Self::search), for a table whose anonymous entries come first, followed by the
    /// others in order of name. Returns `None` unless it finds every name, so it need not be sure
    /// that the table is sorted.
    fn search_sorted<const N: usize>(&mut self, names: [Name; N]) -> Option<[Option<TypeId>; N]> {
        let (types, strings) = (
            &self.data[self.types.clone()],
            &self.data[self.strings.clone()],
        );
        Entry::at(types, 0).filter(|first| first.name == 0)?;
        let (mut short_enums, mut at, mut id) = (Vec::new(), 0, 0);
        while let Some(entry) = Entry::at(types, at) {
            if id % STRIDE == 0 {
                self.checkpoints.push(at as u32);
            }
            id += 1;
            // Most entries are functions. With a branch for them, the CPU can go on to the next
            // entry before it has loaded this one.
            if entry.kind == FUNCTION {
                at += ENTRY_BYTES;
                continue;
            }
            if entry.is_short_anonymous_enum() {
                short_enums.push((TypeId(id), entry));
            }
            at = entry.end()?;
        }

        let text_of = |entry: Entry| {
            let text = strings.get(entry.name as usize..).unwrap_or_default();
            &text[..memchr::memchr(0, text).unwrap_or(0)]
        };
        let mut found = [None; N];
        for (name, found) in names.into_iter().zip(&mut found) {
            let is_it = |&(_, entry): &(TypeId, Entry)| entry.is(name, types, strings);
            let (id, entry) = match name {
                Name::EnumWith(_) => short_enums.iter().copied().find(is_it)?,
                Name::Struct(text)
                | Name::Function(text)
                | Name::Typedef(text)
                | Name::Enum(text) => {
                    let is_before = |entry| text_of(entry) < text.as_bytes();
                    let after = (self.checkpoints).partition_point(|&at| {
                        Entry::at(types, at as usize).is_some_and(is_before)
                    });
                    let start = after.checked_sub(1)?;
                    let first = Entry::at(types, self.checkpoints[start] as usize);
                    let entries = successors(first, |entry| Entry::at(types, entry.end()?));
                    let ids = (start as u32 * STRIDE + 1..).map(TypeId);
                    ids.zip(entries).take(2 * STRIDE as usize).find(is_it)?
                }
            };
            *found = Some(id);
            self.enums
                .extend(Some(entry).filter(|entry| entry.kind == ENUM));
        }
        Some(found)
    }

    /// Finds the type ID of each name, and records checkpoints on the way.
    fn search<const N: usize>(&mut self, names: [Name; N]) -> [Option<TypeId>; N] {
        (self.checkpoints, self.enums) = Default::default();
        let (types, strings) = (
            &self.data[self.types.clone()],
            &self.data[self.strings.clone()],
        );
        // Comparing the first four bytes of the name rules out nearly every entry.
        let starts = names.map(|name| match name {
            Name::Struct(name) | Name::Function(name) | Name::Typedef(name) | Name::Enum(name) => {
                word(name.as_bytes(), 0).unwrap_or(0)
            }
            Name::EnumWith(_) => u32::MAX,
        });
        let is_candidate = |entry: Entry| match entry.name {
            0 => entry.is_short_anonymous_enum(),
            name => starts.contains(&word(strings, name as usize).unwrap_or(0)),
        };
        let mut found = [None; N];
        let (mut id, mut next) = (0, Entry::at(types, 0));
        while let Some(entry) = next {
            if id % STRIDE == 0 {
                self.checkpoints.push(entry.at as u32);
            }
            id += 1;
            if is_candidate(entry)
                && let Some(index) = names
                    .iter()
                    .position(|&name| entry.is(name, types, strings))
            {
                found[index].get_or_insert(TypeId(id));
                if entry.kind == ENUM {
                    self.enums.push(entry);
                }
                if !found.contains(&None) {
                    break;
                }
            }
            next = entry.end().and_then(|end| Entry::at(types, end));
        }
        found
    }

    fn types(&self) -> &[u8] {
        &self.data[self.types.clone()]
    }

    /// The entry for a type, beneath any typedefs and qualifiers.
    fn resolve(&self, TypeId(mut id): TypeId) -> Option<(TypeId, Entry)> {
        loop {
            let index = id.checked_sub(1)?;
            let checkpoint =
                ((index / STRIDE) as usize).min(self.checkpoints.len().checked_sub(1)?);
            let mut entry = Entry::at(self.types(), self.checkpoints[checkpoint] as usize)?;
            for _ in checkpoint as u32 * STRIDE..index {
                entry = Entry::at(self.types(), entry.end()?)?;
            }
            if !matches!(entry.kind, TYPEDEF..=RESTRICT | TYPE_TAG) {
                return Some((TypeId(id), entry));
            }
            id = entry.operand;
        }
    }

    /// An array's element type and length.
    fn array(&self, entry: Entry) -> Option<(TypeId, u32)> {
        let (element, len) = (
            word(self.types(), entry.at + 12)?,
            word(self.types(), entry.at + 20)?,
        );
        (entry.kind == ARRAY).then_some((TypeId(element), len))
    }

    pub fn size_of(&self, id: TypeId) -> Option<u32> {
        let (_, entry) = self.resolve(id)?;
        match entry.kind {
            INT | STRUCT | UNION | ENUM => Some(entry.operand),
            POINTER => Some(8),
            _ => self
                .array(entry)
                .and_then(|(element, len)| self.size_of(element)?.checked_mul(len)),
        }
    }

    /// A member's offset and type. It looks inside anonymous structs and unions, and ignores bit
    /// fields.
    fn member(&self, parent: TypeId, name: &str) -> Option<(u32, TypeId)> {
        let (_, entry) = self
            .resolve(parent)
            .filter(|(_, e)| matches!(e.kind, STRUCT | UNION))?;
        let strings = &self.data[self.strings.clone()];
        let members = self.types().get(entry.at + 12..entry.end()?)?;
        // A `struct btf_member` is a name, a type and an offset in bits. The top byte of that
        // offset is the width of a bit field.
        members.chunks_exact(12).find_map(|member| {
            let (own_name, type_id, bits) =
                (word(member, 0)?, TypeId(word(member, 4)?), word(member, 8)?);
            if own_name == 0 {
                self.member(type_id, name)
                    .map(|(offset, type_id)| (bits / 8 + offset, type_id))
            } else {
                (is_named(strings, own_name, name) && bits >> 24 == 0)
                    .then_some((bits / 8, type_id))
            }
        })
    }

    /// The value of a member of one of the enums that [`new`](Self::new) looked for.
    pub fn enumerator(&self, name: &str) -> Option<u32> {
        word(&self.data, self.enumerator_position(name)?)
    }

    /// Where in the table's data that value is.
    pub fn enumerator_position(&self, name: &str) -> Option<usize> {
        let strings = &self.data[self.strings.clone()];
        let find = |entry: &Entry| entry.enumerator(self.types(), strings, name);
        Some(self.types.start + self.enums.iter().find_map(find)?)
    }

    /// Resolves a path such as `signal->pids[PIDTYPE_SID]->level`, starting at a pointer to `from`.
    /// A subscript is a number or an [`enumerator`](Self::enumerator). Where kernels differ, `|`
    /// separates the paths to try.
    pub fn route(&self, from: TypeId, paths: &str) -> Result<Route, Unsupported> {
        let route = paths.split('|').find_map(|path| self.follow(from, path));
        route.ok_or_else(|| format!("this kernel's structures have no `{paths}`").into())
    }

    /// Resolves one path, without alternatives.
    fn follow(&self, from: TypeId, path: &str) -> Option<Route> {
        let (mut hops, mut offset, mut type_id) = (Vec::new(), 0, from);
        for (index, leg) in path.split("->").enumerate() {
            if index > 0 {
                hops.push(std::mem::take(&mut offset) as i32);
                type_id = self.target(type_id)?;
            }
            for step in leg.split('.') {
                let (name, subscript) = step.split_once('[').unwrap_or((step, ""));
                let within;
                (within, type_id) = self.member(type_id, name)?;
                offset += within;
                if let Some(subscript) = subscript.strip_suffix(']') {
                    (type_id, _) = self.array(self.resolve(type_id)?.1)?;
                    let index = subscript
                        .parse()
                        .ok()
                        .or_else(|| self.enumerator(subscript));
                    offset += index? * self.size_of(type_id)?;
                }
            }
        }
        Some(Route {
            hops,
            offset: offset as i32,
            bytes: self.size_of(type_id)?,
            type_id,
        })
    }

    /// What a pointer type points to.
    pub fn target(&self, pointer: TypeId) -> Option<TypeId> {
        let (_, entry) = self
            .resolve(pointer)
            .filter(|(_, entry)| entry.kind == POINTER)?;
        self.resolve(TypeId(entry.operand)).map(|(id, _)| id)
    }
}

#[cfg(test)]
mod tests {
    use throng_testkit::{Need, require};

    use super::super::testing::kernel_is_at_least;
    use super::*;

    #[test]
    fn a_sorted_table_is_searched_by_bisection_with_the_same_result() {
        require!(Need::Bpf);
        let names = [
            Name::Struct("task_struct"),
            Name::Function("bpf_iter_task"),
            Name::Struct("bpf_iter__task"),
            Name::Enum("pid_type"),
            Name::EnumWith("MM_FILEPAGES"),
        ];
        let (mut btf, _) = Btf::new(BtfData::open().unwrap(), names).unwrap();
        let by_scanning = btf.search(names);
        assert!(!by_scanning.contains(&None));
        btf.checkpoints.clear();
        let by_bisection = btf.search_sorted(names);
        assert_eq!(
            by_bisection,
            kernel_is_at_least(7, 0).then_some(by_scanning)
        );
    }
}
