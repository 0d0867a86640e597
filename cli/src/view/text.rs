//! Making a task's bytes safe for a terminal, with the same marks as procps.

pub use super::json::{parse_numbers, push_number};
use super::locale::Charset;

/// A word of the user's, quoted for a message.
pub fn quote(word: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(word))
}

/// Up to eight printable ASCII bytes, in a register. Most of a listing is such words, and they can
/// be built and copied without a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShortStr {
    /// The first byte is the lowest.
    bytes: u64,
    len: usize,
}

impl ShortStr {
    const CAPACITY: usize = 8;

    /// Takes text that is known to fit.
    #[inline]
    pub fn new(text: &[u8]) -> Self {
        text.iter()
            .fold(Self::default(), |word, &byte| word.append(byte))
    }

    pub fn if_fits(text: &[u8]) -> Option<Self> {
        (text.len() <= Self::CAPACITY && is_plain(text)).then(|| Self::new(text))
    }

    /// The digits of a number, if they leave room for `spare` more bytes.
    #[inline]
    pub fn of_number(number: u64, spare: u32) -> Option<Self> {
        let limit = 10u32.pow(Self::CAPACITY as u32 - spare);
        let mut rest = u32::try_from(number)
            .ok()
            .filter(|&number| number < limit)?;
        let mut word = Self::default();
        loop {
            word = word.after(b'0' + (rest % 10) as u8);
            rest /= 10;
            if rest == 0 {
                return Some(word);
            }
        }
    }

    /// With one more byte at the end.
    #[inline]
    pub fn append(self, byte: u8) -> Self {
        Self {
            bytes: self.bytes | u64::from(byte) << (8 * self.len),
            len: self.len + 1,
        }
    }

    #[inline]
    fn after(self, byte: u8) -> Self {
        Self {
            bytes: self.bytes << 8 | u64::from(byte),
            len: self.len + 1,
        }
    }

    /// With spaces in front, up to `cells`, which is at most eight.
    #[inline]
    pub fn padded(mut self, cells: usize) -> Self {
        while self.len < cells {
            self = self.after(b' ');
        }
        self
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// Fills `place`, which is as long as the word.
    #[inline]
    pub fn write_over(self, place: &mut [u8]) {
        place
            .iter_mut()
            .zip(self.bytes.to_le_bytes())
            .for_each(|(old, new)| *old = new);
    }

    #[inline]
    pub fn push_onto(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes.to_le_bytes());
        out.truncate(out.len() - Self::CAPACITY + self.len);
    }
}

#[inline]
pub fn push_spaces(out: &mut Vec<u8>, count: usize) {
    const BLOCK: [u8; 16] = [b' '; 16];
    let end = out.len() + count;
    if count <= BLOCK.len() {
        out.extend_from_slice(&BLOCK);
        out.truncate(end);
    } else {
        out.resize(end, b' ');
    }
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

/// The whole text, cleaned.
pub fn clean(text: &[u8], charset: Charset) -> String {
    let mut out = text.to_vec();
    fit(&mut out, 0, usize::MAX, charset);
    String::from_utf8(out).expect("cleaned text is UTF-8")
}

/// A count and its noun, such as `1 thread` or `2 processes`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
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
            _ => charset
                .width(character)
                .map_or(('?', 1), |cells| (character, cells)),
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
