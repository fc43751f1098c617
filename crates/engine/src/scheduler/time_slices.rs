//! Which model computes next. Those that have work get equal time.

use std::time::Duration;

/// The models that had work at the last time slice, each with the time that it has had beyond the one that had least.
pub(crate) struct TimeSlices<Id>(Vec<(Id, Duration)>);

impl<Id: Copy + PartialEq> TimeSlices<Id> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Chooses among the `ready` models. One that was idle goes first, so a keystroke waits for one time slice at most.
    pub fn next(&mut self, ready: &[Id]) -> Option<Id> {
        self.0.retain(|(id, _)| ready.contains(id));
        let least = self.0.iter().map(|&(_, time)| time).min().unwrap_or_default();
        self.0.iter_mut().for_each(|(_, time)| *time -= least);
        for &id in ready {
            if self.0.iter().all(|&(known, _)| known != id) {
                self.0.insert(0, (id, Duration::ZERO));
            }
        }
        self.0.iter().min_by_key(|(_, time)| time).map(|&(id, _)| id)
    }

    pub fn charge(&mut self, model: Id, time: Duration) {
        self.0.iter_mut().filter(|(id, _)| *id == model).for_each(|(_, used)| *used += time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_goes_first_and_then_both_get_equal_time() {
        let mut slices = TimeSlices::new();
        let mut take = |ready: &[char]| {
            let model = slices.next(ready).unwrap();
            slices.charge(model, Duration::from_millis(if model == 'L' { 30 } else { 10 }));
            model
        };
        assert_eq!(String::from_iter((0..3).map(|_| take(&['L']))), "LLL");
        assert_eq!(String::from_iter((0..9).map(|_| take(&['L', 's']))), "sLsssLsss");
        assert_eq!(slices.next(&[]), None);
    }
}
