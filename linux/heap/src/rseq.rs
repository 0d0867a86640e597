//! The per-CPU operations as restartable sequences, on x86-64.
//!
//! glibc registers a `struct rseq` for each thread, the *area*, at a fixed offset from the thread
//! pointer. The kernel keeps the thread's CPU number in its `cpu_id` (offset 4). The thread points
//! its `rseq_cs` (offset 8) to a *descriptor*, which gives the address range of a sequence and its
//! abort handler.
//!
//! If the thread is preempted, migrated or signalled inside that range, the kernel resumes it at
//! the abort handler, which starts the sequence again. So a sequence that reaches its last
//! instruction, the *commit*, ran without any other thread or signal handler running on its CPU.
//!
//! The sequences work on the structures of `throng_zone::cpu`. A *magazine* is a fixed-size stack
//! of pointers to free objects, which are called its *rounds*. Each CPU's cache has two: the
//! *loaded* one, which pop and push use, and a spare, the *previous* one. The *sentinel* is a
//! magazine of capacity 0, on which both pop and push fail. To *drain* a CPU is to take both
//! magazines away from its cache, which any thread may do.
//!
//! A magazine's *state* word has the number of rounds in its low byte. Above that is a count of
//! pops, for the zone's statistics. Adding `Magazine::POP` to the state updates both in one store.

use std::arch::asm;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::thread::{Cpuid, MembarrierCommand, membarrier, membarrier_cpu};
use throng_zone::cpu::{CpuCache, CpuCaches, Magazine};

use crate::locks;

/// The area's offset, or 0 if the process uses per-CPU locks or has not yet chosen between the two.
/// The fast path reads this instead of `CHOICE`, so that one test is enough.
static OFFSET: AtomicIsize = AtomicIsize::new(0);
/// The area's offset, `UNAVAILABLE`, or 0 before the choice.
static CHOICE: AtomicIsize = AtomicIsize::new(0);
/// This cannot be a real offset, since the area is aligned to 32 bytes.
const UNAVAILABLE: isize = 1;

/// Runs `$body` as a restartable sequence, with `{cache}` pointing to the current CPU's cache. The
/// last instruction of `$body` is the commit. To fail, `$body` jumps to `7f`, which runs `$miss`.
///
/// `$miss` also runs if the CPU has no cache. That covers a thread that is not registered for rseq,
/// whose CPU number is negative, and so too large in the unsigned comparison.
///
/// The labels are: 2, the (re)start; 3 and 4, the bounds of the sequence; 5, the exit; 7, failure;
/// 8, the abort handler; 9, the descriptor.
///
/// `rseq_cs` is cleared on the way out. Otherwise the kernel would go on reading the descriptor,
/// and would kill the thread if this code had been unloaded.
macro_rules! sequence {
    ($area:expr, $caches:expr, [$($body:literal),* $(,)?], [$($miss:literal),* $(,)?], $($operands:tt)*) => {
        asm!(
            ".pushsection .data.rel.ro.throng_rseq, \"aw?\", @progbits",
            ".balign 32",
            "9:",
            ".long 0, 0",
            ".quad 3f, 4f - 3f, 8f",
            ".popsection",

            "2:",
            "lea {cache}, [rip + 9b]",
            "mov qword ptr fs:[{area} + 8], {cache}",
            "3:",
            "mov {cache:e}, dword ptr fs:[{area} + 4]",
            "cmp {cache}, qword ptr [{caches} + {COUNT}]",
            "jae 7f",
            "shl {cache}, {CACHE_SHIFT}",
            "add {cache}, qword ptr [{caches} + {FIRST}]",
            $($body,)*
            "4:",
            "mov qword ptr fs:[{area} + 8], 0",
            "5:",

            ".pushsection .text.unlikely.throng_rseq, \"ax?\", @progbits",
            // The kernel checks that glibc's `RSEQ_SIG` precedes the handler. It is encoded as the
            // operand of an invalid instruction (`ud1`), so that it is never executed.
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
            caches = in(reg) $caches,
            cache = out(reg) _,
            COUNT = const CpuCaches::COUNT,
            FIRST = const CpuCaches::FIRST,
            CACHE_SHIFT = const size_of::<CpuCache>().ilog2(),
            LOADED = const CpuCache::LOADED,
            $($operands)*
            options(nostack),
        )
    };
}

const _: () = assert!(size_of::<CpuCache>().is_power_of_two());

/// What the caller needs from the previous magazine: an object to pop, or room to push one.
#[derive(Clone, Copy)]
pub enum Want {
    Round,
    Room,
}

/// The offset of each thread's area from its thread pointer. Holding an `Area` also proves that the
/// process is registered for `membarrier`.
#[derive(Clone, Copy)]
pub struct Area(NonZero<isize>);

impl Area {
    /// The area, if the process has already chosen restartable sequences.
    #[inline(always)]
    pub fn get_if_chosen() -> Option<Self> {
        NonZero::new(OFFSET.load(Relaxed)).map(Self)
    }

    /// The area, if the process uses restartable sequences. The first call makes the choice, which
    /// is final. Racing calls agree by compare-and-swap instead of a lock, which a `fork` could
    /// leave held.
    #[inline]
    pub fn get() -> Option<Self> {
        let choice = match CHOICE.load(Relaxed) {
            0 => Self::choose(),
            choice => choice,
        };
        NonZero::new(choice)
            .filter(|_| choice != UNAVAILABLE)
            .map(Self)
    }

    /// Chooses restartable sequences if glibc has registered an area and `membarrier`, which a
    /// drain needs, is available. Returns the value of `CHOICE`.
    #[cold]
    fn choose() -> isize {
        let can_drain =
            |_: &isize| membarrier(MembarrierCommand::RegisterPrivateExpeditedRseq).is_ok();
        let found = glibc_offset().filter(can_drain).unwrap_or(UNAVAILABLE);
        let choice = CHOICE
            .compare_exchange(0, found, SeqCst, SeqCst)
            .err()
            .unwrap_or(found);
        if choice != UNAVAILABLE {
            OFFSET.store(choice, SeqCst);
        }
        choice
    }

    /// Pops from the current CPU's loaded magazine. Unlike `PerCpu::pop`, it never swaps magazines.
    /// It does not check the state's count of pops for overflow, since on a 64-bit target that
    /// count has 56 bits.
    #[inline(always)]
    pub fn pop(self, caches: &CpuCaches) -> Option<NonNull<u8>> {
        let object: *mut u8;
        // SAFETY: the CPU number is within the array, its loaded magazine is valid, and the round
        // that is read is below that magazine's number of rounds. The only store is the commit.
        unsafe {
            sequence!(self, caches, [
                "mov {cache}, qword ptr [{cache} + {LOADED}]",
                "mov {state}, qword ptr [{cache} + {STATE}]",
                "movzx {object:e}, {state:l}",
                "test {object:e}, {object:e}",
                "jz 7f",
                "mov {object}, qword ptr [{cache} + {object} * 8 + {TOP}]",
                "add {state}, {POP}",
                "mov qword ptr [{cache} + {STATE}], {state}",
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

    /// Pushes onto the current CPU's loaded magazine. Unlike `PerCpu::push`, it never swaps
    /// magazines.
    ///
    /// # Safety
    /// As for `PerCpu::push`.
    #[inline(always)]
    pub unsafe fn push(self, caches: &CpuCaches, object: NonNull<u8>) -> bool {
        // SAFETY: as for `pop`. The slot written before the commit is above the top round and
        // within the capacity, so nothing reads it if the sequence starts again.
        unsafe {
            sequence!(self, caches, [
                "mov {cache}, qword ptr [{cache} + {LOADED}]",
                "mov {state}, qword ptr [{cache} + {STATE}]",
                "movzx {rounds:e}, {state:l}",
                "cmp {rounds}, qword ptr [{cache} + {CAPACITY}]",
                "jae 7f",
                "mov qword ptr [{cache} + {rounds} * 8 + {ROUNDS}], {object}",
                "inc {state}",
                "mov qword ptr [{cache} + {STATE}], {state}",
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

    /// Swaps the loaded and the previous magazine, if the previous one has what the caller wants
    /// and the CPU is not being drained. Returns whether it did.
    #[inline]
    pub fn swap(self, caches: &CpuCaches, want: Want) -> bool {
        // The swap is useless if the previous magazine has `capacity & mask` rounds: none for a
        // pop, or its capacity for a push.
        let mask: isize = match want {
            Want::Round => 0,
            Want::Room => -1,
        };
        // SAFETY: both magazines are valid. The sentinel has no rounds and no capacity, so it is
        // never written. The only store to a magazine before the commit is to the previous
        // magazine's own `previous` field. That field is used only in a loaded magazine, so the
        // store is harmless if the sequence starts again.
        unsafe {
            sequence!(self, caches, [
                "cmp byte ptr [{cache} + {STOP}], 0",
                "jne 7f",
                "mov {loaded}, qword ptr [{cache} + {LOADED}]",
                "mov {previous}, qword ptr [{loaded} + {PREVIOUS}]",
                "mov {useless}, qword ptr [{previous} + {CAPACITY}]",
                "and {useless}, {mask}",
                "cmp {useless:l}, byte ptr [{previous} + {STATE}]",
                "je 7f",
                "mov qword ptr [{previous} + {PREVIOUS}], {loaded}",
                "mov qword ptr [{cache} + {LOADED}], {previous}",
            ], ["jmp {failed}"],
                mask = in(reg) mask,
                loaded = out(reg) _,
                previous = out(reg) _,
                useless = out(reg) _,
                STOP = const CpuCache::STOP,
                STATE = const Magazine::STATE,
                CAPACITY = const Magazine::CAPACITY,
                PREVIOUS = const Magazine::PREVIOUS,
                failed = label { return false },
            );
        }
        true
    }

    /// Makes `magazine` the loaded one and the loaded one the previous, and returns the old
    /// previous magazine. If the CPU is being drained or has no cache, it returns `magazine`
    /// itself.
    ///
    /// # Safety
    /// As for `PerCpu::exchange`.
    #[inline]
    pub unsafe fn exchange(
        self,
        caches: &CpuCaches,
        magazine: NonNull<Magazine>,
    ) -> NonNull<Magazine> {
        let returned: *mut Magazine;
        // SAFETY: only the caller's magazine is written before the commit. Any thread that was
        // using the returned magazine has been preempted, and will start again. No magazine pointer
        // is null.
        unsafe {
            sequence!(self, caches, [
                "cmp byte ptr [{cache} + {STOP}], 0",
                "jne 7f",
                "mov {returned}, qword ptr [{cache} + {LOADED}]",
                "mov qword ptr [{magazine} + {PREVIOUS}], {returned}",
                "mov {returned}, qword ptr [{returned} + {PREVIOUS}]",
                "mov qword ptr [{cache} + {LOADED}], {magazine}",
            ], ["mov {returned}, {magazine}"],
                magazine = in(reg) magazine.as_ptr(),
                returned = out(reg) returned,
                STOP = const CpuCache::STOP,
                PREVIOUS = const Magazine::PREVIOUS,
            );
            NonNull::new_unchecked(returned)
        }
    }

    /// Moves the magazines of `cpu` to that cache's drained list, for the zone to collect. It may
    /// run on any CPU. A `membarrier` call restarts whatever sequence that CPU is in, and the drain
    /// makes two such calls:
    ///
    /// 1. It sets the cache's stop flag, and calls `membarrier`. From then on every swap and
    ///    exchange sees the flag and fails, so only this thread changes which magazine is loaded.
    /// 2. It replaces the loaded magazine with the sentinel, and calls `membarrier` again. From
    ///    then on every pop and push sees the sentinel, so nothing else uses the old magazines.
    ///
    /// The second call is what lets pop and push, the fast path, skip testing the flag.
    ///
    /// Returns `false` if `cpu` has no cache, or if `membarrier` worked at start-up but now fails,
    /// for example because of a seccomp filter.
    pub fn drain(self, caches: &CpuCaches, cpu: usize) -> bool {
        let Some(cache) = caches.get(cpu) else {
            return false;
        };
        // SAFETY: `cpu` has a cache, so it is a possible CPU. The kernel ignores a CPU that is
        // offline.
        let target = unsafe { Cpuid::from_raw(cpu as u32) };
        let barrier = || membarrier_cpu(MembarrierCommand::PrivateExpeditedRseq, target).is_ok();
        let _guard = locks::cpu_lock(cpu).lock();
        cache.stop().store(true, SeqCst);
        // SAFETY: the first barrier makes `replace` safe, and the second barrier makes
        // `push_drained` safe, as explained above. If the second barrier fails, the magazines are
        // put back untouched.
        let is_drained = barrier()
            && unsafe {
                let loaded = cache.replace(Magazine::sentinel());
                let is_ours = barrier();
                match is_ours {
                    true => cache.push_drained(loaded),
                    false => _ = cache.replace(loaded),
                }
                is_ours
            };
        cache.stop().store(false, SeqCst);
        is_drained
    }
}

/// The area's offset, if glibc registered one. The symbols are weak, since glibc before 2.35 lacks
/// them.
fn glibc_offset() -> Option<isize> {
    let (offset, size): (*const isize, *const u32);
    // SAFETY: it reads two entries of the global offset table. Each is null, or points to a
    // constant.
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
        let Some(area) = Area::get() else {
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
