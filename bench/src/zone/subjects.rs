//! The allocators that are measured, and the environment that each one's process needs.

use std::process::Command;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Case;
use super::worker::Job;
use crate::harness::report::{HEAP, LIFO_BUCKETS, OURS, SPLIT_BUCKETS};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    /// A zone or the heap, as [`Case::is_for_heap`] says.
    Ours,
    Glibc,
    Mimalloc,
    Jemalloc,
    /// gperftools' tcmalloc.
    Gperftools,
    /// Google's TCMalloc, which is a different allocator from gperftools'.
    Google,
    /// Our heap, called through function pointers. Like a malloc, it learns the size at run time.
    Heap,
    SplitBuckets,
    LifoBuckets,
}

impl Subject {
    /// The peers that every run needs. Google's TCMalloc is a peer too, if it is built in.
    pub const MALLOCS: [Self; 4] = [
        Self::Glibc,
        Self::Mimalloc,
        Self::Jemalloc,
        Self::Gperftools,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => OURS,
            Self::Glibc => "glibc",
            Self::Mimalloc => "mimalloc",
            Self::Jemalloc => "jemalloc",
            Self::Gperftools => "tcmalloc",
            Self::Google => "google-tcmalloc",
            Self::Heap => HEAP,
            Self::SplitBuckets => SPLIT_BUCKETS,
            Self::LifoBuckets => LIFO_BUCKETS,
        }
    }

    /// The library that must supply `malloc`, and its Debian package.
    pub fn library(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Glibc => Some(("libc.so.6", "libc6")),
            Self::Mimalloc => Some(("libmimalloc.so.2", "libmimalloc2.0")),
            Self::Jemalloc => Some(("libjemalloc.so.2", "libjemalloc2")),
            Self::Gperftools => Some(("libtcmalloc_minimal.so.4", "libtcmalloc-minimal4")),
            _ => None,
        }
    }

    /// Sets the environment variables that make `command` use this allocator.
    pub fn prepare(self, command: &mut Command) {
        if let Some((library, _)) = self.library() {
            command.env("LD_PRELOAD", library);
        }
        // Google's TCMalloc has per-CPU caches only if it, and not glibc, registers the thread's rseq area.
        if self == Self::Google {
            command.env("GLIBC_TUNABLES", "glibc.pthread.rseq=0");
        }
    }

    /// The subjects that this build can run, with ours first. A missing malloc is an error, because a
    /// ratio without it could be too high.
    pub fn available(left_out: &mut Vec<String>) -> Result<Vec<Self>> {
        for subject in Self::MALLOCS {
            let package = subject.library().map_or("", |(_, package)| package);
            let trial = Job {
                case: Case::Batch,
                size: 1,
                subject,
            }
            .sample();
            trial.with_context(|| {
                format!("cannot run {} (Debian has it in {package})", subject.name())
            })?;
        }
        let google = cfg!(feature = "google-tcmalloc").then_some(Self::Google);
        if google.is_none() {
            left_out.push(
                "Google's TCMalloc (build with --features google-tcmalloc to have it)".into(),
            );
        }
        let others = google
            .into_iter()
            .chain([Self::Heap, Self::SplitBuckets, Self::LifoBuckets]);
        Ok([Self::Ours]
            .into_iter()
            .chain(Self::MALLOCS)
            .chain(others)
            .collect())
    }
}
