//! The user's locale and time zone. They come from the C library, as in procps, so that both
//! programs format and sort text in the same way on any host.

use std::cmp::Ordering;
use std::ffi::{CStr, c_int, c_uint};
use std::mem::MaybeUninit;

use super::linkage::Linkage;

unsafe extern "C" {
    safe fn iswprint(character: c_uint) -> c_int;
    safe fn wcwidth(character: libc::wchar_t) -> c_int;
    fn tzset();
}

/// The locale and time zone that the environment names. Each command loads it once, and passes it
/// to whatever formats or compares text.
///
/// A `Locale` holds only the character set. Its main use is as proof that `setlocale` and `tzset`
/// have been called. The locale's tables are global state in the C library, because `wcwidth` and
/// `regcomp` have no variants that take a `locale_t`. The tables do not change after they are
/// loaded.
#[derive(Clone, Copy, Debug)]
pub struct Locale {
    pub charset: Charset,
}

/// The terminal's character encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    /// Any other encoding. Only ASCII characters are printed.
    Ascii,
}

impl Locale {
    /// Loads the locale and the time zone. Call it before starting any thread, because `setlocale`
    /// is not thread-safe.
    pub fn from_environment() -> Self {
        // SAFETY: commands call this before they start threads, so nothing else is using the locale
        // or the time zone. `nl_langinfo` returns a C string that stays valid until the next
        // `setlocale`.
        let is_utf8 = unsafe {
            load_categories();
            tzset();
            let is_utf8 = CStr::from_ptr(libc::nl_langinfo(libc::CODESET)) == c"UTF-8";
            if Linkage::is_static() {
                // Any other character set, and a translated message, may need a converter.
                libc::setlocale(libc::LC_MESSAGES, c"C".as_ptr());
                if !is_utf8 {
                    libc::setlocale(libc::LC_CTYPE, c"C".as_ptr());
                }
            }
            is_utf8
        };
        Self {
            charset: if is_utf8 {
                Charset::Utf8
            } else {
                Charset::Ascii
            },
        }
    }

    /// What the locale writes between a number's whole part and its fraction.
    pub fn decimal_point(self) -> char {
        // SAFETY: `nl_langinfo` returns a C string that stays valid until the next `setlocale`, and
        // no thread changes the locale after `from_environment`.
        let point = unsafe { CStr::from_ptr(libc::nl_langinfo(libc::RADIXCHAR)) };
        let point = point.to_str().ok().and_then(|point| point.parse().ok());
        point.unwrap_or('.')
    }

    /// Compares two strings in the locale's collation order.
    pub fn collate(self, left: &CStr, right: &CStr) -> Ordering {
        // SAFETY: both pointers are to NUL-terminated strings, and no thread changes the locale
        // after `from_environment`.
        unsafe { libc::strcoll(left.as_ptr(), right.as_ptr()) }.cmp(&0)
    }

    /// Converts a Unix time to the local date and time.
    pub fn local_time(self, seconds: i64) -> Option<libc::tm> {
        let mut time = MaybeUninit::uninit();
        // SAFETY: `localtime_r` is given a readable `time_t` and a writable `tm`. It returns null,
        // or a pointer to that `tm` after initializing it.
        unsafe {
            libc::localtime_r(&(seconds as _), time.as_mut_ptr())
                .as_ref()
                .copied()
        }
    }

    /// Appends `time`, which must come from [`local_time`](Self::local_time), as `strftime` formats
    /// it. As in procps, a result of 240 bytes or more is dropped.
    pub fn format_time(self, time: &libc::tm, format: &CStr, out: &mut Vec<u8>) {
        let mut buffer = [0u8; 240];
        // SAFETY: `strftime` writes at most `buffer.len()` bytes, and `format` is NUL-terminated.
        // `time` came from `localtime_r`, so its `tm_zone` points to a valid string.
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

/// As `setlocale(LC_ALL, "")`, but where it can, loads only the five categories that throng uses. Each
/// of the other seven can be a file to find and map.
///
/// # Safety
/// No other thread may be using the locale.
unsafe fn load_categories() {
    use libc::{LC_ALL, LC_COLLATE, LC_CTYPE, LC_MESSAGES, LC_NUMERIC, LC_TIME};
    // SAFETY: the name is NUL-terminated, and the caller rules out other threads.
    let set =
        |category, name: &CStr| !unsafe { libc::setlocale(category, name.as_ptr()) }.is_null();
    // If one category names a missing locale, procps gets the C locale for all. So where the categories
    // may name different locales, all must be tried.
    let is_uniform = std::env::var_os("LC_ALL").is_some_and(|name| !name.is_empty())
        || !std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"LC_"));
    let used = [LC_CTYPE, LC_COLLATE, LC_NUMERIC, LC_TIME, LC_MESSAGES];
    if !is_uniform {
        set(LC_ALL, c"");
    } else if !used.into_iter().all(|category| set(category, c"")) {
        set(LC_ALL, c"C");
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
