//! Signal masks as lists of names, for `--signames`.

use crate::view::procps;
use crate::view::signal::Signal;

/// The least width of a column of names.
pub const WIDTH: usize = 27;

/// The kernel's first real-time signal. glibc keeps this one and the next for itself.
const FIRST_REALTIME: i32 = 32;
/// glibc's `SIGRTMIN`.
const RTMIN: i32 = 34;
const RTMAX: i32 = 64;

/// Appends the names of the signals in `set` with commas between them, or `-` if there are none,
/// and returns the width. A `+` stands for the names that do not fit in `max_cells`.
#[cold]
pub fn push(set: u64, max_cells: usize, out: &mut Vec<u8>) -> usize {
    let start = out.len();
    let has = |signal: i32| set & (1 << (signal - 1)) != 0;
    let first = procps::EXTRA_NAME_FOR_RTMAX.get().filter(|_| has(RTMAX));
    let names = (1..=RTMAX).filter(|&signal| has(signal)).map(name);
    for name in first.map(String::from).into_iter().chain(names) {
        let used = out.len() - start;
        if used + name.len() + 1 >= max_cells {
            out.push(b'+');
            break;
        }
        out.extend((used > 0).then_some(b','));
        out.extend_from_slice(name.as_bytes());
    }
    out.extend((set == 0).then_some(b'-'));
    out.len() - start
}

fn name(signal: i32) -> String {
    match signal {
        libc::SIGPOLL => "POLL".into(),
        ..FIRST_REALTIME => Signal(signal).to_string().split_off("SIG".len()),
        FIRST_REALTIME..RTMIN => format!("LIBC+{:02}", signal - FIRST_REALTIME),
        RTMIN => "RTMIN".into(),
        RTMAX => "RTMAX".into(),
        _ => format!("RTMIN+{:02}", signal - RTMIN),
    }
}
