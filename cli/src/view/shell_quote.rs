//! Quoting names and command lines so that a shell reads them back unchanged.

use std::io::Write;

use crate::view::locale::Charset;
use crate::view::text;

/// Appends each of the NUL-terminated arguments in `cmdline` as a word, or `-` if there are none.
pub fn push_arguments(cmdline: &[u8], charset: Charset, out: &mut Vec<u8>) {
    if cmdline.is_empty() {
        return out.push(b'-');
    }
    let arguments = cmdline.strip_suffix(b"\0").unwrap_or(cmdline);
    for (index, argument) in arguments.split(|&byte| byte == 0).enumerate() {
        out.extend((index > 0).then_some(b' '));
        push_word(argument, charset, out);
    }
}

/// Appends one word: bare if it can be, or else in `'...'`. A word with unprintable characters is
/// written as `$'...'` with octal escapes, so that they do not reach the terminal.
pub fn push_word(word: &[u8], charset: Charset, out: &mut Vec<u8>) {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:@_".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return out.extend_from_slice(word);
    }
    let printable = text::sanitize(word, charset);
    if printable.as_bytes() == word {
        return drop(write!(out, "'{}'", printable.replace('\'', r"'\''")));
    }
    out.extend_from_slice(b"$'");
    for &byte in word {
        match byte {
            b'\'' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b' '..=b'~' => out.push(byte),
            _ => drop(write!(out, "\\{byte:03o}")),
        }
    }
    out.push(b'\'');
}
