//! What running tasks have been measured to use, added up over time.

use std::time::Duration;

use allotter_actors::model::{Seq, Usage};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Samples that cover less than this say little of the rest of a run.
const TELLING_SECONDS: f64 = 10.0;

/// Millicore-seconds and byte-seconds, over this many seconds of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampled {
    pub(super) cpu: f64,
    pub(super) memory: f64,
    pub(super) seconds: f64,
}

/// A run's mean use, in millicores and bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mean {
    pub cpu: f64,
    pub memory: f64,
}

impl Sampled {
    /// One sample of a run that ran for `ran` since the last. Its cpu is a rate over `averaged`, which
    /// is longer if the run started in between.
    pub fn new(used: Usage, ran: Duration, averaged: Duration) -> Self {
        let seconds = ran.as_secs_f64();
        let cpu = used.cpu as f64 * averaged.as_secs_f64();
        Self { cpu, memory: used.memory as f64 * seconds, seconds }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.memory += other.memory;
        self.seconds += other.seconds;
    }

    pub(super) fn mean(self) -> Option<Mean> {
        let Self { cpu, memory, seconds } = self;
        (seconds > 0.0).then(|| Mean { cpu: cpu / seconds, memory: memory / seconds })
    }

    /// Where samples have missed a short run, what was measured at its end stands in for them.
    pub(super) fn mean_at_end(mut self, ran: Duration, peak: Option<Usage>) -> Option<Mean> {
        if let Some(peak) = peak.filter(|_| self.seconds < TELLING_SECONDS) {
            let missed = ran.saturating_sub(Duration::from_secs_f64(self.seconds));
            self.add(Self::new(peak, missed, missed));
        }
        self.mean()
    }
}

/// The sums that the history has yet to take, by placement.
#[derive(Debug, Default)]
pub struct Samples(Mutex<FxHashMap<Seq, Sampled>>);

impl Samples {
    pub fn add(&self, samples: impl IntoIterator<Item = (Seq, Sampled)>) {
        let mut sums = self.0.lock();
        for (placement, sample) in samples {
            sums.entry(placement).or_default().add(sample);
        }
    }

    pub(super) fn take(&self, placement: Seq) -> Option<Sampled> {
        self.0.lock().remove(&placement)
    }

    pub(super) fn take_all(&self) -> FxHashMap<Seq, Sampled> {
        std::mem::take(&mut self.0.lock())
    }
}
