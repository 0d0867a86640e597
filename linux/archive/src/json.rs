//! Writing JSON, quickly and without loss.
//!
//! A task's name or command line can hold any bytes. Where they are not UTF-8, the string has
//! U+FFFD in their place, and is followed by a second key, `KEY_hex`, whose value is all the
//! original bytes in hexadecimal. All control characters are escaped, so the output is safe to show
//! on a terminal.

#![allow(missing_docs)]

use std::io::Write;

/// Tools that keep numbers as doubles, such as jq, round integers that are larger than this.
pub const MAX_EXACT: u64 = 1 << 53;

/// A JSON object that is being written. Each method appends one key and its value. Keys are written
/// as they are, so they must not need escaping.
pub struct Object<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

/// Appends the object that `fill` describes, and a newline.
pub fn push_line(out: &mut Vec<u8>, fill: impl FnOnce(&mut Object<'_>)) {
    push_object(out, fill);
    out.push(b'\n');
}

fn push_object(out: &mut Vec<u8>, fill: impl FnOnce(&mut Object<'_>)) {
    out.push(b'{');
    fill(&mut Object {
        out,
        is_empty: true,
    });
    out.push(b'}');
}

impl Object<'_> {
    /// Writes a key, and returns the buffer. The caller must append a value.
    #[inline(always)]
    pub fn key(&mut self, key: &str) -> &mut Vec<u8> {
        let is_first = std::mem::take(&mut self.is_empty);
        self.out
            .extend_from_slice(if is_first { b"\"" } else { b",\"" });
        self.out.extend_from_slice(key.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    /// The text written so far. The caller may take it away, to write it out.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.out
    }

    pub fn null(&mut self, key: &str) -> &mut Self {
        self.key(key).extend_from_slice(b"null");
        self
    }

    #[inline]
    pub fn number(&mut self, key: &str, number: impl itoa::Integer) -> &mut Self {
        push_number(self.key(key), number);
        self
    }

    /// Writes a number, or a string of its digits if it is larger than [`MAX_EXACT`].
    #[inline]
    pub fn number_or_string(
        &mut self,
        key: &str,
        number: impl itoa::Integer + Into<i128>,
    ) -> &mut Self {
        if number.into().unsigned_abs() <= MAX_EXACT.into() {
            self.number(key, number)
        } else {
            self.text(key, itoa::Buffer::new().format(number))
        }
    }

    pub fn hexadecimal(&mut self, key: &str, bytes: &[u8]) -> &mut Self {
        push_hexadecimal(bytes, self.key(key));
        self
    }

    pub fn number_or_null(&mut self, key: &str, number: Option<impl itoa::Integer>) -> &mut Self {
        match number {
            Some(number) => self.number(key, number),
            None => self.null(key),
        }
    }

    /// Writes a number with `places` decimal places, or `null` if it is not finite.
    pub fn decimal(&mut self, key: &str, number: impl Into<f64>, places: usize) -> &mut Self {
        let number = number.into();
        if !number.is_finite() {
            return self.null(key);
        }
        drop(write!(self.key(key), "{number:.places$}"));
        self
    }

    pub fn flag(&mut self, key: &str, value: bool) -> &mut Self {
        drop(write!(self.key(key), "{value}"));
        self
    }

    pub fn flag_or_null(&mut self, key: &str, value: Option<bool>) -> &mut Self {
        match value {
            Some(value) => self.flag(key, value),
            None => self.null(key),
        }
    }

    /// Writes a string, and `KEY_hex` too if the text is not UTF-8.
    pub fn text(&mut self, key: &str, text: impl AsRef<[u8]>) -> &mut Self {
        push_text(key, text.as_ref(), self.key(key));
        self
    }

    pub fn text_or_null(&mut self, key: &str, text: Option<impl AsRef<[u8]>>) -> &mut Self {
        match text {
            Some(text) => self.text(key, text),
            None => self.null(key),
        }
    }

    pub fn object(&mut self, key: &str, fill: impl FnOnce(&mut Object<'_>)) -> &mut Self {
        push_object(self.key(key), fill);
        self
    }

    /// Writes an array with an object for each item.
    pub fn objects<T>(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item = T>,
        mut fill: impl FnMut(&mut Object<'_>, T),
    ) -> &mut Self {
        self.array(key, items, |out, item| {
            push_object(out, |object| fill(object, item))
        })
    }

    pub fn strings(&mut self, key: &str, items: impl IntoIterator<Item: AsRef<str>>) -> &mut Self {
        self.array(key, items, |out, item| {
            push_text(key, item.as_ref().as_bytes(), out)
        })
    }

    pub fn numbers(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item: itoa::Integer>,
    ) -> &mut Self {
        self.array(key, items, push_number)
    }

    fn array<T>(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item = T>,
        mut push: impl FnMut(&mut Vec<u8>, T),
    ) -> &mut Self {
        let out = self.key(key);
        out.push(b'[');
        for (index, item) in items.into_iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            push(out, item);
        }
        out.push(b']');
        self
    }
}

/// Appends a string, and a second key `KEY_hex` if the text is not UTF-8. DEL and the C1 controls
/// are escaped too, although JSON does not require it.
#[inline]
pub fn push_text(key: &str, text: &[u8], out: &mut Vec<u8>) {
    let mut is_utf8 = true;
    out.push(b'"');
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => out.extend_from_slice(&[b'\\', character as u8]),
                ' '..='~' => out.push(character as u8),
                '\n' => out.extend_from_slice(b"\\n"),
                _ if character.is_control() => drop(write!(out, "\\u{:04x}", u32::from(character))),
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        for _ in chunk.invalid() {
            out.extend_from_slice("\u{fffd}".as_bytes());
            is_utf8 = false;
        }
    }
    out.push(b'"');
    if !is_utf8 {
        drop(write!(out, ",\"{key}_hex\":"));
        push_hexadecimal(text, out);
    }
}

/// Appends a number in decimal.
#[inline]
pub fn push_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The numbers in a list that is separated by spaces, as a task's supplementary groups are.
pub fn parse_numbers(text: &[u8]) -> impl Iterator<Item = u32> {
    let words = str::from_utf8(text).unwrap_or_default().split(' ');
    words.filter_map(|word| word.parse().ok())
}

fn push_hexadecimal(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |number: u8| b"0123456789abcdef"[usize::from(number)];
    out.push(b'"');
    out.extend(
        bytes
            .iter()
            .flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]),
    );
    out.push(b'"');
}
