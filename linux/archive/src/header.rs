//! The header, which is a file's first line.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use throng_scan::{Cgroups, Device, Pid, stored};

use crate::Metadata;
use crate::json::Object;
use crate::line::{Line, Value};

const FORMAT: &str = "throng-snapshot";
const VERSION: u64 = 1;
/// The most CPUs that a header may claim. It is several times what Linux allows.
const MAX_CPUS: u32 = 1 << 16;

pub const NOT_A_HEADER: &str = "this is not the header of a throng snapshot";

/// A duration in seconds, truncated to milliseconds.
fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

pub fn encode(metadata: &Metadata, object: &mut Object<'_>) {
    let host = &metadata.host;
    // `time` is the boot time plus the uptime. Each is truncated to milliseconds first, so that a
    // reader gets the boot time back by subtracting.
    let booted = host
        .booted
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let uptime = seconds(host.uptime);
    encode_at(metadata, [seconds(booted) + uptime, uptime], object);
}

/// As [`encode`], with this Unix time and uptime.
pub fn encode_at(metadata: &Metadata, [time, uptime]: [f64; 2], object: &mut Object<'_>) {
    let host = &metadata.host;
    object
        .text("type", "header")
        .text("format", FORMAT)
        .number("version", VERSION);
    object
        .text("host", &metadata.host_name)
        .text("arch", &metadata.architecture);
    object.decimal("time", time, 3).decimal("uptime", uptime, 3);
    object
        .number("utc_offset", metadata.utc_offset)
        .number_or_null("memory", host.memory_kib)
        .number("cpus", metadata.cpus.min(MAX_CPUS));
    object
        .number("page_size", metadata.page_bytes)
        .number_or_null("pid_max", host.pid_max);
    object
        .number_or_null("taken_by", metadata.taken_by.map(|pid| pid.0))
        .number("logins", metadata.logins);
    object
        .flag("has_args", metadata.has_arguments)
        .flag("has_pss", metadata.has_proportional_sizes);
    object.flag("has_thread_details", metadata.has_thread_details);
    // `watched` is the number of seconds between the two checks for threads in state D.
    object.decimal("watched", seconds(metadata.stuck_delay), 3);
    for (key, names) in [("users", &metadata.users), ("groups", &metadata.groups)] {
        object.object(key, |all| {
            names
                .iter()
                .for_each(|(id, name)| _ = all.text(&id.to_string(), name))
        });
    }
    object.object("terminals", |all| {
        metadata
            .terminals
            .iter()
            .for_each(|(device, name)| _ = all.text(&device.0.to_string(), name));
    });
    object.objects("numa", &metadata.numa_nodes, |range, (node, cpus)| {
        range
            .number("node", *node)
            .number("first", *cpus.start())
            .number("last", *cpus.end());
    });
    // `blocked` lists the processes for which a read of a file in `/proc/PID` hung.
    object.numbers("blocked", metadata.blocked.iter().map(|pid| pid.0));
    // `cgroups_unseen` has a message for each part of the cgroup hierarchy that could not be read.
    object.strings("cgroups_unseen", &metadata.cgroups.unseen);
}

/// Returns the metadata, in which the parts that come from later lines (see `host_lines`) are still
/// empty.
pub fn decode(line: &Line<'_>) -> Result<Metadata, String> {
    if !line
        .bytes("format")
        .is_ok_and(|format| format == FORMAT.as_bytes())
    {
        return Err(NOT_A_HEADER.into());
    }
    match line.get("version")?.number()? {
        VERSION => {}
        0 => return Err("there is no version 0".into()),
        newer => {
            return Err(format!(
                "version {newer} is newer than this throng, which reads up to {VERSION} (upgrade it)"
            ));
        }
    }
    fn optional<T: TryFrom<i128>>(line: &Line<'_>, key: &str) -> Result<Option<T>, String> {
        line.get(key)?.non_null().map(Value::number).transpose()
    }
    let (time, cpus, page) = (line.get("time")?, line.get("cpus")?, line.get("page_size")?);
    let host = stored::host(
        time.time()?,
        line.get("uptime")?.time()?,
        optional(line, "memory")?,
        optional(line, "pid_max")?,
    );
    let cpu_range = |range: Value<'_>| {
        let range = range.object()?;
        Ok((
            range.get("node")?.number()?,
            range.get("first")?.number()?..=range.get("last")?.number()?,
        ))
    };
    let terminal =
        |(device, name): (u32, Vec<u8>)| (Device(device), name.escape_ascii().to_string());
    let mut cgroups = Cgroups::default();
    cgroups.unseen = line
        .get("cgroups_unseen")?
        .items(|message| Ok(message.text()?.replace(char::is_control, "?")))?;
    Ok(Metadata {
        cgroup_fs: Default::default(),
        namespaces: Default::default(),
        // `host` is `None` if `time`, or the boot time computed from it, overflows a `SystemTime`.
        host: host.ok_or_else(|| time.expected("a time that a clock can hold"))?,
        host_name: line.bytes("host")?.into(),
        architecture: line.get("arch")?.text()?.into(),
        utc_offset: line.get("utc_offset")?.number()?,
        cpus: Some(cpus.number()?)
            .filter(|&count| count <= MAX_CPUS)
            .ok_or_else(|| cpus.expected(format_args!("at most {MAX_CPUS}")))?,
        page_bytes: Some(page.number::<u32>()?)
            .filter(|&bytes| bytes.is_power_of_two() && bytes >= 1024)
            .ok_or_else(|| page.expected("a power of two from 1024 up"))?,
        taken_by: optional(line, "taken_by")?.map(Pid),
        logins: line.get("logins")?.number()?,
        has_arguments: line.get("has_args")?.flag()?,
        has_proportional_sizes: line.get("has_pss")?.flag()?,
        has_thread_details: line.get("has_thread_details")?.flag()?,
        users: by_number(line.get("users")?)?,
        groups: by_number(line.get("groups")?)?,
        terminals: by_number(line.get("terminals")?)?
            .into_iter()
            .map(terminal)
            .collect(),
        numa_nodes: line.get("numa")?.items(cpu_range)?,
        blocked: line.get("blocked")?.items(|pid| pid.number().map(Pid))?,
        files: BTreeMap::new(),
        cgroups,
        stuck_delay: line.get("watched")?.time()?,
        stuck: BTreeMap::new(),
        interval: None,
    })
}

/// Decodes an object that maps numbers to names, such as `{"0":"root"}`. A name that is not UTF-8
/// also has its original bytes under a key such as `0_hex`.
fn by_number(names: Value<'_>) -> Result<BTreeMap<u32, Vec<u8>>, String> {
    let names = names.object()?;
    let hex = names
        .values()
        .filter_map(|value| Some((value.key().strip_suffix("_hex")?, value)));
    let hex: HashMap<_, _> = hex.collect();
    let numbered = names
        .values()
        .filter_map(|value| Some((value.key().parse().ok()?, value)));
    let name = |value: Value<'_>| match hex.get(value.key()) {
        Some(hex) => hex.original_bytes(value.text()?.as_bytes()),
        None => Ok(value.text()?.as_bytes().into()),
    };
    numbered
        .map(|(number, value)| Ok((number, name(value)?)))
        .collect()
}
