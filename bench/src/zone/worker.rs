//! Takes each sample in a new process: this program, run again with a job in its environment.

use std::env;
use std::ffi::CStr;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::allocators::{Allocator, IndirectHeap, Malloc, OurHeap, OurZone};
use super::buckets::{Lifo, Split};
use super::subjects::Subject;
use super::{Case, workloads};

/// Set in a worker process, to its [`Job`] as JSON.
const VARIABLE: &str = "THRONG_BENCH_ZONE_JOB";

/// What one sample measures.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub case: Case,
    pub size: usize,
    pub subject: Subject,
}

/// Does the job and prints its result, if this process was started for one.
pub fn run_as_worker() -> Option<Result<()>> {
    let job = serde_json::from_str::<Job>(&env::var(VARIABLE).ok()?);
    Some(
        job.context("cannot read the job")
            .and_then(|job| job.work())
            .map(|result| println!("{result}")),
    )
}

/// Runs a program with the subject's allocator, and returns the number that it prints.
pub fn run_and_parse(subject: Subject, command: &mut Command) -> Result<f64> {
    subject.prepare(command);
    let output = command.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed ({}): {}",
        output.status,
        errors.trim_end()
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().parse()?)
}

impl Job {
    /// Starts a worker process for the job, and returns its result.
    pub fn sample(&self) -> Result<f64> {
        let mut command = Command::new(env::current_exe()?);
        command
            .env_clear()
            .env(VARIABLE, serde_json::to_string(self)?);
        run_and_parse(self.subject, &mut command)
    }

    /// Does the job in this process, which is the worker.
    fn work(&self) -> Result<f64> {
        if let Some((library, _)) = self.subject.library() {
            let source = source_of_malloc()?;
            ensure!(
                source.ends_with(library),
                "malloc comes from {source}, not {library}"
            );
        }
        match self.subject {
            Subject::Ours if self.case.is_for_heap() => self.work_with::<OurHeap>(),
            Subject::Ours => self.work_with::<OurZone>(),
            Subject::Heap => self.work_with::<IndirectHeap>(),
            Subject::SplitBuckets => self.work_with::<Split>(),
            Subject::LifoBuckets => self.work_with::<Lifo>(),
            #[cfg(feature = "google-tcmalloc")]
            Subject::Google => {
                use super::allocators::google::Google;
                let result = self.work_with::<Google>();
                ensure!(
                    Google::is_per_cpu(),
                    "Google's TCMalloc has no per-CPU caches here"
                );
                result
            }
            subject if subject.library().is_some() => self.work_with::<Malloc>(),
            subject => bail!("{} is not built in", subject.name()),
        }
    }

    fn work_with<A: Allocator>(&self) -> Result<f64> {
        Ok(match self.case {
            Case::Batch | Case::FromC => workloads::batch::<A, 8>(self.size, 1),
            Case::Filled => workloads::batch::<A, 512>(self.size, 1),
            Case::TwoThreads => workloads::batch::<A, 8>(self.size, 2),
            Case::ProducerConsumer => workloads::producer_consumer::<A>(self.size),
            Case::Mixed => workloads::mixed::<A>(self.size),
            Case::Crowd => workloads::crowd::<A>(self.size),
            Case::Burst => workloads::burst::<A>(self.size),
        })
    }
}

/// The path of the shared library that supplies this process's `malloc`.
fn source_of_malloc() -> Result<String> {
    // SAFETY: zeros are a valid `Dl_info`. On success its name is a string that the loader keeps.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        ensure!(
            libc::dladdr(libc::malloc as *const _, &mut found) != 0,
            "malloc is in no library"
        );
        Ok(CStr::from_ptr(found.dli_fname)
            .to_string_lossy()
            .into_owned())
    }
}
