//! Fixed scripts, for calls that block, other users, and whatever else a random script could not predict.
//!
//! Every step is compared with Linux. The results that a script asserts show that it has reached its case.

use std::fmt::Debug;
use std::time::Duration;

use libc::*;
use throng_task::Pid;
use throng_testkit::{Namespace, Need, RemoteThreads, Request, require};

use super::listing::clear_signals_of_zombies;
use super::pair::{HAS_LEGACY_CALLS, Pair, SYS_VFORK, Threads, call};
use super::structures::*;

/// The label of the script's init, and its PID.
const INIT: i32 = 1;
const WORD: i32 = RemoteThreads::WORD;
const USAGE: i32 = START + SECOND as i32;

/// A script in which each thread's label is also its TID, unless the script chooses PIDs.
struct Fixed {
    pair: Pair,
    last_label: i32,
}

fn run(script: impl FnOnce(&mut Fixed) + Send) {
    require!(Need::Root);
    Namespace::run(|namespace| {
        let mut fixed = Fixed {
            pair: Pair::boot(namespace),
            last_label: INIT,
        };
        fixed.pair.await_agreement(clear_signals_of_zombies);
        script(&mut fixed);
    });
}

impl Fixed {
    /// Has a thread make some `calls` on Linux and through the layer, and waits for `/proc` to agree.
    #[track_caller]
    fn step<T: Debug + PartialEq>(
        &mut self,
        actor: i32,
        calls: impl Fn(&mut dyn Threads, u32) -> T,
    ) -> T {
        let line = std::panic::Location::caller().line();
        let result = self.pair.on_both(|it| calls(it, actor as u32));
        self.pair
            .log
            .push(format!("line {line}: {actor}: {result:?}"));
        self.pair.await_agreement(clear_signals_of_zombies);
        result
    }

    #[track_caller]
    fn ask(&mut self, actor: i32, request: Request) -> i32 {
        self.step(actor, |it, label| it.request(label, request))
    }

    #[track_caller]
    fn call(&mut self, actor: i32, number: c_long, args: &[i32]) -> i32 {
        self.ask(actor, call(number, args))
    }

    /// Begins a call that blocks, on untouched memory.
    #[track_caller]
    fn block(&mut self, actor: i32, number: c_long, args: &[i32]) {
        self.step(actor, |it, label| {
            it.memory().fill(UNTOUCHED);
            it.block(label, call(number, args), number);
        });
    }

    /// The result of a call that blocked.
    #[track_caller]
    fn answer(&mut self, actor: i32) -> i32 {
        self.step(actor, |it, label| it.answer(label))
    }

    /// The same for a wait, with the `int`s at these offsets of its memory. All of the memory is compared.
    #[track_caller]
    fn report<const N: usize>(&mut self, actor: i32, offsets: [usize; N]) -> (i32, [i32; N]) {
        let (result, memory) = self.step(actor, |it, label| {
            (it.answer(label), without_counts(*it.memory()))
        });
        (result, offsets.map(|at| int_at(&memory, at)))
    }

    fn new_label(&mut self) -> u32 {
        self.last_label += 1;
        self.last_label as u32
    }

    #[track_caller]
    fn create(&mut self, creator: i32, request: impl FnOnce(u32) -> Request) -> i32 {
        let request = request(self.new_label());
        assert_eq!(self.ask(creator, request), self.last_label);
        self.last_label
    }

    #[track_caller]
    fn fork(&mut self, parent: i32) -> i32 {
        self.create(parent, |new| Request::Fork(new, SIGCHLD))
    }

    #[track_caller]
    fn thread(&mut self, creator: i32, flags: i32) -> i32 {
        self.create(creator, |new| Request::Thread(new, flags))
    }

    /// A child of the init with these real, effective and saved user IDs.
    #[track_caller]
    fn user(&mut self, ids: [i32; 3]) -> i32 {
        let child = self.fork(INIT);
        assert_eq!(self.ask(child, Request::SetUser(ids)), 0);
        child
    }

    /// The child's label is `last_label`.
    #[track_caller]
    fn fork_as(&mut self, parent: i32, pids: &[u32]) -> i32 {
        let (new, pids) = (
            self.new_label(),
            Vec::from_iter(pids.iter().copied().map(Pid)),
        );
        self.step(parent, |it, label| clone3_with_pids(it, label, new, &pids))
            .0
    }

    #[track_caller]
    fn exit(&mut self, actor: i32, code: i32) {
        self.step(actor, |it, label| it.tell(label, call(SYS_exit, &[code])));
    }

    /// Takes the thread's one pending signal, and returns its `si_signo`, `si_code`, `si_pid` and `si_uid`.
    #[track_caller]
    fn take_signal(&mut self, actor: i32) -> [i32; 4] {
        self.step(actor, |it, label| {
            it.memory().fill(0);
            it.request(label, Request::TakeSignals);
            [0, 8, 16, 20].map(|at| int_at(it.memory(), at))
        })
    }

    #[track_caller]
    fn setns(&mut self, actor: i32, tid: i32, name: &str, flags: i32) -> Result<i32, i32> {
        self.step(actor, |it, label| {
            setns_by_file(it, label, tid, name, flags)
        })
    }
}

#[test]
fn the_cursor_skips_a_chosen_pid_until_a_wait_frees_it() {
    run(|s| {
        let fork = |s: &mut Fixed| {
            let new = s.new_label();
            s.ask(INIT, Request::Fork(new, SIGCHLD))
        };
        let reap = |s: &mut Fixed, pid| assert_eq!(s.call(INIT, SYS_wait4, &[pid]), pid);
        assert_eq!(s.fork_as(INIT, &[3]), 3);
        let first = s.last_label;
        assert_eq!([fork(s), fork(s)], [2, 4]);

        s.exit(first, 0);
        assert_eq!(s.fork_as(INIT, &[3]), -EEXIST);
        reap(s, 3);
        assert_eq!(s.fork_as(INIT, &[3]), 3);

        assert_eq!(s.fork_as(INIT, &[5]), 5);
        s.exit(s.last_label, 0);
        reap(s, 5);
        assert_eq!(fork(s), 5);
    });
}

#[test]
fn a_fork_into_a_namespace_that_has_ended_uses_up_an_outer_pid() {
    run(|s| {
        let parent = s.fork(INIT);
        s.call(parent, SYS_unshare, &[CLONE_NEWPID]);
        let nested = s.fork(parent);
        s.exit(nested, 0);
        let new = s.new_label();
        assert_eq!(s.ask(parent, Request::Fork(new, SIGCHLD)), -ENOMEM);
        assert_eq!(s.fork(INIT), nested + 2);
    });
}

#[test]
fn a_blocked_wait4_is_woken_by_a_stop_a_continue_or_an_exit() {
    run(|s| {
        let [parent, sender] = [s.fork(INIT), s.fork(INIT)];
        let [child, other, third] = [(); 3].map(|()| s.fork(parent));
        s.block(parent, SYS_wait4, &[child, START, WUNTRACED, USAGE]);
        s.exit(other, 1);
        s.call(sender, SYS_kill, &[child, SIGSTOP]);
        assert_eq!(s.report(parent, [0]), (child, [W_STOPCODE(SIGSTOP)]));

        s.block(parent, SYS_wait4, &[child, START, WCONTINUED]);
        s.call(sender, SYS_kill, &[child, SIGCONT]);
        let (pid, [status]) = s.report(parent, [0]);
        assert!(pid == child && WIFCONTINUED(status));

        s.call(parent, SYS_setpgid, &[child, child]);
        s.block(parent, SYS_wait4, &[-child, START, 0, USAGE]);
        s.exit(child, 7);
        assert_eq!(s.report(parent, [0]), (child, [W_EXITCODE(7, 0)]));

        // The child is reaped although its status cannot be stored.
        s.block(parent, SYS_wait4, &[third, UNMAPPED, 0, USAGE]);
        s.exit(third, 0);
        assert_eq!(s.report(parent, []).0, -EFAULT);
        assert_eq!(s.call(parent, SYS_wait4, &[third]), -ECHILD);
    });
}

#[test]
fn a_blocked_waitid_is_woken_by_a_kill_an_orphan_or_the_last_child_going() {
    // `si_pid`, `si_code` and `si_status`.
    const MEMBERS: [usize; 3] = [16, 8, 24];
    run(|s| {
        let [parent, sender] = [s.fork(INIT), s.fork(INIT)];
        let [child, last] = [s.fork(parent), s.fork(parent)];
        s.step(parent, |it, label| {
            let pidfd = it.call(label, SYS_pidfd_open, &[child]);
            let args = [P_PIDFD as i32, pidfd, START, WEXITED, USAGE];
            it.memory().fill(UNTOUCHED);
            it.block(label, call(SYS_waitid, &args), SYS_waitid);
        });
        s.call(sender, SYS_kill, &[child, SIGKILL]);
        assert_eq!(s.report(parent, MEMBERS), (0, [child, CLD_KILLED, SIGKILL]));

        let any = [P_ALL as i32, 0, START, WEXITED, USAGE];
        let orphan = s.fork(last);
        s.exit(orphan, 3);
        s.ask(parent, Request::AutoReap(true));
        s.block(parent, SYS_waitid, &any);
        s.block(INIT, SYS_waitid, &any);
        s.exit(last, 0);
        assert_eq!(s.report(parent, MEMBERS), (-ECHILD, [0; 3]));
        assert_eq!(s.report(INIT, MEMBERS), (0, [orphan, CLD_EXITED, 3]));

        // A waiter can itself be killed.
        s.fork(parent);
        s.block(parent, SYS_waitid, &any);
        s.block(INIT, SYS_waitid, &any);
        s.call(sender, SYS_kill, &[parent, SIGKILL]);
        assert_eq!(s.report(INIT, MEMBERS), (0, [parent, CLD_KILLED, SIGKILL]));
    });
}

#[test]
fn vfork_returns_when_the_child_exits_execs_or_is_killed() {
    if !HAS_LEGACY_CALLS {
        return;
    }
    run(|s| {
        let parent = s.fork(INIT);
        let endings: [fn(&mut Fixed, i32); 3] = [
            |s, child| s.exit(child, 0),
            |s, child| assert_eq!(s.ask(child, Request::Exec), 0),
            |s, child| assert_eq!(s.call(INIT, SYS_kill, &[child, SIGKILL]), 0),
        ];
        for end in endings {
            let new = s.new_label();
            s.step(parent, |it, label| {
                it.block(label, Request::Vfork(new), SYS_VFORK)
            });
            assert_eq!(s.call(new as i32, SYS_getppid, &[]), parent);
            end(s, new as i32);
            assert_eq!(s.answer(parent), new as i32);
        }
    });
}

#[test]
fn an_exit_clears_the_tid_and_wakes_the_thread_that_joins() {
    run(|s| {
        let leader = s.fork(INIT);
        let join = |s: &mut Fixed, thread, value| {
            s.block(leader, SYS_futex, &[WORD, FUTEX_WAIT, value]);
            s.exit(thread, 0);
            assert_eq!(s.answer(leader), 0);
            assert_eq!(s.ask(leader, Request::SwapWord(99)), 0);
        };
        let thread = s.thread(leader, CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID);
        join(s, thread, thread);
        let thread = s.thread(leader, 0);
        assert_eq!(s.call(thread, SYS_set_tid_address, &[WORD]), thread);
        join(s, thread, 99);

        // `set_tid_address` replaces the address, and a new thread does not inherit it.
        s.call(leader, SYS_set_tid_address, &[WORD]);
        for address in [None, Some(0), Some(UNMAPPED)] {
            let thread = s.thread(leader, address.map_or(0, |_| CLONE_CHILD_CLEARTID));
            if let Some(address) = address {
                s.call(thread, SYS_set_tid_address, &[address]);
            }
            s.exit(thread, 0);
            assert_eq!(s.ask(leader, Request::SwapWord(99)), 99);
        }

        // A thread that another's exec kills clears it too.
        let process = s.fork(INIT);
        s.thread(process, CLONE_CHILD_CLEARTID);
        s.ask(process, Request::Exec);
        assert_eq!(s.ask(leader, Request::SwapWord(99)), 0);
    });
}

#[test]
fn an_exec_clears_the_tid_in_memory_that_another_process_goes_on_using() {
    if !HAS_LEGACY_CALLS {
        return;
    }
    run(|s| {
        let new = s.new_label();
        s.ask(INIT, Request::SwapWord(99));
        s.step(INIT, |it, label| {
            it.block(label, Request::Vfork(new), SYS_VFORK)
        });
        s.call(new as i32, SYS_set_tid_address, &[WORD]);
        s.ask(new as i32, Request::Exec);
        s.answer(INIT);
        assert_eq!(s.ask(INIT, Request::SwapWord(0)), 0);
    });
}

#[test]
fn semtimedop_waits_for_its_whole_timeout_unless_it_is_woken() {
    /// Puts one operation and a timeout in the memory.
    fn semtimedop(threads: &mut dyn Threads, id: i32, change: i16, timeout: [i64; 2]) -> Request {
        let memory = threads.memory();
        memory[..6].copy_from_slice([0, change, 0].map(i16::to_ne_bytes).as_flattened());
        memory[SECOND..][..16].copy_from_slice(timeout.map(i64::to_ne_bytes).as_flattened());
        call(SYS_semtimedop, &[id, START, 1, START + SECOND as i32])
    }
    run(|s| {
        let (waiter, id) = (
            s.fork(INIT),
            s.call(INIT, SYS_semget, &[IPC_PRIVATE, 1, 0o600]),
        );
        let timed = |s: &mut Fixed, actor, change, timeout: [i64; 2]| {
            s.step(actor, |it, label| {
                let (start, request) = (it.now(), semtimedop(it, id, change, timeout));
                let result = it.request(label, request);
                assert!(
                    result != -EAGAIN
                        || it.now() - start >= Duration::from_nanos(timeout[1] as u64)
                );
                result
            })
        };
        assert_eq!(timed(s, waiter, -1, [0, 25_000_000]), -EAGAIN);
        assert_eq!(s.call(INIT, SYS_semctl, &[id, 0, GETNCNT]), 0);
        for invalid in [[-1, 0], [0, -1], [0, 1_000_000_000]] {
            assert_eq!(timed(s, waiter, 1, invalid), -EINVAL);
        }
        for timeout in [[3_600, 0], [i64::MAX, 999_999_999]] {
            s.step(waiter, |it, label| {
                let request = semtimedop(it, id, -1, timeout);
                it.block(label, request, SYS_semtimedop);
            });
            assert_eq!(s.call(INIT, SYS_semctl, &[id, 0, GETNCNT]), 1);
            assert_eq!(timed(s, INIT, 1, [0, 1]), 0);
            assert_eq!(s.report(waiter, []).0, 0);
        }
    });
}

#[test]
fn setns_enters_the_namespace_of_a_file_in_proc() {
    run(|s| {
        let [actor, owner] = [s.fork(INIT), s.fork(INIT)];
        let find = |s: &mut Fixed| s.call(actor, SYS_semget, &[42]);
        s.call(owner, SYS_unshare, &[CLONE_NEWIPC | CLONE_NEWPID]);
        let id = s.call(owner, SYS_semget, &[42, 1, IPC_CREAT | 0o600]);
        assert_eq!(s.setns(actor, owner, "ipc", CLONE_NEWPID), Ok(-EINVAL));
        assert_eq!(find(s), -ENOENT);
        assert_eq!(s.setns(actor, owner, "ipc", CLONE_NEWIPC), Ok(0));
        assert_eq!(find(s), id);
        assert_eq!(s.setns(actor, INIT, "ipc", 0), Ok(0));
        assert_eq!(find(s), -ENOENT);

        // Kernels differ on whether a PID namespace has a file before it has an init.
        let nested = s.fork(owner);
        // No one can leave one for its parent.
        assert_eq!(s.setns(nested, INIT, "pid", 0), Ok(-EINVAL));
        assert_eq!(s.setns(actor, owner, "pid_for_children", 0), Ok(0));
        let child = s.fork(actor);
        assert_eq!(s.call(child, SYS_getpid, &[]), 2);

        // A zombie keeps only its PID namespace.
        s.exit(child, 0);
        assert_eq!(s.setns(owner, child, "ipc", 0), Err(-ENOENT));
        assert_eq!(s.setns(owner, child, "pid_for_children", 0), Err(-ENOENT));
        assert_eq!(s.setns(owner, child, "pid", 0), Ok(0));
    });
}

#[test]
fn a_signal_names_its_sender_as_the_receiver_sees_it() {
    run(|s| {
        let (sender, receiver) = (s.user([1000, 0, 0]), s.fork(INIT));
        let nested = s.create(INIT, |new| Request::Fork(new, CLONE_NEWPID | SIGCHLD));
        let thread = s.thread(sender, 0);
        for route in Route::ALL {
            let is_for_thread = matches!(route, Route::Tkill | Route::Tgkill);
            let code = if is_for_thread { SI_TKILL } else { SI_USER };
            for (target, seen_as) in [(receiver, sender), (nested, 0)] {
                s.step(thread, |it, label| {
                    route.send(it, label, [target; 2], SIGUSR1)
                });
                assert_eq!(s.take_signal(target), [SIGUSR1, code, seen_as, 1000]);
            }
        }
    });
}

#[test]
fn only_the_pidfds_own_thread_may_forge_a_signal_from_kill() {
    run(|s| {
        let leader = s.fork(INIT);
        let thread = s.thread(leader, 0);
        for (sender, code, expected) in [
            (INIT, SI_QUEUE, 0),
            (INIT, SI_USER, -EPERM),
            (INIT, SI_TKILL, -EPERM),
            (leader, SI_USER, 0),
            (thread, SI_QUEUE, 0),
            (thread, SI_USER, -EPERM),
        ] {
            let result = s.step(sender, |it, label| {
                with_pidfd(it, label, [leader, 0], |it, pidfd| {
                    let info = [SIGUSR1, 0, code, 0, 77, 88].map(i32::to_ne_bytes);
                    it.memory().fill(0);
                    it.memory()[..24].copy_from_slice(info.as_flattened());
                    it.call(label, SYS_pidfd_send_signal, &[pidfd, SIGUSR1, START])
                })
            });
            assert_eq!(result, Ok(expected));
            let taken = (expected == 0).then_some([SIGUSR1, code, 77, 88]);
            assert_eq!(s.take_signal(leader), taken.unwrap_or_default());
        }
    });
}

#[test]
fn a_user_may_signal_only_its_own_processes() {
    run(|s| {
        let sender = s.user([1000, 1001, 1002]);
        // The sender's real or effective ID must be the receiver's real or saved one.
        for (ids, expected) in [
            ([1000, 9, 9], 0),
            ([9, 9, 1000], 0),
            ([1001, 9, 9], 0),
            ([9, 9, 1001], 0),
            ([9, 1000, 9], -EPERM),
            ([1002; 3], -EPERM),
            ([0; 3], -EPERM),
        ] {
            let target = s.user(ids);
            s.call(target, SYS_setpgid, &[]);
            for route in Route::ALL {
                for (signal, expected) in [
                    (0, expected),
                    (SIGUSR1, expected),
                    (SIGCONT, 0),
                    (65, -EINVAL),
                ] {
                    let result = s.step(sender, |it, label| {
                        route.send(it, label, [target; 2], signal)
                    });
                    assert_eq!(result, expected);
                }
                s.take_signal(target);
            }
            assert_eq!(s.call(sender, SYS_kill, &[-target, SIGUSR1]), expected);
            assert_eq!(s.call(sender, SYS_kill, &[-1, SIGUSR1]), 0);
            assert_eq!(s.call(sender, SYS_kill, &[target, SIGKILL]), expected);
            s.call(INIT, SYS_kill, &[target, SIGKILL]);
            // A zombie keeps its IDs.
            assert_eq!(s.call(sender, SYS_kill, &[target, 0]), expected);
            s.call(INIT, SYS_wait4, &[target]);
        }

        // One member that may be signalled is enough for a group. `SIGCONT` is free only within a session.
        let [stranger, own] = [s.user([9; 3]), s.user([1000; 3])];
        s.call(stranger, SYS_setpgid, &[]);
        s.call(own, SYS_setpgid, &[0, stranger]);
        assert_eq!(s.call(sender, SYS_kill, &[-stranger, SIGUSR1]), 0);
        s.call(sender, SYS_setsid, &[]);
        assert_eq!(s.call(sender, SYS_kill, &[stranger, SIGCONT]), -EPERM);
    });
}

#[test]
fn a_user_may_not_create_or_enter_a_namespace() {
    run(|s| {
        let [user, same] = [s.user([1000; 3]), s.user([1000; 3])];
        for flags in [CLONE_NEWPID, CLONE_NEWIPC, CLONE_NEWIPC | CLONE_SYSVSEM] {
            assert_eq!(s.call(user, SYS_unshare, &[flags]), -EPERM);
            let new = s.new_label();
            assert_eq!(s.ask(user, Request::Fork(new, flags | SIGCHLD)), -EPERM);
        }
        assert_eq!(s.call(user, SYS_unshare, &[CLONE_SYSVSEM]), 0);
        for (name, flag) in [("pid", CLONE_NEWPID), ("ipc", CLONE_NEWIPC)] {
            for (target, by_file) in [(user, Ok(-EPERM)), (same, Ok(-EPERM)), (INIT, Err(-EACCES))]
            {
                assert_eq!(s.setns(user, target, name, flag), by_file);
                let by_pidfd = s.step(user, |it, label| {
                    with_pidfd(it, label, [target, 0], |it, pidfd| {
                        it.call(label, SYS_setns, &[pidfd, flag])
                    })
                });
                assert_eq!(by_pidfd, Ok(-EPERM));
            }
        }
    });
}

#[test]
fn a_user_may_not_choose_a_pid() {
    run(|s| {
        let user = s.user([1000; 3]);
        // An invalid PID is reported before the lack of permission, and one in use after it.
        for (pids, errno) in [
            (&[50][..], EPERM),
            (&[1], EPERM),
            (&[50, 0], EPERM),
            (&[0], EINVAL),
            (&[5_000_000], EINVAL),
            (&[50; 32], EINVAL),
        ] {
            assert_eq!(s.fork_as(user, pids), -errno);
        }
    });
}
