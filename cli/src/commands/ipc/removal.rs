//! `throng ipcrm`, which chooses objects with the same options as util-linux's `ipcrm`.

use std::process::ExitCode;

use throng_sysv::Member;
use throng_sysv::ipc::{Error, Id, Key, Kind};

use super::{NamespaceOption, inventory, noun};
use crate::view::{Failure, arguments, output::warn};

/// Removes objects from a namespace of throng run. Their waiters get EIDRM.
#[derive(clap::Parser)]
#[command(bin_name = "throng ipcrm", group = clap::ArgGroup::new("objects").required(true).multiple(true))]
pub struct Options {
    #[command(flatten)]
    namespace_option: NamespaceOption,

    /// Remove the message queue with this id
    #[arg(short, long, value_name = "ID", group = "objects")]
    queue_id: Vec<i32>,

    /// Remove the message queue with this key
    #[arg(short = 'Q', long, value_name = "KEY", group = "objects", value_parser = parse_key, allow_negative_numbers = true)]
    queue_key: Vec<Key>,

    /// Remove the shared memory segment with this id
    #[arg(short = 'm', long, value_name = "ID", group = "objects")]
    shmem_id: Vec<i32>,

    /// Remove the shared memory segment with this key
    #[arg(short = 'M', long, value_name = "KEY", group = "objects", value_parser = parse_key, allow_negative_numbers = true)]
    shmem_key: Vec<Key>,

    /// Remove the semaphore set with this id
    #[arg(short, long, value_name = "ID", group = "objects")]
    semaphore_id: Vec<i32>,

    /// Remove the semaphore set with this key
    #[arg(short = 'S', long, value_name = "KEY", group = "objects", value_parser = parse_key, allow_negative_numbers = true)]
    semaphore_key: Vec<Key>,

    /// Remove every object, or every one of a kind
    #[arg(short, long, value_name = "KIND", group = "objects", num_args = 0..=1, default_missing_value = "all")]
    all: Vec<KindArgument>,
}

// The argument of `--all`. `All` is its value when the option is given without one.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum KindArgument {
    Msg,
    Shm,
    Sem,
    #[value(hide = true)]
    All,
}

/// Parses a key as C writes integers: in decimal, in octal after `0`, or in hexadecimal after `0x`.
/// It may be given as a signed or an unsigned 32-bit value.
fn parse_key(text: &str) -> Result<Key, &'static str> {
    let number = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => i64::from_str_radix(digits, 16),
        None => i64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    };
    match number {
        Ok(0) => Err("private objects have no key, so give an id"),
        Ok(number @ -0x8000_0000..=0xffff_ffff) => Ok(Key(number as i32)),
        _ => Err("a key is a 32-bit number, such as 42 or 0x2a"),
    }
}

/// Runs `throng ipcrm`. If an object cannot be removed, it warns, goes on to the rest, and exits
/// with status 1.
pub fn remove(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let options: Options = arguments::parse(args, 1);
    let namespace = options.namespace_option.open()?;
    let mut member = namespace.join()?;
    member.reap_dead();
    let mut status = ExitCode::SUCCESS;
    for (kind, ids, keys, kind_argument) in [
        (
            Kind::Queue,
            options.queue_id,
            options.queue_key,
            KindArgument::Msg,
        ),
        (
            Kind::Segment,
            options.shmem_id,
            options.shmem_key,
            KindArgument::Shm,
        ),
        (
            Kind::Set,
            options.semaphore_id,
            options.semaphore_key,
            KindArgument::Sem,
        ),
    ] {
        let mut report = |name: String, result| {
            if let Err(error) = result {
                let cause = if matches!(error, Error::Invalid | Error::NoKey) {
                    "there is none".into()
                } else {
                    error.to_string()
                };
                warn(format_args!(
                    "cannot remove the {} with {name}: {cause}",
                    noun(kind)
                ));
                status = ExitCode::FAILURE;
            }
        };
        for id in ids {
            report(format!("id {id}"), member.ipc().remove(kind, Id(id)));
        }
        for key in keys {
            report(
                format!("key {:#010x}", key.0),
                find_by_key(&mut member, kind, key).and_then(|id| member.ipc().remove(kind, id)),
            );
        }
        if options
            .all
            .iter()
            .any(|&given| given == kind_argument || given == KindArgument::All)
        {
            for id in inventory::list(&mut member, kind)
                .into_iter()
                .map(|object| object.perm.id)
            {
                match member.ipc().remove(kind, id) {
                    // Another process has removed it since it was listed.
                    Err(Error::Invalid) => {}
                    result => report(format!("id {}", id.0), result),
                }
            }
        }
    }
    Ok(status)
}

/// The ID of the existing object with this key.
fn find_by_key(member: &mut Member, kind: Kind, key: Key) -> Result<Id, Error> {
    match kind {
        Kind::Queue => member.ipc().msgget(key, 0),
        Kind::Segment => member.ipc().shmget(key, 0, 0),
        Kind::Set => member.ipc().semget(key, 0, 0),
    }
}
