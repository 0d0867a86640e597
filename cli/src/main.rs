//! The `throng` command. Its code is a library, so that it can be fuzzed.

fn main() -> std::process::ExitCode {
    throng_cli::main()
}
