//! throng shows no one more than `/proc` would.

use throng_testkit::{Launch, Need, USER_ID, require};

use crate::sandbox::{LARGE, Reader, Run, Sandbox, error_line_of, listing_of, numbers, rows};

const VIEWER_PID: u32 = 9000;

on_both_readers!(hidepid_hides_nothing_from_root);

fn hidepid_hides_nothing_from_root(sandbox: &Sandbox) {
    sandbox.fixtures(&["users"]);
    sandbox.namespace.remount_proc("hidepid=2").unwrap();
    let mut everyone = sandbox.namespace.processes();
    everyone.push(VIEWER_PID);
    sandbox.namespace.set_next_pid(VIEWER_PID).unwrap();
    assert_eq!(numbers(&sandbox.ps("-e -o pid=").listing()), everyone);
}

#[test]
fn hidepid_leaves_out_other_users_processes_without_an_error() {
    for reader in [Reader::Proc, Reader::Automatic] {
        Sandbox::run(reader, |sandbox| {
            sandbox.fixtures(&["users"]);
            for option in ["hidepid=1", "hidepid=2"] {
                sandbox.namespace.remount_proc(option).unwrap();
                let shown = |arguments| rows(&sandbox.ps(arguments).unprivileged().listing());
                assert_eq!(shown("-e -o comm="), ["guest", "throng"], "{option}");
                assert_eq!(
                    shown("-eL -o comm="),
                    ["guest", "guest-thread", "throng"],
                    "{option}"
                );
                for arguments in ["-e -o pid=", "-e -o user=", "-e -o args=", "auxh"] {
                    assert_eq!(shown(arguments).len(), 2, "{option}: ps {arguments}");
                }
            }
        });
    }
}

/// Whether BPF is chosen or forced, the user gets what the `/proc` reader gives them, or a refusal.
fn assert_bpf_user_sees_only_proc(sandbox: &Sandbox, arguments: &str) -> String {
    let prepare = |reader: Option<&str>| {
        sandbox.namespace.set_next_pid(VIEWER_PID).unwrap();
        let mut command = sandbox.ps(arguments);
        command
            .envs(reader.map(|name| ("THRONG_READER", name)))
            .bpf_user(USER_ID);
        command
    };
    let through_proc = prepare(Some("proc")).listing();
    assert_eq!(prepare(None).listing(), through_proc, "ps {arguments}");

    let mut forced = prepare(Some("bpf"));
    let output = forced.output().unwrap();
    if output.status.success() {
        assert_eq!(listing_of(&forced, &output), through_proc, "ps {arguments}");
    } else {
        error_line_of(&forced, &output);
    }
    through_proc
}

#[test]
fn bpf_capabilities_do_not_see_through_hidepid() {
    require!(Need::Bpf);
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.fixtures(&["users"]);
        sandbox.with_crowd(LARGE, |_| {
            for option in ["hidepid=1", "hidepid=2", "hidepid=ptraceable"] {
                sandbox.namespace.remount_proc(option).unwrap();
                let listing = assert_bpf_user_sees_only_proc(sandbox, "-eL -o pid,tid,comm,args");
                assert!(
                    listing.contains("guest") && !listing.contains("crowd"),
                    "{listing}"
                );
            }
        });
    });
}

#[test]
fn bpf_capabilities_reveal_no_address_of_another_user() {
    require!(Need::Bpf);
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.fixtures(&["users"]);
        sandbox.with_crowd(LARGE, |_| {
            throng_testkit::wait_until_idle(sandbox.namespace).unwrap();
            let arguments = format!("-N -p {VIEWER_PID} -o pid,stackp,esp,eip,wchan,trs,drs,comm");
            assert!(assert_bpf_user_sees_only_proc(sandbox, &arguments).contains("crowd"));
        });
    });
}
