//! `throng ipcs` and `throng ipcrm`: listing and removing the System V objects in a namespace of
//! `throng run`. Such a namespace is a directory of shared files. Neither command touches the
//! kernel's objects.

mod inventory;
mod json;
mod limits;
mod removal;
mod tables;

use std::path::PathBuf;
use std::process::ExitCode;

use throng_preload::NAMESPACE_VARIABLE;
use throng_sysv::Namespace;
use throng_sysv::ipc::Kind;

use crate::launch::temp_dir::TempDir;
use crate::view::{Failure, arguments, output};

pub use removal::{Options as RemovalOptions, remove};

// The option that both commands share. A doc comment here would become part of `--help`.
#[derive(clap::Args)]
struct NamespaceOption {
    /// The namespace's directory; within throng run, that run's by default
    #[arg(long, value_name = "DIR")]
    namespace: Option<PathBuf>,
}

impl NamespaceOption {
    /// Opens the namespace that `--namespace` names, or else that of the enclosing `throng run`. It
    /// never creates one.
    fn open(self) -> Result<Namespace, Failure> {
        let inherited = || arguments::env_var(NAMESPACE_VARIABLE).map(PathBuf::from);
        let Some(directory) = self.namespace.or_else(inherited) else {
            let known = TempDir::for_namespaces()
                .iter()
                .flat_map(TempDir::namespaces)
                .map(|path| format!("\n  {}", path.display()))
                .collect::<String>();
            let hint = if known.is_empty() {
                ""
            } else {
                "; your private ones are:"
            };
            return Err(format!("no namespace is named (pass --namespace DIR, or use this within throng run){hint}{known}").into());
        };
        // Every namespace's directory has a file named `state`.
        match directory.join("state").try_exists() {
            Ok(false) => Err(format!(
                "{} holds no namespace (throng run --namespace DIR makes one)",
                directory.display()
            )
            .into()),
            _ => Ok(Namespace::open_existing(directory)?),
        }
    }
}

/// Lists the objects in a namespace of throng run, who waits on them, and who holds undo entries.
#[derive(clap::Parser)]
#[command(bin_name = "throng ipcs")]
pub struct Options {
    #[command(flatten)]
    namespace_option: NamespaceOption,

    /// List message queues
    #[arg(short, long)]
    queues: bool,

    /// List shared memory segments
    #[arg(short = 'm', long)]
    shmems: bool,

    /// List semaphore sets
    #[arg(short, long)]
    semaphores: bool,

    /// List all three kinds, as by default
    #[arg(short, long)]
    all: bool,

    /// Show the namespace's limits instead of its objects
    #[arg(short, long)]
    limits: bool,

    /// Print one JSON object for each line
    #[arg(long)]
    json: bool,
}

/// Runs `throng ipcs`. `args` starts with the command's name.
pub fn list(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let Options {
        namespace_option,
        queues,
        shmems,
        semaphores,
        all,
        limits,
        json,
    } = arguments::parse(args, 1);
    let is_all = all || !(queues || shmems || semaphores);
    let kinds = [
        (Kind::Queue, queues),
        (Kind::Segment, shmems),
        (Kind::Set, semaphores),
    ];
    let kinds: Vec<_> = (kinds.into_iter())
        .filter_map(|(kind, is_selected)| (is_selected || is_all).then_some(kind))
        .collect();
    let namespace = namespace_option.open()?;
    let mut member = namespace.join()?;
    if limits {
        let format = if json { limits::json } else { limits::tables };
        return output::print(&format(&kinds, member.ipc().limits()));
    }
    // No kernel cleans up after a process that dies in this namespace. Release what such processes
    // still hold, such as `SEM_UNDO` entries, so that it is not listed.
    member.reap_dead();
    let mut sections = Vec::new();
    for kind in kinds {
        let objects = inventory::list(&mut member, kind);
        sections.push(if json {
            objects.iter().map(json::line).collect()
        } else {
            tables::section(kind, &objects)
        });
    }
    output::print(&sections.join(if json { "" } else { "\n" }))
}

/// The name of a kind of object in messages.
fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Queue => "message queue",
        Kind::Segment => "shared memory segment",
        Kind::Set => "semaphore set",
    }
}
