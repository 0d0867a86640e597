//! The options of `pgrep`, `pkill` and `pidwait`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::view::arguments;
use crate::view::origin::OriginOptions;
use crate::view::signal::Signal;

/// Lists the processes that meet every criterion. Lists have commas between their items.
#[derive(clap::Parser)]
#[command(
    bin_name = "throng pgrep",
    mut_args = arguments::allow_repetition,
    infer_long_args = true
)]
pub struct List {
    /// Put this between the results
    #[arg(
        short,
        long,
        value_name = "STRING",
        default_value = "\n",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    pub delimiter: OsString,
    /// Show each one's name
    #[arg(short, long)]
    pub list_name: bool,
    /// Show each one's command line
    #[arg(short = 'a', long)]
    pub list_full: bool,
    /// List nothing; the exit status tells whether anything matched
    #[arg(long, conflicts_with_all = ["list_name", "list_full"])]
    pub quiet: bool,
    /// The same as --inverse
    #[arg(short = 'v', id = "v", conflicts_with_all = ["newest", "oldest"])]
    pub inverse: bool,
    /// Match and list threads
    #[arg(short = 'w', long)]
    pub lightweight: bool,
    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub origin: OriginOptions,
}

/// Signals the processes that meet every criterion. Lists have commas between their items.
#[derive(clap::Parser)]
#[command(
    bin_name = "throng pkill",
    override_usage = "throng pkill [-SIGNAL] [OPTIONS] [PATTERN]"
)]
#[command(args_override_self = true, infer_long_args = true)]
pub struct Kill {
    /// Name each process that was signalled
    #[arg(short, long)]
    pub echo: bool,
    /// Name each process that would be signalled, and send nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Name them by their command lines
    #[arg(long)]
    pub list_full: bool,
    /// Send this number with the signal, as sigqueue does
    #[arg(short, long, value_name = "VALUE", allow_hyphen_values = true)]
    pub queue: Option<i32>,
    /// Free the memory of each killed process at once, with process_mrelease
    #[arg(short, long)]
    pub mrelease: bool,
    #[command(flatten)]
    pub filter: Filter,
}

/// Waits until the processes that meet every criterion have exited. Lists have commas between their items.
#[derive(clap::Parser)]
#[command(
    bin_name = "throng pidwait",
    args_override_self = true,
    infer_long_args = true
)]
pub struct Wait {
    /// Name each process before waiting
    #[arg(short, long)]
    pub echo: bool,
    /// Name them by their command lines
    #[arg(long)]
    pub list_full: bool,
    /// The same as --inverse
    #[arg(short = 'v', id = "v", conflicts_with_all = ["newest", "oldest"])]
    pub inverse: bool,
    /// Match and wait for threads
    #[arg(short = 'w', long)]
    pub lightweight: bool,
    #[command(flatten)]
    pub filter: Filter,
}

// The options that the three commands share. A doc comment here would become part of `--help`.
#[derive(clap::Args)]
pub struct Filter {
    /// An extended regular expression, to be found in the name
    pub pattern: Option<OsString>,
    /// Print how many match
    #[arg(short, long)]
    pub count: bool,
    /// Look for the pattern in the command line
    #[arg(short, long)]
    pub full: bool,
    /// The pattern must match the whole text
    #[arg(short = 'x', long)]
    pub exact: bool,
    /// Take capitals and small letters as the same
    #[arg(short, long)]
    pub ignore_case: bool,
    /// Take those that do not match
    #[arg(long, conflicts_with_all = ["newest", "oldest"])]
    pub inverse: bool,
    /// Only the match that started last
    #[arg(short, long, conflicts_with = "oldest")]
    pub newest: bool,
    /// Only the match that started first
    #[arg(short, long)]
    pub oldest: bool,
    /// Started at least this long ago
    #[arg(short = 'O', long, value_name = "SECONDS", allow_hyphen_values = true)]
    pub older: Option<i64>,
    /// With one of these numbers
    #[arg(short, long, value_name = "PIDS")]
    pub pid: Option<OsString>,
    /// A child of one of these
    #[arg(short = 'P', long, value_name = "PIDS", allow_hyphen_values = true)]
    pub parent: Option<OsString>,
    /// In one of these process groups; 0 is this command's
    #[arg(short = 'g', long, value_name = "PGIDS", allow_hyphen_values = true)]
    pub pgroup: Option<OsString>,
    /// In one of these sessions; 0 is this command's
    #[arg(short, long, value_name = "SIDS", allow_hyphen_values = true)]
    pub session: Option<OsString>,
    /// On one of these terminals, named without /dev/
    #[arg(short, long, value_name = "NAMES")]
    pub terminal: Option<OsString>,
    /// With one of these effective users
    #[arg(short = 'u', long, value_name = "USERS")]
    pub euid: Option<OsString>,
    /// With one of these real users
    #[arg(short = 'U', long, value_name = "USERS")]
    pub uid: Option<OsString>,
    /// With one of these real groups
    #[arg(short = 'G', long, value_name = "GROUPS")]
    pub group: Option<OsString>,
    /// In one of these states, such as D,Z
    #[arg(short, long, value_name = "STATES")]
    pub runstates: Option<String>,
    /// With the number that this file holds; - is standard input
    #[arg(short = 'F', long, value_name = "FILE")]
    pub pidfile: Option<PathBuf>,
    /// Fail unless that file is locked
    #[arg(short = 'L', long, requires = "pidfile")]
    pub logpidfile: bool,
    /// Leave out this command's ancestors
    #[arg(short = 'A', long)]
    pub ignore_ancestors: bool,
    /// With a handler for the signal
    #[arg(short = 'H', long)]
    pub require_handler: bool,
    /// The signal, by name or number
    #[arg(long, default_value = "TERM", value_parser = Signal::parse)]
    pub signal: Signal,
    /// In one of these cgroups of version 2
    #[arg(long, value_name = "PATHS")]
    pub cgroup: Option<OsString>,
    /// With one of these in its environment, each NAME or NAME=VALUE
    #[arg(long, value_name = "VARIABLES")]
    pub env: Option<OsString>,
    /// In the namespaces of this process
    #[arg(long, value_name = "PID")]
    pub ns: Option<u32>,
    /// The namespaces that --ns compares; all of them by default
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    pub nslist: Vec<Namespace>,
    /// Quote the names and command lines that are shown, for a shell to read
    #[arg(short = 'Q', long)]
    pub shell_quote: bool,
    /// Show the version
    #[arg(short = 'V', long)]
    pub version: bool,
}

// A kind of Linux namespace, as `--nslist` names it.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Namespace {
    Ipc,
    Mnt,
    Net,
    Pid,
    User,
    Uts,
}

/// Rewrites the first argument of the form `-SIGNAL`, such as `-9` or `-HUP`, as `--signal=SIGNAL`,
/// which clap can parse. The value of `--queue` and anything after `--` are left alone.
pub fn with_long_signal(args: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let is_signal = |arg: &Vec<u8>| {
        let name = arg
            .strip_prefix(b"-")
            .and_then(|name| str::from_utf8(name).ok());
        name.is_some_and(|name| Signal::parse(name).is_ok())
    };
    let is_value = |index: usize| matches!(&args[index - 1][..], b"-q" | b"--queue");
    let options = args
        .iter()
        .enumerate()
        .skip(1)
        .take_while(|(_, arg)| *arg != b"--");
    let mut args = args.to_vec();
    if let Some((index, arg)) = options
        .into_iter()
        .find(|&(index, arg)| is_signal(arg) && !is_value(index))
    {
        args[index] = [b"--signal=", &arg[1..]].concat();
    }
    args
}
