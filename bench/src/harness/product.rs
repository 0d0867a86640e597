//! Building the `throng` binary and the C library, so that no figure comes from a stale one.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Builds the release binary, with the C library beside it, and returns where cargo put it.
pub fn build() -> Result<PathBuf> {
    const WAY_OUT: &str = "to time a binary that is already built, pass --throng PATH";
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
        .with_context(|| format!("cannot run cargo ({WAY_OUT})"))?;
    ensure!(
        output.status.success(),
        "cargo could not build throng ({WAY_OUT})"
    );
    executable(&String::from_utf8_lossy(&output.stdout))
        .with_context(|| format!("cargo named no throng binary ({WAY_OUT})"))
}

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
