//! A namespace that the last release wrote opens in this build with all its objects, and both
//! builds can use it at once.
//!
//! The scenarios are in `c/released.c`.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};

use throng_sysv::Namespace;
use throng_sysv::ipc::Key;
use throng_testkit::{Need, released_throng, require};

use crate::test_dir::{
    THRONG, TestDir, assert_only_member, scenario_program, succeed, wait_until, without_kernel_ipc,
};

/// A subcommand of `binary`, on the test's namespace.
fn on_namespace(dir: &TestDir, binary: &Path, subcommand: &str) -> Command {
    let mut command = dir.command(binary);
    without_kernel_ipc(command.args([subcommand, "--namespace=ipc"]));
    command
}

fn scenario(dir: &TestDir, binary: &Path, name: &str) -> Command {
    let mut command = on_namespace(dir, binary, "run");
    command.arg(scenario_program()).arg(name);
    command
}

/// A process that does not outlive a failed test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_namespace_that_the_release_wrote_opens_whole() {
    require!(Need::Released);
    let (dir, released, current) = (TestDir::new(), &released_throng(), Path::new(THRONG));
    succeed(&mut scenario(&dir, released, "write_objects"));
    let mut holder = Running(
        scenario(&dir, released, "hold_until_woken")
            .spawn()
            .unwrap(),
    );

    let list = |binary, options: &[&str]| succeed(on_namespace(&dir, binary, "ipcs").args(options));
    wait_until(|| list(released, &["--json"]).contains(r#""call":"semop""#));
    let json = list(current, &["--json"]);
    assert_eq!(json, list(released, &["--json"]));
    assert_eq!(list(current, &[]), list(released, &[]));
    assert_eq!(json.lines().count(), 304);
    let undo = format!(
        r#""undo":[{{"pid":{},"semnum":0,"adjustment":2}}]"#,
        holder.0.id()
    );
    assert!(json.contains(&undo), "{json}");

    // The release must not run after this, or it would apply the dead process's entry itself.
    let mut dead = scenario(&dir, released, "hold_and_die").spawn().unwrap();
    assert_eq!(dead.wait().unwrap().signal(), Some(libc::SIGKILL));
    succeed(scenario(&dir, current, "check_objects").arg(dead.id().to_string()));
    assert_eq!(holder.0.wait().unwrap().signal(), Some(libc::SIGKILL));

    let namespace = Namespace::open_existing(dir.path("ipc")).unwrap();
    let mut member = namespace.join().unwrap();
    assert_only_member(&mut member);
    // The queue is the second object in its slot.
    assert_eq!(member.ipc().msgget(Key(-7), 0).unwrap().0, 1 << 15);
}

#[test]
fn the_release_and_this_build_exclude_each_other_with_one_semaphore() {
    require!(Need::Released);
    let (dir, released, current) = (TestDir::new(), &released_throng(), Path::new(THRONG));
    succeed(&mut scenario(&dir, current, "write_objects"));
    let counter = || {
        let text = succeed(&mut scenario(&dir, released, "print_the_counter"));
        text.trim().parse::<i64>().unwrap()
    };
    let before = counter();
    let workers = [released, current].map(|binary| {
        Running(
            scenario(&dir, binary, "count_under_the_lock")
                .spawn()
                .unwrap(),
        )
    });
    for mut worker in workers {
        assert!(worker.0.wait().unwrap().success());
    }
    assert_eq!(counter() - before, 400_000);
}
