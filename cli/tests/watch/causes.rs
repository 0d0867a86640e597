//! What `top` shows of a process whose threads wait on futexes, write and leak.

use serde_json::{Value, json};
use throng_testkit::Workload;

use crate::find_by;
use crate::frames::Frames;
use crate::sandbox::{Run, Sandbox, rows};
use crate::screen::{open, pids};

on_both_readers!(
    waiters_on_one_futex_are_a_group_and_those_on_their_own_are_another,
    rates_are_those_of_the_thread_that_causes_them_and_of_its_process,
    thread_rows_name_their_process_and_the_pane_says_what_one_waits_on,
);

/// Starts the workload, and returns its PID once all its threads wait.
fn start(sandbox: &Sandbox) -> u32 {
    let pid = Workload::start(sandbox.namespace, "causes", |_| {})
        .unwrap()
        .pid();
    let line = format!("top --json -H -d0.02 -p {pid} --fields futex");
    let mut frames = Frames::start(sandbox.line(&line));
    frames.when(|frame| {
        let tasks = frame["tasks"].as_array().unwrap().iter();
        tasks
            .filter(|task| task["fields"]["futex"].is_string())
            .count()
            == 8
    });
    pid
}

fn waiters_on_one_futex_are_a_group_and_those_on_their_own_are_another(sandbox: &Sandbox) {
    let pid = start(sandbox);
    let frame = Frames::start(sandbox.line(&format!("top --json --by wait -p {pid}"))).next();
    let (locked, parked) = (&frame["groups"][0], &frame["groups"][1]);
    for (group, futex, name, count) in [
        (locked, json!("0x12340000"), "locked", 5),
        (parked, Value::Null, "parked", 3),
    ] {
        let largest = json!({"pid": pid, "process": "causes", "name": name, "count": count});
        let found = ["state", "syscall", "futex", "count", "largest"].map(|key| &group[key]);
        assert_eq!(json!(found), json!(["S", "futex", futex, count, largest]));
        assert!(
            group["wchan"].as_str().unwrap().contains("futex"),
            "{group}"
        );
    }
    let table = rows(
        &sandbox
            .line(&format!("top -bn1 --by wait -p {pid}"))
            .listing(),
    );
    assert_eq!(table[6], "COUNT PROCS %CPU GROWTH S SYSCALL WCHAN THREADS");
    assert!(
        table[7].starts_with("5 1 0.0 0 S futex(0x12340000) ")
            && table[7].ends_with(&format!(" locked in causes ({pid})")),
        "{table:?}"
    );

    let mut terminal = open(sandbox.line(&format!("top -p {pid}")));
    terminal.press("w");
    terminal.until_it_shows(&format!("locked in causes ({pid})"));
    terminal.press("\r");
    terminal.until(|text| pids(text) == Vec::from_iter(pid + 1..=pid + 5));
    terminal.press("=\x1b[B\r");
    terminal.until(|text| pids(text) == Vec::from_iter(pid + 6..=pid + 8));

    // An ordinary user is told only the state of another's threads.
    let mut top = sandbox.line(&format!("top -bn1 --by wait -p {pid}"));
    let table = rows(&top.env_remove("THRONG_READER").unprivileged().listing());
    assert!(table[7].contains(" S ? ? "), "{table:?}");
}

fn rates_are_those_of_the_thread_that_causes_them_and_of_its_process(sandbox: &Sandbox) {
    let pid = start(sandbox);
    let fields = "wchars/s,rss/s,fds/s,nvcsw/s,minflt/s,%delay,rbytes/s,process";
    let frames = |more| {
        let line = format!("top --json -d0.5 -p {pid} --fields {fields} {more}");
        Frames::start(sandbox.line(&line))
    };
    // A frame has about five steps of the workload, or other numbers if that was preempted.
    let is_steady = |row: &Value| {
        let rate = |key| row["fields"][key].as_f64().unwrap();
        let is_near = |key, wanted: f64| (0.75..1.25).contains(&(rate(key) / wanted));
        is_near("wchars/s", 100_000.0)
            && is_near("fds/s", 10.0)
            && (300.0..3000.0).contains(&rate("rss/s"))
            && rate("minflt/s") > 0.0
            && rate("nvcsw/s") > 1.0
            && (0.0..=100.0).contains(&rate("%delay"))
    };
    frames("").row_when(pid, is_steady);

    let frame = frames("-H -o wchars/s").when(|frame| is_steady(&frame["tasks"][0]));
    let (first, waiter) = (&frame["tasks"][0], find_by(&frame["tasks"], "tid", pid + 1));
    assert_eq!([&first["comm"], &first["process"]], ["grower", "causes"]);
    assert_eq!(first["fields"]["process"], "causes");
    assert_eq!(
        ["wchars/s", "nvcsw/s"].map(|key| &waiter["fields"][key]),
        [0.0, 0.0]
    );

    // The first frame of a batch has rates too.
    let line = format!("top -bn1 -H -p {pid} --fields syscall,futex,nvcsw/s -o -PID");
    let table = rows(&sandbox.line(&line).listing());
    assert!(
        table[6].ends_with(" SYSCALL FUTEX VCSW/s COMMAND"),
        "{table:?}"
    );
    assert!(
        table[8].ends_with(" futex 0x12340000 0 locked"),
        "{table:?}"
    );
}

fn thread_rows_name_their_process_and_the_pane_says_what_one_waits_on(sandbox: &Sandbox) {
    let pid = start(sandbox);
    let mut terminal = open(sandbox.line(&format!("top -H -d0.2 -o -PID -p {pid}")));
    terminal.until_it_shows(&format!(" grower in causes ({pid})\n"));
    terminal.press("\x1b[BD");
    let title = format!("thread {} (locked) of process {pid} (causes)\n", pid + 1);
    let wanted = [
        &title,
        "(sleeping) in futex(0x12340000) at ",
        "10 threads",
        ", 0 sleeps/s",
    ];
    terminal.until(|text| wanted.iter().all(|part| text.contains(part)));
    terminal.press("\x1b[F");
    terminal.until(|text| text.contains("(grower) of") && text.contains(" fds (+"));
    terminal.press("D");
    terminal.until(|text| !text.contains("of process"));
}
