//! Chooses among sibling domains exactly. The largest blocks are always the fewest, but smaller ones may
//! have larger racks.

use std::cmp::Reverse;

use super::Topology;

/// Levels whose domains are counted, from the one that is being chosen down.
const LEVELS_COUNTED_MAX: usize = 4;

/// Combinations weighed for one choice, past which the largest domains are taken.
const COMBINATIONS_MAX: usize = 1 << 18;

/// How many domains a choice adds to the gang's at each level, from the widest. The lowest is best.
type Span = [u32; LEVELS_COUNTED_MAX];

/// One way to use some domains.
#[derive(Clone, Copy, Default)]
struct Choice {
    span: Span,
    capacity: u64,
    /// Its position among the choices without the last domain.
    previous: usize,
    uses_last: bool,
}

pub(super) struct Knapsack<'a> {
    topology: &'a Topology,
    /// The layer of the domains to choose from.
    layer: usize,
    tasks: u64,
    combinations: usize,
}

impl<'a> Knapsack<'a> {
    pub fn new(topology: &'a Topology, layer: usize, tasks: u64) -> Self {
        Self { topology, layer, tasks, combinations: 0 }
    }

    /// The least span with which these domains take the tasks, and the domains that it uses. `None` if they do
    /// not take them, or if there is too much to weigh.
    pub fn solve(mut self, domains: &[usize]) -> Option<(Span, Vec<usize>)> {
        let steps = self.combine(self.layer, domains)?;
        let all = steps.last()?;
        let mut position = all.iter().position(|choice| choice.capacity >= self.tasks)?;
        let (span, mut used) = (all[position].span, Vec::new());
        for (choices, &domain) in steps[1..].iter().zip(domains).rev() {
            used.extend(choices[position].uses_last.then_some(domain));
            position = choices[position].previous;
        }
        Some((span, used))
    }

    /// The choices among none of the domains, then the first, the first two, and so on. Each list has only those
    /// that take more than every choice of a lower span.
    fn combine(&mut self, layer: usize, domains: &[usize]) -> Option<Vec<Vec<Choice>>> {
        let mut steps = vec![vec![Choice::default()]];
        for &domain in domains {
            let (own, before) = (self.choices_in(layer, domain)?, steps.last()?);
            self.combinations += before.len() * (own.len() + 1);
            (self.combinations <= COMBINATIONS_MAX).then_some(())?;
            let mut choices = Vec::new();
            for (previous, one) in before.iter().enumerate() {
                choices.push(Choice { previous, uses_last: false, ..*one });
                choices.extend(own.iter().map(|other| Choice {
                    span: std::array::from_fn(|level| one.span[level] + other.span[level]),
                    capacity: self.tasks.min(one.capacity + other.capacity),
                    previous,
                    uses_last: true,
                }));
            }
            choices.sort_by_key(|one| (one.span, Reverse(one.capacity), one.uses_last));
            choices.dedup_by(|later, kept| later.capacity <= kept.capacity);
            steps.push(choices);
        }
        Some(steps)
    }

    /// The ways to use one domain.
    fn choices_in(&mut self, layer: usize, position: usize) -> Option<Vec<Choice>> {
        let (domain, depth) = (&self.topology.layers[layer][position], self.layer - layer);
        let mut choices = if layer == 1 || depth + 1 == LEVELS_COUNTED_MAX {
            vec![Choice { capacity: domain.capacity, ..Choice::default() }]
        } else {
            self.combine(layer - 1, &domain.children)?.pop()?
        };
        for choice in &mut choices {
            choice.span[depth] = u32::from(!domain.is_used);
            choice.capacity = choice.capacity.min(domain.capacity);
        }
        Some(choices)
    }
}
