//! A snapshot file that has been read.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use throng_scan::namespaces::NamespaceTree;
use throng_scan::stored::Stored;
use throng_scan::{CgroupFs, Cgroups, DataSource, Fields, Scan, Scope, Snapshot};

use crate::{MAX_FILE_BYTES, Metadata, input, read};

/// The contents of a snapshot file, checked and held in memory.
#[derive(Debug)]
pub struct SnapshotFile {
    name: String,
    metadata: Metadata,
    tasks: Arc<Stored>,
}

/// Why a snapshot file cannot be read. Its text is one line, which names the file and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    name: String,
    kind: io::ErrorKind,
    line: Option<u32>,
    cause: String,
}

impl SnapshotFile {
    /// Reads a whole file, which may be compressed with gzip.
    ///
    /// # Errors
    /// The file cannot be read, is not a snapshot, is damaged or truncated, has a newer version
    /// than this crate knows, or is larger than [`MAX_FILE_BYTES`]. Or it is compressed, and would
    /// take more memory than 64 MiB plus 200 times its size.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let name = format!("{:?}", path.as_ref());
        let file = File::open(path).map_err(|error| Error::unreadable(&name, error))?;
        if file
            .metadata()
            .is_ok_and(|found| found.len() > MAX_FILE_BYTES)
        {
            return Err(Error::unreadable(
                &name,
                io::Error::new(io::ErrorKind::FileTooLarge, input::too_large()),
            ));
        }
        Self::read(name, file)
    }

    /// Reads a snapshot from a stream. `name` identifies the stream in error messages.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn read(name: impl Into<String>, stream: impl Read) -> Result<Self, Error> {
        let name = name.into();
        let input = input::Input::new(stream).map_err(|error| Error::unreadable(&name, error))?;
        match read::parse(input) {
            Ok((metadata, tasks)) => Ok(Self {
                name,
                metadata,
                tasks: Arc::new(tasks),
            }),
            Err((line, cause)) => Err(Error {
                name,
                kind: io::ErrorKind::InvalidData,
                line: Some(line.max(1)),
                cause,
            }),
        }
    }

    /// Makes one of tasks that came from elsewhere, such as a recording.
    #[doc(hidden)]
    pub fn from_parts(name: String, metadata: Metadata, tasks: Stored) -> Self {
        Self {
            name,
            metadata,
            tasks: Arc::new(tasks),
        }
    }

    /// The file's name in error messages: its path in quotes, or the name that [`read`](Self::read)
    /// was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Everything that the file holds besides its tasks.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// All the file's tasks, as [`Scope::ProcessesAndThreads`] lists them: each process, followed
    /// by its threads if it has several. [`DataSource::scan`] gives other scopes, or chosen
    /// processes.
    pub fn snapshot(&self) -> Snapshot {
        let scan = self.scan(Fields::all()).scope(Scope::ProcessesAndThreads);
        scan.run()
            .expect("a scan of stored records only copies them")
    }
}

impl throng_scan::Sealed for SnapshotFile {}

impl DataSource for SnapshotFile {
    /// The records have the fields that were saved, regardless of `fields`.
    fn scan(&self, fields: Fields) -> Scan {
        Scan::new(fields).stored(self.tasks.clone())
    }

    fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.metadata.files.get(path).cloned()
    }

    fn page_bytes(&self) -> u32 {
        self.metadata.page_bytes
    }

    fn cgroups(&self) -> Cgroups {
        self.metadata.cgroups.clone()
    }

    fn cgroup_fs(&self) -> CgroupFs {
        self.metadata.cgroup_fs.clone()
    }

    fn namespaces(&self, _: &Snapshot) -> NamespaceTree {
        self.metadata.namespaces.clone()
    }
}

impl Error {
    fn unreadable(name: &str, cause: io::Error) -> Self {
        Self {
            name: name.into(),
            kind: cause.kind(),
            line: None,
            cause: cause.to_string(),
        }
    }

    /// What kind of error it is: `InvalidData` if there is a [`line`](Self::line), and otherwise the
    /// reason why the file could not be read, such as `NotFound`.
    pub fn kind(&self) -> io::ErrorKind {
        self.kind
    }

    /// The number of the line that is wrong, counted from 1. It is `None` if the file could not be
    /// read at all.
    pub fn line(&self) -> Option<u32> {
        self.line
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name, line, cause, ..
        } = self;
        match line {
            Some(line) => write!(f, "{name}, line {line}: {cause}"),
            None => write!(f, "cannot read {name}: {cause}"),
        }
    }
}

impl std::error::Error for Error {}
