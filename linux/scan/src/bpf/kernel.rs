//! What the programs need to know of the running kernel, and the probe that finds it out.

use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use throng_procfs::{Fields, Task};

use super::Unsupported;
use super::asm::{FRAME, Helper, Op, R0, R1, R2, R3, R6, R7, Width};
use super::btf::{Btf, Name, TypeId};
use super::cmdline_program::CmdlineReader;
use super::code::{Code, SCRATCH, SHARED_ARRAY};
use super::sys::{self, Sleep, Trigger};
use super::walk::Walk;
use crate::Scope;

/// The level of the caller's PID namespace. This and the next five constants are the offsets of the
/// probe's results in its shared array.
const LEVEL: i32 = 0;
/// The address of the caller's PID namespace.
const NAMESPACE: i32 = 8;
/// With the next word, the boot clock's offset in the caller's time namespace.
const BOOT_SECONDS: i32 = 16;
const BOOT_NANOSECONDS: i32 = 24;
/// `pptrs[0]` of a dummy per-CPU map: the per-CPU pointer to the map's value, from which the
/// per-CPU offsets are derived. See `run_probe`.
const PER_CPU_BASE: i32 = 32;
/// A word for each CPU: the address of that CPU's copy of the value.
const PER_CPU_ADDRESSES: i32 = 40;

/// The BTF IDs of kernel functions that only some kernels have.
pub(super) struct Functions {
    /// `bpf_iter_task`, which an iterator over tasks attaches to.
    pub task_iterator: Option<TypeId>,
    /// `bpf_rdonly_cast`.
    pub cast: Option<TypeId>,
    /// `bpf_task_from_vpid`.
    pub find_task: Option<TypeId>,
    /// `bpf_task_release`.
    pub release_task: Option<TypeId>,
}

/// What is known of the running kernel: its types, the probe's results, and programs that are
/// already loaded.
pub(crate) struct Kernel {
    pub(super) btf: Btf,
    pub(super) functions: Functions,
    /// `struct task_struct`.
    pub(super) task: TypeId,
    /// `struct pid`.
    pub(super) pid: TypeId,
    /// `struct xa_node`.
    tree_node: Option<TypeId>,
    /// `struct vm_area_struct`.
    pub(super) vma: Option<TypeId>,
    /// Any struct type that starts with a 64-bit integer. `Code::read_at` casts addresses to it.
    pub(super) u64_struct: TypeId,
    /// The address of the caller's PID namespace.
    pub(super) namespace: u64,
    /// How many PID namespaces lie above the caller's.
    pub(super) namespace_level: u32,
    /// What the caller's time namespace adds to the boot clock, modulo 2^64.
    pub(super) boot_offset_ns: u64,
    /// What to add to a per-CPU pointer for each CPU. Empty unless resident sizes are wanted and
    /// `/proc` sums their per-CPU counts; see [`proc_sums_resident_pages`].
    pub(super) cpu_offsets: Vec<u64>,
    /// A command line reader that was loaded in advance, on a core that had nothing else to do.
    pub(super) preloaded_reader: Mutex<Option<CmdlineReader>>,
    /// The walk that ran last, with the fields, scope and number of workers that it was loaded for.
    pub(super) cached_walk: Mutex<Option<(WalkKey, Walk)>>,
    /// When the probe ran, on which thread, and whether resident sizes were wanted. The thread
    /// matters because the results describe that thread's namespaces.
    probed: (Instant, rustix::thread::Pid, bool),
}

/// The fields, the scope and the number of workers that a walk was loaded for.
pub(super) type WalkKey = (Fields, Scope, usize);

/// The fields that are computed from `mm->rss_stat`.
const RSS_FIELDS: Fields = Fields::RESIDENT.union(Fields::SHARED);
/// How long a probe's results are reused. CPU hotplug can make `cpu_offsets` out of date.
const MAX_AGE: Duration = Duration::from_secs(30);

impl Kernel {
    /// Whether this probe's results can be reused for a scan of `fields`.
    pub(super) fn is_valid_for(&self, fields: Fields) -> bool {
        let (then, thread, for_resident) = self.probed;
        then.elapsed() < MAX_AGE
            && thread == rustix::thread::gettid()
            && (for_resident || !fields.intersects(RSS_FIELDS))
    }

    /// Looks up the types and functions in the kernel's BTF, and runs the probe: a program that
    /// runs once, to read the caller's namespaces and the per-CPU offsets.
    pub(super) fn probe(fields: Fields) -> Result<Self, Unsupported> {
        let (btf, found) = Btf::open([
            Name::Struct("task_struct"),
            Name::Struct("xa_node"),
            Name::Struct("vm_area_struct"),
            Name::Struct("bpf_array"),
            Name::Function("bpf_iter_task"),
            Name::Function("bpf_rdonly_cast"),
            Name::Function("bpf_task_from_vpid"),
            Name::Function("bpf_task_release"),
        ])?;
        let [task, tree_node, vma, array, functions @ ..] = found;
        let [task_iterator, cast, find_task, release_task] = functions;
        let task = task.ok_or("the kernel's BTF has no `task_struct`")?;
        let pid = btf.target(btf.route(task, "thread_pid")?.type_id);

        let mut kernel = Self {
            functions: Functions {
                task_iterator,
                cast,
                find_task,
                release_task,
            },
            task,
            pid: pid.ok_or("the kernel's BTF has no `pid`")?,
            tree_node,
            vma,
            u64_struct: btf.route(task, "prev_cputime")?.type_id,
            btf,
            namespace: 0,
            namespace_level: 0,
            boot_offset_ns: 0,
            cpu_offsets: Vec::new(),
            preloaded_reader: Mutex::new(None),
            cached_walk: Mutex::new(None),
            probed: (
                Instant::now(),
                rustix::thread::gettid(),
                fields.intersects(RSS_FIELDS),
            ),
        };
        let sums = fields.intersects(RSS_FIELDS)
            && kernel.btf.route(task, "mm->rss_stat[0].counters").is_ok()
            && proc_sums_resident_pages().ok_or("cannot tell how /proc counts resident pages")?;
        let cpus = if sums {
            present_cpus().ok_or("cannot list the CPUs")?
        } else {
            Vec::new()
        };
        kernel.run_probe(&cpus, array)?;
        Ok(kernel)
    }

    /// Generates and runs the probe, and stores its results. `array` is the type
    /// `struct bpf_array`.
    fn run_probe(&mut self, cpus: &[u32], array: Option<TypeId>) -> Result<(), Unsupported> {
        let address_of = |index: usize| PER_CPU_ADDRESSES + 8 * index as i32;
        let mut code = Code::new(self, address_of(cpus.len()) as usize)?;
        code.call(Helper::GetCurrentTask);
        code.set(R6, R0);

        // The caller's namespace is `thread_pid->numbers[level].ns`. A path cannot have a variable
        // index, so add `level` elements to the address of the `struct pid`, and read `numbers[0]`.
        code.read_member(R7, R6, self.task, "thread_pid->level")?;
        code.store(Width::U64, SHARED_ARRAY, LEVEL, R7);
        code.op(
            Op::Mul,
            R7,
            self.btf.route(self.pid, "numbers[0]")?.bytes as i32,
        );
        code.read_member(R0, R6, self.task, "thread_pid")?;
        code.op(Op::Add, R7, R0);
        code.read_member(R0, R7, self.pid, "numbers[0].ns")?;
        code.store(Width::U64, SHARED_ARRAY, NAMESPACE, R0);

        for (slot, member) in [(BOOT_SECONDS, "tv_sec"), (BOOT_NANOSECONDS, "tv_nsec")] {
            // A kernel without time namespaces has no offset.
            let path = format!("nsproxy->time_ns->offsets.boottime.{member}");
            if code.read_member(R0, R6, self.task, &path).is_ok() {
                code.store(Width::U64, SHARED_ARRAY, slot, R0);
            }
        }

        // No BPF helper function returns a CPU's per-CPU offset. But `bpf_map_lookup_percpu_elem`
        // returns the address of a CPU's element of a per-CPU map, and the map's `pptrs[0]` is the
        // base that the offset was added to.
        let map = if cpus.is_empty() {
            None
        } else {
            Some(sys::create_per_cpu_map()?)
        };
        if let Some(map) = &map {
            code.set_map(R7, map.as_fd());
            // Storing the map pointer in the shared array and loading it back makes it a scalar to
            // the verifier, which then allows arithmetic on it.
            code.store(Width::U64, SHARED_ARRAY, PER_CPU_BASE, R7);
            code.load(Width::U64, R0, SHARED_ARRAY, PER_CPU_BASE);
            code.read_member(
                R0,
                R0,
                array.ok_or("the kernel's BTF has no `bpf_array`")?,
                "pptrs[0]",
            )?;
            code.store(Width::U64, SHARED_ARRAY, PER_CPU_BASE, R0);
            code.store(Width::U64, FRAME, SCRATCH, 0);
        }
        for (index, &cpu) in cpus.iter().enumerate() {
            code.set(R1, R7);
            code.set_sum(R2, FRAME, SCRATCH);
            code.set(R3, cpu as i32);
            code.call(Helper::MapLookupPercpuElem);
            code.store(Width::U64, SHARED_ARRAY, address_of(index), R0);
        }
        code.exit_with(0);

        let mut probe = code.load_program(Trigger::Call)?;
        probe.call()?;
        self.namespace = probe.word(NAMESPACE);
        self.namespace_level = probe.word(LEVEL) as u32;
        self.boot_offset_ns = (probe.word(BOOT_SECONDS).wrapping_mul(1_000_000_000))
            .wrapping_add(probe.word(BOOT_NANOSECONDS));
        self.cpu_offsets = (0..cpus.len())
            .map(|index| probe.word(address_of(index)))
            .filter(|&address| address != 0)
            .map(|address| address.wrapping_sub(probe.word(PER_CPU_BASE)))
            .collect();
        Ok(())
    }

    /// The type of a node of the radix tree in which a PID namespace keeps its PIDs.
    pub(super) fn tree_node(&self) -> Result<TypeId, Unsupported> {
        self.tree_node
            .ok_or_else(|| "the kernel's BTF has no `xa_node`".into())
    }

    /// The trigger that runs a program from the kernel's task iterator.
    pub(super) fn task_iterator(&self, sleep: Sleep) -> Result<Trigger, Unsupported> {
        let target = self
            .functions
            .task_iterator
            .ok_or("this kernel has no task iterator")?;
        Ok(Trigger::TaskIterator {
            target: target.0,
            sleep,
        })
    }
}

/// Whether `/proc` reports exact resident sizes.
///
/// Since Linux 6.2 the counts are `percpu_counter`s, and each CPU holds back a batch of 32 or more
/// pages from the shared count. Later kernels sum the per-CPU parts for `/proc`. Distributions have
/// backported that, so the kernel version does not tell. Instead this function maps one more page,
/// and watches `statm`: only an exact sum changes by less than a batch.
fn proc_sums_resident_pages() -> Option<bool> {
    let shared_pages = || {
        let mut task = Task::default();
        // With a page size of 1,024, `shared_kib` is the count of pages.
        task.parse_statm(&std::fs::read("/proc/self/statm").ok()?, 1024)
            .ok()?;
        Some(task.memory.shared_kib)
    };
    // The first reading may itself touch new pages.
    shared_pages()?;
    let before = shared_pages()?;
    let _page = sys::touch_shared_page().ok()?;
    Some((1..32).contains(&shared_pages()?.abs_diff(before)))
}

/// The present CPUs (`cpu_present_mask`), online or not, from a list such as `0-3,8`.
fn present_cpus() -> Option<Vec<u32>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/present").ok()?;
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}
