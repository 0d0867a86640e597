//! One command line, in the notation that `lines.txt` describes.

use throng_testkit::{Fixtures, Procps};

use super::VIEWER_PID;

/// What terminal the viewer has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TerminalUse {
    /// It has no terminal, and writes to a pipe.
    #[default]
    None,
    /// It writes to a terminal of this size.
    Output { columns: u16, rows: u16 },
    /// It runs from a shell that has a controlling terminal, and writes to a file.
    Controlling,
}

/// How the viewer's own row is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OwnRow {
    /// Its numbers and paths may differ.
    #[default]
    Masked,
    /// Nothing may differ.
    Exact,
    /// As `Masked`, and its place in the listing may differ too.
    Anywhere,
}

/// What procps is expected to do, so that a mistyped line cannot pass by failing in both viewers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expected {
    #[default]
    Lists,
    SelectsNothing,
    Fails,
}

#[derive(Debug, Default)]
pub struct Line {
    pub text: String,
    pub variables: Vec<(String, String)>,
    pub arguments: Vec<String>,
    pub terminal: TerminalUse,
    pub own_row: OwnRow,
    pub expected: Expected,
    /// The first version of procps that accepts the line, if 4.0.2 does not.
    since: Option<Procps>,
    /// The versions of procps that the line is not compared with.
    skipped: Vec<Procps>,
}

impl Line {
    pub fn parse(text: &str, fixtures: &Fixtures) -> Line {
        let mut line = Line {
            text: fill_in_pids(text, fixtures),
            ..Line::default()
        };
        let mut words = split(&line.text).into_iter();
        for word in words.by_ref().take_while(|word| word != "ps") {
            match (word.as_str(), word.split_once('=')) {
                ("@terminal", _) => line.terminal = TerminalUse::Controlling,
                ("@exact", _) => line.own_row = OwnRow::Exact,
                ("@anywhere", _) => line.own_row = OwnRow::Anywhere,
                ("@nothing", _) => line.expected = Expected::SelectsNothing,
                ("@error", _) => line.expected = Expected::Fails,
                (_, Some(("@window", size))) => {
                    let (columns, rows) = size.split_once('x').unwrap();
                    let (columns, rows) = (columns.parse().unwrap(), rows.parse().unwrap());
                    line.terminal = TerminalUse::Output { columns, rows };
                }
                (_, Some(("@since", number))) => line.since = Some(version(number)),
                (_, Some(("@skip", numbers))) => {
                    line.skipped = numbers.split(',').map(version).collect();
                }
                (_, Some((name, value))) => line.variables.push((name.into(), value.into())),
                _ => panic!("{word} means nothing in: {text}"),
            }
        }
        line.arguments = words.collect();
        line
    }

    /// The version of procps that throng must agree with when it imitates `imitated`.
    pub fn reference(&self, imitated: Procps) -> Option<Procps> {
        let reference = self.since.map_or(imitated, |since| since.max(imitated));
        (!self.skipped.contains(&imitated)).then_some(reference)
    }
}

fn version(number: &str) -> Procps {
    let found = Procps::ALL.into_iter().find(|own| own.number() == number);
    found.unwrap_or_else(|| panic!("{number} is not a version of procps"))
}

fn fill_in_pids(text: &str, fixtures: &Fixtures) -> String {
    let Some((head, rest)) = text.split_once('{') else {
        return text.into();
    };
    let (placeholder, tail) = rest.split_once('}').unwrap();
    let (name, offset) = placeholder.split_once('+').unwrap_or((placeholder, "0"));
    let first = if name == "self" {
        VIEWER_PID
    } else {
        fixtures.pid(name)
    };
    let pid = first + offset.parse::<u32>().unwrap();
    format!("{head}{pid}{}", fill_in_pids(tail, fixtures))
}

fn split(text: &str) -> Vec<String> {
    let mut quoted = false;
    let words = text.split(|character| {
        quoted ^= character == '\'';
        character == ' ' && !quoted
    });
    let words = words.filter(|word| !word.is_empty());
    words.map(|word| word.replace('\'', "")).collect()
}
