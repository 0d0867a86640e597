//! Every strategy compared with a naive model, with each of its memory allocations failing in turn.

use std::collections::BTreeSet;

use proptest::prelude::{any, prop, proptest};
use proptest::strategy::Strategy as Generator;
use throng_id::*;
use throng_testkit::CountingAllocator;

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

/// A naive allocator: a set and a cursor.
struct Model {
    used: BTreeSet<u32>,
    last: u32,
    bounds: Bounds,
}

impl Model {
    fn next(&self) -> Result<u32, Error> {
        let (floor, limit) = (self.bounds.floor(), self.bounds.limit());
        let mut candidates = (self.last + 1..limit).chain(floor..limit);
        candidates
            .find(|number| !self.used.contains(number))
            .ok_or(Error::Full)
    }

    fn free(&mut self, number: u32) -> Result<(), Error> {
        match self.used.remove(&number) {
            true => Ok(()),
            false if (1..self.bounds.limit()).contains(&number) => Err(Error::NotInUse),
            false => Err(Error::OutOfRange),
        }
    }
}

impl InUse for Model {
    fn numbers(&self) -> impl Iterator<Item = u32> {
        // A real task list repeats some numbers and includes a process group ID of 0, so this does
        // too.
        self.used
            .iter()
            .rev()
            .chain(self.used.first())
            .copied()
            .chain([0])
    }

    fn contains(&self, number: u32) -> bool {
        self.used.contains(&number)
    }
}

/// Whether a strategy must allocate in Linux's cyclic order, or may return any free number at or
/// above the floor.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Cyclic,
    Any,
}

/// A strategy and the model, kept in step.
struct Pair<S> {
    ids: S,
    model: Model,
    order: Order,
}

/// Repeats a call, failing each of its allocations in turn, until it runs with none failing.
fn with_failing_allocations<T>(mut call: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    for allowed in 0.. {
        let (result, usage) = CountingAllocator::with_limit(allowed, &mut call);
        assert!(usage.allocated < 64 << 10, "{usage:?}");
        assert_eq!(
            usage.requests > allowed,
            matches!(result, Err(Error::OutOfMemory))
        );
        if usage.requests <= allowed {
            return result;
        }
    }
    unreachable!()
}

impl<S: Strategy> Pair<S> {
    fn new(new: impl Fn(Bounds) -> S, floor: u32, limit: u32, order: Order) -> Self {
        let bounds = Bounds::new(floor, limit).unwrap();
        Self {
            ids: new(bounds),
            model: Model {
                used: BTreeSet::new(),
                last: 0,
                bounds,
            },
            order,
        }
    }

    fn allocate(&mut self) -> Result<u32, Error> {
        let (got, expected) = (
            with_failing_allocations(|| self.ids.allocate(&self.model)),
            self.model.next(),
        );
        let (floor, limit) = (self.model.bounds.floor(), self.model.bounds.limit());
        match (got, expected) {
            (Ok(got), Ok(expected)) if self.order == Order::Any && expected >= floor => {
                assert!((floor..limit).contains(&got), "{got}");
            }
            _ => assert_eq!(got, expected),
        }
        self.model.last = got?;
        assert!(
            self.model.used.insert(self.model.last),
            "{got:?} was in use"
        );
        got
    }

    fn fill(&mut self) {
        while self.allocate().is_ok() {}
    }

    fn release(&mut self, number: u32) {
        let (got, usage) = CountingAllocator::measure(|| self.ids.release(number, &self.model));
        assert_eq!(
            (got, usage.requests),
            (self.model.free(number), 0),
            "{number}"
        );
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Allocate(count) => (0..count).for_each(|_| _ = self.allocate()),
            Step::Release(first, count) => {
                let first = first % (self.model.bounds.limit() + 2);
                (first..first + count).for_each(|number| self.release(number));
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Allocate(u32),
    /// `Release(first, count)` releases `count` consecutive numbers, whether or not they are in
    /// use.
    Release(u32, u32),
}

fn steps() -> impl Generator<Value = Vec<Step>> {
    let step = (any::<bool>(), any::<u32>(), 1..70u32).prop_map(|(is_release, first, count)| {
        if is_release {
            Step::Release(first, count % 9 * count % 70)
        } else {
            Step::Allocate(count)
        }
    });
    prop::collection::vec(step, 0..40)
}

/// A floor and a limit, near the edges of words.
fn small_bounds() -> impl Generator<Value = (u32, u32)> {
    let near_edge =
        || (0..5u32, 0..5u32).prop_map(|(word, offset)| (32 * word + offset).saturating_sub(2));
    (near_edge(), near_edge()).prop_map(|(a, b)| (a.min(b), a.max(b).max(1) + 1))
}

macro_rules! for_each_strategy {
    ($($name:ident: $new:expr, $order:ident;)*) => {$(
        mod $name {
            use super::*;

            fn pair(floor: u32, limit: u32) -> Pair<impl Strategy> {
                Pair::new($new, floor, limit, Order::$order)
            }

            proptest! {
                #![proptest_config(throng_testkit::seeded!(64))]

                #[test]
                fn agrees_with_the_model((floor, limit) in small_bounds(), steps in steps()) {
                    let mut pair = pair(floor, limit);
                    steps.into_iter().for_each(|step| pair.apply(step));
                }
            }

            #[test]
            fn numbers_below_the_floor_are_never_reused() {
                check_numbers_below_the_floor(pair(300, 400));
            }

            #[test]
            fn every_bit_of_a_word_is_its_own_number() {
                check_each_number_alone(pair(1, 131));
            }

            #[test]
            fn a_full_range_is_an_error_and_not_zero() {
                let mut pair = pair(3, 70);
                pair.fill();
                assert_eq!(pair.model.used.len(), 69);
                assert_eq!([pair.allocate(), pair.allocate()], [Err(Error::Full); 2]);
            }

            #[test]
            fn numbers_past_the_first_window_and_block_are_right() {
                check_large_boundaries(pair(300, 70_000));
            }

            #[test]
            fn numbers_out_of_range_are_refused() {
                let mut pair = pair(300, Bounds::MAX_LIMIT);
                for _ in 0..2 {
                    for number in [0, 7, 300, Bounds::MAX_LIMIT - 1, Bounds::MAX_LIMIT, u32::MAX] {
                        pair.release(number);
                    }
                    assert!(pair.allocate().is_ok());
                }
            }
        }
    )*};
}

for_each_strategy! {
    bitmap: Bitmap::new, Cyclic;
    retry: Retry::new, Cyclic;
    sweep: Sweep::new, Cyclic;
    lazy_sweep: LazySweep::new, Any;
    adaptive: adaptive_at_40, Any;
    hash_probe: HashProbe::new, Cyclic;
    slot_table: SlotTable::new, Any;
}

fn adaptive_at_40(bounds: Bounds) -> Adaptive {
    let mut ids = Adaptive::new(bounds);
    ids.set_threshold(40);
    ids
}

/// The floor is in the middle of a word, so a wrong mask would reuse the numbers below the floor in
/// that word.
fn check_numbers_below_the_floor(mut pair: Pair<impl Strategy>) {
    pair.fill();
    (1..300).for_each(|number| pair.release(number));
    assert_eq!(pair.allocate(), Err(Error::Full));
    pair.release(300);
    assert_eq!(
        [pair.allocate(), pair.allocate()],
        [Ok(300), Err(Error::Full)]
    );
}

/// A 32-bit shift would confuse the halves of a word.
fn check_each_number_alone(mut pair: Pair<impl Strategy>) {
    pair.fill();
    for number in (1..131).chain((1..131).rev()) {
        pair.release(number);
        assert_eq!(
            [pair.allocate(), pair.allocate()],
            [Ok(number), Err(Error::Full)]
        );
    }
}

/// Allocates through the whole range twice, and keeps only the numbers next to a power of two or a
/// multiple of 32,768.
fn check_large_boundaries(mut pair: Pair<impl Strategy>) {
    let mut highest = 0;
    for _ in 0..140_000 {
        let number = pair.allocate().unwrap();
        highest = highest.max(number);
        if !(number - 1..number + 2).any(|near| near.is_power_of_two() || near % 32_768 == 0) {
            pair.release(number);
        }
    }
    assert!(highest > 69_900, "{highest}");
}

/// A search of a full range must end even if the cursor has not yet reached the floor.
#[test]
fn a_search_from_below_the_floor_ends() {
    let bounds = Bounds::new(300, 400).unwrap();
    let all: Vec<u32> = (1..400).collect();
    assert_eq!(Retry::new(bounds).allocate(&all[..]), Err(Error::Full));
    assert_eq!(Sweep::new(bounds).allocate(&all[..]), Err(Error::Full));
    assert_eq!(LazySweep::new(bounds).allocate(&all[..]), Err(Error::Full));
    assert_eq!(Adaptive::new(bounds).allocate(&all[..]), Err(Error::Full));

    let mut bitmap = Bitmap::new(bounds);
    all.iter().for_each(|&number| bitmap.claim(number).unwrap());
    assert_eq!(bitmap.alloc(), Err(Error::Full));
}

#[test]
fn a_search_is_counted_once_for_each_range_of_free_numbers() {
    fn searches(mut ids: impl Strategy) -> u64 {
        let mut in_use = vec![3, 4, 8];
        while let Ok(number) = ids.allocate(&in_use[..]) {
            in_use.push(number);
        }
        ids.searches()
    }
    // Three searches find 1 to 2, 5 to 7, and 9. The fourth finds nothing.
    let bounds = Bounds::new(1, 10).unwrap();
    assert_eq!(searches(Retry::new(bounds)), 4);
    assert_eq!(searches(Sweep::new(bounds)), 4);
    assert_eq!(searches(LazySweep::new(bounds)), 4);
    assert_eq!(searches(Adaptive::new(bounds)), 4);
}

/// Number 2 is freed after a search has seen it in use. A retry finds it at once, and a lazy sweep
/// only when no other number is free.
#[test]
fn adaptive_retries_up_to_its_threshold_and_sweeps_lazily_above() {
    for (threshold, expected) in [(2, [2, 3]), (0, [3, 2])] {
        let mut ids = Adaptive::new(Bounds::new(1, 4).unwrap());
        ids.set_threshold(threshold);
        assert_eq!(ids.allocate(&[2][..]), Ok(1));
        let first = ids.allocate(&[1][..]).unwrap();
        assert_eq!([first, ids.allocate(&[1, first][..]).unwrap()], expected);
    }
}

#[test]
fn slots_are_reused_in_fifo_order_with_a_new_number() {
    let mut pair = Pair::new(SlotTable::new, 1, 1000, Order::Any);
    let allocated: Vec<_> = (0..4).map(|_| pair.allocate().unwrap()).collect();
    allocated
        .into_iter()
        .for_each(|number| pair.release(number));
    let mut cycle = || {
        pair.allocate()
            .inspect(|&number| pair.release(number))
            .unwrap()
    };
    let numbers: Vec<_> = (0..32).map(|_| cycle()).collect();
    assert!(
        (8..32).all(|turn| numbers[turn] == numbers[turn - 8] + 8),
        "{numbers:?}"
    );
}

#[test]
fn tables_grow_to_the_largest_range_in_small_steps() {
    fn fill(mut ids: impl Strategy) {
        for expected in 1..Bounds::MAX_LIMIT {
            let (number, usage) = CountingAllocator::measure(|| ids.allocate(&[][..]));
            assert!(
                number.is_ok() && usage.allocated < 64 << 10,
                "{expected}: {usage:?}"
            );
        }
        assert_eq!(ids.allocate(&[][..]), Err(Error::Full));
    }
    fill(Bitmap::new(Bounds::MAX_PIDS));
    fill(HashProbe::new(Bounds::MAX_PIDS));
    fill(SlotTable::new(Bounds::MAX_PIDS));
}

#[test]
fn bounds_must_leave_a_number_to_wrap_to() {
    for (floor, limit) in [(0, 0), (0, 1), (5, 5), (6, 5), (1, Bounds::MAX_LIMIT + 1)] {
        assert_eq!(Bounds::new(floor, limit), Err(Error::OutOfRange));
    }
    assert_eq!(Bounds::new(0, 2), Bounds::new(1, 2));
}

mod only_the_bitmap {
    use super::*;

    /// Within two of the edge of a word, a block or a region, or of the whole range.
    fn near_edge() -> impl Generator<Value = u32> {
        let edges = prop::sample::select(&[0, 64, 4096, 8192, 1 << 17, 1 << 18, 1 << 22][..]);
        (edges, 0..5u32).prop_map(|(edge, offset): (u32, u32)| (edge + offset).saturating_sub(2))
    }

    proptest! {
        #![proptest_config(throng_testkit::seeded!())]

        #[test]
        fn claims_lookups_and_new_bounds_agree_with_the_model(
            steps in prop::collection::vec((0..6u8, near_edge(), near_edge()), 0..120),
        ) {
            let mut pair = Pair::new(Bitmap::new, 1, Bounds::MAX_LIMIT, Order::Cyclic);
            for (kind, a, b) in steps {
                match kind {
                    0 | 1 => _ = pair.allocate(),
                    2 => pair.release(a),
                    3 | 4 => {
                        let expected = match (1..pair.model.bounds.limit()).contains(&a) {
                            true => pair.model.used.insert(a).then_some(()).ok_or(Error::InUse),
                            false => Err(Error::OutOfRange),
                        };
                        assert_eq!(with_failing_allocations(|| pair.ids.claim(a)), expected);
                    }
                    _ => {
                        pair.model.bounds = Bounds::new(a, b).unwrap_or(Bounds::MAX_PIDS);
                        pair.ids.set_bounds(pair.model.bounds);
                    }
                }
                let (ids, used) = (&pair.ids, &pair.model.used);
                assert_eq!(ids.next_in_use(b), used.range(b..).next().copied());
                assert_eq!((ids.contains(a), ids.len()), (used.contains(&a), used.len()));
            }
        }
    }

    #[test]
    fn churn_near_exhaustion_keeps_cyclic_order() {
        for (floor, limit, stride) in [
            (300, 12_288, 7919),
            (4096, 13_000, 5003),
            (4200, 16_384, 977),
            (1, 8200, 4099),
        ] {
            let mut pair = Pair::new(Bitmap::new, floor, limit, Order::Cyclic);
            pair.fill();
            for round in 0..300 {
                let batch = round % 4 + 1;
                (0..batch).for_each(|turn| pair.release((4 * round + turn) * stride % limit));
                pair.apply(Step::Allocate(batch));
            }
        }
    }

    #[test]
    fn a_lone_free_number_is_found_at_every_level() {
        let mut ids = Bitmap::new(Bounds::MAX_PIDS);
        while ids.alloc().is_ok() {}
        for edge in [4096, 1 << 21, 320, (1 << 22) - 1, 1 << 17] {
            for number in [edge, edge - 1] {
                ids.free(number).unwrap();
                assert_eq!([ids.alloc(), ids.alloc()], [Ok(number), Err(Error::Full)]);
            }
        }
    }

    #[test]
    fn memory_is_proportional_to_the_numbers_in_use() {
        let (mut ids, fresh) =
            CountingAllocator::measure(|| Box::new(Bitmap::new(Bounds::MAX_PIDS)));
        assert!(fresh.allocated < 1024, "{fresh:?}");

        let ((), grown) =
            CountingAllocator::measure(|| (0..1_000_000).for_each(|_| _ = ids.alloc().unwrap()));
        assert!(grown.net() < 140_000, "{grown:?}");
        let ((), shrunk) = CountingAllocator::measure(|| {
            (2..=1_000_000).for_each(|number| ids.free(number).unwrap());
            (0..300_000).for_each(|_| ids.alloc().and_then(|number| ids.free(number)).unwrap());
        });
        // What remains is one block and one region for number 1, and the same for the cursor.
        assert!(grown.net() + shrunk.net() <= 1600, "{grown:?} {shrunk:?}");
        assert!(shrunk.requests < 100, "{shrunk:?}");
    }
}
