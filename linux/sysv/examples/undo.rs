//! One member takes a semaphore with `SEM_UNDO` and leaves. Another sees it given back.

use throng_sysv::Namespace;
use throng_sysv::ipc::flags::{IPC_CREAT, SEM_UNDO};
use throng_sysv::ipc::{Key, Kind, SemOp};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let namespace = Namespace::open(directory.path())?;
    let (mut worker, mut observer) = (namespace.join()?, namespace.join()?);
    let set = worker.ipc().semget(Key(42), 1, IPC_CREAT | 0o600)?;
    worker.ipc().sem_set_value(set, 0, 3)?;
    worker.semop(set, &[SemOp::new(0, -1, SEM_UNDO)], None)?;

    let mut state = || observer.ipc_after_reaping(Kind::Set, set).sem_state(set, 0);
    println!("while the worker lives: {}", state()?.value);
    drop(worker);
    println!("after it has left: {}", state()?.value);
    Ok(())
}
