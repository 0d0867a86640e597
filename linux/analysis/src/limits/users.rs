//! `RLIMIT_NPROC`, counted as the kernel counts it.
//!
//! Since Linux 5.14 the kernel keeps a count of tasks for each real user in each user namespace:
//! an *account* here, and `struct ucounts` there. A task counts in its own account, then in that of
//! its namespace's owner in the parent namespace, and so on upward. As in `is_rlimit_overlimit`, a
//! fork fails if the first count would exceed the caller's soft limit, or if a later one would
//! exceed the soft limit that the namespace beneath it was created under.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use throng_scan::namespaces::NamespaceTree;
use throng_scan::{Fields, Pid, State, Task};

use super::consumers::Usage;
use super::{Input, Kind, Limit, Report, count_processes};

/// `CAP_SYS_ADMIN` and `CAP_SYS_RESOURCE`.
const EXEMPTING_CAPABILITIES: u64 = 1 << 21 | 1 << 24;
/// How deeply Linux lets user namespaces nest. It also ends a loop in a damaged snapshot.
const MAX_DEPTH: usize = 33;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Account {
    user: u32,
    /// The user namespace, unless it is the reader's.
    namespace: Option<u64>,
}

/// Which accounts each process counts in.
struct Accounts<'a> {
    tree: &'a NamespaceTree,
    namespace_of: HashMap<Pid, u64>,
}

impl Accounts<'_> {
    fn own(&self, task: &Task<'_>) -> Account {
        Account {
            user: task.user.real,
            namespace: self.namespace_of.get(&task.pid).copied(),
        }
    }

    /// Each namespace from the task's own upward, with the account of its owner.
    fn owners(&self, task: &Task<'_>) -> impl Iterator<Item = (u64, Account)> {
        let owner = |key: Option<u64>| {
            let found = self.tree.users.get(&key?)?;
            let (user, namespace) = (found.owner?, found.parent);
            Some((key?, Account { user, namespace }))
        };
        let first = owner(self.own(task).namespace);
        std::iter::successors(first, move |(_, account)| owner(account.namespace)).take(MAX_DEPTH)
    }

    /// Whether the account is that of the host's root, in the initial namespace.
    fn is_root(&self, account: Account) -> bool {
        account.user == 0 && account.namespace.is_none() && !self.tree.is_rootless
    }

    /// Whether the kernel lets the task fork whatever the counts are.
    fn is_exempt(&self, task: &Task<'_>) -> bool {
        let is_capable = task.capabilities.effective & EXEMPTING_CAPABILITIES != 0
            && self.own(task).namespace.is_none();
        !self.tree.is_rootless && (task.user.real == 0 || is_capable)
    }

    /// The soft limit that each namespace was created under. The kernel does not show it, so this
    /// takes the lower of the limits of the oldest process in or beneath the namespace, and of that
    /// process's parent if it is the owner's. Root creates a namespace under no limit.
    fn creation_limits(&self, input: Input<'_>) -> HashMap<u64, u64> {
        let (mut oldest, mut parents) = (HashMap::new(), HashMap::new());
        if self.namespace_of.is_empty() {
            return HashMap::new();
        }
        for task in input.processes.iter().filter(has_usable_limit) {
            parents.insert((task.pid, self.own(&task)), task.task_limit);
            for (namespace, owner) in self
                .owners(&task)
                .filter(|(_, owner)| !self.is_root(*owner))
            {
                let this = (
                    task.started,
                    task.pid,
                    task.task_limit,
                    (task.parent, owner),
                );
                let first = oldest.entry(namespace).or_insert(this);
                *first = this.min(*first);
            }
        }
        let limit = |(namespace, (_, _, own, parent)): (u64, (_, _, u64, _))| {
            (
                namespace,
                parents.get(&parent).map_or(own, |&limit| own.min(limit)),
            )
        };
        oldest.into_iter().map(limit).collect()
    }
}

/// A limit of 0 is on purpose: sandboxes set it to forbid forking.
fn has_usable_limit(task: &Task<'_>) -> bool {
    task.fields.contains(Fields::TASK_LIMIT) && task.task_limit != 0
}

/// Adds one limit for each distinct value that an account's count is compared with.
pub fn add(report: &mut Report, input: Input<'_>) {
    let tree = input.namespaces;
    let namespaces = tree.users.iter().filter(|_| input.release >= [5, 14]);
    let accounts = Accounts {
        tree,
        namespace_of: namespaces
            .flat_map(|(&key, found)| found.processes.iter().map(move |&pid| (pid, key)))
            .collect(),
    };
    let creation_limits = accounts.creation_limits(input);

    let mut counts: HashMap<Account, Usage<'_>> = HashMap::new();
    // For each account and value, the processes that it binds. `true` marks one that it binds as
    // the limit of a namespace.
    let mut by_limit: BTreeMap<(Account, u64), Vec<_>> = BTreeMap::new();
    let mut unread = 0;
    for task in input.processes.iter() {
        let own = accounts.own(&task);
        let owners = || accounts.owners(&task);
        for account in owners().map(|(_, account)| account).chain([own]) {
            if !accounts.is_root(account) {
                counts.entry(account).or_default().add_tasks(&task);
            }
        }
        if accounts.is_exempt(&task) {
            continue;
        }
        if !task.fields.contains(Fields::TASK_LIMIT) {
            unread += 1;
            continue;
        }
        let is_wanted = match input.target {
            Some(target) => target.pid == task.pid,
            // A zombie cannot fork.
            None => has_usable_limit(&task) && (task.state != State::ZOMBIE || task.threads > 1),
        };
        let inherited =
            owners().filter_map(|(key, owner)| Some((owner, *creation_limits.get(&key)?, true)));
        for (account, max, is_inherited) in inherited.chain([(own, task.task_limit, false)]) {
            if is_wanted && max != u64::MAX {
                let process = (Reverse(task.threads), task.pid, task.name, is_inherited);
                by_limit.entry((account, max)).or_default().push(process);
            }
        }
    }

    let mut has_estimate = false;
    for ((account, max), mut processes) in by_limit {
        processes.sort_unstable();
        has_estimate |= processes.iter().any(|process| process.3);
        let lasting = "LimitNPROC= in its unit, or nproc in /etc/security/limits.conf";
        let remedy = match processes[0] {
            (_, pid, _, false) => format!(
                "prlimit --pid {pid} --nproc=N: now, or N:N past its hard limit; to last, {lasting}"
            ),
            (_, pid, _, true) => format!(
                "the user namespace of pid {pid} keeps the limit that it was created under, so start it again under a higher one: {lasting}"
            ),
        };
        report.limits.push(Limit {
            applies_to: (input.user_name)(account.user),
            has_own_user_namespace: account.namespace.is_some(),
            processes: (processes.into_iter())
                .map(|(_, pid, name, _)| (pid, name.into()))
                .collect(),
            consumers: counts[&account].largest(),
            ..Limit::new(Kind::UserTasks, counts[&account].total, max, remedy)
        });
    }
    if unread > 0 {
        let note = format!(
            "RLIMIT_NPROC cannot be read for {}",
            count_processes(unread)
        );
        report.unseen.push(("rlimits", note));
    }
    let has_unknown_owner =
        (accounts.namespace_of.values()).any(|key| tree.users[key].owner.is_none());
    for (applies, note) in [
        (
            has_estimate,
            "the RLIMIT_NPROC that a user namespace was created under, which is taken to be that of its oldest process or of that one's parent",
        ),
        (
            has_unknown_owner,
            "who owns some user namespaces, whose tasks count toward their owner's RLIMIT_NPROC too (run as root)",
        ),
        (
            tree.is_rootless,
            "this is a user namespace: its tasks count toward its owner's RLIMIT_NPROC too (run on the host)",
        ),
    ] {
        if applies {
            report.unseen.push(("user_namespaces", note.into()));
        }
    }
}
