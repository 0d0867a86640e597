//! Names and arguments that have broken other viewers.

use crate::sandbox::{Reader, Run, Sandbox, rows};

on_both_readers!(
    parentheses_and_newlines_in_a_name_shift_no_field,
    an_invalid_byte_is_shown_as_a_question_mark,
    no_control_byte_reaches_the_terminal,
    a_newline_in_an_argument_makes_no_second_row,
    a_long_user_name_is_cut_and_a_nameless_uid_is_a_number,
);

fn parentheses_and_newlines_in_a_name_shift_no_field(sandbox: &Sandbox) {
    let parent = sandbox.fixtures(&["names"]).pid("names");
    for (offset, name) in [(1, "nap (2) .sh"), (2, "(worker)"), (3, "a) R 1?b) S 2")] {
        let arguments = format!("-o s=,ppid=,nlwp=,ni=,comm= -p {}", parent + offset);
        assert_eq!(
            rows(&sandbox.ps(&arguments).listing()),
            [format!("S {parent} 1 0 {name}")]
        );
    }
}

fn an_invalid_byte_is_shown_as_a_question_mark(sandbox: &Sandbox) {
    let fixtures = sandbox.fixtures(&["names", "arguments"]);
    let name = format!("-o comm= -p {}", fixtures.pid("names") + 4);
    let arguments = format!("-o args= -p {}", fixtures.pid("arguments") + 1);
    for locale in ["C", "C.UTF-8"] {
        assert_eq!(
            sandbox.ps(&name).env("LANG", locale).listing(),
            "bad?byte\n"
        );
        // After one invalid byte, procps replaces every later non-ASCII byte too, including the é.
        let shown = sandbox.ps(&arguments).env("LANG", locale).listing();
        assert_eq!(shown, "arg-ff before?after caf??\n");
    }
}

fn no_control_byte_reaches_the_terminal(sandbox: &Sandbox) {
    sandbox.fixtures(&["names", "arguments", "threads"]);
    let every_text = "-eL -o comm,fname,ucmd,args:200,exe,cgroup,args";
    for arguments in [
        "-e",
        "-eLf",
        "axeww",
        "axfc",
        "axm",
        every_text,
        "-eL --json -o comm,args",
    ] {
        for locale in ["C", "C.UTF-8"] {
            let listing = sandbox.ps(arguments).env("LANG", locale).listing();
            let has_escape_text = ["[31mred", "[2J"].iter().any(|rest| listing.contains(rest));
            assert!(
                has_escape_text,
                "ps {arguments} lacks the rows that hold escape sequences:\n{listing}"
            );
            // A stray byte of 0x80 to 0x9F is a control code too, and decodes to U+FFFD.
            let stray = |c: char| c == '\u{fffd}' && !arguments.contains("--json");
            let control = listing
                .chars()
                .find(|&c| (c.is_control() && c != '\n') || stray(c));
            assert_eq!(control, None, "LANG={locale} ps {arguments}");
        }
    }
}

fn a_newline_in_an_argument_makes_no_second_row(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["arguments"]).pid("arguments") + 3;
    let listing = sandbox.ps(&format!("-o args= -p {pid}")).listing();
    assert_eq!(listing, "arg-newline one two tab?here\n");
}

fn a_long_user_name_is_cut_and_a_nameless_uid_is_a_number(sandbox: &Sandbox) {
    sandbox.fixtures(&["users"]);
    let shown = |column| {
        rows(
            &sandbox
                .ps(&format!("-C twenty,nameless -o {column}=,comm="))
                .listing(),
        )
    };
    assert_eq!(shown("user"), ["a-twent+ twenty", "4199 nameless"]);
    assert_eq!(
        shown("user:24"),
        ["a-twenty-letter-name twenty", "4199 nameless"]
    );
}

#[test]
fn a_security_label_ignores_the_width_and_ends_at_its_first_unprintable_byte() {
    Sandbox::run(Reader::Proc, |sandbox| {
        for (label, shown) in [
            ("docker-default (enforce)\n", "docker-default (enforce)"),
            ("ab\tcd\0", "ab"),
            ("é", "-"),
        ] {
            sandbox
                .namespace
                .cover("/proc/1/attr/current", label)
                .unwrap();
            let listing = sandbox.ps("-p 1 -o label:1=,pid=").listing();
            assert_eq!(rows(&listing), [format!("{shown} 1")]);
        }
    });
}
