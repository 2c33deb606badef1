//! Predicts the peak use of a node: each task at its own recent peak, and the rest of the machine
//! at its own. A task that has left therefore stops counting at once.

use std::time::Duration;

use crate::model::{Overcommit, Time, Usage};

/// A window is kept as the peaks of this many slices, and of the one that is under way.
const SLICES: usize = 4;

/// The peak of at least the last `window`, and of at most a quarter more.
#[derive(Clone, Debug, Default)]
pub struct Window {
    peaks: [Usage; SLICES + 1],
    /// The number of the slice under way, counted from the start of time.
    slice: u64,
}

impl Window {
    pub fn record(&mut self, sample: Usage, now: Time, window: Duration) {
        let length = window.as_secs_f64() / SLICES as f64;
        let slice = (now.as_secs_f64() / length) as u64;
        // A reload may have changed the length, and so the numbering.
        let passed =
            if window.is_zero() { u64::MAX } else { slice.checked_sub(self.slice).unwrap_or(1) };
        for _ in 0..passed.min(SLICES as u64 + 1) {
            self.peaks.rotate_right(1);
            self.peaks[0] = Usage::default();
        }
        (self.slice, self.peaks[0]) = (slice, self.peaks[0].max_each(sample));
    }

    pub fn peak(&self) -> Usage {
        self.peaks.into_iter().fold(Usage::default(), Usage::max_each)
    }
}

/// One task, as a prediction sees it.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    /// Its request, or more if it was admitted at more.
    pub asked: Usage,
    pub started: Time,
    /// Nothing if it is measured only as a part of the machine.
    pub recent_peak: Usage,
}

/// What may still be lent of `capacity`. `rest` is the recent peak of all that is in no task's samples.
pub fn idle_resources(
    capacity: Usage,
    (rest, tasks): (Usage, impl Iterator<Item = Subject>),
    measured_at: Time,
    terms: &Overcommit,
) -> Usage {
    let expected = |Subject { asked, started, recent_peak }| {
        let is_young = measured_at <= started || measured_at < started + terms.warm_up;
        if is_young { asked.max_each(recent_peak) } else { recent_peak }
    };
    capacity.times(terms.admit).minus(tasks.map(expected).fold(rest, Usage::plus))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time::ZERO + Duration::from_secs(seconds)
    }

    fn cpu(cpu: i64) -> Usage {
        Usage { cpu, memory: 0 }
    }

    #[test]
    fn a_peak_counts_for_the_whole_window_and_little_longer() {
        for spike in [0, 70, 149] {
            let (mut window, span) = (Window::default(), Duration::from_secs(600));
            window.record(cpu(9), at(spike), span);
            window.record(cpu(1), at(spike + 600), span);
            assert_eq!(window.peak(), cpu(9));
            window.record(cpu(2), at(spike + 750), span);
            assert_eq!(window.peak(), cpu(2));
        }
    }

    #[test]
    fn with_no_window_only_the_last_sample_counts() {
        let mut window = Window::default();
        [(9, 0), (1, 0), (2, 5)].into_iter().for_each(|(sample, time)| {
            window.record(cpu(sample), at(time), Duration::ZERO);
            assert_eq!(window.peak(), cpu(sample));
        });
    }

    #[test]
    fn a_task_counts_at_its_request_until_it_has_been_measured_warm() {
        let resources = |measured_at, warm_up| {
            let task = Subject { asked: cpu(50), started: at(10), recent_peak: cpu(5) };
            let terms = Overcommit { warm_up: Duration::from_secs(warm_up), ..Default::default() };
            idle_resources(cpu(100), (cpu(10), [task].into_iter()), at(measured_at), &terms).cpu
        };
        assert_eq!(
            [resources(69, 60), resources(70, 60), resources(10, 0), resources(11, 0)],
            [15, 60, 15, 60]
        );
    }
}
