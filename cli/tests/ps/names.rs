//! Names and arguments that have broken other viewers.

use crate::stage::{Reader, Run, Stage, rows};

on_both_readers!(
    parentheses_and_newlines_in_a_name_shift_no_field,
    an_invalid_byte_is_shown_as_a_question_mark,
    no_control_byte_reaches_the_terminal,
    a_newline_in_an_argument_makes_no_second_row,
    a_long_user_name_is_cut_and_a_nameless_uid_is_a_number,
);

fn parentheses_and_newlines_in_a_name_shift_no_field(stage: &Stage) {
    let parent = stage.zoo(&["names"]).pid("names");
    for (offset, name) in [(1, "nap (2) .sh"), (2, "(worker)"), (3, "a) R 1?b) S 2")] {
        let arguments = format!("-o s=,ppid=,nlwp=,ni=,comm= -p {}", parent + offset);
        assert_eq!(
            rows(&stage.ps(&arguments).listing()),
            [format!("S {parent} 1 0 {name}")]
        );
    }
}

fn an_invalid_byte_is_shown_as_a_question_mark(stage: &Stage) {
    let zoo = stage.zoo(&["names", "arguments"]);
    let name = format!("-o comm= -p {}", zoo.pid("names") + 4);
    let arguments = format!("-o args= -p {}", zoo.pid("arguments") + 1);
    for locale in ["C", "C.UTF-8"] {
        assert_eq!(stage.ps(&name).env("LANG", locale).listing(), "bad?byte\n");
        // After one invalid byte procps trusts none of the rest, so the é goes too.
        let shown = stage.ps(&arguments).env("LANG", locale).listing();
        assert_eq!(shown, "arg-ff before?after caf??\n");
    }
}

fn no_control_byte_reaches_the_terminal(stage: &Stage) {
    stage.zoo(&["names", "arguments", "threads"]);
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
            let listing = stage.ps(arguments).env("LANG", locale).listing();
            let harmless_rest = ["[31mred", "[2J"].iter().any(|rest| listing.contains(rest));
            assert!(
                harmless_rest,
                "ps {arguments} lost the escapes' rows:\n{listing}"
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

fn a_newline_in_an_argument_makes_no_second_row(stage: &Stage) {
    let pid = stage.zoo(&["arguments"]).pid("arguments") + 3;
    let listing = stage.ps(&format!("-o args= -p {pid}")).listing();
    assert_eq!(listing, "arg-newline one two tab?here\n");
}

fn a_long_user_name_is_cut_and_a_nameless_uid_is_a_number(stage: &Stage) {
    stage.zoo(&["users"]);
    let shown = |column| {
        rows(
            &stage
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
fn a_security_label_is_never_cut_and_ends_where_it_is_not_plain() {
    Stage::run(Reader::Proc, |stage| {
        for (label, shown) in [
            ("docker-default (enforce)\n", "docker-default (enforce)"),
            ("ab\tcd\0", "ab"),
            ("é", "-"),
        ] {
            stage
                .namespace
                .cover("/proc/1/attr/current", label)
                .unwrap();
            let listing = stage.ps("-p 1 -o label:1=,pid=").listing();
            assert_eq!(rows(&listing), [format!("{shown} 1")]);
        }
    });
}
