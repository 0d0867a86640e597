//! What the BPF reader's unit tests share.

/// Whether the running kernel's version is this one or later.
pub(super) fn kernel_is_at_least(major: u32, minor: u32) -> bool {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let numbers = release.split(|c: char| !c.is_ascii_digit()).take(2);
    numbers
        .map(|number| number.parse::<u32>().unwrap())
        .ge([major, minor])
}
