//! Builds this crate once more, optimised, and links it with `c/` into the shared library.
//!
//! Stable Cargo cannot make one package's binary depend on another's shared library, and `cargo install`
//! installs binaries only. So this runs Cargo on a manifest of its own, and the crate exports the bytes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// throng's crates that the library is made of, and where they are in a checkout.
const PARTS: [(&str, &str); 2] = [
    ("throng-sysv", "../sysv"),
    ("throng-ipc", "../../kernel/ipc"),
];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn main() {
    let (source, out) = (
        PathBuf::from(variable("CARGO_MANIFEST_DIR")),
        PathBuf::from(variable("OUT_DIR")),
    );
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=c");
    let library = out.join("libthrong-preload.so");
    link(
        &source,
        &build_archive(&source, &out.join("inner")),
        &library,
    );
}

/// A registry, `cargo vendor` and `cargo package` all unpack crates side by side.
fn find_part(source: &Path, name: &str, in_checkout: &str) -> Option<PathBuf> {
    let places = [
        in_checkout.into(),
        format!("../{name}-{VERSION}"),
        format!("../{name}"),
    ];
    let is_part = |place: &PathBuf| {
        fs::read_to_string(place.join("Cargo.toml"))
            .is_ok_and(|text| text.contains(&format!("name = \"{name}\"")))
    };
    places
        .into_iter()
        .filter_map(|place| source.join(place).canonicalize().ok())
        .find(is_part)
}

fn manifest(source: &Path) -> String {
    let mut text = format!(
        r#"[workspace]

[package]
name = "preloaded"
edition = "2024"

[lib]
path = {root:?}
crate-type = ["staticlib"]

[profile.release]
codegen-units = 1
lto = "fat"
panic = "abort"

[dependencies]
libc = "0.2"
rustix = {{ version = "1", features = ["fs", "mm", "process", "stdio", "thread", "use-libc-auxv"] }}
throng-sysv = "={VERSION}"

[patch.crates-io]
"#,
        root = source.join("src/lib.rs")
    );
    for (name, in_checkout) in PARTS {
        if let Some(part) = find_part(source, name, in_checkout) {
            println!("cargo::rerun-if-changed={}", part.join("src").display());
            text += &format!("{name} = {{ path = {part:?} }}\n");
        }
    }
    text
}

/// The outer build has fetched every dependency, though not always the versions that are locked.
fn build_archive(source: &Path, inner: &Path) -> PathBuf {
    let (target, lock) = (variable("TARGET"), inner.join("Cargo.lock"));
    fs::create_dir_all(inner).expect("make a directory");
    fs::write(inner.join("Cargo.toml"), manifest(source)).expect("write a manifest");
    let known_lock = ["Cargo.lock", "../../Cargo.lock"]
        .into_iter()
        .find_map(|path| fs::read(source.join(path)).ok());

    let mut errors = String::new();
    for (locked, network) in [
        (known_lock, Some("--offline")),
        (None, Some("--offline")),
        (None, None),
    ] {
        let _ = locked.map_or_else(|| fs::remove_file(&lock), |text| fs::write(&lock, text));
        let mut cargo = Command::new(variable("CARGO"));
        cargo
            .args([
                "rustc",
                "--release",
                "--target",
                &target,
                "--target-dir=target",
            ])
            .args(network);
        cargo
            .args(["--", "--cfg=preloaded", "--cap-lints=allow"])
            .current_dir(inner);
        // Lints, coverage and sanitizers are for the outer build.
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_PROFILE_"))
        {
            cargo.env_remove(name);
        }
        cargo
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .env("CARGO_ENCODED_RUSTFLAGS", "")
            .env("CARGO_BUILD_BUILD_DIR", inner.join("target"));
        let output = cargo.output().expect("run Cargo");
        if output.status.success() {
            return inner
                .join("target")
                .join(target)
                .join("release/libpreloaded.a");
        }
        errors = String::from_utf8_lossy(&output.stderr).into();
        if errors.contains("could not compile") {
            break;
        }
    }
    panic!("cannot build the preload library:\n{errors}");
}

fn link(source: &Path, archive: &Path, library: &Path) {
    let mut command = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .pic(true)
        .std("gnu11")
        .get_compiler()
        .to_command();
    command.args([
        "-D_GNU_SOURCE",
        "-U_FILE_OFFSET_BITS",
        "-fvisibility=hidden",
        "-shared",
        "-pthread",
    ]);
    command.args(
        ["calls", "mappings", "process", "signals"].map(|name| source.join(format!("c/{name}.c"))),
    );
    // Every program loads it, so it needs no library but libc, and exports nothing of Rust's.
    command.arg(archive).args([
        "-static-libgcc",
        "-Wl,--exclude-libs,ALL,--gc-sections,--strip-debug,--as-needed,-z,now,-z,defs",
        "-ldl",
    ]);
    let output = command
        .arg("-o")
        .arg(library)
        .output()
        .expect("run the C compiler");
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        println!("cargo::warning={line}");
    }
    assert!(output.status.success(), "{command:?} failed");
}
