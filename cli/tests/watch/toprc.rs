//! `top` with a `toprc`, and the fields that one can choose.
//!
//! procps's `W` key wrote the files in `toprc/`. Each is named after its version.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use rustix::mount::{MountFlags, mount};
use throng_testkit::{Fixtures, Need, Procps, VirtualTerminal, require};

use crate::compare::{Comparison, DEFAULT_TOPRC};
use crate::fake_proc::{FakeProc, PLAIN, Process, write};
use crate::objects;
use crate::sandbox::{Reader, Run, Sandbox, THRONG, command, rows, text};

on_both_readers!(every_field_is_shown_as_procps_shows_it);

/// The `winflags` of [`DEFAULT_TOPRC`].
const FLAGS: u32 = 193_844;

/// The names of the fields, by number.
static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut top = command(THRONG, Reader::Automatic);
    rows(
        &top.args(["top", "-O"])
            .env("THRONG_PROCPS", "4.0.6")
            .listing(),
    )
});

/// The numbers of the first `count` fields, and whether each is shown. Those in `names` come first.
fn field_list(names: &str, count: usize) -> Vec<(usize, bool)> {
    let number = |name| NAMES.iter().position(|known| known == name).expect(name);
    let shown: Vec<_> = names.split_whitespace().map(number).collect();
    let hidden = (0..count).filter(|number| !shown.contains(number));
    let all = shown.iter().map(|&number| (number, true));
    all.chain(hidden.map(|number| (number, false))).collect()
}

/// [`DEFAULT_TOPRC`], but showing these fields.
pub fn with_fields(names: &str) -> String {
    let code = |(number, is_shown)| format!(" {}", 2 * (number + 37) + usize::from(is_shown));
    let list: String = field_list(names, 100).into_iter().map(code).collect();
    let (start, rest) = DEFAULT_TOPRC.split_once("fieldscur=").unwrap();
    format!(
        "{start}fieldscur={list}\n\t{}",
        &rest[rest.find("winflags").unwrap()..]
    )
}

/// Replaces the first value of each name in `changes`, which has words of the form `NAME=VALUE`.
fn changed(toprc: &str, changes: &str) -> String {
    let mut toprc = toprc.to_owned();
    for change in changes.split_whitespace() {
        let start = toprc.find(&change[..=change.find('=').unwrap()]).unwrap();
        let end = start + toprc[start..].find([',', '\n']).unwrap();
        toprc.replace_range(start..end, change);
    }
    toprc
}

/// A file in one of the formats before procps 4.0, with this list of fields in each window.
fn old_format(id: char, list: &[u8], values: &str) -> Vec<u8> {
    let header = format!(
        "top's Config File\nId:{id}, Mode_altscr=0, Mode_irixps=1, Delay_time=3.0, Curwin=0\n"
    );
    let rest = format!("\n\t{values}\n\tsummclr=1, msgsclr=1, headclr=3, taskclr=1\n");
    [
        header.into_bytes(),
        [b"Def\tfieldscur=", list, rest.as_bytes()]
            .concat()
            .repeat(4),
    ]
    .concat()
}

/// A file as procps 3.3.10 to 3.3.16 write it, sorted by PID.
fn version_3_3(names: &str) -> Vec<u8> {
    let byte = |(number, is_shown): (usize, bool)| number as u8 + 37 + 0x80 * u8::from(is_shown);
    let list: Vec<_> = field_list(names, 70).into_iter().map(byte).collect();
    old_format(
        'i',
        &list,
        "winflags=193844, sortindx=0, maxtasks=0, graph_cpus=0, graph_mems=0",
    )
}

#[test]
fn the_list_of_fields_is_that_of_procps() {
    for version in Procps::installed() {
        let mut ours = command(THRONG, Reader::Automatic);
        assert_eq!(
            ours.args(["top", "-O"])
                .env("THRONG_PROCPS", version.number())
                .listing(),
            command(version.program("top"), Reader::Automatic)
                .arg("-O")
                .listing()
        );
    }
}

fn every_field_is_shown_as_procps_shows_it(sandbox: &Sandbox) {
    Fixtures::start_all(sandbox.namespace).unwrap();
    let mut comparison = Comparison::new(sandbox);
    // These change between two runs, as time passes or other processes map the same libraries.
    // `scaled_values_are_those_of_procps` has them.
    let unstable = ["PID", "ELAPSED", "%CUU", "%CUC", "PSS", "PSfd", "USS"];
    for version in Procps::installed() {
        let mut names = rows(
            &command(version.program("top"), sandbox.reader)
                .arg("-O")
                .listing(),
        );
        names.retain(|name| !unstable.contains(&name.as_str()));
        for half in names.chunks(names.len().div_ceil(2)) {
            comparison.set_toprc(with_fields(&format!("PID {}", half.join(" "))));
            comparison.check(version, "-w512", &half[0]);
        }
    }
    comparison.finish();
}

#[test]
fn saved_files_and_toggles_give_the_frames_of_procps() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let [old, middle, new] = Procps::ALL;
        for version in Procps::ALL {
            require!(Need::ProcpsVersion(version));
        }
        sandbox.fixtures(&["users", "tree", "zombie", "threads"]);
        let mut comparison = Comparison::new(sandbox);
        let base = with_fields("PID USER NI COMMAND UID TTY RES Flags nMaj TIME SUPGRPS");
        let flipped =
            |bits: u32| changed(&base, &format!("winflags={}", FLAGS ^ bits)).into_bytes();
        let cases = [
            (old, include_bytes!("toprc/4.0.2").into(), ""),
            (new, include_bytes!("toprc/4.0.2").into(), "-c -o PID -ek"),
            (middle, include_bytes!("toprc/4.0.4").into(), "-w200"),
            (new, include_bytes!("toprc/4.0.6").into(), "-w200 -p 1,2"),
            (old, version_3_3("PID nTH GROUP COMMAND RSan"), ""),
            (
                old,
                old_format(
                    'a',
                    b"AEHIOQTWKNMBcdfgjplrsuvyzX",
                    "winflags=62777, sortindx=0, maxtasks=0",
                ),
                "-w100",
            ),
            // Left-aligned numbers and right-aligned text.
            (old, flipped(0x6_0000), "-w120"),
            // The three parts of the summary.
            (old, flipped(0x5000), "-p1"),
            (old, flipped(0x7000), "-p1 -1"),
            // A forest, of threads too. `-o` turns it off.
            (old, flipped(0x2), "-H -w150"),
            (old, flipped(0x2), "-o PID"),
            // Command lines, no idle tasks and each CPU, which the options reverse.
            (old, flipped(0x80a0), "-i -w150"),
            (old, flipped(0x80a0), "-c -1"),
            (
                old,
                changed(&base, "Fixed_widest=7 Zero_suppress=1 Summ_mscale=0").into(),
                "-w150",
            ),
            (
                old,
                changed(&base, "maxtasks=3 sortindx=0 winflags=193840").into(),
                "",
            ),
        ];
        for (number, (version, toprc, line)) in cases.into_iter().enumerate() {
            comparison.set_toprc(toprc);
            comparison.check(version, line, &format!("case {number}"));
        }
        comparison.finish();
    });
}

#[test]
fn scaled_values_are_those_of_procps() {
    require!(Need::Procps);
    Sandbox::run(Reader::Automatic, |sandbox| {
        let fake = FakeProc::new(sandbox.namespace.scratch().join("fake"));
        for (pid, size) in (1..).zip([
            0,
            7,
            9_999,
            10_000,
            123_456,
            3_000_000,
            1 << 27,
            1 << 33,
            1 << 44,
        ]) {
            let threads = size.clamp(1, 20_000) as u32;
            fake.add(
                pid,
                Process {
                    ticks: size,
                    threads,
                    user: 100_000 * pid,
                    ..PLAIN
                },
            );
            let io = format!(
                "rchar: 0\nwchar: 0\nsyscr: {size}\nsyscw: 0\nread_bytes: {size}\nwrite_bytes: 0\n"
            );
            fake.set(&format!("{pid}/io"), io);
            let sizes = [
                "Rss",
                "Pss",
                "Pss_Anon",
                "Pss_File",
                "Pss_Shmem",
                "Private_Clean",
                "Private_Dirty",
            ];
            let lines = (1..)
                .zip(sizes)
                .map(|(part, name)| format!("{name}: {} kB\n", size / part));
            fake.set(
                &format!("{pid}/smaps_rollup"),
                format!("0-1 [rollup]\n{}", lines.collect::<String>()),
            );
        }
        std::os::unix::fs::symlink("1", fake.root.join("self")).unwrap();
        rustix::mount::mount_bind(&fake.root, "/proc").unwrap();
        let comparison = Comparison::new(sandbox);
        let toprc = with_fields(
            "PID RUID nTH TIME TIME+ STARTED ELAPSED %CUU %CUC ioR ioRop PSS PSan PSfd PSsh USS",
        );
        for form in [0, 2, 4, 6] {
            comparison.set_toprc(changed(&toprc, &format!("Tics_scaled={form}")));
            let frames = comparison.frames(Procps::V4_0_2, "-w200 -o -PID");
            let [ours, theirs] = frames
                .each_ref()
                .map(|frame| frame.split_once("\n\n").unwrap().1);
            assert!(
                ours == theirs,
                "form {form}, ours:\n{ours}\nprocps:\n{theirs}"
            );
        }
    });
}

/// A home directory, and a host with two processes.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        let fake = FakeProc::new(home.0.path().join("proc"));
        fake.add(1, PLAIN);
        fake.add(
            2,
            Process {
                name: b"a-fifteen-bytes",
                ..PLAIN
            },
        );
        home
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        write(&self.0.path().join(name), contents);
    }

    fn throng(&self, line: &str) -> Command {
        let mut throng = command(THRONG, Reader::Automatic);
        throng.env("HOME", self.0.path()).current_dir(self.0.path());
        throng.args(line.split_whitespace());
        throng
    }

    fn top(&self, options: &str) -> Command {
        self.throng(&format!("top --proc proc {options}"))
    }
}

/// The header of a batch's table.
fn header(top: &mut Command) -> String {
    rows(&top.listing()).swap_remove(6)
}

const DEFAULT_HEADER: &str = "PID USER PR NI VIRT RES SHR S %CPU %MEM TIME+ COMMAND";

#[test]
fn the_first_file_that_exists_is_read_unless_an_option_ignores_it() {
    Sandbox::run(Reader::Automatic, |_| {
        mount("tmpfs", "/etc", "tmpfs", MountFlags::empty(), None).unwrap();
        let home = Home::new();
        assert_eq!(header(&mut home.top("-bn1")), DEFAULT_HEADER);
        write(Path::new("/etc/topdefaultrc"), with_fields("S"));
        assert_eq!(header(&mut home.top("-bn1")), "S");
        home.write(".config/procps/toprc", with_fields("NI"));
        assert_eq!(header(&mut home.top("-bn1")), "NI");
        home.write("xdg/procps/toprc", with_fields("PR"));
        let with_xdg = || {
            header(
                home.top("-bn1")
                    .env("XDG_CONFIG_HOME", home.0.path().join("xdg")),
            )
        };
        assert_eq!(with_xdg(), "PR");
        home.write(
            ".toprc",
            changed(&with_fields("COMMAND nFD"), "maxtasks=1 winflags=193812"),
        );
        assert_eq!(with_xdg(), "COMMAND nFD");

        assert_eq!(
            header(&mut home.top("-bn1 --fields ppid")),
            "PPID COMMAND nFD"
        );
        assert_eq!(header(&mut home.top("-bn1 -A")), DEFAULT_HEADER);
        let frame = &objects(&home.top("--json -n1").listing())[0];
        assert_eq!(frame["tasks"].as_array().unwrap().len(), 2);
    });
}

#[test]
fn the_screen_shows_the_saved_fields_in_their_order() {
    let home = Home::new();
    home.write(
        ".toprc",
        changed(&with_fields("COMMAND PID USED"), "sortindx=0"),
    );
    let mut terminal = VirtualTerminal::open(home.top(""), 26, 24).unwrap();
    let screen =
        terminal.until(|screen| screen.matches("3.9M").count() >= 2 && screen.contains("plain"));
    let table: Vec<_> = screen
        .lines()
        .map(str::trim_end)
        .skip_while(|line| !line.contains("PID"))
        .collect();
    assert_eq!(
        table[..3],
        [
            "COMMAND         PID▽  USED",
            "a-fifteen-byt     2   3.9M",
            "plain             1   3.9M"
        ]
    );
}

#[test]
fn the_system_toprc_forbids_an_ordinary_user_to_send_signals() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        mount("tmpfs", "/etc", "tmpfs", MountFlags::empty(), None).unwrap();
        write(Path::new("/etc/toprc"), "s\n5.0\n");
        let mut top = sandbox.line("top");
        top.unprivileged();
        let mut terminal = VirtualTerminal::open(top, 80, 24).unwrap();
        terminal.until_it_shows("testproc");
        terminal.press("k");
        terminal.until_it_shows("ecure mode");
    });
}

#[test]
fn a_file_that_an_editor_has_saved_is_read_alike() {
    let (home, toprc) = (Home::new(), with_fields("NI PID"));
    for edited in [
        format!("\u{feff}{}", toprc.replace('\n', "\r\n")),
        toprc.replace('\t', "    ").replace('\n', " \n\n"),
        toprc.replace('\n', "\r"),
        toprc.split_once('\n').unwrap().1.trim_end().into(),
        toprc.replace("Id:k", "Id:p") + "pipe\tOpen files\tlsof -p %d\n",
    ] {
        home.write(".toprc", &edited);
        assert_eq!(header(&mut home.top("-bn1")), "NI PID", "{edited}");
    }
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let (home, toprc) = (Home::new(), with_fields("PID"));
    let old = version_3_3("PID USER");
    let as_utf16 = toprc.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (contents, cause) in [
        (Vec::new(), "Id:"),
        (as_utf16, "UTF-16"),
        (
            old.iter()
                .map(|&byte| char::from(byte))
                .collect::<String>()
                .into(),
            "as UTF-8",
        ),
        (text(&old).into(), "as UTF-8"),
        (toprc[..1000].into(), "of its 4 windows"),
        (
            toprc.replacen(" 76 ", " ", 1).into(),
            "in window 1, fieldscur does not list every field",
        ),
        (
            toprc.replacen(" 76 ", " x ", 1).into(),
            "\"x\", which is not a field",
        ),
        (toprc.replacen(" 272", " 273", 1).into(), "field 99"),
        (toprc.replace("Id:k", "Id:c").into(), "Id:c"),
        (changed(&toprc, "Curwin=4").into(), "Curwin is \"4\""),
        (changed(&toprc, "sortindx=99").into(), "sort field 99"),
        (changed(&toprc, "Delay_time=soon").into(), "Delay_time"),
        (changed(&toprc, "Task_mscale=9").into(), "Task_mscale"),
    ] {
        home.write(".toprc", contents);
        let message = home.top("-bn1").error_line();
        assert!(
            [cause, ".toprc", "-A"]
                .iter()
                .all(|part| message.contains(part)),
            "{cause}: {message}"
        );
    }
    assert_eq!(header(&mut home.top("-Abn1")), DEFAULT_HEADER);
}

#[test]
fn filters_and_fields_that_a_snapshot_lacks_are_left_out_with_a_warning() {
    let home = Home::new();
    let filter =
        "begin: saved other filter data ---\nwindow #0, osel_tot=1\n\ttype=111,\tfilter=PID=2\n";
    home.write(
        ".toprc",
        changed(&with_fields("PID ENVIRON RSsh NI"), "sortindx=61") + filter,
    );
    home.throng("snapshot --proc proc -o saved").listing();
    let output = home.throng("top -bn1 --from saved").output().unwrap();
    assert_eq!(rows(&text(&output.stdout))[6..], ["PID NI", "1 0", "2 0"]);
    let warnings = text(&output.stderr);
    assert!(
        ["filters", "ENVIRON", "RSsh", "pss"]
            .iter()
            .all(|part| warnings.contains(part)),
        "{warnings}"
    );
}

#[test]
fn new_faults_are_counted_from_the_previous_frame() {
    let home = Home::new();
    let mut top = home.top("--json -d0.05 --fields vMn,vMj -o vMn");
    let mut top = top.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let lines = std::io::BufRead::lines(std::io::BufReader::new(top.stdout.take().unwrap()));
    let mut firsts = lines.map(|line| {
        let task = &objects(&line.unwrap())[0]["tasks"][0];
        [&task["pid"], &task["fields"]["vMn"], &task["fields"]["vMj"]]
            .map(|value| value.as_u64().unwrap())
    });
    assert_eq!(firsts.next(), Some([1, 0, 0]));
    let stat = home.0.path().join("proc/2/stat");
    home.write(
        "new",
        fs::read_to_string(&stat)
            .unwrap()
            .replace(" 90 0 0 ", " 97 0 2 "),
    );
    fs::rename(home.0.path().join("new"), stat).unwrap();
    assert_eq!(firsts.find(|first| first[0] != 1), Some([2, 7, 2]));
    assert_eq!(firsts.next(), Some([1, 0, 0]));
    top.kill().unwrap();
    top.wait().unwrap();
}
