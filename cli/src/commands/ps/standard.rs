//! The standard formats: the predefined sets of columns that options such as `-f`, `-l` and `u`
//! select.
//!
//! A *fixed* format, such as that of `u`, is a constant list of keywords. The UNIX format is
//! instead assembled column by column from options such as `-f`, `-l` and `-j`.

use super::format::Item;
use super::options::Options;

/// Each BSD format letter, and the keywords of its columns.
const BSD_FORMATS: [(u8, &str); 6] = [
    (b'j', "ppid pid pgid sid tname tpgid stat uid bsdtime args"),
    (
        b'l',
        "f uid pid ppid priority ni vsz rss wchan stat tname bsdtime args",
    ),
    (
        b's',
        "uid pid pending blocked ignored caught stat tname bsdtime args",
    ),
    (
        b'u',
        "user pid pcpu pmem vsz rss tname stat start_time bsdtime args",
    ),
    (
        b'v',
        "pid tname stat bsdtime maj_flt m_trs m_drs rss pmem args",
    ),
    (
        b'X',
        "pid stackp esp eip tmout alarm stat tname bsdtime args",
    ),
];
/// The format of `m` when the command line is parsed with `Dashes::Bsd`. See
/// [`Options::wants_memory_format`].
const MEMORY_FORMAT: &str =
    "pid tname majflt minflt m_trs m_drs m_size m_swap rss m_share vm_lib m_dt args";
/// The format of `--context`.
const CONTEXT_FORMAT: &str = "pid context args";

/// The UNIX options that add columns to a standard format, or remove some. They are unrelated to
/// the struct `Modifiers`, which changes the values in columns.
pub const MODIFIER_LETTERS: &str = "FMPcjy";

/// The columns with these keywords, which must all exist.
fn items<'a>(keywords: impl IntoIterator<Item = &'a str>) -> Vec<Item> {
    let item = |keyword: &str| {
        let mut item = Item::named(keyword.as_bytes()).expect("standard formats use real columns");
        // Some keywords differ from a better-known one only in header or layout. JSON uses the
        // better-known keyword as the key.
        item.key = match item.key {
            "uid_hack" => "user",
            "tname" => "tty",
            "bsdtime" => "time",
            "stime" => "start_time",
            "ucmd" => "comm",
            "cmd" => "args",
            "addr_1" => "addr",
            key => key,
        };
        item
    };
    keywords.into_iter().map(item).collect()
}

/// Looks up a format that `-o` accepts by name, in place of a keyword.
pub fn by_name(name: &[u8]) -> Option<Vec<Item>> {
    match name {
        b"DefBSD" => Some(items("pid tname stat bsdtime args".split(' '))),
        b"DefSysV" => Some(items("pid tname time cmd".split(' '))),
        _ => None,
    }
}

/// Surrounds the columns of `-O` or `O` with the default ones. `last` is the keyword for the
/// command.
pub fn with_default_columns(middle: Vec<Item>, last: &str) -> Vec<Item> {
    [
        items(["pid"]),
        middle,
        items(["state", "tname", "time", last]),
    ]
    .concat()
}

/// The formats with a fixed list of columns that the options select. More than one is a conflict.
fn fixed_formats(options: &Options<'_>) -> Vec<&'static str> {
    let bsd = BSD_FORMATS
        .iter()
        .filter(|(letter, _)| options.bsd.has(*letter));
    (bsd.map(|&(_, format)| format))
        .chain(options.wants_memory_format.then_some(MEMORY_FORMAT))
        .chain(options.wants_context.then_some(CONTEXT_FORMAT))
        .collect()
}

/// Whether any option selects a standard format.
pub fn is_chosen(options: &Options<'_>) -> bool {
    !fixed_formats(options).is_empty() || !options.unix.intersection("fl").is_empty()
}

/// The columns to show when the user has listed none.
pub fn columns(options: &Options<'_>) -> Result<Vec<Item>, String> {
    match fixed_formats(options)[..] {
        [] => unix_format(options),
        [format] if options.unix.intersection("fl").is_empty() => apply_modifiers(format, options),
        _ => Err("the format options conflict: choose one".into()),
    }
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
    if no_flags && !long {
        return Err("-y needs -l".into());
    }
    let columns = [
        ("label", label),
        ("f", long && !no_flags),
        ("s", long),
        ("uid_hack", full),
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
        ("opri", long && !class),
        ("ni", long && !class),
        ("addr_1", long && !no_flags),
        ("rss", no_flags),
        ("sz", long || extra),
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
    Ok(items(
        columns
            .into_iter()
            .filter(|&(_, is_shown)| is_shown)
            .map(|(keyword, _)| keyword),
    ))
}

/// Applies the UNIX options that add or remove columns to a fixed format.
fn apply_modifiers(format: &'static str, options: &Options<'_>) -> Result<Vec<Item>, String> {
    /// Inserts `added` after the first of `anchors` that is present, if any is.
    fn add_after(keywords: &mut Vec<&'static str>, anchors: &[&str], added: &[&'static str]) {
        let anchor = anchors
            .iter()
            .find_map(|anchor| keywords.iter().position(|own| own == anchor));
        if let Some(at) = anchor {
            keywords.splice(at + 1..at + 1, added.iter().copied());
        }
    }

    let keywords = &mut format.split(' ').collect::<Vec<_>>();
    let has = |letter| options.unix.has(letter);
    if has(b'j') {
        add_after(keywords, &["ppid", "pid"], &["pgid", "sid"]);
    }
    if has(b'y') {
        keywords.retain(|&keyword| keyword != "f");
    }
    if has(b'c') {
        if !keywords.contains(&"priority") {
            return Err("-c needs a format that shows priorities".into());
        }
        add_after(keywords, &["priority"], &["class", "pri"]);
        keywords.retain(|&keyword| keyword != "priority" && keyword != "ni");
    }
    if has(b'T') {
        add_after(keywords, &["pid"], &["spid"]);
    }
    if has(b'L') {
        add_after(keywords, &["sid", "ppid", "pid"], &["lwp"]);
        add_after(keywords, &["pcpu"], &["nlwp"]);
    }
    if has(b'M') {
        keywords.insert(0, "label");
    }
    Ok(items(keywords.iter().copied()))
}
