//! The namespace's directory: corruption, versions, a full disk, and reuse of space.

use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::{fs, thread};

use throng_ipc::flags::*;
use throng_ipc::{Error, Key, Kind, SemOp};
use throng_sysv::Namespace;
use throng_testkit::{Need, SeccompAction, forbid, require};

fn contents(directory: &Path) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let mut files: Vec<_> = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect();
    files.sort();
    files
}

fn file_with_stem(directory: &Path, name: &str) -> Option<std::path::PathBuf> {
    let mut paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths.find(|path| path.file_stem().is_some_and(|stem| stem == name))
}

#[test]
fn another_version_or_a_damaged_header_is_refused_and_left_untouched() {
    type Corrupt = fn(&fs::File);
    let corruptions: [(Corrupt, &str); 6] = [
        (
            |file| file.write_all_at(&2u64.to_ne_bytes(), 8).unwrap(),
            "has layout version 2, and this release knows 1",
        ),
        (
            |file| file.write_all_at(b"#!", 0).unwrap(),
            "does not start as a throng namespace does",
        ),
        (
            |file| file.write_all_at(b"scribble", 20).unwrap(),
            "checksum is wrong",
        ),
        (
            |file| file.write_all_at(&[0xff; 8], 40).unwrap(),
            "length is not what its header says",
        ),
        (
            |file| file.set_len(20_000).unwrap(),
            "length is not what its header says",
        ),
        (|file| file.set_len(0).unwrap(), "too short"),
    ];
    for (corrupt, cause) in corruptions {
        let directory = tempfile::tempdir().unwrap();
        drop(Namespace::open(directory.path()).unwrap().join().unwrap());
        corrupt(
            &fs::File::options()
                .write(true)
                .open(directory.path().join("state"))
                .unwrap(),
        );
        let before = contents(directory.path());
        let error = Namespace::open(directory.path()).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("/state"), "{error}");
        assert!(contents(directory.path()) == before);
    }
}

#[test]
fn threads_that_create_a_namespace_concurrently_share_one_that_persists() {
    (0..200).for_each(|_| create_concurrently());
}

fn create_concurrently() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("new");
    let get = || {
        Namespace::open(&directory)
            .unwrap()
            .join()
            .unwrap()
            .ipc()
            .msgget(Key::PRIVATE, 0o600)
            .unwrap()
    };
    let mut ids = thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(get))
            .map(|thread| thread.join().unwrap().0)
    });
    ids.sort();
    assert_eq!(ids.map(|id| id - ids[0]), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(get().0, ids[0] + 8);
    assert_eq!(
        fs::metadata(&directory).unwrap().permissions().mode() & 0o777,
        0o700
    );
}

#[test]
fn freed_space_is_reused_for_other_sizes_and_slots_are_reused() {
    let directory = tempfile::tempdir().unwrap();
    let namespace = Namespace::open(directory.path()).unwrap();
    let sizes = [(2_000, 100), (8, 20_000), (500, 400), (2_000, 100)].map(|(count, nsems)| {
        let mut member = namespace.join().unwrap();
        let ids: Vec<_> = (0..count)
            .map(|_| member.ipc().semget(Key::PRIVATE, nsems, 0o600).unwrap())
            .collect();
        ids.into_iter()
            .for_each(|id| member.ipc().remove(Kind::Set, id).unwrap());
        member.ipc().audit().unwrap().bytes
    });
    assert!(sizes[3] <= sizes[1] && sizes[1] < 14 << 20, "{sizes:?}");
    (0..100).for_each(|_| drop(namespace.join().unwrap()));
    assert!(
        fs::metadata(file_with_stem(directory.path(), "seats").unwrap())
            .unwrap()
            .len()
            <= 4 * 8_192
    );
}

#[test]
fn a_full_disk_is_an_error_that_loses_nothing() {
    require!(Need::Root);
    throng_testkit::Namespace::run(|private| {
        let directory = private.scratch().join("small");
        fs::create_dir(&directory).unwrap();
        rustix::mount::mount(
            "tmpfs",
            &directory,
            "tmpfs",
            rustix::mount::MountFlags::empty(),
            c"size=300k",
        )
        .unwrap();
        let namespace = Namespace::open(&directory).unwrap();
        let mut member = namespace.join().unwrap();
        let (queue, segment) = (
            member.ipc().msgget(Key(1), 0o600 | IPC_CREAT).unwrap(),
            member.ipc().shmget(Key::PRIVATE, 1 << 20, 0o600).unwrap(),
        );
        member.msgsnd(queue, 1, b"kept", 0).unwrap();
        // SAFETY: without `SHM_REMAP`, no mapping is replaced.
        let attached = unsafe { member.shmat(segment, 0, 0) };
        assert_eq!(attached, Err(Error::OutOfMemory));

        let mut sets = Vec::new();
        let error = (1..).find_map(|key| {
            member
                .ipc()
                .semget(Key(key), 100, IPC_CREAT | 0o600)
                .map(|id| sets.push(id))
                .err()
        });
        assert!(
            error == Some(Error::OutOfMemory) && sets.len() > 50,
            "{error:?} after {}",
            sets.len()
        );
        assert_eq!(
            member.msgsnd(queue, 1, &[0; 8_000], 0),
            Err(Error::OutOfMemory)
        );
        assert!(
            namespace
                .join()
                .unwrap_err()
                .to_string()
                .contains("No space left")
        );
        assert_eq!(member.ipc().audit().unwrap().ties, 0);

        assert_eq!(member.msgrcv(queue, 0, &mut [0; 9], 0), Ok((1, 4)));
        sets.into_iter()
            .for_each(|id| member.ipc().remove(Kind::Set, id).unwrap());
        assert_eq!(member.msgsnd(queue, 1, &[0; 8_000], 0), Ok(()));
    });
}

#[test]
fn destroying_a_segment_removes_its_file() {
    let directory = tempfile::tempdir().unwrap();
    let namespace = Namespace::open(directory.path()).unwrap();
    let mut member = namespace.join().unwrap();
    let id = member.ipc().shmget(Key::PRIVATE, 1, 0o600).unwrap();
    // SAFETY: without `SHM_REMAP`, no mapping is replaced.
    unsafe { member.shmat(id, 0, SHM_RDONLY) }.unwrap();
    member.ipc().remove(Kind::Segment, id).unwrap();
    let stem = format!("segment-{}", id.0);
    assert!(file_with_stem(directory.path(), &stem).is_some());
    drop(member);
    assert_eq!(file_with_stem(directory.path(), &stem), None);
}

#[test]
fn a_namespace_made_in_the_place_of_another_shares_nothing_with_it() {
    let directory = tempfile::tempdir().unwrap();
    let old = Namespace::open(directory.path()).unwrap();
    let [mut holder, mut other] = [(); 2].map(|()| old.join().unwrap());
    let set = holder.ipc().semget(Key(1), 1, IPC_CREAT | 0o600).unwrap();
    holder.ipc().sem_set_value(set, 0, 1).unwrap();
    let take = [SemOp::new(0, -1, SEM_UNDO | IPC_NOWAIT)];
    holder.semop(set, &take, None).unwrap();

    fs::remove_file(directory.path().join("state")).unwrap();
    let new = Namespace::open(directory.path()).unwrap();
    assert_eq!(
        new.join().unwrap().ipc().semget(Key(1), 1, 0),
        Err(Error::NoKey)
    );
    fs::remove_dir_all(directory.path()).unwrap();
    let _third = Namespace::open(directory.path()).unwrap();
    assert_eq!(other.semop(set, &take, None), Err(Error::WouldBlock));
    assert_eq!(
        other.ipc().semget(Key(2), 30_000, IPC_CREAT),
        Err(Error::OutOfMemory)
    );
}

#[test]
fn file_modes_follow_the_directorys_write_permission() {
    for (given, expected) in [(0o755, 0o600), (0o770, 0o660), (0o777, 0o666)] {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(directory.path(), fs::Permissions::from_mode(given)).unwrap();
        Namespace::open(directory.path()).unwrap();
        let modes = contents(directory.path())
            .into_iter()
            .map(|(path, _)| fs::metadata(path).unwrap().permissions().mode());
        assert!(modes.into_iter().all(|mode| mode & 0o777 == expected));
    }
}

#[test]
fn the_largest_objects_fit_the_journal() {
    let directory = tempfile::tempdir().unwrap();
    let namespace = Namespace::open(directory.path()).unwrap();
    let mut member = namespace.join().unwrap();
    let mut ipc = member.ipc();
    ipc.set_limits(throng_ipc::Limits::MAX).unwrap();
    let queue = ipc.msgget(Key::PRIVATE, 0o600).unwrap();
    let text: Vec<u8> = (0..9_000_000)
        .map(|index: u32| (index % 251) as u8)
        .collect();
    let mut buffer = vec![0; text.len()];
    member.msgsnd(queue, 1, &text, 0).unwrap();
    assert!(member.msgrcv(queue, 0, &mut buffer, 0) == Ok((1, text.len())) && buffer == text);

    let set = member.ipc().semget(Key::PRIVATE, 65_536, 0o600).unwrap();
    member.ipc().sem_set_values(set, &[3; 65_536]).unwrap();
    let ops: Vec<_> = (63_536..=u16::MAX)
        .map(|number| SemOp::new(number, -2, SEM_UNDO))
        .collect();
    member.semop(set, &ops, None).unwrap();
    assert_eq!(member.ipc().sem_state(set, 65_535).unwrap().value, 1);
    drop(member);
    assert_eq!(
        namespace
            .join()
            .unwrap()
            .ipc()
            .sem_state(set, 65_535)
            .unwrap()
            .value,
        3
    );
}

#[test]
fn an_account_that_names_a_slot_past_the_end_of_the_file_has_no_owner() {
    let directory = tempfile::tempdir().unwrap();
    let namespace = Namespace::open(directory.path()).unwrap();
    let mut member = namespace.join().unwrap();
    // A positive key names a slot, and so does the label of an account with a negative key.
    for (key, label) in [(60_000, [0, 0]), (-1, [60_000, 1])] {
        let account = member.ipc().open_labelled_account(Key(key), label).unwrap();
        let info = member.ipc().account_info(account).unwrap();
        assert_eq!(member.pid_of(info), None);
    }
    assert_eq!(member.reap_dead(), 0);
    assert_eq!(member.ipc().audit().unwrap().accounts, 3);
}

#[test]
fn ids_stay_far_from_the_kernels_when_they_wrap_around() {
    let directory = tempfile::tempdir().unwrap();
    let namespace = Namespace::open(directory.path()).unwrap();
    let mut member = namespace.join().unwrap();
    let mut create_and_remove = |_| {
        let id = member.ipc().msgget(Key::PRIVATE, 0o600).unwrap();
        member.ipc().remove(Kind::Queue, id).unwrap();
        id.0
    };
    let ids: std::collections::BTreeSet<_> = (0..70_000).map(&mut create_and_remove).collect();
    assert_eq!((ids.first(), ids.len()), (Some(&(1 << 29)), 16_384));
}

#[test]
fn a_missing_feature_of_the_kernel_is_named() {
    let missing = [
        (libc::SYS_fcntl, libc::EINVAL, "open file description locks"),
        (libc::SYS_fallocate, libc::EOPNOTSUPP, "fallocate"),
    ];
    for (call, errno, feature) in missing {
        let directory = tempfile::tempdir().unwrap();
        // The filter lasts as long as the thread.
        let join = || {
            forbid(&[call], SeccompAction::Errno(errno)).unwrap();
            Namespace::open(directory.path())?.join().map(drop)
        };
        let error = thread::scope(|scope| scope.spawn(join).join().unwrap()).unwrap_err();
        assert!(
            error.to_string().contains(&format!("lacks {feature}")),
            "{error}"
        );
    }
}
