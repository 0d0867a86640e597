//! Tasks that come and go during a listing.

use std::collections::BTreeSet;

use throng_testkit::{Call, CrowdLock, Mayfly, Task, start_churn};

use crate::stage::{Reader, Run, Stage, listing_in, rows};

const ROUNDS: usize = 10;

on_both_readers!(
    a_process_reaped_as_it_is_read_is_left_out,
    a_process_reaped_between_two_of_its_files_is_no_error,
    every_lasting_task_appears_once_during_churn,
);

/// Lists while a process is reaped just after the first call that `is_moment` picks, which is told
/// the process's directory. Returns whether it has a row, unless that moment never came.
fn list_while_reaping(
    stage: &Stage,
    arguments: &str,
    mut is_moment: impl FnMut(&Call, &str) -> bool,
) -> Option<bool> {
    let victim = Mayfly::start(stage.namespace).unwrap();
    let bystander = Mayfly::start(stage.namespace).unwrap();
    let pid = victim.pid();
    let (directory, mut victim) = (format!("/proc/{pid}"), Some(victim));
    let mut command = stage.ps(arguments);
    let output = stage.namespace.trace(&mut command, |call| {
        if let Some(victim) = victim.take_if(|_| is_moment(&call, &directory)) {
            victim.reap().unwrap();
        }
    });
    let listing = listing_in(&command, &output.unwrap());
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

fn a_process_reaped_as_it_is_read_is_left_out(stage: &Stage) {
    let is_moment = |call: &Call, directory: &str| match call {
        Call::Open(Some(path)) => path.starts_with(directory) && path.ends_with("stat"),
        call => *call == Call::START_ITERATOR && stage.reader == Reader::Bpf,
    };
    for arguments in ["-e", "-eL -o pid,tid,time", "-e -o pid,user,time,rss,args"] {
        let listed = list_while_reaping(stage, arguments, is_moment);
        assert_eq!(listed, Some(false), "ps {arguments}");
    }
}

fn a_process_reaped_between_two_of_its_files_is_no_error(stage: &Stage) {
    for mode in ["-e", "-eL"] {
        let arguments = format!("{mode} -o pid,suser,rss,wchan,oom,rchars,pss,cgroup,args");
        let reaped_at_open = |nth: &usize| {
            let mut opens = 0;
            let is_moment = |call: &Call, directory: &str| {
                let its_own = matches!(call, Call::Open(Some(path)) if path.starts_with(directory));
                opens += usize::from(its_own);
                opens == *nth
            };
            list_while_reaping(stage, &arguments, is_moment).is_some()
        };
        let moments = (1..).take_while(reaped_at_open).count();
        assert!(
            moments > 0,
            "ps {arguments} opened none of the process's files"
        );
    }
}

fn every_lasting_task_appears_once_during_churn(stage: &Stage) {
    let mut lock = CrowdLock::acquire().unwrap();
    start_churn(stage.namespace, &mut lock).unwrap();
    let census = || {
        stage
            .namespace
            .tasks()
            .into_iter()
            .collect::<BTreeSet<Task>>()
    };
    let mut deaths = 0;
    for _ in 0..ROUNDS {
        for arguments in ["-e", "-e -o args=", "-eL", "-eL -o args="] {
            let before = census();
            let listing = stage.ps(&format!("-o pid=,tid= {arguments}")).listing();
            let after = census();
            deaths += before.difference(&after).count();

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
            let lasting = before.intersection(&after).filter(wanted);
            let missing: Vec<_> = lasting.filter(|task| !listed.contains(task)).collect();
            assert!(missing.is_empty(), "ps {arguments} misses {missing:?}");
        }
    }
    assert!(
        deaths > ROUNDS,
        "only {deaths} tasks died during the listings"
    );
}
