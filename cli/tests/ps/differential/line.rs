//! One command line, in the notation that `lines.txt` describes.

use throng_testkit::Zoo;

use super::VIEWER_PID;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Setting {
    #[default]
    Pipe,
    VirtualTerminal {
        columns: u16,
        rows: u16,
    },
    Terminal,
}

/// How the viewer's own row is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OwnRow {
    #[default]
    Masked,
    Exact,
    Unplaced,
}

/// What procps is expected to do, so that a mistyped line cannot pass by failing twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Premise {
    #[default]
    Lists,
    SelectsNothing,
    Complains,
}

#[derive(Debug, Default)]
pub struct Line {
    pub text: String,
    pub variables: Vec<(String, String)>,
    pub arguments: Vec<String>,
    pub setting: Setting,
    pub own_row: OwnRow,
    pub premise: Premise,
}

impl Line {
    pub fn parse(text: &str, zoo: &Zoo) -> Line {
        let mut line = Line {
            text: fill_in_pids(text, zoo),
            ..Line::default()
        };
        let mut words = split(&line.text).into_iter();
        for word in words.by_ref().take_while(|word| word != "ps") {
            match (word.as_str(), word.split_once('=')) {
                ("@terminal", _) => line.setting = Setting::Terminal,
                ("@exact", _) => line.own_row = OwnRow::Exact,
                ("@unplaced", _) => line.own_row = OwnRow::Unplaced,
                ("@nothing", _) => line.premise = Premise::SelectsNothing,
                ("@error", _) => line.premise = Premise::Complains,
                (_, Some(("@window", size))) => {
                    let (columns, rows) = size.split_once('x').unwrap();
                    let (columns, rows) = (columns.parse().unwrap(), rows.parse().unwrap());
                    line.setting = Setting::VirtualTerminal { columns, rows };
                }
                (_, Some((name, value))) => line.variables.push((name.into(), value.into())),
                _ => panic!("{word} means nothing in: {text}"),
            }
        }
        line.arguments = words.collect();
        line
    }
}

fn fill_in_pids(text: &str, zoo: &Zoo) -> String {
    let Some((head, rest)) = text.split_once('{') else {
        return text.into();
    };
    let (placeholder, tail) = rest.split_once('}').unwrap();
    let (name, offset) = placeholder.split_once('+').unwrap_or((placeholder, "0"));
    let first = if name == "self" {
        VIEWER_PID
    } else {
        zoo.pid(name)
    };
    let pid = first + offset.parse::<u32>().unwrap();
    format!("{head}{pid}{}", fill_in_pids(tail, zoo))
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
