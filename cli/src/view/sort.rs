//! Sorting tasks by columns.

use std::cmp::Ordering;
use std::ffi::CString;

use throng_scan::{Snapshot, Task};

use crate::view::columns::{Context, Printer, Source, Value};
use crate::view::locale::Locale;
use crate::view::text;

/// One thing to sort by, and the direction.
#[derive(Clone, Copy)]
pub struct SortKey {
    pub source: &'static Source,
    pub is_descending: bool,
}

/// A column's value, converted once before sorting to a form that is quick to compare.
enum SortValue {
    Number(i64),
    /// Text that is compared in the locale's collation order.
    Text(CString),
    /// Text that is compared byte by byte, and then a number. A terminal's name is split in this
    /// way so that `pts/9` comes before `pts/10`.
    BytesAndNumber(Vec<u8>, u32),
}

impl SortValue {
    fn new(value: Value<'_>, task: &Task<'_>, printer: &mut Printer<'_>) -> Self {
        let mut bytes = Vec::new();
        match value {
            Value::Number(number) | Value::Timestamp(number, _) => return Self::Number(number),
            Value::Id(id) => return Self::Number(id.into()),
            Value::Tenths(n)
            | Value::Kib(n)
            | Value::Ticks(n)
            | Value::Microseconds(n)
            | Value::Duration(n, _)
            | Value::Address(n)
            | Value::Pointer(n)
            | Value::Signals(n) => {
                // Flipping the top bit maps `u64` to `i64` and preserves the order.
                return Self::Number((n ^ (1 << 63)).cast_signed());
            }
            // The bit patterns of non-negative floats are in the same order as their values.
            Value::FinePercent(percent) | Value::Percent(percent) => {
                return Self::Number(percent.to_bits().into());
            }
            Value::Unlimited => return Self::Number(i64::MAX),
            Value::Short(short) => {
                short.push_onto(&mut bytes);
                return Self::BytesAndNumber(bytes, 0);
            }
            Value::Command(command) => command.push_display(task, &mut bytes),
            _ => drop(printer.push_display(value, task, usize::MAX, &mut bytes)),
        }
        if let Value::Terminal(..) = value {
            let digits = bytes
                .iter()
                .rev()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
            let digits = bytes.split_off(bytes.len() - digits);
            return Self::BytesAndNumber(
                bytes,
                String::from_utf8_lossy(&digits).parse().unwrap_or(0),
            );
        }
        text::replace_control_bytes(&mut bytes, printer.context.locale.charset);
        Self::Text(CString::new(bytes).unwrap_or_default())
    }

    fn compare(&self, other: &Self, locale: Locale) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) if a == b => Ordering::Equal,
            (Self::Text(a), Self::Text(b)) => locale.collate(a, b),
            (Self::BytesAndNumber(a, m), Self::BytesAndNumber(b, n)) => (a, m).cmp(&(b, n)),
            // A missing value is the text `-`, which sorts before any number.
            _ => matches!(other, Self::Text(_)).cmp(&matches!(self, Self::Text(_))),
        }
    }
}

/// Sorts `indices` by the values of `keys` in the records of `snapshot` that they refer to. The
/// sort is stable.
pub fn order(
    snapshot: &Snapshot,
    indices: Vec<u32>,
    keys: &[SortKey],
    context: &Context,
) -> Vec<u32> {
    let mut printer = Printer::new(context);
    let mut values = Vec::with_capacity(indices.len() * keys.len());
    for task in indices
        .iter()
        .filter_map(|&index| snapshot.get(index as usize))
    {
        let value = |key: &SortKey| (key.source.read)(&task, context);
        values.extend(
            keys.iter()
                .map(|key| SortValue::new(value(key), &task, &mut printer)),
        );
    }
    let values_of = |index: u32| &values[index as usize * keys.len()..][..keys.len()];

    let mut order: Vec<u32> = (0..indices.len() as u32).collect();
    order.sort_by(|&a, &b| {
        let mut orderings = keys
            .iter()
            .zip(values_of(a))
            .zip(values_of(b))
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
        .for_each(|index| *index = indices[*index as usize]);
    order
}
