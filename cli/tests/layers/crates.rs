//! Which of throng's crates may depend on which.

use std::process::Command;

use serde_json::Value;

/// Each published crate, and the crates directly beneath it. A crate may depend on those, and on
/// every crate beneath them.
const LAYERS: [(&str, &[&str]); 15] = [
    ("throng-id", &[]),
    ("throng-ipc", &[]),
    ("throng-procfs", &[]),
    ("throng-zone", &[]),
    ("throng-task", &["throng-id"]),
    (
        "throng-kernel",
        &["throng-task", "throng-ipc", "throng-procfs", "throng-zone"],
    ),
    ("throng-scan", &["throng-procfs"]),
    ("throng-analysis", &["throng-archive"]),
    ("throng-archive", &["throng-scan"]),
    ("throng-mount", &["throng-procfs"]),
    ("throng-heap", &["throng-zone"]),
    ("throng-sysv", &["throng-ipc"]),
    ("throng-preload", &["throng-sysv", "throng-procfs"]),
    ("throng-capi", &["throng-id", "throng-heap"]),
    (
        "throng",
        &["throng-analysis", "throng-mount", "throng-preload"],
    ),
];

fn is_beneath(lower: &str, upper: &str) -> bool {
    let (_, directly_beneath) = LAYERS
        .iter()
        .find(|layer| layer.0 == upper)
        .unwrap_or_else(|| panic!("add {upper} to LAYERS"));
    directly_beneath
        .iter()
        .any(|&next| next == lower || is_beneath(lower, next))
}

#[test]
fn no_crate_depends_on_one_above_or_beside_it() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();

    // Benchmarks, tests and examples are above everything, and are not published.
    let published: Vec<_> = packages
        .iter()
        .filter(|package| package["publish"].is_null())
        .collect();
    assert_eq!(
        published.len(),
        LAYERS.len(),
        "LAYERS lists every published crate"
    );
    for package in published {
        let name = package["name"].as_str().unwrap();
        for dependency in package["dependencies"].as_array().unwrap() {
            let other = dependency["name"].as_str().unwrap();
            if dependency["kind"] != "dev" && other.starts_with("throng") {
                assert!(is_beneath(other, name), "{name} must not depend on {other}");
            }
        }
    }
}

#[test]
fn beneath_is_neither_above_nor_beside() {
    assert!(is_beneath("throng-procfs", "throng-analysis"));
    assert!(!is_beneath("throng-analysis", "throng-scan"));
    assert!(!is_beneath("throng-mount", "throng-analysis"));
}
