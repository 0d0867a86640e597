//! Code written for release 0.1.0 compiles and behaves as it did.

#![allow(deprecated)]

use throng_ipc::Bond::Undo;
use throng_ipc::flags::SEM_UNDO;
use throng_ipc::{
    Account, Audit, Caller, Damage, Holder, Key, Kind, Limits, MOST_STEP_WRITES, MOST_WRITES,
    Namespace, Outcome, Pick, SemOp,
};

struct Task(Option<Account>);

impl Caller for Task {
    fn pid(&self) -> u32 {
        1
    }

    fn uid(&self) -> u32 {
        0
    }

    fn gid(&self) -> u32 {
        0
    }

    fn now(&self) -> i64 {
        1
    }

    fn wake(&self, _: u64) {}

    fn undo_account(&self) -> Option<Account> {
        self.0
    }
}

#[test]
fn the_old_names_still_work() {
    assert_eq!((MOST_WRITES, MOST_STEP_WRITES), (480, 320));
    assert_eq!(Limits::MOST, Limits::MAX);

    let namespace = Namespace::<spin::Mutex<()>>::new([1, 2]);
    let account = namespace.call(&Task(None)).open_account(Key(7)).unwrap();
    let task = Task(Some(account));
    let mut ipc = namespace.call(&task);
    let Holder { key, .. } = ipc.holder(account).unwrap();
    assert_eq!(key, Key(7));

    let set = ipc.semget(Key::PRIVATE, 1, 0o600).unwrap();
    assert_eq!(ipc.sem_stat(Pick::Id(set)).unwrap().nsems, 1);
    let raise = [SemOp::new(0, 2, SEM_UNDO)];
    let before = ipc.glance(Kind::Set, set, &raise);
    assert_eq!(ipc.semop(set, &raise), Ok(Outcome::Done));
    assert_ne!(ipc.glance(Kind::Set, set, &raise), before);

    let mut bonds = Vec::new();
    ipc.bonds(Kind::Set, set, |bond, _| bonds.push(bond))
        .unwrap();
    assert!(matches!(bonds[..], [Undo { adjustment: -2, .. }]));

    let Ok(Outcome::Blocked(ticket)) = ipc.semop(set, &[SemOp::new(0, -3, 0)]) else {
        panic!("the value is only 2");
    };
    assert!(ipc.doze(ticket));
    let audit: Result<Audit, Damage> = ipc.audit();
    assert_eq!(audit.unwrap().ties, 2);
}
