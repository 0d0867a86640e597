use alloc::vec::Vec;

use super::*;

const PAGES: u64 = 300;

/// `shm_nattch` for each segment.
struct Counts(Vec<usize>);

impl AttachCounts<usize> for Counts {
    fn open(&mut self, &segment: &usize) -> usize {
        self.0[segment] += 1;
        segment
    }

    fn close(&mut self, segment: usize) {
        self.0[segment] -= 1;
    }
}

/// The model keeps, for each page, its segment, where that was attached, and `dont_fork`.
#[test]
fn random_changes_agree_with_a_table_of_pages() {
    let (mut vmas, mut counts) = (Vmas::new(), Counts(Vec::new()));
    let mut model = [None::<(usize, u64, bool)>; PAGES as usize];
    let mut seed = 1u64;
    let mut random = |limit: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % limit
    };
    for _ in 0..20_000 {
        let start = random(PAGES - 12);
        let range = start..start + 1 + random(12);
        let pages = range.start as usize..range.end as usize;
        vmas.reserve(2).unwrap();
        match random(400) {
            0 => {
                let dropped = vmas.iter().filter(|vma| vma.dont_fork);
                dropped.for_each(|vma| counts.close(vma.segment));
                vmas.remove_dont_fork();
                model = model.map(|page| page.filter(|page| !page.2));
            }
            1..200 => {
                vmas.unmap(&range, &mut counts);
                vmas.insert(Vma::new(counts.0.len(), range));
                model[pages].fill(Some((counts.0.len(), start, false)));
                counts.0.push(1);
            }
            200..260 => {
                let (length, would_split) = (vmas.len(), vmas.would_split(&range));
                vmas.unmap(&range, &mut counts);
                assert_eq!(vmas.len() > length, would_split);
                model[pages].fill(None);
            }
            choice @ 260..320 => {
                vmas.set_dont_fork(&range, choice % 2 == 0, &mut counts);
                let mapped = model[pages].iter_mut().flatten();
                mapped.for_each(|page| page.2 = choice % 2 == 0);
            }
            _ => {
                let mut previous = None;
                while let Some(vma) = vmas.detach(start, previous.as_ref()) {
                    counts.close(previous.insert(vma).segment);
                }
                let lowest = model.into_iter().flatten().find(|page| page.1 == start);
                model = model.map(|page| page.filter(|page| lowest.is_none_or(|l| l.0 != page.0)));
            }
        }
        let mut seen = [None; PAGES as usize];
        for vma in vmas.iter() {
            seen[vma.range.start as usize..vma.range.end as usize].fill(Some((
                vma.segment,
                vma.whole.start,
                vma.dont_fork,
            )));
        }
        assert_eq!(seen, model);
        assert_eq!(vmas.iter().count(), vmas.len());
    }
    vmas.iter().for_each(|vma| counts.close(vma.segment));
    assert!(counts.0.iter().all(|&count| count == 0));
}

/// `mmap` hands out addresses in order, which is the worst case for a tree that is not balanced.
#[test]
fn the_tree_stays_shallow_when_addresses_come_in_order() {
    let mut vmas = Vmas::new();
    vmas.reserve(30_000).unwrap();
    (0..30_000).for_each(|page| vmas.insert(Vma::new((), page..page + 1)));
    assert_eq!(vmas.0.height(), 15);
    (0..29_900).for_each(|page| assert!(vmas.detach(page, None).is_some()));
    assert!(vmas.0.height() <= 9);
}
