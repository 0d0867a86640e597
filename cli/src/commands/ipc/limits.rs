//! The output of `ipcs -l`: a namespace's limits, under the names that `throng run --limit` takes.

use throng_preload::Sysctl;
use throng_sysv::ipc::{Kind, Limits};

fn of_kind(kind: Kind) -> impl Iterator<Item = &'static Sysctl> {
    Sysctl::ALL.iter().filter(move |sysctl| sysctl.kind == kind)
}

/// A table for each of `kinds`.
pub fn tables(kinds: &[Kind], limits: Limits) -> String {
    let table = |&kind: &Kind| {
        let title = match kind {
            Kind::Queue => "Message Queue",
            Kind::Segment => "Shared Memory",
            Kind::Set => "Semaphore",
        };
        let rows = of_kind(kind).map(|sysctl| {
            let Sysctl { name, meaning, .. } = sysctl;
            format!("{name} {:20} {meaning}\n", sysctl.value(limits))
        });
        format!(
            "------ {title} Limits --------\n{}",
            String::from_iter(rows)
        )
    };
    kinds.iter().map(table).collect::<Vec<_>>().join("\n")
}

/// One line of JSON, with a key for each limit of `kinds`.
pub fn json(kinds: &[Kind], limits: Limits) -> String {
    let sysctls = kinds.iter().copied().flat_map(of_kind);
    let pairs = sysctls.map(|sysctl| (sysctl.name, sysctl.value(limits)));
    format!("{}\n", serde_json::Value::from_iter(pairs))
}
