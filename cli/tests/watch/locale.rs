//! `top` in a locale whose decimal point is a comma.

use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::mount::mount_bind;
use throng_testkit::{Need, Procps, require};

use crate::compare::Comparison;
use crate::fake_proc::{FakeProc, PLAIN, Process};
use crate::objects;
use crate::sandbox::{Reader, Run, Sandbox};
use crate::toprc::with_fields;

#[test]
fn a_batch_has_the_locales_decimal_point_and_json_does_not() {
    require!(Need::File("/usr/share/i18n/locales/de_DE"));
    // conda-forge's programs cannot be checked once `/proc` is covered.
    let versions = Procps::installed();
    Sandbox::run(Reader::Automatic, |sandbox| {
        let scratch = sandbox.namespace.scratch();
        // A UTF-8 locale takes ten times as long to build.
        let mut localedef = Command::new("localedef");
        localedef
            .args(["-i", "de_DE", "-f", "ISO-8859-15"])
            .arg(scratch.join("de_DE"))
            .listing();
        let fake = FakeProc::new(scratch.join("fake"));
        fake.add(
            1,
            Process {
                name: b"v1.5",
                ticks: 125,
                kib: 2_000_000,
                ..PLAIN
            },
        );
        symlink("1", fake.root.join("self")).unwrap();
        mount_bind(&fake.root, "/proc").unwrap();

        let comparison = Comparison::new(sandbox);
        comparison.set_toprc(with_fields("PID VIRT RES %CPU %MEM TIME+ COMMAND"));
        // `LANGUAGE` keeps procps from translating its words.
        let line = format!(
            "LOCPATH={} LC_ALL=de_DE LANGUAGE=C -d 0,5",
            scratch.display()
        );
        for version in versions {
            let frames = comparison.frames(version, &line);
            let [ours, theirs] = frames
                .each_ref()
                .map(|frame| &frame["top - 00:00:00".len()..]);
            assert!(ours == theirs, "ours:\n{ours}\n{version:?}:\n{theirs}");
            assert!(
                ours.contains(": 0,50, 1,25, 130,00") && ours.contains("8,3   0:01.25 v1.5"),
                "{ours}"
            );
        }

        let in_german = |line| {
            sandbox
                .line(line)
                .env("LOCPATH", scratch)
                .env("LC_ALL", "de_DE")
                .listing()
        };
        assert!(in_german("top -bn1 --fields %CUU").contains(" 0,126 v1.5"));
        let frame = &objects(&in_german("top --json -n1 --fields %CUU"))[0];
        assert_eq!(frame["load"]["5m"], 1.25);
        assert_eq!(frame["tasks"][0]["fields"]["%CUU"], 0.126);
    });
}
