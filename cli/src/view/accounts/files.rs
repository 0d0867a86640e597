//! Looking up accounts in passwd(5) and group(5), without the C library.
//!
//! As in glibc, each look-up reads the file again, so `top` sees an account that is added while it runs.
//! The first entry that matches wins, and a line that is not an entry is skipped.

use std::fs;

use super::{AccountKind, Database};

/// The accounts in the files. A file that cannot be read has none.
pub const FILES: Database = Database {
    name_of: |kind, id| name_in(&fs::read(path(kind)).ok()?, id).map(Vec::from),
    id_of: |kind, name| id_in(&fs::read(path(kind)).ok()?, name),
};

pub fn path(kind: AccountKind) -> &'static str {
    match kind {
        AccountKind::User => "/etc/passwd",
        AccountKind::Group => "/etc/group",
    }
}

fn name_in(text: &[u8], id: u32) -> Option<&[u8]> {
    entries(text).find_map(|entry| (entry.1 == id).then_some(entry.0))
}

fn id_in(text: &[u8], name: &[u8]) -> Option<u32> {
    entries(text).find_map(|entry| (entry.0 == name).then_some(entry.1))
}

/// The name and ID of each entry. In both files they are the first and third fields.
fn entries(text: &[u8]) -> impl Iterator<Item = (&[u8], u32)> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.trim_ascii().split(|&byte| byte == b':');
        let (name, id) = (fields.next()?, fields.nth(1)?);
        // `+` and `-` begin the lines that include or exclude the accounts of NIS.
        if matches!(name.first()?, b'#' | b'+' | b'-') {
            return None;
        }
        Some((name, str::from_utf8(id.trim_ascii()).ok()?.parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_were_edited_by_hand_are_read() {
        let text = b"\xef\xbb\xbfroot:x:0:0::/root:/bin/sh\r\n\r\n  indented:x:1:\nshort:x:2\r\n\
            caf\xe9:x:003:3:Ren\xe9::\nlast::4294967294:1::/:";
        let expected: [(&[u8], u32); 5] = [
            (b"root", 0),
            (b"indented", 1),
            (b"short", 2),
            (b"caf\xe9", 3),
            (b"last", u32::MAX - 1),
        ];
        assert_eq!(entries(text).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_line_that_is_no_entry_hides_no_other() {
        let text =
            b"#old:x:5:5:::\n+nis::5:5:::\n-gone::5:5:::\n+::::::\n:x:5:5:::\nno id:x::5:::\n\
            negative:x:-5:5:::\nhuge:x:4294967301:5:::\nwords\n\0\0\0\nreal:x:5:5:::\n";
        assert_eq!(entries(text).collect::<Vec<_>>(), [(&b"real"[..], 5)]);
    }

    #[test]
    fn the_first_of_two_entries_wins() {
        let text = b"root:x:0:0:::\ntoor:x:0:0:::\nroot:x:7:7:::\n";
        assert_eq!(name_in(text, 0), Some(&b"root"[..]));
        assert_eq!(
            [&b"root"[..], b"toor", b"roo"].map(|name| id_in(text, name)),
            [Some(0), Some(0), None]
        );
    }
}
