//! The text of the help page, and of the key hints on the last line.

/// Keys and what they do. The page must fit a terminal of 80 by 24; the assertion below checks that
/// a key's 16 cells, a space and the text fit in 80.
pub const KEYS: [(&str, &str); 20] = [
    (
        "Arrows PgUp PgDn",
        "move the cursor, which then stays with its task; Home frees it",
    ),
    (
        "Enter",
        "show or hide a process's threads; show a group's tasks",
    ),
    ("H", "threads or processes"),
    ("V t F5", "tree"),
    (
        "g",
        "group by name, user or cgroup, or not; ! marks steady growth",
    ),
    ("c", "command lines or names"),
    ("P M T N", "sort by CPU, memory, time or PID"),
    ("< > F6", "sort by the previous or the next column"),
    ("R I", "reverse the order"),
    ("/ L", "search; n or F3 finds the next"),
    ("\\ o F4", "show only the rows with some text"),
    ("u", "show only one user's, or after ! all others'"),
    ("i S", "hide the idle; count reaped children's time"),
    ("= Esc", "show everything again, or go back to the groups"),
    ("k F9", "signal the cursor's process, after asking"),
    ("1", "a meter for each CPU"),
    ("p Z", "pause"),
    ("d Space", "change the delay; refresh now"),
    ("h ? F1", "this page"),
    ("q F10", "quit"),
];

const _: () = {
    let mut index = 0;
    while index < KEYS.len() {
        assert!(KEYS[index].0.len() <= 16 && KEYS[index].1.len() <= 63);
        index += 1;
    }
};

/// The hints on the last line. The most useful come first, because those that do not fit are
/// dropped.
pub const HINTS: [(&str, &str); 10] = [
    ("h", "Help"),
    ("q", "Quit"),
    ("/", "Search"),
    ("\\", "Filter"),
    ("H", "Threads"),
    ("V", "Tree"),
    ("g", "Group"),
    ("k", "Kill"),
    ("<>", "Sort"),
    ("p", "Pause"),
];
