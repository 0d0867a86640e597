//! From what was said to what is to be done.

use std::os::unix::ffi::OsStrExt;

use super::forest::TreeStyle;
use super::format::{self, Item};
use super::options::{self, Dashes, Errand, Headers, Options, Spec};
use super::screen::Screen;
use super::{lists, standard};
use crate::view::columns::Modifiers;
use crate::view::origin::{Origin, OriginOptions};
use crate::view::select::Selection;
use crate::view::sort::SortKey;

pub enum Request {
    List(Box<Plan>),
    Help,
    Keywords,
    Version,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    Hidden,
    /// Each is selected and shown as a process would be.
    Alone,
    /// They follow their process.
    Beneath,
}

pub enum Order {
    /// That of `/proc`.
    Natural,
    AsListed(Vec<u32>),
    Sorted(Vec<SortKey>),
    /// Parents before children, and siblings by the keys.
    Tree(Vec<SortKey>, TreeStyle),
}

pub struct Plan {
    pub selection: Selection,
    pub items: Vec<Item>,
    pub modifiers: Modifiers,
    pub threads: Threads,
    /// Whether a process's row leaves the columns of threads empty, and theirs its.
    pub splits_rows: bool,
    pub order: Order,
    pub headers: Option<Headers>,
    pub screen: Screen,
    pub is_json: bool,
    pub origin: Origin,
}

/// The origin that the first reading of the options opened. The second must not open it again, because
/// a pipe can be read only once.
type Opened = (OriginOptions, Result<Origin, String>);

pub fn make(words: &[Vec<u8>]) -> Result<Request, String> {
    let unix = options::parse(words, Dashes::Unix);
    let is_aux =
        |word: &Vec<u8>| word.starts_with(b"-") && memchr::memmem::find(word, b"ux").is_some();
    // When both readings fail, the one that was meant has the cause.
    let means_bsd = unix.is_err() || words.iter().any(is_aux);
    let mut opened = None;
    let (request, conflict) = unix
        .and_then(|options| settle(&options, &mut opened))
        .or_else(|cause| {
            let options = options::parse(words, Dashes::Bsd).map_err(|_| cause.clone())?;
            settle(&options, &mut opened).map_err(|second| if means_bsd { second } else { cause })
        })?;
    conflict.map_or(Ok(request), |cause| Err(cause.into()))
}

/// The request, and any fault in it that a second chance must not be allowed to mend.
fn settle(
    options: &Options<'_>,
    opened: &mut Option<Opened>,
) -> Result<(Request, Option<&'static str>), String> {
    match options.errand {
        Some(Errand::Help) => return Ok((Request::Help, None)),
        Some(Errand::Keywords) => return Ok((Request::Keywords, None)),
        Some(Errand::Version) => return Ok((Request::Version, None)),
        None => {}
    }
    opened.take_if(|(earlier, _)| *earlier != options.origin);
    let (_, origin) = opened.get_or_insert_with(|| (options.origin.clone(), options.origin.open()));
    let origin = origin.clone()?;
    let (selection, quick_pids) = lists::selection(options, &origin)?;
    let mut threads = threads(options)?;
    let (chosen, keys) = specs(&options.specs)?;
    let items = columns(options, chosen)?;

    let is_ordered = keys.is_some() || options.tree.is_some();
    let conflict = (quick_pids.is_some()
        && (options.lists.len() > 1 || selection.negated || is_ordered))
        .then_some("-q cannot be combined with another list, -N, a sort or a tree");

    let splits_rows = threads == Threads::Beneath;
    // Only H keeps threads in a sorted listing of procps 4.0.2.
    if keys.is_some() && !options.bsd.has(b'H') {
        threads = Threads::Hidden;
    }
    let order = match (options.tree, keys, quick_pids) {
        (Some(style), Some(keys), _) => Order::Tree(keys, style),
        (Some(style), None, _) => Order::Tree(format::parse_sort(b"ppid,start_time")?, style),
        (None, Some(keys), _) => Order::Sorted(keys),
        (None, None, Some(pids)) if !splits_rows => Order::AsListed(pids),
        (None, None, _) => Order::Natural,
    };
    let plan = Plan {
        selection,
        items,
        modifiers: options.modifiers(),
        threads,
        splits_rows,
        order,
        headers: options.headers,
        screen: Screen::of(options),
        is_json: options.is_json,
        origin,
    };
    Ok((Request::List(Box::new(plan)), conflict))
}

fn threads(options: &Options<'_>) -> Result<Threads, String> {
    let (unix, bsd) = (options.unix.among("LTm"), options.bsd.among("Hm"));
    if unix.is_empty() && bsd.is_empty() {
        Ok(Threads::Hidden)
    } else if options.tree.is_some() {
        Err("threads cannot be shown in a tree".into())
    } else if unix.starts_with("LT") || bsd.len() + usize::from(unix.contains('m')) > 1 {
        Err("the thread options conflict: choose one of -L and -T, and one of H, m and -m".into())
    } else if unix.contains('m') || bsd.contains('m') {
        Ok(Threads::Beneath)
    } else {
        Ok(Threads::Alone)
    }
}

/// The columns and the sort keys that were spelled out.
fn specs(specs: &[Spec<'_>]) -> Result<(Vec<Item>, Option<Vec<SortKey>>), String> {
    let (mut items, mut keys) = (Vec::new(), None);
    for &spec in specs {
        let letters = match spec {
            Spec::LettersOrFramed(text) => format::parse_sort_letters(text),
            _ => None,
        };
        match (spec, letters) {
            (Spec::Sort(_), _) | (_, Some(_)) if keys.is_some() => {
                return Err("only one sort option can be given".into());
            }
            (_, Some(letters)) => keys = Some(letters),
            (Spec::Sort(text), _) => keys = Some(format::parse_sort(text)?),
            (Spec::Format(text), _) => items.extend(format::parse(text)?),
            (Spec::Framed(text) | Spec::LettersOrFramed(text), _) if items.is_empty() => {
                let last = if let Spec::Framed(_) = spec {
                    "args"
                } else {
                    "comm"
                };
                items = standard::frame(format::parse(text)?, last);
            }
            _ => return Err("-O and O must be the first format option".into()),
        }
    }
    Ok((items, keys))
}

fn columns(options: &Options<'_>, mut chosen: Vec<Item>) -> Result<Vec<Item>, String> {
    let is_standard =
        standard::is_chosen(options) || !options.unix.among(standard::VARIATIONS).is_empty();
    if chosen.is_empty()
        && !is_standard
        && let Some(format) = crate::view::arguments::variable("PS_FORMAT")
    {
        match format::parse(format.as_bytes()) {
            Ok(items) => chosen = items,
            Err(cause) => crate::view::output::warn(format_args!("PS_FORMAT is ignored: {cause}")),
        }
    }
    let adds_thread_column = !options.unix.among("LT").is_empty()
        && (options.unix.has(b'm') || !options.bsd.among("Hm").is_empty());
    if chosen.is_empty() {
        standard::columns(options)
    } else if is_standard {
        Err("-o and -O cannot be combined with a standard format".into())
    } else if adds_thread_column {
        Err("beside H, m or -m, the options -L and -T only add a column: use -o tid".into())
    } else {
        Ok(chosen)
    }
}
