//! The names of users, groups and terminals, and the number of logins. Looking them up can wait for a
//! server or a lock, so a thread of its own does it, and a sample has what is known by then.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use throng_analysis::limits::ipc_owners;
use throng_analysis::record::{Recorder, Taken};
use throng_scan::{Device, Fields, Task};

use crate::view::origin::Origin;
use crate::view::text::parse_numbers;

/// How long a sample waits for names that no earlier one needed.
const PATIENCE: Duration = Duration::from_millis(100);
/// After this many samples the logins are counted again. After the second number, all names are looked up
/// again, and those that no task has any longer are forgotten.
const LOGINS_PERIOD: u64 = 10;
const REFRESH_PERIOD: u64 = 600;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Id {
    User(u32),
    Group(u32),
    Terminal(Device),
}

/// Each ID's name, if it has one, and the number of logins.
type Answer = (Vec<(Id, Option<Vec<u8>>)>, u32);

pub struct Names {
    questions: Sender<BTreeSet<Id>>,
    answers: Receiver<Answer>,
    is_busy: bool,
    /// The IDs that are yet to be asked about.
    wanted: BTreeSet<Id>,
    known: BTreeMap<Id, Option<Vec<u8>>>,
    logins: u32,
    samples: u64,
}

impl Names {
    pub fn start() -> io::Result<Self> {
        let ((questions, asked), (answered, answers)) = (channel::<BTreeSet<Id>>(), channel());
        std::thread::Builder::new()
            .name("names".into())
            .spawn(move || {
                let origin = Origin::local();
                let name = |id| match id {
                    Id::User(user) => origin.users().name_of(user),
                    Id::Group(group) => origin.groups().name_of(group),
                    Id::Terminal(device) => origin.devices().name(device).map(Vec::from),
                };
                for ids in asked {
                    let _ = answered.send((
                        ids.into_iter().map(|id| (id, name(id))).collect(),
                        origin.logins(),
                    ));
                }
            })?;
        Ok(Self {
            questions,
            answers,
            is_busy: false,
            wanted: BTreeSet::new(),
            known: BTreeMap::new(),
            logins: 0,
            samples: 0,
        })
    }

    /// Puts the names in a sample's metadata.
    pub fn fill(&mut self, recorder: &Recorder, taken: &mut Taken) {
        let is_refresh = self.samples.is_multiple_of(REFRESH_PERIOD);
        let mut ids = match (is_refresh, recorder.changed()) {
            (false, Some(changed)) => {
                ids_of(changed.iter_with(Fields::CREDENTIALS | Fields::GROUPS | Fields::TERMINAL))
            }
            _ => ids_of(recorder.table().tasks()),
        };
        let ([users, groups], metadata) = (taken.exits.accounts(), &mut taken.metadata);
        ids.extend(
            users
                .iter()
                .copied()
                .map(Id::User)
                .chain(groups.iter().copied().map(Id::Group)),
        );
        if self.samples.is_multiple_of(LOGINS_PERIOD) {
            for (_, table) in metadata
                .files
                .iter()
                .filter(|file| file.0.starts_with("sysvipc/"))
            {
                ids.extend(ipc_owners(&String::from_utf8_lossy(table)).map(Id::User));
            }
        }
        if is_refresh {
            self.known.retain(|id, _| ids.contains(id));
        }
        self.wanted.extend(
            ids.into_iter()
                .filter(|id| is_refresh || !self.known.contains_key(id)),
        );
        self.receive(Duration::ZERO);
        if !self.is_busy && (!self.wanted.is_empty() || self.samples.is_multiple_of(LOGINS_PERIOD))
        {
            let patience = if self.wanted.is_empty() {
                Duration::ZERO
            } else {
                PATIENCE
            };
            self.is_busy = self
                .questions
                .send(std::mem::take(&mut self.wanted))
                .is_ok();
            self.receive(patience);
        }
        self.samples += 1;

        metadata.logins = self.logins;
        for (&id, name) in self
            .known
            .iter()
            .filter_map(|(id, name)| Some((id, name.clone()?)))
        {
            match id {
                Id::User(user) => drop(metadata.users.insert(user, name)),
                Id::Group(group) => drop(metadata.groups.insert(group, name)),
                Id::Terminal(device) => drop(
                    metadata
                        .terminals
                        .insert(device, String::from_utf8_lossy(&name).into()),
                ),
            }
        }
    }

    fn receive(&mut self, patience: Duration) {
        if let Ok((names, logins)) = self.answers.recv_timeout(patience) {
            self.known.extend(names);
            (self.logins, self.is_busy) = (logins, false);
        }
    }
}

fn ids_of<'a>(tasks: impl Iterator<Item = Task<'a>>) -> BTreeSet<Id> {
    let (mut ids, mut last) = (BTreeSet::new(), None);
    for Task {
        user,
        group,
        groups,
        terminal,
        ..
    } in tasks
    {
        // Consecutive tasks mostly have the same.
        if last.replace((user, group, groups, terminal)) != Some((user, group, groups, terminal)) {
            ids.extend([user.real, user.effective, user.saved, user.filesystem].map(Id::User));
            let own = [group.real, group.effective, group.saved, group.filesystem];
            ids.extend(own.into_iter().chain(parse_numbers(groups)).map(Id::Group));
            ids.insert(Id::Terminal(terminal));
        }
    }
    ids
}
