//! Describing a resource limit, in the same way for `limits` and for `top`.

use throng_analysis::limits::{Kind, Limit};

use super::json::Object;
use super::locale::Charset;
use super::text::sanitize;

/// The limit's name and what it applies to, such as `RLIMIT_NPROC of user www`.
pub fn title(limit: &Limit, charset: Charset) -> String {
    match scope(limit, charset) {
        Some(scope) => format!("{} of {scope}", limit.kind.name()),
        None => limit.kind.name().into(),
    }
}

/// What the limit applies to, such as `user www`, or `None` if that is the whole host.
pub fn scope(limit: &Limit, charset: Charset) -> Option<String> {
    let scope = sanitize(&limit.applies_to, charset);
    match limit.kind {
        Kind::UserTasks if limit.has_own_user_namespace => {
            let (pid, _) = limit.processes.first()?;
            Some(format!("user {scope} in the user namespace of pid {pid}"))
        }
        Kind::UserTasks => Some(format!("user {scope}")),
        kind if kind.is_of_cgroup() => Some(format!("cgroup {scope}")),
        _ => (limit.processes.first()).map(|(pid, _)| format!("{scope} (pid {pid})")),
    }
}

/// Writes the JSON members that `limits` and `top` both give for a limit.
pub fn push_json(limit: &Limit, object: &mut Object<'_>) {
    object.text("limit", limit.kind.name());
    object.text_or_null(
        "scope",
        scope(limit, Charset::Ascii).map(|_| &limit.applies_to),
    );
    object
        .number("used", limit.used)
        .number("max", limit.max)
        .decimal("ratio", limit.ratio(), 4);
}
