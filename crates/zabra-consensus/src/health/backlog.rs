//! Measures how long work has been waiting.

use std::time::Duration;

/// Time is counted in these, so that a pause of the whole process counts for one.
pub(crate) const TICK: Duration = Duration::from_millis(200);

/// How far some work has come, and how far it is wanted. Both only grow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub(crate) done: u64,
    pub(crate) wanted: u64,
}

/// Measures how long the oldest work that was seen undone has been waiting.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    awaited: u64,
    pub(crate) waited: Duration,
}

impl Backlog {
    /// To be called once every [`TICK`].
    pub(crate) fn tick(&mut self, Work { done, wanted }: Work) -> Duration {
        if done >= self.awaited {
            *self = Self { awaited: wanted, waited: Duration::ZERO };
        } else {
            self.waited += TICK;
        }
        self.waited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_as_old_as_its_oldest_work_however_much_else_is_done() {
        for (samples, ticks) in [
            (&[(5, 5), (5, 5), (5, 5)][..], 0),
            (&[(0, 5), (5, 9), (9, 20)], 0),
            (&[(0, 5), (0, 5), (0, 5)], 2),
            (&[(0, 50), (10, 90), (20, 130), (30, 170)], 3),
            (&[(0, 5), (0, 5), (5, 5)], 0),
        ] {
            let mut backlog = Backlog::default();
            samples.iter().for_each(|&(done, wanted)| _ = backlog.tick(Work { done, wanted }));
            assert_eq!(backlog.waited, TICK * ticks, "{samples:?}");
        }
    }
}
