//! The configuration files of procps's `top`, which throng reads but never writes.
//!
//! procps's `W` key saves a `toprc`. It holds four *windows*, each with its own fields, sort field
//! and toggles. throng takes the window that was current, and [`parse`] turns it into settings.

mod fields;
mod parse;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::view::{arguments, output};

/// What applies to a user who has no `toprc`. It has the same format.
const SYSTEM_DEFAULTS: &str = "/etc/topdefaultrc";
/// The administrator's restrictions.
const RESTRICTIONS: &str = "/etc/toprc";
/// How much of a file is read. The settings are in the first 3 KB.
const MAX_BYTES: u64 = 64 * 1024;

/// The settings of the first `toprc` that can be opened, if any.
pub fn load() -> Result<Option<Settings>, String> {
    let open = |path: PathBuf| Some((File::open(&path).ok()?, path));
    let Some((file, path)) = locations().find_map(open) else {
        return Ok(None);
    };
    let unusable =
        |cause| format!("cannot use {path:?}: {cause} (fix or delete it, or pass -A to ignore it)");
    let bytes = read(file).map_err(|error| unusable(error.to_string()))?;
    let saved = parse::parse(&bytes).map_err(unusable)?;
    if saved.has_filters {
        output::warn(format_args!(
            "the filters in {path:?} are not supported, so no row is left out for them"
        ));
    }
    Ok(Some(saved.settings))
}

/// Applies `/etc/toprc`, unless the user is root. A first line forbids sending signals, and a
/// second line is the delay.
pub fn restrict(settings: &mut Settings) {
    if rustix::process::getuid().is_root() {
        return;
    }
    let bytes = File::open(RESTRICTIONS).and_then(read).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    settings.is_secure |= !text.is_empty();
    let word = text
        .lines()
        .nth(1)
        .and_then(|line| line.split_whitespace().next());
    if let Some(Ok(delay)) = word.map(arguments::seconds) {
        settings.delay = delay;
    }
}

/// Where a user's programs keep their configuration.
pub fn config_directory() -> Option<PathBuf> {
    absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")))
}

/// The value of an environment variable, if that is an absolute path.
fn absolute(variable: &str) -> Option<PathBuf> {
    (arguments::env_var(variable).map(PathBuf::from)).filter(|path| path.is_absolute())
}

/// Where procps looks for a `toprc`, in order.
fn locations() -> impl Iterator<Item = PathBuf> {
    let own = [
        absolute("HOME").map(|home| home.join(".toprc")),
        config_directory().map(|config| config.join("procps/toprc")),
    ];
    own.into_iter()
        .flatten()
        .chain([Path::new(SYSTEM_DEFAULTS).into()])
}

fn read(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
