//! The size-class heap, through `GlobalAlloc`.

use std::alloc::{GlobalAlloc, Layout};
use std::slice;

use proptest::prelude::*;
use throng_testkit::seeded;
use throng_zone::Heap;

use crate::host::*;

#[test]
#[cfg_attr(miri, ignore = "too many calls for Miri")]
fn each_layout_gets_the_smallest_class_that_fits() {
    let host = MockHost::default();
    let heap = Heap::new(&host);
    let classes: Vec<_> = heap.stats().map(|(class, _)| class).collect();
    let edges = classes
        .iter()
        .flat_map(|class| [class.size() - 1, class.size(), class.size() + 1]);
    for size in (1..300).chain(edges) {
        for align in (0..17).map(|order| 1 << order) {
            let layout = Layout::from_size_align(size, align).unwrap();
            let fits = classes
                .iter()
                .filter(|class| class.size() >= size && class.align() >= align);
            // SAFETY: the layouts match.
            unsafe {
                let block = heap.alloc(layout);
                assert!(block.addr().is_multiple_of(align) && host.owns(block.addr(), size));
                let used = heap.stats().find(|(_, stats)| stats.in_use == 1);
                assert_eq!(
                    used.map(|(class, _)| class.size()),
                    fits.map(Layout::size).min(),
                    "{layout:?}"
                );
                heap.dealloc(block, layout);
            }
        }
    }
}

#[test]
#[cfg_attr(miri, ignore = "too many calls for Miri")]
fn memory_cached_by_one_class_goes_to_another_before_the_heap_fails() {
    let host = MockHost::default();
    host.fail_when(|_, bytes| bytes > 512 << 10);
    let heap = Heap::new(&host);
    for size in [1_000, 300, 5_000, 100_000, 1_000] {
        let layout = Layout::from_size_align(size, 8).unwrap();
        // SAFETY: the layouts match.
        unsafe {
            let blocks = std::iter::repeat_with(|| heap.alloc(layout));
            let blocks: Vec<_> = blocks.take_while(|block| !block.is_null()).collect();
            assert!(
                blocks.len() * size > 380 << 10,
                "{} of {size}",
                blocks.len()
            );
            assert!(heap.realloc(blocks[0], layout, 600 << 10).is_null());
            blocks
                .into_iter()
                .for_each(|block| heap.dealloc(block, layout));
        }
    }
    assert_eq!(
        heap.stats().map(|(_, stats)| stats.failures).sum::<u64>(),
        4
    );
    let absurd = Layout::from_size_align(isize::MAX as usize, 1).unwrap();
    // SAFETY: the size is not 0.
    assert!(unsafe { heap.alloc(absurd) }.is_null());
}

proptest! {
    #![proptest_config(seeded!(scaled(100, 3) as u32))]

    #[test]
    fn blocks_start_zeroed_and_keep_their_contents_when_resized(
        sizes in prop::collection::vec(prop_oneof![1..200usize, 1..5_000usize, 30_000..70_000usize], 2..12),
        order in 0..14u32,
    ) {
        let host = MockHost::default();
        let heap = Heap::new(&host);
        let layout = |size| Layout::from_size_align(size, 1 << order).unwrap();
        // SAFETY: the layouts match, and only initialised bytes are read.
        unsafe {
            let mut block = heap.alloc_zeroed(layout(sizes[0]));
            assert!(slice::from_raw_parts(block, sizes[0]) == vec![0; sizes[0]]);
            for (turn, pair) in sizes.windows(2).enumerate() {
                block.write_bytes(turn as u8, pair[0]);
                block = heap.realloc(block, layout(pair[0]), pair[1]);
                assert!(block.addr().is_multiple_of(1 << order) && host.owns(block.addr(), pair[1]));
                let kept = pair[0].min(pair[1]);
                assert!(slice::from_raw_parts(block, kept) == vec![turn as u8; kept]);
            }
            heap.dealloc(block, layout(sizes[sizes.len() - 1]));
        }
    }
}
