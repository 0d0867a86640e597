//! Linux beside a world whose actors are processes under `throng run`, and exit by being killed.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{env, fs, io, thread};

use throng_sysv::{Member, Namespace};

use crate::calls::{become_actor, catch_interruptions, perform};
use crate::linux::{Linux, gather, is_asleep_in};
use crate::script::{self, ACTORS, Answer, Call, Referee, Step, World};
use crate::stage::{Stage, THRONG, forbid_kernel_ipc, set_mode};

const ACTOR: &str = "THRONG_TEST_ACTOR";
/// Sets an actor's answers apart from what the test harness prints.
const MARK: &str = "answer: ";

/// It is the actors' program too.
#[test]
fn an_actor_answers_through_the_library() {
    let Ok(number) = env::var(ACTOR) else {
        throng_testkit::require!(throng_testkit::Need::Root);
        return Worlds::run(|worlds| {
            let step = Step {
                actor: 1,
                kind: throng_ipc::Kind::Set,
                object: 0,
                call: Call::Stat,
            };
            assert_eq!(worlds.play(&step), [(1, Err(libc::EINVAL))]);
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

struct Preloaded<'a> {
    stage: &'a Stage,
    undertaker: Member<'a>,
    /// Each is started when it is first needed.
    actors: [Option<Actor>; ACTORS],
    answer: Sender<(usize, Answer)>,
    answers: Receiver<(usize, Answer)>,
}

impl Preloaded<'_> {
    fn hire(&self, number: usize) -> Actor {
        let mut command = self.stage.command(THRONG);
        command.args(["run", "--namespace=ipc"]);
        command.arg(env::current_exe().unwrap()).args([
            "--exact",
            "worlds::an_actor_answers_through_the_library",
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

impl World for Preloaded<'_> {
    fn start(&mut self, step: &Step) {
        if let Call::Exit = step.call {
            self.actors[step.actor] = None;
            // A waiter would take its time to notice. Any other call must do so at once.
            if self.actors.iter().flatten().any(|actor| actor.is_busy) {
                self.undertaker.bury_the_dead();
            }
            return self.answer.send((step.actor, Ok(Vec::new()))).unwrap();
        }
        let mut actor = self.actors[step.actor]
            .take()
            .unwrap_or_else(|| self.hire(step.actor));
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
        // SAFETY: it takes no pointer, and the process is not reaped yet.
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
        // A shared futex, with the value of a bell whose member naps or dozes.
        let is_blocking = |number, arguments: &[&str]| {
            number == libc::SYS_futex
                && matches!(arguments, [bell, "0x0", "0x2" | "0x4", ..] if bell.ends_with("050"))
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

pub struct Worlds<'a> {
    pub linux: Referee<Linux>,
    preloaded: Referee<Preloaded<'a>>,
    log: Vec<String>,
}

impl Worlds<'_> {
    /// Runs `play` on a thread of its own, which Linux's world moves to another namespace.
    pub fn run(play: impl FnOnce(&mut Worlds) + Send) {
        let run = || {
            let stage = Stage::new();
            fs::create_dir(stage.path("ipc")).unwrap();
            set_mode(stage.path("ipc"), 0o777);
            let namespace = Namespace::open(stage.path("ipc")).unwrap();
            let (mut undertaker, (answer, answers)) = (namespace.join().unwrap(), mpsc::channel());
            undertaker.ipc().set_limits(script::limits()).unwrap();
            let preloaded = Referee::new(Preloaded {
                stage: &stage,
                undertaker,
                actors: Default::default(),
                answer,
                answers,
            });
            let mut worlds = Worlds {
                linux: Referee::new(Linux::new()),
                preloaded,
                log: Vec::new(),
            };
            play(&mut worlds);
            worlds.preloaded.world.actors = Default::default();
            let undertaker = &mut worlds.preloaded.world.undertaker;
            undertaker.bury_the_dead();
            let audit = undertaker.ipc().audit().unwrap();
            assert_eq!((audit.accounts, audit.ties), (1, 0));
        };
        thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    /// Linux's answers, which ours must match.
    pub fn play(&mut self, step: &Step) -> Vec<(usize, Answer)> {
        let answers = self.linux.play(step);
        self.log.push(format!("{step:?} -> {answers:?}"));
        assert_eq!(
            self.preloaded.play(step),
            answers,
            "after\n{}",
            self.log[self.log.len().saturating_sub(40)..].join("\n")
        );
        answers
    }
}
