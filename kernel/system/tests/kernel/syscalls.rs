//! What the random scripts leave out of the system call layer: calls that block, `vfork`, TID addresses, and
//! other architectures. The scripts are in the tests of `throng-task` and `throng-sysv`.

#![cfg(target_arch = "x86_64")]

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use libc::*;
use throng_kernel::procfs::Ticks;
use throng_kernel::syscall::{
    Arch, CloneArgs, Context, Errno, File, Outcome, Pidfd, Restart, UserMemory,
};
use throng_kernel::{Pid, flags};

use crate::full_host::{FullHost, OVERFLOW_ID, System, Task, Thread};

const UNTOUCHED: u8 = 0xaa;

/// What all threads have. Addresses are offsets in `memory`.
struct Program<'k> {
    kernel: &'k System,
    arch: Arch,
    now: Duration,
    memory: [u8; 512],
    started: Vec<(Task, CloneArgs)>,
    log: Vec<String>,
    pidfd: Option<Pidfd>,
}

impl UserMemory for Program<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        let bytes = self
            .memory
            .get(address as usize..address as usize + buffer.len());
        bytes
            .map(|it| buffer.copy_from_slice(it))
            .ok_or(Errno::FAULT)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let place = self
            .memory
            .get_mut(address as usize..address as usize + bytes.len());
        place
            .map(|it| it.copy_from_slice(bytes))
            .ok_or(Errno::FAULT)
    }
}

impl Context<FullHost> for Program<'_> {
    fn arch(&self) -> Arch {
        self.arch
    }

    fn now(&self) -> Option<Duration> {
        Some(self.now)
    }

    fn new_thread(&mut self, _: &CloneArgs) -> Result<Thread, Errno> {
        Ok(Thread::default())
    }

    fn namespaces(&self) -> u64 {
        CLONE_NEWTIME as u64
    }

    fn lock_memory(&mut self) {
        self.log.push("lock".into());
    }

    fn unlock_memory(&mut self) {
        self.log.push("unlock".into());
    }

    fn prepare_thread(&mut self, task: &Task, args: &CloneArgs) -> Result<(), Errno> {
        assert!(self.kernel.find(&self.kernel.init, task.gettid()).is_err());
        self.log.push("prepare".into());
        (args.flags & CLONE_FILES as u64 == 0)
            .then_some(())
            .ok_or(Errno(ENOMEM))
    }

    fn file(&mut self, _: i32) -> Result<File<'_, FullHost>, Errno> {
        self.pidfd.map(File::Pidfd).ok_or(Errno(EBADF))
    }

    fn unshare(&mut self, _: u64) -> Result<(), Errno> {
        self.log.push("unshare".into());
        Ok(())
    }

    fn setns(&mut self, _: throng_kernel::task::ProcessHandle, flags: u64) -> Result<(), Errno> {
        self.unshare(flags)
    }

    fn start_thread(&mut self, task: Task, args: &CloneArgs) {
        self.started.push((task, *args));
    }

    fn wake_futex(&mut self, address: u64) {
        let verb = if self.kernel.init.is_killed() {
            "kill"
        } else {
            "futex"
        };
        self.log.push(format!("{verb} {address}"));
    }

    fn release_memory(&mut self) {
        self.log.push("memory".into());
    }

    fn release_files(&mut self, is_last: bool) {
        self.log.push(format!("files {is_last}"));
    }
}

impl<'k> Program<'k> {
    fn new(kernel: &'k System, arch: Arch) -> Self {
        Self {
            kernel,
            arch,
            now: Duration::ZERO,
            memory: [UNTOUCHED; _],
            started: Vec::new(),
            log: Vec::new(),
            pidfd: None,
        }
    }

    fn call(&mut self, task: &Task, number: c_long, args: &[i64]) -> Outcome {
        let args = std::array::from_fn(|index| args.get(index).map_or(0, |&it| it as u64));
        self.kernel.syscall(task, number as u64, args, self)
    }

    fn value(&mut self, task: &Task, number: c_long, args: &[i64]) -> i64 {
        match self.call(task, number, args) {
            Outcome::Return(value) => value,
            other => panic!("{other:?}"),
        }
    }

    fn int(&self, address: usize) -> u32 {
        u32::from_le_bytes(*self.memory[address..].first_chunk().unwrap())
    }

    fn put(&mut self, address: usize, longs: &[u64]) {
        let bytes: Vec<_> = longs.iter().flat_map(|it| it.to_le_bytes()).collect();
        self.write(address as u64, &bytes).unwrap();
    }
}

#[test]
fn a_wait_blocks_can_be_restarted_and_stores_the_usage() {
    let kernel = System::boot();
    let (mut program, init, child) = (
        Program::new(&kernel, Arch::X86_64),
        &kernel.init,
        kernel.child_of(&kernel.init),
    );
    let args = [-1, 8, 0, 16];
    assert_eq!(program.call(init, SYS_wait4, &args), Outcome::Blocked(None));
    init.interrupt();
    assert_eq!(
        program.call(init, SYS_wait4, &args),
        Outcome::Interrupted(Restart::IfRequested)
    );
    assert_eq!(program.call(init, SYS_wait4, &args), Outcome::Blocked(None));
    child.charge_user(Ticks(250));
    child.data().faults.store(9, Relaxed);
    assert_eq!(
        program.call(&child, SYS_exit_group, &[0x107]),
        Outcome::Exited
    );
    assert_eq!(
        (program.value(init, SYS_wait4, &args), program.int(8)),
        (2, 7 << 8)
    );
    let members = [
        offset_of!(rusage, ru_utime.tv_sec),
        offset_of!(rusage, ru_utime.tv_usec),
        offset_of!(rusage, ru_maxrss),
        offset_of!(rusage, ru_minflt),
        offset_of!(rusage, ru_majflt),
        offset_of!(rusage, ru_inblock),
        offset_of!(rusage, ru_oublock),
        offset_of!(rusage, ru_nvcsw),
        offset_of!(rusage, ru_nivcsw),
    ];
    assert_eq!(
        members.map(|at| program.int(16 + at)),
        [2, 500_000, 36, 9, 18, 27, 45, 54, 63]
    );
    assert_eq!(
        (
            program.value(init, SYS_times, &[8]),
            program.int(8 + offset_of!(tms, tms_cutime))
        ),
        (100, 250)
    );
    assert_eq!(
        [SYS_read, SYS_prctl].map(|it| program.call(init, it, &[])),
        [Outcome::Unknown; 2]
    );
}

#[test]
fn vfork_returns_once_the_child_has_execed_or_exited() {
    let kernel = System::boot();
    let (mut program, init) = (Program::new(&kernel, Arch::X86_64), &kernel.init);
    for pid in [2, 3] {
        for _ in 0..2 {
            assert_eq!(program.call(init, SYS_vfork, &[]), Outcome::BlockedKillable);
            init.interrupt();
        }
        let ((child, _), wake_ups) = (program.started.pop().unwrap(), &init.data().wake_ups);
        assert_eq!(wake_ups.swap(0, Relaxed), 0);
        match pid {
            2 => assert!(kernel.exec(&child, || ()).is_ok()),
            _ => assert_eq!(program.call(&child, SYS_exit, &[]), Outcome::Exited),
        }
        assert_eq!(
            (
                wake_ups.swap(0, Relaxed),
                program.value(init, SYS_vfork, &[])
            ),
            (1, pid)
        );
    }
    assert_eq!(kernel.counts().tasks, 3);
}

#[test]
fn each_architecture_has_its_own_numbers_and_order_of_arguments() {
    let flags =
        flags::THREAD as i64 | i64::from(CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID | CLONE_SETTLS);
    for (arch, [clone, exit], last_two) in [
        (Arch::X86_64, [56, 60], [16, 0x7777]),
        (Arch::AArch64, [220, 93], [0x7777, 16]),
        (Arch::RiscV64, [220, 93], [0x7777, 16]),
    ] {
        let kernel = System::boot();
        let mut program = Program::new(&kernel, arch);
        assert_eq!(
            program.value(
                &kernel.init,
                clone,
                &[flags, 0x5000, 8, last_two[0], last_two[1]]
            ),
            2
        );
        let (thread, args) = program.started.pop().unwrap();
        assert_eq!(
            (thread.getpid(), args.stack, args.tls, program.int(8)),
            (Pid(1), 0x5000, 0x7777, 2)
        );
        assert_eq!(
            (program.call(&thread, exit, &[]), program.int(16)),
            (Outcome::Exited, 0)
        );
        assert_eq!(
            program.log,
            [
                "lock",
                "prepare",
                "unlock",
                "futex 16",
                "memory",
                "files false"
            ]
        );
    }
}

/// The offsets are those of `struct semid64_ds` in Linux's headers, the only structure that differs.
#[test]
fn a_sets_status_has_each_architectures_layout() {
    for (arch, [semget, semctl], [ctime, nsems, size]) in [
        (Arch::X86_64, [64, 66], [64, 80, 104]),
        (Arch::AArch64, [190, 191], [56, 64, 88]),
        (Arch::RiscV64, [190, 191], [56, 64, 88]),
    ] {
        let kernel = System::boot();
        let mut program = Program::new(&kernel, arch);
        let set = program.value(&kernel.init, semget, &[0, 3, 0o600]);
        assert_eq!(
            program.value(&kernel.init, semctl, &[set, 0, IPC_STAT.into(), 0]),
            0
        );
        assert_eq!([program.int(ctime), program.int(nsems)], [1_700_000_001, 3]);
        assert_eq!(
            program.memory.iter().rposition(|&it| it != UNTOUCHED),
            Some(size - 1)
        );
    }
}

#[test]
fn a_timeout_runs_from_the_first_call_and_a_message_is_read_only_then() {
    let kernel = System::boot();
    let (mut program, init, other) = (
        Program::new(&kernel, Arch::X86_64),
        &kernel.init,
        kernel.child_of(&kernel.init),
    );
    let args = [program.value(init, SYS_semget, &[0, 1, 0o600]), 0, 1, 8];
    program.put(0, &[0xffff_0000, 2, 0]);
    for seconds in [5, 6] {
        program.now = Duration::from_secs(seconds);
        assert_eq!(
            program.call(init, SYS_semtimedop, &args),
            Outcome::Blocked(Some(Duration::from_secs(7)))
        );
    }
    program.now = Duration::from_secs(7);
    assert_eq!(program.value(init, SYS_semtimedop, &args), (-EAGAIN).into());

    let queue = program.value(init, SYS_msgget, &[0, 0o600]);
    let (send, receive) = ([queue, 0, 256], [queue, 200, 256, 7]);
    program.put(0, &[1]);
    (0..16_384 / 256).for_each(|_| assert_eq!(program.value(init, SYS_msgsnd, &send), 0));
    program.put(0, &[7, 1234]);
    assert_eq!(
        program.call(init, SYS_msgsnd, &send),
        Outcome::Blocked(None)
    );
    program.put(0, &[8, 5678]);
    assert_eq!(
        [
            program.value(&other, SYS_msgrcv, &receive[..3]),
            program.value(init, SYS_msgsnd, &send)
        ],
        [256, 0]
    );
    assert_eq!(
        (
            program.value(&other, SYS_msgrcv, &receive),
            program.int(208)
        ),
        (256, 1234)
    );
}

#[test]
fn an_objects_owners_are_mapped_in_both_directions() {
    let kernel = System::boot();
    let (mut program, inner) = (
        Program::new(&kernel, Arch::X86_64),
        kernel.clone_as(&kernel.init, 0, Thread::of(1, 7)),
    );
    let (uid, cuid) = (offset_of!(ipc_perm, uid), offset_of!(ipc_perm, cuid));
    let [own, foreign] =
        [&inner, &kernel.init].map(|it| program.value(it, SYS_shmget, &[0, 1, 0o666]));
    let mut set_owner = |owner: u64| {
        program.put(uid, &[owner, 0, 0o666]);
        program.value(&inner, SYS_shmctl, &[own, IPC_SET.into(), 0])
    };
    assert_eq!([set_owner(9), set_owner(1_000)], [0, (-EINVAL).into()]);
    for (reader, id, owners) in [
        (&inner, own, [9, 7]),
        (&kernel.init, own, [1_009, 1_007]),
        (&inner, foreign, [OVERFLOW_ID; 2]),
    ] {
        assert_eq!(
            program.value(reader, SYS_shmctl, &[id, IPC_STAT.into(), 0]),
            0
        );
        assert_eq!([uid, cuid].map(|at| program.int(at)), owners);
    }
}

#[test]
fn a_thread_that_joins_is_killed_before_exit_group_wakes_it() {
    let kernel = System::boot();
    let (mut program, worker) = (
        Program::new(&kernel, Arch::X86_64),
        kernel.clone_of(&kernel.init, flags::THREAD),
    );
    program.value(&worker, SYS_set_tid_address, &[8]);
    assert_eq!(program.call(&worker, SYS_exit_group, &[7]), Outcome::Exited);
    assert_eq!(program.log[0], "kill 8");
    assert_eq!(
        program.call(&kernel.init, SYS_exit_group, &[0]),
        Outcome::Exited
    );
    assert_eq!(
        *kernel.host().last_exit.lock().unwrap(),
        Some((Pid(1), throng_kernel::Exit::Code(7)))
    );
}

/// The scripts cannot compare this with Linux, where any reader of the task's `/proc` counts as a sharer.
#[test]
fn an_exit_leaves_the_tid_in_memory_that_no_thread_shares() {
    let kernel = System::boot();
    let (mut program, child) = (
        Program::new(&kernel, Arch::X86_64),
        kernel.clone_of(&kernel.init, flags::SIGCHLD),
    );
    program.value(&child, SYS_set_tid_address, &[8]);
    assert_eq!(program.call(&child, SYS_exit, &[0]), Outcome::Exited);
    assert_eq!(program.memory[8..12], [UNTOUCHED; 4]);
    assert_eq!(program.log, ["memory", "files true"]);
}

#[test]
fn a_clone_that_the_host_cannot_serve_leaves_nothing() {
    let kernel = System::boot();
    let (mut program, init) = (Program::new(&kernel, Arch::X86_64), &kernel.init);
    let results = [CLONE_FILES, CLONE_NEWNET, CLONE_NEWUSER]
        .map(|it| program.value(init, SYS_clone, &[it.into()]));
    assert_eq!(
        (results.map(|it| -it as i32), kernel.counts().tasks),
        ([ENOMEM, EINVAL, EINVAL], 1)
    );
    program.put(0, &[CLONE_NEWTIME as u64, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(program.value(init, SYS_clone3, &[0, 64]), 3);
    program.log.clear();
    assert_eq!(
        [SYS_shmat, SYS_shmdt].map(|it| -program.value(init, it, &[]) as i32),
        [EINVAL; 2]
    );
    assert_eq!(program.log, ["lock", "unlock", "lock", "unlock"]);
}

#[test]
fn a_refused_unshare_or_setns_does_not_reach_the_host() {
    let kernel = System::boot();
    let (mut program, user) = (
        Program::new(&kernel, Arch::X86_64),
        kernel.clone_as(&kernel.init, flags::CLONE_VM, Thread::of(0, 5)),
    );
    program.pidfd = Some(Pidfd::new(user.process(), false));
    for (number, args, errno) in [
        (SYS_unshare, [CLONE_FILES | CLONE_NEWIPC, 0], EPERM),
        (SYS_unshare, [CLONE_FILES | CLONE_VM, 0], EINVAL),
        (SYS_setns, [0, CLONE_NEWNET | CLONE_NEWIPC], EPERM),
    ] {
        assert_eq!(
            program.value(&user, number, &args.map(i64::from)),
            (-errno).into()
        );
    }
    assert_eq!(program.value(&user, SYS_unshare, &[CLONE_FILES.into()]), 0);
    assert_eq!(program.log, ["unshare"]);
}

#[test]
fn a_wait_on_a_pidfd_outlasts_the_descriptor() {
    let kernel = System::boot();
    let (mut program, child) = (
        Program::new(&kernel, Arch::X86_64),
        kernel.child_of(&kernel.init),
    );
    let args = [P_PIDFD.into(), 0, 8, WEXITED.into()];
    program.pidfd = Some(Pidfd::new(child.process(), false));
    assert_eq!(
        program.call(&kernel.init, SYS_waitid, &args),
        Outcome::Blocked(None)
    );
    program.pidfd = None;
    assert_eq!(program.call(&child, SYS_exit, &[]), Outcome::Exited);
    assert_eq!(
        [(); 2].map(|()| -program.value(&kernel.init, SYS_waitid, &args) as i32),
        [0, EBADF]
    );
}

#[test]
fn a_blocked_receiver_holds_no_buffer_however_large_a_one_it_offers() {
    let kernel = System::boot();
    let (mut program, init, sender) = (
        Program::new(&kernel, Arch::X86_64),
        &kernel.init,
        kernel.child_of(&kernel.init),
    );
    let mut limits = throng_kernel::ipc::Limits::default();
    limits.msgmax = 64 << 20;
    kernel.ipc(init, |ipc| ipc.set_limits(limits)).unwrap();
    let args = [program.value(init, SYS_msgget, &[0, 0o600]), 0, 1 << 40];
    let (outcome, usage) =
        throng_testkit::CountingAllocator::measure(|| program.call(init, SYS_msgrcv, &args));
    assert!(outcome == Outcome::Blocked(None) && usage.allocated < 64 << 10);
    program.put(0, &[1]);
    assert_eq!(
        [
            program.value(&sender, SYS_msgsnd, &[args[0], 0, 300]),
            program.value(init, SYS_msgrcv, &args)
        ],
        [0, 300]
    );
}

#[test]
fn without_a_clock_a_timeout_is_never_short() {
    struct NoClock<'p, 'k>(&'p mut Program<'k>);
    impl UserMemory for NoClock<'_, '_> {
        fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
            self.0.read(address, buffer)
        }
        fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
            self.0.write(address, bytes)
        }
    }
    impl Context<FullHost> for NoClock<'_, '_> {}

    let kernel = System::boot();
    let mut program = Program::new(&kernel, Arch::X86_64);
    let args = [
        program.value(&kernel.init, SYS_semget, &[0, 1, 0o600]) as u64,
        0,
        1,
        8,
        0,
        0,
    ];
    program.put(0, &[0xffff_0000, 0, 10_000_000]);
    let outcome = kernel.syscall(
        &kernel.init,
        SYS_semtimedop as u64,
        args,
        &mut NoClock(&mut program),
    );
    assert_eq!(
        outcome,
        Outcome::Blocked(Some(Duration::from_millis(1_020)))
    );
}
