//! The workloads. They call only libc, so the same code runs on the kernel's IPC and on ours.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use throng_testkit::{allowed_cpus, pin_to_cpu};

use super::calls::{SEM_UNDO, Set, check, fork, reap_all, shared_counters};

/// How many sets [`keys`] creates: just under Linux's default limit of 32,000.
pub const KEYS: usize = 31_900;
/// How many processes [`contend`] starts.
pub const CONTENDERS: usize = 32;
/// How many sleeping processes [`among_attached`] starts. Each has a shared memory segment attached.
pub const ATTACHED: usize = 5_000;

/// How many processes [`queue_for_mutex`] starts.
pub const QUEUED: usize = 3_000;
/// How many times [`attach_many`] has its segment attached at once.
pub const ATTACHMENTS: usize = 30_000;

const FIRST_KEY: i32 = 0x42_4242;
const SAMPLE_TIME: Duration = Duration::from_millis(150);

/// The mean nanoseconds for `once`, over as many batches as fit in a sample, after a warm-up batch.
fn repeat(mut once: impl FnMut() -> Result<()>) -> Result<f64> {
    const BATCH: u32 = 1_000;
    let mut batch = || (0..BATCH).try_for_each(|_| once());
    batch()?;
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < SAMPLE_TIME {
        batch()?;
        count += BATCH;
    }
    Ok(start.elapsed().as_nanos() as f64 / f64::from(count))
}

/// The nanoseconds for one uncontended `semop`: half of the time to add 1 and then subtract 1.
fn time_semop(set: Set, flags: i16) -> Result<f64> {
    repeat(|| Ok(set.add(0, 1, flags).and_then(|()| set.add(0, -1, flags))?)).map(|pair| pair / 2.0)
}

pub fn up_and_down(flags: i16) -> Result<f64> {
    time_semop(Set::get(FIRST_KEY, 1)?, flags)
}

pub fn send_and_receive() -> Result<f64> {
    // A message is its type followed by 64 bytes of text.
    let (mut sent, mut received) = ([1i64; 9], [0i64; 9]);
    // SAFETY: each buffer holds a type and the 64 bytes that its call is given as the size.
    unsafe {
        let queue = check(libc::msgget(libc::IPC_PRIVATE, 0o600))?;
        repeat(|| {
            sent[8] += 1;
            check(libc::msgsnd(queue, sent.as_ptr().cast(), 64, 0))?;
            let length = libc::msgrcv(queue, received.as_mut_ptr().cast(), 64, 0, 0);
            ensure!(length == 64 && received[8] == sent[8], "a message was lost");
            Ok(())
        })
    }
}

/// The nanoseconds to create one of [`KEYS`] sets, and then to look one up.
pub fn keys() -> Result<[f64; 2]> {
    let mut sets = vec![Set::get(libc::IPC_PRIVATE, 1)?; KEYS];
    let start = Instant::now();
    for (key, set) in (FIRST_KEY..).zip(&mut sets) {
        *set = Set::get(key, 1)?;
    }
    let created = start.elapsed();
    for (key, &set) in (FIRST_KEY..).zip(&sets) {
        ensure!(Set::get(key, 1)? == set, "a key found another id");
    }
    Ok([created, start.elapsed() - created].map(|time| time.as_nanos() as f64 / KEYS as f64))
}

/// The nanoseconds for two processes to wake each other once. The caller runs on the first allowed CPU,
/// and its child on the allowed CPU with index `partner_core`.
pub fn round_trip(partner_core: usize) -> Result<f64> {
    let (set, cores, [is_done, ..]) = (Set::get(FIRST_KEY, 2)?, allowed_cpus(), shared_counters()?);
    fork(|| {
        pin_to_cpu(cores[partner_core]);
        loop {
            set.add(0, -1, 0)?;
            if is_done.load(Relaxed) != 0 {
                return Ok(());
            }
            set.add(1, 1, 0)?;
        }
    })?;
    pin_to_cpu(cores[0]);
    let time = repeat(|| Ok(set.add(0, 1, 0).and_then(|()| set.add(1, -1, 0))?))?;
    is_done.store(1, Relaxed);
    set.add(0, 1, 0)?;
    reap_all().map(|()| time)
}

/// The nanoseconds for one lock and unlock, while many processes use one semaphore as a mutex and hold
/// it for `held_us` each time. The holder increments a counter with a separate load and store, so that
/// a failure of mutual exclusion loses counts.
pub fn contend(flags: i16, held_us: u64) -> Result<f64> {
    let (set, [counter, turns, started, .., is_done]) =
        (Set::get(FIRST_KEY, 1)?, shared_counters()?);
    for _ in 0..CONTENDERS {
        fork(|| {
            started.fetch_add(1, Relaxed);
            let mut own_turns = 0;
            while is_done.load(Relaxed) == 0 {
                set.add(0, -1, flags)?;
                let count = counter.load(Relaxed);
                if held_us > 0 {
                    let start = Instant::now();
                    while start.elapsed() < Duration::from_micros(held_us) {}
                }
                counter.store(count + 1, Relaxed);
                set.add(0, 1, flags)?;
                own_turns += 1;
            }
            turns.fetch_add(own_turns, Relaxed);
            Ok(())
        })?;
    }
    while started.load(Relaxed) < CONTENDERS as u64 {
        thread::yield_now();
    }
    set.add(0, 1, 0)?;
    thread::sleep(SAMPLE_TIME / 3);
    let (start, before) = (Instant::now(), counter.load(Relaxed));
    thread::sleep(2 * SAMPLE_TIME);
    let (took, count) = (start.elapsed(), counter.load(Relaxed) - before);
    is_done.store(1, Relaxed);
    reap_all()?;
    ensure!(
        counter.load(Relaxed) == turns.load(Relaxed),
        "two held the semaphore at once"
    );
    Ok(took.as_nanos() as f64 / count as f64)
}

/// The time of a process's first `semget`, in children of a process that has made no IPC call.
pub fn first_call() -> Result<f64> {
    const PROCESSES: i32 = 200;
    let ((mut reader, writer), mut total) = (std::io::pipe()?, 0);
    for key in FIRST_KEY..FIRST_KEY + PROCESSES {
        fork(|| {
            let start = Instant::now();
            Set::get(key, 1)?;
            Ok((&writer).write_all(&start.elapsed().as_nanos().to_ne_bytes())?)
        })?;
        reap_all()?;
        let mut time = [0; 16];
        reader.read_exact(&mut time)?;
        total += u128::from_ne_bytes(time);
    }
    Ok(total as f64 / f64::from(PROCESSES))
}

/// `semop` on a semaphore for which [`ATTACHED`] sleeping processes have undo entries.
pub fn among_attached() -> Result<f64> {
    let (set, _segment) = (Set::get(FIRST_KEY, 2)?, shared_counters()?);
    for _ in 0..ATTACHED {
        fork(|| Ok(set.add(0, 1, SEM_UNDO).and_then(|()| set.add(1, -1, 0))?))?;
    }
    // Wait until every child has made its undo entry and gone to sleep.
    set.add(0, -(ATTACHED as i16), 0)?;
    set.add(0, ATTACHED as i16, 0)?;
    thread::sleep(SAMPLE_TIME);
    let time = time_semop(set, SEM_UNDO)?;
    set.add(1, ATTACHED as i16, 0)?;
    reap_all().map(|()| time)
}

/// The nanoseconds for each of [`QUEUED`] waiting processes to take a `SEM_UNDO` mutex, release it and
/// exit.
pub fn queue_for_mutex() -> Result<f64> {
    let (set, [turns, ..]) = (Set::get(FIRST_KEY, 2)?, shared_counters()?);
    set.add(0, 1, 0)?;
    set.add(0, -1, SEM_UNDO)?;
    for _ in 0..QUEUED {
        fork(|| {
            set.add(1, 1, 0)?;
            set.add(0, -1, SEM_UNDO)?;
            turns.store(turns.load(Relaxed) + 1, Relaxed);
            Ok(set.add(0, 1, SEM_UNDO)?)
        })?;
    }
    set.add(1, -(QUEUED as i16), 0)?;
    thread::sleep(SAMPLE_TIME);
    let start = Instant::now();
    set.add(0, 1, SEM_UNDO)?;
    reap_all()?;
    ensure!(turns.load(Relaxed) == QUEUED as u64, "a turn was lost");
    Ok(start.elapsed().as_nanos() as f64 / QUEUED as f64)
}

/// The nanoseconds for one `shmat` and one `shmdt`, among [`ATTACHMENTS`] of one segment.
pub fn attach_many() -> Result<f64> {
    // SAFETY: the kernel picks the addresses, and no one uses the memory.
    unsafe {
        let id = check(libc::shmget(libc::IPC_PRIVATE, 4_096, 0o600))?;
        let start = Instant::now();
        let attach = |_| libc::shmat(id, std::ptr::null(), 0);
        for address in (0..ATTACHMENTS).map(attach).collect::<Vec<_>>() {
            check(libc::shmdt(address))?;
        }
        Ok(start.elapsed().as_nanos() as f64 / ATTACHMENTS as f64)
    }
}
