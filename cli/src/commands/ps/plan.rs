//! Checking the options of `ps`, and turning them into a [`Plan`] of what to list.

use std::os::unix::ffi::OsStrExt;

use super::forest::TreeStyle;
use super::format::{self, Item};
use super::options::{self, Action, Dashes, Headers, Options, Spec};
use super::personality::Personality;
use super::screen::Screen;
use super::{lists, standard};
use crate::view::columns::Modifiers;
use crate::view::origin::{Origin, OriginOptions};
use crate::view::procps;
use crate::view::recording::Recorded;
use crate::view::select::Selection;
use crate::view::sort::SortKey;

/// What the command line asks for.
pub enum Request {
    List(Box<Plan>),
    Help,
    Keywords,
    Version,
}

/// How threads are shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    /// Only processes are shown.
    Hidden,
    /// `-L`, `-T` or `H`: each thread is selected and shown as if it were a process.
    Flat,
    /// `-m` or `m`: each selected process is followed by its threads.
    UnderProcess,
}

/// The order of the rows.
pub enum Order {
    /// By PID, as `/proc` lists them. Tasks that have ended come in that order instead.
    ByPid,
    /// In the order of these PIDs, for `-q`.
    AsListed(Vec<u32>),
    Sorted(Vec<SortKey>),
    /// Parents before their children, and siblings sorted by the keys.
    Tree(Vec<SortKey>, TreeStyle),
}

/// Everything that is needed to produce a listing.
pub struct Plan {
    pub selection: Selection,
    /// The columns to show.
    pub items: Vec<Item>,
    pub modifiers: Modifiers,
    pub threads: Threads,
    /// Whether a process's row shows `-` in the columns for threads, and a thread's row shows `-`
    /// in the columns for processes. It is set by `-m` and `m`, and stays set even if sorting hides
    /// the threads.
    pub splits_rows: bool,
    pub order: Order,
    pub headers: Option<Headers>,
    pub screen: Screen,
    /// What to put between columns in place of padding.
    pub delimiter: Option<u8>,
    /// Whether signal masks are shown as lists of names.
    pub names_signals: bool,
    pub is_json: bool,
    /// Whether the tasks are those that ended in a stretch of a recording.
    pub is_exited: bool,
    pub origin: Origin,
}

/// The origin that the first attempt at parsing opened, with the options that named it. The second
/// attempt, with `Dashes::Bsd`, reuses it, because a snapshot on a pipe can be read only once.
type Opened = (OriginOptions, Result<Origin, String>);

/// Parses and checks a command line. An error in it names the variable that chose a personality,
/// since the user may not know that one is set.
pub fn parse(args: &[Vec<u8>]) -> Result<Request, String> {
    let (personality, mut opened) = (Personality::from_environment(), None);
    parse_as(args, personality, &mut opened).map_err(|error| match personality.variable {
        Some(variable) if !matches!(opened, Some((_, Err(_)))) => {
            format!("{error}; {variable} is set, and changes what some options mean")
        }
        _ => error,
    })
}

/// As procps does, this retries a failed command line with the letters after each dash taken as BSD
/// options.
fn parse_as(
    args: &[Vec<u8>],
    personality: Personality,
    opened: &mut Option<Opened>,
) -> Result<Request, String> {
    let first_dashes = if personality.ignores_dashes {
        Dashes::Bsd
    } else {
        Dashes::Unix
    };
    let first = options::parse(args, first_dashes, personality);
    let is_aux =
        |word: &Vec<u8>| word.starts_with(b"-") && memchr::memmem::find(word, b"ux").is_some();
    // If both attempts fail, report the error for the syntax that the user probably meant.
    let means_bsd = first.is_err() || args.iter().any(is_aux);
    let (request, conflict) = first
        .and_then(|options| build_request(&options, opened))
        .or_else(|error| {
            if personality.ignores_dashes {
                return Err(error);
            }
            let options =
                options::parse(args, Dashes::Bsd, personality).map_err(|_| error.clone())?;
            build_request(&options, opened).map_err(|second| if means_bsd { second } else { error })
        })?;
    conflict.map_or(Ok(request), |error| Err(error.into()))
}

/// Checks the options and builds the request.
///
/// There are two kinds of error. After an `Err`, the caller parses again with `Dashes::Bsd`. After
/// `Ok((_, Some(message)))`, which is a conflict with `-q`, the caller must report the message
/// without parsing again.
fn build_request(
    options: &Options<'_>,
    opened: &mut Option<Opened>,
) -> Result<(Request, Option<&'static str>), String> {
    match options.action {
        Some(Action::Help) => return Ok((Request::Help, None)),
        Some(Action::Keywords) => return Ok((Request::Keywords, None)),
        Some(Action::Version) => return Ok((Request::Version, None)),
        None => {}
    }
    opened.take_if(|(earlier, _)| {
        earlier.from != options.origin.from || earlier.proc_dir != options.origin.proc_dir
    });
    let (_, origin) = opened.get_or_insert_with(|| (options.origin.clone(), open(options)));
    let origin = origin.clone()?;
    let mut threads = threads(options)?;
    let (chosen, keys) = specs(&options.specs)?;
    let items = columns(options, chosen)?;

    let is_ordered = keys.is_some() || options.tree.is_some();
    let (selection, quick_pids) = lists::selection(options, is_ordered, &origin)?;
    let conflict = (quick_pids.is_some()
        && (options.lists.len() > 1 || selection.negated || is_ordered))
        .then_some("-q cannot be combined with another list, -N, a sort or a tree");

    let splits_rows = threads == Threads::UnderProcess;
    // As in procps, sorting hides the threads unless they were asked for with `H`.
    if keys.is_some() && !options.bsd.has(b'H') {
        threads = Threads::Hidden;
    }
    let order = match (options.tree, keys, quick_pids) {
        (Some(style), Some(keys), _) if procps::SORTED_TREE_SORTS_BY_PARENT_FIRST.get() => {
            Order::Tree([format::parse_sort(b"ppid")?, keys].concat(), style)
        }
        (Some(style), Some(keys), _) => Order::Tree(keys, style),
        (Some(style), None, _) => Order::Tree(format::parse_sort(b"ppid,start_time")?, style),
        (None, Some(keys), _) => Order::Sorted(keys),
        (None, None, Some(pids)) if !splits_rows && !options.is_exited => Order::AsListed(pids),
        (None, None, _) => Order::ByPid,
    };
    let plan = Plan {
        selection,
        items,
        modifiers: options.modifiers(),
        threads,
        splits_rows,
        order,
        headers: options.headers,
        screen: Screen::new(options),
        delimiter: options.delimiter,
        names_signals: options.names_signals,
        is_json: options.is_json,
        is_exited: options.is_exited,
        origin,
    };
    Ok((Request::List(Box::new(plan)), conflict))
}

fn open(options: &Options<'_>) -> Result<Origin, String> {
    match (options.is_exited, &options.origin.from) {
        (false, _) if options.stretch.is_given() => {
            Err("--since and --until need --exited (--at shows one moment)".into())
        }
        (false, _) => options.origin.open(),
        (true, _) if options.origin.at.is_some() => {
            Err("--exited takes --since and --until, and not --at".into())
        }
        (true, Some(path)) if !path.is_file() => Ok(Origin::Recorded(
            Recorded::open_exited(path, options.stretch)?.into(),
        )),
        (true, _) => Err("--exited needs --from DIR, with a directory of throng record".into()),
    }
}

/// Decides how threads are shown, and rejects conflicting options.
fn threads(options: &Options<'_>) -> Result<Threads, String> {
    let (unix, bsd) = (
        options.unix.intersection("LTm"),
        options.bsd.intersection("Hm"),
    );
    if unix.is_empty() && bsd.is_empty() {
        Ok(Threads::Hidden)
    } else if options.tree.is_some() {
        Err("threads cannot be shown in a tree".into())
    } else if unix.starts_with("LT") || bsd.len() + usize::from(unix.contains('m')) > 1 {
        Err("the thread options conflict: choose one of -L and -T, and one of H, m and -m".into())
    } else if unix.contains('m') || bsd.contains('m') {
        let error = "threads that have ended cannot be shown beneath their process (use -L)";
        (!options.is_exited)
            .then_some(Threads::UnderProcess)
            .ok_or(error.into())
    } else {
        Ok(Threads::Flat)
    }
}

/// Returns the columns and the sort keys that the user listed.
fn specs(specs: &[Spec<'_>]) -> Result<(Vec<Item>, Option<Vec<SortKey>>), String> {
    let (mut items, mut keys) = (Vec::new(), None);
    for &spec in specs {
        let letters = match spec {
            Spec::SortOrWithDefaults(text) => format::parse_sort_letters(text),
            _ => None,
        };
        match (spec, letters) {
            (Spec::Sort(_), _) | (_, Some(_)) if keys.is_some() => {
                return Err("only one sort option can be given".into());
            }
            (_, Some(letters)) => keys = Some(letters),
            (Spec::Sort(text), _) => keys = Some(format::parse_sort(text)?),
            (Spec::Format(text), _) => items.extend(format::parse(text)?),
            (Spec::WithDefaults(text) | Spec::SortOrWithDefaults(text), _) if items.is_empty() => {
                let last = if let Spec::WithDefaults(_) = spec {
                    "args"
                } else {
                    "comm"
                };
                items = standard::with_default_columns(format::parse(text)?, last);
            }
            _ => return Err("-O and O must be the first format option".into()),
        }
    }
    Ok((items, keys))
}

/// Returns the columns to show: `chosen` if the user listed any, or else those of `PS_FORMAT` or of
/// a standard format.
fn columns(options: &Options<'_>, mut chosen: Vec<Item>) -> Result<Vec<Item>, String> {
    let is_standard = standard::is_chosen(options)
        || !options
            .unix
            .intersection(standard::MODIFIER_LETTERS)
            .is_empty();
    if chosen.is_empty()
        && !is_standard
        && let Some(format) = crate::view::arguments::env_var("PS_FORMAT")
    {
        match format::parse(format.as_bytes()) {
            Ok(items) => chosen = items,
            Err(error) => crate::view::output::warn(format_args!("PS_FORMAT is ignored: {error}")),
        }
    }
    let adds_thread_column = !options.unix.intersection("LT").is_empty()
        && (options.unix.has(b'm') || !options.bsd.intersection("Hm").is_empty());
    if chosen.is_empty() && options.is_exited && !is_standard {
        let has_threads = !options.unix.intersection("LT").is_empty() || options.bsd.has(b'H');
        format::parse(match has_threads {
            true => b"ended,pid,tid,user,lifetime,runtime,exit,comm",
            false => b"ended,pid,ppid,user,lifetime,runtime,exit,args",
        })
    } else if chosen.is_empty() {
        standard::columns(options)
    } else if is_standard {
        Err("-o and -O cannot be combined with a standard format".into())
    } else if adds_thread_column {
        Err("beside H, m or -m, the options -L and -T only add a column: use -o tid".into())
    } else {
        Ok(chosen)
    }
}
