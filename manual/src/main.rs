//! Writes the man pages and the shell completions into a directory that is laid out like `/usr/share`.
//!
//! A page is a command's `--help` and then its page of the manual, so nothing is written twice.

mod completion;
mod roff;

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs, io};

use completion::throng;

macro_rules! page {
    ($name:literal) => {
        include_str!(concat!("../../docs/", $name, ".md"))
    };
}

/// The commands that share each page, and what they do.
const PAGES: [(&[&str], &str, &str); 7] = [
    (&["ps"], "list processes", page!("ps")),
    (&["top"], "watch processes and threads", page!("top")),
    (
        &["pgrep", "pkill"],
        "find or signal processes",
        page!("pgrep"),
    ),
    (
        &["limits"],
        "rank the limits that make fork fail",
        page!("limits"),
    ),
    (
        &["stuck"],
        "show the threads that stay in state D",
        page!("stuck"),
    ),
    (
        &["snapshot", "replay"],
        "freeze the process table, and study it later",
        page!("snapshots"),
    ),
    (
        &["run", "ipcs", "ipcrm"],
        "System V IPC in user space",
        page!("run"),
    ),
];

/// The header, without what is only for a compiler.
fn declarations() -> String {
    let header = include_str!("../../capi/include/throng.h");
    let is_scaffold = |line: &&str| line.starts_with('#') || line.contains("extern \"C\"");
    let lines = header
        .lines()
        .skip_while(|line| !line.starts_with("#include"))
        .filter(|line| !is_scaffold(line));
    let mut lines = Vec::from_iter(lines);
    lines.dedup();
    format!("#include <throng.h>\n{}", lines.join("\n"))
}

fn write_all(share: &Path) -> io::Result<()> {
    let write = |path: &str, contents: &[u8]| {
        let path = share.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, contents)
    };
    let mut throng = throng();
    let full = |name: &&str| format!("throng-{name}");
    for (names, purpose, manual) in PAGES {
        let help = |&name: &&str| match throng.find_subcommand_mut(name) {
            Some(command) if name != "ps" => command.render_help().to_string(),
            _ => throng_cli::PS_HELP.into(),
        };
        let (synopses, names) = (
            Vec::from_iter(names.iter().map(help)),
            Vec::from_iter(names.iter().map(full)),
        );
        write(
            &format!("man/man1/{}.1", names[0]),
            roff::page(1, &names, purpose, &synopses, manual, &["throng(1)".into()]).as_bytes(),
        )?;
        for other in &names[1..] {
            write(
                &format!("man/man1/{other}.1"),
                format!(".so man1/{}.1\n", names[0]).as_bytes(),
            )?;
        }
    }
    let name = ["throng".into()];
    let others = Vec::from_iter(
        PAGES
            .iter()
            .map(|page| full(&page.0[0]) + "(1)")
            .chain(["libthrong(3)".into()]),
    );
    let purpose = "process bookkeeping that stays fast in a crowd";
    write(
        "man/man1/throng.1",
        roff::page(
            1,
            &name,
            purpose,
            &[throng_cli::HELP.into()],
            page!("privileges"),
            &others,
        )
        .as_bytes(),
    )?;
    let header = [declarations()];
    for call in header[0]
        .split('(')
        .filter_map(|before| before.rsplit([' ', '*']).next())
        .filter(|name| name.starts_with("throng_"))
    {
        write(&format!("man/man3/{call}.3"), b".so man3/libthrong.3\n")?;
    }
    write(
        "man/man3/libthrong.3",
        roff::page(
            3,
            &["libthrong".into()],
            "IDs and object zones for C",
            &header,
            page!("c"),
            &["throng(1)".into()],
        )
        .as_bytes(),
    )?;

    for (path, script) in completion::scripts() {
        write(path, &script)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = match &env::args_os().collect::<Vec<_>>()[..] {
        [_, share] if !share.as_encoded_bytes().starts_with(b"-") => write_all(Path::new(share)),
        _ => Err(io::Error::other(
            "name a directory, such as /usr/local/share",
        )),
    };
    outcome.map_or_else(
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
        for command in throng().get_subcommands() {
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
        assert_eq!(
            throng().get_subcommands().count(),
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
