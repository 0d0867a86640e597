//! Decoding a terminal's input into keys.
//!
//! crossterm's reader is not used, because it blocks on an incomplete escape sequence, and spins
//! once the terminal has hung up.

use std::time::{Duration, Instant};

const ESCAPE: u8 = 0x1b;
/// How long to wait for the rest of an escape sequence or of a UTF-8 character. After that, a lone
/// ESC byte is the Escape key, and any other incomplete input is discarded.
const ESCAPE_TIMEOUT: Duration = Duration::from_millis(25);
/// An unfinished escape sequence that is longer than this is discarded. No key sends one so long.
const MAX_SEQUENCE_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    /// A character within a bracketed paste. A prompt accepts it as text, but it never acts as a
    /// key binding.
    Pasted(char),
    /// Ctrl and a letter, which is given in lower case.
    Control(char),
    /// F1, F2 and so on.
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

/// Buffers input and splits it into keys.
#[derive(Default)]
pub struct KeyDecoder {
    /// The input that has not been decoded yet.
    bytes: Vec<u8>,
    /// When the last input arrived.
    last_input: Option<Instant>,
    /// Whether the input is between the sequences that start and end a bracketed paste.
    is_pasting: bool,
}

impl KeyDecoder {
    pub fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.last_input = Some(Instant::now());
    }

    /// How much longer to wait for the rest of an incomplete key, or `None` if nothing is buffered.
    pub fn timeout(&self) -> Option<Duration> {
        let last_input = self.last_input.filter(|_| !self.bytes.is_empty())?;
        Some(ESCAPE_TIMEOUT.saturating_sub(last_input.elapsed()))
    }

    /// Returns the next complete key, skipping sequences that it does not know.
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
            // These two sequences start and end a bracketed paste.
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

/// Decodes the first character or escape sequence. It returns `None` if that is incomplete.
/// Otherwise it returns the length in bytes, with the key if the sequence is known.
fn parse(bytes: &[u8]) -> Option<(usize, Option<Key>)> {
    let one = |key| Some((1, Some(key)));
    match *bytes {
        [] | [ESCAPE] | [ESCAPE, b'[', b'['] => None,
        // F1 to F5 on the Linux console.
        [ESCAPE, b'[', b'[', letter @ b'A'..=b'E', ..] => {
            Some((4, Some(Key::Function(letter - b'A' + 1))))
        }
        [ESCAPE, b'[' | b'O', ref rest @ ..] => {
            match rest.iter().position(|byte| !matches!(byte, b' '..=b'?')) {
                Some(end) => Some((end + 3, decode_sequence(&rest[..end], rest[end]))),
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

/// Decodes a CSI (`ESC [`) or SS3 (`ESC O`) escape sequence from its parameter bytes and its final
/// byte.
fn decode_sequence(parameters: &[u8], last: u8) -> Option<Key> {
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
            let (mut keys, mut found) = (KeyDecoder::default(), Vec::new());
            for piece in bytes.chunks(size) {
                keys.add(piece);
                // Put the timeout far in the future, so that a slow machine cannot make it expire.
                keys.last_input = Some(Instant::now() + Duration::from_secs(3600));
                found.extend(std::iter::from_fn(|| keys.next()));
            }
            assert_eq!(found, expected, "in pieces of {size}");
        }
    }

    #[test]
    fn a_lone_escape_is_a_key_once_nothing_follows() {
        let mut keys = KeyDecoder::default();
        keys.add(b"\xff\x1b");
        std::thread::sleep(ESCAPE_TIMEOUT);
        assert_eq!((keys.next(), keys.timeout()), (Some(Key::Escape), None));
    }
}
