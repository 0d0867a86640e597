//! Builds the shared library: compiles this crate again as an optimised static library, and links
//! that with the files in `c/`.
//!
//! Stable Cargo cannot make a binary depend on another package's shared library, and `cargo install`
//! installs only binaries. So this script runs a nested Cargo on a manifest that it generates, and
//! the crate exports the library's bytes.
//!
//! The nested build uses exactly the versions in throng's `Cargo.lock`, or fails.

mod lockfile;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The throng crates that the library depends on, and their paths in a checkout.
const OWN_CRATES: [(&str, &str); 3] = [
    ("throng-sysv", "../sysv"),
    ("throng-ipc", "../../kernel/ipc"),
    ("throng-procfs", "../../kernel/procfs"),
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
    match build_archive(&source, &out.join("inner")) {
        Ok(archive) => link(&source, &archive, &library),
        Err(cause) => {
            eprintln!("cannot build the preload library: {cause}");
            std::process::exit(1);
        }
    }
}

/// Finds the source of one of `OWN_CRATES`: in the checkout, or in a sibling directory of this
/// crate, where a registry, `cargo vendor` and `cargo package` all unpack it.
fn find_crate(source: &Path, name: &str, in_checkout: &str) -> Option<PathBuf> {
    let places = [
        in_checkout.into(),
        format!("../{name}-{VERSION}"),
        format!("../{name}"),
    ];
    let is_crate = |place: &PathBuf| {
        fs::read_to_string(place.join("Cargo.toml"))
            .is_ok_and(|text| text.contains(&format!("name = \"{name}\"")))
    };
    places
        .into_iter()
        .filter_map(|place| source.join(place).canonicalize().ok())
        .find(is_crate)
}

/// The `Cargo.toml` of the nested build, which compiles this crate's `src` as a static library.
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
rustix = {{ version = "1", features = ["event", "fs", "mm", "process", "stdio", "thread", "use-libc-auxv"] }}
throng-sysv = "={VERSION}"
throng-procfs = "={VERSION}"

[patch.crates-io]
"#,
        root = source.join("src/lib.rs")
    );
    for (name, in_checkout) in OWN_CRATES {
        if let Some(path) = find_crate(source, name, in_checkout) {
            println!("cargo::rerun-if-changed={}", path.join("src").display());
            text += &format!("{name} = {{ path = {path:?} }}\n");
        }
    }
    text
}

/// The lockfile that `cargo package` put in this crate, or else the workspace's.
fn find_lockfile(source: &Path) -> Result<(PathBuf, String), String> {
    let read = |path| {
        let path = source.join(path).canonicalize().ok()?;
        fs::read_to_string(&path).ok().map(|text| (path, text))
    };
    ["Cargo.lock", "../../Cargo.lock"].into_iter().find_map(read).ok_or_else(|| {
        format!(
            "there is no Cargo.lock in {} or at the root of its workspace (restore it from the published crate or the repository)",
            source.display()
        )
    })
}

/// Runs Cargo in `nested_dir`, and returns its standard error if it fails.
fn run_cargo(nested_dir: &Path, arguments: &[&str]) -> Result<(), String> {
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(arguments).current_dir(nested_dir);
    // The outer build's profile, lints, coverage and sanitizers must not reach the library.
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("CARGO_PROFILE_") {
            cargo.env_remove(name);
        }
    }
    cargo
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env("CARGO_BUILD_BUILD_DIR", nested_dir.join("target"));
    let output = cargo.output().expect("run Cargo");
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&output.stderr).into()),
    }
}

/// Builds the static library with the versions in `locked`, the text of throng's lockfile.
/// `network` is `--offline` or empty.
///
/// `--locked` would refuse the lockfile as it is, since it lists packages that the generated
/// manifest does not use, and lacks the generated package. So Cargo first trims a copy, and the
/// copy is checked against the original.
fn build_locked(
    nested_dir: &Path,
    target: &str,
    locked: &str,
    network: &[&str],
) -> Result<(), String> {
    let copy = nested_dir.join("Cargo.lock");
    fs::write(&copy, locked).expect("write a lockfile");
    run_cargo(nested_dir, &[network, &["update", "--workspace"]].concat())?;
    let resolved = fs::read_to_string(&copy).expect("read the lockfile back");
    let unlocked = lockfile::unlocked_packages(&resolved, locked);
    if !unlocked.is_empty() {
        return Err(format!(
            "Cargo chose versions that the lockfile does not have: {}\n",
            unlocked.join(", ")
        ));
    }
    let build = [
        "rustc",
        "--locked",
        "--release",
        "--target",
        target,
        "--target-dir=target",
    ];
    let rustc_flags = ["--", "--cfg=preloaded", "--cap-lints=allow"];
    run_cargo(nested_dir, &[network, &build, &rustc_flags].concat())
}

/// Builds the static library in the directory `nested_dir`, and returns its path.
fn build_archive(source: &Path, nested_dir: &Path) -> Result<PathBuf, String> {
    let target = variable("TARGET");
    let (lock_path, locked) = find_lockfile(source)?;
    println!("cargo::rerun-if-changed={}", lock_path.display());
    fs::create_dir_all(nested_dir).expect("make a directory");
    fs::write(nested_dir.join("Cargo.toml"), manifest(source)).expect("write a manifest");

    // The outer build has usually downloaded the locked versions. If it ignored the lockfile, as
    // `cargo install` does without `--locked`, the second attempt downloads them.
    let is_compile_error = |errors: &str| errors.contains("could not compile");
    let built = match build_locked(nested_dir, &target, &locked, &["--offline"]) {
        Err(errors) if !is_compile_error(&errors) => {
            build_locked(nested_dir, &target, &locked, &[])
        }
        built => built,
    };
    match built {
        Ok(()) => Ok(nested_dir
            .join("target")
            .join(target)
            .join("release/libpreloaded.a")),
        Err(errors) if is_compile_error(&errors) => Err(errors),
        Err(errors) => Err(format!(
            "it is built only with the versions in {}, and Cargo could not use them \
             (build throng with --locked, or let Cargo download or vendor those versions)\n{errors}",
            lock_path.display()
        )),
    }
}

/// Compiles the C files, and links them with the static library `archive` into the shared library
/// `library`.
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
    let mut files: Vec<_> = fs::read_dir(source.join("c"))
        .expect("list the C files")
        .map(|entry| entry.expect("list the C files").path())
        .filter(|path| path.extension() == Some("c".as_ref()))
        .collect();
    files.sort();
    command.args(files);
    // Arbitrary programs load the shared library, so it must need no library but libc, and export
    // no Rust symbol.
    command.arg(archive).args([
        "-static-libgcc",
        "-Wl,--exclude-libs,ALL,--gc-sections,--strip-debug,--as-needed,-z,now,-z,defs",
        // `c/bind.c` must run before other libraries' constructors, and reads the GNU hash table. A
        // wrapper that calls another must get this library's, and not an earlier preloaded one's.
        "-Wl,-z,initfirst,--hash-style=gnu,-Bsymbolic-functions",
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
