//! The screen's saved settings: a TOML file that the `W` key writes, and that users may edit.
//!
//! Batch mode and JSON never read it, so that it cannot change what a script sees.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use throng_analysis::groups::By;
use toml_edit::{Array, Document, DocumentMut, Item, Value};

use super::groups::{self, GROUPINGS};
use super::layout::SCREEN_COLUMNS;
use super::settings::{Settings, parse_order};
use super::{catalog, toprc};
use crate::view::arguments;
use crate::view::temp_file::{TempFile, directory_of};

/// Far more than the settings and any comments need.
const MAX_BYTES: u64 = 1 << 20;
/// The comment that a new file starts with.
const HEADING: &str = "# The settings of throng top's screen. W saves them; see throng-top(1).\n";

/// The settings that are `true` or `false`.
type Switch = (&'static str, fn(&mut Settings) -> &mut bool);
const SWITCHES: [Switch; 7] = [
    ("threads", |settings| &mut settings.shows_threads),
    ("tree", |settings| &mut settings.is_tree),
    ("command_lines", |settings| &mut settings.shows_arguments),
    ("hide_idle", |settings| &mut settings.hides_idle),
    ("children_time", |settings| &mut settings.with_children),
    ("each_cpu", |settings| {
        &mut settings.appearance.shows_each_cpu
    }),
    ("details", |settings| &mut settings.shows_details),
];
const OTHER_KEYS: [&str; 5] = ["columns", "sort", "by", "group_sort", "delay"];

fn location() -> Option<PathBuf> {
    Some(toprc::config_directory()?.join("throng/top.toml"))
}

/// Applies the saved settings, if there are any.
pub fn load(settings: &mut Settings) -> Result<(), String> {
    let Some(path) = location() else {
        return Ok(());
    };
    let text = match read(&path) {
        // As after `su`, the directory may be another user's.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !path.exists() => None,
        text => text.map_err(|error| unusable(&path, &error.to_string()))?,
    };
    apply(&text.unwrap_or_default(), settings).map_err(|cause| unusable(&path, &cause))
}

fn unusable(path: &Path, cause: &str) -> String {
    format!("cannot use {path:?}: {cause} (fix or delete it, or pass -A to ignore it)")
}

/// The text of the file, or `None` if there is no such file.
fn read(path: &Path) -> io::Result<Option<String>> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = match File::options().read(true).custom_flags(flags).open(path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR)) => {
            return Ok(None);
        }
        file => file?,
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(io::Error::other(
            "it is not a regular file of at most 1 MiB",
        ));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))?;
    Ok(Some(text))
}

/// Prefixes a fault with the number of the line that has the byte at `offset`.
fn at_line(text: &str, offset: Option<usize>, fault: &str) -> String {
    let before = text.bytes().take(offset.unwrap_or(0));
    format!(
        "line {}: {fault}",
        before.filter(|&byte| byte == b'\n').count() + 1
    )
}

fn parse(text: &str) -> Result<Document<&str>, String> {
    Document::parse(text)
        .map_err(|error| at_line(text, error.span().map(|span| span.start), error.message()))
}

fn apply(text: &str, settings: &mut Settings) -> Result<(), String> {
    let document = parse(text)?;
    let mut entries: Vec<_> = document.iter().collect();
    // The columns that groups can be sorted by depend on `by`.
    entries.sort_by_key(|entry| entry.0 != "by");
    for (key, item) in entries {
        let offset = document.key(key).and_then(|key| Some(key.span()?.start));
        apply_entry(key, item, settings).map_err(|fault| at_line(text, offset, &fault))?;
    }
    Ok(())
}

fn apply_entry(key: &str, item: &Item, settings: &mut Settings) -> Result<(), String> {
    let must_be = |what: &str| format!("{key} must be {what}");
    let order = || {
        let text = item.as_str().map(|text| parse_order(text, false));
        text.ok_or_else(|| must_be("a column's name in quotes"))
    };
    match key {
        "columns" => {
            let wrong = || must_be("a list of names, such as [\"PID\", \"%CPU\", \"COMMAND\"]");
            let names = item.as_array().filter(|names| !names.is_empty());
            (settings.appearance.columns, settings.extra_columns) = Default::default();
            settings.appearance.has_toprc_columns = false;
            for name in names.ok_or_else(wrong)? {
                let column = catalog::find_to_show(name.as_str().ok_or_else(wrong)?)?;
                if settings.appearance.columns.contains(&column) {
                    return Err(format!("columns has {:?} twice", catalog::name(column)));
                }
                settings.appearance.columns.push(column);
                if !SCREEN_COLUMNS.contains(&column) {
                    settings
                        .extra_columns
                        .push((catalog::name(column).into(), column));
                }
            }
        }
        "sort" => {
            let (name, is_ascending) = order()?;
            settings.order = (catalog::find_to_sort(name)?, is_ascending);
        }
        "group_sort" => {
            let (name, is_ascending) = order()?;
            let by = settings.by.unwrap_or(By::Name);
            settings.group_order = (groups::Column::named(name, by)?, is_ascending);
        }
        "by" => {
            let found = GROUPINGS.iter().find(|own| Some(own.1) == item.as_str());
            let names = GROUPINGS.map(|own| format!("{:?}", own.1)).join(", ");
            settings.by = found.ok_or_else(|| must_be(&format!("one of {names}")))?.0;
        }
        "delay" => {
            let seconds = (item.as_float()).or(item.as_integer().map(|whole| whole as f64));
            let delay = seconds.and_then(|seconds| arguments::seconds(&seconds.to_string()).ok());
            settings.delay = delay.ok_or_else(|| must_be("a number of seconds, such as 1.5"))?;
        }
        _ => {
            let (_, switch) = SWITCHES.iter().find(|own| own.0 == key).ok_or_else(|| {
                let keys = [&OTHER_KEYS[..], &SWITCHES.map(|own| own.0)].concat();
                format!("{key:?} is not one of the settings {}", keys.join(", "))
            })?;
            *switch(settings) = item.as_bool().ok_or_else(|| must_be("true or false"))?;
        }
    }
    Ok(())
}

/// Saves the settings, and returns the file's path. A file that is there keeps its comments, its
/// mode and any symbolic link to it. It is replaced in one step, so that no reader sees half of it.
pub fn save(settings: &Settings) -> Result<PathBuf, String> {
    let path =
        location().ok_or("Not saved: neither HOME nor XDG_CONFIG_HOME is an absolute path")?;
    let failure = |cause: String| format!("Not saved: {cause}, in {path:?}");
    let old = read(&path).map_err(|error| failure(error.to_string()))?;
    let mut document = parse(old.as_deref().unwrap_or(""))
        .map_err(failure)?
        .into_mut();
    update(&mut document, settings.clone());
    let heading = if old.is_none() { HEADING } else { "" };
    replace(&path, &format!("{heading}{document}")).map_err(|error| failure(error.to_string()))?;
    Ok(path)
}

fn update(document: &mut DocumentMut, mut settings: Settings) {
    let order = |name, is_ascending| format!("{}{name}", if is_ascending { "-" } else { "" });
    let (column, is_ascending) = settings.order;
    let names = (settings.appearance.columns.iter()).map(|column| catalog::name(column));
    let mut entries: Vec<(&str, Value)> = vec![
        ("columns", Array::from_iter(names).into()),
        ("sort", order(catalog::name(column), is_ascending).into()),
        ("by", groups::grouping_name(settings.by).into()),
    ];
    match (settings.by, settings.group_order) {
        (Some(_), (column, is_ascending)) => {
            entries.push(("group_sort", order(column.header(), is_ascending).into()));
        }
        (None, _) => drop(document.remove("group_sort")),
    }
    entries.push(("delay", settings.delay.as_secs_f64().into()));
    entries.extend(SWITCHES.map(|(key, switch)| (key, (*switch(&mut settings)).into())));
    for (key, mut value) in entries {
        if let Some(old) = document.get(key).and_then(Item::as_value) {
            *value.decor_mut() = old.decor().clone();
        }
        document[key] = value.into();
    }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let is_link = path.is_symlink();
    let path = if is_link { &path.canonicalize()? } else { path };
    fs::create_dir_all(directory_of(path))?;
    let mut temporary = TempFile::beside(path)?;
    if let Ok(old) = path.metadata() {
        if old.permissions().readonly() {
            return Err(io::Error::other("the file is read-only"));
        }
        temporary.file.set_permissions(old.permissions())?;
        // Root may be saving another user's file, as under `sudo -E`. Nobody else can give it away.
        let _ = fchown(&temporary.file, Some(old.uid()), Some(old.gid()));
    }
    temporary.file.write_all(text.as_bytes())?;
    temporary.file.sync_all()?;
    temporary.rename(path)
}
