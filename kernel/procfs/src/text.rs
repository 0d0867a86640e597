//! Reading numbers from the kernel's text.

use core::fmt;

/// A file's text was not in Linux's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// The value at fault, by its name in `proc(5)`.
    value: &'static str,
}

impl ParseError {
    /// An error in the value with this name.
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

/// An iterator over the words of a text, split at any run of white space. It holds the text that is
/// left.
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

impl<'a> Words<'a> {
    /// Parses the next word as a decimal number that fits `T`. `name` is for the error.
    #[inline]
    pub fn number<T>(&mut self, name: &'static str) -> Result<T, ParseError>
    where
        T: TryFrom<u64> + TryFrom<i64>,
    {
        let value = match self.0.trim_ascii_start() {
            [b'-', digits @ ..] => self
                .decimal(digits)
                .and_then(|size| T::try_from(0i64.checked_sub_unsigned(size)?).ok()),
            digits => self.decimal(digits).and_then(|size| T::try_from(size).ok()),
        };
        value.ok_or(ParseError::at(name))
    }

    /// Parses the digits at the start of `text`, and moves past them. It fails unless white space
    /// or the end of the text follows them.
    #[inline]
    fn decimal(&mut self, text: &'a [u8]) -> Option<u64> {
        let (mut value, mut rest) = (0u64, text);
        while let [digit @ b'0'..=b'9', after @ ..] = rest {
            value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
            rest = after;
        }
        self.0 = rest;
        (rest.len() < text.len() && rest.first().is_none_or(u8::is_ascii_whitespace))
            .then_some(value)
    }

    /// Parses the next word as a hexadecimal signal set. Signals above 64, which MIPS has, are
    /// dropped.
    pub fn mask(&mut self, name: &'static str) -> Result<u64, ParseError> {
        let word = self.next().ok_or(ParseError::at(name))?;
        let digits = &word[word.len().saturating_sub(16)..];
        let mask = digits.iter().try_fold(0, |mask, &digit| {
            Some(mask << 4 | u64::from(char::from(digit).to_digit(16)?))
        });
        mask.ok_or(ParseError::at(name))
    }

    /// Skips `count` words.
    pub fn skip_words(&mut self, count: usize) {
        self.take(count).for_each(drop);
    }
}
