//! The parts of `/proc` that need the host's data, and writes to `sys/kernel`.

use libc::{EACCES, EAGAIN, EINVAL, ENOENT, ENOSPC, EPERM};
use throng_kernel::flags::*;
use throng_kernel::ipc::Key;
use throng_kernel::procfs::{Device, Mapping, Mount};

use crate::full_host::*;

/// Each entry's name and mode, but for `.` and `..`.
fn list(kernel: &System, path: &str) -> Vec<String> {
    let (proc, mut entries) = (kernel.procfs(Some(&kernel.init)), Vec::new());
    let (directory, mut cursor) = (proc.resolve(path.as_bytes()).unwrap(), Default::default());
    // One entry for each call, as for a small buffer.
    loop {
        let mut found = None;
        let take = |entry: throng_kernel::procfs::Entry<'_>| {
            found.is_none()
                && found
                    .replace((entry.name.escape_ascii().to_string(), entry.node))
                    .is_none()
        };
        proc.list(directory, &mut cursor, take).unwrap();
        let Some((name, node)) = found else {
            return entries.split_off(2);
        };
        entries.push(format!("{name} {:o}", proc.attributes(node).unwrap().mode));
    }
}

#[test]
fn the_hosts_data_is_formatted_as_on_linux() {
    let kernel = System::boot();
    for (path, text) in [
        ("1/exe", "/bin/old (deleted)"),
        ("self/cwd", "/"),
        ("1/task/1/fd/0", "pipe:[7]"),
        ("1/fd/12", "anon_inode:[eventfd]"),
        ("1/ns/pid", "pid:[4026531836]"),
        ("1/ns/pid_for_children", "pid:[4026531836]"),
        ("1/ns/ipc", "ipc:[4026531839]"),
        ("1/maps", "00001000-00003000 rw-p 00000000 00:00 0 \n"),
        ("1/mounts", "none /my\\040disk tmpfs rw 0 0\n"),
        ("mounts", "self/mounts"),
    ] {
        assert_eq!(
            kernel.read(&kernel.init, path).as_deref(),
            Ok(text),
            "{path}"
        );
    }
    for path in ["1/fd/1", "1/fd/012", "1/ns/net"] {
        assert_eq!(kernel.read(&kernel.init, path), Err(ENOENT), "{path}");
    }
    assert_eq!(list(&kernel, "1/fd"), ["0 500", "12 700"]);
    assert_eq!(
        list(&kernel, "1/ns"),
        ["ipc 777", "pid 777", "pid_for_children 777"]
    );
}

#[test]
fn each_line_of_the_real_maps_and_mounts_can_be_made_again() {
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let (maps, mut made) = (
        std::fs::read_to_string("/proc/self/maps").unwrap(),
        Vec::new(),
    );
    for line in maps.lines() {
        let words: Vec<_> = line.splitn(6, ' ').collect();
        let [(start, end), (major, minor)] =
            [(0, '-'), (3, ':')].map(|(at, by)| words[at].split_once(by).unwrap());
        let protection = [('r', 1), ('w', 2), ('x', 4)]
            .map(|(letter, bit)| bit * u32::from(words[1].contains(letter)));
        let mut mapping = Mapping::new(
            hex(start)..hex(end),
            protection.iter().sum(),
            words[5].trim_start().as_bytes(),
        );
        (mapping.is_shared, mapping.offset, mapping.inode) = (
            words[1].ends_with('s'),
            hex(words[2]),
            words[4].parse().unwrap(),
        );
        mapping.device = Device::new(hex(major) as u32, hex(minor) as u32);
        mapping.write(&mut |bytes: &[u8]| made.extend(bytes));
    }
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
    let mounts: String = mounts
        .split_inclusive('\n')
        .filter(|it| !it.contains('\\'))
        .collect();
    for words in mounts.lines().map(|it| it.split(' ').collect::<Vec<_>>()) {
        Mount::new(words[0].as_bytes(), words[1].as_bytes(), words[2], words[3])
            .write(&mut |bytes: &[u8]| made.extend(bytes));
    }
    assert_eq!(String::from_utf8(made).unwrap(), maps + &mounts);
}

#[test]
fn only_a_reader_who_may_trace_a_task_sees_its_links_and_mappings() {
    let kernel = System::boot();
    let user = kernel.clone_as(&kernel.init, SIGCHLD, Thread::of(0, 5));
    for file in ["exe", "maps", "fd/0", "ns/ipc"] {
        assert_eq!(
            [1, 2].map(|pid| kernel.read(&user, &format!("{pid}/{file}")).err()),
            [Some(EACCES), None],
            "{file}"
        );
    }
    assert!(kernel.read(&user, "1/mounts").is_ok());
    let dropped = kernel.clone_as(
        &kernel.init,
        SIGCHLD,
        Thread {
            was_root: true,
            ..Thread::of(0, 5)
        },
    );
    assert_eq!(
        ["1/exe", "2/exe"].map(|it| kernel.read(&dropped, it).err()),
        [Some(EACCES), None]
    );
}

#[test]
fn a_namespace_is_opened_by_its_link() {
    let kernel = System::boot();
    kernel.clone_of(&kernel.init, CLONE_NEWIPC | CLONE_NEWPID);
    let proc = kernel.procfs(Some(&kernel.init));
    let open = |path: &str| {
        proc.view()
            .open_namespace(proc.resolve(path.as_bytes()).unwrap())
            .unwrap()
    };
    assert!(open("2/exe").is_none());
    for (theirs, ours) in [
        ("2/ns/ipc", "1/ns/ipc"),
        ("2/ns/pid", "1/ns/pid_for_children"),
    ] {
        let (namespace, read) = (open(theirs).unwrap(), |path| {
            kernel.read(&kernel.init, path).unwrap()
        });
        assert!(
            read(theirs) != read(ours) && read(theirs).contains(&namespace.inode().to_string())
        );
        kernel.setns(&kernel.init, &namespace).unwrap();
        kernel.close_namespace(namespace);
        assert_eq!(read(theirs), read(ours));
    }
}

#[test]
fn a_setting_that_is_written_takes_effect() {
    let kernel = System::boot();
    let (init, user) = (
        &kernel.init,
        kernel.clone_as(&kernel.init, SIGCHLD, Thread::of(0, 5)),
    );
    let write = |writer, name: &str, text: &str| {
        let (proc, path) = (kernel.procfs(Some(writer)), format!("sys/kernel/{name}"));
        proc.write(proc.resolve(path.as_bytes()).unwrap(), text.as_bytes())
            .map_err(|it| it.errno())?;
        kernel.read(writer, &path)
    };
    for (name, text, expected) in [
        ("pid_max", "0x1000\n", Ok("4096\n")),
        ("ns_last_pid", "4094", Ok("4094\n")),
        ("threads-max", "4\n", Ok("4\n")),
        ("sem", "10 20\n", Ok("10\t20\t500\t32000\n")),
        ("msgmni", "0", Ok("0\n")),
        ("shmmax", "010", Ok("8\n")),
        ("pid_max", "300", Err(EINVAL)),
        ("pid_max", "4194305", Err(EINVAL)),
        ("ns_last_pid", "4097", Err(EINVAL)),
        ("threads-max", "0", Err(EINVAL)),
        ("msgmax", "-1", Err(EINVAL)),
        ("sem", "1 x", Err(EINVAL)),
        ("osrelease", "7", Err(EACCES)),
    ] {
        assert_eq!(
            write(init, name, text),
            expected.map(String::from),
            "{name} {text}"
        );
    }
    assert_eq!(
        ["pid_max", "threads-max", "msgmax", "ns_last_pid"].map(|it| write(&user, it, "999")),
        [EACCES, EACCES, EACCES, EPERM].map(Err)
    );
    let fork = || {
        kernel
            .fork(init, Thread::default())
            .map(|it| it.getpid().0)
            .map_err(|it| it.errno())
    };
    assert_eq!([fork(), fork(), fork()], [Ok(4095), Ok(300), Err(EAGAIN)]);
    assert_eq!(
        kernel
            .msgget(init, Key::PRIVATE, 0)
            .map_err(|it| it.errno()),
        Err(ENOSPC)
    );
    write(init, "hostname", "box\n").unwrap();
    assert_eq!(*kernel.host().host_name.lock().unwrap(), b"box");
}

#[test]
fn pid_settings_are_those_of_the_readers_namespace_and_not_the_mounts() {
    let kernel = System::boot();
    let inner = kernel.clone_of(&kernel.init, CLONE_NEWPID);
    let proc = kernel.procfs(None).view().for_reader(Some(&inner));
    for (path, outer) in [
        ("sys/kernel/pid_max", "32768\n"),
        ("sys/kernel/ns_last_pid", "2\n"),
    ] {
        let (node, mut text) = (proc.resolve(path.as_bytes()).unwrap(), Vec::<u8>::new());
        proc.write(node, b"400").unwrap();
        proc.read(node, &mut |bytes: &[u8]| text.extend(bytes))
            .unwrap();
        assert_eq!(
            (&text[..], kernel.read(&kernel.init, path).as_deref()),
            (&b"400\n"[..], Ok(outer))
        );
    }
}
