//! Finds one of procps's tools, and copies it and throng to where any user can run them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use throng_testkit::Namespace;

use super::binary;
use super::options::Options;
use super::program::Program;

/// The name of procps's tool as a subject, where it runs with the same arguments as throng.
pub const PROCPS: &str = "procps";

/// A tool of the installed procps, of whatever release.
pub struct Procps {
    tool: &'static str,
    path: PathBuf,
    /// Such as `procps-ng 4.0.2`.
    pub version: String,
}

impl Procps {
    /// Searches the system's directories before `PATH`, where the name may be a symlink to throng.
    pub fn find(tool: &'static str) -> Result<Self> {
        let search = env::var_os("PATH").unwrap_or_default();
        let system = ["/usr/bin", "/bin"].map(PathBuf::from);
        let mut directories = system.into_iter().chain(env::split_paths(&search));
        directories
            .find_map(|directory| Self::at(directory, tool))
            .with_context(|| {
                format!("cannot find procps's {tool} to compare with (install the procps package)")
            })
    }

    /// The tool in `directory`, if it is there and is procps's.
    fn at(directory: PathBuf, tool: &'static str) -> Option<Self> {
        let path = directory
            .join(tool)
            .canonicalize()
            .ok()
            .filter(|real| !real.ends_with("throng"))?;
        let output = Command::new(&path).arg("--version").output().ok()?;
        let text = String::from_utf8(output.stdout).ok()?;
        let version = text[text.find("procps")?..].trim().to_owned();
        Some(Self {
            tool,
            path,
            version,
        })
    }
}

/// Copies of throng and of what it is compared with, which any user can run.
pub struct Subjects {
    tool: &'static str,
    /// The `throng` being measured, and then the `--baseline` binary if there is one.
    builds: Vec<Program>,
    /// Absent under `--baseline`.
    procps: Option<Program>,
}

impl Subjects {
    /// Makes the copies. procps is copied too, so that every subject is loaded from the same file system.
    pub fn install(
        namespace: &Namespace,
        throng: &Path,
        procps: &Procps,
        options: &Options,
    ) -> Result<Self> {
        let copy = namespace.install(&procps.path, procps.tool);
        let copy = Program {
            subject: PROCPS,
            path: copy.with_context(|| format!("cannot copy {}", procps.path.display()))?,
            args: Vec::new(),
        };
        Ok(Self {
            tool: procps.tool,
            builds: binary::install(namespace, throng, options)?,
            procps: options.baseline.is_none().then_some(copy),
        })
    }

    /// `throng ARGS`, for this build and then for the baseline.
    pub fn builds(&self, args: &[&str]) -> Vec<Program> {
        let with_args = |build: &Program| build.with_args(args);
        self.builds.iter().map(with_args).collect()
    }

    /// procps's `TOOL ARGS`, as a peer with the given name. `None` under `--baseline`.
    pub fn peer(&self, subject: &'static str, args: &[&str]) -> Option<Program> {
        Some(Program {
            subject,
            ..self.procps.as_ref()?.with_args(args)
        })
    }

    /// This build's `throng TOOL ARGS`, and then either procps's `TOOL ARGS` or the baseline's
    /// `throng TOOL ARGS`.
    pub fn programs(&self, args: &[&str]) -> Vec<Program> {
        let mut programs = self.builds(&[&[self.tool], args].concat());
        programs.extend(self.peer(PROCPS, args));
        programs
    }
}
