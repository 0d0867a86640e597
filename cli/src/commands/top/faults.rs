//! Each task's page faults since the previous frame, for the columns vMj and vMn.

use std::collections::HashMap;

use throng_scan::{Fields, Snapshot, Subject, Ticks, Tid};

use crate::view::columns::Source;
use crate::view::columns::sources::{TOP_NEW_MAJOR_FAULTS, TOP_NEW_MINOR_FAULTS};

/// The major and minor faults of each task at the previous scan. The key is its TID, its start
/// time, and whether the record is of a whole process.
#[derive(Default)]
pub struct FaultHistory(HashMap<(Tid, Ticks, bool), [u64; 2]>);

/// The new major and minor faults of each record. It is empty if faults were not read.
#[derive(Default)]
pub struct NewFaults(Vec<[u32; 2]>);

impl FaultHistory {
    /// Compares a scan of these `fields` with the previous one. As in procps, a task that was not
    /// in the previous scan has no new faults.
    pub fn push(&mut self, snapshot: &Snapshot, fields: Fields) -> NewFaults {
        let earlier = std::mem::take(&mut self.0);
        if !fields.contains(Fields::FAULTS) {
            return NewFaults::default();
        }
        let new_faults = snapshot.iter().map(|task| {
            let key = (task.tid, task.started, task.subject == Subject::Process);
            let now = [task.faults.major, task.faults.minor];
            self.0.insert(key, now);
            let then = earlier.get(&key).unwrap_or(&now);
            [0, 1].map(|kind| {
                now[kind]
                    .saturating_sub(then[kind])
                    .try_into()
                    .unwrap_or(u32::MAX)
            })
        });
        NewFaults(new_faults.collect())
    }
}

impl NewFaults {
    /// Whether `source` is that of vMj or vMn.
    pub fn provides(source: &Source) -> bool {
        *source == TOP_NEW_MAJOR_FAULTS || *source == TOP_NEW_MINOR_FAULTS
    }

    /// The value of `source` for a record, if it is that of vMj or vMn.
    pub fn of(&self, source: &Source, index: u32) -> Option<u32> {
        let both = self
            .0
            .get(index as usize)
            .filter(|_| Self::provides(source))?;
        Some(both[usize::from(*source == TOP_NEW_MINOR_FAULTS)])
    }
}
