//! `throng ipcs` and `throng ipcrm`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::test_dir::*;

fn objects(dir: &TestDir) -> Vec<Value> {
    let lines = succeed(&mut dir.throng(&["ipcs", "--namespace=ipc", "--json"]));
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn waiters_and_holders_are_shown_and_removal_wakes_them() {
    let dir = TestDir::new();
    succeed(&mut dir.shell("$throng run --namespace=ipc $scenario make_the_set"));
    let mut run = dir
        .shell("exec $throng run --namespace=ipc $scenario hold_and_wait")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(run.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let [holder, receiver] =
        [0, 1].map(|index| line.split(' ').nth(index).unwrap().parse::<u32>().unwrap());
    wait_until(|| {
        objects(&dir)
            .iter()
            .all(|object| object["waiters"] != json!([]))
    });

    let [queue, segment, set] = objects(&dir).try_into().unwrap();
    let pick = |object: &Value, keys: &str| {
        Value::from_iter(keys.split(' ').map(|key| object[key].clone()))
    };
    assert_eq!(
        pick(&queue, "kind key messages bytes waiters"),
        json!(["queue", -7, 1, 5, [{"pid": receiver, "call": "msgrcv", "type": 3, "except": false}]])
    );
    assert_eq!(
        pick(&segment, "kind bytes nattch attachments"),
        json!(["segment", 5000, 1, [{"pid": holder, "count": 1}]])
    );
    assert_eq!(
        pick(&set, "kind mode values waiters undo"),
        json!(["set", 0o644, [5, 0], [{"pid": holder, "call": "semop", "semnum": 1, "op": -4}], [{"pid": holder, "semnum": 0, "adjustment": 2}]])
    );
    let text = succeed(&mut dir.throng(&["ipcs", "--namespace=ipc", "-s"]));
    let ending = format!(
        "644        2          5 0\n    pid {holder} holds an undo of +2 on semaphore 0\n    pid {holder} waits to take 4 from semaphore 1\n"
    );
    assert!(
        text.contains(&format!("\n0x0000002a {} ", set["id"]))
            && text.ends_with(&ending)
            && !text.contains("Queues"),
        "{text}"
    );

    // The first removal fails, and the other three still happen.
    fail(
        &mut dir.throng(&[
            "ipcrm",
            "--namespace=ipc",
            "-q",
            "5",
            "-Q",
            "-7",
            "-M",
            "011",
            "-S",
            "0x2a",
        ]),
        1,
        "the message queue with id 5: there is none",
    );
    assert!(run.wait().unwrap().success());
    assert_eq!(objects(&dir), [] as [Value; 0]);
}

#[test]
fn inside_a_run_ipcs_and_ipcrm_use_its_namespace() {
    let script =
        "ipcmk -Q; ipcmk -S 1; ipcmk -M 1; count() { echo left $($throng ipcs --json | wc -l); }
        count; $throng ipcrm --all=shm; count; $throng ipcrm -a; count";
    let output = succeed(&mut TestDir::new().throng(&["run", "sh", "-ec", script]));
    assert!(output.ends_with("left 3\nleft 2\nleft 0\n"), "{output}");
}

#[test]
fn usage_errors_are_explained_and_create_nothing() {
    let dir = TestDir::new();
    fail(&mut dir.throng(&["ipcs"]), 1, "--namespace DIR");
    fail(
        &mut dir.throng(&["ipcs", "--namespace=ipc"]),
        1,
        "ipc holds no namespace",
    );
    fail(
        &mut dir.throng(&["ipcrm", "--namespace=ipc"]),
        1,
        "required",
    );
    fail(
        &mut dir.throng(&["ipcrm", "--namespace=ipc", "-S", "0"]),
        1,
        "private objects have no key",
    );
    assert!(!dir.path("ipc").exists());
}
