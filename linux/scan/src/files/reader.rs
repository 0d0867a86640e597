//! Reading one task's fields from the fewest files that hold them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, Stat};
use rustix::io::Errno;
use throng_procfs::table::{File, TAKES_MMAP_LOCK};
use throng_procfs::{Fields, ParseError, Pid, State, Subject, Task};

use super::root::{DIRECTORY, Kind, Root, is_fatal};
use super::{small, status_only, value_of};
use crate::hung::CurrentRead;
use crate::snapshot::TaskKey;
use crate::{Error, packed};

/// One of the parsers in [`small`].
type Parser = for<'a> fn(&mut Task<'a>, &'a [u8]);

/// Whether a task still existed when its files were read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Found {
    Present,
    Gone,
}

/// One worker's state for reading tasks. It reuses its buffers, so reading a file does not
/// allocate.
pub(crate) struct FileReader {
    root: Arc<Root>,
    /// This worker's own descriptor for the root. Workers that share a descriptor contend on its
    /// reference count.
    own_root: Option<OwnedFd>,
    /// The `task` directory of the process last visited, which shortens its threads' paths.
    threads: Option<(Pid, OwnedFd)>,
    /// A buffer for the path of a file.
    path: Vec<u8>,
    /// A buffer for the contents of a file.
    text: Vec<u8>,
    /// The file being read, for the watchdog's thread to see if the read hangs.
    pub current: Arc<CurrentRead>,
}

impl FileReader {
    pub fn new(root: Arc<Root>) -> Self {
        let own_root = rustix::fs::openat(&root, ".", DIRECTORY | OFlags::PATH, Mode::empty()).ok();
        Self {
            root,
            own_root,
            threads: None,
            path: Vec::new(),
            text: Vec::new(),
            current: Arc::default(),
        }
    }

    /// Appends to `row` those of `fields` that the caller is allowed to read. It does not end the
    /// row.
    pub fn read(
        &mut self,
        key: TaskKey,
        fields: Fields,
        row: &mut Vec<u8>,
    ) -> Result<Found, Error> {
        if fields.is_empty() {
            return Ok(Found::Present);
        }
        let root = &*self.root;
        let is_thread = key.subject == Subject::Thread;
        if is_thread && self.threads.as_ref().is_none_or(|(pid, _)| *pid != key.pid) {
            let name = path_of(key.pid.0, "task", &mut self.path);
            let opened = rustix::fs::openat(root, name, DIRECTORY | OFlags::PATH, Mode::empty());
            self.threads = match opened {
                Err(errno) if is_fatal(errno) => {
                    return Err(root.error(key.pid.to_string(), errno));
                }
                opened => opened.ok().map(|directory| (key.pid, directory)),
            };
        }
        // Before many files of a process, open its directory, so that it is looked up only once.
        let other_fields = (fields - Fields::STAT - Fields::STATUS).bits().count_ones();
        let opens_directory = !is_thread && other_fields > 4 && root.is_live();
        if opens_directory {
            self.threads = None;
        }
        // A copied procfs may have no `task` directories. A leader can then still be read from
        // `PID`.
        let (directory, key) = match &self.threads {
            Some((_, directory)) if is_thread => (directory.as_fd(), key),
            _ if key.tid.0 == key.pid.0 => (
                self.own_root.as_ref().map_or(root.as_fd(), AsFd::as_fd),
                TaskKey::process(key.pid),
            ),
            _ => return Ok(Found::Gone),
        };

        let (path, text) = (&mut self.path, &mut self.text);
        let own_directory = opens_directory.then(|| {
            let name = path_of(key.tid.0, "", path);
            rustix::fs::openat(directory, name, DIRECTORY | OFlags::PATH, Mode::empty()).ok()
        });
        let (directory, number) = match &own_directory {
            Some(Some(own)) => (own.as_fd(), None),
            _ => (directory, Some(key.tid.0)),
        };
        let mut task_read = TaskRead {
            root,
            directory,
            number,
            key,
            path,
            text,
            row,
            wanted: fields,
            current: &self.current,
        };
        task_read.main_files()?;
        // In a copied procfs, an empty `stat` or `status`, or the lack of both, means that the task
        // exited during the copy. A missing `status` beside a `stat` has already been an error.
        let main_fields = Fields::STAT | Fields::STATUS;
        if root.kind == Kind::Copied
            && task_read.wanted.intersects(main_fields)
            && !task_read.status_in_place_of_stat()?
            && task_read.wanted.intersects(main_fields - Fields::NAME)
        {
            return Ok(Found::Gone);
        }
        if task_read.wanted.contains(Fields::KERNEL_STACK) && root.is_live() {
            task_read.stack_with_its_state()?;
        }
        task_read.other_files()?;
        // A field that could not be read was either forbidden, or its task has exited. The task's
        // directory tells which.
        let is_gone = !task_read.wanted.is_empty() && task_read.stat("").is_err();
        Ok(if is_gone { Found::Gone } else { Found::Present })
    }
}

/// Builds `NUMBER/name` in `path`, or just `NUMBER` if `name` is empty.
fn path_of<'a>(number: u32, name: &str, path: &'a mut Vec<u8>) -> &'a [u8] {
    path.clear();
    path.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    if !name.is_empty() {
        path.push(b'/');
        path.extend_from_slice(name.as_bytes());
    }
    path
}

/// As [`path_of`], or without a number the path from a process's own directory. Looking up `.`
/// there fails once the process has been reaped.
fn path_within<'a>(number: Option<u32>, name: &'a str, path: &'a mut Vec<u8>) -> &'a [u8] {
    match (number, name) {
        (Some(number), _) => path_of(number, name, path),
        (None, "") => b".",
        (None, _) => name.as_bytes(),
    }
}

/// The fields that a parser has filled, less the addresses if they are hidden: `stat` shows 1 for
/// the start and end of the code to a caller who may not trace the task.
fn known_fields(task: &Task<'_>) -> Fields {
    if (task.addresses.code_start, task.addresses.code_end) == (1, 1) {
        task.fields - Fields::ADDRESSES
    } else {
        task.fields
    }
}

/// The state of reading one task.
struct TaskRead<'a> {
    root: &'a Root,
    /// The task's directory, or the one that contains it: the root, or `PID/task`.
    directory: BorrowedFd<'a>,
    /// The name of the task's directory within `directory`, unless they are the same.
    number: Option<u32>,
    key: TaskKey,
    path: &'a mut Vec<u8>,
    text: &'a mut Vec<u8>,
    row: &'a mut Vec<u8>,
    /// What is still to be read.
    wanted: Fields,
    current: &'a CurrentRead,
}

impl TaskRead<'_> {
    /// Reads `status`, `stat` and `statm`. Their fields overlap, so it opens as few of them as it
    /// can. `status` costs the most, and is read only for a field that the others lack, or if
    /// `statm` is missing.
    fn main_files(&mut self) -> Result<(), Error> {
        // The fields that can be had without reading `status`.
        let mut elsewhere = Fields::STAT | Fields::STATM;
        if self.root.is_live() {
            elsewhere |= Fields::EFFECTIVE_USER;
        }
        if self.wanted.intersects(Fields::STATUS - elsewhere) {
            self.parse(File::Status, |task, text| task.parse_status(text))?;
        }
        if self.wanted.intersects(Fields::STAT - Fields::NAME)
            || (self.wanted.contains(Fields::NAME) && !self.root.is_live())
        {
            self.parse(File::Stat, |task, text| task.parse_stat(text))?;
        }
        if self.wanted.intersects(Fields::STATM) {
            let page_bytes = rustix::param::page_size();
            self.parse(File::Statm, |task, text| task.parse_statm(text, page_bytes))?;
        }
        if self.wanted.intersects(Fields::STATM) {
            self.parse(File::Status, |task, text| task.parse_status(text))?;
        }
        // Take the effective user from the owner of the task's directory. Its files would not do:
        // root owns them if the process is not dumpable.
        if self.wanted.contains(Fields::EFFECTIVE_USER)
            && self.root.kind != Kind::Copied
            && let Ok(stat) = self.stat("")
        {
            let mut task = Task::default();
            task.user.effective = stat.st_uid;
            self.append(&task, Fields::EFFECTIVE_USER);
        }
        Ok(())
    }

    /// If the task has a `status` and no `stat`, reads what it can from `status`, and returns true.
    #[cold]
    fn status_in_place_of_stat(&mut self) -> Result<bool, Error> {
        if self.stat("stat").is_ok() {
            return Ok(false);
        }
        // A record with none of `stat`'s fields would be taken for a task that is hidden.
        let wanted = self.wanted;
        self.wanted |= Fields::STATE;
        self.text.clear();
        self.parse(File::Status, |task, text| task.parse_status(text))?;
        self.wanted &= wanted;
        self.wanted -= status_only::pack(self.text, self.wanted, self.row);
        Ok(!self.text.is_empty())
    }

    /// Reads the kernel stack, and replaces the task's state with the one that the stack was taken
    /// in. A thread may go from one sleep to another at any moment, so this reads `status` before
    /// and after, and tries again if the thread has moved. One that never keeps still is running.
    /// In state D, the wait channel and the system call are those of the same sleep.
    #[cold]
    fn stack_with_its_state(&mut self) -> Result<(), Error> {
        const ATTEMPTS: usize = 10;
        let (start, wanted) = (self.row.len(), self.wanted);
        let Some(mut before) = self.state_and_switches()? else {
            return Ok(());
        };
        let mut task = Task::default();
        task.state = State::RUNNING;
        for _ in 0..ATTEMPTS {
            self.row.truncate(start);
            self.wanted = wanted;
            if before.0 == State::UNINTERRUPTIBLE {
                self.wanted |= Fields::WCHAN | Fields::SYSTEM_CALL;
                self.small_file(File::Wchan, small::wchan)?;
                self.small_file(File::Syscall, small::syscall)?;
                self.wanted &= wanted;
            }
            self.small_file(File::Stack, small::stack)?;
            match self.state_and_switches()? {
                Some(after) if after == before => {
                    task.state = after.0;
                    break;
                }
                Some(after) => before = after,
                None => break,
            }
        }
        self.append(&task, Fields::STATE);
        Ok(())
    }

    fn state_and_switches(&mut self) -> Result<Option<(State, u64)>, Error> {
        self.current.set_file(File::Status);
        let is_loaded = self.load("status")?;
        let mut task = Task::default();
        let is_read = is_loaded && task.parse_status(self.text).is_ok();
        Ok(is_read.then_some((task.state, task.switches)))
    }

    /// Reads the fields that `main_files` has not supplied, each from its own file.
    fn other_files(&mut self) -> Result<(), Error> {
        for &file in File::ALL {
            if self.wanted.is_empty() {
                break;
            }
            if !self.wanted.intersects(file.fields()) {
                continue;
            }
            self.current.set_file(file);
            match file {
                File::Status | File::Stat | File::Statm => {}
                File::Comm => self.small_file(file, small::comm)?,
                File::Cgroup => self.small_file(file, small::cgroup)?,
                File::Wchan => self.small_file(file, small::wchan)?,
                File::AttrCurrent => self.small_file(file, small::label)?,
                File::Loginuid => self.small_file(file, small::loginuid)?,
                File::Autogroup => self.small_file(file, small::autogroup)?,
                File::Schedstat => self.small_file(file, small::schedstat)?,
                File::Fd => self.descriptors()?,
                File::Io => self.small_file(file, small::io)?,
                File::Limits => self.small_file(file, small::limits)?,
                File::Syscall => self.small_file(file, small::syscall)?,
                File::Stack => self.small_file(file, small::stack)?,
                File::Cmdline => self.small_file(file, small::cmdline)?,
                File::Environ => self.small_file(file, small::environ)?,
                File::SmapsRollup => self.small_file(file, small::smaps_rollup)?,
                File::OomScore => self.oom_score()?,
                File::Exe => self.exe(),
                File::Ns => self.namespaces(),
                File::Maps => self.mappings()?,
            }
        }
        Ok(())
    }

    /// Reads a file with one of the parsers in [`small`].
    fn small_file(&mut self, file: File, parser: Parser) -> Result<(), Error> {
        self.parse(file, |task, text| {
            task.fields = file.fields();
            parser(task, text);
            Ok(())
        })
    }

    fn oom_score(&mut self) -> Result<(), Error> {
        if self.load("oom_score")?
            && let Some(score) = value_of(self.text, "")
            && self.load("oom_score_adj")?
            && let Some(adjustment) = value_of(self.text, "")
        {
            let mut task = Task::default();
            (task.oom_score, task.oom_score_adjust) = (score, adjustment);
            self.append(&task, Fields::OOM);
        }
        Ok(())
    }

    fn exe(&mut self) {
        let mut target = [0; libc::PATH_MAX as usize];
        let path = path_within(self.number, "exe", self.path);
        if let Ok(len) = rustix::fs::readlinkat_raw(self.directory, path, &mut target) {
            let mut task = Task::default();
            task.exe = &target[..len];
            self.append(&task, Fields::EXE);
        }
    }

    /// Reads the number of open descriptors. As with other files, only a fatal error is reported.
    fn descriptors(&mut self) -> Result<(), Error> {
        match self.count_descriptors() {
            Ok(descriptors) => {
                let mut task = Task::default();
                task.descriptors = descriptors;
                self.append(&task, Fields::DESCRIPTORS);
            }
            Err(errno) if is_fatal(errno) => return Err(self.error("fd", errno.into())),
            Err(_) => {}
        }
        Ok(())
    }

    /// Counts the entries of `fd`. Since Linux 6.2 the count is the directory's size, which anyone
    /// may read. Before that the size is 0, and only the task's owner may list the directory.
    fn count_descriptors(&mut self) -> Result<u32, Errno> {
        if self.root.is_live()
            && let Ok(count @ 1..) = u32::try_from(self.stat("fd")?.st_size)
        {
            return Ok(count);
        }
        let path = path_within(self.number, "fd", self.path);
        let directory = rustix::fs::openat(self.directory, path, DIRECTORY, Mode::empty())?;
        rustix::fs::Dir::new(directory)?.try_fold(0u32, |count, entry| {
            let is_descriptor = entry?.file_name().to_bytes().iter().all(u8::is_ascii_digit);
            Ok(count.saturating_add(is_descriptor.into()))
        })
    }

    /// Reads the number of mappings. As with other files, only a fatal error is reported.
    fn mappings(&mut self) -> Result<(), Error> {
        match self.count_mappings() {
            Ok(mappings) => {
                let mut task = Task::default();
                task.memory.mappings = mappings;
                self.append(&task, Fields::MAPPINGS);
            }
            Err(errno) if is_fatal(errno) => return Err(self.error("maps", errno.into())),
            Err(_) => {}
        }
        Ok(())
    }

    /// Counts the lines of `maps`. The file can run to hundreds of megabytes, so it is read a
    /// buffer at a time and not kept.
    fn count_mappings(&mut self) -> Result<u32, Errno> {
        /// The last line on x86-64, which `map_count` does not count.
        const VSYSCALL: &[u8] = b" [vsyscall]\n";
        /// More reads than any real `maps` needs. It stops the reading of an endless file in a fake
        /// procfs.
        const MAX_READS: u32 = 1 << 20;
        let path = path_within(self.number, "maps", self.path);
        let flags = OFlags::CLOEXEC | OFlags::NOCTTY;
        let file = rustix::fs::openat(self.directory, path, flags, Mode::empty())?;
        let mut lines = 0u32;
        for _ in 0..MAX_READS {
            self.text.clear();
            self.text.reserve(4096);
            if rustix::io::read(&file, rustix::buffer::spare_capacity(self.text))? == 0 {
                return Ok(lines);
            }
            let more = memchr::memchr_iter(b'\n', self.text).count();
            lines = lines.saturating_add(more as u32 - u32::from(self.text.ends_with(VSYSCALL)));
        }
        Err(Errno::FBIG)
    }

    fn namespaces(&mut self) {
        let mut task = Task::default();
        let all = &mut task.namespaces;
        for (name, inode) in [
            ("ns/cgroup", &mut all.cgroup),
            ("ns/ipc", &mut all.ipc),
            ("ns/mnt", &mut all.mount),
            ("ns/net", &mut all.network),
            ("ns/pid", &mut all.pid),
            ("ns/time", &mut all.time),
            ("ns/user", &mut all.user),
            ("ns/uts", &mut all.uts),
        ] {
            // The link reads `ipc:[4026531839]`. Following the link with `stat(2)` would make the
            // kernel allocate an inode.
            let mut target = [0; 48];
            let path = path_within(self.number, name, self.path);
            let len = rustix::fs::readlinkat_raw(self.directory, path, &mut target).unwrap_or(0);
            let number = target[..len].split(|byte| b"[]".contains(byte)).nth(1);
            *inode = number.and_then(|number| value_of(number, "")).unwrap_or(0);
        }
        if task.namespaces != Default::default() {
            self.append(&task, Fields::NAMESPACES);
        }
    }

    /// Calls `stat(2)` on an entry of the task's directory, or on the directory if `name` is empty.
    fn stat(&mut self, name: &str) -> Result<Stat, Errno> {
        let path = path_within(self.number, name, self.path);
        rustix::fs::statat(self.directory, path, AtFlags::empty())
    }

    /// Reads a file into `text`, and returns whether it could.
    fn load(&mut self, name: &str) -> Result<bool, Error> {
        let path = path_within(self.number, name, self.path);
        let file = (self.key, name);
        match (self.root).read_task_file(file, self.directory, path, self.text) {
            Err(errno) if is_fatal(errno) => Err(self.error(name, errno.into())),
            Err(errno) if self.is_damaged_copy(name, errno) => Err(self.error(name, errno.into())),
            result => Ok(result.is_ok()),
        }
    }

    /// Whether the error means that a copied procfs is damaged: `stat` or `status` cannot be read,
    /// so the task's owner, times or state would be made up. A task that has no `stat` at all is
    /// not damage: it exited while the copy was made, or only its `status` was copied.
    fn is_damaged_copy(&mut self, name: &str, errno: Errno) -> bool {
        self.root.kind == Kind::Copied
            && matches!(name, "stat" | "status")
            && (errno != Errno::NOENT || self.stat("stat").is_ok())
    }

    /// Reads and parses a file, and appends the wanted fields from it to the row.
    fn parse(
        &mut self,
        file: File,
        parser: impl for<'t> Fn(&mut Task<'t>, &'t [u8]) -> Result<(), ParseError>,
    ) -> Result<(), Error> {
        let (name, holds) = (file.name(), file.fields());
        self.current.set_file(file);
        if !self.load(name)? {
            return Ok(());
        }
        let mut task = Task::default();
        match parser(&mut task, self.text) {
            Ok(()) => {
                packed::pack(&task, self.wanted & known_fields(&task), self.row);
                self.wanted -= holds;
                if holds.contains(Fields::VIRTUAL_SIZE) && task.memory.virtual_kib == 0 {
                    // A task without an address space has no command line, environment or mappings,
                    // so those files need not be opened.
                    let empty = self.wanted & TAKES_MMAP_LOCK;
                    self.append(&Task::default(), empty);
                }
                Ok(())
            }
            // A copied procfs has empty files for a task that exited while the copy was made.
            Err(_) if self.text.is_empty() => Ok(()),
            Err(cause) => Err(self.error(name, io::Error::new(io::ErrorKind::InvalidData, cause))),
        }
    }

    /// Appends `fields` of `task` to the row, and marks them as read.
    fn append(&mut self, task: &Task<'_>, fields: Fields) {
        packed::pack(task, fields, self.row);
        self.wanted -= fields;
    }

    #[cold]
    fn error(&self, name: &str, source: io::Error) -> Error {
        let TaskKey { pid, tid, subject } = self.key;
        match subject {
            Subject::Process => self.root.error(format!("{pid}/{name}"), source),
            Subject::Thread => self.root.error(format!("{pid}/task/{tid}/{name}"), source),
        }
    }
}
