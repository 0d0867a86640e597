//! A host that changes at random, and a recording of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use throng_archive::Metadata;
use throng_archive::recording::{
    Contents, Exit, ExitList, Origin, Player, Recording, Retention, Sample, Summary, Writer,
};
use throng_scan::{Fields, Pid, State, Subject, Task, Ticks, Tid, stored};

pub const SECOND: Duration = Duration::from_secs(1);
pub const EVERYTHING: Retention = Retention {
    max_bytes: u64::MAX,
    max_age: Duration::MAX,
};

/// Each process's start time, CPU time and command line, and the PIDs that have just ended.
pub type Contained = (BTreeMap<u32, (u64, u64, Vec<u8>)>, Vec<u32>);

pub struct Host {
    pub directory: tempfile::TempDir,
    pub writer: Writer,
    pub booted: SystemTime,
    pub uptime: Duration,
    /// What each sample so far should hold.
    pub expected: Vec<Contained>,
    random: fastrand::Rng,
}

impl Host {
    pub fn new(retention: Retention) -> Self {
        let (directory, booted) = (tempfile::tempdir().unwrap(), SystemTime::now());
        let writer = Writer::open(directory.path(), retention, Origin::default(), booted).unwrap();
        Self {
            directory,
            writer,
            booted,
            uptime: 100 * SECOND,
            expected: Vec::new(),
            random: fastrand::Rng::with_seed(1),
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Its files, oldest first.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(
            fs::read_dir(self.path())
                .unwrap()
                .map(|entry| entry.unwrap().path()),
        );
        files.sort();
        files
    }

    /// Takes samples a second apart. There are few PIDs, so they are often reused, even from one sample to
    /// the next.
    pub fn record(&mut self, samples: usize) -> &mut Self {
        for _ in 0..samples {
            self.uptime += SECOND;
            let mut processes = self.expected.last().cloned().unwrap_or_default().0;
            let (mut ended, mut exits) = (Vec::new(), ExitList::default());
            let mut chosen = Vec::from_iter((0..3).map(|_| self.random.u32(1..=8)));
            chosen.sort();
            chosen.dedup();
            for &pid in &chosen {
                if self.random.bool()
                    && let Some(process) = processes.remove(&pid)
                {
                    assert!(exits.push(
                        &task(pid, &process),
                        &Exit {
                            ended: self.uptime,
                            ..Exit::default()
                        }
                    ));
                    ended.push(pid);
                }
                if self.random.u8(..4) > 0 {
                    let cmdline = format!("job\0{}\0", self.random.u64(..)).into_bytes();
                    processes
                        .entry(pid)
                        .or_insert((self.uptime.as_secs() * 100, 0, cmdline))
                        .1 += self.random.u64(..100);
                }
            }
            let changed = chosen
                .iter()
                .filter_map(|&pid| Some(task(pid, processes.get(&pid)?)));
            let gone = ended
                .iter()
                .filter(|pid| !processes.contains_key(pid))
                .map(|&pid| Tid(pid));
            self.writer.update(changed, &Vec::from_iter(gone));
            let mut metadata =
                Metadata::new(stored::host(self.uptime, self.uptime, None, None).unwrap());
            metadata
                .files
                .insert("uptime".into(), self.uptime.as_secs().to_string().into());
            let summary = Summary::at(self.booted + self.uptime, self.uptime, SECOND);
            (self.writer.append(&Contents {
                summary,
                metadata: &metadata,
                notes: &[],
                exits: &exits,
            }))
            .unwrap();
            self.expected.push((processes, ended));
        }
        self
    }

    pub fn new_segment(&mut self) -> &mut Self {
        self.writer.begin_segment(Origin::default());
        self
    }
}

fn task(pid: u32, (started, cpu, cmdline): &(u64, u64, Vec<u8>)) -> Task<'_> {
    let mut task = Task::default();
    task.fields = Fields::NAME
        | Fields::STATE
        | Fields::PARENT
        | Fields::CREDENTIALS
        | Fields::START_TIME
        | Fields::CPU_TIME
        | Fields::CMDLINE;
    (task.pid, task.tid, task.subject, task.state) =
        (Pid(pid), Tid(pid), Subject::Process, State::SLEEPING);
    (task.name, task.cmdline, task.started, task.cpu.user) =
        (b"job", cmdline, Ticks(*started), Ticks(*cpu));
    task
}

/// What some samples hold, when one player visits them in that order.
pub fn contents(recording: &Arc<Recording>, samples: &[Sample]) -> Vec<Contained> {
    let mut player = Player::new(recording.clone(), &samples[0]).unwrap();
    let of_sample = |sample: &Sample| {
        player.go_to(sample).unwrap();
        let file = player.snapshot("it".into()).unwrap();
        assert_eq!(
            file.metadata().files["uptime"],
            sample.summary.uptime.as_secs().to_string().as_bytes()
        );
        let (tasks, mut ended) = (file.snapshot(), Vec::new());
        player
            .exits()
            .unwrap()
            .for_each(|task, _| ended.push(task.pid.0));
        (
            tasks
                .iter()
                .map(|it| (it.pid.0, (it.started.0, it.cpu.user.0, it.cmdline.into())))
                .collect(),
            ended,
        )
    };
    samples.iter().map(of_sample).collect()
}

/// Every sample of a recording, and the warnings about it.
pub fn read(path: &Path) -> (Vec<Contained>, Vec<String>) {
    let recording = Arc::new(Recording::open(path).unwrap());
    (
        contents(&recording, &Vec::from_iter(recording.samples())),
        recording.take_warnings(),
    )
}
