//! Folding names that differ only in their numbers into one pattern.
//!
//! Each name is first folded alone. That cannot tell a word from hexadecimal letters, nor see what the kernel
//! cut off after 15 bytes, so patterns are then merged where one's names fit the other.

use crate::select::NAME_BYTES;

/// Stands for a number in a pattern. No name holds it.
pub const NUMBER: u8 = 0;

/// A word with a digit is a number if it is all hexadecimal and this long. `C2` and `x86` are not.
const SHORTEST_HEX: usize = 4;
/// Without a digit it must be this long. `decade` is not.
const SHORTEST_HEX_OF_LETTERS: usize = 8;

/// Replaces `pattern` with the name's.
pub fn fold(name: &[u8], pattern: &mut Vec<u8>) {
    pattern.clear();
    // Whether the last word was a long number, which the other parts of a UUID may follow.
    let mut is_in_run = false;
    for word in name.chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric()) {
        if !word[0].is_ascii_alphanumeric() {
            is_in_run &= word == b"-";
            pattern.extend_from_slice(word);
            continue;
        }
        let is_hex = |text: &[u8]| text.iter().all(u8::is_ascii_hexdigit);
        let first_digit = word.iter().position(u8::is_ascii_digit);
        let shortest = if first_digit.is_some() {
            SHORTEST_HEX
        } else {
            SHORTEST_HEX_OF_LETTERS
        };
        if is_in_run && is_hex(word) {
            pattern.pop();
        } else if is_hex(word) && word.len() >= shortest {
            pattern.push(NUMBER);
            is_in_run = word.len() >= SHORTEST_HEX_OF_LETTERS;
        } else {
            is_in_run = false;
            let (stem, rest) = word.split_at(first_digit.unwrap_or(word.len()));
            pattern.extend_from_slice(stem);
            if !rest.is_empty() && is_hex(rest) {
                pattern.push(NUMBER);
                continue;
            }
            for run in rest.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
                pattern.extend_from_slice(if run[0].is_ascii_digit() {
                    &[NUMBER]
                } else {
                    run
                });
            }
        }
    }
}

/// Whether the kernel may have cut it.
pub fn is_full(name: &[u8]) -> bool {
    name.len() == NAME_BYTES
}

/// Which digits a pattern's numbers have. Where all are decimal, `db` and `feed` are words.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Radix {
    #[default]
    Ten = 10,
    Sixteen = 16,
}

/// Whether `name` could have been made from `pattern`, as far as it goes if it may be cut.
pub fn fits(name: &[u8], pattern: &[u8], radix: Radix) -> bool {
    fn rest_fits(name: &[u8], pattern: &[u8], radix: Radix, is_cut: bool) -> bool {
        match (name, pattern) {
            ([], _) => pattern.is_empty() || is_cut,
            (_, []) => false,
            (_, [NUMBER, rest @ ..]) => {
                let digits = name
                    .iter()
                    .take_while(|&&byte| char::from(byte).is_digit(radix as u32))
                    .count();
                (1..=digits).any(|taken| rest_fits(&name[taken..], rest, radix, is_cut))
            }
            ([first, name @ ..], [wanted, rest @ ..]) => {
                first == wanted && rest_fits(name, rest, radix, is_cut)
            }
        }
    }
    rest_fits(name, pattern, radix, is_full(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(name: &str) -> String {
        let mut pattern = Vec::new();
        fold(name.as_bytes(), &mut pattern);
        String::from_utf8(pattern).unwrap().replace('\0', "*")
    }

    #[test]
    fn numbers_and_hexadecimal_runs_are_folded_and_words_are_not() {
        for (name, pattern) in [
            ("pool-9-thread-1", "pool-*-thread-*"),
            ("GC Thread#12", "GC Thread#*"),
            ("thread1234", "thread*"),
            ("job-3f2a9c1b-ab", "job-*"),
            ("job-deadbeef-12", "job-*"),
            ("conn-a3f9", "conn-*"),
            ("C2 CompilerThre", "C* CompilerThre"),
            ("kworker/u8:1-io", "kworker/u*:*-io"),
            ("l2tp4x", "l*tp*x"),
            ("facade-feed", "facade-feed"),
            ("", ""),
        ] {
            assert_eq!(folded(name), pattern);
        }
    }

    #[test]
    fn only_a_name_of_fifteen_bytes_may_stop_short_of_its_pattern() {
        let (pattern, fits) = (b"pool-\0-thread-\0", |name: &[u8], pattern| {
            fits(name, pattern, Radix::Ten)
        });
        assert!(fits(b"pool-12-thread-", pattern) && fits(b"pool-1234-threa", pattern));
        assert!(!fits(b"pool-1-thread", pattern) && !fits(b"pool-12-timeout", pattern));
    }

    #[test]
    fn a_word_is_a_number_only_among_hexadecimal_ones() {
        assert_eq!(
            [Radix::Ten, Radix::Sixteen].map(|radix| fits(b"worker-db", b"worker-\0", radix)),
            [false, true]
        );
    }
}
