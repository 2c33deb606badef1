//! What the kernel has counted of a run by its end. Samples miss a short task, and a short spike.

use std::time::Duration;

use allotter_actors::model::Usage;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::cgroup::Cgroup;

/// The shortest span over which CPU use is averaged. Over less, any process seems to need a whole
/// CPU.
pub(super) const CPU_SPAN_MIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FinalUsage {
    pub cpu_time: Duration,
    /// The peak of memory, and the mean of CPU.
    pub peak: Usage,
    /// The signal that killed the main process, which an exit code cannot tell from an `exit`.
    pub signal: Option<u8>,
}

/// What the kernel has counted of all the processes that a supervisor has reaped, over all its runs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reaped {
    pub cpu_time: Duration,
    /// In bytes.
    pub largest_process: i64,
}

impl Reaped {
    pub fn so_far() -> Self {
        let children = getrusage(UsageWho::RUSAGE_CHILDREN).expect("the argument is valid");
        let micros = (children.user_time() + children.system_time()).num_microseconds();
        Self {
            cpu_time: Duration::from_micros(micros.unsigned_abs()),
            largest_process: i64::try_from(i128::from(children.max_rss()) << 10)
                .unwrap_or(i64::MAX),
        }
    }
}

impl FinalUsage {
    /// Measures the supervisor's children, which must all have been reaped. `cpu_before` is that
    /// of its earlier runs.
    pub fn measure(lifetime: Duration, cpu_before: Duration, cgroup: Option<&Cgroup>) -> Self {
        let Reaped { cpu_time, largest_process } = Reaped::so_far();
        let cpu_time = cpu_time.saturating_sub(cpu_before);
        // What the group still has is page cache, some of which may have come after the peak.
        let memory = match cgroup.and_then(|one| one.memory_peak().zip(one.memory_charged())) {
            Some((peak, left)) => (peak - left).max(largest_process.min(peak)),
            None => largest_process,
        };
        let cpu = millicores(cpu_time, lifetime.max(CPU_SPAN_MIN));
        Self { cpu_time, peak: Usage { cpu, memory }, signal: None }
    }
}

pub(super) fn millicores(cpu_time: Duration, span: Duration) -> i64 {
    (cpu_time.div_duration_f64(span) * 1000.0).round() as i64
}
