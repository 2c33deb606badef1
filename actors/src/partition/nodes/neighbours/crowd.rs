//! The rules between tasks, applied to the counters as they are or as a plan imagines them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::counter::{CounterId, Subject};
use super::kinds::{Check, Test};
use super::{Neighbours, Standing};
use crate::model::{NodeId, Shape};
use crate::partition::nodes::Domain;

/// For counters that are still empty, where a plan puts the first task. The rest must follow it.
pub(in crate::partition) type Pins = SmallVec<[(CounterId, Domain); 1]>;

/// How a plan's counts differ from the real ones.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Crowd {
    /// No real task counts.
    pub deserted: bool,
    /// Whatever a task must be near is taken to come.
    pub hopeful: bool,
    /// Other groups' tasks keep nobody away.
    tolerant: bool,
    pub pins: Pins,
    changes: FxHashMap<(CounterId, Option<Domain>), i32>,
}

/// The position of the rule that is broken, unless it is another task's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) struct Breach(pub Option<usize>);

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

impl Crowd {
    pub fn add(
        &mut self,
        neighbours: &Neighbours,
        (shape, node): (&Shape, NodeId),
        standing: Standing,
        change: i32,
    ) {
        // The tasks of a node that has left stopped counting then.
        let kind = neighbours.kind(shape).filter(|_| neighbours.atlas.has(node));
        for &counter in kind.into_iter().flat_map(|kind| kind.marks(standing)) {
            if let Some(domain) = neighbours.domain(counter, node) {
                *self.changes.entry((counter, Some(domain))).or_default() += change;
                *self.changes.entry((counter, None)).or_default() += change;
            }
        }
    }

    pub fn hoping(&self, hopeful: bool) -> Self {
        Self { hopeful: hopeful || self.hopeful, ..self.clone() }
    }

    pub fn without_obstacles(self) -> Self {
        Self { tolerant: true, ..self }
    }

    /// In one domain, or in all.
    fn count(&self, neighbours: &Neighbours, id: CounterId, domain: Option<Domain>) -> i64 {
        let counter = &neighbours.counters[id.0];
        let real = match domain {
            _ if self.deserted => 0,
            Some(domain) => counter.counts.get(&domain).copied().unwrap_or(0),
            None => counter.total,
        };
        i64::from(real) + i64::from(self.changes.get(&(id, domain)).copied().unwrap_or(0))
    }

    /// The one test of the rules: placing, planning and explaining all use it.
    #[inline]
    pub fn check(
        &self,
        neighbours: &Neighbours,
        shape: &Shape,
        node: NodeId,
    ) -> Result<(), Breach> {
        let is_broken = |check: &&Check| self.margin(neighbours, check, node).is_none_or(|m| m < 0);
        match neighbours.checks(shape).iter().find(is_broken) {
            Some(check) => Err(Breach(check.rule)),
            None if self.strays(neighbours, shape, node) => Err(Breach(None)),
            None => Ok(()),
        }
    }

    /// `None` if the node lacks the label.
    fn margin(&self, neighbours: &Neighbours, check: &Check, node: NodeId) -> Option<i64> {
        let subject = &neighbours.counters[check.counter.0].key.subject;
        let Some(domain) = neighbours.domain(check.counter, node) else {
            return matches!(subject, Subject::Repelled(_) | Subject::Repelling(_)).then_some(0);
        };
        let count = |domain| self.count(neighbours, check.counter, domain);
        Some(match check.test {
            Test::Below(_) if self.tolerant && !matches!(subject, Subject::Group(_)) => 0,
            Test::Below(limit) => i64::from(limit) - 1 - count(Some(domain)),
            Test::Beside { .. } if self.takes_on_trust(neighbours, check) => 0,
            Test::Beside { may_be_first: true } if count(None) == 0 => 0,
            // A group is in two places while its opportunistic tasks make way for a booked seat.
            Test::Beside { .. }
                if matches!(subject, Subject::Group(_)) && count(Some(domain)) < count(None) =>
            {
                -1
            }
            Test::Beside { .. } => count(Some(domain)) - 1,
            Test::Even { .. } if self.tolerant || self.deserted => 0,
            Test::Even { slack, min_domains } => {
                slack + self.lowest(neighbours, check.counter, min_domains) - count(Some(domain))
            }
        })
    }

    fn lowest(&self, neighbours: &Neighbours, id: CounterId, min_domains: u32) -> i64 {
        let terrain = neighbours.counters[id.0].terrain.as_ref().expect("a spread has a terrain");
        if terrain.domains().len() < min_domains as usize {
            0
        } else if self.changes.contains_key(&(id, None)) {
            terrain
                .domains()
                .map(|domain| self.count(neighbours, id, Some(domain)))
                .min()
                .unwrap_or(0)
        } else {
            terrain.lowest().into()
        }
    }

    fn takes_on_trust(&self, neighbours: &Neighbours, check: &Check) -> bool {
        self.hopeful && neighbours.counters[check.counter.0].key.subject.is_sought()
    }

    /// Whether it would be the first in a pinned counter, and not where the pin is.
    fn strays(&self, neighbours: &Neighbours, shape: &Shape, node: NodeId) -> bool {
        self.pins.iter().any(|&(counter, domain)| {
            neighbours.kind(shape).is_some_and(|kind| kind.marks.contains(&counter))
                && self.count(neighbours, counter, None) == 0
                && neighbours.domain(counter, node) != Some(domain)
        })
    }

    /// The domain that a pin keeps all tasks of the shape in.
    pub fn confinement(&self, neighbours: &Neighbours, shape: &Shape) -> Option<Domain> {
        let follows = |counter| {
            let test = Test::Beside { may_be_first: true };
            neighbours.checks(shape).iter().any(|own| (own.counter, own.test) == (counter, test))
        };
        self.pins.iter().find(|&&(counter, _)| follows(counter)).map(|&(_, domain)| domain)
    }

    /// The empty counters that the shape must be beside, and that one of `founders` counts in. Where
    /// the first of those goes decides where the shape may. The narrowest is first, since a choice of
    /// node also chooses its rack.
    pub fn ties<'a>(
        &self,
        neighbours: &Neighbours,
        shape: &Shape,
        founders: impl Iterator<Item = &'a Shape> + Clone,
    ) -> SmallVec<[CounterId; 2]> {
        let checks = neighbours.checks(shape).iter().filter(|check| {
            matches!(check.test, Test::Beside { .. }) && !self.takes_on_trust(neighbours, check)
        });
        let ties = checks.map(|check| check.counter).filter(move |counter| {
            self.count(neighbours, *counter, None) == 0
                && founders.clone().any(|shape| neighbours.marks(shape).contains(counter))
        });
        let mut ties: SmallVec<_> = ties.collect();
        ties.sort_by_key(|id: &CounterId| {
            Reverse(neighbours.atlas.domains_of(&neighbours.counters[id.0].key.per))
        });
        ties
    }

    /// The first of the shape's ties to its own like.
    pub fn unfounded(&self, neighbours: &Neighbours, shape: &Shape) -> Option<CounterId> {
        self.ties(neighbours, shape, [shape].into_iter()).first().copied()
    }

    /// `None` if no departure from the node could satisfy the rules.
    pub fn margins(&self, neighbours: &Neighbours, shape: &Shape, node: NodeId) -> Option<Margins> {
        let margin = |check: &Check| {
            let left = self.margin(neighbours, check, node)?;
            let gain = if matches!(check.test, Test::Beside { .. }) { -1 } else { 1 };
            (left >= 0 || gain > 0).then_some(Margin { counter: check.counter, left, gain })
        };
        let margins = neighbours.checks(shape).iter().map(margin).collect::<Option<_>>()?;
        (!self.strays(neighbours, shape, node)).then_some(Margins(margins))
    }
}

impl Margins {
    pub fn suffice(&self) -> bool {
        self.0.iter().all(|margin| margin.left >= 0)
    }

    /// One task of the shape leaves the node, or with -1 comes back.
    pub fn leave(&mut self, neighbours: &Neighbours, shape: &Shape, sign: i64) {
        for margin in &mut self.0 {
            if neighbours.kind(shape).is_some_and(|kind| kind.marks.contains(&margin.counter)) {
                margin.left += sign * margin.gain;
            }
        }
    }

    /// Whether a rule that was broken `before` is less so.
    pub fn improve_on(&self, before: &Self) -> bool {
        self.0.iter().zip(&before.0).any(|(now, then)| then.left < 0 && now.left > then.left)
    }

    /// Whether the task has lost something that it must be beside.
    pub fn are_spoilt(&self) -> bool {
        self.0.iter().any(|margin| margin.gain < 0 && margin.left < 0)
    }
}
