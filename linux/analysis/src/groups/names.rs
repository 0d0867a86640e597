//! Turning names that differ only in their numbers into one pattern.
//!
//! `pool-9-thread-1` becomes `pool-*-thread-*`. Each name is first turned into a pattern alone.
//! That cannot tell a short word such as `db` from a hexadecimal number, or restore what the kernel
//! truncated after 15 bytes. So a pattern is then merged into another if a sample of its names
//! matches that other pattern.

use crate::MAX_NAME_BYTES;

/// The wildcard for a number in a pattern. A name cannot contain a NUL.
const NUMBER: u8 = 0;

/// A word of at least this many hexadecimal digits, one of them 0 to 9, is replaced whole. `C2` is
/// shorter, so only its `2` is replaced.
const MIN_HEX_DIGITS: usize = 4;
/// A word of only the letters a to f is replaced if it is at least this long. `decade` is not.
const MIN_HEX_LETTERS: usize = 8;

/// The pattern of a name.
pub fn pattern(name: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::with_capacity(name.len());
    // Whether the last word was a long number, which the other parts of a UUID may follow.
    let mut is_in_uuid = false;
    for word in name.chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric()) {
        if !word[0].is_ascii_alphanumeric() {
            is_in_uuid &= word == b"-";
            pattern.extend_from_slice(word);
            continue;
        }
        let is_hex = |text: &[u8]| text.iter().all(u8::is_ascii_hexdigit);
        let first_digit = word.iter().position(u8::is_ascii_digit);
        let shortest = if first_digit.is_some() {
            MIN_HEX_DIGITS
        } else {
            MIN_HEX_LETTERS
        };
        if is_in_uuid && is_hex(word) {
            // Drop the dash, so that the whole UUID is one wildcard.
            pattern.pop();
        } else if is_hex(word) && word.len() >= shortest {
            pattern.push(NUMBER);
            is_in_uuid = word.len() >= MIN_HEX_LETTERS;
        } else {
            is_in_uuid = false;
            // Keep the letters before the first digit. The rest is one wildcard if it is all
            // hexadecimal, and otherwise has a wildcard for each run of decimal digits.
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
    pattern
}

/// A pattern as text, with `*` for each wildcard.
pub fn display(pattern: &[u8]) -> Vec<u8> {
    let shown = |&byte| if byte == NUMBER { b'*' } else { byte };
    pattern.iter().map(shown).collect()
}

/// Whether the kernel may have truncated the name.
pub fn may_be_truncated(name: &[u8]) -> bool {
    name.len() == MAX_NAME_BYTES
}

/// Which digits a pattern's wildcards match. With `Ten`, a wildcard does not match `db` or `feed`,
/// though they are valid hexadecimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Radix {
    #[default]
    Ten = 10,
    Sixteen = 16,
}

/// Whether `name` matches `pattern`. A name that may be truncated need only match the pattern's
/// start.
pub fn matches(name: &[u8], pattern: &[u8], radix: Radix) -> bool {
    fn rest_matches(name: &[u8], pattern: &[u8], radix: Radix, is_truncated: bool) -> bool {
        match (name, pattern) {
            ([], _) => pattern.is_empty() || is_truncated,
            (_, []) => false,
            (_, [NUMBER, rest @ ..]) => {
                let digits = name
                    .iter()
                    .take_while(|&&byte| char::from(byte).is_digit(radix as u32))
                    .count();
                (1..=digits).any(|taken| rest_matches(&name[taken..], rest, radix, is_truncated))
            }
            ([first, name @ ..], [wanted, rest @ ..]) => {
                first == wanted && rest_matches(name, rest, radix, is_truncated)
            }
        }
    }
    rest_matches(name, pattern, radix, may_be_truncated(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern_of(name: &str) -> String {
        String::from_utf8(display(&pattern(name.as_bytes()))).unwrap()
    }

    #[test]
    fn numbers_and_hexadecimal_runs_become_wildcards_and_words_do_not() {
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
            assert_eq!(pattern_of(name), pattern);
        }
    }

    #[test]
    fn only_a_name_of_fifteen_bytes_may_stop_short_of_its_pattern() {
        let (pattern, matches) = (b"pool-\0-thread-\0", |name: &[u8], pattern| {
            matches(name, pattern, Radix::Ten)
        });
        assert!(matches(b"pool-12-thread-", pattern) && matches(b"pool-1234-threa", pattern));
        assert!(!matches(b"pool-1-thread", pattern) && !matches(b"pool-12-timeout", pattern));
    }

    #[test]
    fn a_word_is_a_number_only_among_hexadecimal_ones() {
        assert_eq!(
            [Radix::Ten, Radix::Sixteen].map(|radix| matches(b"worker-db", b"worker-\0", radix)),
            [false, true]
        );
    }
}
