//! A program really starts in the environment that a test asks for.

use std::process::Command;

use throng_testkit::{Launch, Namespace, Need, require};

#[test]
fn a_bpf_user_holds_two_capabilities_and_no_more() {
    require!(Need::Bpf);
    let mut cat = Command::new("cat");
    let output = cat
        .arg("/proc/self/status")
        .bpf_user(4100)
        .output()
        .unwrap();
    let status = String::from_utf8(output.stdout).unwrap();
    assert!(
        status.contains("Uid:\t4100\t4100\t4100\t4100\n"),
        "{status}"
    );
    assert!(status.contains("CapEff:\t000000c000000000\n"), "{status}");
}

#[test]
fn a_boot_clock_offset_moves_the_uptime() {
    require!(Need::Root, Need::File("/proc/self/ns/time"));
    const OFFSET: i64 = 1_000_000_000;
    let output = Namespace::run(|_| {
        let mut cat = Command::new("cat");
        cat.arg("/proc/uptime").boot_clock_offset(OFFSET).output()
    });
    let uptime = String::from_utf8(output.unwrap().stdout).unwrap();
    let seconds: i64 = uptime.split('.').next().unwrap().parse().unwrap();
    assert!(seconds >= OFFSET, "{uptime}");
}
