//! The `throng` command. Its code is a library, so that it can be fuzzed.

fn main() -> std::process::ExitCode {
    throng_cli::main()
}

// With the unwinder inside it, the binary needs no library but libc.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
// SAFETY: it declares nothing.
unsafe extern "C" {}
