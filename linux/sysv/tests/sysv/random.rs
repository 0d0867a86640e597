//! Random scripts, on which every world must agree with Linux.

use std::collections::BTreeSet;

use throng_ipc::Kind;
use throng_testkit::{Need, require};

use crate::script;
use crate::worlds::Worlds;

/// The scripts must between them meet each of these errors, and wake someone.
fn play_scripts(theme: Kind, usual_count: u64, errors: &[i32]) {
    require!(Need::Root);
    let (mut met, mut wakings) = (BTreeSet::new(), 0);
    for seed in 0..script::count(usual_count) {
        Worlds::run(|worlds| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..400 {
                let step = worlds.linux.choose(&mut random, theme);
                for (actor, answer) in worlds.play(&step) {
                    wakings += usize::from(actor != step.actor && answer.is_ok());
                    met.extend(answer.err());
                }
            }
        });
    }
    let common = [
        libc::EPERM,
        libc::ENOENT,
        libc::EACCES,
        libc::EEXIST,
        libc::EINVAL,
    ];
    assert!(
        common.iter().chain(errors).all(|error| met.contains(error)),
        "{met:?}"
    );
    assert!(wakings > 0);
}

#[test]
fn semaphores_behave_as_on_linux() {
    use libc::*;
    play_scripts(
        Kind::Set,
        60,
        &[EINTR, E2BIG, EAGAIN, EFBIG, ENOSPC, ERANGE, EIDRM],
    );
}

#[test]
fn queues_behave_as_on_linux() {
    use libc::*;
    play_scripts(Kind::Queue, 30, &[EINTR, E2BIG, EAGAIN, ENOMSG, EIDRM]);
}

#[test]
fn segments_behave_as_on_linux() {
    play_scripts(Kind::Segment, 20, &[libc::ENOSPC]);
}
