//! The three option grammars: UNIX letters after a dash, BSD letters without one, and GNU words.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::forest::TreeStyle;
use super::lists::{self, List};
use crate::view::columns::Modifiers;
use crate::view::origin::OriginOptions;
use crate::view::select::Key;
use crate::view::text::quote;

/// How to read letters that follow one dash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dashes {
    Unix,
    /// The second chance, which is how `ps -aux` comes to mean `ps aux`.
    Bsd,
}

/// A set of option letters.
#[derive(Clone, Copy, Default)]
pub struct Letters(u128);

impl Letters {
    fn add(&mut self, letter: u8) {
        self.0 |= 1 << letter;
    }

    pub fn has(self, letter: u8) -> bool {
        self.0 & (1 << letter) != 0
    }

    /// Those of `letters` that are in the set.
    pub fn among(self, letters: &str) -> String {
        letters
            .chars()
            .filter(|&letter| self.has(letter as u8))
            .collect()
    }
}

/// An option that names columns. They are taken in order, since BSD's `O` depends on the others.
#[derive(Clone, Copy)]
pub enum Spec<'a> {
    Format(&'a [u8]),
    /// `-O`: a format between some default columns.
    Framed(&'a [u8]),
    /// `O`: one-letter sort keys, or else as `-O`.
    LettersOrFramed(&'a [u8]),
    Sort(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Headers {
    Never,
    EachPage,
}

/// An option that stands for a command of its own.
#[derive(Clone, Copy)]
pub enum Errand {
    Help,
    Keywords,
    Version,
}

/// What was said, before any check of whether it makes sense together.
#[derive(Default)]
pub struct Options<'a> {
    /// Letters without an argument. A GNU word that has a letter counts as that letter.
    pub unix: Letters,
    pub bsd: Letters,
    /// Any BSD option, or a bare PID, changes the default selection and columns.
    pub is_bsd: bool,
    /// `m` on the second chance, where it is an old format and not threads.
    pub wants_memory_format: bool,
    pub wants_context: bool,
    pub lists: Vec<(List, &'a [u8])>,
    pub specs: Vec<Spec<'a>>,
    pub tree: Option<TreeStyle>,
    pub headers: Option<Headers>,
    pub widenings: usize,
    pub columns: Option<usize>,
    pub lines: Option<usize>,
    pub is_json: bool,
    pub origin: OriginOptions,
    pub errand: Option<Errand>,
}

impl Options<'_> {
    pub fn modifiers(&self) -> Modifiers {
        Modifiers {
            with_children: self.bsd.has(b'S'),
            numeric: self.bsd.has(b'n'),
            name_for_arguments: self.bsd.has(b'c'),
            arguments_for_name: self.unix.has(b'f'),
            with_environment: self.bsd.has(b'e'),
        }
    }
}

struct Parser<'a> {
    words: std::slice::Iter<'a, Vec<u8>>,
    dashes: Dashes,
    options: Options<'a>,
}

pub fn parse(words: &[Vec<u8>], dashes: Dashes) -> Result<Options<'_>, String> {
    let options = Options {
        is_bsd: dashes == Dashes::Bsd,
        ..Options::default()
    };
    let mut parser = Parser {
        words: words.iter(),
        dashes,
        options,
    };
    while let Some(word) = parser.words.next() {
        match (&word[..], dashes) {
            ([b'-', b'-', name @ ..], _) if starts_with_letter(name) => parser.gnu(name)?,
            ([b'-', rest @ ..], Dashes::Unix) if starts_with_letter(rest) => parser.unix(rest)?,
            ([b'-', rest @ ..], Dashes::Bsd) if starts_with_letter(rest) => parser.bsd(rest)?,
            (letters, Dashes::Unix) if starts_with_letter(letters) => parser.bsd(letters)?,
            ([b'0'..=b'9' | b'+', ..] | [b'-', b'0'..=b'9', ..], _) => parser.numbers(word),
            _ => return Err(format!("unknown option {}", quote(word))),
        }
    }
    match parser.options.errand {
        Some(Errand::Keywords | Errand::Version) if words.len() > 1 || !is_lone(&words[0]) => {
            Err("L, V, -V and --version take no other option".into())
        }
        _ => Ok(parser.options),
    }
}

fn starts_with_letter(word: &[u8]) -> bool {
    word.first().is_some_and(u8::is_ascii_alphabetic)
}

fn is_lone(word: &[u8]) -> bool {
    matches!(word, b"L" | b"V" | b"-V" | b"--version" | b"--info")
}

impl<'a> Parser<'a> {
    /// The rest of the word, or else the next one.
    fn argument(&mut self, rest: &'a [u8]) -> Option<&'a [u8]> {
        let argument = if rest.is_empty() {
            self.words.next()?
        } else {
            rest
        };
        (!argument.is_empty()).then_some(argument)
    }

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
                b'V' => options.errand = Some(Errand::Version),
                b'w' => options.widenings += 1,
                _ => {
                    let taker = match *letter {
                        b'C' => Taker::List(List::Names),
                        b'G' => Taker::List(List::Numbers(Key::RealGroup)),
                        b'U' => Taker::List(List::Numbers(Key::RealUser)),
                        b'g' => Taker::List(List::SessionsOrGroups),
                        b'p' => Taker::List(List::Numbers(Key::Pid)),
                        b'q' => Taker::List(List::QuickPids),
                        b's' => Taker::List(List::Numbers(Key::Session)),
                        b't' => Taker::List(List::Numbers(Key::Terminal)),
                        b'u' => Taker::List(List::Numbers(Key::EffectiveUser)),
                        b'o' => Taker::Spec(Spec::Format),
                        b'O' => Taker::Spec(Spec::Framed),
                        _ => return Err(format!("unknown option {}", name())),
                    };
                    let argument = self.argument(rest);
                    return self.give(taker, argument, name);
                }
            }
            letters = rest;
        }
        Ok(())
    }

    fn bsd(&mut self, mut letters: &'a [u8]) -> Result<(), String> {
        self.options.is_bsd = true;
        while let [letter, rest @ ..] = letters {
            let name = || quote(&[*letter]);
            let options = &mut self.options;
            match *letter {
                b'm' if self.dashes == Dashes::Bsd => options.wants_memory_format = true,
                b'm' | b'M' => options.bsd.add(b'm'),
                b'H' | b'S' | b'X' | b'a' | b'c' | b'e' | b'g' | b'j' | b'l' | b'n' | b'r'
                | b's' | b'u' | b'v' | b'x' => options.bsd.add(*letter),
                b'Z' => options.unix.add(b'M'),
                b'T' => options.lists.push((List::OwnTerminal, b"")),
                b'L' => options.errand = Some(Errand::Keywords),
                b'V' => options.errand = Some(Errand::Version),
                b'f' => options.tree = Some(TreeStyle::Drawn),
                b'h' => self.headers(Headers::Never)?,
                b'w' => options.widenings += 1,
                b'0'..=b'9' => {
                    options.lists.push((List::Numbers(Key::Pid), letters));
                    return Ok(());
                }
                _ => {
                    let taker = match *letter {
                        b'U' => Taker::List(List::Numbers(Key::EffectiveUser)),
                        b'p' => Taker::List(List::Numbers(Key::Pid)),
                        b'q' => Taker::List(List::QuickPids),
                        b't' => Taker::List(List::Numbers(Key::Terminal)),
                        b'o' => Taker::Spec(Spec::Format),
                        b'O' => Taker::Spec(Spec::LettersOrFramed),
                        b'k' => Taker::Spec(Spec::Sort),
                        _ => return Err(format!("unknown option {}", name())),
                    };
                    if *letter == b't' && rest.is_empty() && self.words.len() == 0 {
                        return self.give(Taker::List(List::OwnTerminal), Some(b""), name);
                    }
                    let argument = self.argument(rest);
                    return self.give(taker, argument, name);
                }
            }
            letters = rest;
        }
        Ok(())
    }

    fn gnu(&mut self, word: &'a [u8]) -> Result<(), String> {
        let (key, value) = word.split_at(
            word.iter()
                .position(|b| b"=:".contains(b))
                .unwrap_or(word.len()),
        );
        let name = || quote(&[b"--", key].concat());
        let taker = match key {
            b"Group" => Taker::List(List::Numbers(Key::RealGroup)),
            b"User" => Taker::List(List::Numbers(Key::RealUser)),
            b"group" => Taker::List(List::Numbers(Key::EffectiveGroup)),
            b"user" => Taker::List(List::Numbers(Key::EffectiveUser)),
            b"pid" => Taker::List(List::Numbers(Key::Pid)),
            b"ppid" => Taker::List(List::Numbers(Key::Parent)),
            b"quick-pid" => Taker::List(List::QuickPids),
            b"sid" => Taker::List(List::Numbers(Key::Session)),
            b"tty" => Taker::List(List::Numbers(Key::Terminal)),
            b"cgroup" => Taker::List(List::CgroupPrefix),
            b"format" => Taker::Spec(Spec::Format),
            b"sort" => Taker::Spec(Spec::Sort),
            b"cols" | b"columns" | b"width" => Taker::Columns,
            b"lines" | b"rows" => Taker::Lines,
            b"proc" => Taker::ProcDir,
            b"from" => Taker::File,
            b"help" => {
                self.words.by_ref().for_each(drop);
                self.options.errand = Some(Errand::Help);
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
        self.give(taker, argument, name)
    }

    fn gnu_flag(&mut self, key: &[u8]) -> Result<(), String> {
        let is_headers =
            |word: &[u8]| matches!(word, b"header" | b"headers" | b"heading" | b"headings");
        let options = &mut self.options;
        match key {
            b"context" => options.wants_context = true,
            b"cumulative" => options.bsd.add(b'S'),
            b"deselect" => options.unix.add(b'N'),
            b"forest" => options.tree = Some(TreeStyle::Drawn),
            b"json" => options.is_json = true,
            b"version" | b"info" => options.errand = Some(Errand::Version),
            [b'n', b'o', b'-', rest @ ..] | [b'n', b'o', rest @ ..] if is_headers(rest) => {
                self.headers(Headers::Never)?;
            }
            _ if is_headers(key) => self.headers(Headers::EachPage)?,
            _ => return Err(format!("unknown option {}", quote(&[b"--", key].concat()))),
        }
        Ok(())
    }

    /// A number ends the options: it and all after it are PIDs, `-`groups and `+`sessions.
    fn numbers(&mut self, first: &'a [u8]) {
        self.options.is_bsd = true;
        for word in std::iter::once(first).chain(self.words.by_ref().map(Vec::as_slice)) {
            self.options.lists.push(match word {
                [b'-', number @ ..] => (List::Number(Key::ProcessGroup), number),
                [b'+', number @ ..] => (List::Number(Key::Session), number),
                number => (List::Number(Key::Pid), number),
            });
        }
    }

    fn headers(&mut self, headers: Headers) -> Result<(), String> {
        match self.options.headers.replace(headers) {
            Some(_) => Err("only one of h, --headers and --no-headers can be given, once".into()),
            None => Ok(()),
        }
    }

    fn give(
        &mut self,
        taker: Taker<'a>,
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
        match taker {
            Taker::List(list) => self.options.lists.push((list, argument)),
            Taker::Spec(spec) => self.options.specs.push(spec(argument)),
            Taker::Columns => self.options.columns = Some(size()?),
            Taker::Lines => self.options.lines = Some(size()?),
            Taker::File => self.options.origin.from = Some(OsStr::from_bytes(argument).into()),
            Taker::ProcDir => {
                self.options.origin.proc_dir = Some(OsStr::from_bytes(argument).into())
            }
        }
        Ok(())
    }
}

/// Where an option's argument goes.
enum Taker<'a> {
    List(List),
    Spec(fn(&'a [u8]) -> Spec<'a>),
    Columns,
    Lines,
    ProcDir,
    File,
}
