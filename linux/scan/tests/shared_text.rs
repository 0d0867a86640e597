//! With BPF, a text such as `exe` is read once for all the tasks that share it. What happens to the
//! tasks that it is read from must not affect the others.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use throng_scan::{Fields, Pid, Reader, Scan};
use throng_testkit::{Need, require};

/// A shell that becomes `cat` when it reads a line.
fn start_shell() -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", "echo; read line && exec cat"]);
    let shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = shell.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

fn become_cat(shell: &mut Child) {
    shell.stdin.as_mut().unwrap().write_all(b"\n.").unwrap();
    shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

fn exe_of(child: &Child) -> Vec<u8> {
    let path = std::fs::read_link(format!("/proc/{}/exe", child.id())).unwrap();
    path.into_os_string().into_encoded_bytes()
}

/// A filter runs between the walk and the reading of texts, so the test can act at that moment.
#[test]
fn tasks_that_exec_or_exit_after_the_walk_give_no_other_their_executable() {
    require!(Need::Bpf);
    // Each bit of `changed` stands for a shell.
    for (changed, exits) in (1..31).flat_map(|changed| [(changed, false), (changed, true)]) {
        let mut shells: Vec<_> = (0..5).map(|_| start_shell()).collect();
        shells.sort_by_key(Child::id);
        let shell = exe_of(&shells[0]);
        let scan = Scan::new(Fields::EXE).pids(shells.iter().map(|child| Pid(child.id())));
        let (mut changing, others): (Vec<_>, Vec<_>) =
            (shells.iter_mut().enumerate()).partition(|(index, _)| changed >> index & 1 == 1);
        let snapshot = scan.reader(Reader::Bpf).run_where(Fields::empty(), |_| {
            for (_, child) in changing.drain(..) {
                match exits {
                    true => _ = child.wait().unwrap(),
                    false => become_cat(child),
                }
            }
            true
        });
        let snapshot = snapshot.unwrap();
        for (index, other) in others {
            let task = snapshot.iter().find(|task| task.pid.0 == other.id());
            assert_eq!(
                task.unwrap().exe,
                shell,
                "{index} of {changed:05b}, {exits}"
            );
        }
        shells
            .iter_mut()
            .for_each(|child| _ = child.wait().unwrap());
    }
}
