//! Parsing the arguments of `-o`, `-O`, `O`, `k` and `--sort`: lists of columns to show or to sort
//! by.

use super::{lists, named_formats};
use crate::view::columns::{Column, sources};
use crate::view::procps;
use crate::view::sort::SortKey;
use crate::view::text::quote;

/// The letters that follow `%` in an AIX format, and their columns. That is the `printf`-like
/// syntax of `-o`, as in `-o '%p %c'`.
const AIX_CODES: &str = "C=pcpu G=group P=ppid U=user a=args c=comm g=rgroup n=nice p=pid r=pgid \
                         t=etime u=ruser x=time y=tname z=vsz";

/// The one-letter sort keys of BSD's `O`, and their columns. `J` and `K` have no column, so
/// [`parse_sort_letters`] handles them itself.
const SORT_LETTERS: &str = "C=pcpu G=tpgid M=maj_flt N=cmaj_flt P=ppid R=resident \
                            S=share T=start_time U=uid c=cmd f=flags g=pgrp j=cutime k=utime \
                            m=min_flt n=cmin_flt o=session p=pid r=rss s=size t=tty u=user \
                            v=vsize y=priority";

/// One column of a listing, or literal text between the columns of an AIX format.
#[derive(Clone)]
pub struct Item {
    /// The column's key in JSON.
    pub key: &'static str,
    /// `None` for literal text, which is then in `header`.
    pub column: Option<&'static Column>,
    pub header: Vec<u8>,
    pub width: Width,
}

#[derive(Clone, Copy)]
pub enum Width {
    /// The column's default width, or this many cells if that is more.
    AtLeast(usize),
    Exactly(usize),
}

impl Item {
    /// The column with this keyword, with its default header and width.
    pub fn named(keyword: &[u8]) -> Result<Self, String> {
        let (key, column) = find(keyword)?;
        Ok(Self {
            key,
            column: Some(column),
            header: column.header.into(),
            width: Width::AtLeast(0),
        })
    }

    /// Text that every line shows as it is, with no space around it.
    pub fn literal(text: &[u8]) -> Self {
        Self {
            key: "",
            column: None,
            header: text.into(),
            width: Width::Exactly(text.len()),
        }
    }
}

fn find(keyword: &[u8]) -> Result<(&'static str, &'static Column), String> {
    Column::find(keyword)
        .ok_or_else(|| format!("unknown column {} (ps L lists them)", quote(keyword)))
}

/// Looks up a letter in a table of `LETTER=KEYWORD` entries.
fn keyword_for(letter: u8, table: &'static str) -> Option<&'static [u8]> {
    table
        .split(' ')
        .find_map(|entry| entry.as_bytes().strip_prefix(&[letter, b'=']))
}

/// As [`lists::items`], but one trailing separator is allowed.
fn items(list: &[u8]) -> Result<Vec<&[u8]>, String> {
    match list {
        [rest @ .., b',' | b' ' | b'\t' | b'\n'] if !rest.is_empty() => lists::items(rest),
        _ => lists::items(list),
    }
}

/// Parses `KEYWORD[:WIDTH][=HEADER],...`, or an AIX format such as `%p %c`.
pub fn parse(format: &[u8]) -> Result<Vec<Item>, String> {
    parse_keywords(format).or_else(|error| {
        parse_aix(format).ok_or_else(|| match format {
            [b'%', _, rest @ ..] if rest.first().is_none_or(|next| !next.is_ascii_alphabetic()) => {
                let format = String::from_utf8_lossy(format);
                format!(
                    "unknown code in the format {format:?} (see AIX FORMAT DESCRIPTORS in ps(1))"
                )
            }
            _ => error,
        })
    })
}

fn parse_keywords(format: &[u8]) -> Result<Vec<Item>, String> {
    let mut all = Vec::new();
    for word in items(format)? {
        let (word, header) = split_once(word, b'=');
        let (keyword, width) = split_once(word, b':');
        let mut items = match named_formats::find(keyword) {
            Some(items) => items,
            None => vec![Item::named(keyword)?],
        };
        if let Some(header) = header {
            for item in &mut items {
                (item.header, item.width) = (header.into(), Width::AtLeast(header.len()));
            }
        }
        if let Some(width) = width {
            let [item] = &mut items[..] else {
                return Err(format!(
                    "{} is several columns, so it cannot have a width",
                    quote(keyword)
                ));
            };
            let cells = str::from_utf8(width)
                .ok()
                .filter(|_| matches!(width, [b'1'..=b'9', ..]));
            let cells = cells.and_then(|cells| cells.parse::<i32>().ok());
            let cells = cells
                .ok_or_else(|| format!("the width in {} is not a positive number", quote(word)))?;
            item.width = Width::Exactly(cells as usize);
        }
        all.append(&mut items);
    }
    Ok(all)
}

fn split_once(word: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(separator, word).map_or((word, None), |at| (&word[..at], Some(&word[at + 1..])))
}

/// Parses an AIX format, if any version of procps accepts it.
fn parse_aix(format: &[u8]) -> Option<Vec<Item>> {
    let pieces: Vec<_> = format.split(|&byte| byte == b'%').collect();
    // In the old syntax, the literal text can only be spaces, except for the format's first byte.
    let is_old_syntax = (pieces.iter()).all(|piece| piece.iter().skip(1).all(|&byte| byte == b' '));
    // The new syntax allows any text, except where that would hide a mistake in a list of keywords.
    let is_new_syntax = matches!(format, [b'%' | b' ', ..])
        && !matches!(format.strip_prefix(b"%cpu"), Some([] | [b' ' | b',', ..]));
    if pieces.len() < 2 || !(is_old_syntax || is_new_syntax) {
        return None;
    }

    let mut all = Vec::new();
    for (index, mut text) in pieces.into_iter().enumerate() {
        if index > 0 {
            all.push(Item::named(keyword_for(*text.split_off_first()?, AIX_CODES)?).ok()?);
        }
        all.extend((!text.is_empty()).then(|| Item::literal(text)));
    }
    // Empty text makes the last column keep its width, and not take the rest of the line.
    if is_old_syntax && procps::AIX_FORMAT_PADS_LAST_COLUMN.get() && all.last()?.column.is_some() {
        all.push(Item::literal(b""));
    }
    Some(all)
}

/// The sort key for a column's keyword. It is descending if `sign` is `-`.
pub fn sort_key(keyword: &[u8], sign: u8) -> Result<SortKey, String> {
    Ok(SortKey {
        source: find(keyword)?.1.order,
        is_descending: sign == b'-',
    })
}

/// Parses `[+|-]KEYWORD,...`.
pub fn parse_sort(list: &[u8]) -> Result<Vec<SortKey>, String> {
    let keys = items(list)?.into_iter().map(|word| match word {
        [sign @ (b'+' | b'-'), keyword @ ..] => sort_key(keyword, *sign),
        keyword => sort_key(keyword, b'+'),
    });
    keys.collect()
}

/// Parses `[+|-]LETTER...`. It returns `None` if a letter is unknown or is repeated.
pub fn parse_sort_letters(letters: &[u8]) -> Option<Vec<SortKey>> {
    let (mut keys, mut rest) = (Vec::new(), letters);
    while !rest.is_empty() {
        let sign = if let [sign @ (b'+' | b'-'), ..] = *rest {
            rest.split_off_first();
            sign
        } else {
            b'+'
        };
        let &letter = rest.split_off_first()?;
        if rest.contains(&letter) {
            return None;
        }
        let source = match letter {
            b'J' => &sources::CHILD_SYSTEM_TICKS,
            b'K' => &sources::SYSTEM_TICKS,
            _ => find(keyword_for(letter, SORT_LETTERS)?).ok()?.1.order,
        };
        keys.push(SortKey {
            source,
            is_descending: sign == b'-',
        });
    }
    Some(keys)
}
