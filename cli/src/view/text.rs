//! Building text for a terminal.
//!
//! A task's name and arguments can hold any bytes, including escape sequences. [`fit`] and
//! [`sanitize`] make such text safe: they replace unprintable characters with `?` or `.`, as procps
//! does.
//!
//! procps prints Unicode's invisible format characters, with which a name can pass for another or
//! reverse the rest of its line. [`fit`] keeps them, and is for output that must match procps's.
//! [`sanitize`] replaces them, and is for everything else.

pub use super::json::{parse_numbers, push_number};
use super::locale::Charset;
use super::procps;

/// Quotes and escapes a command-line argument for an error message.
pub fn quote(arg: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(arg))
}

/// A string of up to eight printable ASCII bytes, packed into a `u64`.
///
/// Most values in a listing are this short. In this form they can be built, compared and copied
/// without a loop over memory or a call to `memcpy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShortStr {
    /// The first character is the least significant byte.
    bytes: u64,
    len: usize,
}

impl ShortStr {
    const CAPACITY: usize = 8;

    /// The caller must know that `text` is printable ASCII of at most eight bytes.
    #[inline]
    pub fn new(text: &[u8]) -> Self {
        text.iter()
            .fold(Self::default(), |short, &byte| short.append(byte))
    }

    /// Returns `None` if `text` is too long, or is not printable ASCII.
    pub fn if_fits(text: &[u8]) -> Option<Self> {
        (text.len() <= Self::CAPACITY && is_printable_ascii(text)).then(|| Self::new(text))
    }

    /// Formats a number in decimal, or returns `None` if that would not leave `spare` bytes free.
    #[inline]
    pub fn of_number(number: u64, spare: u32) -> Option<Self> {
        let limit = 10u32.pow(Self::CAPACITY as u32 - spare);
        let mut rest = u32::try_from(number)
            .ok()
            .filter(|&number| number < limit)?;
        let mut short = Self::default();
        loop {
            short = short.prepend(b'0' + (rest % 10) as u8);
            rest /= 10;
            if rest == 0 {
                return Some(short);
            }
        }
    }

    /// Adds a byte at the end. The string must not be full.
    #[inline]
    pub fn append(self, byte: u8) -> Self {
        Self {
            bytes: self.bytes | u64::from(byte) << (8 * self.len),
            len: self.len + 1,
        }
    }

    /// Adds a byte at the start. The string must not be full.
    #[inline]
    fn prepend(self, byte: u8) -> Self {
        Self {
            bytes: self.bytes << 8 | u64::from(byte),
            len: self.len + 1,
        }
    }

    /// Adds spaces at the start until the length is `cells`, which must be at most eight.
    #[inline]
    pub fn padded(mut self, cells: usize) -> Self {
        while self.len < cells {
            self = self.prepend(b' ');
        }
        self
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// Copies the string to `dest`, which must have the same length.
    #[inline]
    pub fn write_over(self, dest: &mut [u8]) {
        dest.iter_mut()
            .zip(self.bytes.to_le_bytes())
            .for_each(|(old, new)| *old = new);
    }

    /// Appends the string to `out`.
    #[inline]
    pub fn push_onto(self, out: &mut Vec<u8>) {
        // Copying all eight bytes and truncating is faster than a copy of variable length.
        out.extend_from_slice(&self.bytes.to_le_bytes());
        out.truncate(out.len() - Self::CAPACITY + self.len);
    }
}

/// Appends `count` spaces. For a small count it makes one copy of fixed size, and truncates.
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

/// Whether every byte is printable ASCII.
fn is_printable_ascii(text: &[u8]) -> bool {
    // Unlike `all`, `fold` has no early exit, so the compiler can vectorize it.
    text.iter().fold(true, |printable, byte| {
        printable & matches!(byte, b' '..=b'~')
    })
}

/// Replaces the unprintable characters in `out[start..]`, truncates that text to `max_cells` cells,
/// and returns its width in cells.
#[inline]
pub fn fit(out: &mut Vec<u8>, start: usize, max_cells: usize, charset: Charset) -> usize {
    if is_printable_ascii(&out[start..]) {
        out.truncate(start.saturating_add(max_cells));
        return out.len() - start;
    }
    fit_slow(out, start, max_cells, charset)
}

/// Returns `text` with its unprintable and invisible characters replaced.
pub fn sanitize(text: &[u8], charset: Charset) -> String {
    let mut out = text.to_vec();
    fit(&mut out, 0, usize::MAX, charset);
    replace_invisible(&mut out, 0);
    String::from_utf8(out).expect("cleaned text is UTF-8")
}

/// Returns a message of one or more lines with `?` for its other control characters and its
/// invisible ones. Unlike [`sanitize`], it works before the locale is loaded.
pub fn sanitize_message(message: &str) -> String {
    message.replace(
        |c: char| (c.is_control() && c != '\n') || is_invisible(c),
        "?",
    )
}

/// Replaces each invisible character in `out[start..]` with `?`.
pub fn replace_invisible(out: &mut Vec<u8>, start: usize) {
    if out[start..].is_ascii() {
        return;
    }
    for chunk in out.split_off(start).utf8_chunks() {
        out.extend_from_slice(chunk.valid().replace(is_invisible, "?").as_bytes());
        out.extend_from_slice(chunk.invalid());
    }
}

/// Whether a character changes the direction or layout of the text around it, or shows nothing.
/// These are Unicode's default ignorable code points except the variation selectors, which only
/// choose a glyph, and also its line and paragraph separators and its annotation and hieroglyph
/// format controls.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{ad}'
            | '\u{34f}'
            | '\u{61c}'
            | '\u{115f}'..='\u{1160}'
            | '\u{17b4}'..='\u{17b5}'
            | '\u{180e}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{3164}'
            | '\u{feff}'
            | '\u{ffa0}'
            | '\u{fff0}'..='\u{fffb}'
            | '\u{13430}'..='\u{1343f}'
            | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e00ff}'
            | '\u{e01f0}'..='\u{e0fff}'
    )
}

/// A count followed by a noun in the singular or plural, such as `1 thread` or `2 processes`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// The slow path of [`fit`], for text that is not all printable ASCII.
#[cold]
fn fit_slow(out: &mut Vec<u8>, start: usize, max_cells: usize, charset: Charset) -> usize {
    let mut text = out.split_off(start);
    if procps::DECODES_BEYOND_UNICODE.get() {
        clamp_to_unicode(&mut text);
    }
    replace_control_bytes(&mut text, charset);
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
        if used >= max_cells || used + cells > max_cells {
            break;
        }
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        used += cells;
    }
    used
}

/// Turns each four-byte sequence for a code point above U+10FFFF into U+10FFFF, which is
/// unprintable.
fn clamp_to_unicode(text: &mut [u8]) {
    for at in 0..text.len() {
        if let [0xf4, 0x90..=0xbf, 0x80..=0xbf, 0x80..=0xbf, ..] = text[at..] {
            char::MAX.encode_utf8(&mut text[at..]);
        }
    }
}

/// Replaces control bytes in place, by procps's rules.
///
/// In UTF-8 text a control byte becomes `?`. In any other encoding, a control byte becomes `.` and
/// a byte that is not ASCII becomes `?`. The rest of a UTF-8 text is treated in that second way
/// too, from the first byte that cannot start a complete character. Later versions of procps differ
/// as [`procps::RESUMES_UTF8`] and [`procps::CONTROL_BYTE_OUTSIDE_UTF8`] say.
pub fn replace_control_bytes(text: &mut [u8], charset: Charset) {
    if charset == Charset::Utf8 && procps::RESUMES_UTF8.get() {
        return replace_controls_and_invalid_bytes(text);
    }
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
            _ => *byte = procps::CONTROL_BYTE_OUTSIDE_UTF8.get(),
        }
    }
}

/// Replaces with `?` each byte that is not UTF-8, or is part of a control character or, in
/// some versions, of a private-use character.
fn replace_controls_and_invalid_bytes(mut text: &mut [u8]) {
    let is_replaced = |character: char| match character {
        '\u{e000}'..='\u{f8ff}' | '\u{f0000}'..='\u{ffffd}' | '\u{100000}'..='\u{10fffd}' => {
            procps::REPLACES_PRIVATE_USE.get()
        }
        _ => character.is_control(),
    };
    while !text.is_empty() {
        let start = text[..text.len().min(char::MAX_LEN_UTF8)]
            .utf8_chunks()
            .next();
        let character = start.and_then(|chunk| chunk.valid().chars().next());
        let (bytes, rest) = text.split_at_mut(character.map_or(1, char::len_utf8));
        if character.is_none_or(is_replaced) {
            bytes.fill(b'?');
        }
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fit_never_leaves_a_control_character() {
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
