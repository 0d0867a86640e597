//! A toy kernel in which a shell runs, stops and abandons a job:
//! `cargo run -p throng-task --example shell`.

use std::sync::{Arc, Mutex};

use throng_task::*;

const SIGTSTP: u8 = 20;

/// What this kernel keeps for a process. A running thread holds an `Arc` of it too, so that it can
/// charge CPU time without the table's lock.
#[derive(Default)]
struct Program {
    name: &'static str,
    clock: CpuClock,
}

struct Kernel {
    table: Mutex<Table<Self>>,
}

impl Host for Kernel {
    type Ids = Bitmap;
    type Thread = ();
    type Process = Arc<Program>;
    type Group = ();
    type Session = ();
    type Namespace = ();

    fn clock(process: &Arc<Program>) -> &CpuClock {
        &process.clock
    }
}

/// A real kernel would queue these signals and wake the waiters.
fn handle_event(event: Event<'_, Kernel>) {
    match event {
        Event::Changed {
            watcher,
            child,
            change,
            ..
        } => {
            println!(
                "  SIGCHLD to {}: {} {change:?}",
                watcher.process().data().name,
                child.tid()
            );
        }
        Event::Reparented { child, .. } => {
            println!(
                "  {} now has parent {}",
                child.data().name,
                child.parent_pid_in(child.namespace())
            );
        }
        Event::Orphaned { group, .. } if group.has_stopped_member() => {
            group
                .members()
                .for_each(|member| println!("  SIGHUP and SIGCONT to {}", member.data().name));
        }
        _ => {}
    }
}

impl Kernel {
    fn table(&self) -> std::sync::MutexGuard<'_, Table<Self>> {
        self.table.lock().expect("no holder panics")
    }

    fn fork(
        &self,
        parent: Option<ThreadHandle>,
        name: &'static str,
    ) -> Result<(ThreadHandle, Arc<Program>), Error> {
        let new = match parent {
            Some(parent) => self.table().reserve_process(parent, Fork::new())?,
            None => self.table().reserve_parentless(Uid(0))?,
        };
        // The lock is not held here, so a real kernel would copy the address space now.
        // If that failed, it would call `abort_process(new)`.
        println!("{name} starts as {}", new.pid());
        let program = Arc::new(Program {
            name,
            ..Program::default()
        });
        let committed = self.table().commit_process(new, (), program.clone());
        Ok((committed?, program))
    }

    fn exit(&self, thread: ThreadHandle, code: u8) -> Result<(), Error> {
        if self
            .table()
            .begin_thread_exit(thread, Exit::Code(code))?
            .is_last
        {
            println!("  the process's files and semaphores are given up");
        }
        self.table()
            .finish_exit(thread, Exit::Code(code), handle_event)?;
        self.release_dead();
        Ok(())
    }

    fn release_dead(&self) {
        loop {
            // The lock is released before the removed data is dropped.
            let Some(_removed) = self.table().release_next(handle_event) else {
                return;
            };
        }
    }

    fn wait4(&self, waiter: ThreadHandle, pid: i32, options: u32) -> Result<(), Error> {
        let (target, options) = (Target::from_raw(pid)?, WaitOptions::from_wait4(options)?);
        let waited = self.table().wait(waiter, target, options, handle_event)?;
        self.release_dead();
        match waited {
            Waited::Found(Report {
                pid, change, cpu, ..
            }) => {
                let ticks = (cpu.own + cpu.children).user.0;
                println!(
                    "wait4 gives {pid}, status {:#x}, {ticks} ticks",
                    change.wait_status()
                );
            }
            Waited::Nothing => println!("wait4 gives 0"),
            Waited::Sleep => println!("wait4 would sleep"),
        }
        Ok(())
    }
}

fn main() -> Result<(), Error> {
    let kernel = Kernel {
        // The three `()` are the data for the root namespace, initial group and initial session.
        table: Mutex::new(Table::new(Bitmap::new(Bounds::PIDS), (), (), ())?),
    };
    let (init, _) = kernel.fork(None, "init")?;
    let (shell, _) = kernel.fork(Some(init), "shell")?;
    kernel.table().setsid(shell, (), ())?;

    let (make, program) = kernel.fork(Some(shell), "make")?;
    program.clock.charge_user(Ticks(40));
    kernel.wait4(shell, -1, 0)?;
    kernel.exit(make, 2)?;
    kernel.wait4(shell, -1, 0)?;

    let (editor, _) = kernel.fork(Some(shell), "editor")?;
    kernel.table().setpgid(editor, Pid(0), Pid(0), ())?;
    let editor = kernel.table().thread(editor)?.process().handle();
    kernel.table().stop(editor, SIGTSTP, handle_event)?;
    // The editor's PID, and so its group's ID, is 4.
    kernel.wait4(shell, -4, WaitOptions::STOPPED.bits())?;

    println!("the shell exits");
    kernel.exit(shell, 0)?;
    kernel.wait4(init, -1, 0)
}
