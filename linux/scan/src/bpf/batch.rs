//! Loops over a batch of pointers in the window.
//!
//! Reading a task is a chain of cache misses, and a CPU can wait for a dozen at once only if they
//! lie close together in the program. So programs take tasks in batches, and before the real work
//! run short loops that do nothing but touch the next link of every chain.

use super::Refusal;
use super::asm::{Label, Op, R0, R1, R7, Reg, Test, Width};
use super::btf::Route;
use super::code::{Code, WINDOW};

pub(super) const CAPACITY: i32 = 128;
const CACHE_LINE: i32 = 64;

/// A batch is at the start of its window: how many pointers it has, a loop's place among them,
/// and the pointers.
pub(super) const COUNT: i32 = 0;
const INDEX: i32 = 8;
pub(super) const POINTERS: i32 = 16;
pub(super) const BYTES: i32 = POINTERS + 8 * CAPACITY;

/// In a loop's body, the current pointer is at `SLOT + POINTERS`.
pub(super) const SLOT: Reg = R7;

impl Code<'_> {
    /// Points [`SLOT`] at the place for the pointer whose index is in `R1`, or jumps to `full`.
    pub fn find_slot(&mut self, full: Label) {
        self.jump_if(R1, Test::AtLeast, CAPACITY, full);
        self.set(SLOT, WINDOW);
        self.set(R0, R1);
        self.op(Op::ShiftLeft, R0, 3);
        self.op(Op::Add, SLOT, R0);
    }

    /// Runs `body` with each pointer that is not null in `R1`. It is given the label of the next
    /// round. If the kernel's budget for loops runs out, the program goes to `abort`.
    pub fn for_each_pointer(
        &mut self,
        abort: Label,
        body: impl FnOnce(&mut Self, Label) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let (next, done) = (self.label(), self.label());
        // The verifier does not follow values in the window, so one round shows it all there is.
        self.store(Width::U64, WINDOW, INDEX, 0);
        self.bind(next);
        self.jump_if_out_of_time(abort);
        self.load(Width::U64, R1, WINDOW, INDEX);
        self.load(Width::U64, R0, WINDOW, COUNT);
        self.jump_if(R1, Test::AtLeast, R0, done);
        self.find_slot(done);
        self.op(Op::Add, R1, 1);
        self.store(Width::U64, WINDOW, INDEX, R1);
        self.load(Width::U64, R1, SLOT, POINTERS);
        self.jump_if(R1, Test::Equal, 0, next);
        body(self, next)?;
        self.jump(next);
        self.bind(done);
        Ok(())
    }

    /// From the typed pointer `base`, loads from each cache line that `routes` reach after
    /// `depth` hops. Spoils `R1`.
    pub fn touch<'r>(
        &mut self,
        base: Reg,
        routes: impl IntoIterator<Item = &'r Route>,
        depth: usize,
    ) -> Result<(), Refusal> {
        let mut seen = Vec::new();
        for route in routes.into_iter().filter(|route| route.hops.len() >= depth) {
            let (offset, bytes) = match route.hops.get(depth) {
                Some(&hop) => (hop, 8),
                None => (route.offset, route.bytes.min(8)),
            };
            let line = (&route.hops[..depth], offset / CACHE_LINE);
            if !seen.contains(&line) {
                seen.push(line);
                self.follow(
                    R1,
                    base,
                    &Route {
                        hops: line.0.to_vec(),
                        offset,
                        bytes,
                        ..*route
                    },
                )?;
            }
        }
        Ok(())
    }
}
