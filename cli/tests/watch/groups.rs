//! `top --by name` and `--by cgroup`, on hosts made of plain files.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fake_proc::{FakeProc, PLAIN, Process, write};
use crate::frames::Frames;
use crate::sandbox::{Run, rows};
use crate::screen::open;
use crate::{find_by, objects};

pub fn host() -> (TempDir, FakeProc) {
    let directory = tempfile::tempdir().unwrap();
    let fake = FakeProc::new(directory.path().join("proc"));
    (directory, fake)
}

fn groups(fake: &FakeProc, by: &str) -> Value {
    objects(&fake.throng(&format!("top --json -n1 --by {by}")).listing())[0]["groups"].take()
}

#[test]
fn a_leak_on_top_of_a_fixed_pool_of_the_same_name_is_marked() {
    let (_directory, fake) = host();
    (1..=200).for_each(|pid| fake.add(pid, PLAIN));
    assert_eq!(groups(&fake, "name")[0]["growing"], false);
    // The host has been up for 1,000 seconds. One has leaked every 3 seconds for the last 90.
    for leaked in 1..=30 {
        fake.add(200 + leaked, PLAIN);
        let path = fake.root.join(format!("{}/stat", 200 + leaked));
        let started = format!(" {} ", 90_900 + 300 * leaked);
        write(
            &path,
            fs::read_to_string(&path)
                .unwrap()
                .replace(" 512 ", &started),
        );
    }
    let group = &groups(&fake, "name")[0];
    assert!(group["growing"] == true && group["count"] == 230, "{group}");
    assert!(
        (18.0..22.0).contains(&group["new_per_minute"].as_f64().unwrap()),
        "{group}"
    );
}

#[test]
fn zombies_are_apart_and_interpreters_are_grouped_by_their_script() {
    let (_directory, fake) = host();
    let processes = [
        ('S', "python3 /opt/a/main.py --port 1"),
        ('S', "python3 -u /opt/a/main.py --port 2"),
        ('S', "python3 /opt/b/main.py"),
        ('S', "python3 -c pass"),
        ('Z', "python3"),
        ('Z', "python3"),
        ('Z', "python3"),
        ('S', "sleep 1"),
        ('S', "sleep 2"),
        ('Z', "sleep"),
    ];
    for (pid, (state, line)) in (1..).zip(processes) {
        let name = line.split(' ').next().unwrap().as_bytes();
        fake.add(
            pid,
            Process {
                name,
                state,
                ..PLAIN
            },
        );
        let cmdline = if state == 'Z' {
            String::new()
        } else {
            line.replace(' ', "\0") + "\0"
        };
        fake.set(&format!("{pid}/cmdline"), cmdline);
    }
    let all = groups(&fake, "name");
    for (name, count) in [
        ("python3 /opt/a/main.py", 2),
        ("python3 /opt/b/main.py", 1),
        ("python3", 1),
        ("python3 <defunct>", 3),
        ("sleep", 2),
        ("sleep <defunct>", 1),
    ] {
        assert_eq!(find_by(&all, "name", name)["count"], count, "{all}");
    }
    for (search, members) in [("n3 <def", &[5, 6, 7][..]), ("/a/", &[1, 2])] {
        let mut terminal = open(fake.throng("top --by name"));
        terminal.press(&format!("/{search}\r\r"));
        terminal.until(|text| text.contains("COMMAND") && crate::screen::pids(text) == members);
    }
}

#[test]
fn a_group_by_wait_is_named_after_most_of_its_processes() {
    let (_directory, fake) = host();
    for (pid, name) in (1..).zip(["sleep", "sqlite3", "sqlite3", "sqlite3", "sh"]) {
        let name = name.as_bytes();
        fake.add(pid, Process { name, ..PLAIN });
    }
    let group = &groups(&fake, "wait")[0];
    assert!(
        group["count"] == 5 && group["largest"]["process"] == "sqlite3",
        "{group}"
    );
}

#[test]
fn long_cgroup_paths_keep_their_ends() {
    let (_directory, fake) = host();
    for (pid, end) in [(1, "first.scope"), (2, "second.scope")] {
        let path = format!("/kubepods.slice/{}/{end}", "日本x".repeat(30));
        fake.add(
            pid,
            Process {
                cgroup: path.as_bytes(),
                ..PLAIN
            },
        );
    }
    let has_both = |text: &str| {
        let is_cut = |end| {
            let line = text.lines().find(|line| line.contains(end));
            line.is_some_and(|line| line.contains("/k") && line.contains('…'))
        };
        is_cut("rst.scope") && is_cut("ond.scope")
    };
    for options in ["--by cgroup", "--fields cgroup"] {
        for width in ["-w80", "-w120", "-n1"] {
            let frame = fake
                .throng(&format!("top -bn1 {options} {width}"))
                .listing();
            assert!(has_both(&frame), "{frame}");
        }
        open(fake.throng(&format!("top {options}"))).until(has_both);
    }
}

#[test]
fn a_cgroup_shows_the_quota_that_throttles_it_its_memory_and_its_pressure() {
    let (directory, fake) = host();
    fake.add(1, PLAIN);
    fake.add(
        2,
        Process {
            cgroup: b"/pod/app",
            ..PLAIN
        },
    );
    let cgroups = directory.path().join("sys/fs/cgroup");
    let stall = |percent| format!("some avg10={percent} avg60=0.00 avg300=0.00 total=1\n");
    for (name, text) in [
        ("cgroup.controllers", "cpu memory pids\n"),
        ("pod/cpu.max", "150000 100000\n"),
        ("pod/app/cpu.max", "50000 100000\n"),
        ("pod/app/cpu.stat", "nr_periods 900\nnr_throttled 900\n"),
        ("pod/app/memory.max", "104857600\n"),
        ("pod/app/memory.current", "104857600\n"),
        (
            "pod/app/memory.stat",
            "active_file 10485760\ninactive_file 10485760\n",
        ),
        ("pod/app/cpu.pressure", &stall("12.50")),
        ("pod/app/io.pressure", &stall("3.00")),
    ] {
        write(&cgroups.join(name), text);
    }
    let mut frames = Frames::start(fake.throng("top --json --by cgroup -d0.02"));
    let figures = |frame: &Value| {
        let group = find_by(&frame["groups"], "name", "/pod/app");
        let keys = [
            "quota",
            "throttled",
            "quota_cgroup",
            "memory",
            "memory_limit",
            "pressure",
        ];
        json!(keys.map(|key| &group[key]))
    };
    let pressure = json!({"cpu": 12.5, "memory": null, "io": 3.0});
    // What was throttled before `top` started does not count.
    let first = frames.next();
    assert_eq!(
        figures(&first),
        json!([50.0, 0.0, "/pod/app", 81920, 102400, pressure])
    );
    assert_eq!(find_by(&first["groups"], "name", "/")["quota"], Value::Null);

    let mut tens = 0;
    let throttled = frames.when(|frame| {
        tens += 1;
        let stat = format!("nr_periods {}\nnr_throttled {}\n", 10 * tens, 4 * tens);
        write(&cgroups.join("next"), stat);
        fs::rename(cgroups.join("next"), cgroups.join("pod/cpu.stat")).unwrap();
        figures(frame)[1] != 0.0
    });
    assert_eq!(
        figures(&throttled),
        json!([150.0, 40.0, "/pod", 81920, 102400, pressure])
    );

    let mut terminal = open(fake.throng("top --by cgroup -o QUOTA"));
    terminal.until(|text| {
        rows(text)[5..7]
            == [
                "COUNT %CPU QUOTA▽ %THR MEM LIMIT PSI-C PSI-M PSI-I GROUP",
                "1 0.0 50.0 0.0 80.0M 100M 12.5 - 3.0 /pod/app",
            ]
    });
}

#[test]
fn version_1_cgroups_with_different_limits_are_different_groups() {
    let (_directory, fake) = host();
    for (pid, cpu) in [(1, "/"), (2, "/slow"), (3, "/slow")] {
        fake.add(pid, PLAIN);
        fake.set(
            &format!("{pid}/cgroup"),
            format!("1:cpu,cpuacct:{cpu}\n0::/app\n"),
        );
    }
    let all = groups(&fake, "cgroup");
    assert_eq!(
        [&all[0]["name"], &all[1]["name"]],
        ["/app cpu:/slow", "/app"]
    );
}
