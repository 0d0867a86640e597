//! The running kernel as a backend. Each actor is a thread with its own credentials and undo list,
//! in a private IPC namespace.

use std::fs;
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::libc_calls::{become_actor, catch_interruptions, perform};
use super::script::*;

/// A function like [`perform`], with the same conditions.
type Perform = unsafe fn(&Step, &mut Vec<*const libc::c_void>) -> Answer;

struct Actor {
    steps: Sender<Step>,
    thread: JoinHandle<()>,
    tid: i32,
    /// Whether it has been sent a step and has not answered.
    is_busy: bool,
    /// False for a call with a timeout of zero. Such a call sleeps for a moment too, and must not
    /// be mistaken for blocked.
    may_block: bool,
}

pub struct Linux {
    actors: Vec<Actor>,
    answers: Receiver<(usize, Answer)>,
}

impl Linux {
    /// Moves the calling thread to a new IPC namespace.
    pub fn new() -> Self {
        Self::with(perform)
    }

    /// The same, with another way of making a step's call.
    pub fn with(perform: Perform) -> Self {
        catch_interruptions();
        // SAFETY: `unshare` takes no pointer.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWIPC) }, 0);
        let sem = format!("{SEMMSL} {SEMMNS} {SEMOPM} {OBJECTS}");
        let others = [
            ("msgmax", MSGMAX as u64),
            ("msgmnb", MSGMNB),
            ("msgmni", OBJECTS),
            ("shmmax", SHMMAX),
            ("shmall", SHMALL),
            ("shmmni", OBJECTS),
        ];
        for (name, value) in others
            .map(|(name, value)| (name, value.to_string()))
            .into_iter()
            .chain([("sem", sem)])
        {
            fs::write(format!("/proc/sys/kernel/{name}"), value).unwrap();
        }

        let (answer, answers) = mpsc::channel();
        let start = |number: usize| {
            let ((steps, step_receiver), answer) = (mpsc::channel(), answer.clone());
            let thread = thread::spawn(move || run_actor(number, perform, &step_receiver, &answer));
            let tid = answers.recv().unwrap().1.unwrap()[0] as i32;
            Actor {
                steps,
                thread,
                tid,
                is_busy: false,
                may_block: false,
            }
        };
        Self {
            actors: (0..ACTORS).map(start).collect(),
            answers,
        }
    }
}

/// Whether the task at this path in `/proc` sleeps, in a system call whose number and arguments pass `test`.
pub fn is_asleep_in(task: &str, test: impl Fn(i64, &[&str]) -> bool) -> bool {
    // The `syscall` file says "running" from the moment that the task is woken.
    let [call, stat] =
        ["syscall", "stat"].map(|name| fs::read_to_string(format!("{task}/{name}")).unwrap());
    let words: Vec<_> = call.split(' ').collect();
    words[0]
        .parse()
        .is_ok_and(|number| test(number, &words[1..]))
        && stat.contains(") S ")
}

/// Collects answers until `is_quiet`, which is given the answers so far, finds every actor idle or
/// blocked twice in a row.
pub fn gather(
    from: &Receiver<(usize, Answer)>,
    mut is_quiet: impl FnMut(&[(usize, Answer)]) -> bool,
) -> Vec<(usize, Answer)> {
    let (mut answers, start) = (Vec::new(), Instant::now());
    let mut quiet_passes = 0;
    while quiet_passes < 2 {
        quiet_passes = if is_quiet(&answers) {
            quiet_passes + 1
        } else {
            0
        };
        if let Ok(answer) = from.recv_timeout(Duration::from_micros(if quiet_passes > 0 {
            0
        } else {
            100
        })) {
            quiet_passes = 0;
            answers.push(answer);
        }
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "the actors neither answer nor block"
        );
    }
    answers
}

impl Backend for Linux {
    fn start(&mut self, step: &Step) {
        self.actors[step.actor].is_busy = true;
        self.actors[step.actor].steps.send(step.clone()).unwrap();
        self.actors[step.actor].may_block = !matches!(step.call, Call::TimedOp(_));
    }

    fn interrupt(&mut self, actor: usize) {
        // SAFETY: the thread is not joined yet.
        unsafe { libc::pthread_kill(self.actors[actor].thread.as_pthread_t(), libc::SIGUSR1) };
    }

    fn answers(&mut self) -> Vec<(usize, Answer)> {
        let is_blocking = |number, _: &[&str]| {
            [
                libc::SYS_semop,
                libc::SYS_semtimedop,
                libc::SYS_msgsnd,
                libc::SYS_msgrcv,
            ]
            .contains(&number)
        };
        gather(&self.answers, |answers| {
            answers
                .iter()
                .for_each(|&(actor, _)| self.actors[actor].is_busy = false);
            self.actors.iter().all(|actor| {
                !actor.is_busy
                    || (actor.may_block
                        && is_asleep_in(&format!("/proc/self/task/{}", actor.tid), is_blocking))
            })
        })
    }
}

impl Drop for Linux {
    fn drop(&mut self) {
        for Actor { steps, thread, .. } in self.actors.drain(..) {
            drop(steps);
            while !thread.is_finished() {
                // SAFETY: the thread is not joined yet.
                unsafe { libc::pthread_kill(thread.as_pthread_t(), libc::SIGUSR1) };
                thread::yield_now();
            }
        }
    }
}

/// An actor's thread. Its first answer is its TID, and then it answers each step.
fn run_actor(
    number: usize,
    perform: Perform,
    steps: &Receiver<Step>,
    answers: &Sender<(usize, Answer)>,
) {
    // SAFETY: `unshare` takes no pointer.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_SYSVSEM) }, 0);
    let tid = become_actor(number);
    answers.send((number, Ok(vec![tid.into()]))).unwrap();
    let mut attachments = Vec::new();
    for step in steps {
        // SAFETY: the attachments are this thread's, and unused.
        let _ = answers.send((number, unsafe { perform(&step, &mut attachments) }));
    }
    for address in attachments {
        // SAFETY: as above.
        unsafe { libc::shmdt(address) };
    }
}
