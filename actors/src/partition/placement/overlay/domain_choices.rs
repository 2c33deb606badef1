//! Where the first of some tasks that must stay together goes decides whether the rest fit.

use rustc_hash::FxHashSet;

use super::ClusterOverlay;
use crate::model::{NodeId, Resources, Shape};
use crate::partition::state::{AffinityOverlay, Ask, CounterId, Domain, Pins};

/// Choices of domains tried for a gang of mixed tasks. Past this it is taken not to fit. For identical
/// tasks every domain is tried.
const DOMAIN_CHOICES_MAX: usize = 64;

/// Kinds of one gang that their rules draw into the same domain.
struct TiedKinds<'a> {
    counters: Vec<CounterId>,
    /// Each with its tasks that go there: all of a follower's, and otherwise one.
    kinds: Vec<(&'a Shape, u32)>,
}

impl ClusterOverlay<'_> {
    /// Each once, in the order of the nodes.
    pub fn domains(
        &self,
        counter: CounterId,
        nodes: impl Iterator<Item = NodeId>,
    ) -> impl Iterator<Item = Domain> {
        let mut seen = FxHashSet::default();
        let domains =
            nodes.filter_map(move |node| self.node_cache.affinity_index().domain(counter, node));
        domains.filter(move |&domain| seen.insert(domain))
    }

    /// The choices worth trying: the likely ones first, and otherwise in the order of the nodes.
    pub fn domain_choices(
        &self,
        ask: &Ask,
        nodes: impl Iterator<Item = NodeId> + Clone,
    ) -> Vec<Pins> {
        let mut choices = vec![Pins::new()];
        if ask.tasks == 1 {
            return choices;
        }
        let is_mixed = ask.kinds.len() > 1;
        let affinity = self.affinity.assuming_partners(is_mixed);
        let shapes = || ask.kinds.iter().map(|(shape, _)| &**shape);
        let ties_of = |shape| {
            self.affinity.ties(self.node_cache.affinity_index(), shape, shapes()).into_vec()
        };
        let ties: Vec<Vec<CounterId>> = shapes().map(ties_of).collect();
        let mut pinned: FxHashSet<CounterId> = FxHashSet::default();
        for ((shape, count), own) in ask.kinds.iter().zip(&ties) {
            let Some(&counter) = own.first().filter(|own| !pinned.contains(own)) else { continue };
            let tied_kinds = self.tied_kinds(ask, &ties, counter);
            pinned.extend(&tied_kinds.counters);
            let spacious =
                |&domain: &Domain| self.takes_in(&affinity, shape, domain, *count) == *count;
            let spacious = || self.domains(counter, nodes.clone()).filter(spacious);
            let is_likely = |domain| {
                tied_kinds.kinds.len() == 1 || self.may_host(&tied_kinds, &affinity, domain)
            };
            let likely = spacious().filter(|&domain| is_likely(domain));
            // A kind may have several partners to choose from, and need only one of them.
            let unlikely =
                spacious().take_while(|_| tied_kinds.kinds.len() > 1).filter(|&d| !is_likely(d));
            let longer = likely.chain(unlikely).flat_map(|domain| {
                let more = tied_kinds.counters.iter().map(move |&counter| (counter, domain));
                choices.iter().map(move |pins| pins.iter().copied().chain(more.clone()).collect())
            });
            choices = longer.take(if is_mixed { DOMAIN_CHOICES_MAX } else { usize::MAX }).collect();
        }
        // Tasks may also be near several others, in several domains.
        let unpinned = is_mixed && choices.first().is_none_or(|pins| !pins.is_empty());
        choices.extend(unpinned.then(Pins::new));
        choices
    }

    /// All that `first` draws together, through any chain of `near`. `ties` has those of each kind.
    fn tied_kinds<'k>(
        &self,
        ask: &'k Ask,
        ties: &[Vec<CounterId>],
        first: CounterId,
    ) -> TiedKinds<'k> {
        let affinity_index = self.node_cache.affinity_index();
        let kin = ties.iter().flatten().filter(|&&tie| affinity_index.share_domains(first, tie));
        let mut outside: FxHashSet<_> = kin.filter(|&&tie| tie != first).collect();
        let (mut counters, mut tasks, mut next) = (vec![first], vec![0; ask.kinds.len()], 0);
        while let Some(&counter) = counters.get(next) {
            next += 1;
            for (((shape, count), own), tasks) in ask.kinds.iter().zip(ties).zip(&mut tasks) {
                let (follows, counts_in) =
                    (own.contains(&counter), affinity_index.counts_in(shape));
                if follows || counts_in.contains(&counter) {
                    *tasks = if follows { *count } else { 1.max(*tasks) };
                    counters.extend(own.iter().chain(counts_in).filter(|tie| outside.remove(tie)));
                }
            }
        }
        let kinds = ask.kinds.iter().map(|(shape, _)| &**shape).zip(tasks);
        TiedKinds { counters, kinds: kinds.filter(|&(_, tasks)| tasks > 0).collect() }
    }

    /// Whether the domain can take each kind alone, and has enough in total for them all.
    fn may_host(&self, tied_kinds: &TiedKinds, affinity: &AffinityOverlay, domain: Domain) -> bool {
        let mut lacking = Resources::ZERO;
        for &(shape, tasks) in &tied_kinds.kinds {
            shape.demand.amounts().for_each(|(r, amount)| lacking[r] += amount * i64::from(tasks));
        }
        for resources in self
            .node_cache
            .affinity_index()
            .label_index()
            .members(domain)
            .filter_map(|id| self.resources(id))
        {
            resources.free().iter().for_each(|(r, free)| lacking[r] -= free.clamp(0, lacking[r]));
        }
        let fits = |&(shape, tasks): &(&Shape, u32)| {
            self.takes_in(affinity, shape, domain, tasks) == tasks
        };
        lacking == Resources::ZERO && tied_kinds.kinds.iter().all(fits)
    }
}
