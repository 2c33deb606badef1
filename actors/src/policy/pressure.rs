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

#[derive(Clone, Copy, Debug)]
pub struct Victim {
    pub position: usize,
    /// The resource that it goes for.
    pub resource: ResourceId,
}

/// As [`victims`], but a task stays if `may_go`, given the victims so far, says no. Older tasks go in its
/// place only as far as it takes to get down to `evict`, which is `margin` above `admit`, and only if they get there.
pub fn unprotected_victims(
    excess: Usage,
    margin: Usage,
    newest_first: &[Usage],
    may_go: impl Fn(usize, &[Victim]) -> bool,
) -> Vec<Victim> {
    let newest = victims(excess, newest_first.iter().copied().enumerate());
    let mut victims = Vec::new();
    for (position, resource) in newest {
        if may_go(position, &victims) {
            victims.push(Victim { position, resource });
        }
    }
    for resource in [ResourceId::MEMORY, ResourceId::CPU] {
        let used = |victim: &Victim| newest_first[victim.position].resources()[resource];
        let relief = victims.iter().map(used).fold(0, i64::saturating_add);
        let mut over = excess.minus(margin).resources()[resource] - relief;
        let certain = victims.len();
        for position in 0..newest_first.len() {
            let substitute = Victim { position, resource };
            if over > 0
                && used(&substitute) > 0
                && victims.iter().all(|victim| victim.position != position)
                && may_go(position, &victims)
            {
                over -= used(&substitute);
                victims.push(substitute);
            }
        }
        let substitutes = victims.split_off(certain);
        if over > 0 {
            continue;
        }
        // A large one that came last may have made newer ones needless.
        for substitute in substitutes {
            if over + used(&substitute) > 0 {
                victims.push(substitute);
            } else {
                over += used(&substitute);
            }
        }
    }
    victims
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

    /// The victims on a node that is 20 above `admit`, and so 5 above `evict`.
    fn chosen(memory: &[i64], protected: &[usize]) -> Vec<usize> {
        let uses: Vec<_> = memory.iter().map(|&memory| Usage { cpu: 5, memory }).collect();
        let (excess, margin) = (Usage { cpu: 0, memory: 20 }, Usage { cpu: 15, memory: 15 });
        let victims =
            unprotected_victims(excess, margin, &uses, |task, _| !protected.contains(&task));
        victims.iter().map(|victim| victim.position).collect()
    }

    #[test]
    fn no_more_go_than_the_excess_calls_for() {
        assert_eq!(chosen(&[0, 12, 12, 12], &[]), [1, 2]);
    }

    #[test]
    fn others_go_for_a_protected_task_only_as_far_as_ends_the_pressure() {
        assert_eq!(chosen(&[30, 3, 3, 3, 3], &[0]), [1, 2]);
        assert_eq!(chosen(&[30, 1, 1, 9], &[0]), [3]);
        assert_eq!(chosen(&[6, 30, 9], &[1]), [0]);
    }

    #[test]
    fn none_goes_for_a_protected_task_in_vain() {
        assert_eq!(chosen(&[1, 30, 1, 2], &[1]), [0]);
    }
}
