//! Parsing the three option syntaxes of `ps`: UNIX (`-ef`), BSD (`aux`) and GNU (`--forest`).

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use super::forest::TreeStyle;
use super::lists::{self, List};
use super::personality::{LetterM, LetterX, Personality};
use crate::view::columns::Modifiers;
use crate::view::origin::OriginOptions;
use crate::view::procps;
use crate::view::recording::Stretch;
use crate::view::recording::time::Time;
use crate::view::select::Attribute;
use crate::view::text::quote;

/// How to parse letters that follow a single dash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dashes {
    /// As UNIX options. This is tried first.
    Unix,
    /// As BSD options, ignoring the dash. This is the fallback that makes `ps -aux` mean `ps aux`.
    Bsd,
}

/// A set of option letters, with one bit for each ASCII code.
#[derive(Clone, Copy, Default)]
pub struct Letters(u128);

impl Letters {
    fn add(&mut self, letter: u8) {
        self.0 |= 1 << letter;
    }

    pub fn has(self, letter: u8) -> bool {
        self.0 & (1 << letter) != 0
    }

    /// Returns those of `letters` that are in the set.
    pub fn intersection(self, letters: &str) -> String {
        letters
            .chars()
            .filter(|&letter| self.has(letter as u8))
            .collect()
    }
}

/// A format or sort option, with its argument. These options are interpreted after parsing and in
/// order, because the meaning of BSD's `O` depends on the options before it.
#[derive(Clone, Copy)]
pub enum Spec<'a> {
    /// `-o`, `o` or `--format`: columns to show.
    Format(&'a [u8]),
    /// `-O`: columns to show between the default ones.
    WithDefaults(&'a [u8]),
    /// `O`: one-letter sort keys if the argument parses as such, and otherwise as `-O`.
    SortOrWithDefaults(&'a [u8]),
    /// `k` or `--sort`: columns to sort by.
    Sort(&'a [u8]),
}

/// When to print the header, if not once at the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Headers {
    Never,
    EachPage,
}

/// Something to print instead of a listing.
#[derive(Clone, Copy)]
pub enum Action {
    Help,
    Keywords,
    Version,
}

/// The parsed options. [`plan`](super::plan) checks whether they are compatible.
#[derive(Default)]
pub struct Options<'a> {
    pub personality: Personality,
    /// The UNIX options that have no argument and no field of their own. Synonyms are recorded as
    /// one letter: `-A` as `e`, `-Z` and BSD's `Z` as `M`, and `--deselect` as `N`. `-F` also sets
    /// `f`.
    pub unix: Letters,
    /// The BSD options that have no argument and no field of their own. `M` is recorded as `m`, and
    /// `--cumulative` as `S`.
    pub bsd: Letters,
    /// Whether there was a BSD option or a bare PID. Either changes the default selection and
    /// columns, as some personalities do.
    pub is_bsd: bool,
    /// Whether `m` was given as [`LetterM::MemoryFormat`].
    pub wants_memory_format: bool,
    /// Whether `--context` was given.
    pub wants_context: bool,
    /// The selection options and their arguments.
    pub lists: Vec<(List, &'a [u8])>,
    /// The format and sort options, in the order given.
    pub specs: Vec<Spec<'a>>,
    pub tree: Option<TreeStyle>,
    pub headers: Option<Headers>,
    /// How many times `w` or `-w` was given.
    pub wide_count: usize,
    /// The screen's width, from `--cols`.
    pub columns: Option<usize>,
    /// The screen's height, from `--lines`.
    pub lines: Option<usize>,
    /// The strftime(3) format of `-D`.
    pub date_format: Option<&'a [u8]>,
    pub delimiter: Option<u8>,
    pub names_signals: bool,
    /// Whether `-x` was given as [`LetterX::WholeCommand`].
    pub wants_whole_command: bool,
    pub is_json: bool,
    pub origin: OriginOptions,
    /// Whether `--exited` was given, and the stretch that it is for.
    pub is_exited: bool,
    pub stretch: Stretch,
    pub action: Option<Action>,
}

impl Options<'_> {
    pub fn modifiers(&self) -> Modifiers {
        Modifiers {
            with_children: self.bsd.has(b'S'),
            numeric: self.bsd.has(b'n'),
            name_for_arguments: self.bsd.has(b'c'),
            arguments_for_name: self.unix.has(b'f') || self.wants_whole_command,
            with_environment: self.bsd.has(b'e'),
            marks_zombie_name: procps::ZOMBIE_NAME_IS_MARKED.get(),
            date_format: self.lstart_format(),
        }
    }

    fn lstart_format(&self) -> Option<&'static CStr> {
        let Some(format) = self.date_format else {
            return procps::LSTART_FORMAT.get();
        };
        // `Modifiers` is `Copy`, and the format is needed until the process exits.
        Some(Box::leak(CString::new(format).ok()?.into_boxed_c_str()))
    }
}

struct Parser<'a> {
    args: std::slice::Iter<'a, Vec<u8>>,
    options: Options<'a>,
}

/// Parses the arguments that follow `ps`.
pub fn parse(
    args: &[Vec<u8>],
    dashes: Dashes,
    mut personality: Personality,
) -> Result<Options<'_>, String> {
    if dashes == Dashes::Bsd && personality.m == LetterM::ShowsThreads {
        personality.m = LetterM::MemoryFormat;
    }
    let allows_bare_letters = dashes == Dashes::Unix || personality.ignores_dashes;
    let options = Options {
        personality,
        is_bsd: dashes == Dashes::Bsd || personality.has_bsd_defaults,
        ..Options::default()
    };
    let mut parser = Parser {
        args: args.iter(),
        options,
    };
    while let Some(arg) = parser.args.next() {
        match (&arg[..], dashes) {
            ([b'-', b'-', name @ ..], _) if starts_with_letter(name) => parser.gnu(name)?,
            ([b'-', rest @ ..], Dashes::Unix) if starts_with_letter(rest) => parser.unix(rest)?,
            ([b'-', rest @ ..], Dashes::Bsd) if starts_with_letter(rest) => parser.bsd(rest)?,
            (letters, _) if allows_bare_letters && starts_with_letter(letters) => {
                parser.bsd(letters)?
            }
            ([b'0'..=b'9' | b'+', ..] | [b'-', b'0'..=b'9', ..], _) => parser.numbers(arg),
            _ => return Err(format!("unknown option {}", quote(arg))),
        }
    }
    match parser.options.action {
        Some(Action::Keywords | Action::Version) if args.len() > 1 || !must_be_alone(&args[0]) => {
            Err("L, V, -V and --version take no other option".into())
        }
        _ => Ok(parser.options),
    }
}

fn starts_with_letter(arg: &[u8]) -> bool {
    arg.first().is_some_and(u8::is_ascii_alphabetic)
}

/// Whether this is an option that must be the only one, with no other letter attached.
fn must_be_alone(arg: &[u8]) -> bool {
    matches!(arg, b"L" | b"V" | b"-V" | b"--version" | b"--info")
}

impl<'a> Parser<'a> {
    /// Returns an option's argument: `rest` if there is text after the option's letter, and
    /// otherwise the next command-line argument.
    fn argument(&mut self, rest: &'a [u8]) -> Option<&'a [u8]> {
        let argument = if rest.is_empty() {
            self.args.next()?
        } else {
            rest
        };
        (!argument.is_empty()).then_some(argument)
    }

    /// Parses a cluster of UNIX options, without its dash.
    fn unix(&mut self, mut letters: &'a [u8]) -> Result<(), String> {
        while let [letter, rest @ ..] = letters {
            let name = || quote(&[b'-', *letter]);
            let options = &mut self.options;
            match *letter {
                b'A' | b'e' => options.unix.add(b'e'),
                b'M' | b'Z' => options.unix.add(b'M'),
                b'F' => [b'F', b'f']
                    .into_iter()
                    .for_each(|letter| options.unix.add(letter)),
                b'L' | b'N' | b'P' | b'T' | b'a' | b'c' | b'd' | b'f' | b'j' | b'l' | b'm'
                | b'y' => {
                    options.unix.add(*letter);
                }
                b'H' => options.tree = Some(TreeStyle::Indented),
                b'V' => options.action = Some(Action::Version),
                b'w' => options.wide_count += 1,
                b'x' if options.personality.x == Some(LetterX::AsY) => options.unix.add(b'y'),
                b'x' if options.personality.x == Some(LetterX::WholeCommand) => {
                    options.wide_count += 2;
                    options.wants_whole_command = true;
                }
                _ => {
                    let destination = match *letter {
                        b'C' => Destination::List(List::Names),
                        b'D' => Destination::DateFormat,
                        b'G' => Destination::List(List::Numbers(Attribute::RealGroup)),
                        b'U' => Destination::List(List::Numbers(Attribute::RealUser)),
                        b'g' => Destination::List(List::SessionsOrGroups),
                        b'p' => Destination::List(List::Pids),
                        b'q' => Destination::List(List::QuickPids),
                        b's' => Destination::List(List::Numbers(Attribute::Session)),
                        b't' => Destination::List(List::Numbers(Attribute::Terminal)),
                        b'u' => Destination::List(List::Numbers(Attribute::EffectiveUser)),
                        b'o' => Destination::Spec(Spec::Format),
                        b'O' => Destination::Spec(Spec::WithDefaults),
                        _ => return Err(format!("unknown option {}", name())),
                    };
                    let argument = self.argument(rest);
                    return self.store_argument(destination, argument, name);
                }
            }
            letters = rest;
        }
        Ok(())
    }

    /// Parses a cluster of BSD options.
    fn bsd(&mut self, mut letters: &'a [u8]) -> Result<(), String> {
        self.options.is_bsd = true;
        while let [letter, rest @ ..] = letters {
            let name = || quote(&[*letter]);
            let options = &mut self.options;
            match *letter {
                b'm' => match options.personality.m {
                    LetterM::ShowsThreads => options.bsd.add(b'm'),
                    LetterM::SortsByMemory => options.specs.push(Spec::Sort(b"pmem")),
                    LetterM::MemoryFormat => options.wants_memory_format = true,
                },
                b'M' => options.bsd.add(b'm'),
                b'H' | b'S' | b'X' | b'a' | b'c' | b'e' | b'g' | b'j' | b'l' | b'n' | b'r'
                | b's' | b'u' | b'v' | b'x' => options.bsd.add(*letter),
                b'Z' => options.unix.add(b'M'),
                b'T' => options.lists.push((List::OwnTerminal, b"")),
                b'L' => options.action = Some(Action::Keywords),
                b'V' => options.action = Some(Action::Version),
                b'f' => options.tree = Some(TreeStyle::Drawn),
                b'h' if options.personality.h_repeats_header => self.headers(Headers::EachPage)?,
                b'h' => self.headers(Headers::Never)?,
                b'w' => options.wide_count += 1,
                b'0'..=b'9' => {
                    options.lists.push((List::Numbers(Attribute::Pid), letters));
                    return Ok(());
                }
                _ => {
                    let destination = match *letter {
                        b'U' => Destination::List(List::Numbers(Attribute::EffectiveUser)),
                        b'p' => Destination::List(List::Pids),
                        b'q' => Destination::List(List::QuickPids),
                        b't' => Destination::List(List::Numbers(Attribute::Terminal)),
                        b'o' => Destination::Spec(Spec::Format),
                        b'O' => Destination::Spec(Spec::SortOrWithDefaults),
                        b'k' => Destination::Spec(Spec::Sort),
                        _ => return Err(format!("unknown option {}", name())),
                    };
                    if *letter == b't' && rest.is_empty() && self.args.len() == 0 {
                        return self.store_argument(
                            Destination::List(List::OwnTerminal),
                            Some(b""),
                            name,
                        );
                    }
                    let argument = self.argument(rest);
                    return self.store_argument(destination, argument, name);
                }
            }
            letters = rest;
        }
        Ok(())
    }

    /// Parses a GNU option, without its dashes. Its argument can follow `=` or `:`, or come
    /// separately.
    fn gnu(&mut self, arg: &'a [u8]) -> Result<(), String> {
        let (key, value) = arg.split_at(
            arg.iter()
                .position(|b| b"=:".contains(b))
                .unwrap_or(arg.len()),
        );
        let name = || quote(&[b"--", key].concat());
        let destination = match key {
            b"Group" => Destination::List(List::Numbers(Attribute::RealGroup)),
            b"User" => Destination::List(List::Numbers(Attribute::RealUser)),
            b"group" => Destination::List(List::Numbers(Attribute::EffectiveGroup)),
            b"user" => Destination::List(List::Numbers(Attribute::EffectiveUser)),
            b"pid" => Destination::List(List::Pids),
            b"ppid" => Destination::List(List::Numbers(Attribute::Parent)),
            b"quick-pid" => Destination::List(List::QuickPids),
            b"sid" => Destination::List(List::Numbers(Attribute::Session)),
            b"tty" => Destination::List(List::Numbers(Attribute::Terminal)),
            b"cgroup" => Destination::List(List::CgroupPrefix),
            b"format" => Destination::Spec(Spec::Format),
            b"sort" => Destination::Spec(Spec::Sort),
            b"cols" | b"columns" | b"width" => Destination::Columns,
            b"lines" | b"rows" => Destination::Lines,
            b"date-format" => Destination::DateFormat,
            b"delimiter" => Destination::Delimiter,
            b"proc" => Destination::ProcDir,
            b"from" => Destination::File,
            b"at" => Destination::Time(|options| &mut options.origin.at),
            b"since" => Destination::Time(|options| &mut options.stretch.since),
            b"until" => Destination::Time(|options| &mut options.stretch.until),
            b"help" => {
                self.args.by_ref().for_each(drop);
                self.options.action = Some(Action::Help);
                return Ok(());
            }
            _ => {
                self.gnu_flag(key)?;
                return match value {
                    [] => Ok(()),
                    _ => Err(format!("option {} takes no argument", name())),
                };
            }
        };
        let argument = match value {
            [] => self.argument(b""),
            [_, attached @ ..] => (!attached.is_empty()).then_some(attached),
        };
        self.store_argument(destination, argument, name)
    }

    /// Parses a GNU option that takes no argument.
    fn gnu_flag(&mut self, key: &[u8]) -> Result<(), String> {
        let is_headers =
            |arg: &[u8]| matches!(arg, b"header" | b"headers" | b"heading" | b"headings");
        let options = &mut self.options;
        match key {
            b"context" => options.wants_context = true,
            b"cumulative" => options.bsd.add(b'S'),
            b"deselect" => options.unix.add(b'N'),
            b"exited" => options.is_exited = true,
            b"forest" => options.tree = Some(TreeStyle::Drawn),
            b"json" => options.is_json = true,
            b"signames" => options.names_signals = true,
            b"version" | b"info" => options.action = Some(Action::Version),
            [b'n', b'o', b'-', rest @ ..] | [b'n', b'o', rest @ ..] if is_headers(rest) => {
                self.headers(Headers::Never)?;
            }
            _ if is_headers(key) => self.headers(Headers::EachPage)?,
            _ => return Err(format!("unknown option {}", quote(&[b"--", key].concat()))),
        }
        Ok(())
    }

    /// Parses `first` and all the remaining arguments as IDs: `123` is a process, `-123` a process
    /// group, and `+123` a session.
    fn numbers(&mut self, first: &'a [u8]) {
        self.options.is_bsd = true;
        for arg in std::iter::once(first).chain(self.args.by_ref().map(Vec::as_slice)) {
            self.options.lists.push(match arg {
                [b'-', number @ ..] => (List::Number(Attribute::ProcessGroup), number),
                [b'+', number @ ..] => (List::Number(Attribute::Session), number),
                number => (List::Number(Attribute::Pid), number),
            });
        }
    }

    fn headers(&mut self, headers: Headers) -> Result<(), String> {
        match self.options.headers.replace(headers) {
            Some(_) => Err("only one of h, --headers and --no-headers can be given, once".into()),
            None => Ok(()),
        }
    }

    /// Stores an option's argument. `name` returns the option's name, for an error message.
    fn store_argument(
        &mut self,
        destination: Destination<'a>,
        argument: Option<&'a [u8]>,
        name: impl Fn() -> String,
    ) -> Result<(), String> {
        let argument = argument.ok_or_else(|| format!("option {} needs an argument", name()))?;
        let size = || {
            let size = lists::integer(argument).filter(|size| (1..2_000_000_000).contains(size));
            size.map(|size| size as usize).ok_or_else(|| {
                format!(
                    "option {} needs a positive number, not {}",
                    name(),
                    quote(argument)
                )
            })
        };
        match destination {
            Destination::List(list) => self.options.lists.push((list, argument)),
            Destination::Spec(spec) => self.options.specs.push(spec(argument)),
            Destination::Columns => self.options.columns = Some(size()?),
            Destination::Lines => self.options.lines = Some(size()?),
            Destination::DateFormat => self.options.date_format = Some(argument),
            Destination::Delimiter => {
                let &[byte] = argument else {
                    return Err(format!(
                        "option {} needs a character of one byte, not {}",
                        name(),
                        quote(argument)
                    ));
                };
                self.options.delimiter = Some(byte);
            }
            Destination::Time(member) => {
                let time = String::from_utf8_lossy(argument).parse();
                let time = time.map_err(|forms| {
                    format!("option {} cannot take {}: {forms}", name(), quote(argument))
                })?;
                if member(&mut self.options).replace(time).is_some() {
                    return Err(format!("option {} cannot be repeated", name()));
                }
            }
            Destination::File | Destination::ProcDir
                if self.options.origin.from.is_some() || self.options.origin.proc_dir.is_some() =>
            {
                return Err("--from and --proc cannot be combined or repeated".into());
            }
            Destination::File => {
                self.options.origin.from = Some(OsStr::from_bytes(argument).into())
            }
            Destination::ProcDir => {
                self.options.origin.proc_dir = Some(OsStr::from_bytes(argument).into())
            }
        }
        Ok(())
    }
}

/// Where in [`Options`] an option's argument is stored.
enum Destination<'a> {
    List(List),
    Spec(fn(&'a [u8]) -> Spec<'a>),
    Columns,
    Lines,
    DateFormat,
    Delimiter,
    ProcDir,
    File,
    Time(for<'o> fn(&'o mut Options<'a>) -> &'o mut Option<Time>),
}
