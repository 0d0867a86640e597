//! The text of the columns `cgroup`, `cgname`, `docker` and `pod`, from a task's `cgroup` file.

use memchr::memmem;

/// Appends the file's lines with commas between them, leaving out those whose path is `/`.
pub fn summary(file: &[u8], out: &mut Vec<u8>) {
    let lines = file.split(|&byte| byte == b'\n');
    for (index, line) in lines
        .filter(|line| !line.is_empty() && !line.ends_with(b"/"))
        .enumerate()
    {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(line);
    }
}

/// As [`summary`], but if a hierarchy has a `name=`, as systemd's does in cgroup v1, the text
/// starts at that name.
pub fn named_summary(file: &[u8], out: &mut Vec<u8>) {
    const NAME_PREFIX: &[u8] = b":name=";
    let start = out.len();
    summary(file, out);
    if let Some(at) = memmem::find(&out[start..], NAME_PREFIX) {
        out.drain(start..start + at + NAME_PREFIX.len());
    }
}

/// The ID of a Docker container, by procps's rule: the 64 hexadecimal digits after the first
/// `/docker-`, or after the first `/docker/` if there is none. So of nested containers it is usually
/// the outermost, unlike in the column `container`.
pub fn docker(file: &[u8]) -> Option<&[u8]> {
    let at = memmem::find(file, b"/docker-").or_else(|| memmem::find(file, b"/docker/"))?;
    let mut words =
        file[at + "/docker/".len()..].split(|byte| !matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    words.next().filter(|id| id.len() == 64)
}

/// Appends the UID of the Kubernetes pod, if the task is in one.
pub fn pod(file: &[u8], out: &mut Vec<u8>) {
    out.extend(
        throng_analysis::cgroup::pod(file)
            .unwrap_or_default()
            .bytes(),
    );
}

#[cfg(test)]
mod tests {
    use throng_analysis::cgroup::lxc;

    use super::*;

    #[test]
    fn summaries_leave_out_roots() {
        let file = b"3:pids:/\n2:cpu:/lxc/web/x\n1:name=systemd:/a\n0::/b\n";
        let (mut all, mut named) = (Vec::new(), Vec::new());
        summary(file, &mut all);
        named_summary(file, &mut named);
        assert_eq!(all, b"2:cpu:/lxc/web/x,1:name=systemd:/a,0::/b");
        assert_eq!(named, b"systemd:/a,0::/b");
        assert_eq!(lxc(file), Some(&b"web"[..]));
    }
}
