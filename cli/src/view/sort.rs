//! Ordering tasks by columns.

use std::cmp::Ordering;
use std::ffi::CString;

use throng_scan::{Snapshot, Task};

use crate::view::columns::{Context, Printer, Source, Value};
use crate::view::locale::Locale;
use crate::view::text;

#[derive(Clone, Copy)]
pub struct SortKey {
    pub source: &'static Source,
    pub is_descending: bool,
}

/// A value, in a form that is quick to compare.
enum Rank {
    Number(i64),
    /// In the locale's order.
    Text(CString),
    /// A terminal's name and then its number, so that `pts/9` comes before `pts/10`.
    Numbered(Vec<u8>, u32),
}

impl Rank {
    fn of(value: Value<'_>, task: &Task<'_>, printer: &mut Printer<'_>) -> Self {
        let mut shown = Vec::new();
        match value {
            Value::Number(number) | Value::Timestamp(number, _) => return Self::Number(number),
            Value::Id(id) => return Self::Number(id.into()),
            Value::Tenths(n)
            | Value::Kib(n)
            | Value::Ticks(n)
            | Value::Duration(n, _)
            | Value::Address(n)
            | Value::Signals(n) => {
                // Flipping the top bit keeps the order of unsigned numbers.
                return Self::Number((n ^ (1 << 63)).cast_signed());
            }
            // Floats that are not negative are ordered as their bits are.
            Value::FinePercent(percent) | Value::Percent(percent) => {
                return Self::Number(percent.to_bits().into());
            }
            Value::Unlimited => return Self::Number(i64::MAX),
            Value::Short(word) => {
                word.push_onto(&mut shown);
                return Self::Numbered(shown, 0);
            }
            Value::Command(command) => command.push_display(task, &mut shown),
            _ => drop(printer.push_display(value, task, usize::MAX, &mut shown)),
        }
        if let Value::Terminal(..) = value {
            let digits = shown
                .iter()
                .rev()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
            let digits = shown.split_off(shown.len() - digits);
            return Self::Numbered(shown, String::from_utf8_lossy(&digits).parse().unwrap_or(0));
        }
        text::mask(&mut shown, printer.context.locale.charset);
        Self::Text(CString::new(shown).unwrap_or_default())
    }

    fn compare(&self, other: &Self, locale: Locale) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) if a == b => Ordering::Equal,
            (Self::Text(a), Self::Text(b)) => locale.collate(a, b),
            (Self::Numbered(a, m), Self::Numbered(b, n)) => (a, m).cmp(&(b, n)),
            // The `-` of an absent number comes before any number.
            _ => matches!(other, Self::Text(_)).cmp(&matches!(self, Self::Text(_))),
        }
    }
}

/// Puts some of the snapshot's indices in the order of `keys`. Ties keep their order.
pub fn order(
    snapshot: &Snapshot,
    indices: Vec<u32>,
    keys: &[SortKey],
    context: &Context,
) -> Vec<u32> {
    let mut printer = Printer::new(context);
    let mut ranks = Vec::with_capacity(indices.len() * keys.len());
    for task in indices
        .iter()
        .filter_map(|&index| snapshot.get(index as usize))
    {
        let value = |key: &SortKey| (key.source.read)(&task, context);
        ranks.extend(
            keys.iter()
                .map(|key| Rank::of(value(key), &task, &mut printer)),
        );
    }
    let ranks_of = |index: u32| &ranks[index as usize * keys.len()..][..keys.len()];

    let mut order: Vec<u32> = (0..indices.len() as u32).collect();
    order.sort_by(|&a, &b| {
        let mut orderings = keys
            .iter()
            .zip(ranks_of(a))
            .zip(ranks_of(b))
            .map(|((key, a), b)| {
                if key.is_descending {
                    b.compare(a, context.locale)
                } else {
                    a.compare(b, context.locale)
                }
            });
        orderings
            .find(|ordering| ordering.is_ne())
            .unwrap_or(Ordering::Equal)
    });
    order
        .iter_mut()
        .for_each(|place| *place = indices[*place as usize]);
    order
}
