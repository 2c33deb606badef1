//! When a node is too busy for its opportunistic tasks, and which of them go.

use crate::model::{Overcommit, ResourceId, Usage};

/// They have the lowest CPU weight, so a busy CPU slows them first. It evicts after this many
/// samples in a row above the line.
const BUSY_SAMPLES: u32 = 5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    busy_samples: u32,
}

impl Pressure {
    /// How much must go for use to be back at `admit`, in each resource that calls for evictions.
    pub fn judge(&mut self, used: Usage, capacity: Usage, terms: &Overcommit) -> Usage {
        let over = used.minus(capacity.times(terms.evict));
        self.busy_samples = if over.cpu > 0 { self.busy_samples.saturating_add(1) } else { 0 };
        let excess = used.minus(capacity.times(terms.admit));
        Usage {
            cpu: if self.busy_samples >= BUSY_SAMPLES { excess.cpu } else { 0 },
            memory: if over.memory > 0 { excess.memory } else { 0 },
        }
    }
}

/// Takes the tasks, each with its measured use, in their order until the excess is gone. Each comes
/// back with the resource that it goes for. One that uses none of what is short stays.
pub fn victims<T>(
    mut excess: Usage,
    newest_first: impl Iterator<Item = (T, Usage)>,
) -> impl Iterator<Item = (T, ResourceId)> {
    newest_first.filter_map(move |(task, used)| {
        let helps = [
            (ResourceId::MEMORY, excess.memory.min(used.memory)),
            (ResourceId::CPU, excess.cpu.min(used.cpu)),
        ];
        let (resource, _) = helps.into_iter().find(|&(_, relief)| relief > 0)?;
        excess = excess.minus(used);
        Some((task, resource))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: Usage = Usage { cpu: 100, memory: 100 };

    #[test]
    fn memory_evicts_at_once_and_cpu_only_when_it_stays_busy() {
        let (mut pressure, terms) = (Pressure::default(), Overcommit::default());
        let mut judge = |cpu, memory| pressure.judge(Usage { cpu, memory }, CAPACITY, &terms);
        assert_eq!(judge(95, 90), Usage::default());
        assert_eq!(judge(90, 91), Usage { cpu: 0, memory: 16 });
        let busy: Vec<_> = (0..6).map(|_| judge(95, 0).cpu).collect();
        assert_eq!(busy, [0, 0, 0, 0, 20, 20]);
    }

    #[test]
    fn no_more_go_than_the_excess_calls_for() {
        let tasks = [0, 10, 10, 10].map(|memory| Usage { cpu: 5, memory });
        let chosen = victims(Usage { cpu: 0, memory: 16 }, tasks.into_iter().enumerate());
        assert_eq!(chosen.map(|(task, _)| task).collect::<Vec<_>>(), [1, 2]);
    }
}
