//! Generating instructions that read the kernel's structures.
//!
//! There are two ways to read. A *typed pointer* (`PTR_TO_BTF_ID`) is a register whose BTF type the
//! verifier knows. [`Code::load_typed`] loads through typed pointers, which is the quicker way.
//! [`Code::read_at`] and [`Code::read_member`] take plain integers as addresses, and so allow
//! pointer arithmetic. Before Linux 6.2 each such read costs a call to `bpf_probe_read_kernel`;
//! since then `bpf_rdonly_cast` makes it cheap.

use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;

use super::Unsupported;
use super::asm::{Assembler, FRAME, Helper, Op, R0, R1, R2, R3, R8, R9, Reg, Test, Width};
use super::btf::{Route, TypeId};
use super::kernel::Kernel;
use super::sys::{MmapArray, Program, Trigger};

/// The register that points at the program's shared array, from its first instruction on.
pub(super) const SHARED_ARRAY: Reg = R8;

/// The stack slot that `bpf_probe_read_kernel` writes to.
pub(super) const SCRATCH: i32 = -8;
/// The stack slot of the `struct bpf_iter_num` of [`Code::repeat`].
const LOOP_STATE: i32 = -16;
/// The highest stack slot that is left for a program's own use.
pub(super) const FREE_STACK: i32 = -24;

/// A program being generated.
pub(super) struct Code<'k> {
    asm: Assembler,
    shared: MmapArray,
    pub kernel: &'k Kernel,
}

impl Deref for Code<'_> {
    type Target = Assembler;

    fn deref(&self) -> &Assembler {
        &self.asm
    }
}

impl DerefMut for Code<'_> {
    fn deref_mut(&mut self) -> &mut Assembler {
        &mut self.asm
    }
}

/// The width of the member at the end of `route`.
pub(super) fn width_of(route: &Route) -> Result<Width, Unsupported> {
    Width::of(route.bytes).ok_or_else(|| "a kernel member is not the size of a number".into())
}

impl<'k> Code<'k> {
    /// Starts a program, with a shared array of `array_bytes`.
    pub fn new(kernel: &'k Kernel, array_bytes: usize) -> Result<Self, Unsupported> {
        let (mut asm, shared) = (Assembler::default(), MmapArray::new(array_bytes)?);
        asm.set_map_value(SHARED_ARRAY, shared.as_fd());
        Ok(Self {
            asm,
            shared,
            kernel,
        })
    }

    pub fn load_program(self, trigger: Trigger) -> Result<Program, Unsupported> {
        let code = self
            .asm
            .finish()
            .ok_or("a program is too large for this machine")?;
        Program::load(&code, trigger, self.shared)
    }

    /// Loads the member at the end of `route`, starting from the typed pointer `base`. It clobbers
    /// no other register.
    pub fn load_typed(&mut self, to: Reg, mut base: Reg, route: &Route) -> Result<(), Unsupported> {
        for &hop in &route.hops {
            self.load(Width::U64, to, base, hop);
            base = to;
        }
        self.load(width_of(route)?, to, base, route.offset);
        Ok(())
    }

    /// Makes `R0` a typed but untrusted (`PTR_UNTRUSTED`) pointer to the type `type_id` at the
    /// address in `R1`, if the kernel has `bpf_rdonly_cast`. Otherwise it copies `R1`.
    ///
    /// This also speeds up loading the program, because the verifier does a linear search of the
    /// kernel's BTF each time the program loads a pointer through a trusted pointer, such as an
    /// iterator's task.
    pub fn cast(&mut self, type_id: TypeId) {
        match self.kernel.functions.cast {
            Some(cast) => {
                self.set(R2, type_id.0 as i32);
                self.call_kfunc(cast.0);
            }
            None => self.set(R0, R1),
        }
    }

    /// Loads an integer from the address `base + offset`. Like a call, it clobbers `R0` to `R5`.
    pub fn read_at(&mut self, width: Width, to: Reg, base: Reg, offset: i32) {
        if self.kernel.functions.cast.is_some() {
            self.set_sum(R1, base, offset);
            self.cast(self.kernel.u64_struct);
            self.load(width, to, R0, 0);
        } else {
            self.set_sum(R3, base, offset);
            self.set_sum(R1, FRAME, SCRATCH);
            self.set(R2, width.bytes());
            self.call(Helper::ProbeReadKernel);
            self.load(width, to, FRAME, SCRATCH);
        }
    }

    /// Loads the member at the end of `path` with [`read_at`](Self::read_at), starting from a
    /// struct of type `type_id` at the address in `base`.
    pub fn read_member(
        &mut self,
        to: Reg,
        base: Reg,
        type_id: TypeId,
        path: &str,
    ) -> Result<(), Unsupported> {
        self.read_route(to, base, &self.kernel.btf.route(type_id, path)?)
    }

    /// As [`read_member`](Self::read_member), for a path that is already resolved.
    pub fn read_route(&mut self, to: Reg, mut base: Reg, route: &Route) -> Result<(), Unsupported> {
        for &hop in &route.hops {
            self.read_at(Width::U64, R0, base, hop);
            base = R0;
        }
        self.read_at(width_of(route)?, to, base, route.offset);
        Ok(())
    }

    /// Emits a loop that runs `body` `count` times, with the number of the iteration in `R0`. From
    /// Linux 6.4 on, the verifier checks one iteration, however many there are. For an older kernel
    /// the body is repeated.
    pub fn repeat(&mut self, count: usize, body: impl Fn(&mut Self)) {
        let Some([new, next, destroy]) = self.kernel.functions.number_iterator else {
            for index in 0..count {
                self.set(R0, index as i32);
                body(self);
            }
            return;
        };
        let (again, done) = (self.label(), self.label());
        self.set_sum(R1, FRAME, LOOP_STATE);
        self.set(R2, 0);
        self.set(R3, count as i32);
        self.call_kfunc(new.0);

        self.bind(again);
        self.set_sum(R1, FRAME, LOOP_STATE);
        self.call_kfunc(next.0);
        self.jump_if(R0, Test::Equal, 0, done);
        self.load(Width::U32, R0, R0, 0);
        // This never jumps, but tells the verifier the number's range.
        self.jump_if(R0, Test::AtLeast, count as i32, done);
        body(self);
        self.jump(again);

        self.bind(done);
        self.set_sum(R1, FRAME, LOOP_STATE);
        self.call_kfunc(destroy.0);
    }

    /// As [`repeat`](Self::repeat), with `R9` pointing at each of the first `count` words of `table`.
    pub fn for_each_word(&mut self, table: &MmapArray, count: usize, body: impl Fn(&mut Self)) {
        self.repeat(count, |code| {
            code.op(Op::ShiftLeft, R0, 3);
            code.set_map_value(R9, table.as_fd());
            code.op(Op::Add, R9, R0);
            body(code);
        });
    }

    /// Loads a member of the `struct upid` that the `struct pid` at the address in `R9` has in its
    /// own PID namespace, `numbers[level]`, into `R0`. It clobbers `R1` to `R5`.
    pub fn read_own_upid(&mut self, member: &str) -> Result<(), Unsupported> {
        let kernel = self.kernel;
        // A path cannot have a variable index, so add `level` elements to the address, and read
        // `numbers[0]`.
        self.read_member(R0, R9, kernel.pid, "level")?;
        let upid_bytes = kernel.btf.route(kernel.pid, "numbers[0]")?.bytes;
        self.op(Op::Mul, R0, upid_bytes as i32);
        self.op(Op::Add, R0, R9);
        self.read_member(R0, R0, kernel.pid, &format!("numbers[0].{member}"))
    }

    /// As `pid_nr_ns`: sets `R0` to the ID that the `struct pid` in `R9` has in the caller's PID
    /// namespace, or 0 if it has none there. It clobbers `R1` to `R5`.
    pub fn pid_nr_ns(&mut self) -> Result<(), Unsupported> {
        let kernel = self.kernel;
        let level = kernel.namespace_level;
        if level == 0 {
            return self.pid_nr_unchecked();
        }
        let (foreign, done) = (self.label(), self.label());
        self.read_member(R0, R9, kernel.pid, "level")?;
        self.jump_if(R0, Test::Below, level as i32, foreign);
        self.read_member(R0, R9, kernel.pid, &format!("numbers[{level}].ns"))?;
        self.set_wide(R1, kernel.namespace);
        self.jump_if(R0, Test::NotEqual, R1, foreign);
        self.pid_nr_unchecked()?;
        self.jump(done);
        self.bind(foreign);
        self.set(R0, 0);
        self.bind(done);
        Ok(())
    }

    /// As [`pid_nr_ns`](Self::pid_nr_ns), for a `struct pid` that is null or known to have an ID
    /// in that namespace. It does not check the namespace.
    pub fn pid_nr_unchecked(&mut self) -> Result<(), Unsupported> {
        let path = format!("numbers[{}].nr", self.kernel.namespace_level);
        self.read_member(R0, R9, self.kernel.pid, &path)
    }
}
