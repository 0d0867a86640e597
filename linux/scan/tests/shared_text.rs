//! With BPF, a text such as `exe` is read once for all the tasks that share it. What happens to the
//! tasks that it is read from must not affect the others.

use throng_scan::{Fields, Pid, Reader, Scan};
use throng_testkit::{Need, SleepingShell, require};

fn exe_of(child: &SleepingShell) -> Vec<u8> {
    let path = std::fs::read_link(format!("/proc/{}/exe", child.pid())).unwrap();
    path.into_os_string().into_encoded_bytes()
}

/// A filter runs between the walk and the reading of texts, so the test can act at that moment.
#[test]
fn tasks_that_exec_or_exit_after_the_walk_give_no_other_their_executable() {
    require!(Need::Bpf);
    // Each bit of `changed` stands for a shell.
    for (changed, exits) in (1..31).flat_map(|changed| [(changed, false), (changed, true)]) {
        let mut shells: Vec<_> = (0..5).map(|_| SleepingShell::start()).collect();
        shells.sort_by_key(SleepingShell::pid);
        let shell = exe_of(&shells[0]);
        let scan = Scan::new(Fields::EXE).pids(shells.iter().map(|child| Pid(child.pid())));
        let (mut changing, others): (Vec<_>, Vec<_>) =
            (shells.iter_mut().enumerate()).partition(|(index, _)| changed >> index & 1 == 1);
        let snapshot = scan.reader(Reader::Bpf).run_where(Fields::empty(), |_| {
            for (_, child) in changing.drain(..) {
                match exits {
                    true => child.reap(),
                    false => child.become_cat(),
                }
            }
            true
        });
        let snapshot = snapshot.unwrap();
        for (index, other) in others {
            let task = snapshot.iter().find(|task| task.pid.0 == other.pid());
            assert_eq!(
                task.unwrap().exe,
                shell,
                "{index} of {changed:05b}, {exits}"
            );
        }
    }
}
