//! Where throng differs from procps on purpose, as docs/ps.md lists. These check the correct results.

use throng_testkit::{Need, procps, require};

use crate::sandbox::{Reader, Run, Sandbox, command, host_ps, numbers, rows};

on_both_readers!(
    vsize_fgid_and_tty4_sort_by_what_they_show,
    a_sorted_tree_loses_no_process,
    thread_rows_under_m_show_their_own_values,
    selection_under_m_is_by_process,
    the_format_thread_works_under_m,
);

fn vsize_fgid_and_tty4_sort_by_what_they_show(sandbox: &Sandbox) {
    let fixtures = sandbox.fixtures(&["memory", "ids", "terminal"]);
    for key in ["vsize", "fgid"] {
        let values = numbers(&sandbox.ps(&format!("-e -o {key}= --sort={key}")).listing());
        assert!(
            values.is_sorted() && values[0] != values[values.len() - 1],
            "{key}: {values:?}"
        );
    }
    let terminal = fixtures.pid("terminal");
    let listing = sandbox
        .ps(&format!("-o pid= -p 1,{terminal} --sort=-tty4"))
        .listing();
    assert_eq!(numbers(&listing), [terminal, 1]);
}

fn a_sorted_tree_loses_no_process(sandbox: &Sandbox) {
    sandbox.fixtures(&["tree", "orphans", "names"]);
    let pids = |order: &str| {
        let mut pids = numbers(
            &sandbox
                .ps(&format!("-N -C throng -o pid= {order}"))
                .listing(),
        );
        pids.sort_unstable();
        pids
    };
    let all = pids("");
    assert!(all.len() > 40, "{all:?}");
    for order in [
        "--forest --sort=-pid",
        "--forest --sort=comm",
        "-H --sort=-pid",
    ] {
        assert_eq!(pids(order), all, "{order}");
    }
}

fn thread_rows_under_m_show_their_own_values(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["threads"]).pid("threads");
    let listed = |mode| {
        let columns = "tid=,cls=,ni=,pri=,rtprio=,psr=,oom=,wchan:30=";
        rows(
            &sandbox
                .ps(&format!("{mode} -p {pid} -o {columns}"))
                .listing(),
        )
    };
    let beneath = listed("m");
    assert_eq!(beneath[0], "- - - - - - - -");
    assert_eq!(beneath[1..], listed("-L"));
}

/// procps 4.0.2 crashes.
fn the_format_thread_works_under_m(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["threads"]).pid("threads");
    let listed = |mode| rows(&sandbox.ps(&format!("{mode} -p {pid} -o THREAD")).listing());
    let beneath = listed("-m");
    assert_eq!(beneath[0], "USER %CPU PRI SCNT WCHAN USER SYSTEM");
    assert_eq!(beneath.len(), 1 + 1 + 7);
    let priorities = |rows: &[String]| -> Vec<String> {
        let third = |row: &String| row.split(' ').nth(2).unwrap().to_owned();
        rows.iter().map(third).collect()
    };
    assert_eq!(priorities(&beneath[2..]), priorities(&listed("-L")[1..]));
}

/// procps loops forever when the only match is a thread that is not the leader.
fn selection_under_m_is_by_process(sandbox: &Sandbox) {
    sandbox.fixtures(&["threads"]);
    let by_thread = sandbox.ps("m -C own-ids -o tid=").output().unwrap();
    assert_eq!(
        (by_thread.status.code(), by_thread.stdout),
        (Some(1), vec![])
    );
    assert_eq!(
        rows(&sandbox.ps("m -C threads -o tid=").listing()).len(),
        1 + 7
    );
}

#[test]
fn the_keywords_are_those_of_procps_and_throngs_own() {
    require!(Need::Procps);
    let theirs = command(procps().unwrap(), Reader::Automatic)
        .arg("L")
        .listing();
    let theirs: Vec<_> = (theirs.lines())
        .filter(|line| !line.starts_with('_'))
        .collect();
    let ours = host_ps("L").listing();
    let (common, added): (Vec<_>, Vec<_>) = ours.lines().partition(|line| theirs.contains(line));
    assert_eq!(common, theirs);
    let added: Vec<_> = added
        .iter()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(
        added.join(" "),
        "container docker ended environ exit fds htprv htshr lended lifetime nivcsw nspid nstid nvcsw pcap pcaps pod run_delay runtime"
    );
}

#[test]
fn a_second_origin_is_an_error() {
    for options in [
        "--from a --from b",
        "--proc /proc --proc /proc",
        "--proc /proc --from a",
        "-aux --from=a --proc=/proc",
    ] {
        let error = host_ps(options).error_line();
        assert!(error.contains("cannot be combined or repeated"), "{error}");
    }
}
