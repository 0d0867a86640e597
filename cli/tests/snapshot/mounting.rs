//! `throng replay --mount`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use throng_testkit::{Need, VISITOR, require};

use crate::replay::{on_stage, saved, set_fuse_mode};
use crate::sample::{SAMPLE, listing};
use crate::stage::{Run, Stage};

#[track_caller]
fn until_mounted_is(wanted: bool, directory: &Path) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while fs::read_to_string("/proc/1/mounts")
        .unwrap()
        .contains(directory.to_str().unwrap())
        != wanted
    {
        assert!(Instant::now() < deadline, "mounted is not {wanted}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn mount(
    stage: &Stage,
    options: &str,
    prepare: fn(&mut Command) -> &mut Command,
) -> (Child, PathBuf) {
    let directory = stage.namespace.scratch().join("mounted");
    fs::create_dir_all(&directory)
        .and_then(|()| std::os::unix::fs::chown(&directory, Some(VISITOR), None))
        .unwrap();
    let mut command = stage.line(&format!("replay {options} --mount"));
    let child = prepare(
        command
            .env("PATH", "/usr/bin:/bin")
            .arg(&directory)
            .arg(saved(stage, SAMPLE)),
    )
    .spawn()
    .unwrap();
    until_mounted_is(true, &directory);
    (child, directory)
}

#[test]
fn either_layout_reads_as_the_file_does_and_only_for_its_owner() {
    on_stage(|stage| {
        for layout in ["linux", "dotted"] {
            let (mut child, directory) = mount(stage, &format!("--layout {layout}"), |root| root);
            let line = "ps -eL -o pid,tid,uid,stat,rss,time,wchan,pidns,nspid,rchars,exe,args";
            assert_eq!(
                stage.line(line).arg("--proc").arg(&directory).listing(),
                listing(line, SAMPLE)
            );
            assert_eq!(directory.join(".1101/stat").exists(), layout == "dotted");
            assert!(
                stage
                    .ps("-e --proc")
                    .arg(&directory)
                    .by_visitor()
                    .complaint()
                    .contains("Permission denied")
            );
            let mut second = stage.line("replay --mount");
            assert!(
                second
                    .arg(&directory)
                    .arg(saved(stage, SAMPLE))
                    .complaint()
                    .contains("there already")
            );
            rustix::mount::unmount(&directory, rustix::mount::UnmountFlags::DETACH).unwrap();
            assert!(child.wait().unwrap().success());
        }
    });
}

#[test]
fn no_mount_outlives_it_even_while_in_use() {
    require!(Need::File("/usr/bin/fusermount3"));
    on_stage(|stage| {
        stage.zoo(&["zombie"]);
        set_fuse_mode(stage, 0o666);
        let users: [fn(&mut Command) -> &mut Command; 2] = [|root| root, Command::by_visitor];
        for (user, signal) in users
            .into_iter()
            .flat_map(|user| [(user, Signal::INT), (user, Signal::KILL)])
        {
            let (mut child, directory) = mount(stage, "", user);
            let mut inside = user(&mut Command::new("/bin/sleep"))
                .arg("999")
                .current_dir(directory.join("1"))
                .spawn()
                .unwrap();
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_eq!(child.wait().unwrap().success(), signal == Signal::INT);
            until_mounted_is(false, &directory);
            inside.kill().and_then(|()| inside.wait()).unwrap();
        }
    });
}
