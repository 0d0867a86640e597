//! Tasks that come and go during a listing.

use std::collections::BTreeSet;

use throng_testkit::{Call, CrowdLock, ShortLived, Task, Workload, start_churn};

use crate::sandbox::{Reader, Run, Sandbox, listing_of, rows};

const ROUNDS: usize = 10;

on_both_readers!(
    a_process_reaped_as_it_is_read_is_left_out,
    a_process_reaped_between_two_of_its_files_is_no_error,
    every_surviving_task_appears_once_during_churn,
    no_id_appears_twice_while_threads_call_exec,
);

/// Runs `ps`, and reaps a process just after the first system call for which `is_trigger` is true.
/// `is_trigger` also gets that process's directory in `/proc`. Returns whether the process has a row,
/// or `None` if no call matched.
fn list_while_reaping(
    sandbox: &Sandbox,
    arguments: &str,
    mut is_trigger: impl FnMut(&Call, &str) -> bool,
) -> Option<bool> {
    let victim = ShortLived::start(sandbox.namespace).unwrap();
    let bystander = ShortLived::start(sandbox.namespace).unwrap();
    let pid = victim.pid();
    let (directory, mut victim) = (format!("/proc/{pid}"), Some(victim));
    let mut command = sandbox.ps(arguments);
    let output = sandbox.namespace.trace(&mut command, |call| {
        if let Some(victim) = victim.take_if(|_| is_trigger(&call, &directory)) {
            victim.reap().unwrap();
        }
    });
    let listing = listing_of(&command, &output.unwrap());
    let has_row = |pid: u32| {
        rows(&listing)
            .iter()
            .any(|row| row.starts_with(&format!("{pid} ")))
    };
    assert!(
        has_row(1) && has_row(bystander.pid()),
        "ps {arguments}:\n{listing}"
    );
    bystander.reap().unwrap();
    match victim {
        Some(survivor) => survivor.reap().map(|()| None).unwrap(),
        None => Some(has_row(pid)),
    }
}

fn a_process_reaped_as_it_is_read_is_left_out(sandbox: &Sandbox) {
    let is_trigger = |call: &Call, directory: &str| match call {
        Call::Open(Some(path)) => path.starts_with(directory) && path.ends_with("stat"),
        call => *call == Call::START_ITERATOR && sandbox.reader == Reader::Bpf,
    };
    for arguments in ["-e", "-eL -o pid,tid,time", "-e -o pid,user,time,rss,args"] {
        let listed = list_while_reaping(sandbox, arguments, is_trigger);
        assert_eq!(listed, Some(false), "ps {arguments}");
    }
}

fn a_process_reaped_between_two_of_its_files_is_no_error(sandbox: &Sandbox) {
    for mode in ["-e", "-eL"] {
        let arguments = format!("{mode} -o pid,suser,rss,wchan,oom,rchars,pss,cgroup,args");
        let reaped_at_open = |nth: &usize| {
            let mut opens = 0;
            let is_trigger = |call: &Call, directory: &str| {
                let its_own = matches!(call, Call::Open(Some(path)) if path.starts_with(directory));
                opens += usize::from(its_own);
                opens == *nth
            };
            list_while_reaping(sandbox, &arguments, is_trigger).is_some()
        };
        let triggers = (1..).take_while(reaped_at_open).count();
        assert!(
            triggers > 0,
            "ps {arguments} opened none of the process's files"
        );
    }
}

fn every_surviving_task_appears_once_during_churn(sandbox: &Sandbox) {
    let mut lock = CrowdLock::acquire().unwrap();
    start_churn(sandbox.namespace, &mut lock).unwrap();
    let all_tasks = || {
        sandbox
            .namespace
            .tasks()
            .into_iter()
            .collect::<BTreeSet<Task>>()
    };
    let mut exits = 0;
    for _ in 0..ROUNDS {
        for arguments in ["-e", "-e -o args=", "-eL", "-eL -o args="] {
            let before = all_tasks();
            let listing = sandbox.ps(&format!("-o pid=,tid= {arguments}")).listing();
            let after = all_tasks();
            exits += before.difference(&after).count();

            let mut listed = BTreeSet::new();
            for row in listing.lines() {
                let mut ids = row.split_whitespace().map(|id| id.parse().unwrap());
                let task = Task {
                    pid: ids.next().unwrap(),
                    tid: ids.next().unwrap(),
                };
                assert!(listed.insert(task), "ps {arguments} lists {task:?} twice");
            }
            let wanted = |task: &&Task| task.tid == task.pid || arguments.contains('L');
            let surviving = before.intersection(&after).filter(wanted);
            let missing: Vec<_> = surviving.filter(|task| !listed.contains(task)).collect();
            assert!(missing.is_empty(), "ps {arguments} misses {missing:?}");
        }
    }
    assert!(
        exits > ROUNDS,
        "only {exits} tasks died during the listings"
    );
}

fn no_id_appears_twice_while_threads_call_exec(sandbox: &Sandbox) {
    for _ in 0..2 {
        Workload::start(sandbox.namespace, "reexec", |_| {}).unwrap();
    }
    // One `top` makes many listings in the time that starting one `ps` takes.
    let frames = sandbox.line("top -b -H -d 0 -n 300").listing();
    let listings = (0..ROUNDS).map(|_| sandbox.ps("-eL -o tid").listing());
    for listing in listings.chain(frames.split("top - ").map(String::from)) {
        let first_words = listing
            .lines()
            .filter_map(|row| row.split_whitespace().next());
        let tids: Vec<u32> = first_words.filter_map(|word| word.parse().ok()).collect();
        assert_eq!(tids.len(), BTreeSet::from_iter(&tids).len(), "{listing}");
    }
}
