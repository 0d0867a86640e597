//! The metadata of each sample: the host's files, its cgroups, and the threads that stay in state D.
//!
//! What is costly is read for only some samples, and the others repeat it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use throng_archive::Metadata;
use throng_archive::recording::{Summary, Table};
use throng_scan::namespaces::NamespaceTree;
use throng_scan::{
    CgroupFs, Cgroups, DataSource, Fields, Pid, ProcDir, Snapshot, State, Subject, Ticks, Tid,
};

use super::Pace;
use crate::cgroup::Reader;
use crate::delta::CpuUsage;
use crate::report::Reading;

/// The files of `/proc` that are saved, with spaces between them: counters, settings, and the tables of
/// System V objects. `top` and `limits` read them, or other programs do under `replay`.
pub const FILES: [&str; 3] = [
    "stat meminfo loadavg uptime vmstat pressure/cpu pressure/io pressure/memory sys/fs/file-nr",
    "version tty/drivers sys/kernel/ostype sys/kernel/osrelease sys/kernel/hostname sys/kernel/pid_max \
    sys/kernel/threads-max sys/kernel/sem sys/kernel/msgmax sys/kernel/msgmnb sys/kernel/msgmni \
    sys/kernel/shmmax sys/kernel/shmall sys/kernel/shmmni sys/vm/max_map_count",
    "sysvipc/sem sysvipc/msg sysvipc/shm",
];

/// What each costly job may take for each sample, unless that leaves it undone for [`MAX_PERIOD`]
/// samples.
const BUDGET: Duration = Duration::from_micros(150);
const MAX_PERIOD: u32 = 60;
/// The same for the cgroups in which a task has run.
const ACTIVE_BUDGET: Duration = Duration::from_millis(3);
const ACTIVE_MAX_PERIOD: u32 = 5;

/// The texts of `/proc/PID/cgroup`.
type CgroupTexts = BTreeSet<Vec<u8>>;

pub struct HostReader {
    has_arguments: bool,
    files: BTreeMap<String, Vec<u8>>,
    settings_pace: Pace,
    ipc_pace: Pace,
    /// The last sample's uptime and counters.
    last: Option<(Duration, Reading)>,

    mounts: CgroupFs,
    /// The files that have been read from them.
    saved: CgroupFs,
    task_limits: Cgroups,
    /// The cgroups in which a task has run or ended since those were last read.
    active: CgroupTexts,
    active_pace: Pace,
    all_pace: Pace,
    task_limit_pace: Pace,

    namespaces: NamespaceTree,
    /// The start time and the context switches of each thread that the last sample found in state D.
    waiting: BTreeMap<Tid, (Ticks, u64)>,
}

impl HostReader {
    pub fn new(has_arguments: bool) -> Self {
        let pace = || Pace::new(BUDGET, MAX_PERIOD);
        Self {
            has_arguments,
            files: BTreeMap::new(),
            settings_pace: Pace::new(BUDGET / 8, 10),
            ipc_pace: pace(),
            last: None,
            mounts: CgroupFs::default(),
            saved: CgroupFs::default(),
            task_limits: Cgroups::default(),
            active: CgroupTexts::new(),
            active_pace: Pace::new(ACTIVE_BUDGET, ACTIVE_MAX_PERIOD),
            all_pace: pace(),
            task_limit_pace: pace(),
            namespaces: NamespaceTree::default(),
            waiting: BTreeMap::new(),
        }
    }

    /// Notes the tasks that have gone, while `table` still has them.
    pub fn note_gone(&mut self, gone: &[Tid], table: &Table) {
        for process in gone.iter().filter_map(|tid| table.process(Pid(tid.0))) {
            insert(&mut self.active, process.cgroup);
        }
    }

    /// Reads the metadata of a sample, and fills in the percentages of its summary.
    pub fn read(&mut self, changed: &Snapshot, table: &Table, summary: &mut Summary) -> Metadata {
        let [counters, settings, ipc] = FILES;
        read_files(counters, &mut self.files);
        self.settings_pace
            .run(|| read_files(settings, &mut self.files));
        self.ipc_pace.run(|| read_files(ipc, &mut self.files));
        self.read_cgroups(changed, table);
        self.read_namespaces(changed, table);

        let text = |path: &str| {
            String::from_utf8_lossy(self.files.get(path).map_or(&[], Vec::as_slice)).into_owned()
        };
        let (reading, mut metadata) = (Reading::parse(text), Metadata::new(changed.host().clone()));
        if let Some((then, earlier)) = &self.last {
            metadata.stuck_delay = summary.uptime.saturating_sub(*then);
            let usage = CpuUsage::between(&earlier.cpus, &reading.cpus);
            let busy = |all: &CpuUsage| {
                100.0 - all.percents[CpuUsage::IDLE] - all.percents[CpuUsage::IO_WAIT]
            };
            let [cpu, memory, io] = (reading.pressure_since(earlier, metadata.stuck_delay))
                .map(|one| one.map(|it| it as f32));
            summary.percents = [usage.first().map(busy), cpu, memory, io];
            // To the nearest tenth of a second, so that the header seldom changes.
            metadata.stuck_delay = Duration::from_millis(
                (metadata.stuck_delay.as_secs_f64() * 10.0).round() as u64 * 100,
            );
        }
        metadata.host_name = text("sys/kernel/hostname").trim_end().into();
        metadata.cpus = reading.cpus.len().saturating_sub(1) as u32;
        self.last = Some((summary.uptime, reading));
        (metadata.has_arguments, metadata.has_thread_details) = (self.has_arguments, true);
        (metadata.files, metadata.cgroups) = (self.files.clone(), self.task_limits.clone());
        (metadata.cgroup_fs, metadata.namespaces) = (self.saved.clone(), self.namespaces.clone());
        (metadata.blocked, metadata.stuck) = (changed.stuck().into(), self.stuck(changed, table));
        metadata
    }

    fn read_cgroups(&mut self, changed: &Snapshot, table: &Table) {
        let read_all = || {
            self.mounts = ProcDir::default().cgroup_fs();
            let mut texts = CgroupTexts::new();
            table
                .processes()
                .for_each(|process| insert(&mut texts, process.cgroup));
            let mut reader = Reader::new(&self.mounts);
            texts.iter().for_each(|text| drop(reader.figures(text)));
            reader.all_cpu_limits();
            reader.all_memory_limits();
            self.saved = reader.into_saved();
            self.active.clear();
        };
        if self.all_pace.run(read_all).is_none() {
            let processes = changed
                .iter_with(Fields::empty())
                .filter(|task| task.subject == Subject::Process);
            for process in processes.filter_map(|task| table.process(task.pid)) {
                insert(&mut self.active, process.cgroup);
            }
            self.active_pace.run(|| {
                let mut reader = Reader::new(&self.mounts);
                std::mem::take(&mut self.active)
                    .iter()
                    .for_each(|text| drop(reader.figures(text)));
                let newer = Arc::unwrap_or_clone(reader.into_saved().saved.unwrap_or_default());
                Arc::make_mut(self.saved.saved.get_or_insert_default()).extend(newer);
            });
        }
        self.task_limit_pace
            .run(|| self.task_limits = ProcDir::default().cgroups());
    }

    fn read_namespaces(&mut self, changed: &Snapshot, table: &Table) {
        let mut tree = ProcDir::default().namespaces(changed);
        let older = std::mem::take(&mut self.namespaces.users);
        if !older.is_empty() {
            let reread =
                BTreeSet::from_iter((0..changed.len()).filter_map(|index| changed.pid(index)));
            for (key, mut namespace) in older {
                (namespace.processes)
                    .retain(|pid| !reread.contains(pid) && table.process(*pid).is_some());
                let mut processes = std::mem::take(&mut namespace.processes);
                let all = &mut tree.users.entry(key).or_insert(namespace).processes;
                all.append(&mut processes);
                all.sort_unstable();
            }
            let parents = BTreeSet::from_iter(tree.users.values().filter_map(|one| one.parent));
            (tree.users).retain(|key, one| !one.processes.is_empty() || parents.contains(key));
        }
        self.namespaces = tree;
    }

    /// The threads that are in state D, as they were in the last sample, and whether each ran in between.
    fn stuck(&mut self, changed: &Snapshot, table: &Table) -> BTreeMap<Tid, Option<bool>> {
        let before = std::mem::take(&mut self.waiting);
        let entered = changed
            .iter_with(Fields::STATE)
            .filter(|task| task.state == State::UNINTERRUPTIBLE);
        for tid in entered.map(|task| task.tid).chain(before.keys().copied()) {
            let thread = table
                .thread(tid)
                .filter(|task| task.state == State::UNINTERRUPTIBLE);
            self.waiting
                .extend(thread.map(|task| (tid, (task.started, task.switches))));
        }
        let in_both = |(&tid, &(started, switches)): (&Tid, &(Ticks, u64))| {
            let then = before.get(&tid).filter(|then| then.0 == started)?;
            Some((tid, Some(then.1 != switches)))
        };
        self.waiting.iter().filter_map(in_both).collect()
    }
}

fn read_files(paths: &str, files: &mut BTreeMap<String, Vec<u8>>) {
    for path in paths.split(' ') {
        match ProcDir::default().file(path) {
            Some(text) => files.insert(path.into(), text),
            None => files.remove(path),
        };
    }
}

fn insert(texts: &mut CgroupTexts, text: &[u8]) {
    if !texts.contains(text) {
        texts.insert(text.into());
    }
}
