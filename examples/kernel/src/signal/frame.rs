//! The frame on a program's stack in which a handler finds its signal and the interrupted registers.

use bytemuck::{Pod, Zeroable};
use linux_raw_sys::general::{SA_NODEFER, SA_ONSTACK};
use throng_kernel::Signal;

use super::{Action, bit};
use crate::arch::trap::UserState;
use crate::errno::*;
use crate::process::Current;

/// Linux's `rt_sigframe`: the return address, a `ucontext` and a `siginfo_t`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    restorer: u64,
    flags_and_link: [u64; 2],
    stack: [u64; 3],
    general: [u64; 15],
    rsp: u64,
    rip: u64,
    rflags: u64,
    selectors_to_cr2: [u64; 5],
    fpu: u64,
    reserved: [u64; 8],
    mask: u64,
    info: [u32; 32],
}

pub fn siginfo(signal: Signal) -> [u32; 32] {
    let (number, code, status) = (
        signal.number.into(),
        signal.code as u32,
        signal.status as u32,
    );
    let mut info = [0; _];
    let (pid, high) = (signal.pid.0, (signal.value >> 32) as u32);
    info[..8].copy_from_slice(&[number, 0, code, 0, pid, signal.uid, status, high]);
    info
}

impl Current<'_> {
    pub(super) fn is_on_signal_stack(&self) -> bool {
        let [start, size] = self.own.signal_stack;
        self.own
            .user
            .registers
            .rsp
            .wrapping_sub(start)
            .wrapping_sub(1)
            < size
    }

    pub(super) fn push_frame(&mut self, signal: Signal, action: Action) -> Result<()> {
        let (UserState { registers, fpu, .. }, [start, size]) =
            (self.own.user, self.own.signal_stack);
        let top = match action.has(SA_ONSTACK) && size > 0 && !self.is_on_signal_stack() {
            true => start.wrapping_add(size),
            false => registers.rsp.wrapping_sub(128),
        };
        let mut frame = Frame {
            restorer: action.restorer,
            stack: [start, 0, size],
            rsp: registers.rsp,
            rip: registers.rip,
            rflags: registers.rflags,
            fpu: top.wrapping_sub(size_of_val(&fpu) as u64) & !63,
            mask: self.own.saved_mask.take().unwrap_or(self.mask()),
            info: siginfo(signal),
            ..Frame::zeroed()
        };
        frame
            .general
            .copy_from_slice(&bytemuck::cast_ref::<_, [u64; 22]>(&registers)[..15]);
        let address = (frame.fpu.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
        self.put(frame.fpu, fpu)?;
        self.put(address, frame)?;

        let fresh = UserState::new(action.handler, address);
        (self.own.user.registers, self.own.user.fpu) = (fresh.registers, fresh.fpu);
        let registers = &mut self.own.user.registers;
        (registers.rdi, registers.rdx) = (signal.number.into(), address + 8);
        registers.rsi = address + core::mem::offset_of!(Frame, info) as u64;
        let itself = if action.has(SA_NODEFER) {
            0
        } else {
            bit(signal.number.into())
        };
        self.set_mask(self.mask() | action.mask | itself);
        Ok(())
    }

    pub fn rt_sigreturn(&mut self) -> Result {
        let frame: Frame = self.get(self.own.user.registers.rsp.wrapping_sub(8))?;
        self.own.user.fpu = self.get(frame.fpu)?;
        let registers = &mut self.own.user.registers;
        bytemuck::cast_mut::<_, [u64; 22]>(registers)[..15].copy_from_slice(&frame.general);
        (registers.rsp, registers.rip, registers.rflags) = (frame.rsp, frame.rip, frame.rflags);
        self.set_mask(frame.mask);
        Err(NO_RESULT)
    }
}
