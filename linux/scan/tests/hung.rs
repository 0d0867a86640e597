//! Series of scans beside a process one of whose files hangs. A FIFO stands in for that file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, mkfifoat};
use tempfile::TempDir;
use throng_scan::{Fields, Pid, Scan, Scope, Snapshot};

/// A FIFO whose reads block until this is dropped.
struct Hang {
    path: PathBuf,
    writer: File,
}

impl Hang {
    fn replace(path: PathBuf) -> Self {
        let _ = fs::remove_file(&path);
        mkfifoat(CWD, &path, 0o644.into()).unwrap();
        let writer = File::options().read(true).write(true).open(&path).unwrap();
        Self { path, writer }
    }

    /// How many descriptors scans have open on it: one for each blocked helper.
    fn readers(&self) -> usize {
        use std::os::unix::fs::MetadataExt;
        let id = |file: fs::Metadata| (file.dev(), file.ino());
        let own = id(self.writer.metadata().unwrap());
        let open = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let open = open.filter_map(|entry| fs::metadata(entry.path()).ok().map(id));
        open.filter(|&file| file == own).count() - 1
    }
}

/// Adds a process with this many threads to a copied procfs. Its files are this process's.
fn add_process(root: &Path, pid: u32, threads: u32) {
    let threads = (pid..pid + threads).map(|tid| format!("{pid}/task/{tid}"));
    for directory in threads.chain([pid.to_string()]).map(|name| root.join(name)) {
        fs::create_dir_all(&directory).unwrap();
        for file in ["stat", "statm", "status", "comm", "cgroup", "wchan"] {
            let text = fs::read(Path::new("/proc/self").join(file)).unwrap_or_default();
            fs::write(directory.join(file), text).unwrap();
        }
        fs::write(directory.join("cmdline"), "healthy\0").unwrap();
    }
}

/// A copied procfs with the processes 100 and 200.
fn copy(threads: u32) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    add_process(root.path(), 100, threads);
    add_process(root.path(), 200, 1);
    // A scan knows a stuck process by its directory's inode, until the read has returned. Keeping
    // this open keeps a later copy from getting the same inode.
    std::mem::forget(File::open(root.path().join("100")).unwrap());
    root
}

fn cmdlines(snapshot: &Snapshot) -> Vec<&[u8]> {
    snapshot.iter().map(|task| task.cmdline).collect()
}

#[test]
fn a_file_that_hangs_is_read_once_however_many_scans_follow() {
    let fields = Fields::STATE | Fields::CPU_TIME | Fields::CMDLINE;
    for (file, field) in [
        ("cmdline", Fields::CMDLINE),
        ("stat", Fields::CPU_TIME | Fields::NAME),
        ("wchan", Fields::WCHAN),
        ("cgroup", Fields::CGROUP),
    ] {
        let root = copy(1);
        let hang = Hang::replace(root.path().join("100").join(file));
        for _ in 0..3 {
            let snapshot = Scan::new(fields | field)
                .proc_dir(root.path())
                .run()
                .unwrap();
            let has = snapshot.iter().map(|task| task.fields.contains(field));
            assert_eq!(has.collect::<Vec<_>>(), [false, true], "{file}");
            assert_eq!((snapshot.stuck(), hang.readers()), (&[Pid(100)][..], 1));
        }
        let unaffected = Scan::new(Fields::CREDENTIALS)
            .proc_dir(root.path())
            .pids([Pid(200)]);
        assert_eq!(unaffected.run().unwrap().stuck(), []);
    }
}

#[test]
fn a_process_whose_threads_all_hang_costs_one_helper() {
    let root = copy(20);
    let hangs: Vec<_> = (100..120)
        .map(|tid| Hang::replace(root.path().join(format!("100/task/{tid}/wchan"))))
        .collect();
    let scan = Scan::new(Fields::STATE | Fields::WCHAN).scope(Scope::Threads);
    let snapshot = scan.proc_dir(root.path()).run().unwrap();
    assert_eq!((snapshot.len(), snapshot.stuck()), (21, &[Pid(100)][..]));
    assert_eq!(hangs.iter().map(Hang::readers).sum::<usize>(), 1);
}

#[test]
fn a_file_is_read_again_once_its_read_has_returned() {
    let root = copy(1);
    let hang = Hang::replace(root.path().join("100/cmdline"));
    let scan = Scan::new(Fields::CMDLINE).proc_dir(root.path());
    assert_eq!(scan.run().unwrap().stuck(), [Pid(100)]);

    fs::remove_file(&hang.path).unwrap();
    fs::write(&hang.path, "back\0").unwrap();
    assert_eq!(cmdlines(&scan.run().unwrap()), [&b""[..], b"healthy\0"]);
    drop(hang);
    let deadline = Instant::now() + Duration::from_secs(60);
    while !scan.run().unwrap().stuck().is_empty() {
        assert!(Instant::now() < deadline, "the process stays stuck");
    }
    assert_eq!(
        cmdlines(&scan.run().unwrap()),
        [&b"back\0"[..], b"healthy\0"]
    );
}

#[test]
fn a_process_of_another_procfs_with_the_same_pid_is_read() {
    let [first, second] = [copy(1), copy(1)];
    let _hang = Hang::replace(first.path().join("100/cmdline"));
    let scan = |root| Scan::new(Fields::CMDLINE).proc_dir(root).run().unwrap();
    assert_eq!(scan(first.path()).stuck(), [Pid(100)]);
    assert_eq!(cmdlines(&scan(second.path())), [b"healthy\0"; 2]);
}
