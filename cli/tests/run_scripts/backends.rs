//! Runs the same steps on Linux and under `throng run`, and compares the results.
//!
//! A *backend* is an implementation of System V IPC that a script runs on. An *actor* is a process
//! that makes the calls of a script, and an *answer* is a call's result. Under `throng run`, an
//! actor that the script tells to exit is killed.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{env, fs, io, thread};

use throng_sysv::{Member, Namespace};

use crate::libc_calls::{become_actor, catch_interruptions, perform};
use crate::linux::{Linux, gather, is_asleep_in};
use crate::script::{self, ACTORS, Answer, Backend, Call, Driver, Step};
use crate::test_dir::{THRONG, TestDir, assert_only_member, forbid_kernel_ipc, set_mode};

/// The environment variable that makes this test binary run as an actor.
const ACTOR: &str = "THRONG_TEST_ACTOR";
/// Distinguishes an actor's answers from what the test harness prints.
const MARK: &str = "answer: ";

/// With `THRONG_TEST_ACTOR` set, this test is an actor's main loop.
#[test]
fn an_actor_answers_through_the_library() {
    let Ok(number) = env::var(ACTOR) else {
        throng_testkit::require!(throng_testkit::Need::Root);
        return Backends::run(|backends| {
            let step = Step {
                actor: 1,
                kind: throng_ipc::Kind::Set,
                object: 0,
                call: Call::Stat,
            };
            assert_eq!(backends.run_step(&step), [(1, Err(libc::EINVAL))]);
        });
    };
    forbid_kernel_ipc().unwrap();
    catch_interruptions();
    let say = |answer: Answer| println!("{MARK}{}", serde_json::to_string(&answer).unwrap());
    say(Ok(vec![become_actor(number.parse().unwrap()).into()]));
    let mut attachments = Vec::new();
    for line in io::stdin().lines() {
        // SAFETY: the attachments are this process's, and unused.
        say(unsafe {
            perform(
                &serde_json::from_str(&line.unwrap()).unwrap(),
                &mut attachments,
            )
        });
    }
}

struct Actor {
    process: Child,
    tid: i32,
    is_busy: bool,
}

impl Drop for Actor {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// The backend whose actors run under `throng run`.
struct Preloaded<'a> {
    dir: &'a TestDir,
    reaper: Member<'a>,
    /// Each actor is started when it is first needed.
    actors: [Option<Actor>; ACTORS],
    answer: Sender<(usize, Answer)>,
    answers: Receiver<(usize, Answer)>,
}

impl Preloaded<'_> {
    fn spawn_actor(&self, number: usize) -> Actor {
        let mut command = self.dir.command(THRONG);
        command.args(["run", "--namespace=ipc"]);
        command.arg(env::current_exe().unwrap()).args([
            "--exact",
            "backends::an_actor_answers_through_the_library",
            "--nocapture",
        ]);
        let mut process = command
            .env(ACTOR, number.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let mut answers =
            lines.filter_map(|line| serde_json::from_str::<Answer>(line.split_once(MARK)?.1).ok());
        let (tid, to) = (
            answers.next().unwrap().unwrap()[0] as i32,
            self.answer.clone(),
        );
        thread::spawn(move || answers.try_for_each(|answer| to.send((number, answer))));
        Actor {
            process,
            tid,
            is_busy: false,
        }
    }
}

impl Backend for Preloaded<'_> {
    fn start(&mut self, step: &Step) {
        if let Call::Exit = step.call {
            self.actors[step.actor] = None;
            // A blocked actor would notice the death only at its next poll, so reap now. With none
            // blocked, the next call must notice by itself.
            if self.actors.iter().flatten().any(|actor| actor.is_busy) {
                self.reaper.reap_dead();
            }
            return self.answer.send((step.actor, Ok(Vec::new()))).unwrap();
        }
        let mut actor = self.actors[step.actor]
            .take()
            .unwrap_or_else(|| self.spawn_actor(step.actor));
        actor
            .process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{}\n", serde_json::to_string(step).unwrap()).as_bytes())
            .unwrap();
        actor.is_busy = true;
        self.actors[step.actor] = Some(actor);
    }

    fn interrupt(&mut self, actor: usize) {
        let actor = self.actors[actor].as_ref().unwrap();
        // SAFETY: `tgkill` takes no pointer, and the process is not reaped yet.
        unsafe {
            libc::syscall(
                libc::SYS_tgkill,
                actor.process.id(),
                actor.tid,
                libc::SIGUSR1,
            )
        };
    }

    fn answers(&mut self) -> Vec<(usize, Answer)> {
        // `FUTEX_WAIT` on a shared futex at the offset of a slot's wake futex, with the value for
        // polling or blocking.
        let is_blocking = |number, arguments: &[&str]| {
            number == libc::SYS_futex
                && matches!(arguments, [address, "0x0", "0x2" | "0x4", ..] if address.ends_with("050"))
        };
        gather(&self.answers, |answers| {
            for (number, _) in answers {
                self.actors[*number]
                    .iter_mut()
                    .for_each(|actor| actor.is_busy = false);
            }
            self.actors.iter().flatten().all(|actor| {
                !actor.is_busy || is_asleep_in(&format!("/proc/{}", actor.tid), is_blocking)
            })
        })
    }
}

pub struct Backends<'a> {
    pub linux: Driver<Linux>,
    preloaded: Driver<Preloaded<'a>>,
    log: Vec<String>,
}

impl Backends<'_> {
    /// Runs `body` on a thread of its own, because the Linux backend moves its thread to a new IPC
    /// namespace.
    pub fn run(body: impl FnOnce(&mut Backends) + Send) {
        let run = || {
            let dir = TestDir::new();
            fs::create_dir(dir.path("ipc")).unwrap();
            set_mode(dir.path("ipc"), 0o777);
            let namespace = Namespace::open(dir.path("ipc")).unwrap();
            let (mut reaper, (answer, answers)) = (namespace.join().unwrap(), mpsc::channel());
            reaper.ipc().set_limits(script::limits()).unwrap();
            let preloaded = Driver::new(Preloaded {
                dir: &dir,
                reaper,
                actors: Default::default(),
                answer,
                answers,
            });
            let mut backends = Backends {
                linux: Driver::new(Linux::new()),
                preloaded,
                log: Vec::new(),
            };
            body(&mut backends);
            backends.preloaded.backend.actors = Default::default();
            let reaper = &mut backends.preloaded.backend.reaper;
            assert_only_member(reaper);
        };
        thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    /// Runs a step on every backend, checks that each answers as Linux does, and returns those
    /// answers.
    pub fn run_step(&mut self, step: &Step) -> Vec<(usize, Answer)> {
        let answers = self.linux.run_step(step);
        self.log.push(format!("{step:?} -> {answers:?}"));
        assert_eq!(
            self.preloaded.run_step(step),
            answers,
            "after\n{}",
            self.log[self.log.len().saturating_sub(40)..].join("\n")
        );
        answers
    }
}
