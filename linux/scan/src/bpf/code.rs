//! Instructions that read the kernel's structures.
//!
//! There are two ways. [`Code::follow`] loads through pointers whose types the verifier knows,
//! which is the quickest. [`Code::peek`] and [`Code::fetch`] take plain numbers as addresses, and
//! so allow arithmetic; they cost a helper call before Linux 6.2, and little since.

use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;

use super::Refusal;
use super::asm::{Assembler, FRAME, Helper, Op, R0, R1, R2, R3, R8, R9, Reg, Test, Width};
use super::btf::{Route, TypeId};
use super::kernel::Kernel;
use super::sys::{Program, Trigger, Window};

/// Points at the program's window throughout.
pub(super) const WINDOW: Reg = R8;

/// The stack slot that probe reads land in.
pub(super) const SCRATCH: i32 = -8;

/// A program being written.
pub(super) struct Code<'k> {
    asm: Assembler,
    window: Window,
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

pub(super) fn width_of(route: &Route) -> Result<Width, Refusal> {
    Width::of(route.bytes).ok_or_else(|| "a kernel member is not the size of a number".into())
}

impl<'k> Code<'k> {
    pub fn new(kernel: &'k Kernel, window_bytes: usize) -> Result<Self, Refusal> {
        let (mut asm, window) = (Assembler::default(), Window::new(window_bytes)?);
        asm.set_map_value(WINDOW, window.as_fd());
        Ok(Self {
            asm,
            window,
            kernel,
        })
    }

    pub fn load_program(self, trigger: Trigger) -> Result<Program, Refusal> {
        let code = self
            .asm
            .finish()
            .ok_or("a program is too large for this machine")?;
        Program::load(&code, trigger, self.window)
    }

    /// Loads the end of `route` from the typed pointer `base`. Spoils no other register.
    pub fn follow(&mut self, to: Reg, mut base: Reg, route: &Route) -> Result<(), Refusal> {
        for &hop in &route.hops {
            self.load(Width::U64, to, base, hop);
            base = to;
        }
        self.load(width_of(route)?, to, base, route.offset);
        Ok(())
    }

    /// Makes `R0` an untrusted pointer to `kind` at the address in `R1`, if the kernel can. The
    /// verifier searches its whole BTF for each pointer loaded through a trusted one.
    pub fn cast(&mut self, kind: TypeId) {
        match self.kernel.functions.cast {
            Some(cast) => {
                self.set(R2, kind.0 as i32);
                self.call_kfunc(cast.0);
            }
            None => self.set(R0, R1),
        }
    }

    /// Loads from the address `base + offset`, as a plain number. It counts as a call.
    pub fn peek(&mut self, width: Width, to: Reg, base: Reg, offset: i32) {
        if self.kernel.functions.cast.is_some() {
            self.set_address(R1, base, offset);
            self.cast(self.kernel.plain_words);
            self.load(width, to, R0, 0);
        } else {
            self.set_address(R3, base, offset);
            self.set_address(R1, FRAME, SCRATCH);
            self.set(R2, width.bytes());
            self.call(Helper::ProbeReadKernel);
            self.load(width, to, FRAME, SCRATCH);
        }
    }

    /// Peeks along `path` from the `kind` at the address `base`.
    pub fn fetch(&mut self, to: Reg, base: Reg, kind: TypeId, path: &str) -> Result<(), Refusal> {
        self.peek_along(to, base, &self.kernel.btf.route(kind, path)?)
    }

    /// As [`fetch`](Self::fetch), along a route that has been found.
    pub fn peek_along(&mut self, to: Reg, mut base: Reg, route: &Route) -> Result<(), Refusal> {
        for &hop in &route.hops {
            self.peek(Width::U64, R0, base, hop);
            base = R0;
        }
        self.peek(width_of(route)?, to, base, route.offset);
        Ok(())
    }

    /// Leaves in `R0` the number that the caller's namespace has for the `struct pid` in `R9`,
    /// or 0 if it has none. It counts as a call.
    pub fn pid_number(&mut self) -> Result<(), Refusal> {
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

    /// As [`pid_number`](Self::pid_number), for one that is null or known to have a number there.
    pub fn own_pid_number(&mut self) -> Result<(), Refusal> {
        let path = format!("numbers[{}].nr", self.kernel.namespace_level);
        self.fetch(R0, R9, self.kernel.pid, &path)
    }

    /// Replaces `value`, which is not 0, with its count of trailing zeros. Spoils `R1` and `R2`.
    pub fn trailing_zeros(&mut self, value: Reg) {
        // Set exactly those bits, then add them up: in pairs, nibbles and bytes.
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
