//! Generates throng's man pages and shell completions, in a directory laid out like `/usr/share`:
//!
//! ```sh
//! cargo run -p throng-manual -- /usr/local/share
//! ```
//!
//! Only a man page's one-line summary is written here. Its SYNOPSIS is the command's `--help`, and the
//! rest is the command's page in `docs/`, which [`roff`] converts from Markdown. [`completion`] makes
//! the scripts for bash, zsh and fish.

mod completion;
mod roff;

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs, io};

use completion::root_command;

/// The text of `docs/NAME.md`.
macro_rules! markdown {
    ($name:literal) => {
        include_str!(concat!("../../docs/", $name, ".md"))
    };
}

/// A page in section 1 of the manual.
struct CommandPage {
    /// The subcommands that it documents. The page is named after the first. Each other subcommand
    /// gets a file that only includes this page, with roff's `.so` request.
    commands: &'static [&'static str],
    /// The one-line description in its NAME section.
    summary: &'static str,
    /// The text of its page in `docs/`.
    markdown: &'static str,
}

const COMMAND_PAGES: [CommandPage; 9] = [
    CommandPage {
        commands: &["ps"],
        summary: "list processes",
        markdown: markdown!("ps"),
    },
    CommandPage {
        commands: &["top"],
        summary: "watch processes and threads",
        markdown: markdown!("top"),
    },
    CommandPage {
        commands: &["pgrep", "pkill", "pidwait"],
        summary: "find, signal or wait for processes",
        markdown: markdown!("pgrep"),
    },
    CommandPage {
        commands: &["report"],
        summary: "say why the host is slow, and who does it",
        markdown: markdown!("report"),
    },
    CommandPage {
        commands: &["record"],
        summary: "record every thread all the time, and examine any past moment",
        markdown: markdown!("record"),
    },
    CommandPage {
        commands: &["limits"],
        summary: "find the limit that makes fork fail",
        markdown: markdown!("limits"),
    },
    CommandPage {
        commands: &["stuck"],
        summary: "show the threads that stay in uninterruptible sleep",
        markdown: markdown!("stuck"),
    },
    CommandPage {
        commands: &["snapshot", "replay"],
        summary: "save the state of all processes in a file, and examine it later",
        markdown: markdown!("snapshots"),
    },
    CommandPage {
        commands: &["run", "ipcs", "ipcrm"],
        summary: "System V IPC in user space",
        markdown: markdown!("run"),
    },
];

/// Writes the file at `path` relative to `share`, and creates its directory if needed.
fn write_file(share: &Path, path: &str, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let path = share.join(path);
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, contents)
}

/// Writes `throng-ps(1)` and the pages of the other subcommands.
fn write_command_pages(share: &Path) -> io::Result<()> {
    let mut root = root_command();
    for page in COMMAND_PAGES {
        // The `clap` definition of `ps` is an approximation for completion. Its real help is `PS_HELP`.
        let help = |&name: &&str| match root.find_subcommand_mut(name) {
            Some(command) if name != "ps" => command.render_help().to_string(),
            _ => throng_cli::PS_HELP.into(),
        };
        let synopses = Vec::from_iter(page.commands.iter().map(help));
        let names = Vec::from_iter(page.commands.iter().map(|name| format!("throng-{name}")));
        let see_also = ["throng(1)".into()];
        let text = roff::page(1, &names, page.summary, &synopses, page.markdown, &see_also);
        write_file(share, &format!("man/man1/{}.1", names[0]), text)?;
        for alias in &names[1..] {
            let link = format!(".so man1/{}.1\n", names[0]);
            write_file(share, &format!("man/man1/{alias}.1"), link)?;
        }
    }
    Ok(())
}

/// Writes `throng(1)`, which lists the subcommands and the privileges that they need.
fn write_overview_page(share: &Path) -> io::Result<()> {
    let command_pages = COMMAND_PAGES.map(|page| format!("throng-{}(1)", page.commands[0]));
    let see_also = [&command_pages[..], &["libthrong(3)".into()]].concat();
    let text = roff::page(
        1,
        &["throng".into()],
        "process tools for hosts with many threads",
        &[throng_cli::HELP.into()],
        markdown!("privileges"),
        &see_also,
    );
    write_file(share, "man/man1/throng.1", text)
}

/// The declarations in `throng.h`, without its preprocessor lines and its `extern "C"` block.
fn c_declarations() -> String {
    let header = include_str!("../../capi/include/throng.h");
    let is_boilerplate = |line: &&str| line.starts_with('#') || line.contains("extern \"C\"");
    let lines = header
        .lines()
        .skip_while(|line| !line.starts_with("#include"))
        .filter(|line| !is_boilerplate(line));
    let mut lines = Vec::from_iter(lines);
    // Removing lines leaves runs of blank ones.
    lines.dedup();
    format!("#include <throng.h>\n{}", lines.join("\n"))
}

/// Writes `libthrong(3)`, and a link to it under the name of each C function.
fn write_library_pages(share: &Path) -> io::Result<()> {
    let declarations = c_declarations();
    // A function's name is the word just before an opening parenthesis.
    let functions = declarations
        .split('(')
        .filter_map(|before| before.rsplit([' ', '*']).next())
        .filter(|name| name.starts_with("throng_"));
    for function in functions {
        let path = format!("man/man3/{function}.3");
        write_file(share, &path, ".so man3/libthrong.3\n")?;
    }
    let text = roff::page(
        3,
        &["libthrong".into()],
        "ID allocators and object caches for C",
        &[declarations],
        markdown!("c"),
        &["throng(1)".into()],
    );
    write_file(share, "man/man3/libthrong.3", text)
}

/// Writes every man page and completion script under the directory `share`.
fn write_all(share: &Path) -> io::Result<()> {
    write_command_pages(share)?;
    write_overview_page(share)?;
    write_library_pages(share)?;
    for (path, script) in completion::scripts() {
        write_file(share, path, script)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let result = match &env::args_os().collect::<Vec<_>>()[..] {
        [_, share] if !share.as_encoded_bytes().starts_with(b"-") => write_all(Path::new(share)),
        _ => Err(io::Error::other(
            "name a directory, such as /usr/local/share",
        )),
    };
    result.map_or_else(
        |error| {
            eprintln!("throng-manual: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_a_page_with_its_options_and_is_completed() {
        let share = tempfile::tempdir().unwrap();
        write_all(share.path()).unwrap();
        let read = |path: String| fs::read_to_string(share.path().join(path)).unwrap();
        let completion = read("bash-completion/completions/throng".into());
        for command in root_command().get_subcommands() {
            let name = command.get_name();
            let page = read(format!("man/man1/throng-{name}.1"));
            let page = page
                .strip_prefix(".so ")
                .map_or(page.clone(), |other| read(format!("man/{}", other.trim())))
                .replace('\\', "");
            assert!(
                throng_cli::HELP.contains(&format!("throng {name} ")),
                "{name}"
            );
            for option in command
                .get_arguments()
                .filter_map(clap::Arg::get_long)
                .map(|long| format!("--{long}"))
            {
                assert!(
                    (page.contains(&option) || option == "--format")
                        && completion.contains(&option),
                    "{name} {option}"
                );
            }
        }
        // `throng --help` has one line for each subcommand, so none is missing from `root_command`.
        assert_eq!(
            root_command().get_subcommands().count(),
            throng_cli::HELP
                .lines()
                .filter(|line| line.contains(" throng ")
                    && line.contains("  ")
                    && !line.contains(" --version")
                    && !line.contains("--help"))
                .count()
        );
    }
}
