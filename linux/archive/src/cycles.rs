//! Finding processes that are their own ancestors. A scan can see such a cycle when a PID is reused
//! while it runs. A snapshot file must not hold a cycle, because tools that draw process trees may
//! loop for ever.

use throng_scan::Pid;

/// Returns one process of each cycle. `processes` has pairs of PID and parent PID, sorted by PID.
pub fn find(processes: &[(Pid, Pid)]) -> Vec<Pid> {
    let parent_of = |index: usize| {
        processes
            .binary_search_by_key(&processes[index].1, |process| process.0)
            .ok()
    };
    // Walk up the parents from each process in turn, and mark each process on the way with the
    // index at which that walk started. A walk that meets its own mark has found a cycle.
    let mut reached_from = vec![None; processes.len()];
    let mut cycles = Vec::new();
    for start in 0..processes.len() {
        let mut next = Some(start);
        while let Some(index) = next.filter(|&index| reached_from[index].is_none()) {
            reached_from[index] = Some(start as u32);
            next = parent_of(index);
        }
        cycles.extend(
            next.filter(|&index| reached_from[index] == Some(start as u32))
                .map(|index| processes[index].0),
        );
    }
    cycles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cycle_is_reported_once_and_a_missing_parent_is_no_cycle() {
        let processes = [
            (1, 0),
            (2, 1),
            (3, 5),
            (4, 5),
            (5, 4),
            (6, 6),
            (7, 99),
            (8, 4),
        ];
        assert_eq!(
            find(&processes.map(|(pid, parent)| (Pid(pid), Pid(parent)))),
            [Pid(5), Pid(6)]
        );
    }
}
