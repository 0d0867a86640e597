//! The per-CPU operations as restartable sequences, on x86-64.
//!
//! glibc registers an *area* for each thread, at one offset from the thread pointer. There the kernel
//! keeps the thread's CPU number, and the thread names the sequence that it is in. If the thread is
//! preempted, moved or signalled inside it, the kernel resumes it at the sequence's abort handler,
//! which starts again. So a sequence that reaches its last instruction ran alone on its CPU.

use std::arch::asm;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::thread::{Cpuid, MembarrierCommand, membarrier, membarrier_cpu};
use throng_zone::cpu::{Magazine, Rack, Racks};

use crate::locks;

/// The area's offset, or 0 while there is none.
static OFFSET: AtomicIsize = AtomicIsize::new(0);
/// The area's offset, `REFUSED`, or 0 before the choice.
static CHOICE: AtomicIsize = AtomicIsize::new(0);
/// No area is so aligned.
const REFUSED: isize = 1;

/// Runs `$body` as a sequence, with `{rack}` pointing to the current CPU's rack. Its last instruction
/// is the commit, and it jumps to `7f` to give up. `$miss` runs then, or if the CPU has no rack. An
/// unregistered thread has a negative CPU number, and so no rack.
///
/// The area is cleared on the way out, as the kernel would else go on reading the descriptor, and kill
/// the thread if this code had been unloaded.
macro_rules! sequence {
    ($area:expr, $racks:expr, [$($body:literal),* $(,)?], [$($miss:literal),* $(,)?], $($operands:tt)*) => {
        asm!(
            ".pushsection .data.rel.ro.throng_rseq, \"aw?\", @progbits",
            ".balign 32",
            "9:",
            ".long 0, 0",
            ".quad 3f, 4f - 3f, 8f",
            ".popsection",

            "2:",
            "lea {rack}, [rip + 9b]",
            "mov qword ptr fs:[{area} + 8], {rack}",
            "3:",
            "mov {rack:e}, dword ptr fs:[{area} + 4]",
            "cmp {rack}, qword ptr [{racks} + {COUNT}]",
            "jae 7f",
            "shl {rack}, {RACK_SHIFT}",
            "add {rack}, qword ptr [{racks} + {FIRST}]",
            $($body,)*
            "4:",
            "mov qword ptr fs:[{area} + 8], 0",
            "5:",

            ".pushsection .text.unlikely.throng_rseq, \"ax?\", @progbits",
            // glibc's signature must precede the handler. It is the operand of an invalid opcode.
            ".byte 0x0f, 0xb9, 0x3d",
            ".long 0x53053053",
            "8:",
            "jmp 2b",
            "7:",
            "mov qword ptr fs:[{area} + 8], 0",
            $($miss,)*
            "jmp 5b",
            ".popsection",

            area = in(reg) $area.0.get(),
            racks = in(reg) $racks,
            rack = out(reg) _,
            COUNT = const Racks::COUNT,
            FIRST = const Racks::FIRST,
            RACK_SHIFT = const size_of::<Rack>().ilog2(),
            LOADED = const Rack::LOADED,
            $($operands)*
            options(nostack),
        )
    };
}

const _: () = assert!(size_of::<Rack>().is_power_of_two());

/// What a swap is for.
#[derive(Clone, Copy)]
pub enum Want {
    Round,
    Room,
}

/// The offset of every thread's area, and proof that the process may use barriers.
#[derive(Clone, Copy)]
pub struct Area(NonZero<isize>);

impl Area {
    /// The area, if the process is already known to use it.
    #[inline(always)]
    pub fn known() -> Option<Self> {
        NonZero::new(OFFSET.load(Relaxed)).map(Self)
    }

    /// The area, if the process uses it. The first answer stands. It takes no lock, which a fork
    /// could leave held.
    #[inline]
    pub fn settle() -> Option<Self> {
        let choice = match CHOICE.load(Relaxed) {
            0 => Self::choose(),
            choice => choice,
        };
        NonZero::new(choice).filter(|_| choice != REFUSED).map(Self)
    }

    #[cold]
    fn choose() -> isize {
        let can_drain =
            |_: &isize| membarrier(MembarrierCommand::RegisterPrivateExpeditedRseq).is_ok();
        let found = glibc_offset().filter(can_drain).unwrap_or(REFUSED);
        let choice = CHOICE
            .compare_exchange(0, found, SeqCst, SeqCst)
            .err()
            .unwrap_or(found);
        if choice != REFUSED {
            OFFSET.store(choice, SeqCst);
        }
        choice
    }

    #[inline(always)]
    pub fn pop(self, racks: &Racks) -> Option<NonNull<u8>> {
        let object: *mut u8;
        // SAFETY: the rack is within the count, its loaded magazine is valid, and the round read is
        // below that magazine's count. The one store is the commit.
        unsafe {
            sequence!(self, racks, [
                "mov {rack}, qword ptr [{rack} + {LOADED}]",
                "mov {state}, qword ptr [{rack} + {STATE}]",
                "movzx {object:e}, {state:l}",
                "test {object:e}, {object:e}",
                "jz 7f",
                "mov {object}, qword ptr [{rack} + {object} * 8 + {TOP}]",
                "add {state}, {POP}",
                "mov qword ptr [{rack} + {STATE}], {state}",
            ], ["xor {object:e}, {object:e}"],
                object = out(reg) object,
                state = out(reg) _,
                STATE = const Magazine::STATE,
                TOP = const Magazine::ROUNDS - 8,
                POP = const Magazine::POP,
            );
        }
        NonNull::new(object)
    }

    /// # Safety
    /// As for `PerCpu::push`.
    #[inline(always)]
    pub unsafe fn push(self, racks: &Racks, object: NonNull<u8>) -> bool {
        // SAFETY: as for `pop`. The slot written before the commit is above the count and below the
        // capacity, so nothing reads it if the sequence starts again.
        unsafe {
            sequence!(self, racks, [
                "mov {rack}, qword ptr [{rack} + {LOADED}]",
                "mov {state}, qword ptr [{rack} + {STATE}]",
                "movzx {rounds:e}, {state:l}",
                "cmp {rounds}, qword ptr [{rack} + {CAPACITY}]",
                "jae 7f",
                "mov qword ptr [{rack} + {rounds} * 8 + {ROUNDS}], {object}",
                "inc {state}",
                "mov qword ptr [{rack} + {STATE}], {state}",
            ], ["jmp {full}"],
                object = in(reg) object.as_ptr(),
                state = out(reg) _,
                rounds = out(reg) _,
                STATE = const Magazine::STATE,
                CAPACITY = const Magazine::CAPACITY,
                ROUNDS = const Magazine::ROUNDS,
                full = label { return false },
            );
        }
        true
    }

    #[inline]
    pub fn swap(self, racks: &Racks, want: Want) -> bool {
        // The previous magazine is of no use with this many rounds: none, or its capacity.
        let mask: isize = match want {
            Want::Round => 0,
            Want::Room => -1,
        };
        // SAFETY: both magazines are valid. The blank has no rounds and no capacity, so it is never
        // written. The pointer written before the commit means nothing until its magazine is loaded.
        unsafe {
            sequence!(self, racks, [
                "cmp byte ptr [{rack} + {STOP}], 0",
                "jne 7f",
                "mov {loaded}, qword ptr [{rack} + {LOADED}]",
                "mov {previous}, qword ptr [{loaded} + {PREVIOUS}]",
                "mov {useless}, qword ptr [{previous} + {CAPACITY}]",
                "and {useless}, {mask}",
                "cmp {useless:l}, byte ptr [{previous} + {STATE}]",
                "je 7f",
                "mov qword ptr [{previous} + {PREVIOUS}], {loaded}",
                "mov qword ptr [{rack} + {LOADED}], {previous}",
            ], ["jmp {refused}"],
                mask = in(reg) mask,
                loaded = out(reg) _,
                previous = out(reg) _,
                useless = out(reg) _,
                STOP = const Rack::STOP,
                STATE = const Magazine::STATE,
                CAPACITY = const Magazine::CAPACITY,
                PREVIOUS = const Magazine::PREVIOUS,
                refused = label { return false },
            );
        }
        true
    }

    /// # Safety
    /// As for `PerCpu::exchange`.
    #[inline]
    pub unsafe fn exchange(self, racks: &Racks, magazine: NonNull<Magazine>) -> NonNull<Magazine> {
        let returned: *mut Magazine;
        // SAFETY: only the caller's magazine is written before the commit. Any thread that was using
        // the one returned has been preempted, and will start again. No magazine pointer is null.
        unsafe {
            sequence!(self, racks, [
                "cmp byte ptr [{rack} + {STOP}], 0",
                "jne 7f",
                "mov {returned}, qword ptr [{rack} + {LOADED}]",
                "mov qword ptr [{magazine} + {PREVIOUS}], {returned}",
                "mov {returned}, qword ptr [{returned} + {PREVIOUS}]",
                "mov qword ptr [{rack} + {LOADED}], {magazine}",
            ], ["mov {returned}, {magazine}"],
                magazine = in(reg) magazine.as_ptr(),
                returned = out(reg) returned,
                STOP = const Rack::STOP,
                PREVIOUS = const Magazine::PREVIOUS,
            );
            NonNull::new_unchecked(returned)
        }
    }

    /// A barrier restarts whatever sequence `cpu` is in. After the first, swaps and exchanges see the
    /// stop flag, so the loaded pointer is ours. After the second, pops and pushes see the blank, so the
    /// magazines are ours too. That spares a hit from testing the flag.
    ///
    /// It refuses if barriers have since been forbidden, as by a seccomp filter.
    pub fn drain(self, racks: &Racks, cpu: usize) -> bool {
        let Some(rack) = racks.get(cpu) else {
            return false;
        };
        // SAFETY: it has a rack, so it is a possible CPU. The kernel passes over any other.
        let target = unsafe { Cpuid::from_raw(cpu as u32) };
        let barrier = || membarrier_cpu(MembarrierCommand::PrivateExpeditedRseq, target).is_ok();
        let _only_drainer = locks::of_cpu(cpu).hold();
        rack.stop().store(true, SeqCst);
        // SAFETY: as above. If the second barrier fails, the magazines go back untouched.
        let is_drained = barrier()
            && unsafe {
                let loaded = rack.replace(Magazine::blank());
                let is_ours = barrier();
                match is_ours {
                    true => rack.park(loaded),
                    false => _ = rack.replace(loaded),
                }
                is_ours
            };
        rack.stop().store(false, SeqCst);
        is_drained
    }
}

/// Where glibc keeps the area, if it registered one. The symbols are weak, as they date from 2.35.
fn glibc_offset() -> Option<isize> {
    let (offset, size): (*const isize, *const u32);
    // SAFETY: it reads two entries of the global offset table. Each is null, or points to a constant.
    unsafe {
        asm!(
            ".weak __rseq_offset",
            ".weak __rseq_size",
            "mov {offset}, qword ptr [rip + __rseq_offset@GOTPCREL]",
            "mov {size}, qword ptr [rip + __rseq_size@GOTPCREL]",
            offset = out(reg) offset,
            size = out(reg) size,
            options(nostack, readonly, preserves_flags),
        );
        (*size.as_ref()? > 0)
            .then_some(*offset.as_ref()?)
            .filter(|&offset| offset != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Linux, Options, TypedZone};

    #[test]
    fn no_descriptor_is_left_for_the_kernel_to_read_after_an_unload() {
        let Some(area) = Area::settle() else {
            return throng_testkit::skip("needs restartable sequences");
        };
        let assert_cleared = || {
            let descriptor: usize;
            // SAFETY: it reads this thread's area.
            unsafe {
                asm!("mov {}, qword ptr fs:[{} + 8]", out(reg) descriptor, in(reg) area.0.get())
            };
            assert_eq!(descriptor, 0);
        };
        let zone = TypedZone::new(Linux, Options::named("word"));
        let objects = (0..1_000)
            .map(|number| zone.alloc(number))
            .inspect(|_| assert_cleared());
        for object in objects.collect::<Vec<_>>() {
            drop(object);
            assert_cleared();
        }
    }
}
