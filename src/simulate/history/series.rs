//! An amount that changes over time, kept in bounded memory so that its mean in each bin is exact.

use std::time::Duration;

use allotter_actors::model::Time;

/// A longer run gets wider bins.
const BINS_MAX: u32 = 160;
/// The narrowest bin. Its width doubles to exactly a second.
const WIDTH_MIN: Duration = Duration::from_nanos(1_000_000_000 / 512);

/// Equal spans of time from the start. The last may be cut short by the end of the run.
#[derive(Clone, Copy, Debug)]
pub struct Bins {
    pub width: Duration,
    end: Time,
}

impl Bins {
    /// Widths only double, so the edges of a longer run are among those of a shorter one.
    pub fn covering(end: Time) -> Self {
        let mut width = WIDTH_MIN;
        while Time::ZERO + width * BINS_MAX < end {
            width *= 2;
        }
        Self { width, end }
    }

    /// The same bins, for a run that ended sooner.
    pub fn until(self, end: Time) -> Self {
        Self { end, ..self }
    }

    /// Where each bin starts and ends.
    pub fn spans(self) -> impl Iterator<Item = (Time, Time)> {
        let edge = move |count: u32| self.end.min(Time::ZERO + self.width * count);
        (0..BINS_MAX).map(move |bin| (edge(bin), edge(bin + 1))).filter(|(from, to)| from < to)
    }

    fn of(self, at: Time) -> u128 {
        at.since(Time::ZERO).as_nanos() / self.width.as_nanos()
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Change {
    at: Time,
    level: i128,
    /// The level times seconds, summed from the start until `at`.
    area: f64,
}

impl Change {
    fn area_until(&self, time: Time) -> f64 {
        self.area + self.level as f64 * time.since(self.at).as_secs_f64()
    }
}

/// An amount over time, which starts at 0. The area up to an edge follows from the last change
/// before it, so only each bin's last change is needed.
#[derive(Debug, Default)]
pub struct Series(Vec<Change>);

impl Series {
    pub fn add(&mut self, at: Time, amount: i128) {
        self.set(at, self.last().level + amount);
    }

    /// `at` never goes back.
    pub fn set(&mut self, at: Time, level: i128) {
        let last = self.last();
        if level == last.level {
            return;
        }
        self.0.pop_if(|last| last.at == at);
        self.0.push(Change { at, level, area: last.area_until(at) });
        if self.0.len() > 2 * BINS_MAX as usize {
            let bins = Bins::covering(at);
            self.0.reverse();
            self.0.dedup_by_key(|change| bins.of(change.at));
            self.0.reverse();
        }
    }

    /// The level times seconds, summed from the start until an edge or the end of the run.
    pub fn area_until(&self, edge: Time) -> f64 {
        let before = &self.0[..self.0.partition_point(|change| change.at <= edge)];
        before.last().map_or(0.0, |change| change.area_until(edge))
    }

    fn last(&self) -> Change {
        self.0.last().copied().unwrap_or_default()
    }
}

/// The mean of the sum of these series in each bin, weighted by time.
pub fn means<'a>(all: impl IntoIterator<Item = &'a Series>, bins: Bins) -> Vec<f64> {
    let mut means = vec![0.0; bins.spans().count()];
    for series in all {
        for (mean, (from, to)) in means.iter_mut().zip(bins.spans()) {
            let area = series.area_until(to) - series.area_until(from);
            *mean += area / to.since(from).as_secs_f64();
        }
    }
    means
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn second(count: usize) -> Time {
        Time::ZERO + Duration::from_secs(count as u64)
    }

    #[test]
    fn means_are_exact_and_memory_is_bounded_however_often_the_level_changes() {
        for seed in 0..20 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let (mut series, mut each_second) = (Series::default(), Vec::<u32>::new());
            for _ in 0..random.random_range(500..3000) {
                let level = random.random_range(0..50);
                series.set(second(each_second.len()), level.into());
                let lasts = if random.random_bool(0.01) { 900 } else { random.random_range(0..4) };
                each_second.extend(std::iter::repeat_n(level, lasts));
                assert!(series.0.len() <= 2 * BINS_MAX as usize);
            }
            // A change at the very end has lasted no time.
            let end = second(each_second.len());
            series.set(end, 1000);
            for longest in [end, second(each_second.len() * 5)] {
                let bins = Bins::covering(longest).until(end);
                let mean = |bin: &[u32]| f64::from(bin.iter().sum::<u32>()) / bin.len() as f64;
                let wanted = each_second.chunks(bins.width.as_secs() as usize).map(mean);
                assert_eq!(means([&series], bins), wanted.collect::<Vec<_>>(), "seed {seed}");
            }
        }
    }
}
