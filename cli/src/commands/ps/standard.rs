//! The standard formats: the predefined sets of columns that options such as `-f`, `-l` and `u`
//! select.
//!
//! A *fixed* format, such as that of `u`, is one of the [`named_formats`], and the personality says
//! which. The UNIX format is instead assembled column by column from options such as `-f`, `-l` and
//! `-j`, unless the personality has a fixed format for them.

use super::format::Item;
use super::named_formats::{self, item};
use super::options::Options;
use super::personality::Formats;

/// The UNIX options that add columns to a standard format, or remove some. They are unrelated to
/// the struct `Modifiers`, which changes the values in columns.
pub const MODIFIER_LETTERS: &str = "FMPcjy";

/// Surrounds the columns of `-O` or `O` with the default ones. `last` is the keyword for the
/// command.
pub fn with_default_columns(middle: Vec<Item>, last: &str) -> Vec<Item> {
    let end = ["state", "tname", "time", last].map(item);
    [vec![item("pid")], middle, end.into()].concat()
}

/// The name of the format that a BSD option selects.
fn bsd_format(letter: u8, formats: Formats) -> &'static str {
    let [standard, free_bsd, digital] = match letter {
        b'j' => ["OL_j", "FB_j", "JFMT"],
        b'l' => ["OL_l", "FB_l", "LFMT"],
        b's' => ["OL_s", "OL_s", "SFMT"],
        b'u' => ["OL_u", "FB_u", "UFMT"],
        b'v' => ["OL_v", "FB_v", "VFMT"],
        _ => ["OL_X"; 3],
    };
    match formats {
        Formats::FreeBsd => free_bsd,
        Formats::Digital => digital,
        _ => standard,
    }
}

/// The names of the formats that BSD and GNU options select. More than one is a conflict.
fn non_unix_formats(options: &Options<'_>) -> Vec<&'static str> {
    let letters = (b"jlsuvX".iter()).filter(|&&letter| options.bsd.has(letter));
    (letters.map(|&letter| bsd_format(letter, options.personality.formats)))
        .chain(options.wants_memory_format.then_some("OL_m"))
        .chain(options.wants_context.then_some("FLASK_context"))
        .collect()
}

/// The UNIX options that were given and select a format. In most personalities `-j` is not one of
/// them, and only adds columns.
fn unix_format_letters(options: &Options<'_>) -> String {
    let letters = match options.personality.formats {
        Formats::Debian | Formats::Digital | Formats::Os390 => "fjl",
        _ => "fl",
    };
    options.unix.intersection(letters)
}

/// Whether any option selects a standard format.
pub fn is_chosen(options: &Options<'_>) -> bool {
    !non_unix_formats(options).is_empty() || !unix_format_letters(options).is_empty()
}

/// The columns to show when the user has listed none.
pub fn columns(options: &Options<'_>) -> Result<Vec<Item>, String> {
    let (others, letters) = (non_unix_formats(options), unix_format_letters(options));
    let name = match (&others[..], &letters[..], options.personality.formats) {
        (&[name], "", _) => name,
        ([], "f", Formats::Debian) => "RD_f",
        ([], "j", Formats::Debian) => "RD_j",
        ([], "l", Formats::Debian) => "RD_l",
        ([], "f", Formats::Digital) => "F5FMT",
        ([], "fl", Formats::Digital) => "FL5FMT",
        ([], "j", Formats::Digital) => "JFMT",
        ([], "l", Formats::Digital) => "L5FMT",
        ([], "j", Formats::Os390) => "J390",
        ([], "fj", _) => "RD_fj",
        ([], "jl", _) => "RD_lj",
        ([], "" | "f" | "l" | "fl", _) => return unix_format(options),
        _ => return Err("the format options conflict: choose one".into()),
    };
    let mut items = named_formats::find(name.as_bytes()).expect("the format is in the table");
    if options.unix.has(b'j') && !letters.contains('j') {
        add_after(&mut items, &["PPID", "PID"], &["pgid", "sid"]);
    }
    apply_modifiers(&mut items, options)?;
    Ok(items)
}

/// Builds the default format, with the columns that UNIX options such as `-f` and `-l` add to it.
fn unix_format(options: &Options<'_>) -> Result<Vec<Item>, String> {
    let [
        full,
        extra,
        long,
        no_flags,
        jobs,
        class,
        cpu,
        label,
        lwp,
        spid,
    ] = b"fFlyjcPMLT".map(|letter| options.unix.has(letter));
    let bsd = options.is_bsd;
    let [irix, linux] = [Formats::Irix, Formats::Linux].map(|f| f == options.personality.formats);
    let has_address = long && !no_flags;
    if no_flags && !long {
        return Err("-y needs -l".into());
    }
    let columns = [
        ("label", label),
        ("f", long && !no_flags),
        ("s", long),
        (if linux { "user" } else { "uid_hack" }, full),
        ("uid", long && !full),
        ("pid", true),
        ("spid", spid),
        ("ppid", full || long),
        ("pgid", jobs),
        ("sid", jobs),
        ("lwp", lwp),
        ("psr", cpu),
        ("c", (full || long) && !class),
        ("nlwp", lwp && full),
        ("class", class),
        ("pri", class),
        (if irix { "priority" } else { "opri" }, long && !class),
        ("ni", long && !class),
        (if irix || linux { "sgi_p" } else { "addr_1" }, has_address),
        ("rss", no_flags),
        ("sz", long || extra),
        (":", irix && has_address),
        ("sgi_rss", irix && has_address),
        ("wchan", long),
        ("rss", extra && !no_flags),
        ("psr", extra && !cpu),
        ("stime", full),
        ("tname", true),
        ("stat", bsd && !long),
        ("bsdtime", bsd),
        ("time", !bsd),
        ("cmd", full || (bsd && long)),
        ("args", bsd && !full && !long),
        ("ucmd", !bsd && !full),
    ];
    let shown = columns.into_iter().filter(|&(_, is_shown)| is_shown);
    let items = shown.map(|(keyword, _)| match keyword {
        ":" => Item::literal(b":"),
        _ => item(keyword),
    });
    Ok(items.collect())
}

/// Applies the UNIX options that add or remove columns, other than `-j`, to a fixed format.
fn apply_modifiers(items: &mut Vec<Item>, options: &Options<'_>) -> Result<(), String> {
    let has = |letter| options.unix.has(letter);
    if has(b'y') {
        add_after(items, &["ADDR"], &["rss"]);
        remove(items, &["F", "ADDR"]);
    }
    if has(b'c') {
        let at = position(items, "PRI").ok_or("-c needs a format that shows priorities")?;
        items.splice(at..=at, ["class", "pri"].map(item));
        remove(items, &["%CPU", "CPU", "CP", "C", "NI"]);
    }
    if has(b'T') {
        add_after(items, &["PID"], &["spid"]);
    }
    if has(b'L') {
        add_after(items, &["SID", "SESS", "PGID", "PPID", "PID"], &["lwp"]);
        add_after(items, &["%CPU"], &["nlwp"]);
    }
    if has(b'M') {
        items.insert(0, item("label"));
    }
    Ok(())
}

/// The index of the first column with this header.
fn position(items: &[Item], header: &str) -> Option<usize> {
    (items.iter()).position(|item| item.header == header.as_bytes())
}

/// Inserts the columns with these keywords after the first of `headers` that is present, if any is.
fn add_after(items: &mut Vec<Item>, headers: &[&str], keywords: &[&str]) {
    if let Some(at) = headers.iter().find_map(|header| position(items, header)) {
        items.splice(at + 1..at + 1, keywords.iter().copied().map(item));
    }
}

/// Removes the columns with these headers.
fn remove(items: &mut Vec<Item>, headers: &[&str]) {
    items.retain(|item| {
        !headers
            .iter()
            .any(|header| item.header == header.as_bytes())
    });
}
