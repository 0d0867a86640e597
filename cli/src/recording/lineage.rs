//! Loops of parents. A scan can see one when a PID is reused, and stock tools may never get out of it.

use throng_scan::Pid;

/// One process of each loop. `processes` has each one's PID and its parent's, by rising PID.
pub fn loops(processes: &[(Pid, Pid)]) -> Vec<Pid> {
    let parent_of = |index: usize| {
        processes
            .binary_search_by_key(&processes[index].1, |process| process.0)
            .ok()
    };
    // For each process, the first one from which it was reached.
    let mut reached_from = vec![None; processes.len()];
    let mut loops = Vec::new();
    for start in 0..processes.len() {
        let mut next = Some(start);
        while let Some(index) = next.filter(|&index| reached_from[index].is_none()) {
            reached_from[index] = Some(start as u32);
            next = parent_of(index);
        }
        loops.extend(
            next.filter(|&index| reached_from[index] == Some(start as u32))
                .map(|index| processes[index].0),
        );
    }
    loops
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_loop_is_named_once_and_a_missing_parent_is_none() {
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
            loops(&processes.map(|(pid, parent)| (Pid(pid), Pid(parent)))),
            [Pid(5), Pid(6)]
        );
    }
}
