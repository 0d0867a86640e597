//! Finding out whether any process of a run is alive, by its [`RunTag`]. Nothing here reads another
//! process's memory or waits for its memory lock.

use std::fs;
use std::path::PathBuf;
use std::ptr::null;

use throng_preload::RunTag;

/// The processes that have one tag.
pub struct Members {
    tag: RunTag,
    /// The last one found. While it lives there is no need to search.
    known: Option<libc::pid_t>,
}

impl Members {
    pub fn new(tag: RunTag, known: Option<libc::pid_t>) -> Self {
        Self { tag, known }
    }

    /// Whether any is alive, or `None` if there is no `/proc` that shows this process's relatives.
    pub fn any_alive(&mut self) -> Option<bool> {
        // `/proc` may be an outer PID namespace's, whose numbers mean nothing to `prlimit`.
        let shares_pids = fs::read_link("/proc/self").ok()? == *std::process::id().to_string();
        fs::metadata("/proc/self/limits").ok()?;
        let is_member =
            |&pid: &libc::pid_t| !(shares_pids && self.lacks_tag(pid)) && self.is_live_member(pid);
        if self.known.as_ref().is_some_and(is_member) {
            return Some(true);
        }
        // A member may fork and exit during a search. Its child is then found later in the listing,
        // unless PIDs have just wrapped around, and in that case by the second search.
        let pids = [fs::read_dir("/proc").ok()?, fs::read_dir("/proc").ok()?]
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        self.known = { pids }.find(is_member);
        Some(self.known.is_some())
    }

    /// Rules most processes out with one system call. It cannot rule out another user's.
    fn lacks_tag(&self, pid: libc::pid_t) -> bool {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: with a null new limit, `prlimit` only writes to `limit`.
        let status = unsafe { libc::prlimit(pid, libc::RLIMIT_LOCKS, null(), &mut limit) };
        status == 0 && limit.rlim_cur != self.tag.0
    }

    fn is_live_member(&self, pid: libc::pid_t) -> bool {
        let has = |file, text: &str| {
            fs::read(format!("/proc/{pid}/{file}"))
                .map(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
                .ok()
        };
        // A leader that has exited shows as a zombie while its other threads run on.
        has("limits", &self.tag.0.to_string()) == Some(true)
            && [
                has("status", "\nState:\tZ"),
                has("status", "\nThreads:\t1\n"),
            ]
            .contains(&Some(false))
    }
}

/// The name of this process's PID namespace. A search finds the members of a run only from the PID
/// namespace in which the run started, or from one above.
pub fn pid_namespace() -> PathBuf {
    fs::read_link("/proc/self/ns/pid").unwrap_or_default()
}
