//! How a figure is spread over many tasks or apps.

use serde::Serialize;

/// Each value with how often it came in a row, so that a gang's tasks take one entry.
#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<(f64, u64)>);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub mean: f64,
    pub median: f64,
    pub p95: f64,
    pub max: f64,
}

impl Spread {
    /// The mean, the median, the 95th percentile and the most, or empty cells for no samples.
    pub fn cells(spread: Option<Self>, show: fn(f64) -> String) -> [String; 4] {
        spread
            .map(|Self { mean, median, p95, max }| [mean, median, p95, max].map(show))
            .unwrap_or_default()
    }
}

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.push_times(value, 1);
    }

    pub fn push_times(&mut self, value: f64, times: u64) {
        match self.0.last_mut() {
            Some((last, count)) if *last == value => *count += times,
            _ => self.0.push((value, times)),
        }
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, &(value, count)| sum + value * count as f64)
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.sum() / self.count() as f64)
    }

    pub fn spread(mut self) -> Option<Spread> {
        self.0.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let [median, p95, max] = [50, 95, 100].map(|percent| self.percentile(percent));
        Some(Spread { mean: self.mean()?, median: median?, p95: p95?, max: max? })
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|&(value, _)| value)
    }

    pub fn last(&self) -> Option<f64> {
        self.0.last().map(|&(value, _)| value)
    }

    /// For each of the rising `bounds`, the share of the samples that do not exceed it.
    pub fn shares_within(&self, bounds: &[f64]) -> Vec<f64> {
        let mut counts = vec![0; bounds.len() + 1];
        for &(value, count) in &self.0 {
            counts[bounds.partition_point(|&bound| bound < value)] += count;
        }
        let all = self.count().max(1) as f64;
        let share = |seen: &mut u64, count: &u64| {
            *seen += count;
            Some(*seen as f64 / all)
        };
        counts[..bounds.len()].iter().scan(0, share).collect()
    }

    /// A percentile by nearest rank. The samples must be sorted.
    fn percentile(&self, percent: u64) -> Option<f64> {
        let (rank, mut seen) = ((self.count() * percent).div_ceil(100), 0);
        self.0.iter().find_map(|&(value, count)| {
            seen += count;
            (seen >= rank).then_some(value)
        })
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|&(_, count)| count).sum()
    }
}

impl<'a> FromIterator<&'a Samples> for Samples {
    fn from_iter<I: IntoIterator<Item = &'a Samples>>(parts: I) -> Self {
        Self(parts.into_iter().flat_map(|part| &part.0).copied().collect())
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut samples = Self::default();
        values.into_iter().for_each(|value| samples.push(value));
        samples
    }
}
