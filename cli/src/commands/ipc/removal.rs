//! `throng ipcrm`, with the options of util-linux's.

use std::process::ExitCode;

use throng_sysv::Member;
use throng_sysv::ipc::{Error, Id, Key, Kind};

use super::{Place, inventory, noun};
use crate::view::{Failure, arguments, output::warn};

/// Removes objects from a namespace of throng run. Their waiters get EIDRM.
#[derive(clap::Parser)]
#[command(bin_name = "throng ipcrm", group = clap::ArgGroup::new("objects").required(true).multiple(true))]
pub struct Options {
    #[command(flatten)]
    place: Place,

    /// Remove the message queue with this id
    #[arg(short, long, value_name = "ID", group = "objects")]
    queue_id: Vec<i32>,

    /// Remove the message queue with this key
    #[arg(short = 'Q', long, value_name = "KEY", group = "objects", value_parser = key, allow_negative_numbers = true)]
    queue_key: Vec<Key>,

    /// Remove the shared memory segment with this id
    #[arg(short = 'm', long, value_name = "ID", group = "objects")]
    shmem_id: Vec<i32>,

    /// Remove the shared memory segment with this key
    #[arg(short = 'M', long, value_name = "KEY", group = "objects", value_parser = key, allow_negative_numbers = true)]
    shmem_key: Vec<Key>,

    /// Remove the semaphore set with this id
    #[arg(short, long, value_name = "ID", group = "objects")]
    semaphore_id: Vec<i32>,

    /// Remove the semaphore set with this key
    #[arg(short = 'S', long, value_name = "KEY", group = "objects", value_parser = key, allow_negative_numbers = true)]
    semaphore_key: Vec<Key>,

    /// Remove every object, or every one of a kind
    #[arg(short, long, value_name = "KIND", group = "objects", num_args = 0..=1, default_missing_value = "all")]
    all: Vec<Kinds>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kinds {
    Msg,
    Shm,
    Sem,
    #[value(hide = true)]
    All,
}

/// As C writes it, signed or not.
fn key(text: &str) -> Result<Key, &'static str> {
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

/// It goes on after a failure.
pub fn remove(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let options: Options = arguments::parse(words, 1);
    let namespace = options.place.open()?;
    let mut member = namespace.join()?;
    member.reap_dead();
    let mut status = ExitCode::SUCCESS;
    for (kind, ids, keys, whole) in [
        (Kind::Queue, options.queue_id, options.queue_key, Kinds::Msg),
        (
            Kind::Segment,
            options.shmem_id,
            options.shmem_key,
            Kinds::Shm,
        ),
        (
            Kind::Set,
            options.semaphore_id,
            options.semaphore_key,
            Kinds::Sem,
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
                find(&mut member, kind, key).and_then(|id| member.ipc().remove(kind, id)),
            );
        }
        if options
            .all
            .iter()
            .any(|&kinds| kinds == whole || kinds == Kinds::All)
        {
            for id in inventory::take(&mut member, kind)
                .into_iter()
                .map(|object| object.perm.id)
            {
                match member.ipc().remove(kind, id) {
                    // It has gone meanwhile.
                    Err(Error::Invalid) => {}
                    result => report(format!("id {}", id.0), result),
                }
            }
        }
    }
    Ok(status)
}

fn find(member: &mut Member, kind: Kind, key: Key) -> Result<Id, Error> {
    match kind {
        Kind::Queue => member.ipc().msgget(key, 0),
        Kind::Segment => member.ipc().shmget(key, 0, 0),
        Kind::Set => member.ipc().semget(key, 0, 0),
    }
}
