//! Callers that look a function up in libc itself get throng's too.

use throng_testkit::{Need, require};

use crate::test_dir::*;

/// A directory with `binder`, and the `plugin.so` that it loads.
fn dir_with_binder() -> TestDir {
    let dir = TestDir::new();
    succeed(&mut dir.shell(
        "cc -shared -fPIC $programs/plugin.c -o plugin.so
        cc -D_GNU_SOURCE $programs/binder.c -Wl,-rpath,$PWD -o binder",
    ));
    dir
}

const BOTH_WAYS: &str = "$run ./binder deepbind $scenario; $run ./binder dlsym";
const BOTH_RESULTS: &str = "7 0\n7\n7\n";

#[test]
fn deepbind_dlsym_and_dlvsym_reach_the_same_objects() {
    let dir = dir_with_binder();
    let mut on_throng = dir.shell(&format!("run=\"$throng run\"; {BOTH_WAYS}"));
    assert_eq!(succeed(&mut on_throng), BOTH_RESULTS);
    require!(Need::Root);
    let mut on_kernel = dir.command("sh");
    with_private_kernel_ipc(on_kernel.args(["-ec", BOTH_WAYS]));
    assert_eq!(succeed(&mut on_kernel), BOTH_RESULTS);
}

#[test]
fn a_constructor_of_a_linked_library_cannot_bind_too_early() {
    let script = "cc -D_GNU_SOURCE -DIN_CONSTRUCTOR -shared -fPIC $programs/binder.c -o libearly.so
        echo 'int main() { return 1; }' | cc -xc - -L. -Wl,--no-as-needed,-rpath,$PWD -learly -o binder
        run=\"$throng run\"";
    assert_eq!(
        succeed(&mut dir_with_binder().shell(&format!("{script}; {BOTH_WAYS}"))),
        BOTH_RESULTS
    );
}

#[test]
fn another_librarys_wrappers_cause_no_loop_before_or_after_throngs() {
    let dir = dir_with_binder();
    succeed(&mut dir.shell("cc -w -D_GNU_SOURCE -shared -fPIC $programs/interposer.c -o other.so"));
    for list in ["$PWD/other.so:$LD_PRELOAD", "$LD_PRELOAD:$PWD/other.so"] {
        let script = format!(
            "$throng run sh -ec 'export LD_PRELOAD={list}; {BOTH_WAYS}
                $scenario handlers_can_make_calls; $scenario attachments_follow_their_mappings'"
        );
        assert_eq!(succeed(&mut dir.shell(&script)), BOTH_RESULTS, "{list}");
    }
}

#[test]
fn a_program_with_a_sanitizer_runs_even_from_an_empty_environment() {
    require!(Need::File("/usr/share/doc/libasan8"));
    let script = "cc -D_GNU_SOURCE -fsanitize=address $programs/binder.c -o binder
        $throng run ./binder dlsym; $throng run env -i ./binder dlsym";
    assert_eq!(succeed(&mut TestDir::new().shell(script)), "7\n7\n");
}

#[test]
fn a_libc_that_cannot_be_bound_is_warned_of() {
    let dir = dir_with_binder();
    succeed(&mut dir.shell("cc $programs/no_mprotect.c -o no_mprotect"));
    for (command, cause) in [
        ("./no_mprotect /bin/true", "/bin/true does not let throng"),
        ("./binder dlmopen", "./binder loads a second libc"),
    ] {
        let said =
            |option| succeed(&mut dir.shell(&format!("$throng run {option} {command} 2>&1")));
        assert_one_warning(&said("--"), cause);
        assert_eq!(said("--quiet"), "");
    }
}
