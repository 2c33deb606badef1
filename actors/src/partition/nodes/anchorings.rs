//! Where the first of some tasks that must stay together goes decides whether the rest fit.

use rustc_hash::FxHashSet;

use super::{CounterId, Crowd, Domain, Pins, Sketch};
use crate::model::{NodeId, Resources, Shape};
use crate::partition::line::Ask;

/// Choices of domains tried for a gang of unlike tasks. Past this it is taken not to fit. For like
/// tasks every domain is tried.
const ANCHORINGS_MAX: usize = 64;

/// Kinds of one gang that their rules draw into the same domain.
struct Party<'a> {
    counters: Vec<CounterId>,
    /// Each with its tasks that go there: all of a follower's, and otherwise one.
    kinds: Vec<(&'a Shape, u32)>,
}

impl Sketch<'_> {
    /// Each once, in the order of the nodes.
    pub fn domains(
        &self,
        counter: CounterId,
        nodes: impl Iterator<Item = NodeId>,
    ) -> impl Iterator<Item = Domain> {
        let mut seen = FxHashSet::default();
        let domains = nodes.filter_map(move |node| self.fleet.neighbours.domain(counter, node));
        domains.filter(move |&domain| seen.insert(domain))
    }

    /// The choices worth trying: the likely ones first, and otherwise in the order of the nodes.
    pub fn anchorings(&self, ask: &Ask, nodes: impl Iterator<Item = NodeId> + Clone) -> Vec<Pins> {
        let mut choices = vec![Pins::new()];
        if ask.tasks == 1 {
            return choices;
        }
        let unlike = ask.kinds.len() > 1;
        let crowd = self.crowd.hoping(unlike);
        let shapes = || ask.kinds.iter().map(|(shape, _)| &**shape);
        let ties_of = |shape| self.crowd.ties(&self.fleet.neighbours, shape, shapes()).into_vec();
        let ties: Vec<Vec<CounterId>> = shapes().map(ties_of).collect();
        let mut pinned: FxHashSet<CounterId> = FxHashSet::default();
        for ((shape, count), own) in ask.kinds.iter().zip(&ties) {
            let Some(&counter) = own.first().filter(|own| !pinned.contains(own)) else { continue };
            let party = self.party(ask, &ties, counter);
            pinned.extend(&party.counters);
            let roomy = |&domain: &Domain| self.takes_in(&crowd, shape, domain, *count) == *count;
            let roomy = || self.domains(counter, nodes.clone()).filter(roomy);
            let is_likely =
                |domain| party.kinds.len() == 1 || self.may_host(&party, &crowd, domain);
            let likely = roomy().filter(|&domain| is_likely(domain));
            // A party may have several partners to choose from, and need only one of them.
            let unlikely = roomy().take_while(|_| party.kinds.len() > 1).filter(|&d| !is_likely(d));
            let longer = likely.chain(unlikely).flat_map(|domain| {
                let more = party.counters.iter().map(move |&counter| (counter, domain));
                choices.iter().map(move |pins| pins.iter().copied().chain(more.clone()).collect())
            });
            choices = longer.take(if unlike { ANCHORINGS_MAX } else { usize::MAX }).collect();
        }
        // Tasks may also be near several others, in several domains.
        let unpinned = unlike && choices.first().is_none_or(|pins| !pins.is_empty());
        choices.extend(unpinned.then(Pins::new));
        choices
    }

    /// All that `first` draws together, through any chain of `near`. `ties` has those of each kind.
    fn party<'k>(&self, ask: &'k Ask, ties: &[Vec<CounterId>], first: CounterId) -> Party<'k> {
        let neighbours = &self.fleet.neighbours;
        let kin = ties.iter().flatten().filter(|&&tie| neighbours.are_kin(first, tie));
        let mut outside: FxHashSet<_> = kin.filter(|&&tie| tie != first).collect();
        let (mut counters, mut tasks, mut next) = (vec![first], vec![0; ask.kinds.len()], 0);
        while let Some(&counter) = counters.get(next) {
            next += 1;
            for (((shape, count), own), tasks) in ask.kinds.iter().zip(ties).zip(&mut tasks) {
                let (follows, marks) = (own.contains(&counter), neighbours.marks(shape));
                if follows || marks.contains(&counter) {
                    *tasks = if follows { *count } else { 1.max(*tasks) };
                    counters.extend(own.iter().chain(marks).filter(|tie| outside.remove(tie)));
                }
            }
        }
        let kinds = ask.kinds.iter().map(|(shape, _)| &**shape).zip(tasks);
        Party { counters, kinds: kinds.filter(|&(_, tasks)| tasks > 0).collect() }
    }

    /// Whether the domain has room for each kind alone, and enough in total for them all.
    fn may_host(&self, party: &Party, crowd: &Crowd, domain: Domain) -> bool {
        let mut lacking = Resources::ZERO;
        for &(shape, tasks) in &party.kinds {
            shape.demand.amounts().for_each(|(r, amount)| lacking[r] += amount * i64::from(tasks));
        }
        for room in self.fleet.neighbours.atlas.members(domain).filter_map(|id| self.room(id)) {
            room.free().iter().for_each(|(r, free)| lacking[r] -= free.clamp(0, lacking[r]));
        }
        let fits =
            |&(shape, tasks): &(&Shape, u32)| self.takes_in(crowd, shape, domain, tasks) == tasks;
        lacking == Resources::ZERO && party.kinds.iter().all(fits)
    }
}
