//! Turns each distinct [`Affinity`] into the counters that its tasks count in and are checked against.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::counter::{Counter, CounterId, Key, Subject};
use super::postings::{features_of, required_features};
use super::{AffinityIndex, Occupancy};
use crate::model::{Affinity, AppId, NodeId, Numbered, Per, Rule, Spread};

/// Kinds kept beyond twice those in use, since the same ones tend to come again.
const IDLE_KINDS_KEPT: usize = 256;

#[derive(Clone, Debug)]
pub(super) struct Kind {
    pub affinity_terms: Arc<Numbered<Affinity>>,
    /// The counters that its tasks count in.
    pub counts_in: SmallVec<[CounterId; 2]>,
    /// Those that an assignment counts in while it is booked ahead of an eviction. It keeps away all that
    /// it avoids, or its start would not be certain, and others cannot be near it yet.
    pub nominated_counts_in: SmallVec<[CounterId; 2]>,
    /// Those that an opportunistic task counts in. Nothing may depend on being near it.
    pub lent_counts_in: SmallVec<[CounterId; 2]>,
    pub checks: SmallVec<[Check; 1]>,
    owns: SmallVec<[CounterId; 2]>,
    /// Where its tasks are, if it has labels that a later rule may count.
    pub nodes: FxHashSet<NodeId>,
    pub tasks: u32,
    /// Where the last task to end ran, and whose it was.
    pub home: Option<(AppId, NodeId)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Check {
    pub counter: CounterId,
    pub test: Test,
    /// Its position among the task's own rules, unless it comes from another task's.
    pub rule: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Below(u32),
    /// The count is above 0. One that counts in it too may be the first.
    Beside {
        may_be_first: bool,
    },
    /// The count is above 0, unless all are 0. A task that started elsewhere would keep a nominated one from
    /// being the first, after its victims had been told.
    WithNominated,
    /// The count is at most `slack` above the lowest, which is 0 with fewer than `min_domains`.
    Even {
        slack: i64,
        min_domains: u32,
    },
}

impl Kind {
    pub fn counts_in(&self, occupancy: Occupancy) -> &[CounterId] {
        match occupancy {
            Occupancy::Placed => &self.counts_in,
            Occupancy::Nominated => &self.nominated_counts_in,
            Occupancy::Lent => &self.lent_counts_in,
        }
    }

    fn mark(&mut self, counter: CounterId, standings: &[Occupancy]) {
        for occupancy in standings {
            let counts_in = match occupancy {
                Occupancy::Placed => &mut self.counts_in,
                Occupancy::Nominated => &mut self.nominated_counts_in,
                Occupancy::Lent => &mut self.lent_counts_in,
            };
            counts_in.extend((!counts_in.contains(&counter)).then_some(counter));
        }
    }

    /// The counter's selector matches this kind.
    fn meet(&mut self, counter: CounterId, subject: &Subject) {
        match subject {
            Subject::Avoiding(..) | Subject::Repelling(_) => {
                self.checks.push(Check { counter, test: Test::Below(1), rule: None });
            }
            Subject::Sought(_) => self.mark(counter, &[Occupancy::Placed]),
            Subject::SoughtOrNominated(..) => {
                self.mark(counter, &[Occupancy::Placed, Occupancy::Nominated])
            }
            // A kind with the same rule is kept there by that rule.
            Subject::NominatedFirst(_) if self.owns.contains(&counter) => {}
            Subject::NominatedFirst(_) => {
                self.checks.push(Check { counter, test: Test::WithNominated, rule: None });
            }
            Subject::Avoided(_)
            | Subject::Repelled(_)
            | Subject::Spread(..)
            | Subject::Group(_) => self.mark(counter, &Occupancy::ALL),
        }
    }
}

impl AffinityIndex {
    /// Must be called before any task with these terms is tried or planned for.
    pub fn register(&mut self, affinity_terms: &Arc<Numbered<Affinity>>) {
        if self.kinds.contains_key(&affinity_terms.number) {
            return;
        }
        let (counts_in, nominated_counts_in, lent_counts_in, checks, owns, nodes, tasks, home) =
            Default::default();
        let affinity_terms = Arc::clone(affinity_terms);
        let mut kind = Kind {
            affinity_terms,
            counts_in,
            nominated_counts_in,
            lent_counts_in,
            checks,
            owns,
            nodes,
            tasks,
            home,
        };
        let affinity_terms = Arc::clone(&kind.affinity_terms);
        for (position, rule) in affinity_terms.rules.iter().enumerate() {
            let (counter, test) = self.adopt(&mut kind, position, rule);
            kind.checks.push(Check { counter, test, rule: Some(position) });
        }
        let features = features_of(&affinity_terms.labels);
        for id in self.counters_by_feature.with_any(&features) {
            let subject = &self.counters[id.0].key.subject;
            if subject.concerns(&affinity_terms) {
                kind.meet(id, subject);
            }
        }
        self.kinds_by_feature.insert(affinity_terms.number, features);
        self.kinds.insert(affinity_terms.number, kind);
    }

    fn adopt(&mut self, kind: &mut Kind, position: usize, rule: &Rule) -> (CounterId, Test) {
        let affinity_terms = Arc::clone(&kind.affinity_terms);
        let (number, leaf) = (affinity_terms.number, affinity_terms.leaf.clone());
        let mut own = |subject, per: &Per, standings: &[Occupancy]| {
            let counter = self.counter(Key { subject, per: per.clone() });
            kind.owns.push(counter);
            kind.mark(counter, standings);
            counter
        };
        match rule {
            Rule::Avoid { among, per } => {
                own(
                    Subject::Avoiding(among.clone(), Some(leaf)),
                    per,
                    &[Occupancy::Placed, Occupancy::Lent],
                );
                own(Subject::Avoiding(among.clone(), None), per, &[Occupancy::Nominated]);
                (own(Subject::Avoided(among.clone()), per, &[]), Test::Below(1))
            }
            Rule::Near { among, per } => {
                let may_be_first = among.matches(&affinity_terms.labels);
                let test = Test::Beside { may_be_first };
                let sought = own(Subject::Sought(among.clone()), per, &[]);
                if may_be_first {
                    own(Subject::NominatedFirst(among.clone()), per, &[Occupancy::Nominated]);
                    let subject = Subject::SoughtOrNominated(among.clone(), sought);
                    let counter = own(subject, per, &Occupancy::ALL);
                    kind.checks.push(Check { counter, test, rule: Some(position) });
                }
                (sought, test)
            }
            Rule::Repel { among, per } => {
                own(Subject::Repelling(among.clone()), per, &Occupancy::ALL);
                (own(Subject::Repelled(among.clone()), per, &[]), Test::Below(1))
            }
            Rule::Spread(spread) => {
                let Spread { among, label, nodes, max_skew, min_domains } = Spread::clone(spread);
                let slack = i64::from(max_skew) - i64::from(among.matches(&affinity_terms.labels));
                (
                    own(Subject::Spread(among, nodes), &Per::Label(label), &[]),
                    Test::Even { slack, min_domains },
                )
            }
            Rule::AtMost { count, per } => {
                (own(Subject::Group(number), per, &Occupancy::ALL), Test::Below(*count))
            }
            Rule::Within(per) => {
                let counter = own(Subject::Group(number), per, &Occupancy::ALL);
                (counter, Test::Beside { may_be_first: true })
            }
        }
    }

    fn counter(&mut self, key: Key) -> CounterId {
        let id = self.counter_ids.get(&key).copied().unwrap_or_else(|| self.add_counter(key));
        self.counters[id.0].owners += 1;
        id
    }

    /// Takes in the tasks that were there before it.
    fn add_counter(&mut self, key: Key) -> CounterId {
        let key = Arc::new(key);
        let id = CounterId(self.counters.insert(Counter::new(Arc::clone(&key))));
        self.counter_ids.insert(Arc::clone(&key), id);
        if let Subject::Spread(_, nodes) = &key.subject {
            let counter = &mut self.counters[id.0];
            counter.spread_domains = Some(Box::default());
            self.label_index
                .select(nodes)
                .iter()
                .for_each(|node| counter.survey(&self.label_index, node));
        }
        let required = key.subject.selector().map(required_features).unwrap_or_default();
        for number in self.kinds_by_feature.with_any(&required) {
            let kind = self.kinds.get_mut(&number).expect("postings name known kinds");
            if !key.subject.concerns(&kind.affinity_terms) {
                continue;
            }
            kind.meet(id, &key.subject);
            let counter = &mut self.counters[id.0];
            for &node in &kind.nodes {
                let Some(domain) = counter.domain(&self.label_index, node) else { continue };
                self.tasks_by_node[&node]
                    .iter()
                    .filter(|them| {
                        them.kind == number && kind.counts_in(them.occupancy).contains(&id)
                    })
                    .for_each(|them| counter.add(domain, them.tasks as i32, self.now));
            }
        }
        self.counters_by_feature.insert(id, required);
        id
    }

    /// Once there are many, forgets the kinds that have no task on a node and are not `waiting`.
    pub fn tidy(&mut self, waiting: impl Iterator<Item = u64>) {
        if self.kinds.len() <= 2 * self.kinds_in_use + IDLE_KINDS_KEPT {
            return;
        }
        let waiting: FxHashSet<u64> = waiting.collect();
        let idle = |number: &u64, kind: &mut Kind| kind.tasks == 0 && !waiting.contains(number);
        for counter in self.kinds.extract_if(idle).flat_map(|(_, kind)| kind.owns) {
            self.counters[counter.0].owners -= 1;
        }
        self.kinds_in_use = self.kinds.len();
        self.counters.retain(|_, counter| counter.owners > 0);
        let is_kept = |id: CounterId| self.counters.contains(id.0);
        self.counter_ids.retain(|_, id| is_kept(*id));
        self.counters_by_feature.retain(is_kept);
        self.kinds_by_feature.retain(|number| self.kinds.contains_key(&number));
        for kind in self.kinds.values_mut() {
            kind.counts_in.retain(|id| is_kept(*id));
            kind.nominated_counts_in.retain(|id| is_kept(*id));
            kind.lent_counts_in.retain(|id| is_kept(*id));
            kind.checks.retain(|check| is_kept(check.counter));
        }
    }
}
