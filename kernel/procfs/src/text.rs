//! Reading numbers from the kernel's text.

use core::fmt;

/// A file's text was not in Linux's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// The value at fault, by its name in `proc(5)`.
    value: &'static str,
}

impl ParseError {
    pub(crate) const fn at(value: &'static str) -> Self {
        Self { value }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` is missing or malformed", self.value)
    }
}

impl core::error::Error for ParseError {}

/// The words of a text, between any white space.
pub(crate) struct Words<'a>(pub &'a [u8]);

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let text = self.0.trim_ascii_start();
        let end = text.iter().position(u8::is_ascii_whitespace);
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        (!word.is_empty()).then_some(word)
    }
}

impl Words<'_> {
    /// Takes a decimal number that fits `T`.
    pub fn number<T: TryFrom<i128>>(&mut self, name: &'static str) -> Result<T, ParseError> {
        let value = self.next().and_then(|word| match word {
            [b'-', digits @ ..] => unsigned(digits, 10).map(|n| -i128::from(n)),
            digits => unsigned(digits, 10).map(i128::from),
        });
        value
            .and_then(|n| T::try_from(n).ok())
            .ok_or(ParseError::at(name))
    }

    /// Takes a hexadecimal signal set. Signals past 64, which MIPS has, are dropped.
    pub fn mask(&mut self, name: &'static str) -> Result<u64, ParseError> {
        self.next()
            .and_then(|word| unsigned(&word[word.len().saturating_sub(16)..], 16))
            .ok_or(ParseError::at(name))
    }

    /// Passes over `count` words.
    pub fn pass(&mut self, count: usize) {
        self.take(count).for_each(drop);
    }
}

fn unsigned(digits: &[u8], radix: u32) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |value, &digit| {
        let digit = char::from(digit).to_digit(radix)?;
        value.checked_mul(radix.into())?.checked_add(digit.into())
    })
}
