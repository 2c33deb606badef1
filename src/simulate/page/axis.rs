//! Scales, with ticks at round values.

use crate::spec::wording::span;

const DAY: f64 = 86_400.0;
/// More labels would collide on a narrow screen.
const TIME_STEPS_MAX: f64 = 6.0;
const AMOUNT_STEPS_MAX: f64 = 5.0;
/// Round spans between a second and a day, in seconds.
const CLOCK_STEPS: [u32; 15] =
    [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];
/// The ticks of an axis of waits, in seconds. The last is longer than any run.
const WAIT_TICKS: [f64; 16] = [
    0.001,
    0.01,
    0.1,
    1.0,
    10.0,
    60.0,
    600.0,
    3600.0,
    DAY / 4.0,
    DAY,
    1e1 * DAY,
    1e2 * DAY,
    1e3 * DAY,
    1e4 * DAY,
    1e5 * DAY,
    1e6 * DAY,
];

pub struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    pub fn time(seconds: f64) -> Self {
        let least = (seconds / TIME_STEPS_MAX).max(0.001);
        let on_clock = CLOCK_STEPS.into_iter().map(f64::from).find(|&step| step >= least);
        let step = match on_clock {
            _ if least <= 1.0 => round_up(least),
            Some(step) => step,
            None => round_up((least / DAY).max(1.0)) * DAY,
        };
        Self::linear(seconds, step, span)
    }

    /// An axis of shares. It passes 100% only if a node shrank under its tasks.
    pub fn share(most: f64) -> Self {
        let show = |share: f64| format!("{:.0}%", share * 100.0);
        if most < 1.001 { Self::linear(1.0, 0.25, show) } else { Self::reaching(most, 0.0, show) }
    }

    pub fn count(most: f64) -> Self {
        Self::reaching(most.max(1.0), 1.0, |count| match count {
            1e6.. => format!("{}M", count / 1e6),
            1e3.. => format!("{}k", count / 1e3),
            _ => count.to_string(),
        })
    }

    /// Logarithmic, from below the shortest wait that is not 0 to above the longest.
    pub fn waits(waits: impl Iterator<Item = f64>) -> Self {
        let range = waits.filter(|&wait| wait > 0.0).map(|wait| (wait, wait));
        let (least, most) =
            range.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((10.0, 10.0));
        let first = WAIT_TICKS.partition_point(|&tick| tick < least).saturating_sub(1);
        let last = WAIT_TICKS.partition_point(|&tick| tick <= most).max(first + 1);
        let ticks = WAIT_TICKS[first..=last].iter().map(|&tick| (tick, span(tick))).collect();
        Self { low: WAIT_TICKS[first], high: WAIT_TICKS[last], logarithmic: true, ticks }
    }

    /// Where a value lies on the axis, from 0 at its low end to 1 at its high end.
    pub fn place(&self, value: f64) -> f64 {
        if self.logarithmic {
            (value / self.low).log(self.high / self.low)
        } else {
            value / self.high
        }
    }

    /// Values that are evenly spaced on a logarithmic axis, up to its high end.
    pub fn log_spaced(&self, count: u32) -> Vec<f64> {
        let value = |n| self.low * (self.high / self.low).powf(f64::from(n) / f64::from(count));
        (1..=count).map(value).collect()
    }

    fn reaching(most: f64, step_min: f64, show: fn(f64) -> String) -> Self {
        let step = round_up(most / AMOUNT_STEPS_MAX).max(step_min);
        // A mean may exceed a round level by a rounding error.
        Self::linear((most / step - 1e-6).ceil() * step, step, show)
    }

    fn linear(high: f64, step: f64, show: fn(f64) -> String) -> Self {
        let values = (0..=(high / step + 1e-6) as u32).map(|n| f64::from(n) * step);
        Self {
            low: 0.0,
            high,
            logarithmic: false,
            ticks: values.map(|at| (at, show(at))).collect(),
        }
    }
}

/// Rounds up to 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|digit| digit * power >= value).unwrap_or(10.0) * power
}
