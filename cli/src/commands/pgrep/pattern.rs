//! POSIX extended regular expressions, through the C library's `regcomp`. procps uses the same
//! functions, so the two agree on back-references, word boundaries, character classes and the
//! locale.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::ptr;

use crate::view::text::quote;

/// A compiled expression. It is boxed because POSIX does not promise that a `regex_t` can be moved.
pub struct Pattern(Box<libc::regex_t>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Sensitive,
    Insensitive,
}

impl Pattern {
    /// Compiles `expression`. An error is a message for the user.
    pub fn new(expression: &[u8], case: Case) -> Result<Self, String> {
        let source = CString::new(expression).map_err(|error| error.to_string())?;
        let mut flags = libc::REG_EXTENDED | libc::REG_NOSUB;
        if case == Case::Insensitive {
            flags |= libc::REG_ICASE;
        }
        let mut compiled = Box::new(MaybeUninit::zeroed());
        let mut cause = [0u8; 128];
        // SAFETY: `source` is NUL-terminated, and `compiled` has room for a `regex_t`, which
        // `regcomp` has initialized if it returns 0. `regerror` writes at most `cause.len()` bytes.
        unsafe {
            match libc::regcomp(compiled.as_mut_ptr(), source.as_ptr(), flags) {
                0 => return Ok(Self(compiled.assume_init())),
                code => libc::regerror(
                    code,
                    compiled.as_ptr(),
                    cause.as_mut_ptr().cast(),
                    cause.len(),
                ),
            }
        };
        let cause = CStr::from_bytes_until_nul(&cause).unwrap_or_default();
        Err(format!(
            "the pattern {} is wrong: {}",
            quote(expression),
            cause.to_string_lossy()
        ))
    }

    /// Whether the pattern matches anywhere in `text` before its first NUL. It appends a NUL to
    /// `text`, as `regexec` needs a C string.
    pub fn is_match(&self, text: &mut Vec<u8>) -> bool {
        text.push(0);
        // SAFETY: `self.0` was compiled by `regcomp`, and `text` is NUL-terminated. No submatches
        // are requested, so the array for them may be null.
        unsafe { libc::regexec(&*self.0, text.as_ptr().cast(), 0, ptr::null_mut(), 0) == 0 }
    }
}

impl Drop for Pattern {
    fn drop(&mut self) {
        // SAFETY: `self.0` was compiled by `regcomp`, and is freed only here.
        unsafe { libc::regfree(&mut *self.0) }
    }
}
