//! The rules between tasks, applied to the counters as they are or as a plan imagines them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::counter::{CounterId, Subject};
use super::kinds::{Check, Test};
use super::{AffinityIndex, Occupancy};
use crate::model::{NodeId, Shape};
use crate::partition::state::nodes::label_index::Domain;

/// For counters that are still empty, where a plan puts the first task. The rest must follow it.
pub(in crate::partition) type Pins = SmallVec<[(CounterId, Domain); 1]>;

/// How a plan's counts differ from the real ones.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct AffinityOverlay {
    /// No real task counts.
    pub is_empty_cluster: bool,
    /// Whatever a task must be near is taken to come.
    pub assumes_partners: bool,
    /// Other groups' tasks keep nobody away.
    ignores_anti_affinity: bool,
    pub pins: Pins,
    changes: FxHashMap<(CounterId, Option<Domain>), i32>,
}

/// The position of the rule that is broken, unless it is another task's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) struct Violation(pub Option<usize>);

/// How far one node is inside each of a task's rules, as tasks leave it.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Margins(SmallVec<[Margin; 2]>);

#[derive(Clone, Copy, Debug)]
struct Margin {
    counter: CounterId,
    /// Below zero, the rule is broken.
    left: i64,
    /// What a task that leaves adds to `left`.
    gain: i64,
}

impl AffinityOverlay {
    pub fn add(
        &mut self,
        affinity_index: &AffinityIndex,
        shape: &Shape,
        node: NodeId,
        occupancy: Occupancy,
        change: i32,
    ) {
        // The tasks of a node that has left stopped counting then.
        let kind = affinity_index.kind(shape).filter(|_| affinity_index.label_index.has(node));
        for &counter in kind.into_iter().flat_map(|kind| kind.counts_in(occupancy)) {
            if let Some(domain) = affinity_index.domain(counter, node) {
                *self.changes.entry((counter, Some(domain))).or_default() += change;
                *self.changes.entry((counter, None)).or_default() += change;
            }
        }
    }

    pub fn assuming_partners(&self, assumes_partners: bool) -> Self {
        Self { assumes_partners: assumes_partners || self.assumes_partners, ..self.clone() }
    }

    pub fn without_obstacles(self) -> Self {
        Self { ignores_anti_affinity: true, ..self }
    }

    /// In one domain, or in all.
    fn count(&self, affinity_index: &AffinityIndex, id: CounterId, domain: Option<Domain>) -> i64 {
        let counter = &affinity_index.counters[id.0];
        let real = match domain {
            _ if self.is_empty_cluster => 0,
            Some(domain) => counter.counts.get(&domain).copied().unwrap_or(0),
            None => counter.total,
        };
        i64::from(real) + i64::from(self.changes.get(&(id, domain)).copied().unwrap_or(0))
    }

    /// The affinity part of the node filter, which is its only caller.
    #[inline]
    pub fn check(
        &self,
        affinity_index: &AffinityIndex,
        shape: &Shape,
        node: NodeId,
    ) -> Result<(), Violation> {
        let is_broken =
            |check: &&Check| self.margin(affinity_index, check, node).is_none_or(|m| m < 0);
        match affinity_index.checks(shape).iter().find(is_broken) {
            Some(check) => Err(Violation(check.rule)),
            None if self.breaks_pin(affinity_index, shape, node) => Err(Violation(None)),
            None => Ok(()),
        }
    }

    /// The one test that an opportunistic task's promotion can fail, since others may then be near it.
    pub fn allows_promotion(
        &self,
        affinity_index: &AffinityIndex,
        shape: &Shape,
        node: NodeId,
    ) -> bool {
        let mut checks =
            affinity_index.checks(shape).iter().filter(|check| check.test == Test::WithNominated);
        checks.all(|check| self.margin(affinity_index, check, node) >= Some(0))
    }

    /// `None` if the node lacks the label.
    fn margin(&self, affinity_index: &AffinityIndex, check: &Check, node: NodeId) -> Option<i64> {
        let subject = &affinity_index.counters[check.counter.0].key.subject;
        let Some(domain) = affinity_index.domain(check.counter, node) else {
            let needs_no_label = matches!(
                subject,
                Subject::Repelled(_) | Subject::Repelling(_) | Subject::NominatedFirst(_)
            );
            return needs_no_label.then_some(0);
        };
        let count = |domain| self.count(affinity_index, check.counter, domain);
        Some(match check.test {
            Test::Below(_)
                if self.ignores_anti_affinity && !matches!(subject, Subject::Group(_)) =>
            {
                0
            }
            Test::Below(limit) => i64::from(limit) - 1 - count(Some(domain)),
            Test::Beside { .. } if self.assumes_partner(affinity_index, check) => 0,
            Test::Beside { may_be_first: true } if count(None) == 0 => 0,
            // A group is in two places while its opportunistic tasks make way for a booked assignment.
            Test::Beside { .. }
                if matches!(subject, Subject::Group(_)) && count(Some(domain)) < count(None) =>
            {
                -1
            }
            // Whichever of the nominated tasks starts first must be one that it is near.
            Test::Beside { .. }
                if matches!(subject, Subject::SoughtOrNominated(_, sought) if self.count(affinity_index, *sought, None) == 0)
                    && count(Some(domain)) < count(None) =>
            {
                -1
            }
            Test::WithNominated if count(None) == 0 => 0,
            Test::Beside { .. } | Test::WithNominated => count(Some(domain)) - 1,
            Test::Even { .. } if self.ignores_anti_affinity || self.is_empty_cluster => 0,
            Test::Even { slack, min_domains } => {
                slack + self.lowest(affinity_index, check.counter, min_domains)
                    - count(Some(domain))
            }
        })
    }

    fn lowest(&self, affinity_index: &AffinityIndex, id: CounterId, min_domains: u32) -> i64 {
        let spread_domains = affinity_index.counters[id.0]
            .spread_domains
            .as_ref()
            .expect("a spread's counter has its domains");
        if spread_domains.domains().len() < min_domains as usize {
            0
        } else if self.changes.contains_key(&(id, None)) {
            spread_domains
                .domains()
                .map(|domain| self.count(affinity_index, id, Some(domain)))
                .min()
                .unwrap_or(0)
        } else {
            spread_domains.lowest().into()
        }
    }

    fn assumes_partner(&self, affinity_index: &AffinityIndex, check: &Check) -> bool {
        self.assumes_partners && affinity_index.counters[check.counter.0].key.subject.is_sought()
    }

    /// Whether it would be the first in a pinned counter, and not where the pin is.
    fn breaks_pin(&self, affinity_index: &AffinityIndex, shape: &Shape, node: NodeId) -> bool {
        self.pins.iter().any(|&(counter, domain)| {
            affinity_index.kind(shape).is_some_and(|kind| kind.counts_in.contains(&counter))
                && self.count(affinity_index, counter, None) == 0
                && affinity_index.domain(counter, node) != Some(domain)
        })
    }

    /// The domain that a pin keeps all tasks of the shape in.
    pub fn confinement(&self, affinity_index: &AffinityIndex, shape: &Shape) -> Option<Domain> {
        let follows = |counter| {
            let test = Test::Beside { may_be_first: true };
            affinity_index
                .checks(shape)
                .iter()
                .any(|own| (own.counter, own.test) == (counter, test))
        };
        self.pins.iter().find(|&&(counter, _)| follows(counter)).map(|&(_, domain)| domain)
    }

    /// The empty counters that the shape must be beside, and that one of `first_tasks` counts in. Where
    /// the first of those goes decides where the shape may. The narrowest is first, since a choice of
    /// node also chooses its rack.
    pub fn ties<'a>(
        &self,
        affinity_index: &AffinityIndex,
        shape: &Shape,
        first_tasks: impl Iterator<Item = &'a Shape> + Clone,
    ) -> SmallVec<[CounterId; 2]> {
        let checks = affinity_index.checks(shape).iter().filter(|check| {
            matches!(check.test, Test::Beside { .. })
                && !self.assumes_partner(affinity_index, check)
        });
        let ties = checks.map(|check| check.counter).filter(move |counter| {
            self.count(affinity_index, *counter, None) == 0
                && first_tasks
                    .clone()
                    .any(|shape| affinity_index.counts_in(shape).contains(counter))
        });
        let mut ties: SmallVec<_> = ties.collect();
        ties.sort_by_key(|id: &CounterId| {
            Reverse(affinity_index.label_index.domains_of(&affinity_index.counters[id.0].key.per))
        });
        ties
    }

    /// The first of the shape's ties to tasks of its own shape.
    pub fn unchosen_domain(
        &self,
        affinity_index: &AffinityIndex,
        shape: &Shape,
    ) -> Option<CounterId> {
        self.ties(affinity_index, shape, [shape].into_iter()).first().copied()
    }

    /// `None` if no departure from the node could satisfy the rules.
    pub fn margins(
        &self,
        affinity_index: &AffinityIndex,
        shape: &Shape,
        node: NodeId,
    ) -> Option<Margins> {
        let margin = |check: &Check| {
            let left = self.margin(affinity_index, check, node)?;
            let gain = if matches!(check.test, Test::Beside { .. } | Test::WithNominated) {
                -1
            } else {
                1
            };
            (left >= 0 || gain > 0).then_some(Margin { counter: check.counter, left, gain })
        };
        let margins = affinity_index.checks(shape).iter().map(margin).collect::<Option<_>>()?;
        (!self.breaks_pin(affinity_index, shape, node)).then_some(Margins(margins))
    }
}

impl Margins {
    pub fn suffice(&self) -> bool {
        self.0.iter().all(|margin| margin.left >= 0)
    }

    /// One task of the shape leaves the node, or with -1 comes back.
    pub fn leave(&mut self, affinity_index: &AffinityIndex, shape: &Shape, sign: i64) {
        for margin in &mut self.0 {
            if affinity_index
                .kind(shape)
                .is_some_and(|kind| kind.counts_in.contains(&margin.counter))
            {
                margin.left += sign * margin.gain;
            }
        }
    }

    /// Whether a rule that was broken `before` is less so.
    pub fn improve_on(&self, before: &Self) -> bool {
        self.0.iter().zip(&before.0).any(|(now, then)| then.left < 0 && now.left > then.left)
    }

    /// Whether the task has lost something that it must be beside.
    pub fn have_lost_partner(&self) -> bool {
        self.0.iter().any(|margin| margin.gain < 0 && margin.left < 0)
    }
}
