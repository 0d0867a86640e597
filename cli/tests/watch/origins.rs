//! Naming more than one origin.

use crate::sandbox::{Reader, Run, THRONG, command, text};

#[test]
fn two_origins_are_an_error() {
    for line in [
        "top -bn1",
        "pgrep x",
        "pkill -0 --dry-run x",
        "pidwait x",
        "limits",
        "stuck",
        "snapshot",
        "replay",
    ] {
        for origins in [
            "--from a --from b",
            "--proc /proc --proc=/proc",
            "--from a --proc /proc",
        ] {
            let mut throng = command(THRONG, Reader::Automatic);
            let output = throng
                .args(line.split(' ').chain(origins.split(' ')))
                .output()
                .unwrap();
            let message = text(&output.stderr);
            // `pkill`, `pidwait` and `replay` take neither option.
            let causes = [
                "cannot be used multiple times",
                "cannot be used with",
                "unexpected argument",
            ];
            assert!(
                !output.status.success()
                    && output.stdout.is_empty()
                    && causes.iter().any(|cause| message.contains(cause)),
                "{line} {origins}: {message}"
            );
        }
    }
}

#[test]
fn other_options_may_be_repeated() {
    let own = std::process::id().to_string();
    let mut pgrep = command(THRONG, Reader::Automatic);
    let found = pgrep
        .args(["pgrep", "-cc", "-p", "999999999", "-p", &own])
        .listing();
    assert_eq!(found, "1\n");
    let mut top = command(THRONG, Reader::Automatic);
    let frame = top
        .args(["top", "-bb", "-n9", "-n1", "-p1", "-p", &own])
        .listing();
    assert_eq!(frame.lines().count(), 7 + 2, "{frame}");
}
