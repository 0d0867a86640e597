//! The `throng` command. Its code is a library, so that it can be fuzzed.

fn main() -> std::process::ExitCode {
    if cfg!(target_feature = "crt-static") {
        throng_cli::static_main()
    } else {
        throng_cli::main()
    }
}

/// `throng run` warns of every static program but one that has this section.
#[cfg(target_feature = "crt-static")]
#[used]
// SAFETY: no other code or tool gives a section of this name a meaning.
#[unsafe(link_section = ".throng.self")]
static MARK: u8 = 0;

// Link GCC's stack unwinder statically, in place of `libgcc_s.so`, so that the binary needs no
// shared library but libc. Rust does that itself for a static executable.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
// SAFETY: the block declares no items. It only carries the `link` attribute.
unsafe extern "C" {}
