//! throng and one of procps's tools, and where they run from.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use throng_testkit::Namespace;

use super::program::Program;

/// A tool of the installed procps, of whatever release.
pub struct Procps {
    tool: &'static str,
    path: PathBuf,
    /// Such as `procps-ng 4.0.2`.
    pub version: String,
}

impl Procps {
    /// Looks in the system's directories before `PATH`, where the name may well be a link to throng.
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

/// Copies of both programs that any user can run.
///
/// A build directory is often under a home that only its owner may enter. procps is copied too, so
/// that both are loaded from the same file system.
pub struct Subjects {
    tool: &'static str,
    throng: PathBuf,
    procps: PathBuf,
}

impl Subjects {
    pub fn install(namespace: &Namespace, throng: &Path, procps: &Procps) -> Result<Self> {
        let install = |from: &Path, name| {
            let copy = namespace.install(from, name);
            copy.with_context(|| format!("cannot copy {}", from.display()))
        };
        Ok(Self {
            tool: procps.tool,
            throng: install(throng, "throng")?,
            procps: install(&procps.path, procps.tool)?,
        })
    }

    /// `TOOL ARGS` as throng and as procps, in that order.
    pub fn programs(&self, args: Vec<String>) -> [Program; 2] {
        let ours = Program {
            path: self.throng.clone(),
            args: [&[self.tool.to_owned()], args.as_slice()].concat(),
        };
        let path = self.procps.clone();
        [ours, Program { path, args }]
    }
}
