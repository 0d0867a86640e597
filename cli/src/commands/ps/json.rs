//! The listing as JSON Lines: one object for each row, keyed by column.

use std::ops::Range;

use throng_scan::Snapshot;

use super::Row;
use super::plan::Plan;
use crate::view::columns::{Column, Context, Printer, Value};
use crate::view::{Failure, output};

/// Writes one object for each row to standard output.
pub fn write(
    plan: &Plan,
    snapshot: &Snapshot,
    context: &Context,
    rows: &[Row],
) -> Result<(), Failure> {
    // A keyword that is given twice appears once, so that an object's keys are unique.
    let mut members: Vec<(&str, &Column)> = Vec::new();
    for item in &plan.items {
        let is_new = members.iter().all(|&(key, _)| key != item.key);
        members.extend(
            item.column
                .filter(|_| is_new)
                .map(|column| (item.key, column)),
        );
    }
    let members = &members;

    output::write_rows(rows.len(), || {
        let mut printer = Printer::new(context);
        move |batch: Range<usize>, out: &mut Vec<u8>| {
            for &row in &rows[batch] {
                let task = row.task(snapshot);
                for (index, &(key, column)) in members.iter().enumerate() {
                    out.extend_from_slice(if index == 0 { b"{\"" } else { b",\"" });
                    out.extend_from_slice(key.as_bytes());
                    out.extend_from_slice(b"\":");

                    // A field that could not be read is `null` in JSON, although a text listing may
                    // show 0.
                    let is_known =
                        row.shows(column.rows) && task.fields.contains(column.source.fields);
                    let value = if is_known {
                        (column.source.read)(&task, context)
                    } else {
                        Value::Absent
                    };
                    printer.push_json(key, value, &task, out);
                }
                out.extend_from_slice(b"}\n");
            }
        }
    })
}
