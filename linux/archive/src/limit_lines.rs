//! The lines for cgroups' files and for namespaces. The first release skips them, so the closing
//! line does not count them.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use throng_scan::Pid;
use throng_scan::cgroup_fs::{Hierarchy, Location};
use throng_scan::namespaces::UserNamespace;

use crate::Metadata;
use crate::json::{self, Object};
use crate::line::{Line, Value};

/// Linux's limit on the length of a path.
const PATH_MAX: usize = 4096;

/// Appends the lines.
pub fn encode(metadata: &Metadata, out: &mut Vec<u8>) {
    let mut line = |kind: &str, fill: &dyn Fn(&mut Object<'_>)| {
        json::push_line(out, |object| fill(object.text("type", kind)));
    };
    for hierarchy in &metadata.cgroup_fs.hierarchies {
        line("cgroup_mount", &|object| {
            object.strings("controllers", &hierarchy.controllers);
            for (key, path) in [
                ("path", &hierarchy.top.path),
                ("directory", &hierarchy.top.directory),
                ("namespace_root", &hierarchy.namespace_root),
            ] {
                object.text(key, path.as_os_str().as_bytes());
            }
        });
    }
    for (path, text) in metadata.cgroup_fs.saved.iter().flat_map(|files| &**files) {
        line("cgroup_file", &|object| {
            _ = (object.text("path", path.as_os_str().as_bytes())).text("text", text)
        });
    }
    let tree = &metadata.namespaces;
    if tree.is_other_pid_namespace || tree.is_rootless {
        line("reader", &|object| {
            object.flag("other_pidns", tree.is_other_pid_namespace);
            object.flag("rootless", tree.is_rootless);
        });
    }
    for (&id, namespace) in &tree.users {
        line("userns", &|object| {
            object
                .number("id", id)
                .number_or_null("parent", namespace.parent);
            object.number_or_null("owner", namespace.owner);
            object.numbers("pids", namespace.processes.iter().map(|pid| pid.0));
        });
    }
}

/// Adds the contents of a line of type `kind` to the metadata, and returns whether the type is
/// known.
pub fn decode(kind: &[u8], line: &Line<'_>, metadata: &mut Metadata) -> Result<bool, String> {
    let nullable = |key| line.get(key).map(Value::non_null);
    let (cgroups, tree) = (&mut metadata.cgroup_fs, &mut metadata.namespaces);
    match kind {
        b"cgroup_mount" => {
            // Without `saved`, the files would be read from the reader's own disk.
            cgroups.saved.get_or_insert_default();
            cgroups.hierarchies.push(Hierarchy {
                controllers: (line.get("controllers")?).items(|name| Ok(name.text()?.into()))?,
                top: Location {
                    path: line.path("path")?,
                    directory: line.path("directory")?,
                },
                namespace_root: line.path("namespace_root")?,
                has_local_pids_events: false,
            });
        }
        b"cgroup_file" => {
            let text = String::from_utf8_lossy(line.bytes("text")?).into();
            let path = line.path("path")?;
            if path.as_os_str().len() > PATH_MAX {
                return Err(line.get("path")?.expected("a path of at most 4096 bytes"));
            }
            Arc::make_mut(cgroups.saved.get_or_insert_default()).insert(path, text);
        }
        b"reader" => {
            tree.is_other_pid_namespace = line.get("other_pidns")?.flag()?;
            tree.is_rootless = line.get("rootless")?.flag()?;
        }
        b"userns" => {
            let namespace = UserNamespace {
                parent: nullable("parent")?.map(Value::number).transpose()?,
                owner: nullable("owner")?.map(Value::number).transpose()?,
                processes: line.get("pids")?.items(|pid| pid.number().map(Pid))?,
            };
            tree.users.insert(line.get("id")?.number()?, namespace);
        }
        _ => return Ok(false),
    }
    Ok(true)
}
