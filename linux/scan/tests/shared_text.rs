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
fn a_task_that_execs_or_exits_after_the_walk_gives_no_other_its_executable() {
    require!(Need::Bpf);
    for changed in 0..5 {
        for exits in [false, true] {
            let mut shells: Vec<_> = (0..5).map(|_| start_shell()).collect();
            shells.sort_by_key(Child::id);
            let shell = exe_of(&shells[0]);
            let scan = Scan::new(Fields::EXE).pids(shells.iter().map(|child| Pid(child.id())));
            let mut changing = shells.remove(changed);
            let mut is_first = true;
            let snapshot = scan.reader(Reader::Bpf).run_where(Fields::empty(), |_| {
                match (std::mem::take(&mut is_first), exits) {
                    (true, true) => _ = changing.wait().unwrap(),
                    (true, false) => become_cat(&mut changing),
                    _ => {}
                }
                true
            });
            let snapshot = snapshot.unwrap();
            let others = snapshot.iter().filter(|task| task.pid.0 != changing.id());
            let executables: Vec<_> = others.map(|task| task.exe).collect();
            assert_eq!(executables, [&shell[..]; 4], "{changed}, {exits}");
            for mut child in shells.into_iter().chain([changing]) {
                child.wait().unwrap();
            }
        }
    }
}
