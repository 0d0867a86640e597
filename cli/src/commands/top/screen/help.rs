//! The text of the help page, and of the key hints on the last line.

/// Keys and what they do. The page must fit a terminal of 80 by 24; the assertion below checks that
/// a key's 16 cells, a space and the text fit in 80.
pub const KEYS: [(&str, &str); 22] = [
    (
        "Arrows PgUp PgDn",
        "move the cursor, which then stays with its task; Home frees it",
    ),
    (
        "Enter",
        "show or hide a process's threads; show a group's tasks",
    ),
    (
        "D Tab",
        "details of the cursor's row: its wait, stack, rates and cgroup",
    ),
    ("H c", "threads or processes; command lines or names"),
    (
        "V t F5",
        "tree; in it, - folds a branch, + unfolds it, and * does all",
    ),
    (
        "g",
        "group by name, user, cgroup or wait; ! marks steady growth",
    ),
    (
        "w",
        "group by wait: state, system call, wait channel and futex",
    ),
    (
        "f F2",
        "choose columns, such as I/O, faults and run delay per second",
    ),
    ("P M T N", "sort by CPU, memory, time or PID"),
    (
        "< > F6 R",
        "sort by the previous or the next column; R reverses the order",
    ),
    (
        "/ L",
        "search, in command lines too; n or F3 finds the next",
    ),
    ("\\ o F4", "show only the rows with some text"),
    ("u", "show only one user's, or after ! all others'"),
    ("i S", "hide the idle; count reaped children's time"),
    ("= Esc", "show everything again, or go back to the groups"),
    ("k F9", "signal the cursor's process, after asking"),
    (
        "r F7 F8",
        "renice the cursor's thread, or all the threads of its process",
    ),
    ("1", "a meter for each CPU"),
    (
        "p d Space",
        "pause; change the delay; refresh everything now",
    ),
    ("W", "save the columns, order and view for next time"),
    ("h ? F1", "this page"),
    ("q F10", "quit"),
];

/// For a recording, each of these takes the place of the line of [`KEYS`] that it starts with.
pub const RECORDING_KEYS: [(&str, (&str, &str)); 3] = [
    (
        "k F9",
        (
            "[ ] { }",
            "the previous or next sample; the busiest of the next column",
        ),
    ),
    (
        "r F7 F8",
        ("b z Z", "go to a time; zoom the timeline in, or out"),
    ),
    (
        "p d Space",
        (
            "p d Space",
            "play or stop; change the delay; read the newest samples",
        ),
    ),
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
pub const HINTS: [(&str, &str); 14] = [
    ("h", "Help"),
    ("q", "Quit"),
    ("/", "Search"),
    ("H", "Threads"),
    ("V", "Tree"),
    ("g", "Group"),
    ("w", "Waits"),
    ("f", "Columns"),
    ("D", "Details"),
    ("\\", "Filter"),
    ("k", "Kill"),
    ("r", "Renice"),
    ("<>", "Sort"),
    ("p", "Pause"),
];

/// The further hints for a recording.
pub const RECORDING_HINTS: [(&str, &str); 5] = [
    ("[]", "Step"),
    ("{}", "Column"),
    ("b", "Go to"),
    ("p", "Play"),
    ("zZ", "Zoom"),
];

/// The further hints while the tree is shown.
pub const TREE_HINTS: [(&str, &str); 1] = [("-+*", "Fold")];

/// The hints on the page where columns are chosen.
pub const CHOOSER_HINTS: [(&str, &str); 4] = [
    ("Esc", "Done"),
    ("Space", "Show or hide"),
    ("Left Right", "Move"),
    (">", "Sort by it"),
];
