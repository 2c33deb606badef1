//! Turns each company's labels and rules into the counters that it counts in and is checked against.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::counter::{Counter, CounterId, Key, Subject};
use super::postings::{clues_of, features_of};
use super::{Neighbours, Standing};
use crate::model::{AppId, Company, NodeId, Numbered, Per, Rule, Spread};

/// Companies kept beyond twice those in use, since the same ones tend to come again.
const IDLE_KINDS_KEPT: usize = 256;

#[derive(Clone, Debug)]
pub(super) struct Kind {
    pub company: Arc<Numbered<Company>>,
    /// The counters that its tasks count in.
    pub marks: SmallVec<[CounterId; 2]>,
    /// Those that a seat counts in while it is booked ahead of an eviction. It keeps away all that
    /// it avoids, or its start would not be certain, and others cannot be near it yet.
    pub reserved_marks: SmallVec<[CounterId; 2]>,
    /// Those that an opportunistic task counts in. Nothing may depend on being near it.
    pub lent_marks: SmallVec<[CounterId; 2]>,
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
    /// Its place among the company's rules, unless it comes from another task's.
    pub rule: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Below(u32),
    /// The count is above 0. One that counts in it too may be the first.
    Beside {
        may_be_first: bool,
    },
    /// The count is at most `slack` above the lowest, which is 0 with fewer than `min_domains`.
    Even {
        slack: i64,
        min_domains: u32,
    },
}

impl Kind {
    pub fn marks(&self, standing: Standing) -> &[CounterId] {
        match standing {
            Standing::Placed => &self.marks,
            Standing::Reserved => &self.reserved_marks,
            Standing::Lent => &self.lent_marks,
        }
    }

    fn mark(&mut self, counter: CounterId, standings: &[Standing]) {
        for standing in standings {
            let marks = match standing {
                Standing::Placed => &mut self.marks,
                Standing::Reserved => &mut self.reserved_marks,
                Standing::Lent => &mut self.lent_marks,
            };
            marks.extend((!marks.contains(&counter)).then_some(counter));
        }
    }

    /// The counter's selector matches this kind.
    fn meet(&mut self, counter: CounterId, subject: &Subject) {
        match subject {
            Subject::Shunning(..) | Subject::Repelling(_) => {
                self.checks.push(Check { counter, test: Test::Below(1), rule: None });
            }
            Subject::Sought(_) | Subject::Founded(_) => self.mark(counter, &[Standing::Placed]),
            Subject::Shunned(_)
            | Subject::Repelled(_)
            | Subject::Spread(..)
            | Subject::Group(_) => self.mark(counter, &Standing::ALL),
        }
    }
}

impl Neighbours {
    /// Every company is enrolled before any of its tasks is tried or planned for.
    pub fn enrol(&mut self, company: &Arc<Numbered<Company>>) {
        if self.kinds.contains_key(&company.number) {
            return;
        }
        let (marks, reserved_marks, lent_marks, checks, owns, nodes, tasks, home) =
            Default::default();
        let company = Arc::clone(company);
        let mut kind =
            Kind { company, marks, reserved_marks, lent_marks, checks, owns, nodes, tasks, home };
        let company = Arc::clone(&kind.company);
        for (position, rule) in company.rules.iter().enumerate() {
            let (counter, test) = self.adopt(&mut kind, position, rule);
            kind.checks.push(Check { counter, test, rule: Some(position) });
        }
        let features = features_of(&company.labels);
        for id in self.counters_by_clue.with_any(&features) {
            let subject = &self.counters[id.0].key.subject;
            if subject.concerns(&company) {
                kind.meet(id, subject);
            }
        }
        self.kinds_by_feature.insert(company.number, features);
        self.kinds.insert(company.number, kind);
    }

    fn adopt(&mut self, kind: &mut Kind, position: usize, rule: &Rule) -> (CounterId, Test) {
        let company = Arc::clone(&kind.company);
        let (number, leaf) = (company.number, company.leaf.clone());
        let mut own = |subject, per: &Per, standings: &[Standing]| {
            let counter = self.counter(Key { subject, per: per.clone() });
            kind.owns.push(counter);
            kind.mark(counter, standings);
            counter
        };
        match rule {
            Rule::Avoid { among, per } => {
                own(
                    Subject::Shunning(among.clone(), Some(leaf)),
                    per,
                    &[Standing::Placed, Standing::Lent],
                );
                own(Subject::Shunning(among.clone(), None), per, &[Standing::Reserved]);
                (own(Subject::Shunned(among.clone()), per, &[]), Test::Below(1))
            }
            Rule::Near { among, per } => {
                let may_be_first = among.matches(&company.labels);
                let test = Test::Beside { may_be_first };
                let sought = own(Subject::Sought(among.clone()), per, &[]);
                if may_be_first {
                    let counter = own(Subject::Founded(among.clone()), per, &Standing::ALL);
                    kind.checks.push(Check { counter, test, rule: Some(position) });
                }
                (sought, test)
            }
            Rule::Repel { among, per } => {
                own(Subject::Repelling(among.clone()), per, &Standing::ALL);
                (own(Subject::Repelled(among.clone()), per, &[]), Test::Below(1))
            }
            Rule::Spread(spread) => {
                let Spread { among, label, nodes, max_skew, min_domains } = Spread::clone(spread);
                let slack = i64::from(max_skew) - i64::from(among.matches(&company.labels));
                (
                    own(Subject::Spread(among, nodes), &Per::Label(label), &[]),
                    Test::Even { slack, min_domains },
                )
            }
            Rule::AtMost { count, per } => {
                (own(Subject::Group(number), per, &Standing::ALL), Test::Below(*count))
            }
            Rule::Within(per) => {
                let counter = own(Subject::Group(number), per, &Standing::ALL);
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
            counter.terrain = Some(Box::default());
            self.atlas.select(nodes).iter().for_each(|node| counter.survey(&self.atlas, node));
        }
        let clues = key.subject.selector().map(clues_of).unwrap_or_default();
        for number in self.kinds_by_feature.with_any(&clues) {
            let kind = self.kinds.get_mut(&number).expect("postings name known kinds");
            if !key.subject.concerns(&kind.company) {
                continue;
            }
            kind.meet(id, &key.subject);
            let counter = &mut self.counters[id.0];
            for &node in &kind.nodes {
                let Some(domain) = counter.domain(&self.atlas, node) else { continue };
                self.residents[&node]
                    .iter()
                    .filter(|them| them.kind == number && kind.marks(them.standing).contains(&id))
                    .for_each(|them| counter.add(domain, them.tasks as i32, self.now));
            }
        }
        self.counters_by_clue.insert(id, clues);
        id
    }

    /// Once there are many, forgets the companies that have no task on a node and are not `waiting`.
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
        self.counters_by_clue.retain(is_kept);
        self.kinds_by_feature.retain(|number| self.kinds.contains_key(&number));
        for kind in self.kinds.values_mut() {
            kind.marks.retain(|id| is_kept(*id));
            kind.reserved_marks.retain(|id| is_kept(*id));
            kind.lent_marks.retain(|id| is_kept(*id));
            kind.checks.retain(|check| is_kept(check.counter));
        }
    }
}
