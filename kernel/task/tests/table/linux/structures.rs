//! The steps of a script that pass structures or pidfds.

use std::mem::offset_of;

use libc::*;
use throng_task::{
    Fork, Namespace, Pid, Process, Target, ThreadHandle, ThreadState, Tid, WaitOptions, Waited,
};
use throng_testkit::{RemoteThreads, Request};

use super::pair::{HAS_LEGACY_CALLS, Memory, SYS_GETPGRP, Threads};
use super::{MAX_THREADS, STEPS, Script, raw};

/// What memory holds before a call, so that it shows which bytes the call has written.
pub const UNTOUCHED: u8 = 0xaa;
pub const START: i32 = RemoteThreads::ADDRESS;
/// The offset in the memory of a `struct rusage`, or of what `clone3`'s argument points to.
pub const SECOND: usize = 128;
pub const UNMAPPED: i32 = 8;
/// No step takes more than two PIDs, so no namespace's cursor comes this far.
const BEYOND_CURSOR: usize = 3 * STEPS;

pub fn int_at(memory: &Memory, offset: usize) -> i32 {
    i32::from_ne_bytes(*memory[offset..].first_chunk().unwrap())
}

/// Makes a call on untouched memory, and returns that with the result.
fn with_memory(
    threads: &mut dyn Threads,
    label: u32,
    number: c_long,
    args: &[i32],
) -> (i32, Memory) {
    threads.memory().fill(UNTOUCHED);
    let result = threads.call(label, number, args);
    // `times` returns the time.
    let is_time = number == SYS_times && result != -EFAULT;
    (
        if is_time { 0 } else { result },
        without_counts(*threads.memory()),
    )
}

/// Clears what has been written to the low half of each member that Linux counts, in a `struct rusage` or a
/// `struct tms` at `SECOND`.
pub fn without_counts(mut memory: Memory) -> Memory {
    let counted = [
        0..offset_of!(rusage, ru_ixrss),
        offset_of!(rusage, ru_minflt)..offset_of!(rusage, ru_nswap),
        offset_of!(rusage, ru_inblock)..offset_of!(rusage, ru_msgsnd),
        offset_of!(rusage, ru_nvcsw)..size_of::<rusage>(),
    ];
    for range in counted {
        let halves = memory[SECOND..][range].chunks_mut(4).step_by(2);
        (halves.filter(|half| **half != [UNTOUCHED; 4])).for_each(|half| half.fill(0));
    }
    memory
}

/// Puts a `siginfo_t` with only a `si_code` at `SECOND`.
fn put_si_code(threads: &mut dyn Threads, code: i32) {
    threads.memory().fill(0);
    threads.memory()[SECOND + 8..][..4].copy_from_slice(&code.to_ne_bytes());
}

/// Calls `body` with a pidfd, or else returns the error from opening it.
pub fn with_pidfd<T>(
    threads: &mut dyn Threads,
    label: u32,
    [pid, flags]: [i32; 2],
    body: impl FnOnce(&mut dyn Threads, i32) -> T,
) -> Result<T, i32> {
    let pidfd = match threads.call(label, SYS_pidfd_open, &[pid, flags]) {
        // Before Linux 6.15, a thread that is not a leader gives `EINVAL`.
        error if error == -ENOENT => return Err(-EINVAL),
        error @ ..0 => return Err(error),
        pidfd => pidfd,
    };
    let result = body(threads, pidfd);
    threads.call(label, SYS_close, &[pidfd]);
    Ok(result)
}

/// Opens a file in the `ns` directory of the thread with this TID in the script's namespace, and passes it
/// to `setns`. An error is from opening it.
pub fn setns_by_file(
    threads: &mut dyn Threads,
    label: u32,
    tid: i32,
    name: &str,
    flags: i32,
) -> Result<i32, i32> {
    let path = format!("{}/ns/{name}\0", threads.directory(tid));
    threads.memory()[..path.len()].copy_from_slice(path.as_bytes());
    let file = match threads.call(label, SYS_openat, &[AT_FDCWD, START, O_RDONLY]) {
        error @ ..0 => return Err(error),
        file => file,
    };
    let result = threads.call(label, SYS_setns, &[file, flags]);
    threads.call(label, SYS_close, &[file]);
    Ok(result)
}

/// `clone3` with chosen PIDs, `CLONE_PARENT_SETTID` and `CLONE_PIDFD`. Returns the result, the TID that was
/// stored, and the result of sending signal 0 to the pidfd.
pub fn clone3_with_pids(
    threads: &mut dyn Threads,
    own: u32,
    label: u32,
    pids: &[Pid],
) -> (i32, i32, Option<i32>) {
    let list = START as u64 + SECOND as u64;
    let members = [
        (
            offset_of!(clone_args, flags),
            (CLONE_PARENT_SETTID | CLONE_PIDFD) as u64,
        ),
        (offset_of!(clone_args, exit_signal), SIGCHLD as u64),
        (offset_of!(clone_args, set_tid), list),
        (offset_of!(clone_args, set_tid_size), pids.len() as u64),
        (offset_of!(clone_args, parent_tid), list - 8),
        (offset_of!(clone_args, pidfd), list - 4),
    ];
    let memory = threads.memory();
    memory.fill(0);
    let list = (pids.iter().zip((SECOND..).step_by(4))).map(|(pid, at)| (at, pid.0.into()));
    for (offset, value) in members.into_iter().chain(list) {
        memory[offset..][..8].copy_from_slice(&value.to_ne_bytes());
    }
    let result = threads.request(own, Request::Clone3(label, size_of::<clone_args>() as i32));
    let [tid, pidfd] = [8, 4].map(|before| int_at(threads.memory(), SECOND - before));
    (
        result,
        tid,
        (result > 0).then(|| threads.call(own, SYS_pidfd_send_signal, &[pidfd])),
    )
}

/// A system call that signals one process or thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Kill,
    Tkill,
    Tgkill,
    Pidfd,
}

impl Route {
    pub const ALL: [Self; 4] = [Self::Kill, Self::Tkill, Self::Tgkill, Self::Pidfd];

    pub fn send(
        self,
        threads: &mut dyn Threads,
        label: u32,
        [pid, tid]: [i32; 2],
        signal: i32,
    ) -> i32 {
        match self {
            Self::Kill => threads.call(label, SYS_kill, &[pid, signal]),
            Self::Tkill => threads.call(label, SYS_tkill, &[tid, signal]),
            Self::Tgkill => threads.call(label, SYS_tgkill, &[pid, tid, signal]),
            Self::Pidfd => with_pidfd(threads, label, [pid, 0], |it, pidfd| {
                it.call(label, SYS_pidfd_send_signal, &[pidfd, signal])
            })
            .unwrap_or_else(|error| error),
        }
    }
}

impl Script {
    /// `waitid` or `wait4`.
    pub fn wait(&mut self, actor: ThreadHandle) {
        let (options, id) = (
            self.rng.wait_options() | WaitOptions::NO_HANG,
            self.some_pid(actor) as i32,
        );
        let (bits, usage) = (
            options.bits() as i32,
            self.rng.pick([0, START + SECOND as i32]).unwrap(),
        );
        let kind = self
            .rng
            .pick([P_ALL, P_ALL, P_PID, P_PGID, P_PIDFD])
            .unwrap();
        let waitid = |threads: &mut dyn Threads, label, id, bits| {
            with_memory(
                threads,
                label,
                SYS_waitid,
                &[kind as i32, id, START, bits, usage],
            )
        };
        let is_wait4 = kind != P_PIDFD
            && options & (WaitOptions::EXITED | WaitOptions::NO_WAIT) == WaitOptions::EXITED
            && self.rng.one_in(2);
        // A pidfd with `O_NONBLOCK` needs no `WNOHANG`.
        let is_nonblocking = kind == P_PIDFD && self.rng.one_in(2);
        let ((result, memory), target) = if is_wait4 {
            let pid = [-1, id, id.wrapping_neg()][kind as usize];
            let args = [pid, START, bits & !WEXITED, usage];
            let answer = self.on_both(actor, ("wait4", args), |it, label| {
                with_memory(it, label, SYS_wait4, &args)
            });
            (answer, Target::from_raw(pid))
        } else if kind == P_PIDFD {
            let (flags, bits) = if is_nonblocking {
                (O_NONBLOCK, bits & !WNOHANG)
            } else {
                (0, bits)
            };
            let Ok(answer) = self.on_both(
                actor,
                ("waitid on a pidfd", id, flags, options),
                |it, label| {
                    with_pidfd(it, label, [id, flags], |it, pidfd| {
                        waitid(it, label, pidfd, bits)
                    })
                },
            ) else {
                return;
            };
            self.mirror.seen.insert(format!("pidfd:{}", answer.0));
            let process = self
                .mirror
                .kernel
                .thread(actor)
                .namespace()
                .process(Pid(id as u32));
            (answer, process.map(|it| Target::Process(it.handle())))
        } else {
            let answer = self.on_both(actor, ("waitid", kind, id, options), |it, label| {
                waitid(it, label, id, bits)
            });
            (answer, Target::from_waitid(kind, id))
        };

        match self
            .mirror
            .call(|table, notify| table.wait(actor, target?, options, notify))
        {
            Ok(Waited::Found(found)) => {
                let (pid, change) = (found.pid.0 as i32, found.change);
                let (linux, table) = match is_wait4 {
                    true => (
                        [result, int_at(&memory, 0), 0],
                        [pid, change.wait_status(), 0],
                    ),
                    // `si_pid`, `si_code` and `si_status`.
                    false => (
                        [16, 8, 24].map(|at| int_at(&memory, at)),
                        [pid, change.si_code(), change.si_status()],
                    ),
                };
                (linux.into_iter().zip(table))
                    .for_each(|(linux, table)| self.check_table("found", linux, table));
                let seen = &mut self.mirror.seen;
                seen.insert(format!("code:{}", change.si_code()));
                seen.extend(is_wait4.then(|| "wait4".into()));
                seen.extend((kind == P_PIDFD).then(|| "pidfd:wait".into()));
            }
            Ok(_) if is_nonblocking => self.check_table("wait", result, -EAGAIN),
            other => {
                let found = if is_wait4 || result < 0 {
                    result
                } else {
                    int_at(&memory, 16)
                };
                self.check_table("wait", found, raw(other.map(|_| 0)));
            }
        }
    }

    /// PIDs for `set_tid`, from the actor's namespace outwards. Each is invalid, in use, or new.
    ///
    /// Linux frees a PID a moment after its task has left `/proc`, and nothing shows when. So no script may
    /// come back to a number, whether by choosing it or because the cursor reaches one that was chosen.
    fn pids_to_choose(&mut self, actor: ThreadHandle) -> Vec<Pid> {
        let own = self.mirror.kernel.thread(actor).namespace();
        // The PIDs of the namespace above the script's are not the same as the table's.
        let count = 1 + self.rng.below(own.level() as usize);
        let namespaces = std::iter::successors(Some(own), |it| it.parent());
        // Kernels differ on which error comes first, so no list has both an invalid PID and one in use.
        let is_invalid = self.rng.one_in(3);
        let pick = |(index, namespace): (usize, Namespace<'_, _>)| match self.rng.below(8) {
            0..3 if is_invalid => Pid(self.rng.pick([0, 5_000_000]).unwrap()),
            0..3 => {
                let threads = namespace.processes_from(Pid(0)).flat_map(Process::threads);
                let in_use = threads.flat_map(|it| {
                    [
                        it.tid_in(namespace).0,
                        it.process().group().pgid_in(namespace).0,
                    ]
                });
                Pid(self.rng.pick(in_use.filter(|&it| it != 0)).unwrap())
            }
            _ => Pid((BEYOND_CURSOR + self.last_label * MAX_THREADS + index) as u32),
        };
        namespaces.take(count).enumerate().map(pick).collect()
    }

    pub fn clone3(&mut self, actor: ThreadHandle) {
        self.last_label += 1;
        let pids = self.pids_to_choose(actor);
        let label = self.last_label;
        let (linux, ..) = self.on_both(actor, ("clone3", &pids), |threads, own| {
            clone3_with_pids(threads, own, label as u32, &pids)
        });
        let table = raw(self.mirror.fork(actor, Fork::new(), &pids, label));
        self.check_table("clone3", linux, table);
        self.mirror
            .seen
            .extend((table > 0).then(|| "clone3:ok".into()));
    }

    /// Forks after `setns` or `unshare`, and then goes back to the actor's own PID namespace.
    pub fn fork_elsewhere(&mut self, actor: ThreadHandle) {
        let own = self.mirror.kernel.process(actor);
        let (own_pid, own_namespace) = (own.pid().0 as i32, own.namespace().handle());
        if own.leader().state() != ThreadState::Living {
            return;
        }
        let setns = |script: &mut Self, pid| {
            script.on_both(actor, ("setns", pid), |it, label| {
                let setns = |it: &mut dyn Threads, pidfd| {
                    it.call(label, SYS_setns, &[pidfd, CLONE_NEWPID | CLONE_NEWIPC])
                };
                with_pidfd(it, label, [pid, 0], setns).unwrap_or_else(|error| error)
            })
        };
        let all = own.namespace().processes_from(Pid(0));
        let nested = self.rng.pick(
            all.filter(|it| it.namespace() != own.namespace())
                .map(|it| it.pid_in(own.namespace()).0),
        );
        let namespace = if self.rng.one_in(4) {
            let request = Request::Call(SYS_unshare, [CLONE_NEWPID, 0, 0, 0, 0]);
            self.compare("unshare", actor, request, |_| 0);
            self.compare("unshare", actor, request, |_| -EINVAL);
            self.mirror.seen.insert("unshare".into());
            self.mirror.kernel.unshare(actor).unwrap()
        } else if let Some(pid) = nested.filter(|_| self.rng.one_in(2)) {
            let process = own.namespace().process(Pid(pid)).unwrap();
            let tid = process.pid_in(self.mirror.namespace()).0 as i32;
            let namespace = process.namespace().handle();
            let flags = self.rng.pick([0, CLONE_NEWPID]).unwrap();
            let result = self.on_both(actor, ("setns by file", tid, flags), |it, label| {
                setns_by_file(it, label, tid, "pid", flags)
            });
            assert_eq!(result, Ok(0));
            self.mirror.seen.insert("setns:file".into());
            namespace
        } else {
            let pid = nested.unwrap_or_else(|| self.some_pid(actor));
            if let error @ ..0 = setns(self, pid as i32) {
                self.mirror.seen.insert(format!("setns:{error}"));
                return;
            }
            self.mirror
                .seen
                .extend(nested.map(|_| "setns:nested".into()));
            let process = self
                .mirror
                .kernel
                .thread(actor)
                .namespace()
                .process(Pid(pid));
            process.unwrap().namespace().handle()
        };
        self.last_label += 2;
        let label = self.last_label;
        self.compare(
            "fork",
            actor,
            Request::Fork(label as u32, SIGCHLD),
            |mirror| raw(mirror.fork(actor, Fork::new().in_namespace(namespace), &[], label)),
        );
        if namespace != own_namespace {
            self.compare(
                "thread",
                actor,
                Request::Thread(label as u32 - 1, 0),
                |_| -EINVAL,
            );
        }
        assert_eq!(setns(self, own_pid), 0);
    }

    /// Sends `SIGUSR1` to a group, or to every process.
    pub fn broadcast(&mut self, actor: ThreadHandle) {
        let pid = -(self.some_pid(actor) as i32).max(0);
        self.compare(
            "broadcast",
            actor,
            Request::Call(SYS_kill, [pid, SIGUSR1, 0, 0, 0]),
            |mirror| {
                let targets = Target::from_raw(pid)
                    .and_then(|it| mirror.kernel.table.kill_targets(actor, it));
                let targets: Vec<_> = targets
                    .into_iter()
                    .flatten()
                    .map(|it| it.handle())
                    .collect();
                targets
                    .iter()
                    .for_each(|&it| *mirror.signals.entry(it).or_default() |= 1 << (SIGUSR1 - 1));
                if targets.is_empty() { -ESRCH } else { 0 }
            },
        );
    }

    /// Sends `SIGUSR1` to one thread, or through a pidfd. Either may have exited, or not exist.
    pub fn signal_one(&mut self, actor: ThreadHandle) {
        let other = self.some_pid(actor).clamp(1, i32::MAX as u32);
        let route = self
            .rng
            .pick([Route::Tkill, Route::Tgkill, Route::Pidfd])
            .unwrap();
        let namespace = self.mirror.kernel.thread(actor).namespace();
        let any = self
            .rng
            .pick(namespace.processes_from(Pid(0)).flat_map(Process::threads))
            .unwrap();
        let ids = [any.process().pid_in(namespace).0, any.tid_in(namespace).0];
        let [pid, tid] = ids.map(|id| if self.rng.one_in(4) { other } else { id });
        let thread = namespace.thread(Tid(if route == Route::Pidfd { pid } else { tid }));
        let found = thread
            .ok()
            .filter(|it| route != Route::Tgkill || it.process().pid_in(namespace) == Pid(pid))
            .map(|it| (*it.data(), it.process().handle(), it.is_leader()));
        let ids = [pid as i32, tid as i32];
        let linux = self.on_both(actor, (route, ids), |it, label| {
            route.send(it, label, ids, SIGUSR1)
        });
        let table = match (found, route) {
            (None, _) => -ESRCH,
            (Some((.., false)), Route::Pidfd) => -EINVAL,
            (Some((_, process, _)), Route::Pidfd) => {
                *self.mirror.signals.entry(process).or_default() |= 1 << (SIGUSR1 - 1);
                0
            }
            (Some((label, ..)), _) => {
                self.mirror.signalled.insert(label);
                0
            }
        };
        self.check_table(&format!("{route:?}"), linux, table);
    }

    /// Makes a call that changes nothing, and that the table therefore need not see.
    pub fn query(&mut self, actor: ThreadHandle) {
        let [pid, other] = [(); 2].map(|()| self.some_pid(actor) as i32);
        let address = self.rng.pick([START + SECOND as i32, UNMAPPED]).unwrap();
        let (small, bad_signal) = (
            self.rng.below(5) as i32 - 2,
            self.rng.pick([0, 0, -1, 65]).unwrap(),
        );
        let calls: [(c_long, &[i32]); 19] = [
            (SYS_getpid, &[]),
            (SYS_gettid, &[]),
            (SYS_getppid, &[]),
            (SYS_getpgid, &[pid]),
            (
                if HAS_LEGACY_CALLS {
                    SYS_GETPGRP
                } else {
                    SYS_getpgid
                },
                &[],
            ),
            (SYS_getsid, &[pid]),
            (SYS_set_tid_address, &[]),
            (SYS_prctl, &[PR_GET_CHILD_SUBREAPER, address]),
            (SYS_getrusage, &[small, address]),
            (SYS_times, &[if small == 0 { 0 } else { address }]),
            (SYS_kill, &[pid * small.signum(), bad_signal]),
            (SYS_tkill, &[pid, bad_signal]),
            (SYS_tgkill, &[other, pid, bad_signal]),
            (SYS_pidfd_send_signal, &[-1]),
            (SYS_setns, &[-1, CLONE_NEWPID]),
            (
                SYS_unshare,
                &[
                    [0, CLONE_THREAD, CLONE_PARENT, CLONE_SYSVSEM, CLONE_SIGHAND]
                        [(small + 2) as usize],
                ],
            ),
            // No byte of the memory is 0, so the structure is never valid.
            (
                SYS_clone3,
                &[address, [8, 64, 88, 96, 5_000][(small + 2) as usize]],
            ),
            (
                SYS_clone,
                &[[CLONE_THREAD, CLONE_SIGHAND, CLONE_NEWIPC | CLONE_SYSVSEM]
                    [small.unsigned_abs() as usize]],
            ),
            (SYS_waitid, &[small + 6, pid, address, WEXITED]),
        ];
        let (number, args) = self.rng.pick(calls).unwrap();
        if self.rng.one_in(8) {
            let args = [pid, bad_signal, address];
            let result = self.on_both(actor, ("rt_sigqueueinfo", args, small), |it, label| {
                put_si_code(it, small);
                it.call(label, SYS_rt_sigqueueinfo, &args)
            });
            self.mirror.seen.insert(format!("sigqueue:{result}"));
            return;
        }
        if self.rng.one_in(8) {
            let args = |pidfd| [pidfd, bad_signal, address * (small & 1)];
            _ = self.on_both(
                actor,
                ("pidfd_send_signal", pid, args(0), small),
                |it, label| {
                    with_pidfd(it, label, [pid, 0], |it, pidfd| {
                        put_si_code(it, small);
                        it.call(label, SYS_pidfd_send_signal, &args(pidfd))
                    })
                },
            );
            return;
        }
        let (result, memory) = self.on_both(actor, (number, args), |it, label| {
            with_memory(it, label, number, args)
        });
        self.mirror.seen.insert(format!("query:{result}"));
        let has_written = memory[SECOND] != UNTOUCHED;
        let cases = [
            ("times", number == SYS_times && has_written),
            ("getrusage", number == SYS_getrusage && has_written),
            ("getpgrp", number == SYS_GETPGRP && result > 0),
        ];
        (self.mirror.seen).extend(cases.iter().filter(|it| it.1).map(|it| it.0.into()));
    }
}
