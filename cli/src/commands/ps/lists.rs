//! Turning the selection options, such as `-e`, `-u LIST` and `ax`, into a [`Selection`].

use throng_scan::Fields;

use super::options::Options;
use crate::view::accounts::Accounts;
use crate::view::origin::Origin;
use crate::view::procps;
use crate::view::select::{Attribute, Rule, Selection};
use crate::view::text::quote;

/// What the argument of a selection option contains.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum List {
    /// A list of values of one attribute. Users, groups and terminals can be given by name.
    Numbers(Attribute),
    /// A single value of one attribute.
    Number(Attribute),
    /// `-p`, `p` or `--pid`: PIDs.
    Pids,
    /// `-q`: PIDs, which are shown in the order given.
    QuickPids,
    /// `-g`: session IDs if every item is a number, and otherwise effective groups.
    SessionsOrGroups,
    /// `-C`: command names.
    Names,
    /// `--cgroup`: the start of a cgroup's path.
    CgroupPrefix,
    /// `T`, or `t` without an argument: this process's terminal.
    OwnTerminal,
}

/// Parses an integer as strtol(3) does with base 0: decimal, `0x` hexadecimal or `0` octal, with an
/// optional sign.
pub fn integer(word: &[u8]) -> Option<i128> {
    let word = str::from_utf8(word).ok()?.trim_start();
    let digits = word.strip_prefix(['+', '-']).unwrap_or(word);
    let (digits, radix) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    let size = i128::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with(['+', '-']))?;
    Some(if word.starts_with('-') { -size } else { size })
}

/// Splits a list whose items are separated by one comma or one whitespace character.
pub fn items(list: &[u8]) -> Result<Vec<&[u8]>, String> {
    let items: Vec<_> = list.split(|byte| b", \t\n".contains(byte)).collect();
    if items.iter().any(|item| item.is_empty()) {
        return Err(format!("the list {} has an empty item", quote(list)));
    }
    Ok(items)
}

/// Parses one item of a list as a value of `attribute`.
fn number(attribute: Attribute, word: &[u8], origin: &Origin) -> Result<u32, String> {
    let account = |list: Accounts<'_>| match integer(word) {
        Some(id) => (u32::try_from(id).ok().filter(|&id| id != u32::MAX))
            .ok_or_else(|| format!("{} ID {} is out of range", list.noun(), quote(word))),
        None => list.find_name(word),
    };
    match attribute {
        Attribute::Pid | Attribute::Parent | Attribute::ProcessGroup | Attribute::Session => {
            match integer(word) {
                Some(0) if attribute == Attribute::Parent => Ok(0),
                Some(pid @ 1..=0x7fff_ffff) => Ok(pid as u32),
                Some(_) => Err(format!("process ID {} is out of range", quote(word))),
                None => Err(format!("{} is not a process ID", quote(word))),
            }
        }
        Attribute::RealUser
        | Attribute::EffectiveUser
        | Attribute::SavedUser
        | Attribute::FilesystemUser => account(origin.users()),
        Attribute::RealGroup | Attribute::EffectiveGroup => account(origin.groups()),
        Attribute::Terminal => (origin.devices().find(word).map(|device| device.0))
            .ok_or_else(|| format!("unknown terminal {}", quote(word))),
    }
}

/// Returns the selection, and for `-q` the PIDs in the order given. `is_ordered` says whether there
/// is a sort or a tree.
pub fn selection(
    options: &Options<'_>,
    is_ordered: bool,
    origin: &Origin,
) -> Result<(Selection, Option<Vec<u32>>), String> {
    let (mut rules, mut quick_pids) = (Vec::new(), None);
    let (only_running, negated) = (options.bsd.has(b'r'), options.unix.has(b'N'));
    let pids_are_quick =
        procps::LONE_PID_LIST_IS_QUICK.get() && options.lists.len() == 1 && !is_ordered && !negated;
    for &(list, text) in &options.lists {
        let numbers = |attribute| -> Result<Vec<u32>, String> {
            items(text)?
                .into_iter()
                .map(|word| number(attribute, word, origin))
                .collect()
        };
        let one_of = |attribute| numbers(attribute).map(|numbers| Rule::one_of(attribute, numbers));
        match list {
            List::Numbers(attribute) => rules.push(one_of(attribute)?),
            List::Number(attribute) => rules.push(Rule::one_of(
                attribute,
                vec![number(attribute, text, origin)?],
            )),
            List::Pids if !pids_are_quick => rules.push(one_of(Attribute::Pid)?),
            List::Pids | List::QuickPids => {
                quick_pids = Some(numbers(Attribute::Pid)?);
                rules.push(one_of(Attribute::Pid)?);
            }
            List::SessionsOrGroups => {
                rules.push(
                    one_of(Attribute::Session).or_else(|_| one_of(Attribute::EffectiveGroup))?,
                );
            }
            List::Names => rules.extend(
                items(text)?
                    .into_iter()
                    .map(|name| Rule::Named(name.into())),
            ),
            List::CgroupPrefix => rules.push(Rule::InCgroup(text.into())),
            List::OwnTerminal => rules.push(Rule::one_of(
                Attribute::Terminal,
                vec![origin.own_terminal().0],
            )),
        }
    }

    let user = origin.own_user();
    // Few of the tasks that have ended were on this terminal.
    let is_default = rules.is_empty()
        && options.unix.intersection("ad").is_empty()
        && options.bsd.intersection("agx").is_empty();
    let mut everything = options.unix.has(b'e') || (options.is_exited && is_default);
    let (unix, bsd) = (
        options.unix.intersection("ad"),
        options.bsd.intersection("agx"),
    );
    let hides_leaders = options.personality.hides_leaders && !options.bsd.has(b'g');
    // The rule for `-a`, `-d`, `a` and `x`, or the default rule if nothing else selects. BSD's `g`
    // adds nothing to `a` or `x`, but it makes the default rule apply even if an option such as
    // `-p` has added a rule.
    let implicit_rule = match (&unix[..], &bsd.replace('g', "")[..]) {
        ("", "") if everything || (bsd.is_empty() && !rules.is_empty()) => None,
        ("", "") if options.is_bsd => Some(Rule::UserWithTerminal(user)),
        ("", "") => Some(Rule::UserAndTerminal(user, origin.own_terminal())),
        ("", "a") => Some(Rule::OnTerminal),
        ("", "x") => Some(Rule::one_of(Attribute::EffectiveUser, vec![user])),
        ("", _) if hides_leaders && procps::SUNOS_AX_HIDES_LEADERS.get() => Some(Rule::NotLeader),
        ("", _) => {
            everything = true;
            None
        }
        _ if !bsd.is_empty() => return Err(format!("-{unix} cannot be combined with {bsd}")),
        ("a", _) => Some(Rule::OnTerminalAndNotLeader),
        ("d", _) => Some(Rule::NotLeader),
        _ if procps::AD_SELECTS_LEADERS_ON_TERMINALS.get() => Some(Rule::OnTerminalOrNotLeader),
        _ => Some(Rule::NotLeader),
    };
    let implicit_rule = match implicit_rule {
        Some(rule) if hides_leaders && unix.is_empty() => Some(without_leaders(rule)),
        rule => rule,
    };
    if quick_pids.is_some() {
        everything = false;
    } else {
        rules.extend(implicit_rule);
    }
    Ok((
        Selection {
            everything,
            rules,
            only_running,
            negated,
        },
        quick_pids,
    ))
}

/// Narrows a rule to the tasks that are not session leaders.
fn without_leaders(rule: Rule) -> Rule {
    Rule::predicate(rule.needs() | Fields::SESSION, move |task| {
        rule.matches(task) && Rule::NotLeader.matches(task)
    })
}
