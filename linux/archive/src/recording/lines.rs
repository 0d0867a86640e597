//! A list of lines of text, encoded as changes to the list of the sample before.
//!
//! Most lines hold a file such as `/proc/vmstat`, in which only numbers change. So a line is split into
//! its numbers and its *pattern*, which is the text with a `0` in place of each number. A line that has
//! the pattern of an earlier one is written as the numbers that differ.

use std::collections::HashMap;

use super::Invalid;
use super::varint::{self, Input};

/// The most that one list's patterns may add up to. A writer leaves out the lines that do not fit.
const MAX_BYTES: usize = 32 << 20;
/// Each line counts as at least this long.
const MIN_LINE_BYTES: usize = 64;
/// Any number of this many digits fits in 64 bits.
const MAX_DIGITS: usize = 19;

#[derive(Default)]
struct Line {
    pattern: Vec<u8>,
    numbers: Vec<u64>,
}

#[derive(Default)]
pub struct Lines(Vec<Line>);

impl Line {
    /// A number is a `0`, or a run of digits that starts with another.
    fn parse(mut text: &[u8]) -> Self {
        let (mut pattern, mut numbers) = (Vec::with_capacity(text.len()), Vec::new());
        while let Some(start) = text.iter().position(u8::is_ascii_digit) {
            pattern.extend_from_slice(&text[..start]);
            pattern.push(b'0');
            let most = if text[start] == b'0' { 1 } else { MAX_DIGITS };
            let digits = text[start..]
                .iter()
                .take(most)
                .take_while(|byte| byte.is_ascii_digit());
            let (number, len) = digits.fold((0, 0), |(n, len), digit| {
                (n * 10 + u64::from(digit - b'0'), len + 1)
            });
            numbers.push(number);
            text = &text[start + len..];
        }
        pattern.extend_from_slice(text);
        Self { pattern, numbers }
    }

    fn text(&self) -> Vec<u8> {
        let (mut text, mut digits) = (
            Vec::with_capacity(2 * self.pattern.len()),
            itoa::Buffer::new(),
        );
        let mut numbers = self.numbers.iter();
        for piece in self.pattern.split(|&byte| byte == b'0') {
            text.extend_from_slice(piece);
            if let Some(&number) = numbers.next() {
                text.extend_from_slice(digits.format(number).as_bytes());
            }
        }
        text
    }

    fn bytes(&self) -> usize {
        self.pattern.len().max(MIN_LINE_BYTES)
    }

    /// Appends how many numbers differ from `old`'s, and for each, how many equal ones precede it and
    /// its difference.
    fn encode_numbers(&self, old: &Self, out: &mut Vec<u8>) {
        let pairs = old.numbers.iter().zip(&self.numbers).enumerate();
        let differing = pairs.filter(|(_, (old, new))| old != new);
        varint::put(out, differing.clone().count() as u64);
        let mut next = 0;
        for (index, (&old, &new)) in differing {
            varint::put(out, (index - next) as u64);
            varint::put(out, varint::difference(old, new));
            next = index + 1;
        }
    }

    fn decode_numbers(&mut self, input: &mut Input<'_>) -> Result<(), Invalid> {
        let mut numbers = self.numbers.iter_mut();
        for _ in 0..input.number()? {
            let number = numbers
                .nth(input.number()? as usize)
                .ok_or("a line has no such number")?;
            *number = input.after(*number)?;
        }
        Ok(())
    }
}

impl Lines {
    /// Splits text into lines.
    pub fn parse(text: &[u8]) -> Self {
        let lines = text
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty());
        let mut room = MAX_BYTES;
        let fits = |line: &Line| {
            room.checked_sub(line.bytes())
                .map(|left| room = left)
                .is_some()
        };
        Self(lines.map(Line::parse).filter(fits).collect())
    }

    pub fn texts(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0.iter().map(Line::text)
    }

    /// Appends the number of lines. Each is then a 0 and its text, or else refers to a line of `old`
    /// that no other does, by 1 plus its difference from the index after the last one referred to.
    pub fn encode(&self, old: &Self, out: &mut Vec<u8>) {
        varint::put(out, self.0.len() as u64);
        let (mut is_used, mut next) = (vec![false; old.0.len()], 0);
        let mut by_pattern: Option<HashMap<&[u8], Vec<usize>>> = None;
        for line in &self.0 {
            let is_next = old
                .0
                .get(next)
                .is_some_and(|it| !is_used[next] && it.pattern == line.pattern);
            let found = is_next.then_some(next).or_else(|| {
                let indices = by_pattern
                    .get_or_insert_with(|| old.by_pattern())
                    .get_mut(&*line.pattern)?;
                std::iter::from_fn(|| indices.pop()).find(|&index| !is_used[index])
            });
            let Some(index) = found else {
                out.push(0);
                varint::put_bytes(out, &line.text());
                continue;
            };
            varint::put(out, 1 + varint::difference(next as u64, index as u64));
            line.encode_numbers(&old.0[index], out);
            (is_used[index], next) = (true, index + 1);
        }
    }

    /// The indices of the lines that have each pattern, in descending order.
    fn by_pattern(&self) -> HashMap<&[u8], Vec<usize>> {
        let mut indices: HashMap<_, Vec<_>> = HashMap::new();
        for (index, line) in self.0.iter().enumerate().rev() {
            indices.entry(&*line.pattern).or_default().push(index);
        }
        indices
    }

    pub fn decode(&mut self, input: &mut Input<'_>) -> Result<(), Invalid> {
        const TOO_LONG: Invalid = "a sample has too much metadata";
        let mut old = std::mem::take(&mut self.0);
        self.0.reserve(old.len());
        let (mut next, mut room) = (0, MAX_BYTES);
        for _ in 0..input.number()? {
            let line = match input.number()?.checked_sub(1) {
                None => Line::parse(
                    Some(input.bytes()?)
                        .filter(|text| text.len() <= MAX_DIGITS * room)
                        .ok_or(TOO_LONG)?,
                ),
                Some(difference) => {
                    let index = varint::add(next, difference);
                    let mut line =
                        std::mem::take(old.get_mut(index as usize).ok_or("there is no such line")?);
                    line.decode_numbers(input)?;
                    next = index + 1;
                    line
                }
            };
            room = room.checked_sub(line.bytes()).ok_or(TOO_LONG)?;
            self.0.push(line);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_list_follows_from_any_other() {
        let pieces = [
            "0",
            "007",
            "12",
            "99999999999999999999999",
            " ",
            "a",
            ".",
            "\n",
            "\n",
        ];
        let (mut rng, mut written, mut read) = (
            fastrand::Rng::with_seed(1),
            Lines::default(),
            Lines::default(),
        );
        for _ in 0..2000 {
            let text =
                String::from_iter((0..rng.usize(..20)).map(|_| pieces[rng.usize(..pieces.len())]));
            let (lines, mut bytes) = (Lines::parse(text.as_bytes()), Vec::new());
            lines.encode(&written, &mut bytes);
            written = lines;
            read.decode(&mut Input(&bytes)).unwrap();
            assert!(
                read.texts().eq(text
                    .lines()
                    .filter(|line| !line.is_empty())
                    .map(str::as_bytes)),
                "{text}"
            );
        }
    }

    #[test]
    fn a_line_that_moved_costs_only_the_numbers_that_changed() {
        let old = Lines::parse(b"one file 1\npgfault 1000000 pgfree 2000000");
        let mut bytes = Vec::new();
        Lines::parse(b"pgfault 1000000 pgfree 2000003").encode(&old, &mut bytes);
        assert_eq!(bytes, [1, 3, 1, 1, 6]);
    }
}
