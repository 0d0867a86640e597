//! What the threads of this process wait on.

use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use rustix::thread::futex;
use throng_analysis::wait::Wait;
use throng_scan::{Pid, Reader, Scan, Scope, State};
use throng_testkit::{Need, require};

fn assert_a_futex_wait_has_its_address(reader: Reader) {
    let word: &AtomicU32 = Box::leak(Box::default());
    for _ in 0..2 {
        std::thread::spawn(move || {
            loop {
                _ = futex::wait(word, futex::Flags::PRIVATE, 0, None);
            }
        });
    }
    let pid = Pid(std::process::id());
    let scan = Scan::new(Wait::FIELDS).scope(Scope::Threads);
    let scan = scan.pids([pid]).reader(reader);
    let is_on_word = |wait: &Wait<'_>| {
        (wait.futex).is_some_and(|futex| (futex.pid, futex.address) == (pid, word.as_ptr() as u64))
            && wait.state == State::SLEEPING
            && wait
                .system_call
                .is_some_and(|call| call.to_string() == "futex")
    };
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let snapshot = scan.run().unwrap();
        let waits = (snapshot.iter()).map(|task| Wait::of(&task, std::env::consts::ARCH));
        let waits: Vec<_> = waits.collect();
        if waits.iter().copied().filter(is_on_word).count() == 2 {
            break;
        }
        assert!(Instant::now() < deadline, "{waits:#?}");
        std::thread::yield_now();
    }
}

#[test]
fn proc_gives_the_address_of_a_futex() {
    assert_a_futex_wait_has_its_address(Reader::Proc);
}

#[test]
fn bpf_gives_the_address_of_a_futex() {
    require!(Need::Bpf);
    assert_a_futex_wait_has_its_address(Reader::Bpf);
}
