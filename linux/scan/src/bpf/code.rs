//! Generating instructions that read the kernel's structures.
//!
//! There are two ways to read. [`Code::follow`] loads through pointers whose types the verifier
//! knows, which is the quickest. [`Code::peek`] and [`Code::fetch`] take plain integers as
//! addresses, and so allow pointer arithmetic. Before Linux 6.2 each of those costs a call to
//! `bpf_probe_read_kernel`; since then `bpf_rdonly_cast` makes it cheap.

use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;

use super::Unsupported;
use super::asm::{Assembler, FRAME, Helper, Op, R0, R1, R2, R3, R8, R9, Reg, Test, Width};
use super::btf::{Route, TypeId};
use super::kernel::Kernel;
use super::sys::{MmapArray, Program, Trigger};

/// Points at the program's shared array throughout.
pub(super) const SHARED_ARRAY: Reg = R8;

/// The stack slot that `bpf_probe_read_kernel` writes to.
pub(super) const SCRATCH: i32 = -8;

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

pub(super) fn width_of(route: &Route) -> Result<Width, Unsupported> {
    Width::of(route.bytes).ok_or_else(|| "a kernel member is not the size of a number".into())
}

impl<'k> Code<'k> {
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
    pub fn follow(&mut self, to: Reg, mut base: Reg, route: &Route) -> Result<(), Unsupported> {
        for &hop in &route.hops {
            self.load(Width::U64, to, base, hop);
            base = to;
        }
        self.load(width_of(route)?, to, base, route.offset);
        Ok(())
    }

    /// Makes `R0` an untrusted pointer to `kind` at the address in `R1`, if the kernel has
    /// `bpf_rdonly_cast`. Otherwise it copies `R1`.
    ///
    /// This also speeds up loading the program, because the verifier searches its whole BTF for
    /// each pointer that is loaded through a trusted one.
    pub fn cast(&mut self, kind: TypeId) {
        match self.kernel.functions.cast {
            Some(cast) => {
                self.set(R2, kind.0 as i32);
                self.call_kfunc(cast.0);
            }
            None => self.set(R0, R1),
        }
    }

    /// Loads an integer from the address `base + offset`. Like a call, it clobbers `R0` to `R5`.
    pub fn peek(&mut self, width: Width, to: Reg, base: Reg, offset: i32) {
        if self.kernel.functions.cast.is_some() {
            self.set_address(R1, base, offset);
            self.cast(self.kernel.u64_struct);
            self.load(width, to, R0, 0);
        } else {
            self.set_address(R3, base, offset);
            self.set_address(R1, FRAME, SCRATCH);
            self.set(R2, width.bytes());
            self.call(Helper::ProbeReadKernel);
            self.load(width, to, FRAME, SCRATCH);
        }
    }

    /// Loads the member at the end of `path` with [`peek`](Self::peek), starting from a `kind` at
    /// the address `base`.
    pub fn fetch(
        &mut self,
        to: Reg,
        base: Reg,
        kind: TypeId,
        path: &str,
    ) -> Result<(), Unsupported> {
        self.peek_along(to, base, &self.kernel.btf.route(kind, path)?)
    }

    /// As [`fetch`](Self::fetch), for a path that is already resolved.
    pub fn peek_along(&mut self, to: Reg, mut base: Reg, route: &Route) -> Result<(), Unsupported> {
        for &hop in &route.hops {
            self.peek(Width::U64, R0, base, hop);
            base = R0;
        }
        self.peek(width_of(route)?, to, base, route.offset);
        Ok(())
    }

    /// As `pid_nr_ns`: sets `R0` to the ID that the `struct pid` in `R9` has in the caller's PID
    /// namespace, or 0 if it has none there. It clobbers `R1` to `R5`.
    pub fn pid_number(&mut self) -> Result<(), Unsupported> {
        let kernel = self.kernel;
        let level = kernel.namespace_level;
        if level == 0 {
            return self.own_pid_number();
        }
        let (foreign, done) = (self.label(), self.label());
        self.fetch(R0, R9, kernel.pid, "level")?;
        self.jump_if(R0, Test::Below, level as i32, foreign);
        self.fetch(R0, R9, kernel.pid, &format!("numbers[{level}].ns"))?;
        self.set_wide(R1, kernel.namespace);
        self.jump_if(R0, Test::NotEqual, R1, foreign);
        self.own_pid_number()?;
        self.jump(done);
        self.bind(foreign);
        self.set(R0, 0);
        self.bind(done);
        Ok(())
    }

    /// As [`pid_number`](Self::pid_number), for a `struct pid` that is null or known to have an ID
    /// in that namespace.
    pub fn own_pid_number(&mut self) -> Result<(), Unsupported> {
        let path = format!("numbers[{}].nr", self.kernel.namespace_level);
        self.fetch(R0, R9, self.kernel.pid, &path)
    }

    /// Replaces `value`, which must not be 0, with its count of trailing zeros. It clobbers `R1`
    /// and `R2`.
    pub fn trailing_zeros(&mut self, value: Reg) {
        // Turn the trailing zeros into the only set bits, then count them: in pairs, nibbles and
        // bytes.
        self.set_address(R1, value, -1);
        self.op(Op::Xor, value, -1);
        self.op(Op::And, value, R1);
        for (shift, mask) in [(1, u64::MAX / 3), (2, u64::MAX / 5), (4, u64::MAX / 17)] {
            self.set_wide(R2, mask);
            self.set(R1, value);
            self.op(Op::ShiftRight, R1, shift);
            self.op(Op::And, R1, R2);
            self.op(Op::And, value, R2);
            self.op(Op::Add, value, R1);
        }
        self.set_wide(R2, u64::MAX / 255);
        self.op(Op::Mul, value, R2);
        self.op(Op::ShiftRight, value, 56);
    }
}
