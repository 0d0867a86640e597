//! Extended regular expressions, by the C library. procps uses it too, so the two agree on back-references,
//! word boundaries, character classes and the locale.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::ptr;

use crate::view::text::quote;

pub struct Pattern(Box<libc::regex_t>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Heeded,
    Ignored,
}

impl Pattern {
    pub fn new(expression: &[u8], case: Case) -> Result<Self, String> {
        let source = CString::new(expression).map_err(|error| error.to_string())?;
        let mut flags = libc::REG_EXTENDED | libc::REG_NOSUB;
        if case == Case::Ignored {
            flags |= libc::REG_ICASE;
        }
        let mut compiled = Box::new(MaybeUninit::zeroed());
        let mut cause = [0u8; 128];
        // SAFETY: `source` is a string, `cause` is as long as is claimed, and success fills `compiled`.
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

    /// Whether it is found before the first NUL, which is added to `text`.
    pub fn is_in(&self, text: &mut Vec<u8>) -> bool {
        text.push(0);
        // SAFETY: the expression was compiled, the text is a string, and no places are asked for.
        unsafe { libc::regexec(&*self.0, text.as_ptr().cast(), 0, ptr::null_mut(), 0) == 0 }
    }
}

impl Drop for Pattern {
    fn drop(&mut self) {
        // SAFETY: it was compiled, and is not used again.
        unsafe { libc::regfree(&mut *self.0) }
    }
}
