//! Describing a resource limit, in the same way for `limits` and for `top`.

use throng_analysis::limits::{Kind, Limit};

use super::json::Object;
use super::locale::Charset;
use super::text::clean;

/// The limit's name and scope, such as `RLIMIT_NPROC of user www`.
pub fn title(limit: &Limit, charset: Charset) -> String {
    match scope(limit, charset) {
        Some(scope) => format!("{} of {scope}", limit.kind.name()),
        None => limit.kind.name().into(),
    }
}

/// What the limit applies to, such as `user www`, or `None` if that is the whole host.
pub fn scope(limit: &Limit, charset: Charset) -> Option<String> {
    let scope = clean(&limit.scope, charset);
    match limit.kind {
        Kind::UserTasks => Some(format!("user {scope}")),
        Kind::CgroupTasks => Some(format!("cgroup {scope}")),
        _ => (limit.processes.first()).map(|(pid, _)| format!("{scope} (pid {pid})")),
    }
}

/// Writes the members that every limit has in JSON.
pub fn push_json(limit: &Limit, object: &mut Object<'_>) {
    object.text("limit", limit.kind.name());
    object.text_or_null("scope", scope(limit, Charset::Ascii).map(|_| &limit.scope));
    object
        .number("used", limit.used)
        .number("max", limit.max)
        .decimal("ratio", limit.ratio(), 4);
}
