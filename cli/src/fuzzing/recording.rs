//! Fuzzing the reader of recordings. Checksums and compression would stop any random file at its first
//! block, so the input is a list of edits to the contents of a real one.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use throng_analysis::report::Query;
use throng_archive::Compression;
use throng_archive::recording::{self, Player, Recording};
use throng_scan::Pid;

use super::assert_is_one_printable_line;
use crate::view::recording::{Recorded, Stretch};

const SEGMENT: &[u8] = include_bytes!("../../tests/record/version-1/throng-0000000001.rec");

/// Each edit is 8 bytes: a block, what to edit, an offset in two bytes, and 4 new bytes.
fn edited(edits: &[u8]) -> Vec<u8> {
    let (edits, mut block) = (edits.as_chunks::<8>().0, 0);
    recording::rewrite(SEGMENT, |summary, parts| {
        for &[_, what, low, high, ref bytes @ ..] in
            edits.iter().filter(|edit| edit[0] % 16 == block)
        {
            let (number, part) = (
                u32::from_le_bytes(*bytes),
                &mut parts[usize::from(what & 1)],
            );
            let start = usize::from(u16::from_le_bytes([low, high])) % (part.len() + 1);
            let (removed, added) = (usize::from(what >> 1 & 3), usize::from(what >> 3 & 3) + 1);
            let long = Duration::from_nanos(u64::from(number) << (low % 33));
            match what {
                0xfc => summary.uptime += long,
                0xfd => summary.interval = long,
                0xfe => summary.counts = [number; 4],
                0xff => part.truncate(start),
                _ => drop(part.splice(
                    start..part.len().min(start + removed),
                    bytes[..added].iter().copied(),
                )),
            }
        }
        block += 1;
    })
}

/// Reads an edited recording in every way. Each may fail, but only with a message.
pub fn recording(edits: &[u8]) {
    let directory = std::env::temp_dir().join(format!("throng-fuzz-{}", std::process::id()));
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("throng-0000000001.rec"), edited(edits)).unwrap();
    let check = |result: Result<(), String>| {
        result.unwrap_or_else(|error| assert_is_one_printable_line(&error))
    };
    check(Recording::open(&directory).map(Arc::new).map(|recording| {
        let samples = Vec::from_iter(recording.samples());
        check(
            Player::new(recording.clone(), &samples[samples.len() - 1]).and_then(|player| {
                let file = Recorded::of(&player)?.file;
                let written = throng_archive::write(
                    file.metadata(),
                    &file.snapshot(),
                    Compression::None,
                    Vec::new(),
                );
                written.map(drop).map_err(|error| error.to_string())
            }),
        );
        check(
            Recorded::open_exited(&directory, Stretch::default())
                .map(|it| it.file.snapshot().iter().for_each(drop)),
        );
        for query in [Query::default(), Query::default().pid(Pid(13))] {
            check(
                query
                    .read(&recording, &samples)
                    .map(drop)
                    .map_err(|error| error.to_string()),
            );
        }
        check(recording::export(
            recording,
            &samples,
            &(UNIX_EPOCH..=UNIX_EPOCH + Duration::from_secs(1 << 35)),
            &directory.join("copy"),
            false,
        ));
    }));
    fs::remove_dir_all(directory).unwrap();
}

#[cfg(test)]
mod tests {
    #[test]
    fn random_edits_give_only_messages() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            super::recording(&Vec::from_iter((0..8).map(|_| random.u8(..))));
        }
    }
}
