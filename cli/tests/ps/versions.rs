//! Choosing the version of procps to imitate, and reporting it.

use crate::sandbox::{Reader, Run, THRONG, command, host_ps};

#[test]
fn the_version_line_ends_as_that_of_procps() {
    for arguments in [
        "ps -V",
        "ps V",
        "ps --version",
        "top -V",
        "pgrep -V",
        "pkill -V",
    ] {
        for (chosen, number) in [("", "4.0.2"), ("4.0.4", "4.0.4"), ("4.0.6", "4.0.6")] {
            let mut throng = command(THRONG, Reader::Automatic);
            throng
                .args(arguments.split(' '))
                .env("THRONG_PROCPS", chosen);
            let own = env!("CARGO_PKG_VERSION");
            assert_eq!(
                throng.listing(),
                format!("throng {own} compatible with procps-ng {number}\n")
            );
        }
    }
}

#[test]
fn an_unknown_version_is_an_error_that_lists_the_known_ones() {
    for arguments in ["-e", "-V"] {
        let error = host_ps(arguments)
            .env("THRONG_PROCPS", "4.0.5")
            .error_line();
        for part in ["THRONG_PROCPS", "4.0.5", "4.0.2, 4.0.4, 4.0.6"] {
            assert!(error.contains(part), "{error}");
        }
    }
}
