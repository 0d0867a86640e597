//! The user's locale and time zone. They come from the C library, as procps's do, so the two agree on
//! any host.

use std::cmp::Ordering;
use std::ffi::{CStr, c_int, c_uint};
use std::mem::MaybeUninit;

unsafe extern "C" {
    safe fn iswprint(character: c_uint) -> c_int;
    safe fn wcwidth(character: libc::wchar_t) -> c_int;
    fn tzset();
}

/// The locale and time zone that the environment names. Each command gets it once, and passes it to
/// whatever formats or compares text.
///
/// The C library keeps their tables itself, since `wcwidth` and `regcomp` take no `locale_t`. They are
/// loaded once, and never change.
#[derive(Clone, Copy, Debug)]
pub struct Locale {
    pub charset: Charset,
}

/// The terminal's character encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    /// Any other. Only its ASCII characters are printed.
    Ascii,
}

impl Locale {
    /// Call it before starting any thread.
    pub fn from_environment() -> Self {
        // SAFETY: no other thread is using the locale, and the name that `nl_langinfo` returns is a
        // C string that is valid until the locale next changes.
        let is_utf8 = unsafe {
            libc::setlocale(libc::LC_ALL, c"".as_ptr());
            tzset();
            CStr::from_ptr(libc::nl_langinfo(libc::CODESET)) == c"UTF-8"
        };
        Self {
            charset: if is_utf8 {
                Charset::Utf8
            } else {
                Charset::Ascii
            },
        }
    }

    pub fn collate(self, left: &CStr, right: &CStr) -> Ordering {
        // SAFETY: both are C strings, and the locale no longer changes.
        unsafe { libc::strcoll(left.as_ptr(), right.as_ptr()) }.cmp(&0)
    }

    /// Converts a Unix time to the local date and time.
    pub fn local_time(self, seconds: i64) -> Option<libc::tm> {
        let mut time = MaybeUninit::uninit();
        // SAFETY: both pointers are valid, and `time` is filled when the result is not null.
        unsafe {
            libc::localtime_r(&(seconds as _), time.as_mut_ptr())
                .as_ref()
                .copied()
        }
    }

    /// Appends `time` as `strftime` formats it.
    pub fn format_time(self, time: &libc::tm, format: &CStr, out: &mut Vec<u8>) {
        let mut buffer = [0u8; 64];
        // SAFETY: the length passed is the buffer's, and `time` came from `localtime_r`.
        let len = unsafe {
            libc::strftime(
                buffer.as_mut_ptr().cast(),
                buffer.len(),
                format.as_ptr(),
                time,
            )
        };
        out.extend_from_slice(&buffer[..len]);
    }
}

impl Charset {
    /// How many terminal cells a character takes, or `None` if it is not printable.
    pub fn width(self, character: char) -> Option<usize> {
        let is_printable =
            (self == Self::Utf8 || character.is_ascii()) && iswprint(character.into()) != 0;
        let width = usize::try_from(wcwidth(character as libc::wchar_t)).ok();
        width.filter(|_| is_printable)
    }
}
