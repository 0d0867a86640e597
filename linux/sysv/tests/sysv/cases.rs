//! Inputs that have broken other implementations. Each runs on Linux and on every other backend.

use libc::{EINVAL, ENOENT, EPERM, ERANGE};
use throng_ipc::Kind::{self, Queue, Segment, Set};
use throng_ipc::SemOp;
use throng_ipc::flags::*;
use throng_testkit::{Need, require};

use crate::backends::Backends;
use crate::script::Call::{self, *};
use crate::script::Step;

const NEW: i32 = IPC_CREAT | 0o666;

enum Expect {
    /// The caller's answer starts with these numbers.
    Gives(&'static [i64]),
    /// The caller's answer ends with these numbers.
    Ends(&'static [i64]),
    Fails(i32),
    Blocks,
    /// The call succeeds, and so does this other actor's.
    Wakes(usize),
}
use Expect::*;

/// The call succeeds, with any answer.
const WORKS: Expect = Gives(&[]);

/// Runs the calls, each by the numbered actor, on the first object that they create.
fn case<const N: usize>(kind: Kind, calls: [(usize, Call, Expect); N]) {
    require!(Need::Root);
    Backends::run(|backends| {
        for (actor, call, expected) in calls {
            let step = Step {
                actor,
                kind,
                object: 0,
                call,
            };
            let answers = backends.run_step(&step);
            let is_right = match (expected, &answers[..]) {
                (Gives(start), [(_, Ok(numbers))]) => numbers.starts_with(start),
                (Ends(end), [(_, Ok(numbers))]) => numbers.ends_with(end),
                (Fails(errno), [(_, answer)]) => *answer == Err(errno),
                (Blocks, []) => true,
                (Wakes(other), [(first, Ok(_)), (second, Ok(_))]) => {
                    [*first, *second].contains(&other)
                }
                _ => false,
            };
            assert!(is_right, "{step:?} -> {answers:?}");
        }
    });
}

fn ops(ops: &[(u16, i16, i32)]) -> Call {
    Op(ops
        .iter()
        .map(|&(number, change, flags)| SemOp::new(number, change, flags))
        .collect())
}

#[test]
fn one_key_gives_one_id() {
    case(
        Segment,
        [
            (1, Get(5, 100, NEW), Gives(&[0])),
            (1, Get(5, 100, NEW), Gives(&[0])),
        ],
    );
    case(
        Set,
        [
            (1, Get(5, 2, NEW), Gives(&[0])),
            (1, Get(5, 0, 0), Gives(&[0])),
        ],
    );
}

#[test]
fn odd_and_distant_keys_are_ordinary() {
    for kind in Kind::ALL {
        let get = |key, id| (1, Get(key, 1, NEW), Gives(id));
        case(
            kind,
            [
                get(-7, &[0]),
                get(i32::MAX, &[1]),
                get(1, &[2]),
                get(32_001, &[3]),
                get(-7, &[0]),
                get(i32::MAX, &[1]),
                get(1, &[2]),
            ],
        );
    }
}

#[test]
fn semop_sets_the_time() {
    case(
        Set,
        [
            (1, Get(5, 1, NEW), WORKS),
            (1, Stat, Ends(&[0, 1])),
            (1, ops(&[(0, 1, 0)]), WORKS),
            (1, Stat, Ends(&[1, 1])),
        ],
    );
}

#[test]
fn two_decrements_of_one_block_together() {
    case(
        Set,
        [
            (1, Get(5, 1, NEW), WORKS),
            (1, SetValue(0, 1), WORKS),
            (1, ops(&[(0, -1, 0), (0, -1, 0)]), Blocks),
            (2, State(0), Gives(&[1, 1, 1, 0])),
        ],
    );
}

#[test]
fn values_stay_in_range() {
    case(
        Set,
        [
            (1, Get(5, 1, NEW), WORKS),
            (1, SetValue(0, 32_767), WORKS),
            (1, ops(&[(0, 1, 0)]), Fails(ERANGE)),
            (1, SetValue(0, -65_536), Fails(ERANGE)),
        ],
    );
}

#[test]
fn counts_are_zero_with_no_waiter() {
    case(
        Set,
        [
            (1, Get(5, 1, NEW), WORKS),
            (1, State(0), Ends(&[0, 0])),
            (2, ops(&[(0, -1, 0)]), Blocks),
            (2, Interrupt, Fails(libc::EINTR)),
            (1, State(0), Ends(&[0, 0])),
        ],
    );
}

#[test]
fn setval_wakes_a_waiter_and_clears_everyones_undo() {
    case(
        Set,
        [
            (1, Get(5, 2, NEW), WORKS),
            (1, ops(&[(0, 2, SEM_UNDO), (1, 1, SEM_UNDO)]), WORKS),
            (2, ops(&[(0, 1, SEM_UNDO)]), WORKS),
            (3, ops(&[(0, -5, 0)]), Blocks),
            (0, SetValue(0, 9), Wakes(3)),
            (1, Exit, WORKS),
            (2, Exit, WORKS),
            (0, GetAll, Gives(&[4, 0])),
        ],
    );
}

#[test]
fn a_waiting_receiver_gets_a_message_once() {
    case(
        Queue,
        [
            (1, Get(5, 0, NEW), WORKS),
            (2, Receive(0, 9, 0), Blocks),
            (3, Receive(0, 9, 0), Blocks),
            (1, Send(1, 9, 0), Wakes(2)),
            (1, Receive(0, 9, IPC_NOWAIT), Fails(libc::ENOMSG)),
        ],
    );
}

#[test]
fn a_removed_segment_can_be_attached_by_id_and_its_key_is_free() {
    case(
        Segment,
        [
            (1, Get(5, 100, NEW), WORKS),
            (1, Attach(0, 0), WORKS),
            (1, Remove, WORKS),
            (2, Attach(0, 0), WORKS),
            (2, Get(5, 100, 0), Fails(ENOENT)),
            (2, Get(5, 100, NEW | IPC_EXCL), Gives(&[1])),
            (1, Detach, WORKS),
            (1, Stat, Ends(&[1])),
            (2, Detach, WORKS),
            (1, Stat, Fails(EINVAL)),
        ],
    );
}

#[test]
fn only_owner_or_creator_removes_and_then_at_once() {
    for kind in Kind::ALL {
        case(
            kind,
            [
                (1, Get(5, 1, NEW), WORKS),
                (3, Remove, Fails(EPERM)),
                (1, Remove, WORKS),
                (1, Stat, Fails(EINVAL)),
            ],
        );
    }
}
