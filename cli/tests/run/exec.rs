//! What the programs that a run starts get: the library and the namespace whatever their
//! environment, or else a warning.

use std::fs;
use std::process::Command;

use throng_testkit::{Namespace, Need, require};

use crate::scenarios::run_scenario;
use crate::test_dir::*;

/// How many ways `start_in_every_way` has.
const WAYS: usize = 15;

#[test]
fn every_way_to_start_a_program_keeps_the_objects() {
    run_scenario("every_way_to_start_a_program_keeps_the_objects");
}

#[test]
fn exec_needs_little_stack_and_leaves_nothing_in_a_vfork_parent() {
    run_scenario("exec_needs_little_stack_and_leaves_nothing_in_a_vfork_parent");
}

#[test]
fn a_failed_exec_gives_linuxs_error() {
    run_scenario("a_failed_exec_gives_linuxs_error");
}

#[test]
fn only_throngs_own_variables_are_added_and_a_child_can_choose_or_leave() {
    let script = r#"$throng run --namespace=other $scenario make_the_set
        THRONG_LEAVE=1 $throng run sh -ec '
            env -i A=1 env | cut -d= -f1
            env -i LD_PRELOAD=libm.so.6 printenv LD_PRELOAD | cut -d/ -f1
            env -i $scenario print_the_value
            env -i THRONG_NAMESPACE=$PWD/other env -i $scenario print_the_value
            $scenario make_the_set
            env -i THRONG_TMPDIR=$PWD $throng run env -i $scenario print_the_value
            env -i THRONG_LEAVE=0 $scenario print_the_value
            env -i THRONG_LEAVE=1 THRONG_NAMESPACE=x LD_PRELOAD=libm.so.6:$LD_PRELOAD env' 2>&1"#;
    assert_eq!(
        succeed(&mut TestDir::new().shell(script)),
        "A\nLD_PRELOAD\nTHRONG_NAMESPACE\nlibm.so.6:\nENOENT\n7\nENOENT\n7\nTHRONG_LEAVE=1\nLD_PRELOAD=libm.so.6\n"
    );
}

#[test]
fn wordexp_is_warned_of_once_the_environment_is_cleared() {
    let script = "cp $scenario .; $throng run ./scenario expand_a_command_twice 2>&1";
    let said = succeed(&mut TestDir::new().shell(script));
    assert_one_warning(&said, "./scenario runs a command through wordexp");
}

#[test]
fn a_login_shell_of_another_user_stays_in_the_run() {
    require!(Need::Root, Need::File("/usr/bin/su"));
    let script = "cp $scenario .
        $throng run sh -c './scenario make_the_set; su -l -s /bin/sh daemon -c \"$PWD/scenario print_the_value\"' 2>&1";
    assert_eq!(succeed(&mut TestDir::new().shell(script)), "7\n");
}

/// A shell with no seccomp filter, since that would keep setuid programs from gaining privileges.
fn plain_shell(dir: &TestDir, script: &str) -> Command {
    let mut command = dir.command("bash");
    command.args(["-euc", script]);
    command
}

/// Checks that `program` starts with one warning, as the command, as a descendant and as the command
/// of a nested run, and with none under `--quiet`. `run` is the shell's command for `throng run`.
#[track_caller]
fn assert_warned(dir: &TestDir, run: &str, program: &str, cause: &str) {
    for before in ["", "env -i", "./throng run"] {
        let said = |option| {
            succeed(&mut plain_shell(
                dir,
                &format!("{run} {option} {before} {program} print_nothing 2>&1"),
            ))
        };
        assert_one_warning(&said("--"), &format!("{program} {cause}"));
        assert_eq!(said("--quiet"), "");
    }
}

/// A directory that any user can write to, with `./throng` and the source of an empty program.
fn dir_with_throng() -> TestDir {
    let dir = TestDir::new();
    succeed(
        &mut dir.shell("cp $throng .; chmod 1777 .; echo 'int main() { return 0; }' > empty.c"),
    );
    dir
}

#[test]
fn a_static_or_go_program_starts_with_one_warning() {
    let dir = dir_with_throng();
    succeed(&mut dir.shell(
        r#"cc -static empty.c -o static; cc -static-pie empty.c -o pie
        echo 'char info[] __attribute__((section(".go.buildinfo"))) = "go";' | cc -s empty.c -xc - -o go
        echo '#!  ./static x' > inner; echo '#!./inner' > script; chmod +x inner script"#,
    ));
    for (program, cause) in [
        ("./static", "is statically linked"),
        ("./pie", "is statically linked"),
        ("./go", "is a Go program"),
        ("./script", "is run by ./static, which is statically linked"),
    ] {
        assert_warned(&dir, "$throng run", program, cause);
    }
    let said = |script| succeed(&mut dir.shell(&format!("exec 2>&1; {script}")));
    let warnings = said("$throng run $scenario start_in_every_way ./static");
    assert_eq!(warnings.matches("./static is static").count(), WAYS);
    assert_eq!(warnings.lines().count(), WAYS);
    for (script, cause) in [
        (
            "$throng run --namespace=ipc --strict ./static",
            "./static is",
        ),
        (
            "mkdir a; touch a/pie; $throng run env PATH=nonesuch:a:. pie",
            "./pie is",
        ),
        (
            "mkdir -p b/inner; cp pie b/inner/program; $throng run $scenario spawn_in_a_directory b",
            "./program is",
        ),
        (
            "cp pie $'x\\e[2J\\n\\xff'; $throng run env ./x*",
            "./x?[2J?? is",
        ),
    ] {
        assert_one_warning(&said(script), cause);
    }
    // The loader has no interpreter either, but it does preload.
    assert_eq!(
        said("$throng run $(ldd /bin/true | grep -o '/.*/ld-[^ ]*') $scenario print_the_value"),
        "ENOENT\n"
    );

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    succeed(dir.throng(&["run", "env", "./static"]).stderr(writer));
}

#[test]
fn a_musl_program_starts_with_one_warning() {
    require!(Need::File("/usr/bin/musl-gcc"));
    let dir = dir_with_throng();
    succeed(&mut dir.shell("musl-gcc empty.c -o musl"));
    assert_warned(&dir, "$throng run", "./musl", "uses another C library");
    for command in ["$scenario start_in_every_way", "/lib/ld-musl-*"] {
        let said = succeed(&mut dir.shell(&format!("$throng run {command} ./musl 2>&1")));
        let is_warning = |line: &str| line.contains("uses another C library");
        assert!(!said.is_empty() && said.lines().all(is_warning), "{said}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_program_with_an_older_glibc_starts_with_one_warning() {
    let dir = dir_with_throng();
    // The program needs no libc, which would not accept the altered loader.
    succeed(&mut dir.shell(
        r#"LC_ALL=C sed 's/GLIBC_2\.35/GLIBC_2.33/' /lib64/ld-linux-x86-64.so.2 > loader; chmod +x loader
        echo '.globl _start; _start: mov $231, %eax; xor %edi, %edi; syscall' |
            cc -nostdlib -pie -Wl,--dynamic-linker=$PWD/loader -x assembler - -o old"#,
    ));
    assert_warned(&dir, "$throng run", "./old", "uses a glibc older than 2.35");
}

#[test]
fn a_changed_filesystem_group_is_warned_of() {
    require!(Need::Root);
    let script = r#"echo 'int main() { setfsgid(77); execl("/bin/true", "true", (char *)0); }' | cc -w -xc - -o parent
        $throng run ./parent 2>&1"#;
    let said = succeed(&mut TestDir::new().shell(script));
    assert_one_warning(&said, "/bin/true starts with different filesystem");
}

#[test]
fn a_later_library_still_gets_execvp_and_pidfd_spawn() {
    // Its `pidfd_spawn` stands for that of glibc 2.39, and prints the name of a variable that it gets.
    let script = r#"cat > later.c <<'END'
            int execvp() { write(1, "execvp\n", 7); _exit(0); }
            int pidfd_spawn(void *a, void *b, void *c, void *d, void *e, char **envp) { dprintf(1, "%.10s\n", *envp); }
END
        cat > main.c <<'END'
            int main(int count, char **argv) { char *none = 0; pidfd_spawn(0, "/bin/true", 0, 0, argv, &none); execvp("true", argv); }
END
        cc -w -shared -fPIC later.c -o later.so; cc -w main.c $PWD/later.so -o main; $throng run ./main"#;
    assert_eq!(
        succeed(&mut TestDir::new().shell(script)),
        "LD_PRELOAD\nexecvp\n"
    );
}

#[test]
fn a_foreign_program_is_warned_of_and_a_damaged_one_is_left_to_exec() {
    let dir = TestDir::new();
    let original = fs::read("/bin/true").unwrap();
    let said = |bytes: &[u8]| {
        fs::write(dir.path("bytes"), bytes).unwrap();
        // Bash, unlike `execvp`, does not go on to run a binary file as a script.
        let script = "install bytes program; $throng run bash -c './program; echo went on' 2>&1";
        let said = succeed(&mut dir.shell(script));
        assert!(
            said.ends_with("went on\n") && !said.contains("panic"),
            "{said}"
        );
        said
    };
    let with = |range: std::ops::Range<usize>, byte| {
        let mut bytes = original.clone();
        bytes[range].fill(byte);
        said(&bytes)
    };
    // `EI_CLASS`, and `e_machine`.
    for range in [4..5, 18..20] {
        assert!(with(range, 1).contains("./program is built for another architecture"));
    }
    // `e_phoff`, `e_shoff`, `e_phnum` and `e_shstrndx`.
    for range in [32..40, 40..48, 56..58, 62..64] {
        with(range, 0xff);
    }
    for bytes in [
        &original[..100],
        b"",
        b"#!",
        b"#!./program",
        &[b"#!/".as_slice(), &[b'x'; 300]].concat(),
    ] {
        assert!(!said(bytes).contains("throng:"));
    }
}

#[test]
fn a_privileged_program_is_warned_of_exactly_if_the_loader_would_ignore_the_library() {
    require!(Need::Root, Need::File("/usr/sbin/setcap"));
    Namespace::run(|_| {
        let dir = dir_with_throng();
        succeed(&mut dir.shell(
            r#"echo 'int main() { return getauxval(AT_SECURE); }' | cc -include sys/auxv.h -xc - -o plain
            mkdir nosuid; mount -t tmpfs -o nosuid,mode=755 none nosuid
            install -m 4755 plain setuid; install -m 2755 plain setgid; install -m 2745 plain locking
            install -m 4755 -o 1000 plain own; install -m 4755 plain nosuid/setuid
            for set in p ep i; do cp plain cap-$set; setcap cap_net_raw=$set cap-$set; done
            printf '#!./plain\n' > script; chmod 4755 script; printf '#!./setuid\n' > through; chmod 755 through
            cc empty.c -o empty; chmod 4755 empty; install -m 711 /bin/true hidden"#,
        ));
        let user = "setpriv --reuid=1000 --regid=1000 --clear-groups";
        let programs =
            "plain setuid setgid locking own nosuid/setuid cap-p cap-ep cap-i script through";
        let mut secure = 0;
        for how in [
            "",
            user,
            &format!("{user} --no-new-privs"),
            "setpriv --euid=1000",
        ] {
            for program in programs.split(' ') {
                // The second `env` has no capabilities left over from `setpriv`.
                let again = if how.starts_with(user) { "env" } else { "" };
                let script = format!("$throng run {how} {again} ./{program}");
                let output = plain_shell(&dir, &script).output().unwrap();
                let said = String::from_utf8_lossy(&output.stderr);
                let warnings = said.matches("throng: warning").count() as i32;
                assert_eq!(Some(warnings), output.status.code(), "{script}: {said}");
                secure += warnings;
            }
        }
        assert!(secure >= 15);
        let run = format!("{user} ./throng run");
        assert_warned(&dir, &run, "./empty", "is setuid");
        assert_warned(&dir, &run, "./hidden", "cannot be read");
    });
}

#[test]
fn a_program_that_cannot_see_the_library_starts_with_one_warning() {
    require!(Need::Root);
    let script = r#"mkdir hidden; THRONG_TMPDIR=$PWD/hidden $throng run unshare --mount \
        sh -c 'mount -t tmpfs none hidden; /bin/echo started' 2>&1"#;
    let said = succeed(&mut TestDir::new().shell(script));
    assert_one_warning(
        said.strip_suffix("started\n").unwrap(),
        "/bin/echo starts where throng's library cannot be opened",
    );
}
