//! `throng run --limit`: setting a namespace's limits, under the names of Linux's sysctls.

use std::fs::File;
use std::path::Path;

use throng_preload::Sysctl;
use throng_sysv::Namespace;
use throng_sysv::ipc::Limits;

use crate::view::Failure;
use crate::view::text::quote;

// A doc comment here would become part of `--help`.
#[derive(clap::Args)]
pub struct LimitOptions {
    /// Set one of the namespace's limits, as sysctl would: msgmax, msgmnb, msgmni, shmmax, shmall, shmmni, semmsl, semmns, semopm, semmni, or sem for the last four together. Can be repeated. A message must fit in both msgmax and msgmnb
    #[arg(long = "limit", value_name = "NAME=VALUE", value_parser = Setting::parse)]
    settings: Vec<Setting>,
}

impl LimitOptions {
    /// Changes the limits that were given, in the namespace in `directory`, and keeps the others.
    pub fn apply(&self, directory: &Path) -> Result<(), Failure> {
        if self.settings.is_empty() {
            return Ok(());
        }
        // Two runs that set different limits at once must not undo each other's.
        let _turn = File::open(directory).inspect(|directory| _ = directory.lock());
        let namespace = Namespace::open_existing(directory)?;
        let mut member = namespace.join()?;
        let mut limits = member.ipc().limits();
        for Setting { sysctls, values } in &self.settings {
            for (sysctl, &value) in sysctls.iter().zip(values) {
                *(sysctl.field)(&mut limits) = value;
            }
        }
        let result = member.ipc().set_limits(limits);
        Ok(result.map_err(|error| format!("cannot set the limits of {directory:?}: {error}"))?)
    }
}

/// One `NAME=VALUE`, with a value for each limit that the name stands for.
#[derive(Clone)]
struct Setting {
    sysctls: &'static [Sysctl],
    values: Vec<u64>,
}

impl Setting {
    /// Also accepts a line of `sysctl.conf`, and the names in capitals that manuals use.
    fn parse(text: &str) -> Result<Self, String> {
        let (name, values) =
            (text.split_once('=')).ok_or("it must be NAME=VALUE, such as msgmax=65536")?;
        let name = name.trim().to_ascii_lowercase();
        let name = name.strip_prefix("kernel.").unwrap_or(&name);
        let sysctls = Sysctl::named(name).ok_or_else(|| {
            let (name, known) = (quote(name.as_bytes()), names(Sysctl::ALL, ", "));
            format!("no limit is named {name} (the names are sem, {known})")
        })?;
        let words = values.split(|c: char| c == ',' || c.is_whitespace());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        match sysctls.len() {
            count if count == words.len() => {}
            1 => return Err(format!("{name} takes one number, with no separators")),
            _ => {
                let order = names(sysctls, ",");
                return Err(format!("{name} takes four numbers: {order}"));
            }
        }
        let values = sysctls.iter().zip(words).map(parse_value);
        Ok(Self {
            sysctls,
            values: values.collect::<Result<_, _>>()?,
        })
    }
}

fn names(sysctls: &[Sysctl], separator: &str) -> String {
    let names: Vec<_> = sysctls.iter().map(|sysctl| sysctl.name).collect();
    names.join(separator)
}

fn parse_value((sysctl, word): (&Sysctl, &str)) -> Result<u64, String> {
    let (name, max) = (sysctl.name, sysctl.value(Limits::MAX));
    // Linux would read a number with a leading zero as octal.
    let is_valid = |value: &u64| *value <= max && value.to_string() == word;
    word.parse().ok().filter(is_valid).ok_or_else(|| {
        format!("{name} must be a decimal number from 0 to {max}, with no unit or leading zero")
    })
}
