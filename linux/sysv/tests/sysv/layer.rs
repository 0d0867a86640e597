//! The random scripts, through `throng-kernel`'s system call layer. It must give what Linux gives, byte for
//! byte, and fail as Linux does for a bad address.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr, thread};

use libc::c_void;
use rustix::thread::capabilities;
use throng_ipc::{Attach, Kind};
use throng_kernel::syscall::{Context, Errno, Outcome, UserMemory};
use throng_kernel::{Capability, Credentials, Host, Kernel, Segment, Signal, Task};
use throng_testkit::{Need, require};

use crate::linux::Linux;
use crate::raw_calls::{FAULT_PERIOD, has_long_timeout, perform};
use crate::script::{self, ACTORS, Answer, Backend, CREDENTIALS, Call, Driver, Step};

/// # Safety
/// `attachments` are segments that nothing uses.
unsafe fn perform_on_linux(step: &Step, attachments: &mut Vec<*const c_void>) -> Answer {
    thread_local! {
        static CALLS: Cell<usize> = const { Cell::new(0) };
    }
    CALLS.set(CALLS.get() + 1);
    perform(
        step,
        attachments,
        CALLS.get().is_multiple_of(FAULT_PERIOD),
        &mut |number, [a, b, c, d, e]| {
            // SAFETY: each buffer is long enough, or not mapped. No attach can replace a mapping, as `SHM_REMAP`
            // comes only with an address that is refused.
            match unsafe { libc::syscall(number, a, b, c, d, e) } {
                -1 => Err(io::Error::last_os_error().raw_os_error().unwrap()),
                result => Ok(result),
            }
        },
    )
}

struct Machine;

struct Thread {
    actor: usize,
    is_woken: AtomicBool,
}

impl Host for Machine {
    type Lock = spin::Mutex<()>;
    type Thread = Thread;

    throng_testkit::fixed_clock_and_random!();

    fn credentials(&self, task: &Task<Self>) -> Credentials {
        let [uid, gid, _] = CREDENTIALS[task.data().actor];
        Credentials::new(uid, gid)
    }

    fn in_group(&self, task: &Task<Self>, gid: u32) -> bool {
        CREDENTIALS[task.data().actor][2] == gid
    }

    /// In a container, root may lack `CAP_SYS_RESOURCE`.
    fn is_capable(&self, task: &Task<Self>, capability: Capability) -> bool {
        let held = capabilities(None).unwrap().effective.bits();
        self.credentials(task).effective_uid == 0 && held >> capability as u32 & 1 == 1
    }

    fn wake(&self, task: &Task<Self>) {
        task.data().is_woken.store(true, Relaxed);
    }

    fn signal(&self, _: &Task<Self>, signal: Signal) {
        panic!("{signal:?}");
    }
}

/// The test's own memory, whose first page is not mapped.
struct Memory {
    last_mapping: u64,
}

fn pointer(address: u64, length: usize) -> Result<*mut u8, Errno> {
    (address >= 4_096 || length == 0)
        .then(|| ptr::with_exposed_provenance_mut(address as usize))
        .ok_or(Errno::FAULT)
}

impl UserMemory for Memory {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        // SAFETY: `perform` passes only buffers that are long enough, and holds no reference to them.
        pointer(address, buffer.len())
            .map(|from| unsafe { from.copy_to(buffer.as_mut_ptr(), buffer.len()) })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        // SAFETY: as above.
        pointer(address, bytes.len()).map(|to| unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) })
    }
}

impl Context<Machine> for Memory {
    fn map_segment(&mut self, _: Segment, attach: &Attach) -> Result<u64, Errno> {
        assert_eq!(attach.address, None);
        self.last_mapping += script::SHMMAX;
        Ok(self.last_mapping)
    }
}

struct Actor {
    task: Task<Machine>,
    attachments: Vec<*const c_void>,
    calls: usize,
    /// The step that it has not answered.
    step: Option<Step>,
}

struct Layer {
    kernel: Kernel<Machine>,
    memory: Memory,
    actors: [Actor; ACTORS],
}

impl Layer {
    fn new() -> Self {
        let kernel = Kernel::new(Machine).unwrap();
        let actors = std::array::from_fn(|actor| Actor {
            task: kernel
                .spawn(Thread {
                    actor,
                    is_woken: false.into(),
                })
                .unwrap(),
            attachments: Vec::new(),
            calls: 0,
            step: None,
        });
        kernel
            .ipc(&actors[0].task, |ipc| ipc.set_limits(script::limits()))
            .unwrap();
        Self {
            kernel,
            memory: Memory { last_mapping: 0 },
            actors,
        }
    }
}

impl Backend for Layer {
    fn start(&mut self, step: &Step) {
        let actor = &mut self.actors[step.actor];
        (actor.step, actor.calls) = (Some(step.clone()), actor.calls + 1);
        Machine.wake(&actor.task);
    }

    fn interrupt(&mut self, actor: usize) {
        self.actors[actor].task.interrupt();
        Machine.wake(&self.actors[actor].task);
    }

    fn answers(&mut self) -> Vec<(usize, Answer)> {
        const BLOCKED: i32 = 0;
        let mut answers = Vec::new();
        while let Some(actor) =
            (self.actors.iter_mut()).find(|it| it.task.data().is_woken.swap(false, Relaxed))
        {
            let Some(step) = &actor.step else { continue };
            let faults = actor.calls.is_multiple_of(FAULT_PERIOD);
            let answer = perform(step, &mut actor.attachments, faults, &mut |number,
                                                                             [
                a,
                b,
                c,
                d,
                e,
            ]| {
                let args = [a, b, c, d, e, 0].map(|it| it as u64);
                match self
                    .kernel
                    .syscall(&actor.task, number as u64, args, &mut self.memory)
                {
                    Outcome::Return(error @ ..0) => Err(-error as i32),
                    Outcome::Return(result) => Ok(result),
                    Outcome::Interrupted(_) => Err(libc::EINTR),
                    Outcome::Blocked(deadline) if deadline.is_some() == has_long_timeout(step) => {
                        Err(BLOCKED)
                    }
                    other => panic!("{other:?}"),
                }
            });
            if answer != Err(BLOCKED) {
                answers.push((step.actor, answer));
                actor.step = None;
            }
        }
        answers
    }
}

/// Added to what ended a blocked call, if that call had a timeout.
const TIMED: i32 = 1_000;

/// Returns the errors that it met, and 0 if a call was woken.
fn run_script(seed: u64, kind: Kind) -> BTreeSet<i32> {
    let (mut linux, mut layer) = (
        Driver::new(Linux::with(perform_on_linux)),
        Driver::new(Layer::new()),
    );
    let (mut random, mut log, mut seen) =
        (fastrand::Rng::with_seed(seed), Vec::new(), BTreeSet::new());
    let mut is_timed = [false; ACTORS];
    for _ in 0..400 {
        let step = linux.choose(&mut random, kind);
        let is_interrupt = matches!(step.call, Call::Interrupt);
        if !is_interrupt {
            is_timed[step.actor] = has_long_timeout(&step);
        }
        let answers = linux.run_step(&step);
        log.push(format!("{step:?} -> {answers:?}"));
        assert_eq!(
            layer.run_step(&step),
            answers,
            "the layer, after\n{}",
            log[log.len().saturating_sub(20)..].join("\n")
        );
        for (actor, answer) in answers {
            let had_blocked = actor != step.actor || is_interrupt;
            let case = answer.err().or(had_blocked.then_some(0));
            seen.extend(case);
            seen.extend(
                case.filter(|_| had_blocked && is_timed[actor])
                    .map(|it| TIMED + it),
            );
        }
    }
    seen
}

fn run_scripts(kind: Kind, errors: &[i32]) {
    require!(Need::Root);
    // Linux's backend moves its thread to a new IPC namespace.
    let run = |seed| {
        thread::spawn(move || run_script(seed, kind))
            .join()
            .unwrap()
    };
    let seen: BTreeSet<_> = (0..script::count(20)).flat_map(run).collect();
    let common = [libc::EFAULT, libc::EACCES, libc::EPERM, libc::EINVAL];
    assert!(
        common.iter().chain(errors).all(|it| seen.contains(it)),
        "{seen:?}"
    );
}

#[test]
fn semaphores_give_linuxs_bytes() {
    run_scripts(
        Kind::Set,
        &[
            0,
            libc::EINTR,
            libc::E2BIG,
            libc::EAGAIN,
            libc::EIDRM,
            TIMED,
            TIMED + libc::EINTR,
            TIMED + libc::EIDRM,
        ],
    );
}

#[test]
fn queues_give_linuxs_bytes() {
    run_scripts(
        Kind::Queue,
        &[0, libc::EINTR, libc::E2BIG, libc::ENOMSG, libc::EIDRM],
    );
}

#[test]
fn segments_give_linuxs_bytes() {
    run_scripts(Kind::Segment, &[libc::ENOSPC]);
}
