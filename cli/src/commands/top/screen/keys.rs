//! From a terminal's bytes to keys.
//!
//! crossterm's reader is not used, because it blocks on half a sequence and spins on a terminal that has gone.

use std::time::{Duration, Instant};

const ESCAPE: u8 = 0x1b;
/// How long the rest of a sequence may take, before its first byte is the key Escape.
const ESCAPE_TIMEOUT: Duration = Duration::from_millis(25);
/// No key's sequence is longer.
const MAX_SEQUENCE_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    /// A character that came by pasting, which is never a command.
    Pasted(char),
    /// With its small letter.
    Control(char),
    Function(u8),
    Enter,
    Escape,
    Backspace,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
}

#[derive(Default)]
pub struct Keys {
    bytes: Vec<u8>,
    came: Option<Instant>,
    is_pasting: bool,
}

impl Keys {
    pub fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.came = Some(Instant::now());
    }

    /// How long to wait for the rest of a key, if one has begun.
    pub fn timeout(&self) -> Option<Duration> {
        let came = self.came.filter(|_| !self.bytes.is_empty())?;
        Some(ESCAPE_TIMEOUT.saturating_sub(came.elapsed()))
    }

    pub fn next(&mut self) -> Option<Key> {
        while let Some(timeout) = self.timeout() {
            let (len, key) = match parse(&self.bytes) {
                Some(found) => found,
                None if timeout.is_zero() => (
                    self.bytes.len(),
                    (self.bytes == [ESCAPE]).then_some(Key::Escape),
                ),
                None => return None,
            };
            match &self.bytes[..len] {
                b"\x1b[200~" => self.is_pasting = true,
                b"\x1b[201~" => self.is_pasting = false,
                _ => {}
            }
            self.bytes.drain(..len);
            match key {
                Some(Key::Char(character)) if self.is_pasting => {
                    return Some(Key::Pasted(character));
                }
                Some(key) if !self.is_pasting => return Some(key),
                _ => {}
            }
        }
        None
    }
}

/// The length of the first sequence and its key if it has one, or `None` if more must come.
fn parse(bytes: &[u8]) -> Option<(usize, Option<Key>)> {
    let one = |key| Some((1, Some(key)));
    match *bytes {
        [] | [ESCAPE] | [ESCAPE, b'[', b'['] => None,
        // Linux's console.
        [ESCAPE, b'[', b'[', letter @ b'A'..=b'E', ..] => {
            Some((4, Some(Key::Function(letter - b'A' + 1))))
        }
        [ESCAPE, b'[' | b'O', ref rest @ ..] => {
            match rest.iter().position(|byte| !matches!(byte, b' '..=b'?')) {
                Some(end) => Some((end + 3, sequence(&rest[..end], rest[end]))),
                None => (bytes.len() > MAX_SEQUENCE_BYTES).then_some((bytes.len(), None)),
            }
        }
        [ESCAPE, ..] => one(Key::Escape),
        [b'\r' | b'\n', ..] => one(Key::Enter),
        [0x7f | 0x08, ..] => one(Key::Backspace),
        [control @ ..b' ', ..] => one(Key::Control((control | 0x60).into())),
        _ => match bytes.utf8_chunks().next()?.valid().chars().next() {
            Some(character) => Some((
                character.len_utf8(),
                Some(Key::Char(character)).filter(|_| !character.is_control()),
            )),
            None => str::from_utf8(bytes)
                .err()?
                .error_len()
                .map(|len| (len, None)),
        },
    }
}

fn sequence(parameters: &[u8], last: u8) -> Option<Key> {
    let first = parameters.split(|&byte| byte == b';').next();
    let number = first.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u8>().ok());
    Some(match (last, number) {
        (b'A', _) => Key::Up,
        (b'B', _) => Key::Down,
        (b'C', _) => Key::Right,
        (b'D', _) => Key::Left,
        (b'H', _) | (b'~', Some(1 | 7)) => Key::Home,
        (b'F', _) | (b'~', Some(4 | 8)) => Key::End,
        (b'~', Some(5)) => Key::PageUp,
        (b'~', Some(6)) => Key::PageDown,
        (b'P'..=b'S', _) => Key::Function(last - b'P' + 1),
        (b'~', Some(number @ 11..=15)) => Key::Function(number - 10),
        (b'~', Some(number @ 17..=21)) => Key::Function(number - 11),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_the_same_however_their_bytes_are_split() {
        let bytes =
            "q\x1b[A\x1bOB\x1b[6~é\x1b[99;5u\x1b[[E\x1b[21~\x1b[200~k\r\x1b[201~\r\x15".as_bytes();
        let expected = {
            use Key::*;
            [
                Char('q'),
                Up,
                Down,
                PageDown,
                Char('é'),
                Function(5),
                Function(10),
                Pasted('k'),
                Enter,
                Control('u'),
            ]
        };
        for size in 1..=bytes.len() {
            let (mut keys, mut found) = (Keys::default(), Vec::new());
            for piece in bytes.chunks(size) {
                keys.add(piece);
                // However slow the test, the rest of a key is in time.
                keys.came = Some(Instant::now() + Duration::from_secs(3600));
                found.extend(std::iter::from_fn(|| keys.next()));
            }
            assert_eq!(found, expected, "in pieces of {size}");
        }
    }

    #[test]
    fn a_lone_escape_is_a_key_once_nothing_follows() {
        let mut keys = Keys::default();
        keys.add(b"\xff\x1b");
        std::thread::sleep(ESCAPE_TIMEOUT);
        assert_eq!((keys.next(), keys.timeout()), (Some(Key::Escape), None));
    }
}
