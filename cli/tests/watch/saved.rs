//! The settings that `top`'s `W` key saves.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use throng_testkit::VirtualTerminal;

use crate::columns::until_header;
use crate::fake_proc::{FakeProc, PLAIN, write};
use crate::groups::host;
use crate::sandbox::Run;
use crate::screen::open;

const USUAL_HEADER: &str = "PID USER NI RES S %CPU▽ %MEM TIME+ nTH COMMAND";

struct Home {
    directory: TempDir,
    fake: FakeProc,
    file: PathBuf,
}

impl Home {
    fn new() -> Self {
        let (directory, fake) = host();
        fake.add(1, PLAIN);
        let file = directory.path().join(".config/throng/top.toml");
        Self {
            directory,
            fake,
            file,
        }
    }

    fn top(&self, options: &str) -> Command {
        let mut top = self.fake.throng(format!("top {options}").trim());
        top.env("HOME", self.directory.path());
        top
    }
}

#[test]
fn what_is_saved_comes_back_on_the_screen_and_changes_no_batch() {
    let home = Home::new();
    let batches = || ["-bn1", "-bn1 --by name", "--json -n1"].map(|line| home.top(line).listing());
    let before = batches();

    let mut terminal = open(home.top(""));
    terminal.press("fppid>\x15user \x1bOQRd7\rDW");
    terminal.until_it_shows("Saved in");
    let header = "PID NI RES S %CPU %MEM TIME+ nTH PPID△COMMAND";
    let mut terminal = open(home.top(""));
    until_header(&mut terminal, header);
    terminal.press("d");
    terminal.until(|text| text.contains("(now 7)") && text.contains("process 1 (plain)"));
    terminal.press("\rggPW");
    terminal.until_it_shows("Saved in");
    until_header(
        &mut open(home.top("")),
        "COUNT PROCS %CPU▽ RES GROWTH NEW/MIN HISTORY GROUP",
    );

    until_header(&mut open(home.top("-o-PPID")), header);
    until_header(&mut open(home.top("-A")), USUAL_HEADER);
    assert_eq!(batches(), before);
    let names = |path: PathBuf| {
        Vec::from_iter(
            fs::read_dir(path)
                .unwrap()
                .map(|own| own.unwrap().file_name()),
        )
    };
    assert_eq!(names(home.directory.path().join(".config")), ["throng"]);
    assert_eq!(names(home.file.with_file_name("")), ["top.toml"]);
}

#[test]
fn saving_replaces_the_file_whole_and_keeps_its_comments_its_mode_and_a_link_to_it() {
    let home = Home::new();
    let real = home.directory.path().join("dotfiles/top.toml");
    write(
        &real,
        "\u{feff}# Mine\r\ntree = false # for now\r\n\r\ncolumns = [\r\n 'pid', 'Command',\r\n]\r\ndelay = 2",
    );
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    fs::create_dir_all(home.file.parent().unwrap()).unwrap();
    symlink(&real, &home.file).unwrap();
    let old = real.metadata().unwrap();

    let mut terminal = open(home.top(""));
    until_header(&mut terminal, "PID %CPU▽COMMAND");
    terminal.press("VW");
    terminal.until_it_shows("Saved in");
    let (new, text) = (real.metadata().unwrap(), fs::read_to_string(&real).unwrap());
    assert!(text.contains("# Mine\ntree = true # for now\n"), "{text}");
    assert!(home.file.is_symlink() && new.ino() != old.ino() && new.mode() == old.mode());

    // A file that is being edited is not overwritten.
    write(&real, "tree = ");
    terminal.press("W");
    terminal.until_it_shows("Not saved: line 1");
    assert_eq!(fs::read_to_string(&real).unwrap(), "tree = ");
}

#[test]
fn a_wrong_file_is_refused_with_the_line_the_cause_and_the_way_out() {
    let home = Home::new();
    for (contents, cause) in [
        (&b"tree = true\nsort = %CPU"[..], "line 2: "),
        (
            b"\n\ntrees = true",
            "line 3: \"trees\" is not one of the settings columns, ",
        ),
        (b"[top]\ntree = true", "line 1: \"top\" is not one of"),
        (b"tree = 'yes'", "tree must be true or false"),
        (b"tree = true\ntree = false", "line 2: duplicate key"),
        (b"columns = 'PID'", "columns must be a list"),
        (b"columns = []", "columns must be a list"),
        (b"columns = ['PID', 'pid']", "\"PID\" twice"),
        (b"columns = [\"\\u001b[2J\"]", "cannot show \"\\u{1b}[2J\""),
        (b"sort = 'nonesuch'", "cannot sort by \"nonesuch\""),
        (
            b"group_sort = 'RES'\nby = 'wait'",
            "line 1: cannot sort groups by \"RES\"",
        ),
        (b"by = 'pid'", "by must be one of \"none\", "),
        (b"delay = -1", "delay must be a number of seconds"),
        (b"delay = nan", "delay must be a number of seconds"),
        (b"\xff\xfet\0", "not UTF-8"),
    ] {
        write(&home.file, contents);
        let mut terminal = VirtualTerminal::open(home.top(""), 400, 5).unwrap();
        assert_eq!(terminal.end().code(), Some(1));
        let message = terminal.text();
        assert!(
            [cause, "top.toml", "-A"]
                .iter()
                .all(|part| message.contains(part)),
            "{message}"
        );
    }
    home.top("-bn1").listing();
}
