//! The first task of a group that must stay together, which chooses for the rest.

use std::sync::Arc;

use super::{
    AffinityOverlay, Assignment, Base, ClusterOverlay, CounterId, Domain, NodeCache, Occupancy,
    Spares,
};
use crate::model::{Locality, NodeId, Shape, Tiers};

/// Domains with some room that are weighed, once one is known that the group could fill in time.
const DOMAINS_WEIGHED_MAX: usize = 256;

/// The tasks that a founder chooses for, itself included.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Colocated {
    /// Those that must start at once.
    pub least: u32,
    /// Those that wait, or as many of them as the largest domain could take.
    pub most: u32,
    /// Where earlier ones ran.
    pub home: Option<Domain>,
}

/// How many of a group a domain takes. The highest is best, and the fields count in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DomainFit {
    when_empty: u32,
    now: u32,
}

impl NodeCache {
    /// What the shape must stay with, if no such task runs yet.
    #[inline]
    pub fn unchosen_domain(&self, shape: &Shape) -> Option<CounterId> {
        shape.affinity_terms.as_ref()?;
        AffinityOverlay::default().unchosen_domain(&self.affinity_index, shape)
    }

    /// Books the best node in the shape's first `open` tiers, if it has any.
    pub fn claim_open(
        &mut self,
        shape: &Arc<Shape>,
        open: usize,
        spares: &Spares,
    ) -> Option<Assignment> {
        match &shape.preferring {
            Some(preferring) => self.claim_preferred(preferring, open, spares),
            None => self.claim(shape, spares),
        }
    }

    /// The nodes of one tier. A shape with no preference has them all in its first.
    pub fn in_tier<'a>(
        &'a self,
        shape: &'a Shape,
        tier: usize,
    ) -> Box<dyn Iterator<Item = NodeId> + 'a> {
        let selecting = match shape.preferring.as_ref().map(|preferring| &preferring.tiers) {
            Some(tiers @ Tiers::Around(names)) if tiers.locality(tier) != Locality::Anywhere => {
                return Box::new(self.around(names, tier).into_iter());
            }
            Some(Tiers::Listed(listed)) => &listed[tier].0,
            _ => shape,
        };
        let nodes = self.nodes().filter(move |node| self.eligible(selecting, node).is_ok());
        Box::new(nodes.map(|node| node.id))
    }

    /// As [`NodeCache::claim_open`], if the best node's domain has room for the group. Otherwise it goes
    /// where most of them fit: now if all do, and else once the nodes are empty. It takes a later
    /// tier only if those that must start at once fit no earlier one.
    pub fn claim_choosing_domain(
        &mut self,
        (shape, open): (&Arc<Shape>, usize),
        group: Colocated,
        spares: &Spares,
    ) -> Option<Assignment> {
        let tiers = shape.preferring.as_ref().map_or(1, |one| one.tiers.count().min(open));
        let counter =
            self.unchosen_domain(shape).filter(|_| group.most > 1 || group.home.is_some());
        let best = self.claim_open(shape, open, spares)?;
        let Some(counter) = counter else { return Some(best) };
        self.unbook(&best, Occupancy::Placed);
        let first = self.tier_of(shape, &best.node).unwrap_or(0);
        let at_home = group.home.and_then(|home| self.claim_in(shape, (home, first + 1), spares));
        at_home.or_else(|| {
            let domain = (first..tiers).find_map(|tier| {
                let nodes = [best.node.id].into_iter().chain(self.in_tier(shape, tier));
                self.largest_domain(shape.plain(), (counter, nodes), group, spares)
            })?;
            self.claim_in(shape, (domain, tiers), spares)
        })
    }

    fn largest_domain(
        &self,
        shape: &Shape,
        (counter, nodes): (CounterId, impl Iterator<Item = NodeId>),
        group: Colocated,
        spares: &Spares,
    ) -> Option<Domain> {
        let (unheld, empty) =
            (ClusterOverlay::unheld(self, spares), ClusterOverlay::new(self, Base::Empty));
        let nodes = nodes.filter(|&node| unheld.copies_on(shape, node) > 0);
        let mut chosen: Option<(DomainFit, Domain)> = None;
        for (weighed, domain) in unheld.domains(counter, nodes).enumerate() {
            let takes = |overlay: &ClusterOverlay| {
                overlay.takes_in(&unheld.affinity, shape, domain, group.most)
            };
            let now = takes(&unheld);
            if now >= group.least {
                let fit = DomainFit {
                    when_empty: if now == group.most { now } else { takes(&empty) },
                    now,
                };
                chosen = chosen.filter(|&(most, _)| most >= fit).or(Some((fit, domain)));
            }
            let will_do = chosen.is_some_and(|(fit, _)| fit.when_empty == group.most);
            if now == group.most || will_do && weighed >= DOMAINS_WEIGHED_MAX {
                break;
            }
        }
        chosen.map(|(_, domain)| domain)
    }

    /// Books the domain's best node in the earliest of the first `tiers` that has room there.
    fn claim_in(
        &mut self,
        shape: &Arc<Shape>,
        (domain, tiers): (Domain, usize),
        spares: &Spares,
    ) -> Option<Assignment> {
        let ranked = |id| Some((self.tier_of(shape, self.node(id)?).unwrap_or(0), id));
        let members = self.affinity_index.label_index.members(domain).filter_map(ranked);
        let mut nodes: Vec<_> = members.filter(|&(tier, _)| tier < tiers).collect();
        nodes.sort_unstable();
        nodes.chunk_by(|a, b| a.0 == b.0).find_map(|tier| {
            let nodes: Vec<_> = tier.iter().map(|&(_, id)| id).collect();
            self.claim_among(shape.plain(), &nodes, spares)
        })
    }
}
