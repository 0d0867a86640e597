//! Compares two `Cargo.lock` files.

/// One `[[package]]` table.
#[derive(PartialEq)]
struct Package<'a> {
    name: Option<&'a str>,
    version: Option<&'a str>,
    /// A path dependency has neither of these.
    source: Option<&'a str>,
    checksum: Option<&'a str>,
}

/// Cargo writes each key on a line of its own, so this needs no TOML parser.
fn packages(lockfile: &str) -> impl Iterator<Item = Package<'_>> {
    lockfile.split("[[package]]").skip(1).map(|table| {
        let value = |key: &str| {
            let mut lines = table.lines().take_while(|line| !line.starts_with('['));
            lines.find_map(|line| {
                line.strip_prefix(key)?
                    .strip_prefix(" = \"")?
                    .strip_suffix('"')
            })
        };
        Package {
            name: value("name"),
            version: value("version"),
            source: value("source"),
            checksum: value("checksum"),
        }
    })
}

/// The name and version of each registry or git package in `resolved` that `locked` does not have,
/// with the same source and checksum.
pub fn unlocked_packages(resolved: &str, locked: &str) -> Vec<String> {
    packages(resolved)
        .filter(|package| package.source.is_some())
        .filter(|package| !packages(locked).any(|known| known == *package))
        .map(|Package { name, version, .. }| {
            format!("{} {}", name.unwrap_or("?"), version.unwrap_or("?"))
        })
        .collect()
}
