//! Decides whether a call that must wait spins before it sleeps, and for how long.
//!
//! A spin succeeds if the *peer*, the member whose call will unblock this one, makes that call in
//! time. It cannot while it waits for the same CPU, or has much work to do first. So after each of
//! a series of failed spins, the next 0, 1, 2, 4 and so on calls do not spin.
//!
//! A peer that is asleep must first be woken. In a virtual machine, waking an idle CPU can take
//! longer than [`SPIN`]. Two members that have both slept once would then miss each other for ever.
//! So a spin that follows a short sleep lasts as long as that sleep did, which covers a wake-up.

use std::time::Duration;

/// The usual length of a spin.
const SPIN: Duration = Duration::from_micros(25);
/// The longest sleep that sets the length of the next spin.
const MAX_SPIN: Duration = Duration::from_micros(400);
/// At most this many calls in a row skip spinning.
const MAX_SKIPPED_SPINS: u32 = 512;

#[derive(Default)]
pub struct SpinBackoff {
    /// How many more calls will not spin.
    spins_to_skip: u32,
    /// What `spins_to_skip` becomes after the next failed spin.
    next_skip: u32,
    /// The length of the last sleep, or zero if there has been a spin since.
    last_sleep: Duration,
}

impl SpinBackoff {
    /// How long this call may spin, if at all.
    pub fn next_spin(&mut self) -> Option<Duration> {
        if let Some(left) = self.spins_to_skip.checked_sub(1) {
            self.spins_to_skip = left;
            return None;
        }
        let slept = std::mem::take(&mut self.last_sleep);
        Some(if slept > MAX_SPIN {
            SPIN
        } else {
            slept.max(SPIN)
        })
    }

    /// `time` is what `next_spin` gave. Only a spin of the usual length ends a series of failures,
    /// or a member would spin through much of a slow peer's work.
    pub fn note_success(&mut self, time: Duration) {
        if time == SPIN {
            self.next_skip = 0;
        }
    }

    pub fn note_failure(&mut self) {
        self.spins_to_skip = self.next_skip;
        self.next_skip = (2 * self.next_skip).clamp(1, MAX_SKIPPED_SPINS);
    }

    pub fn note_sleep(&mut self, time: Duration) {
        self.last_sleep = time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates 10,000 calls whose peer answers after `work_us`. Waking either of the two takes
    /// `wake_us`, and the peer sleeps whenever the caller has. Returns how many calls slept, and the
    /// microseconds of spinning.
    fn simulate(work_us: u64, wake_us: u64) -> (u32, u128) {
        let [work, wake] = [work_us, wake_us].map(Duration::from_micros);
        let (mut backoff, mut peer_delay) = (SpinBackoff::default(), wake);
        let (mut sleeps, mut spun) = (0, Duration::ZERO);
        for _ in 0..10_000 {
            let (answer, spin) = (peer_delay + work, backoff.next_spin());
            let waited = spin.unwrap_or_default().min(answer);
            spun += waited;
            match spin {
                Some(time) if time >= answer => {
                    backoff.note_success(time);
                    peer_delay = Duration::ZERO;
                    continue;
                }
                Some(_) => backoff.note_failure(),
                None => {}
            }
            backoff.note_sleep(answer - waited + wake);
            (sleeps, peer_delay) = (sleeps + 1, wake);
        }
        (sleeps, spun.as_micros())
    }

    #[test]
    fn a_quick_peer_is_met_again_though_waking_it_takes_longer_than_a_spin() {
        for wake_us in [5, 30, 60, 150] {
            assert!(simulate(1, wake_us).0 <= 1, "{wake_us}");
        }
    }

    #[test]
    fn next_to_no_time_is_spent_spinning_for_a_slow_peer() {
        for work_us in [50, 100, 300, 10_000] {
            assert!(simulate(work_us, 30).1 < 10_000 * u128::from(work_us) / 100);
        }
    }
}
