//! Random scripts, on which every backend must agree with Linux.

use std::collections::BTreeSet;

use throng_ipc::Kind;
use throng_testkit::{Need, require};

use crate::backends::Backends;
use crate::script;

/// Together, the scripts must produce each of these errors, and at least one wake-up.
fn run_scripts(main_kind: Kind, usual_count: u64, errors: &[i32]) {
    require!(Need::Root);
    let (mut seen, mut wake_ups) = (BTreeSet::new(), 0);
    for seed in 0..script::count(usual_count) {
        Backends::run(|backends| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..400 {
                let step = backends.linux.choose(&mut random, main_kind);
                for (actor, answer) in backends.run_step(&step) {
                    wake_ups += usize::from(actor != step.actor && answer.is_ok());
                    seen.extend(answer.err());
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
        common
            .iter()
            .chain(errors)
            .all(|error| seen.contains(error)),
        "{seen:?}"
    );
    assert!(wake_ups > 0);
}

#[test]
fn semaphores_behave_as_on_linux() {
    use libc::*;
    run_scripts(
        Kind::Set,
        60,
        &[EINTR, E2BIG, EAGAIN, EFBIG, ENOSPC, ERANGE, EIDRM],
    );
}

#[test]
fn queues_behave_as_on_linux() {
    use libc::*;
    run_scripts(Kind::Queue, 30, &[EINTR, E2BIG, EAGAIN, ENOMSG, EIDRM]);
}

#[test]
fn segments_behave_as_on_linux() {
    run_scripts(Kind::Segment, 20, &[libc::ENOSPC]);
}
