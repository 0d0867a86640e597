//! Numbers of variable length: LEB128, and differences in zigzag order.

use super::Invalid;

const CUT_SHORT: Invalid = "a block ends within a value";

#[inline]
pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// `new - old` modulo 2^64, in the order 0, -1, 1, -2 and so on.
#[inline]
pub fn difference(old: u64, new: u64) -> u64 {
    let signed = new.wrapping_sub(old).cast_signed();
    ((signed << 1) ^ (signed >> 63)).cast_unsigned()
}

/// The inverse of [`difference`].
#[inline]
pub fn add(old: u64, difference: u64) -> u64 {
    old.wrapping_add((difference >> 1) ^ (difference & 1).wrapping_neg())
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// The bytes that are left to decode.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn number(&mut self) -> Result<u64, Invalid> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let &byte = self.0.split_off_first().ok_or(CUT_SHORT)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err("a number is too long")
    }

    /// A number that was written as its [`difference`] from `old`.
    #[inline]
    pub fn after(&mut self, old: u64) -> Result<u64, Invalid> {
        Ok(add(old, self.number()?))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Invalid> {
        let len = usize::try_from(self.number()?).or(Err(CUT_SHORT))?;
        self.0.split_off(..len).ok_or(CUT_SHORT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_follows_from_any_other() {
        let numbers = [0, 1, 127, 128, 1 << 63, (1 << 63) - 1, u64::MAX];
        for (old, new) in numbers.into_iter().flat_map(|a| numbers.map(|b| (a, b))) {
            let mut bytes = Vec::new();
            put(&mut bytes, difference(old, new));
            assert_eq!(Input(&bytes).after(old), Ok(new));
        }
        assert_eq!([difference(5, 4), difference(5, 6)], [1, 2]);
    }
}
