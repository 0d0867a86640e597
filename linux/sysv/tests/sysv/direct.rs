//! A backend that calls `throng-ipc` directly, on any store, from one thread. It collects a blocked
//! call only after its wake-up, so a lost wake-up shows as a wrong answer.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustix::thread::{CapabilitySet, capabilities};
use throng_ipc::{
    Account, Caller, Error, Id, Ipc, Key, Kind, Outcome, Ownership, Permissions, Privilege,
    StatTarget, Store, Ticket,
};

use super::script::{self, ACTORS, Answer, Backend, CREDENTIALS, Call, Step};

/// Makes a handle on some store for an actor.
pub trait OpenStore: Copy {
    type Store: Store;
    fn ipc<'c>(self, caller: &'c Actor) -> Ipc<'c, Self::Store, Actor<'c>>;
}

/// The callbacks that `throng-ipc` has made.
#[derive(Clone, Default, Hash)]
pub struct Events {
    pub woken: BTreeSet<usize>,
    pub released: BTreeSet<Id>,
}

/// Who keeps track of blocked calls and attachments: `throng-ipc`'s accounts, as with the shared
/// store, or the host, as in a kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum Tracking {
    InAccounts,
    InHost,
}

/// An actor as a `Caller`. Its PID, which is also its wake token, is its number plus 100.
pub struct Actor<'w> {
    number: usize,
    account: Option<Account>,
    tracking: Tracking,
    events: &'w RefCell<Events>,
}

impl Caller for Actor<'_> {
    fn pid(&self) -> u32 {
        100 + self.number as u32
    }

    fn uid(&self) -> u32 {
        CREDENTIALS[self.number][0]
    }

    fn gid(&self) -> u32 {
        CREDENTIALS[self.number][1]
    }

    fn in_group(&self, gid: u32) -> bool {
        gid == CREDENTIALS[self.number][2]
    }

    /// In a container, root may lack `CAP_SYS_RESOURCE`, and the backends must agree with the
    /// kernel.
    fn may(&self, privilege: Privilege) -> bool {
        let held = || capabilities(None).unwrap().effective;
        self.uid() == 0
            && (privilege != Privilege::Resource || held().contains(CapabilitySet::SYS_RESOURCE))
    }

    fn now(&self) -> i64 {
        1
    }

    fn wake(&self, token: u64) {
        self.events.borrow_mut().woken.insert(token as usize - 100);
    }

    fn undo_account(&self) -> Option<Account> {
        self.account
    }

    fn account(&self) -> Option<Account> {
        self.account
            .filter(|_| self.tracking == Tracking::InAccounts)
    }

    fn release(&self, segment: Id) {
        self.events.borrow_mut().released.insert(segment);
    }
}

/// A blocked call.
#[derive(Clone)]
pub struct Pending {
    pub ticket: Ticket,
    pub step: Step,
    #[allow(dead_code, reason = "the crash tests read it")]
    pub has_stopped_polling: bool,
}

/// The backend. Each array has an element for each actor.
#[derive(Clone)]
pub struct Direct<D> {
    pub store: D,
    pub tracking: Tracking,
    pub accounts: [Option<Account>; ACTORS],
    pub attachments: [Vec<Id>; ACTORS],
    pub pending: [Option<Pending>; ACTORS],
    pub events: RefCell<Events>,
    pub answers: Vec<(usize, Answer)>,
}

pub fn account_key(actor: usize) -> Key {
    Key(-1 - actor as i32)
}

fn buffer_for(step: &Step) -> Vec<u8> {
    vec![
        0;
        if let Call::Receive(_, length, _) = step.call {
            length
        } else {
            0
        }
    ]
}

/// The result of a stat command, as the numbers that `libc_calls::describe` gives.
fn describe<S: Store>(
    ipc: &mut Ipc<S, Actor>,
    kind: Kind,
    target: StatTarget,
) -> Result<Vec<i64>, Error> {
    let with = |perm: Permissions, rest: &[i64]| {
        let owners = [perm.uid, perm.gid, perm.cuid, perm.cgid, perm.mode].map(i64::from);
        [&[perm.key.0.into(), perm.ctime], &owners[..], rest].concat()
    };
    let is_set = |pid: u32| i64::from(pid != 0);
    match kind {
        Kind::Set => ipc
            .sem_stat(target)
            .map(|set| with(set.perm, &[set.otime, set.nsems.into()])),
        Kind::Queue => ipc.msg_stat(target).map(|q| {
            with(
                q.perm,
                &[
                    q.stime,
                    q.rtime,
                    q.cbytes as i64,
                    q.qnum as i64,
                    q.qbytes as i64,
                    is_set(q.lspid),
                    is_set(q.lrpid),
                ],
            )
        }),
        Kind::Segment => ipc.shm_stat(target).map(|s| {
            with(
                s.perm,
                &[
                    s.segsz as i64,
                    s.atime,
                    s.dtime,
                    is_set(s.cpid),
                    is_set(s.lpid),
                    s.nattch as i64,
                ],
            )
        }),
    }
}

impl<D: OpenStore> Direct<D> {
    pub fn new(store: D, tracking: Tracking) -> Self {
        let mut backend = Self {
            store,
            tracking,
            accounts: [None; _],
            attachments: Default::default(),
            pending: Default::default(),
            events: Default::default(),
            answers: Vec::new(),
        };
        store
            .ipc(&backend.actor(0))
            .set_limits(script::limits())
            .unwrap();
        (0..ACTORS).for_each(|actor| backend.exit(actor));
        backend
    }

    pub fn actor(&self, number: usize) -> Actor<'_> {
        Actor {
            number,
            account: self.accounts[number],
            tracking: self.tracking,
            events: &self.events,
        }
    }

    /// Closes the actor's account, and opens another.
    pub fn exit(&mut self, number: usize) {
        let attachments = std::mem::take(&mut self.attachments[number]);
        let actor = self.actor(number);
        let mut ipc = self.store.ipc(&actor);
        if self.tracking == Tracking::InHost {
            attachments
                .into_iter()
                .for_each(|id| ipc.mapping_closed(id).unwrap());
        }
        if let Some(account) = ipc.find_account(account_key(number)) {
            ipc.close_account(account).unwrap();
        }
        let account = ipc.open_account(account_key(number)).unwrap();
        drop(ipc);
        self.accounts[number] = Some(account);
    }

    /// Makes a call that cannot block.
    fn perform(&self, step: &Step, attachments: &mut Vec<Id>) -> Result<Vec<i64>, Error> {
        let (actor, kind, id) = (self.actor(step.actor), step.kind, step.id());
        let mut ipc = self.store.ipc(&actor);
        let nothing = |()| Vec::new();
        match step.call {
            Call::Get(key, size, flags) => match kind {
                Kind::Set => ipc.semget(Key(key), size as i32, flags),
                Kind::Queue => ipc.msgget(Key(key), flags),
                Kind::Segment => ipc.shmget(Key(key), size as u64, flags),
            }
            .map(|Id(id)| vec![id.into()]),
            Call::Remove => ipc.remove(kind, id).map(nothing),
            Call::Stat => describe(&mut ipc, kind, StatTarget::Id(id)),
            Call::List(is_any) => {
                let targets = (0..=ipc.usage(kind).highest_index).map(if is_any {
                    StatTarget::AnyIndex
                } else {
                    StatTarget::Index
                });
                let mut rows: Vec<_> = targets
                    .filter_map(|target| describe(&mut ipc, kind, target).ok())
                    .collect();
                rows.sort();
                Ok(rows.concat())
            }
            Call::Info => Ok(Some(ipc.usage(kind))
                .iter()
                .flat_map(|usage| [usage.objects, usage.units, usage.bytes])
                .map(|count| count as i64)
                .collect()),
            Call::Set(uid, gid, mode, qbytes) => match (kind, Ownership { uid, gid, mode }) {
                (Kind::Set, ownership) => ipc.sem_set(id, ownership),
                (Kind::Queue, ownership) => ipc.msg_set(id, ownership, qbytes),
                (Kind::Segment, ownership) => ipc.shm_set(id, ownership),
            }
            .map(nothing),
            Call::State(number) => ipc.sem_state(id, number).map(|state| {
                vec![
                    state.value.into(),
                    (state.pid != 0).into(),
                    state.ncnt.into(),
                    state.zcnt.into(),
                ]
            }),
            Call::GetAll => {
                let mut values = [0; script::SEMMSL as usize];
                ipc.sem_values(id, &mut values)
                    .map(|_| values[..4].iter().map(|&value| value.into()).collect())
            }
            Call::SetValue(number, value) => ipc.sem_set_value(id, number, value).map(nothing),
            Call::SetAll(ref values) => {
                let mut values = values.clone();
                values.resize(ipc.sem_size_to_set(id)?, 0);
                ipc.sem_set_values(id, &values).map(nothing)
            }
            Call::Attach(address, flags) => {
                let attach = ipc.begin_attach(id, address, flags)?;
                attachments.push(id);
                ipc.commit_attach(attach).map(nothing)
            }
            Call::Detach => ipc
                .mapping_closed(attachments.pop().ok_or(Error::Invalid)?)
                .map(nothing),
            Call::Lock(true) => ipc.shm_lock(id).map(nothing),
            Call::Lock(false) => ipc.shm_unlock(id).map(nothing),
            _ => Ok(Vec::new()),
        }
    }

    fn cancel(&mut self, ticket: Ticket, step: &Step) {
        self.advance(step, |ipc, buffer| ipc.cancel(ticket, buffer));
    }

    /// Makes a call that can block, or collects or cancels one, and records the outcome.
    fn advance(
        &mut self,
        step: &Step,
        act: impl FnOnce(&mut Ipc<D::Store, Actor>, &mut [u8]) -> Result<Outcome, Error>,
    ) {
        let mut buffer = buffer_for(step);
        let outcome = act(&mut self.store.ipc(&self.actor(step.actor)), &mut buffer);
        let is_timed = matches!(step.call, Call::TimedOp(_));
        let answer = match outcome {
            Ok(Outcome::Blocked(ticket)) if is_timed => return self.cancel(ticket, step),
            Ok(Outcome::Blocked(ticket)) => {
                let has_stopped_polling = self.store.ipc(&self.actor(step.actor)).can_block(ticket);
                return self.pending[step.actor] = Some(Pending {
                    ticket,
                    has_stopped_polling,
                    step: step.clone(),
                });
            }
            Ok(Outcome::Retry) => return self.start(step),
            Ok(Outcome::Received { mtype, length }) => {
                Ok(script::received(mtype, &buffer[..length]))
            }
            Ok(Outcome::Cancelled) => Err(if is_timed { libc::EAGAIN } else { libc::EINTR }),
            Ok(_) => Ok(Vec::new()),
            Err(error) => Err(error.errno()),
        };
        self.answers.push((step.actor, answer));
    }
}

impl<D: OpenStore> Backend for Direct<D> {
    fn start(&mut self, step: &Step) {
        let id = step.id();
        match step.call {
            Call::Op(ref ops) | Call::TimedOp(ref ops) => {
                return self.advance(step, |ipc, _| ipc.semop(id, ops));
            }
            Call::Send(mtype, length, flags) => {
                return self.advance(step, |ipc, _| {
                    ipc.msgsnd(id, mtype, &script::text(mtype, length), flags)
                });
            }
            Call::Receive(mtype, _, flags) => {
                return self.advance(step, |ipc, buffer| ipc.msgrcv(id, mtype, buffer, flags));
            }
            Call::Exit => self.exit(step.actor),
            _ => {}
        }
        let mut attachments = std::mem::take(&mut self.attachments[step.actor]);
        let answer = self.perform(step, &mut attachments).map_err(Error::errno);
        self.attachments[step.actor] = attachments;
        self.answers.push((step.actor, answer));
    }

    fn interrupt(&mut self, actor: usize) {
        let Pending { ticket, step, .. } = self.pending[actor].take().expect("it is blocked");
        self.cancel(ticket, &step);
    }

    fn answers(&mut self) -> Vec<(usize, Answer)> {
        while let Some(actor) = self.events.get_mut().woken.pop_first() {
            // An actor can be woken by its own call, and may have cancelled that call since.
            let Some(Pending { ticket, step, .. }) = self.pending[actor].take() else {
                continue;
            };
            self.advance(&step, |ipc, buffer| ipc.collect(ticket, buffer));
        }
        std::mem::take(&mut self.answers)
    }
}
