//! The two programs that are compared, and where they run from.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use throng_testkit::Namespace;

use crate::harness::program::Program;

/// The installed procps, of whatever release.
pub struct Procps {
    path: PathBuf,
    /// Such as `procps-ng 4.0.2`.
    pub version: String,
}

impl Procps {
    /// Looks in the system's directories before `PATH`, where `ps` may well be a link to throng.
    pub fn find() -> Result<Self> {
        let search = env::var_os("PATH").unwrap_or_default();
        let system = ["/usr/bin", "/bin"].map(PathBuf::from);
        let mut directories = system.into_iter().chain(env::split_paths(&search));
        directories
            .find_map(|directory| Self::at(&directory.join("ps")))
            .context("cannot find procps's ps to compare with (install the procps package)")
    }

    fn at(path: &Path) -> Option<Self> {
        let path = path
            .canonicalize()
            .ok()
            .filter(|real| !real.ends_with("throng"))?;
        let output = Command::new(&path).arg("--version").output().ok()?;
        let text = String::from_utf8(output.stdout).ok()?;
        let version = text[text.find("procps")?..].trim().to_owned();
        Some(Self { path, version })
    }
}

/// Copies of both programs that any user can run.
///
/// A build directory is often under a home that only its owner may enter. procps is copied too, so
/// that both are loaded from the same file system.
pub struct Subjects {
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
            throng: install(throng, "throng")?,
            procps: install(&procps.path, "ps")?,
        })
    }

    /// `ps ARGS` as throng and as procps, in that order.
    pub fn programs(&self, args: Vec<String>) -> [Program; 2] {
        let ours = Program {
            path: self.throng.clone(),
            args: [&["ps".to_owned()], args.as_slice()].concat(),
        };
        let path = self.procps.clone();
        [ours, Program { path, args }]
    }
}
