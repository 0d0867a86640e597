//! The numbers that decide what is a finding. `docs/report.md` has the same table, and a test
//! compares the two.

/// A unit's text, and its size in the unit of the constants: shares of 1, bytes and seconds.
type Unit = (&'static str, f64);
const PERCENT: Unit = ("%", 0.01);
const COUNT: Unit = ("", 1.0);
const PER_SECOND: Unit = (" a second", 1.0);
const SECONDS: Unit = (" s", 1.0);
const MIB: Unit = (" MiB", 1_048_576.0);
const MIB_PER_SECOND: Unit = (" MiB/s", MIB.1);

macro_rules! thresholds {
    ($($name:ident = $value:literal $unit:ident, $kinds:literal, $measure:literal;)*) => {
        $(#[doc = $measure] pub const $name: f64 = $value as f64 * $unit.1;)*

        /// The rows of the manual's table.
        #[cfg(test)]
        pub fn table() -> String {
            [$(format!("| {} | {} | {}{} |\n", $kinds, $measure, $value, $unit.0)),*].concat()
        }
    };
}

thresholds! {
    BUSY_THREAD = 60 PERCENT, "cpu", "A thread's CPU time";
    RUNNABLE_THREAD = 85 PERCENT, "cpu", "Or its CPU time and run delay together";
    NOTICEABLE_CPU = 3 PERCENT, "cpu, short-lived, lock", "The least CPU time for which time on a run queue counts as work";
    BUSY_PROCESS = 80 PERCENT, "cpu", "Or the CPU time of a process, or of like processes together";
    BUSY_PROCESS_OF_HOST = 25 PERCENT, "cpu", "The share of all CPUs which that must also be";
    COLLECTOR_CPU = 25 PERCENT, "cpu", "Or the CPU time of a JVM's garbage collector, if that is half of the JVM's";
    SHORT_LIFE = 3 SECONDS, "short-lived", "A task is short-lived if it ends within";
    SHORT_LIVED_CPU = 20 PERCENT, "short-lived", "The CPU time of one parent's short-lived tasks";
    SHORT_LIVED_RUNNABLE = 50 PERCENT, "short-lived", "Or their CPU time and run delay together, with the parent's";
    FAILED_RUNS = 3 COUNT, "short-lived", "Or the runs of one program, if all of them fail";
    FAILED_RUN_CPU = 0.02 SECONDS, "short-lived", "The mean CPU time that those runs must have";
    DELAYED_THREAD = 25 PERCENT, "run-queue", "The run delay from which a thread counts as waiting";
    DELAYED_TOTAL = 60 PERCENT, "run-queue", "The run delay of those threads together";
    THROTTLED_PERIODS = 20 PERCENT, "throttled", "The share of a cgroup's periods in which it is throttled";
    THROTTLED_TIME = 10 PERCENT, "throttled", "The share of the time for which it is";
    LOCK_SAMPLES = 50 PERCENT, "lock", "The share of samples in which a lock has waiters";
    LOCK_WAITERS = 0.75 COUNT, "lock", "The mean number of its waiters";
    HOT_WAKEUPS = 500 PER_SECOND, "lock", "A mutex is hot if its waiters wake this often. One that names no owner must be";
    HOT_SAMPLES = 20 PERCENT, "lock", "The share of samples with waiters that is enough for a hot mutex";
    TURN_WAITERS = 1.5 COUNT, "lock", "The mean number of waiters among threads that take turns";
    TURN_SAMPLES = 85 PERCENT, "lock", "The share of samples in which one of those threads has its turn";
    TURN_WAKEUPS = 0.5 PER_SECOND, "lock", "The wake-ups of those that wait";
    POLL_WAKEUPS = 5 PER_SECOND, "lock", "The wake-ups of a thread that polls a file lock";
    STORAGE_BYTES = 10 MIB_PER_SECOND, "io", "Reads from and writes to storage";
    HEAVY_BYTES = 100 MIB_PER_SECOND, "io", "Those rank above CPU time if threads wait for them, or from";
    CACHED_BYTES = 100 MIB_PER_SECOND, "io", "Reads and writes of files in memory";
    IO_WAITERS = 0.5 COUNT, "io", "Or the mean number of a process's threads that wait for I/O";
    IO_ONLY_WAIT = 20 PERCENT, "io", "Or the share of samples in which a thread does, if it never sleeps otherwise";
    STALLED = 2 SECONDS, "stuck", "The time in state D without running, or the whole report if that is shorter";
    SLOW_SAMPLES = 80 PERCENT, "stuck", "Or the share of samples in state D, not for I/O";
    PIPE_WRITERS = 3 COUNT, "stuck", "The threads that wait to write to one pipe, unless its reader is stopped";
    MEMORY_GROWTH = 3 MIB, "memory", "The steady growth of a process's anonymous memory";
    JVM_GROWTH = 60 SECONDS, "memory", "The time for which a JVM must grow, unless that is urgent";
    MAJOR_FAULTS = 100 PER_SECOND, "memory", "A process's major faults";
    REFAULTS = 1000 PER_SECOND, "memory", "The pages that a full cgroup reads again after they were evicted";
    MEMORY_USED = 90 PERCENT, "memory", "The share of a cgroup's limit that cannot be reclaimed";
    HOST_MEMORY_USED = 95 PERCENT, "memory", "The share of the host's memory that is not available";
    COUNT_GROWTH = 4 COUNT, "threads, descriptors, zombies", "The steady growth of the count";
    ZOMBIES = 20 COUNT, "zombies", "Or the zombies that one parent has throughout";
    STEADY_THIRD = 10 PERCENT, "memory, threads, descriptors, zombies", "Growth is steady if each third of the time has this share of it";
    STEADY_FALLS = 50 PERCENT, "memory, threads, descriptors, zombies", "And if all falls together are at most this share of it";
    URGENT = 600 SECONDS, "memory, threads, descriptors, zombies", "A leak is ranked as urgent if it will reach a limit within";
    URGENT_COMPUTING = 60 SECONDS, "memory", "The same, for a process that also keeps a CPU busy";
    LIMIT_USED = 90 PERCENT, "limit", "The share of a limit that is used, unless the limit has refused a call";
    SMALL_LIMIT = 5 COUNT, "limit", "A limit counts as a sandbox's, and is left out, if it is under";
}
