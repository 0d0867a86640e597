//! The check that keeps the build script's own Cargo run on the locked versions.

#[path = "../build/lockfile.rs"]
mod lockfile;

use lockfile::unlocked_packages;

const LOCKED: &str = r#"version = 4

[[package]]
name = "libc"
version = "0.2.1"
source = "registry+https://github.com/rust-lang/crates.io-index"
checksum = "aa"

[[package]]
name = "rustix"
version = "1.0.0"
source = "registry+https://github.com/rust-lang/crates.io-index"
checksum = "bb"
dependencies = [
 "libc",
]
"#;

#[test]
fn dropping_packages_and_adding_path_packages_is_allowed() {
    let (without_rustix, _) = LOCKED.rsplit_once("[[package]]").unwrap();
    let resolved =
        format!("{without_rustix}[[package]]\nname = \"preloaded\"\nversion = \"0.0.0\"\n");
    assert_eq!(unlocked_packages(&resolved, LOCKED), [""; 0]);
}

#[test]
fn another_name_version_source_or_checksum_is_reported() {
    for (old, new, expected) in [
        ("name = \"libc\"", "name = \"errno\"", &["errno 0.2.1"][..]),
        ("0.2.1", "0.2.2", &["libc 0.2.2"]),
        ("registry+", "git+", &["libc 0.2.1", "rustix 1.0.0"]),
        ("\"bb\"", "\"cc\"", &["rustix 1.0.0"]),
    ] {
        let resolved = LOCKED.replace(old, new);
        assert_eq!(unlocked_packages(&resolved, LOCKED), expected);
        assert_eq!(
            unlocked_packages(&resolved.replace('\n', "\r\n"), LOCKED),
            expected
        );
    }
}
