//! An assembler for the few BPF instructions that the programs use. RFC 9669 has the encoding.

use std::os::fd::{AsRawFd, BorrowedFd};

/// A register. A call takes its arguments in `R1` to `R5`, clobbers them, and returns its result in
/// `R0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reg(u8);

pub(super) const R0: Reg = Reg(0);
pub(super) const R1: Reg = Reg(1);
pub(super) const R2: Reg = Reg(2);
pub(super) const R3: Reg = Reg(3);
pub(super) const R4: Reg = Reg(4);
pub(super) const R5: Reg = Reg(5);
pub(super) const R6: Reg = Reg(6);
pub(super) const R7: Reg = Reg(7);
pub(super) const R8: Reg = Reg(8);
pub(super) const R9: Reg = Reg(9);
/// The read-only frame pointer. Stack slots are at negative offsets from it.
pub(super) const FRAME: Reg = Reg(10);

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Reg(Reg),
    Immediate(i32),
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::Immediate(value)
    }
}

/// The size of a load or store. As in [`Op`] and [`Test`], each discriminant is the variant's bits
/// of the opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    U8 = 0x10,
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

impl Width {
    pub fn of(bytes: u32) -> Option<Self> {
        [Self::U8, Self::U16, Self::U32, Self::U64]
            .into_iter()
            .find(|w| w.bytes() == bytes as i32)
    }

    pub fn bytes(self) -> i32 {
        match self {
            Self::U8 => 1,
            Self::U16 => 2,
            Self::U32 => 4,
            Self::U64 => 8,
        }
    }
}

/// Arithmetic, on 64 bits.
#[derive(Clone, Copy)]
pub(super) enum Op {
    Add = 0x00,
    Sub = 0x10,
    Mul = 0x20,
    Or = 0x40,
    And = 0x50,
    ShiftLeft = 0x60,
    ShiftRight = 0x70,
    Xor = 0xa0,
    Move = 0xb0,
    ShiftRightSigned = 0xc0,
}

/// Comparisons, unsigned.
#[derive(Clone, Copy)]
pub(super) enum Test {
    Equal = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    AnyBitOf = 0x40,
    NotEqual = 0x50,
    Below = 0xa0,
}

/// BPF helper functions, by their fixed numbers; see `bpf-helpers(7)`.
#[derive(Clone, Copy)]
pub(super) enum Helper {
    GetCurrentTask = 35,
    ProbeReadUser = 112,
    ProbeReadKernel = 113,
    ProbeReadKernelStr = 115,
    KtimeGetBootNs = 125,
    SeqWrite = 127,
    RingbufReserve = 131,
    RingbufSubmit = 132,
    RingbufQuery = 134,
    GetTaskStack = 141,
    Snprintf = 165,
    TaskPtRegs = 175,
    CopyFromUserTask = 191,
    MapLookupPercpuElem = 195,
}

/// A jump target. It can be used before it is [bound](Assembler::bind) to an instruction.
#[derive(Clone, Copy)]
pub(super) struct Label(usize);

/// Linux's `struct bpf_insn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

// Opcodes, before a `Width`, `Op` or `Test` is added to them.
const LOAD_WIDE: u8 = 0x18;
const LOAD: u8 = 0x61;
const STORE_IMMEDIATE: u8 = 0x62;
const STORE: u8 = 0x63;
const ATOMIC: u8 = 0xc3;
const ARITHMETIC: u8 = 0x07;
const JUMP: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const MAY_GOTO: u8 = 0xe5;
/// `BPF_X`: the second operand is a register, not the immediate.
const FROM_REGISTER: u8 = 0x08;

/// `BPF_PSEUDO_MAP_FD`, `BPF_PSEUDO_MAP_VALUE` and `BPF_PSEUDO_KFUNC_CALL`. They go in the source
/// register's field, and say what the immediate refers to.
const MAP: Reg = Reg(1);
const MAP_VALUE: Reg = Reg(2);
const KFUNC: Reg = Reg(2);

#[derive(Default)]
pub(super) struct Assembler {
    instructions: Vec<Instruction>,
    /// For each label, the index of the instruction that it is bound to.
    labels: Vec<Option<usize>>,
    /// The index and target of each jump. `finish` fills in their offsets.
    jumps: Vec<(usize, Label)>,
    /// Some offset did not fit its 16 bits.
    overflowed: bool,
}

impl Assembler {
    fn push(&mut self, code: u8, to: Reg, from: Reg, offset: i32, immediate: i32) {
        let (low, high) = if cfg!(target_endian = "little") {
            (to, from)
        } else {
            (from, to)
        };
        self.overflowed |= i16::try_from(offset).is_err();
        let (registers, offset) = (low.0 | (high.0 << 4), offset as i16);
        self.instructions.push(Instruction {
            code,
            registers,
            offset,
            immediate,
        });
    }

    fn push_binary(&mut self, code: u8, left: Reg, right: Operand) {
        match right {
            Operand::Reg(right) => self.push(code | FROM_REGISTER, left, right, 0, 0),
            Operand::Immediate(right) => self.push(code, left, R0, 0, right),
        }
    }

    /// Emits a load of a 64-bit immediate, which takes two instructions. `kind` is `R0` for a plain
    /// number, or [`MAP`] or [`MAP_VALUE`].
    fn push_wide(&mut self, to: Reg, kind: Reg, value: u64) {
        self.push(LOAD_WIDE, to, kind, 0, value as i32);
        self.push(0, R0, R0, 0, (value >> 32) as i32);
    }

    pub fn op(&mut self, op: Op, to: Reg, operand: impl Into<Operand>) {
        self.push_binary(ARITHMETIC | op as u8, to, operand.into());
    }

    pub fn set(&mut self, to: Reg, operand: impl Into<Operand>) {
        self.op(Op::Move, to, operand);
    }

    /// Sets `to` to a 64-bit constant.
    pub fn set_wide(&mut self, to: Reg, value: u64) {
        self.push_wide(to, R0, value);
    }

    /// `to = base + offset`.
    pub fn set_sum(&mut self, to: Reg, base: Reg, offset: i32) {
        if to != base {
            self.set(to, base);
        }
        if offset != 0 {
            self.op(Op::Add, to, offset);
        }
    }

    /// Points `to` at a map, to pass it to a BPF helper function.
    pub fn set_map(&mut self, to: Reg, map: BorrowedFd<'_>) {
        self.push_wide(to, MAP, map.as_raw_fd() as u64);
    }

    /// Points `to` at the only value of an array map.
    pub fn set_map_value(&mut self, to: Reg, map: BorrowedFd<'_>) {
        self.push_wide(to, MAP_VALUE, map.as_raw_fd() as u64);
    }

    pub fn load(&mut self, width: Width, to: Reg, base: Reg, offset: i32) {
        self.push(LOAD | width as u8, to, base, offset, 0);
    }

    pub fn store(&mut self, width: Width, base: Reg, offset: i32, value: impl Into<Operand>) {
        match value.into() {
            Operand::Reg(from) => self.push(STORE | width as u8, base, from, offset, 0),
            Operand::Immediate(n) => self.push(STORE_IMMEDIATE | width as u8, base, R0, offset, n),
        }
    }

    /// Adds `value` to the 64-bit word at `base + offset`, atomically.
    pub fn atomic_add(&mut self, base: Reg, offset: i32, value: Reg) {
        self.push(
            ATOMIC | Width::U64 as u8,
            base,
            value,
            offset,
            Op::Add as i32,
        );
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    /// Puts `label` at the next instruction.
    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = Some(self.instructions.len());
    }

    pub fn jump(&mut self, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.push(JUMP, R0, R0, 0, 0);
    }

    pub fn jump_if(&mut self, left: Reg, test: Test, right: impl Into<Operand>, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.push_binary(JUMP | test as u8, left, right.into());
    }

    /// Emits `may_goto`, which jumps once the kernel's budget for loops is spent. It lets a loop
    /// pass the verifier without being unrolled. Linux 6.9 added it.
    pub fn may_goto(&mut self, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.push(MAY_GOTO, R0, R0, 0, 0);
    }

    pub fn call(&mut self, helper: Helper) {
        self.push(CALL, R0, R0, 0, helper as i32);
    }

    /// Calls a kfunc, by its BTF ID.
    pub fn call_kfunc(&mut self, id: u32) {
        self.push(CALL, R0, KFUNC, 0, id as i32);
    }

    pub fn exit_with(&mut self, result: i32) {
        self.set(R0, result);
        self.push(EXIT, R0, R0, 0, 0);
    }

    /// How many instructions there are so far.
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    /// The program, unless it is too large for its offsets.
    pub fn finish(mut self) -> Option<Vec<Instruction>> {
        for (at, label) in self.jumps {
            let target = self.labels[label.0].expect("a label that is jumped to is bound");
            self.instructions[at].offset = i16::try_from(target as isize - at as isize - 1).ok()?;
        }
        (!self.overflowed).then_some(self.instructions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jumps_count_from_the_next_instruction_and_wide_loads_count_twice() {
        let mut asm = Assembler::default();
        let (top, end) = (asm.label(), asm.label());
        asm.bind(top);
        asm.jump_if(R1, Test::Equal, 0, end);
        asm.set_wide(R2, u64::MAX);
        asm.jump(top);
        asm.bind(end);
        let offsets: Vec<_> = asm.finish().unwrap().iter().map(|i| i.offset).collect();
        assert_eq!(offsets, [3, 0, 0, -4]);
    }

    #[test]
    fn an_offset_that_does_not_fit_is_refused() {
        let mut asm = Assembler::default();
        asm.load(Width::U64, R0, R1, 1 << 15);
        assert_eq!(asm.finish(), None);
    }
}
