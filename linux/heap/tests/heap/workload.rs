//! Real libraries on the heap, with values made on one thread and dropped on another.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;

use regex::Regex;
use serde_json::{Value, json};
use throng_heap::Path;
use throng_testkit::{Need, Rerun, require};

use crate::{HEAP, on_both_paths};

/// Each of `writers` threads builds JSON documents of email addresses, and extracts the host names
/// with a regex. This thread counts the names, frees the documents, and reclaims the heap.
fn count_hosts(writers: usize, documents: usize) {
    let (sender, receiver) = mpsc::sync_channel(8);
    let mut counts = BTreeMap::<String, usize>::new();
    thread::scope(|scope| {
        for writer in 0..writers {
            let sender = sender.clone();
            scope.spawn(move || {
                let address = Regex::new(&format!(r"(?-u)user\d+@(?<host>h{writer})\.example")).unwrap();
                for document in 0..documents {
                    let line = |line| json!({ "id": line, "text": format!("{:line$}user{line}@h{writer}.example", "") });
                    let lines: Vec<_> = (0..=document * 7 % 300).map(line).collect();
                    let parsed: Value = serde_json::from_str(&json!(lines).to_string()).unwrap();
                    assert_eq!(parsed, json!(lines));
                    let texts = lines.iter().map(|line| line["text"].as_str().unwrap());
                    let hosts: Vec<_> = texts.map(|text| address.replace(text, "$host").trim().to_owned()).collect();
                    sender.send((parsed, hosts)).unwrap();
                }
            });
        }
        drop(sender);
        for (turn, (_parsed, hosts)) in receiver.into_iter().enumerate() {
            hosts
                .into_iter()
                .for_each(|host| *counts.entry(host).or_default() += 1);
            if turn % 10 == 0 {
                HEAP.reclaim();
            }
        }
    });
    let each = (0..documents).map(|document| document * 7 % 300 + 1).sum();
    assert_eq!(
        counts,
        (0..writers)
            .map(|writer| (format!("h{writer}"), each))
            .collect()
    );
    assert!(
        HEAP.stats()
            .map(|(_, stats)| stats.allocations)
            .sum::<u64>()
            > (writers * each) as u64
    );
}

#[test]
fn json_and_regex_run_on_many_threads() {
    on_both_paths(|| count_hosts(12, 50));
}

#[test]
fn valgrind_finds_nothing_on_the_locked_path() {
    require!(Need::File("/usr/bin/valgrind"));
    let rerun = Rerun::of(|| {
        assert_eq!(Path::current(), Path::Locked);
        count_hosts(3, 12);
    });
    if let Some(rerun) = rerun {
        let mut command = rerun.command(&["/usr/bin/valgrind", "--quiet", "--error-exitcode=9"]);
        Rerun::pass(command.env(crate::TUNABLES, "glibc.pthread.rseq=0"));
    }
}
