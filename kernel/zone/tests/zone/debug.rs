//! Debug mode: each misuse is reported once, and the zone carries on.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;

use throng_zone::FaultKind::{self, *};
use throng_zone::{Fault, Heap, Options};

use crate::host::*;

thread_local! {
    /// The kind, address and offset of each fault that was reported to this thread.
    static FAULTS: RefCell<Vec<(FaultKind, usize, isize)>> = const { RefCell::new(Vec::new()) };
}

fn record(fault: &Fault) {
    assert_unlocked();
    FAULTS.with_borrow_mut(|faults| faults.push((fault.kind, fault.address, fault.offset)));
}

const DEBUG: Options = PLAIN.debug(record);

#[track_caller]
fn assert_fault(kind: FaultKind, object: NonNull<u8>, offset: isize) {
    assert_eq!(FAULTS.take(), [(kind, object.addr().get(), offset)]);
}

fn overwrite(object: NonNull<u8>, offset: isize) {
    // SAFETY: the tests stay within the object's stride, in a slab that still exists.
    unsafe { object.offset(offset).write(0) }
}

#[test]
fn a_double_free_is_ignored() {
    let host = MockHost::default();
    let zone = host.zone(40, DEBUG);
    let objects = alloc_many(&zone, 2);
    free_all(&zone, [objects[0], objects[1], objects[0]]);
    assert_fault(DoubleFree, objects[0], 0);
    assert_eq!((zone.stats().frees, zone.stats().in_use), (2, 0));
    let again = alloc_many(&zone, 3);
    assert!(again[0] != again[1] && again[1] != again[2] && again[0] != again[2]);
    free_all(&zone, again);
}

#[test]
fn a_foreign_pointer_is_never_dereferenced() {
    let host = MockHost::default();
    let (zone, other) = (host.zone(40, DEBUG), host.zone(40, DEBUG));
    let (ours, theirs) = (alloc_many(&zone, 1), alloc_many(&other, 1));
    let at = |address: usize| ours[0].with_addr(address.try_into().unwrap());
    let (start, slab_bytes) = (ours[0].addr().get(), zone.stats().slab_bytes);
    let slab = start & !(slab_bytes - 1);
    let foreign = [
        theirs[0],
        at(1),
        at(usize::MAX),
        at(start + 8),
        at(slab),
        at(slab + slab_bytes - 1),
    ];
    for pointer in foreign {
        free_all(&zone, [pointer]);
        assert_fault(ForeignPointer, pointer, 0);
    }
    free_all(&zone, ours);
    free_all(&other, theirs);
    assert_eq!(FAULTS.take(), []);
}

#[test]
fn releasing_a_slab_makes_only_its_own_objects_foreign() {
    let host = MockHost::default();
    let zone = host.zone(1_000, DEBUG);
    let mut objects = alloc_many(&zone, scaled(2_000, 60));
    let slab_bytes = zone.stats().slab_bytes;
    for step in [7, 5, 3, 2, 1] {
        let in_chosen_slab =
            |object: &mut NonNull<u8>| (object.addr().get() / slab_bytes / 2).is_multiple_of(step);
        let freed: Vec<_> = objects.extract_if(.., in_chosen_slab).collect();
        free_all(&zone, freed.iter().copied());
        zone.reclaim();
        assert_eq!(FAULTS.take(), []);
        for object in freed {
            free_all(&zone, [object]);
            assert_fault(ForeignPointer, object, 0);
        }
    }
    assert_eq!(zone.stats().slabs, 0);
}

#[test]
fn one_byte_past_either_end_is_an_overrun() {
    let host = MockHost::default();
    let zone = host.zone(37, DEBUG);
    for offset in [37, 52, -1, -16] {
        let object = zone.alloc().unwrap();
        overwrite(object, offset);
        free_all(&zone, [object]);
        assert_fault(Overrun, object, offset);
    }
    zone.reclaim();
    assert_eq!((zone.stats().slabs, FAULTS.take()), (0, vec![]));
}

#[test]
fn a_write_after_free_is_found_by_reuse_by_reclaim_or_by_drop() {
    let host = MockHost::default();
    let zone = host.zone(40, DEBUG);
    let (object, neighbour) = (zone.alloc().unwrap(), zone.alloc().unwrap());
    free_all(&zone, [object]);
    overwrite(object, 39);
    free_all(&zone, alloc_many(&zone, 1));
    assert_fault(WriteAfterFree, object, 39);

    overwrite(object, 5);
    zone.reclaim();
    assert_fault(WriteAfterFree, object, 5);

    free_all(&zone, [neighbour]);
    overwrite(neighbour, 0);
    drop(zone);
    assert_fault(WriteAfterFree, neighbour, 0);
}

#[test]
fn the_heap_finds_an_overrun_between_the_requested_size_and_the_class_size() {
    let host = MockHost::default();
    let heap = Heap::debug(&host, record);
    let layout = Layout::from_size_align(129, 1).unwrap();
    // SAFETY: the layouts match.
    unsafe {
        let block = NonNull::new(heap.realloc(heap.alloc(layout), layout, 130)).unwrap();
        overwrite(block, 129);
        overwrite(block, 130);
        heap.dealloc(block.as_ptr(), Layout::from_size_align(130, 1).unwrap());
        assert_fault(Overrun, block, 130);
    }
}

#[test]
#[should_panic = "zone test (40 bytes): free of 0x1, which is not one of its objects"]
fn a_fault_names_the_zone_and_the_pointer() {
    let host = MockHost::default();
    free_all(
        &host.zone(40, PLAIN.debug(|fault| panic!("{fault}"))),
        [NonNull::dangling()],
    );
}
