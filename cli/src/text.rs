//! Making a task's bytes safe for a terminal, with the same marks as procps.

use crate::locale::{self, Charset};

/// A word of the user's, quoted for a message.
pub fn quote(word: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(word))
}

pub fn push_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn is_plain(text: &[u8]) -> bool {
    // Without an early exit, this is vectorised.
    text.iter()
        .fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'))
}

/// Cleans what `out` holds from `start` on, cuts it to `room` cells, and returns the cells used.
#[inline]
pub fn fit(out: &mut Vec<u8>, start: usize, room: usize, charset: Charset) -> usize {
    if is_plain(&out[start..]) {
        out.truncate(start.saturating_add(room));
        return out.len() - start;
    }
    fit_unusual(out, start, room, charset)
}

#[cold]
fn fit_unusual(out: &mut Vec<u8>, start: usize, room: usize, charset: Charset) -> usize {
    let mut text = out.split_off(start);
    mask(&mut text, charset);
    let characters = text.utf8_chunks().flat_map(|chunk| {
        chunk
            .valid()
            .chars()
            .chain(chunk.invalid().iter().map(|_| '?'))
    });
    let mut used = 0;
    for character in characters {
        let (character, cells) = match character {
            ' '..='~' => (character, 1),
            _ => locale::cells(character).map_or(('?', 1), |cells| (character, cells)),
        };
        if used >= room || used + cells > room {
            break;
        }
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        used += cells;
    }
    used
}

/// Replaces control bytes with `?`. From the first byte that cannot start a character, the text is
/// no longer trusted: controls become `.`, and all that is not ASCII `?`.
pub fn mask(text: &mut [u8], charset: Charset) {
    let mut at = 0;
    while charset == Charset::Utf8 && at < text.len() {
        let len = match text[at] {
            0x00..=0x7f => 1,
            0xc2..=0xdf => 2,
            0xe0..=0xef => 3,
            0xf0..=0xf4 => 4,
            _ => break,
        };
        if at + len > text.len() {
            break;
        }
        if text[at].is_ascii_control() {
            text[at] = b'?';
        }
        at += len;
    }
    for byte in &mut text[at..] {
        match *byte {
            b' '..=b'~' => {}
            0x80.. => *byte = b'?',
            _ => *byte = b'.',
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pair_of_bytes_gets_a_control_through() {
        for charset in [Charset::Utf8, Charset::Ascii] {
            for pair in (0..=u16::MAX).map(u16::to_le_bytes) {
                let mut out = [b"\xe2", &pair[..], b" ", &pair[..]].concat();
                fit(&mut out, 0, usize::MAX, charset);
                let shown = String::from_utf8(out).unwrap();
                assert!(
                    !shown.contains(char::is_control),
                    "{pair:x?} gives {shown:?}"
                );
            }
        }
    }
}
