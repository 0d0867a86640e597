//! Completion scripts for bash, zsh and fish, generated from the commands' `clap` definitions.

use std::collections::BTreeSet;

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, Command, ValueHint};
use clap_complete::Shell;

/// Appended to the bash script. The function that `clap_complete` generates, `_throng`, cannot complete
/// an item of a comma-separated list (`-o pid,nl`), or the argument of `-o` when `-o` is combined with
/// other letters (`-eo`). This wrapper handles those two cases. bash passes it the word being completed
/// as `$2`, and the previous word as `$3`. [`scripts`] replaces `KEYWORDS` with the keywords of `ps`.
const BASH_LIST_COMPLETION: &str = r#"
_throng_lists() {
    if [[ ${COMP_WORDS[1]} == ps && $3 =~ ^(-[a-zA-Z]*[oO]|--sort|--format)$ ]]; then
        local last=${2##*[,+-]}
        COMPREPLY=($(compgen -P "${2%"$last"}" -W 'KEYWORDS' -- "$last"))
    else
        _throng "$@"
    fi
}
complete -F _throng_lists -o bashdefault -o default throng
"#;

/// The keywords of `ps -o`: the first word of each line of `ps L`.
fn keywords() -> Vec<String> {
    let table = throng_cli::ps_keywords();
    Vec::from_iter(
        table
            .lines()
            .filter_map(|line| line.split(' ').next().map(String::from)),
    )
}

/// An approximation of `ps` as a `clap` command, for completion only. The real `ps` has its own
/// parser, because `clap` cannot express BSD options. The long options are taken from its help text.
fn ps_command() -> Command {
    let keywords = PossibleValuesParser::new(keywords());
    let long_names = throng_cli::PS_HELP
        .split([' ', ',', '\n', ';'])
        .filter_map(|word| word.strip_prefix("--"));
    let long_names = BTreeSet::from_iter(long_names);
    let long_option = |name: &'static str| match Arg::new(name).long(name) {
        option if name == "sort" => option.value_parser(keywords.clone()),
        option if name == "from" => option.value_hint(ValueHint::FilePath),
        option if name == "proc" => option.value_hint(ValueHint::DirPath),
        option if ["forest", "json", "no-headers", "headers", "signames"].contains(&name) => {
            option.action(ArgAction::SetTrue)
        }
        option => option.value_hint(ValueHint::Other),
    };
    let format = Arg::new("format")
        .short('o')
        .long("format")
        .value_parser(keywords.clone());
    Command::new("ps")
        .about("Lists processes")
        .disable_help_flag(true)
        .arg(Arg::new("help").long("help").action(ArgAction::Help))
        // The short options that take no argument.
        .args("AadeFfHjLlmNTw".chars().map(|letter| {
            Arg::new(letter.to_string())
                .short(letter)
                .action(ArgAction::SetTrue)
        }))
        // The short options that take an argument, other than `-o`.
        .args("CGgpqstUu".chars().map(|letter| {
            Arg::new(letter.to_string())
                .short(letter)
                .value_hint(ValueHint::Other)
        }))
        .args(long_names.into_iter().map(long_option))
        .arg(format)
}

/// The `throng` command with all its subcommands and their options.
pub fn root_command() -> Command {
    // `throng_cli` defines each command as a separate program, with a `bin_name` such as `throng top`.
    // As a subcommand it must be named just `top`.
    let as_subcommand = |command: Command| {
        let name = command
            .get_bin_name()
            .unwrap_or_default()
            .trim_start_matches("throng ")
            .to_owned();
        command.name(name)
    };
    let commands = throng_cli::commands().into_iter().map(as_subcommand);
    Command::new("throng")
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_subcommand(true)
        .subcommand(ps_command())
        .subcommands(commands)
}

/// Each shell's script, with its path relative to `/usr/share`.
pub fn scripts() -> [(&'static str, Vec<u8>); 3] {
    let script = |shell: Shell| {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut root_command(), "throng", &mut script);
        script
    };
    let list_completion = BASH_LIST_COMPLETION.replace("KEYWORDS", &keywords().join(" "));
    [
        (
            "bash-completion/completions/throng",
            [script(Shell::Bash), list_completion.into()].concat(),
        ),
        ("zsh/vendor-completions/_throng", script(Shell::Zsh)),
        ("fish/vendor_completions.d/throng.fish", script(Shell::Fish)),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn bash_completes_the_last_keyword_of_a_list() {
        let script = String::from_utf8(super::scripts()[0].1.clone()).unwrap();
        for (option, prefix, expected) in [
            ("-eo", "pid,nlw", "pid,nlwp"),
            ("--sort", "-pcp", "-pcpu"),
            ("-e", "--fore", "--forest"),
        ] {
            let query = format!(
                "COMP_WORDS=(throng ps {option} {prefix}) COMP_CWORD=3; _throng_lists throng {prefix} {option}; printf %s ${{COMPREPLY[*]}}"
            );
            let output = std::process::Command::new("bash")
                .args(["-c", &format!("{script}{query}")])
                .output()
                .unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
        }
    }
}
