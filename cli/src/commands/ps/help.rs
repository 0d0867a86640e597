//! The text of `ps --help` and `ps L`.

use crate::view::columns::Column;

/// What `ps --help` prints.
pub const USAGE: &str = "\
Usage: throng ps [OPTIONS]

Lists processes, with the options and the output of procps's ps. Letters with a dash, letters
without one and long options can be mixed. A LIST has commas or blanks between its items.

Which processes (the default is yours on this terminal; choices add up)
  -e, -A, ax            all
  a | x                 all that have a terminal | all of yours
  -d | -a               all but session leaders | those of them that have a terminal
  T                     all on this terminal
  -p, --pid LIST        by PID; -q LIST also keeps the list's order
  --ppid LIST           by parent
  -C LIST               by name
  -u, -U LIST           by effective or real user
  --group, -G LIST      by effective or real group
  -s LIST | -g LIST     by session | by session, or by group name
  -t LIST               by terminal; - is none
  --cgroup PREFIX       by the start of a cgroup's path
  r | -N                only the running | the ones not chosen

Which columns
  -f, -F, -l, -ly, -j   full, fuller, long, long with RSS, jobs; add -c, -M or -P for more
  u, v, l, j, s, X      user, memory, long, jobs, signals, registers
  -o LIST               these, each as KEYWORD[:WIDTH][=HEADER]; L lists the keywords
  -o '%p|%c'            columns by AIX's codes, with any text between them
  -O LIST               these, among the default ones

Threads, trees and order
  -L, -T, H             a row for each thread
  m, -m                 threads beneath their process
  f, --forest, -H       a tree
  --sort, k LIST        by these keywords; -KEYWORD descends

Output
  --json                one object a line
  c | e                 the name for the command | the environment after it
  n | S                 accounts as numbers | include reaped children's time
  h, --no-headers       no header; --headers repeats it every --lines N
  w, ww, --cols N       132 columns, no limit, or N
  --delimiter CHAR      this between columns, instead of padding
  --signames            signal masks as lists of names
  -D, --date-format FMT the column lstart in this strftime(3) format
  --proc DIR            read this procfs instead of /proc
  --from FILE           read this snapshot; - is standard input

Recordings (a TIME is 03:14, 2026-12-27 03:14:05, RFC 3339, @UNIX or -10m)
  --from DIR            read the newest sample in this directory of throng record
  --at TIME             the last sample at or before this time instead
  --exited              the tasks that ended instead, by default all of them
  --since, --until TIME those that ended from and until these times

THRONG_PROCPS=4.0.4 or 4.0.6 gives the output of that version of procps, instead of 4.0.2.
";

/// What `ps L` prints: each keyword and its header.
pub fn keywords() -> String {
    let line = |(keyword, column): (&str, &Column)| format!("{keyword:<12} {:<8}\n", column.header);
    Column::supported().into_iter().map(line).collect()
}
