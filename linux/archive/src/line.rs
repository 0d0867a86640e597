//! Parsing one line into keys and values. A value is checked to be valid JSON, but is not decoded
//! until it is asked for, so the values of unknown keys take no memory.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json::MAX_EXACT;

/// The most keys that an object may have, or items that [`Value::items`] collects from an array.
const MAX_ITEMS: usize = 1 << 20;
/// The most characters of a key or value that an error message quotes.
const MAX_SHOWN: usize = 40;

/// A JSON object: a whole line, or an object within one.
#[derive(Default)]
pub struct Line<'a> {
    entries: Vec<Entry<'a>>,
    /// A Bloom filter of its keys, so that looking for an absent key rarely needs a search.
    key_filter: u128,
}

/// One key of an object, with its value as JSON text.
struct Entry<'a> {
    key: Cow<'a, str>,
    json: &'a str,
    /// The decoded value, if it is not simply a slice of `json`.
    bytes: OnceCell<Vec<u8>>,
}

/// A value that has not been decoded, with its key for use in error messages.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    key: &'a str,
    json: &'a str,
}

/// The key's bit in `Line::key_filter`.
#[inline(always)]
fn key_bit(key: &str) -> u128 {
    let mix = |hash: u32, byte: u8| hash.wrapping_mul(37).wrapping_add(byte.into());
    1 << (key.bytes().fold(0, mix) % 127)
}

/// The contents of a JSON string, unescaped, or `None` if `json` is not a valid string.
fn unquoted(json: &str) -> Option<Cow<'_, str>> {
    let inside = json.strip_prefix('"')?.strip_suffix('"')?;
    if inside.contains('\\') {
        serde_json::from_str(json).ok().map(Cow::Owned)
    } else {
        Some(inside.into())
    }
}

impl<'de> Deserialize<'de> for Line<'de> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Line::default())
    }
}

impl<'de> Visitor<'de> for Line<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        self.entries.reserve(32);
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            if self.entries.len() == MAX_ITEMS {
                return Err(M::Error::custom(format_args!("more than {MAX_ITEMS} keys")));
            }
            let key = unquoted(key.get()).unwrap_or_default();
            self.key_filter |= key_bit(&key);
            self.entries.push(Entry {
                key,
                json: value.get(),
                bytes: OnceCell::new(),
            });
        }
        Ok(self)
    }
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Result<Self, serde_json::Error> {
        serde_json::from_str(text)
    }

    #[inline(always)]
    pub fn has(&self, key: &str) -> bool {
        self.key_filter & key_bit(key) != 0 && self.entries.iter().any(|entry| entry.key == key)
    }

    pub fn values(&self) -> impl Iterator<Item = Value<'_>> {
        self.entries.iter().map(Entry::value)
    }

    #[inline]
    fn entry(&self, key: &str) -> Result<&Entry<'a>, String> {
        let mut found = self.entries.iter().filter(|entry| entry.key == key);
        match (found.next(), found.next()) {
            (Some(entry), None) => Ok(entry),
            (None, _) => Err(format!("the key {key:?} is missing")),
            _ => Err(format!("the key {key:?} is there twice")),
        }
    }

    #[inline]
    pub fn get(&self, key: &str) -> Result<Value<'_>, String> {
        self.entry(key).map(Entry::value)
    }

    /// The bytes of the string under `key`, or those of `KEY_hex` if the line has that key.
    pub fn bytes(&self, key: &str) -> Result<&[u8], String> {
        self.decoded(key, |value| {
            Ok(match value.text()? {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            })
        })
    }

    /// As [`bytes`](Self::bytes), as a path.
    pub fn path(&self, key: &str) -> Result<PathBuf, String> {
        Ok(OsStr::from_bytes(self.bytes(key)?).into())
    }

    /// The bytes that `decode` makes of a value, or those of `KEY_hex` if the line has that key.
    pub fn decoded<'s>(
        &'s self,
        key: &str,
        decode: impl FnOnce(Value<'s>) -> Result<Cow<'s, [u8]>, String>,
    ) -> Result<&'s [u8], String> {
        let entry = self.entry(key)?;
        let lossy = decode(entry.value())?;
        let original = self
            .values()
            .find(|value| value.key.strip_suffix("_hex") == Some(key));
        Ok(
            match original.map_or_else(
                || Ok(lossy.clone()),
                |original| original.original_bytes(&lossy).map(Cow::Owned),
            )? {
                Cow::Borrowed(bytes) => bytes,
                Cow::Owned(bytes) => entry.bytes.get_or_init(|| bytes),
            },
        )
    }
}

impl Entry<'_> {
    fn value(&self) -> Value<'_> {
        Value {
            key: &self.key,
            json: self.json,
        }
    }
}

impl<'a> Value<'a> {
    pub fn key(self) -> &'a str {
        self.key
    }

    /// The error message for a wrong value. `what` describes a right one.
    #[cold]
    pub fn expected(self, what: impl fmt::Display) -> String {
        let shown = |text: &str| -> String {
            let cut = text.chars().take(MAX_SHOWN);
            cut.map(|c| if c.is_control() { '?' } else { c }).collect()
        };
        format!(
            "\"{}\" is {}, and not {what}",
            shown(self.key),
            shown(self.json)
        )
    }

    pub fn non_null(self) -> Option<Self> {
        (self.json != "null").then_some(self)
    }

    /// An integer, in any form that a JSON tool may have rewritten it to: `7`, `7.0`, `7e0` or
    /// `"7"`. It must be in the range of `T`.
    #[inline]
    pub fn number<T: TryFrom<i128>>(self) -> Result<T, String> {
        let number = self
            .json
            .parse::<u64>()
            .map(i128::from)
            .ok()
            .or_else(|| self.unusual_number());
        number
            .and_then(|number| number.try_into().ok())
            .ok_or_else(|| self.expected("a whole number in its range"))
    }

    /// An integer that is negative, quoted, or written with a fraction or an exponent.
    fn unusual_number(self) -> Option<i128> {
        if let Some(text) = unquoted(self.json) {
            return text.parse().ok();
        }
        let number = self.json.parse::<f64>().ok()?;
        (number.fract() == 0.0 && number.abs() <= MAX_EXACT as f64).then_some(number as i128)
    }

    /// A number from 0 to 1e12, which may have a fraction.
    pub fn decimal(self) -> Result<f64, String> {
        let number = self
            .json
            .parse()
            .ok()
            .filter(|number| (0.0..=1e12).contains(number));
        number
            .map(f64::abs)
            .ok_or_else(|| self.expected("a number from 0 to 1e12"))
    }

    /// A duration that is given in seconds, rounded to milliseconds.
    pub fn time(self) -> Result<Duration, String> {
        Ok(Duration::from_millis(
            (self.decimal()? * 1000.0).round() as u64
        ))
    }

    pub fn flag(self) -> Result<bool, String> {
        self.json
            .parse()
            .map_err(|_| self.expected("true or false"))
    }

    pub fn text(self) -> Result<Cow<'a, str>, String> {
        unquoted(self.json).ok_or_else(|| self.expected("a string of Unicode"))
    }

    pub fn hexadecimal(self) -> Result<Vec<u8>, String> {
        let text = self.text()?;
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8);
        let bytes = text.as_bytes().chunks(2).map(byte).collect::<Option<_>>();
        bytes.ok_or_else(|| self.expected("pairs of hexadecimal digits"))
    }

    /// Decodes the value of `KEY_hex`. `lossy` is the text of `KEY`. If the two disagree, someone
    /// has edited `KEY`, perhaps to remove a secret. This then fails, rather than bring the old
    /// bytes back, and the message tells the user to delete `KEY_hex`.
    pub fn original_bytes(self, lossy: &[u8]) -> Result<Vec<u8>, String> {
        let readable =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(['\u{fffd}', '\0'], "");
        let original =
            Some(self.hexadecimal()?).filter(|original| readable(original) == readable(lossy));
        original.ok_or_else(|| {
            self.expected("what the key before it shows (after editing that, remove this one)")
        })
    }

    pub fn object(self) -> Result<Line<'a>, String> {
        Line::parse(self.json).map_err(|_| self.expected("an object"))
    }

    /// Calls `take` with each item of an array.
    pub fn each(self, mut take: impl FnMut(Self) -> Result<(), String>) -> Result<(), String> {
        let mut rest = self
            .json
            .strip_prefix('[')
            .ok_or_else(|| self.expected("an array"))?;
        // The text is known to be valid JSON, so parsing an item fails only at the closing bracket.
        loop {
            let mut items = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
            let Some(Ok(item)) = items.next() else {
                return Ok(());
            };
            take(Self {
                json: item.get(),
                ..self
            })?;
            // Skip the item, and the comma or bracket after it.
            rest = &rest[items.byte_offset()..].trim_start()[1..];
        }
    }

    /// Decodes each item of an array with `read`.
    pub fn items<T>(self, read: impl Fn(Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut all = Vec::new();
        self.each(|item| {
            all.push(read(item)?);
            (all.len() <= MAX_ITEMS)
                .then_some(())
                .ok_or_else(|| self.expected(format_args!("at most {MAX_ITEMS} items")))
        })?;
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_can_be_spelled_as_any_tool_would() {
        let read = |json| Value { key: "n", json }.number::<i64>().ok();
        assert_eq!(
            ["7", "7.0", "7e0", "\"7\"", "-7"].map(read),
            [7, 7, 7, 7, -7].map(Some)
        );
        assert_eq!(
            [
                "7.5",
                "1e300",
                "null",
                "[7]",
                "\"x\"",
                "9223372036854775808"
            ]
            .map(read),
            [None; 6]
        );
    }

    #[test]
    fn an_array_gives_its_items_whatever_the_spacing() {
        let read = |json| Value { key: "n", json }.items(Value::number::<u8>).unwrap();
        assert_eq!(read("[ 1 ,\t2,\"3\" ]"), [1, 2, 3]);
        assert_eq!(read("[ ]"), [0; 0]);
    }
}
