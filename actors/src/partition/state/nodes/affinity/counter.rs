//! How many tasks of some sort each domain holds.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::spread_domains::SpreadDomains;
use crate::model::{Affinity, NodeId, Per, QueuePath, Selector};
use crate::partition::state::nodes::label_index::{Domain, LabelIndex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::partition) struct CounterId(pub(super) usize);

/// A point in the history of the counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::partition) struct Stamp(pub(super) u64);

/// Whom a counter counts.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// Those that match, for tasks that avoid them.
    Avoided(Selector),
    /// Those that match, for tasks that must be near them.
    Sought(Selector),
    /// Those of this `Sought` counter, and the nominated ones. A task that may be the first must join
    /// a nominated one, although nothing runs there yet.
    SoughtOrNominated(Selector, CounterId),
    /// The nominated tasks that must be near those that match, and may count on being the first.
    NominatedFirst(Selector),
    /// Those that keep matching tasks away: of this leaf, or of any.
    Avoiding(Selector, Option<QueuePath>),
    /// As `Avoided` and `Avoiding`, in every leaf, and only on nodes that have the label.
    Repelled(Selector),
    Repelling(Selector),
    /// Those that match the first, on the nodes that match the second.
    Spread(Selector, Selector),
    /// The group whose [`Affinity`] has this number.
    Group(u64),
}

impl Subject {
    pub fn selector(&self) -> Option<&Selector> {
        match self {
            Self::Avoided(among)
            | Self::Sought(among)
            | Self::SoughtOrNominated(among, _)
            | Self::NominatedFirst(among)
            | Self::Repelled(among)
            | Self::Repelling(among)
            | Self::Spread(among, _)
            | Self::Avoiding(among, _) => Some(among),
            Self::Group(_) => None,
        }
    }

    pub fn is_sought(&self) -> bool {
        matches!(self, Self::Sought(_) | Self::SoughtOrNominated(..))
    }

    pub fn concerns(&self, affinity_terms: &Affinity) -> bool {
        let in_reach =
            !matches!(self, Self::Avoiding(_, Some(leaf)) if *leaf != affinity_terms.leaf);
        in_reach && self.selector().is_some_and(|among| among.matches(&affinity_terms.labels))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub subject: Subject,
    pub per: Per,
}

#[derive(Clone, Debug)]
pub(super) struct Counter {
    pub key: Arc<Key>,
    /// None is 0.
    pub counts: FxHashMap<Domain, u32>,
    pub total: u32,
    /// The rules that it exists for.
    pub owners: u32,
    /// When a count last fell.
    pub fell: Stamp,
    /// When a domain last got its first task, or the last task of all went, or a group left a domain.
    /// For a spread, when its emptiest domain last gained one.
    pub spread: Stamp,
    pub spread_domains: Option<Box<SpreadDomains>>,
    /// Whether a parked class waits for it to ease.
    pub is_watched: bool,
}

impl Counter {
    pub fn new(key: Arc<Key>) -> Self {
        let (counts, total, owners, fell, spread, spread_domains) = Default::default();
        Self { key, counts, total, owners, fell, spread, spread_domains, is_watched: false }
    }

    pub fn domain(&self, label_index: &LabelIndex, node: NodeId) -> Option<Domain> {
        self.spread_domains
            .as_ref()
            .is_none_or(|spread_domains| spread_domains.contains(node))
            .then_some(())?;
        let Per::Label(key) = &self.key.per else { return Some(Domain::Node(node)) };
        let stands_alone = matches!(self.key.subject, Subject::Avoided(_) | Subject::Avoiding(..));
        label_index.domain(node, key).or(stands_alone.then_some(Domain::Node(node)))
    }

    /// Adds a node of the label index to a spread's domains, if the spread selects it.
    pub fn survey(&mut self, label_index: &LabelIndex, node: NodeId) {
        if let (Per::Label(key), Some(spread_domains)) = (&self.key.per, &mut self.spread_domains) {
            label_index.domain(node, key).inspect(|&domain| spread_domains.add(node, domain));
        }
    }

    pub fn add(&mut self, domain: Domain, change: i32, now: Stamp) {
        let count = self.counts.entry(domain).or_default();
        let before = std::mem::replace(count, count.strict_add_signed(change));
        let mut widens = before == 0 || self.total.strict_add_signed(change) == 0;
        if let Some(spread_domains) = &mut self.spread_domains {
            let lowest = spread_domains.lowest();
            spread_domains.shift(before, *count);
            widens = spread_domains.lowest() > lowest;
        }
        if *count == 0 {
            self.counts.remove(&domain);
            widens |=
                matches!(self.key.subject, Subject::Group(_) | Subject::SoughtOrNominated(..));
        }
        self.total = self.total.strict_add_signed(change);
        if change < 0 {
            self.fell = now;
        }
        if widens {
            self.spread = now;
        }
    }
}
