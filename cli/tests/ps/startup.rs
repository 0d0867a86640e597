//! What `ps` does before its first row, which is nearly all that `ps -p` does.

use throng_testkit::{Call, Need, procps, require};

use crate::sandbox::{Reader, Run, Sandbox, command, listing_of};

#[test]
fn one_pid_loads_no_bpf_no_names_and_no_unused_part_of_the_locale() {
    require!(Need::File("/usr/lib/locale/C.utf8/LC_PAPER"));
    Sandbox::run(Reader::Automatic, |sandbox| {
        let (mut ps, mut opened) = (sandbox.ps("-p 1"), Vec::new());
        let output = sandbox.namespace.trace(&mut ps, |call| match call {
            Call::Open(path) => opened.extend(path.map(|path| path.display().to_string())),
            Call::Bpf(_) => opened.push("bpf()".into()),
        });
        assert_eq!(listing_of(&ps, &output.unwrap()).lines().count(), 2);
        let has = |text| opened.iter().any(|path| path.contains(text));
        assert!(has("/proc/1/stat") && has("LC_CTYPE"), "{opened:?}");
        for unwanted in [
            "bpf()",
            "/btf/",
            "nsswitch",
            "/etc/passwd",
            "libgcc",
            "LC_PAPER",
            "LC_MONETARY",
        ] {
            assert!(!has(unwanted), "{unwanted} is in {opened:?}");
        }
    });
}

#[test]
fn a_missing_locale_in_an_unused_category_means_c_as_in_procps() {
    require!(Need::Procps, Need::File("/usr/lib/locale/C.utf8"));
    Sandbox::run(Reader::Proc, |sandbox| {
        let pid = sandbox.fixtures(&["arguments"]).pid("arguments");
        let arguments = format!("-ww -o args= --ppid {pid}");
        let listings = ["C.UTF-8", "xx_XX.UTF-8"].map(|paper| {
            let mut reference = command(procps().unwrap(), Reader::Automatic);
            reference.args(arguments.split(' ')).env("LC_PAPER", paper);
            let ours = sandbox.ps(&arguments).env("LC_PAPER", paper).listing();
            assert_eq!(ours, reference.listing());
            ours
        });
        assert_eq!(listings.map(|listing| listing.is_ascii()), [false, true]);
    });
}
