//! Writing recordings and reading them back, whole and damaged.

mod model;

use std::fs;
use std::io::ErrorKind;
use std::sync::Arc;

use model::{EVERYTHING, Host, SECOND, contents, read};
use throng_archive::recording::{self, Origin, Recording, Retention, Writer};

/// A recording of three segments of four samples, and the length of the second after each of its samples.
fn three_segments() -> (Host, Vec<usize>) {
    let mut host = Host::new(EVERYTHING);
    host.record(4).new_segment();
    let ends = Vec::from_iter(
        (0..4).map(|_| host.record(1).files()[1].metadata().unwrap().len() as usize),
    );
    host.new_segment().record(4);
    (host, ends)
}

#[test]
fn every_sample_is_read_back_in_any_order_although_pids_are_reused() {
    let mut host = Host::new(EVERYTHING);
    assert_eq!(host.record(700).files().len(), 3);
    assert_eq!(read(host.path()), (host.expected.clone(), vec![]));

    let recording = Arc::new(Recording::open(host.path()).unwrap());
    let (samples, mut random) = (
        Vec::from_iter(recording.samples()),
        fastrand::Rng::with_seed(2),
    );
    let order = Vec::from_iter((0..50).map(|_| random.usize(..700)));
    let found = contents(
        &recording,
        &Vec::from_iter(order.iter().map(|&index| samples[index])),
    );
    assert!(
        found
            .iter()
            .eq(order.iter().map(|&index| &host.expected[index]))
    );
}

#[test]
fn a_cut_at_any_length_loses_only_what_follows_it_in_that_segment() {
    let (host, ends) = three_segments();
    let (path, expected) = (&host.files()[1], &host.expected);
    let whole = fs::read(path).unwrap();
    for len in 0..whole.len() {
        fs::write(path, &whole[..len]).unwrap();
        let (found, warnings) = read(host.path());
        let kept = 4 + ends.iter().filter(|&&end| end <= len).count();
        assert_eq!(found, [&expected[..kept], &expected[8..]].concat(), "{len}");
        assert_eq!(
            warnings.len(),
            usize::from(!ends.contains(&len)),
            "{len}: {warnings:?}"
        );
    }
}

#[test]
fn the_newest_segment_may_end_within_a_block_and_a_new_writer_appends_after_it() {
    let mut host = Host::new(EVERYTHING);
    let path = host.record(3).files().remove(0);
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    assert_eq!(read(host.path()), (host.expected[..2].into(), vec![]));

    let other = tempfile::tempdir().unwrap();
    let open = |path| Writer::open(path, EVERYTHING, Origin::default(), host.booted);
    assert_eq!(
        open(host.directory.path()).err().unwrap().kind(),
        ErrorKind::ResourceBusy
    );
    host.writer = open(other.path()).unwrap();
    host.writer = open(host.directory.path()).unwrap();
    let before = std::mem::take(&mut host.expected);
    assert_eq!(
        read(host.record(2).path()).0,
        [&before[..2], &host.expected].concat()
    );
}

#[test]
fn any_flipped_byte_loses_only_the_stretch_up_to_the_next_key_frame_with_a_warning() {
    let (host, ends) = three_segments();
    let (path, expected) = (&host.files()[1], &host.expected);
    let whole = fs::read(path).unwrap();
    for at in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(path, bytes).unwrap();
        let (found, warnings) = read(host.path());
        let kept = 4 + ends.iter().filter(|&&end| end <= at).count();
        assert_eq!(found, [&expected[..kept], &expected[8..]].concat(), "{at}");
        assert!(
            warnings.len() == 1 && warnings[0].contains("0002.rec\" is damaged"),
            "{at}: {warnings:?}"
        );
    }
}

#[test]
fn a_time_gives_the_last_sample_at_or_before_it_and_none_in_a_gap() {
    let mut host = Host::new(EVERYTHING);
    host.record(3).uptime += 5 * SECOND;
    host.record(1).uptime += 3600 * SECOND;
    let recording = Recording::open(host.record(2).path()).unwrap();
    let at = |seconds: f64| {
        let time = host.booted + SECOND.mul_f64(seconds);
        Vec::from_iter(
            recording
                .between(time..=time)
                .iter()
                .map(|it| it.summary.uptime.as_secs()),
        )
    };
    assert_eq!(
        [100.9, 101.0, 101.9, 102.0].map(at),
        [vec![], vec![101], vec![101], vec![102]]
    );
    // A sample that came a few seconds late leaves no gap.
    assert_eq!(
        [108.0, 109.5, 200.0, 3711.5, 3720.0].map(at),
        [vec![103], vec![109], vec![], vec![3711], vec![]]
    );
}

#[test]
fn after_the_clock_steps_back_samples_keep_their_order_and_a_time_has_both() {
    let mut host = Host::new(EVERYTHING);
    host.record(10).booted -= 5 * SECOND;
    assert_eq!(
        read(host.record(10).path()),
        (host.expected.clone(), vec![])
    );
    let (recording, time) = (
        Recording::open(host.path()).unwrap(),
        host.booted + 113 * SECOND,
    );
    let found = recording.between(time..=time);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| it.summary.uptime.as_secs())),
        [108, 113]
    );
    assert_eq!(recording.last().unwrap().summary.uptime, host.uptime);
}

#[test]
fn the_size_is_never_passed_and_the_newest_samples_are_kept() {
    const MAX: u64 = 20_000;
    let mut host = Host::new(Retention {
        max_bytes: MAX,
        ..EVERYTHING
    });
    for count in 0..400 {
        let bytes: u64 = host
            .record(1)
            .files()
            .iter()
            .map(|file| file.metadata().unwrap().len())
            .sum();
        assert!(
            bytes <= MAX && (count < 200 || bytes > MAX * 3 / 4),
            "{bytes}"
        );
    }
    let (found, warnings) = read(host.path());
    assert!(found.len() > 30 && host.expected.ends_with(&found) && warnings.is_empty());
}

#[test]
fn old_samples_go_by_the_time_that_has_passed_and_not_by_the_wall_clock() {
    let mut host = Host::new(Retention {
        max_age: 80 * SECOND,
        ..EVERYTHING
    });
    host.record(50).booted += 86_400 * SECOND;
    assert_eq!(read(host.record(20).path()).0.len(), 70);
    let found = read(host.record(200).path()).0;
    assert!(
        (80..=91).contains(&found.len()) && host.expected.ends_with(&found),
        "{}",
        found.len()
    );
}

#[test]
fn an_export_has_the_same_samples_and_can_lack_command_lines() {
    let (host, out) = (three_segments().0, tempfile::tempdir().unwrap());
    let recording = Arc::new(Recording::open(host.path()).unwrap());
    let samples = &Vec::from_iter(recording.samples())[2..11];
    let export = |name, has_arguments| {
        recording::export(
            recording.clone(),
            samples,
            &(host.booted..=host.booted + 111 * SECOND),
            &out.path().join(name),
            has_arguments,
        )
    };
    assert_eq!(
        [export("all", true), export("bare", false)],
        [Ok(()), Ok(())]
    );
    assert!(
        export("all", true)
            .unwrap_err()
            .contains("already holds a recording")
    );

    let mut expected = host.expected[2..11].to_vec();
    assert_eq!(read(&out.path().join("all")).0, expected);
    expected
        .iter_mut()
        .flat_map(|it| it.0.values_mut())
        .for_each(|process| process.2.clear());
    assert_eq!(read(&out.path().join("bare")).0, expected);
}

#[test]
fn a_newer_version_is_named() {
    let mut host = Host::new(EVERYTHING);
    let path = host.record(1).files().remove(0);
    let (mut bytes, mut crc) = (fs::read(&path).unwrap(), flate2::Crc::new());
    bytes[16] = 2;
    crc.update(&bytes[..44]);
    bytes[44..48].copy_from_slice(&crc.sum().to_le_bytes());
    fs::write(path, bytes).unwrap();
    assert!(
        Recording::open(host.path())
            .err()
            .unwrap()
            .contains("has version 2, which is newer")
    );
}

#[test]
fn a_segment_that_is_missing_or_compressed_is_named_and_leaves_a_gap() {
    let host = three_segments().0;
    let middle = &host.files()[1];
    let compressed = middle.with_extension("rec.gz");
    fs::rename(middle, &compressed).unwrap();
    assert!(read(host.path()).1[0].contains("0002.rec.gz\" is not read"));
    fs::remove_file(compressed).unwrap();
    assert!(read(host.path()).1[0].ends_with("0002.rec\" is missing"));
    let samples = Vec::from_iter(Recording::open(host.path()).unwrap().samples());
    assert!(samples[3].follows(&samples[2]) && !samples[4].follows(&samples[3]));
}

#[test]
fn a_directory_that_is_removed_is_made_and_locked_again() {
    let mut host = Host::new(EVERYTHING);
    fs::remove_dir_all(host.record(3).path()).unwrap();
    assert_eq!(read(host.record(2).path()).0, host.expected[3..]);
    let second = Writer::open(host.path(), EVERYTHING, Origin::default(), host.booted);
    assert_eq!(second.err().unwrap().kind(), ErrorKind::ResourceBusy);
}

#[test]
fn the_span_is_from_the_earliest_time_to_the_latest_whatever_their_order() {
    let mut host = Host::new(EVERYTHING);
    host.record(3).booted -= 3600 * SECOND;
    let span = Recording::open(host.record(2).path()).unwrap().span();
    assert_eq!(
        span.unwrap().map(|it| it.summary.uptime.as_secs()),
        [104, 103]
    );
}
