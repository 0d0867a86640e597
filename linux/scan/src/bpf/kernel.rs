//! What the programs need to know of the running kernel, and the probe that finds it out.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use throng_procfs::Fields;

use super::Unsupported;
use super::asm::{Helper, R0, R6, R9, Width};
use super::btf::{Btf, Name, TypeId};
use super::cmdline_program::CmdlineReader;
use super::code::{Code, SHARED_ARRAY};
use super::cpus::CpuOffsets;
use super::fields::FROM_RSS_COUNTERS;
use super::symbols::Symbols;
use super::sys::{BtfData, Sleep, Trigger};
use super::walk::Walk;
use crate::Scope;

/// The level of the caller's PID namespace. This and the next three constants are the offsets of
/// the probe's results in its shared array.
const LEVEL: i32 = 0;
/// The address of the caller's PID namespace.
const NAMESPACE: i32 = 8;
/// With the next word, the boot clock's offset in the caller's time namespace.
const BOOT_SECONDS: i32 = 16;
const BOOT_NANOSECONDS: i32 = 24;
const RESULT_BYTES: usize = 32;

/// The BTF IDs of kernel functions that only some kernels have.
pub(super) struct Functions {
    /// `bpf_iter_task`, which an iterator over tasks attaches to.
    pub task_iterator: Option<TypeId>,
    /// `bpf_rdonly_cast`.
    pub cast: Option<TypeId>,
    /// `bpf_task_from_pid`, which takes a TID of the initial PID namespace.
    pub task_from_pid: Option<TypeId>,
    /// `bpf_task_from_vpid`, which takes a TID of the caller's.
    pub task_from_vpid: Option<TypeId>,
    /// `bpf_task_release`.
    pub release_task: Option<TypeId>,
    /// `bpf_iter_num_new`, `bpf_iter_num_next` and `bpf_iter_num_destroy`.
    pub number_iterator: Option<[TypeId; 3]>,
}

/// A struct type that a kernel may lack, with its name.
#[derive(Clone, Copy)]
pub(super) struct OptionalType(&'static str, Option<TypeId>);

impl OptionalType {
    pub fn get(self) -> Result<TypeId, Unsupported> {
        self.1
            .ok_or_else(|| format!("the kernel's BTF has no `{}`", self.0).into())
    }
}

/// Declares [`Types`] and the names of its members' types.
macro_rules! types {
    ($($(#[$doc:meta])* $member:ident: $name:literal,)*) => {
        /// The struct types that no path from `task_struct` leads to.
        pub(super) struct Types {
            $($(#[$doc])* pub $member: OptionalType,)*
        }

        impl Types {
            const NAMES: &[&str] = &[$($name),*];

            /// `found` has the ID of each of [`NAMES`](Self::NAMES).
            fn new(found: &[Option<TypeId>]) -> Self {
                let mut found = found.iter().copied();
                Self { $($member: OptionalType($name, found.next().flatten()),)* }
            }
        }
    };
}

types! {
    /// A node of the radix tree in which a PID namespace keeps its PIDs.
    pid_tree_node: "xa_node",
    /// A node of the maple tree in which an address space keeps its VMAs.
    vma_tree_node: "maple_node",
    vma: "vm_area_struct",
    /// A BPF array map.
    array: "bpf_array",
    /// What a task iterator's program gets in `R1`.
    iterator_context: "bpf_iter__task",
    /// A thread's user-mode registers.
    registers: "pt_regs",
}

/// What is looked up besides [`Types`].
const NAMES: [Name; 12] = [
    Name::Struct("task_struct"),
    Name::Function("bpf_iter_task"),
    Name::Function("bpf_rdonly_cast"),
    Name::Function("bpf_task_from_pid"),
    Name::Function("bpf_task_from_vpid"),
    Name::Function("bpf_task_release"),
    Name::Function("bpf_iter_num_new"),
    Name::Function("bpf_iter_num_next"),
    Name::Function("bpf_iter_num_destroy"),
    Name::Enum("pid_type"),
    Name::Enum("maple_type"),
    Name::EnumWith("MM_FILEPAGES"),
];

/// What is known of the running kernel: its types, the probe's results, and programs that are
/// already loaded.
pub(crate) struct Kernel {
    pub(super) btf: Btf,
    pub(super) functions: Functions,
    pub(super) types: Types,
    /// `struct task_struct`.
    pub(super) task: TypeId,
    /// `struct pid`.
    pub(super) pid: TypeId,
    /// Any struct type that starts with a 64-bit integer. `Code::read_at` casts addresses to it.
    pub(super) u64_struct: TypeId,
    /// The address of the caller's PID namespace.
    pub(super) namespace: u64,
    /// How many PID namespaces lie above the caller's.
    pub(super) namespace_level: u32,
    /// What the caller's time namespace adds to the boot clock, modulo 2^64.
    pub(super) boot_offset_ns: u64,
    /// `None` unless resident sizes are wanted and `/proc` sums their per-CPU counts.
    pub(super) cpu_offsets: Option<CpuOffsets>,
    /// Command line readers that no worker is using.
    pub(super) cmdline_readers: Mutex<Vec<CmdlineReader>>,
    /// The walk that ran last, with the fields, scope and number of workers that it was loaded for.
    pub(super) cached_walk: Mutex<Option<(WalkKey, Walk)>>,
    pub(super) symbols: Mutex<Symbols>,
    /// When the probe ran, on which thread, and whether resident sizes were wanted. The thread
    /// matters because the results describe that thread's namespaces.
    probed: (Instant, rustix::thread::Pid, bool),
}

/// The fields, the scope and the number of workers that a walk was loaded for.
pub(super) type WalkKey = (Fields, Scope, usize);

/// How long a probe's results are reused. CPU hotplug can make `cpu_offsets` out of date, and
/// loading a module `symbols`.
const MAX_AGE: Duration = Duration::from_secs(30);

impl Kernel {
    /// Whether this probe's results can be reused for a scan of `fields`.
    pub(super) fn is_valid_for(&self, fields: Fields) -> bool {
        let (then, thread, for_resident) = self.probed;
        then.elapsed() < MAX_AGE
            && thread == rustix::thread::gettid()
            && (for_resident || !fields.intersects(FROM_RSS_COUNTERS))
    }

    /// Looks up the types and functions in the kernel's BTF, and runs the probe: a program that
    /// runs once, to read the caller's namespaces.
    pub(super) fn probe(fields: Fields) -> Result<Self, Unsupported> {
        let btf = BtfData::open().map_err(|error| format!("the kernel has no BTF: {error}"))?;
        Self::probe_with(btf, fields)
    }

    /// As [`probe`](Self::probe), taking `btf` for the kernel's.
    pub(super) fn probe_with(btf: BtfData, fields: Fields) -> Result<Self, Unsupported> {
        let names: [_; NAMES.len() + Types::NAMES.len()] = std::array::from_fn(|index| {
            let name = NAMES.get(index).copied();
            name.unwrap_or_else(|| Name::Struct(Types::NAMES[index - NAMES.len()]))
        });
        let (btf, found) = Btf::new(btf, names)?;
        let [
            task,
            task_iterator,
            cast,
            task_from_pid,
            task_from_vpid,
            release_task,
            new,
            next,
            destroy,
            ..,
        ] = found;
        let task = OptionalType("task_struct", task).get()?;
        let pid = btf.target(btf.route(task, "thread_pid")?.type_id);

        let for_resident = fields.intersects(FROM_RSS_COUNTERS);
        let mut kernel = Self {
            functions: Functions {
                task_iterator,
                cast,
                task_from_pid,
                task_from_vpid,
                release_task,
                number_iterator: (|| Some([new?, next?, destroy?]))(),
            },
            types: Types::new(&found[NAMES.len()..]),
            task,
            pid: OptionalType("pid", pid).get()?,
            u64_struct: btf.route(task, "prev_cputime")?.type_id,
            btf,
            namespace: 0,
            namespace_level: 0,
            boot_offset_ns: 0,
            cpu_offsets: None,
            cmdline_readers: Mutex::default(),
            cached_walk: Mutex::default(),
            symbols: Mutex::default(),
            probed: (Instant::now(), rustix::thread::gettid(), for_resident),
        };
        kernel.run_probe()?;
        if for_resident {
            kernel.cpu_offsets = CpuOffsets::for_resident_sizes(&kernel)?;
        }
        Ok(kernel)
    }

    /// Generates and runs the probe, and stores its results.
    fn run_probe(&mut self) -> Result<(), Unsupported> {
        let mut code = Code::new(self, RESULT_BYTES)?;
        code.call(Helper::GetCurrentTask);
        code.set(R6, R0);

        code.read_member(R9, R6, self.task, "thread_pid")?;
        code.read_member(R0, R9, self.pid, "level")?;
        code.store(Width::U64, SHARED_ARRAY, LEVEL, R0);
        code.read_own_upid("ns")?;
        code.store(Width::U64, SHARED_ARRAY, NAMESPACE, R0);

        // A kernel without time namespaces has no offset.
        let offset = |member| {
            let path = format!("nsproxy->time_ns->offsets.boottime.{member}");
            self.btf.route(self.task, &path).map(|route| route.offset)
        };
        if let (Ok(seconds), Ok(nanoseconds)) = (offset("tv_sec"), offset("tv_nsec")) {
            code.read_member(R9, R6, self.task, "nsproxy->time_ns")?;
            for (slot, offset) in [(BOOT_SECONDS, seconds), (BOOT_NANOSECONDS, nanoseconds)] {
                code.read_at(Width::U64, R0, R9, offset);
                code.store(Width::U64, SHARED_ARRAY, slot, R0);
            }
        }
        code.exit_with(0);

        let mut probe = code.load_program(Trigger::Call)?;
        probe.call()?;
        self.namespace = probe.word(NAMESPACE);
        self.namespace_level = probe.word(LEVEL) as u32;
        self.boot_offset_ns = (probe.word(BOOT_SECONDS).wrapping_mul(1_000_000_000))
            .wrapping_add(probe.word(BOOT_NANOSECONDS));
        Ok(())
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
