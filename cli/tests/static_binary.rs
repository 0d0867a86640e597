//! The statically linked `throng`, in a root that holds only itself, `/proc` and `/sys`.
//!
//! `THRONG_STATIC` is the binary's path: `export THRONG_STATIC=$(scripts/build-static dev)`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::mount_bind_recursive;
use serde_json::Value;
use throng_testkit::{
    Crowd, CrowdLock, Launch, Namespace, Need, Shape, VirtualTerminal, require, skip,
};

/// The owner of the crowd.
const UID: u32 = 4321;
const CROWD: Shape = Shape {
    processes: 3,
    threads: 2,
};

/// A directory to use as the root, beside a small crowd.
struct EmptyRoot {
    path: PathBuf,
    crowd_pid: u32,
}

impl EmptyRoot {
    fn run(test: impl FnOnce(&EmptyRoot) + Send) {
        require!(Need::Root);
        let Some(binary) = std::env::var_os("THRONG_STATIC") else {
            return skip("needs THRONG_STATIC, the path that scripts/build-static prints");
        };
        Namespace::run(|namespace| {
            let path = namespace.scratch().join("root");
            for name in ["proc", "sys"] {
                fs::create_dir_all(path.join(name)).unwrap();
                mount_bind_recursive(Path::new("/").join(name), path.join(name)).unwrap();
            }
            namespace.install(binary, "root/throng").unwrap();
            let mut lock = CrowdLock::acquire().unwrap();
            let crowd = Crowd::start(namespace, &mut lock, CROWD, Some(UID)).unwrap();
            test(&EmptyRoot {
                path,
                crowd_pid: crowd.pid(),
            });
        });
    }

    /// `throng` in this root, with `line` split at spaces.
    fn throng(&self, line: &str) -> Command {
        let mut command = Command::new("/throng");
        command.args(line.split(' ')).env_clear();
        command.time_limit(120).change_root(&self.path);
        command
    }
}

/// The output of a run that must succeed and print nothing on standard error.
#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{command:?}: {output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

fn runs_ps_top_and_snapshot(root: &EmptyRoot, reader: &str) {
    let throng = |line| {
        let mut command = root.throng(line);
        command.env("THRONG_READER", reader);
        command
    };
    let crowd_rows = |line| {
        let listing = output_of(&mut throng(line));
        let is_crowd = |row: &&str| row.contains("crowd") && row.contains(&UID.to_string());
        listing.lines().filter(is_crowd).count() as u32
    };
    let version = output_of(&mut throng("--version"));
    assert!(version.contains(&format!("reader: {reader} ")), "{version}");

    assert_eq!(crowd_rows("ps auxww"), CROWD.processes);
    assert_eq!(crowd_rows("ps -eLf"), CROWD.tasks());
    assert_eq!(crowd_rows("top -b -n1"), CROWD.processes);
    assert_eq!(crowd_rows("top -H -b -n2 -d0"), 2 * CROWD.tasks());
    assert_eq!(output_of(&mut throng("pgrep -c crowd")), "3\n");

    let mut screen = VirtualTerminal::open(throng("top"), 120, 30).unwrap();
    screen.until_it_shows("crowd");
    screen.press("q");
    assert!(screen.end().success());

    output_of(&mut throng("snapshot -o /taken.jsonl"));
    assert_eq!(crowd_rows("ps -eLf --from /taken.jsonl"), CROWD.tasks());
    let piped = output_of(&mut throng("snapshot -o -"));
    let lines = piped
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let saved = lines.filter(|line| line["type"] == "task" && line["comm"] == "crowd");
    assert_eq!(saved.count() as u32, CROWD.tasks());

    let entries = fs::read_dir(&root.path).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["proc", "sys", "taken.jsonl", "throng"]);
}

#[test]
fn ps_top_and_snapshot_run_in_an_empty_root_through_proc() {
    EmptyRoot::run(|root| runs_ps_top_and_snapshot(root, "proc"));
}

#[test]
fn ps_top_and_snapshot_run_in_an_empty_root_through_bpf() {
    require!(Need::Bpf);
    EmptyRoot::run(|root| runs_ps_top_and_snapshot(root, "bpf"));
}

#[test]
fn names_come_from_the_files_whatever_nsswitch_says() {
    EmptyRoot::run(|root| {
        fs::create_dir(root.path.join("etc")).unwrap();
        for (name, text) in [
            ("nsswitch.conf", "passwd: ldap\ngroup: ldap\n"),
            ("passwd", "# ours\r\nalice:x:4321:4321::/:/bin/sh\r\n"),
            ("group", "staff:x:4321:"),
        ] {
            fs::write(root.path.join("etc").join(name), text).unwrap();
        }
        for selection in ["-u alice", "-G staff"] {
            let listing = output_of(&mut root.throng(&format!("ps {selection} -o user=,group=")));
            let words: Vec<_> = listing.split_whitespace().collect();
            assert_eq!(words, ["alice", "staff"].repeat(3));
        }
    });
}

#[test]
fn the_version_and_an_unknown_name_say_that_nss_is_lacking() {
    EmptyRoot::run(|root| {
        assert!(output_of(&mut root.throng("--version")).contains("lacks NSS"));
        for (line, file) in [
            ("ps -u bob", "/etc/passwd"),
            ("ps -G bob", "/etc/group"),
            ("pgrep -u bob", "/etc/passwd"),
            ("top -b -n1 -u bob", "/etc/passwd"),
        ] {
            let output = root.throng(line).output().unwrap();
            let error = String::from_utf8(output.stderr).unwrap();
            let has_all = ["bob", "lacks NSS", file]
                .iter()
                .all(|text| error.contains(text));
            assert!(!output.status.success() && has_all, "{line}: {error}");
        }
    });
}

#[test]
fn the_dynamic_binary_does_not_say_that_nss_is_lacking() {
    let mut throng = Command::new(env!("CARGO_BIN_EXE_throng"));
    let version = output_of(throng.arg("--version").env("THRONG_READER", "proc"));
    assert_eq!(version.contains("NSS"), cfg!(target_feature = "crt-static"));
}

#[test]
fn a_missing_locale_is_c_and_a_missing_time_zone_is_utc() {
    EmptyRoot::run(|root| {
        let line = format!("ps -o lstart= -p {}", root.crowd_pid);
        let started = |zone, locale| {
            let text = output_of(root.throng(&line).env("TZ", zone).env("LC_ALL", locale));
            // The date and the hour.
            text.split_once(':').unwrap().0.to_owned()
        };
        assert_eq!(started("Asia/Tokyo", "de_DE.UTF-8"), started("UTC0", "C"));
        assert_ne!(started("JST-9", "C"), started("UTC0", "C"));
    });
}

#[cfg(feature = "run")]
#[test]
fn throng_run_preloads_its_library_into_a_dynamic_program() {
    require!(Need::File("/usr/bin/ipcmk"));
    EmptyRoot::run(|root| {
        // Under --strict a program that reaches the kernel's System V calls is stopped.
        let mut command = Command::new(root.path.join("throng"));
        command.args(["run", "--strict", "--", "/bin/sh", "-ec"]);
        command
            .arg("/usr/bin/ipcmk --queue; \"$0\" ipcs --json")
            .arg(root.path.join("throng"));
        let listing = output_of(command.env("THRONG_TMPDIR", &root.path));
        assert!(listing.contains(r#""kind":"queue""#), "{listing}");
    });
}
