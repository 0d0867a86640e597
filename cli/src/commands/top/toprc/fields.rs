//! Decoding `fieldscur`, a window's list of all the fields, in the order of their columns.
//!
//! A field's *number* is its index in [`top::ALL`]. The file's `Id` tells how each is written:
//!
//! | `Id` | procps | A field is | It is shown if |
//! |---|---|---|---|
//! | `a` | 3.2 | a letter | the letter is a capital |
//! | `f` to `j` | 3.3 | a byte: its number plus 37 | bit 7 is set |
//! | `k` and later | 4.0 | a decimal number: twice the sum of its number and 37 | 1 is added |

use crate::view::columns::Column;
use crate::view::columns::top::{self, *};

/// What is added to a field's number. It makes the first field the character `%`.
const OFFSET: usize = 37;
/// Every version of procps has at least the fields that 3.2 had.
const MIN_FIELDS: usize = LETTERED.len();

/// The fields of procps 3.2, from `a` to `z`.
static LETTERED: [&Column; 26] = [
    &PID, &PPID, &RUSER, &UID, &USER, &GROUP, &TTY, &PRIORITY, &NICE, &P, &CPU, &TIME, &TIME_PLUS,
    &MEMORY, &VIRTUAL, &SWAP, &RESIDENT, &CODE, &DATA, &SHARED, &NMAJ, &NDRT, &STATE, &COMMAND,
    &WCHAN, &FLAGS,
];

/// How a file writes its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Letters,
    Bytes,
    Decimal,
}

impl Encoding {
    /// The column with this number.
    pub fn column(self, number: usize) -> Result<&'static Column, String> {
        let all = if self == Self::Letters {
            &LETTERED
        } else {
            top::ALL
        };
        let column = all.get(number).copied();
        column.ok_or_else(|| format!("field {number} is not one that throng knows"))
    }

    /// The columns that `list` shows. As in procps, that is PID if it shows none.
    pub fn shown_columns(self, list: &[u8]) -> Result<Vec<&'static Column>, String> {
        let fields = self.decode(list)?;
        let mut numbers: Vec<_> = fields.iter().map(|field| field.0).collect();
        numbers.sort_unstable();
        if numbers.len() < MIN_FIELDS || !numbers.iter().copied().eq(0..numbers.len()) {
            let hint = match self {
                Self::Bytes => ", as when an editor saves these bytes as UTF-8",
                _ => "",
            };
            return Err(format!(
                "fieldscur does not list every field exactly once{hint}"
            ));
        }
        let shown = fields.iter().filter(|field| field.1);
        let columns: Vec<_> = shown
            .map(|field| self.column(field.0))
            .collect::<Result<_, _>>()?;
        Ok(if columns.is_empty() {
            vec![&PID]
        } else {
            columns
        })
    }

    /// Each field's number, and whether it is shown.
    fn decode(self, list: &[u8]) -> Result<Vec<(usize, bool)>, String> {
        let not_a_field = |item: &[u8]| {
            format!(
                "fieldscur has \"{}\", which is not a field",
                item.escape_ascii()
            )
        };
        let field = |item: &[u8]| match self {
            Self::Letters => {
                let number = item[0].to_ascii_lowercase().checked_sub(b'a')?;
                Some((number.into(), item[0].is_ascii_uppercase()))
            }
            Self::Bytes => Some((
                usize::from(item[0] & 0x7f).checked_sub(OFFSET)?,
                item[0] >= 0x80,
            )),
            Self::Decimal => {
                let code: usize = str::from_utf8(item).ok()?.parse().ok()?;
                Some(((code / 2).checked_sub(OFFSET)?, code % 2 == 1))
            }
        };
        let items: Vec<_> = match self {
            Self::Decimal => list
                .split(u8::is_ascii_whitespace)
                .filter(|word| !word.is_empty())
                .collect(),
            _ => list.trim_ascii().chunks(1).collect(),
        };
        (items
            .into_iter()
            .map(|item| field(item).ok_or_else(|| not_a_field(item))))
        .collect()
    }
}
