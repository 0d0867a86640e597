//! Builds and installs the `throng` binary. It is rebuilt for every run, so that no figure comes
//! from a stale binary.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use throng_testkit::Namespace;

use super::options::Options;
use super::program::Program;
use super::report::{BASELINE, OURS, STATIC_BINARY};

/// Builds `throng` in release mode, with `libthrong.a` in the same directory, and returns the binary's
/// path.
pub fn build() -> Result<PathBuf> {
    const HINT: &str = "to time a binary that is already built, pass --throng PATH";
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .args([
            "build",
            "--release",
            "--package=throng",
            "--package=throng-capi",
        ])
        .arg("--message-format=json-render-diagnostics")
        // Cargo finds its configuration from the working directory, not from the manifest.
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
        .stderr(Stdio::inherit());
    if let Some(target) = env::var_os("CARGO_TARGET_DIR") {
        cargo.env("CARGO_TARGET_DIR", path::absolute(target)?);
    }
    let output = cargo
        .output()
        .with_context(|| format!("cannot run cargo ({HINT})"))?;
    ensure!(
        output.status.success(),
        "cargo could not build throng ({HINT})"
    );
    executable(&String::from_utf8_lossy(&output.stdout))
        .with_context(|| format!("cargo named no throng binary ({HINT})"))
}

/// Builds the statically linked `throng`, and returns its path.
pub fn build_static() -> Result<PathBuf> {
    const HINT: &str = "to time a binary that is already built, pass --throng-static PATH";
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/build-static");
    let output = Command::new(script).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run scripts/build-static ({HINT})"))?;
    ensure!(
        output.status.success(),
        "scripts/build-static failed ({HINT})"
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// Copies `throng`, and then the `--baseline` binary if there is one, to where any user can run them.
/// A build directory is often under a home directory that only its owner may enter.
pub fn install(namespace: &Namespace, throng: &Path, options: &Options) -> Result<Vec<Program>> {
    let mut programs = vec![install_as(namespace, throng, OURS, "new")?];
    if let Some(baseline) = &options.baseline {
        programs.push(install_as(namespace, baseline, BASELINE, "old")?);
    }
    Ok(programs)
}

/// As [`install`], for the statically linked binary.
pub fn install_static(namespace: &Namespace, throng: &Path) -> Result<Program> {
    install_as(namespace, throng, STATIC_BINARY, "sta")
}

/// Every copy is named `throng`, and every `directory` has three letters, so that the copies look alike
/// in a listing and start with the same stack layout.
fn install_as(
    namespace: &Namespace,
    binary: &Path,
    subject: &'static str,
    directory: &str,
) -> Result<Program> {
    let parent = namespace.scratch().join(directory);
    fs::create_dir_all(&parent)?;
    fs::set_permissions(&parent, Permissions::from_mode(0o755))?;
    let copy = namespace.install(binary, &format!("{directory}/throng"));
    Ok(Program {
        subject,
        path: copy.with_context(|| format!("cannot copy {}", binary.display()))?,
        args: Vec::new(),
    })
}

/// Finds the path of the `throng` binary in cargo's JSON messages.
fn executable(messages: &str) -> Option<PathBuf> {
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "throng")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_binary_is_found_past_a_library_of_the_same_name() {
        let messages = r#"{"target":{"name":"other"},"executable":"/t/other"}
{"target":{"name":"throng"},"executable":null}
{"target":{"name":"throng"},"executable":"/t/release/throng"}
{"reason":"build-finished","success":true}"#;
        assert_eq!(executable(messages), Some("/t/release/throng".into()));
    }
}
