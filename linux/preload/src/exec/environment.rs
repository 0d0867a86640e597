//! The environment of a new program: the caller's, with the library's own variables put right.

use std::ffi::{CStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;

use super::Action;
use super::library::{entries, is_library};
use crate::{NAMESPACE_VARIABLE, QUIET_VARIABLE, start};

const PRELOAD_VARIABLE: &str = "LD_PRELOAD";

/// An `envp`, without its final null pointer.
#[derive(Clone, Copy)]
pub struct Environment<'a>(&'a [*const c_char]);

/// The value in `variable`, if that is `name=value`.
fn value_of<'a>(variable: *const c_char, name: &str) -> Option<&'a [u8]> {
    let mut bytes = name.bytes().chain(*b"=").enumerate();
    // SAFETY: callers pass a C string from an `Environment`. The comparison stops at its NUL at the
    // latest, since `name` has none.
    unsafe {
        bytes
            .all(|(index, byte)| *variable.add(index) as u8 == byte)
            .then(|| CStr::from_ptr(variable.add(name.len() + 1)).to_bytes())
    }
}

impl<'a> Environment<'a> {
    /// # Safety
    /// `variables` must be null, which Linux takes as empty, or else an array of C strings that ends
    /// with a null pointer. It must not change during `'a`.
    pub unsafe fn new(variables: *const *const c_char) -> Self {
        if variables.is_null() {
            return Self(&[]);
        }
        // SAFETY: nothing is read past the null pointer.
        unsafe {
            let count = (0..).take_while(|&at| !(*variables.add(at)).is_null());
            Self(std::slice::from_raw_parts(variables, count.count()))
        }
    }

    fn values(self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |&each| value_of(each, name))
    }

    /// Whether a variable is on, or `None` if it is absent.
    pub fn flag(self, name: &str) -> Option<bool> {
        self.values(name).next().map(crate::is_on)
    }

    /// The preloaded libraries. If the variable is repeated, the loader takes the last.
    fn preloads(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        entries(self.values(PRELOAD_VARIABLE).next_back().unwrap_or(b""))
    }

    pub fn preloads_another_release(self) -> bool {
        self.preloads()
            .any(|entry| is_library(entry) && entry != own_library())
    }
}

fn own_library() -> &'static [u8] {
    start::settings().library.path.to_bytes()
}

/// Lays an environment out in a buffer: the pointers, and then the strings that are new. It counts
/// what does not fit.
struct Builder<'a> {
    pointers: &'a mut [*const c_char],
    strings: &'a mut [u8],
    pointer_count: usize,
    string_bytes: usize,
}

impl Builder<'_> {
    fn push(&mut self, variable: *const c_char) {
        if let Some(place) = self.pointers.get_mut(self.pointer_count) {
            *place = variable;
        }
        self.pointer_count += 1;
    }

    fn write(&mut self, bytes: &[u8]) {
        let range = self.string_bytes..self.string_bytes + bytes.len();
        if let Some(place) = self.strings.get_mut(range) {
            place.copy_from_slice(bytes);
        }
        self.string_bytes += bytes.len();
    }

    /// Adds a variable whose value is `parts` joined by colons, unless there are no parts.
    fn add<'p>(&mut self, name: &str, parts: impl IntoIterator<Item = &'p [u8]>) {
        let start = self.string_bytes;
        for part in parts {
            if self.string_bytes == start {
                self.write(name.as_bytes());
                self.write(b"=");
            } else {
                self.write(b":");
            }
            self.write(part);
        }
        if self.string_bytes != start {
            self.write(b"\0");
            self.push(self.strings.as_ptr().wrapping_add(start).cast());
        }
    }
}

/// Returns 0 if `variables` already suits `action`. Otherwise returns the size in words of an
/// environment that does, and writes it at `buffer` if that has `capacity` words or more. Only the
/// variables that it changes or adds have their strings in the buffer.
///
/// # Safety
/// `variables` must be valid as `execve`'s `envp`, and `buffer` must not be null and must have
/// `capacity` initialized words.
#[unsafe(no_mangle)]
unsafe extern "C" fn throng_build_environment(
    variables: *const *const c_char,
    action: Action,
    buffer: *mut *const c_char,
    capacity: usize,
) -> usize {
    // SAFETY: the caller guarantees it.
    let old = unsafe { Environment::new(variables) };
    let stays = action != Action::Leave;
    let wants_library = stays && action != Action::DropLibrary;
    let is_ours = |entry: &[u8]| is_library(entry) || entry == own_library();
    let namespace = old.values(NAMESPACE_VARIABLE).next();

    let changes_preload = old.preloads().any(is_ours) != wants_library;
    let changes_namespace = match stays {
        true => namespace.is_none_or(<[u8]>::is_empty) && start::directory().is_some(),
        false => namespace.is_some(),
    };
    let adds_quiet = stays && start::settings().is_quiet && old.flag(QUIET_VARIABLE).is_none();
    if !(changes_preload || changes_namespace || adds_quiet) {
        return 0;
    }

    // There is a pointer for each old variable, for three new ones, and for the end.
    let pointer_words = old.0.len() + 4;
    let in_buffer = pointer_words.min(capacity);
    // SAFETY: the two slices divide the caller's buffer between them.
    let mut new = unsafe {
        Builder {
            pointers: std::slice::from_raw_parts_mut(buffer, in_buffer),
            strings: std::slice::from_raw_parts_mut(
                buffer.add(in_buffer).cast(),
                (capacity - in_buffer) * size_of::<usize>(),
            ),
            pointer_count: 0,
            string_bytes: 0,
        }
    };
    for &variable in old.0 {
        let is = |name| value_of(variable, name).is_some();
        if !(changes_preload && is(PRELOAD_VARIABLE) || changes_namespace && is(NAMESPACE_VARIABLE))
        {
            new.push(variable);
        }
    }
    if changes_preload {
        let others = old.preloads().filter(|entry| !is_ours(entry));
        new.add(
            PRELOAD_VARIABLE,
            others.chain(wants_library.then(own_library)),
        );
    }
    if changes_namespace && stays {
        let directory = start::directory().map(|path| path.as_os_str().as_bytes());
        new.add(NAMESPACE_VARIABLE, directory);
    }
    if adds_quiet {
        new.add(QUIET_VARIABLE, [&b"1"[..]]);
    }
    new.push(null());
    pointer_words + new.string_bytes.div_ceil(size_of::<usize>())
}
