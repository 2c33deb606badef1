//! Claims resources in the node index, on the best node by the partition's policy. For a replica that is spread,
//! that is the best of those that its set crowds least.

mod booked;
mod packer;
mod searches;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::booked::Booked;
use self::packer::{NodeView, Packer, steer};
use self::searches::Searches;
use super::holds::{BindingHolds, Spares};
use super::nodes::{Assignment, NodeCache, Overlap};
use super::rounded::Rounded;
use super::summary_tree::Walk;
use crate::index::{Finder, NodeIndex};
use crate::model::{
    Demand, Devices, NodeId, NodePolicy, NodeResources, ResourceId, Shape, ShapeId,
};
use crate::policy::fragmentation::Rank;
use crate::policy::node_score;

const FULL_WALKS_MAX: u64 = 8;

#[derive(Clone)]
pub(in crate::partition) struct Claims {
    policy: NodePolicy,
    finder: Finder,
    searches: Searches,
    booked: Booked,
    /// Set only under `fragmentation`.
    packer: Option<Box<Packer>>,
    held_nodes: FxHashMap<ShapeId, HeldNodes>,
    /// The finder's count of them when the free nodes last caught up for that reason.
    full_walks: u64,
    /// Whether the request whose turn it is has missed before.
    pub is_retry: bool,
}

/// Nodes that a shape's search has passed over only because they are held.
#[derive(Clone)]
struct HeldNodes {
    holds: BindingHolds,
    nodes: Vec<NodeId>,
}

enum Fit {
    Yes(Devices),
    /// The node has the resources, but a hold keeps them.
    Held,
    No,
}

impl Fit {
    /// For resources that [cover](NodeResources::covers) the demand.
    #[inline]
    fn of(demand: &Demand, id: NodeId, resources: &NodeResources, spares: &Spares) -> Self {
        if spares.by_hold.is_empty() && demand.devices().is_empty() {
            return Self::Yes(Devices::new());
        }
        Self::by_device_and_hold(demand, id, resources, spares)
    }

    fn by_device_and_hold(
        demand: &Demand,
        id: NodeId,
        resources: &NodeResources,
        spares: &Spares,
    ) -> Self {
        let Ok(devices) = resources.fit(demand) else { return Self::No };
        let mut held = spares.by_hold.iter().filter_map(|(_, spare)| spare.get(&id)).peekable();
        if held.peek().is_none() {
            return Self::Yes(devices);
        }
        let mut left = resources.clone();
        for spare in held {
            left.narrow(spare);
        }
        left.fit(demand).map_or(Self::Held, Self::Yes)
    }

    fn devices(self) -> Option<Devices> {
        if let Self::Yes(devices) = self { Some(devices) } else { None }
    }
}

/// On a held node, only the devices that [`Fit::of`] gave are known to be spare.
fn steer_unheld(
    devices: Devices,
    id: NodeId,
    resources: &NodeResources,
    rank: Rank,
    spares: &Spares,
) -> Devices {
    let is_held = spares.by_hold.iter().any(|(_, spare)| spare.contains_key(&id));
    if is_held { devices } else { steer(devices, resources, rank) }
}

fn any_node_takes(
    node_cache: &NodeCache,
    demand: &Demand,
    mut choose: impl FnMut(NodeId, &NodeResources) -> Option<Devices>,
) -> bool {
    let (least, mut resources) = (Rounded::down(demand.resources()), NodeResources::default());
    let walk = node_cache.free().walk(
        |free| least.fits_in(&free.amounts),
        |id| {
            let covers = node_cache.read_into(id, &mut resources) && resources.covers(demand);
            if covers && choose(id, &resources).is_some() { Walk::Stop } else { Walk::Continue }
        },
    );
    walk == Walk::Stop
}

fn packer_for(policy: NodePolicy) -> Option<Box<Packer>> {
    (policy == NodePolicy::Fragmentation).then(Box::default)
}

impl Claims {
    pub fn new(index: &Arc<NodeIndex>, policy: NodePolicy) -> Self {
        let (searches, booked, held_nodes) = Default::default();
        Self {
            policy,
            finder: Finder::new(index),
            searches,
            booked,
            packer: packer_for(policy),
            held_nodes,
            full_walks: 0,
            is_retry: false,
        }
    }

    pub(super) fn move_to(&mut self, index: &Arc<NodeIndex>) {
        self.finder.move_to(index);
    }

    pub fn set_policy(&mut self, node_cache: &NodeCache, policy: NodePolicy) {
        if std::mem::replace(&mut self.policy, policy) != policy {
            node_cache.index.writer().reorder(node_score::bucket_of(policy));
            self.searches.clear();
            self.packer = packer_for(policy);
        }
    }

    /// Has the free nodes catch up once misses have cost about as much as that does. It makes the next cheap.
    #[inline]
    pub fn shorten_misses(&mut self, node_cache: &mut NodeCache) {
        if self.packer.is_some() || self.finder.full_walks() >= self.full_walks + FULL_WALKS_MAX {
            self.full_walks = self.finder.full_walks();
            node_cache.catch_up_free();
        }
    }

    pub(super) fn states_scored(&self) -> u64 {
        self.packer.as_ref().map_or(0, |packer| packer.states_scored())
    }

    /// Caches the shape's selector, if it has one, for as long as a claim would.
    pub fn cache_selector(&mut self, node_cache: &mut NodeCache, shape: &Shape) {
        if shape.require.is_some() {
            node_cache.cache_selector(shape);
            self.searches.of(shape, Overlap::NONE, &self.finder, node_cache.affinity_index());
        }
    }

    pub fn reads(&self) -> u64 {
        self.finder.reads()
    }

    /// Whether a claim that fails changes anything.
    pub fn counts_misses(&self) -> bool {
        self.packer.is_some()
    }

    /// Claims the best node that `passes`, within what the holds leave. The shape's selector must be cached.
    pub fn claim(
        &mut self,
        node_cache: &NodeCache,
        shape: &Shape,
        spares: &Spares,
        passes: impl Fn(NodeId) -> bool,
    ) -> Option<(NodeId, Devices)> {
        let holds = || spares.by_hold.iter().map(|&(number, _)| number);
        if self
            .held_nodes
            .get(&shape.id)
            .is_some_and(|held| !holds().eq(held.holds.iter().copied()))
        {
            for node in self.held_nodes.remove(&shape.id).into_iter().flat_map(|held| held.nodes) {
                self.finder.freed(node);
            }
        }
        let (search, among) =
            self.searches.of(shape, spares.windows, &self.finder, node_cache.affinity_index());
        let (finder, demand) = (&mut self.finder, &shape.demand);
        let mut choose = |id: NodeId, resources: &NodeResources| {
            // A node that is refused for a release not yet heard of is asked again once that is.
            let is_allowed = self.booked.allows(id, resources, demand) && passes(id);
            let fit = if is_allowed { Fit::of(demand, id, resources, spares) } else { Fit::No };
            if matches!(fit, Fit::Held) {
                let new = || HeldNodes { holds: holds().collect(), nodes: Vec::new() };
                self.held_nodes.entry(shape.id).or_insert_with(new).nodes.push(id);
            }
            fit.devices()
        };
        if node_cache.free().is_nearly_current() {
            finder.narrow(search, demand, among, || node_cache.free().few_covering(demand));
        }
        let found = if let Some(packer) = &mut self.packer {
            let view = NodeView::of(node_cache);
            // A miss must score nothing, or the ranks would depend on how often requests are tried in vain.
            // A search that has ended says at once whether any node fits. Any other walks over the fullest
            // nodes, which is worth it only if `pack` may find the best.
            let asks_index_first = search.has_ended() || demand.resources()[ResourceId::GPU] == 0;
            let mut found = None;
            if asks_index_first {
                found = finder.claim_among(search, demand, among, &mut choose);
            }
            let harmful = found.take_if(|(id, _)| !view.is_harmless(demand, *id));
            if let Some((id, devices)) = &harmful {
                finder.release(*id, demand, devices);
            }
            if harmful.is_some()
                || !asks_index_first && any_node_takes(node_cache, demand, &mut choose)
            {
                let admits = |id| among.is_none_or(|nodes| nodes.contains(id)) && passes(id);
                let ranked = packer.find(shape, view, admits, |id, rank| {
                    let choose = |id, resources: &NodeResources| {
                        Some(steer_unheld(choose(id, resources)?, id, resources, rank, spares))
                    };
                    Some((id, finder.claim_on(id, demand, choose)?))
                });
                found = ranked.or_else(|| finder.claim_among(search, demand, among, &mut choose));
            }
            if found.is_none() && !self.is_retry {
                packer.tally.missed(shape);
            }
            found
        } else {
            finder.claim_among(search, demand, among, &mut choose)
        };
        let (mut id, mut devices) = found?;
        if let Some(crowding) = node_cache.crowding(shape) {
            let among = among.unwrap_or(node_cache.affinity_index().label_index().nodes());
            while let Some(better) = crowding.better_than(id, among)
                && let Some(claimed) = finder.claim_first(demand, &better, &mut choose)
            {
                finder.release(id, demand, &devices);
                (id, devices) = claimed;
            }
        }
        self.note_booked(shape, id);
        Some((id, devices))
    }

    /// As [`Claims::claim`], among a few nodes.
    pub fn claim_among(
        &mut self,
        node_cache: &NodeCache,
        shape: &Shape,
        nodes: &[NodeId],
        spares: &Spares,
        passes: impl Fn(NodeId) -> bool,
    ) -> Option<(NodeId, Devices)> {
        let (demand, bucket_of) = (&shape.demand, node_score::bucket_of(self.policy));
        let with_bucket = |&id: &NodeId| {
            let resources = node_cache
                .resources(id)
                .filter(|resources| resources.covers(demand) && passes(id))?;
            Fit::of(demand, id, &resources, spares).devices().map(|_| (bucket_of(&resources), id))
        };
        let mut fitting: SmallVec<[_; 8]> = nodes.iter().filter_map(with_bucket).collect();
        if let Some(crowding) = node_cache.crowding(shape) {
            let least = fitting.iter().map(|&(_, id)| crowding.of(id)).min()?;
            fitting.retain(|&mut (_, id)| crowding.of(id) == least);
        }
        let &(_, first) = fitting.iter().min()?;
        // A node whose resources the packer has yet to hear of has no rank.
        let ranked = self.packer.as_mut().and_then(|packer| {
            packer.best_of(demand, NodeView::of(node_cache), fitting.iter().map(|&(_, id)| id))
        });
        let id = ranked.map_or(first, |(_, id)| id);
        let devices = self.finder.claim_on(id, demand, |id, resources: &NodeResources| {
            let devices = Fit::of(demand, id, resources, spares).devices()?;
            Some(match ranked {
                Some((rank, _)) => steer_unheld(devices, id, resources, rank, spares),
                None => devices,
            })
        })?;
        self.note_booked(shape, id);
        Some((id, devices))
    }

    /// Claims this very node.
    pub fn claim_on(&mut self, shape: &Shape, id: NodeId, spares: &Spares) -> Option<Devices> {
        let choose =
            |id, resources: &NodeResources| Fit::of(&shape.demand, id, resources, spares).devices();
        let devices = self.finder.claim_on(id, &shape.demand, choose)?;
        self.note_booked(shape, id);
        Some(devices)
    }

    /// Whether the shape's last claim passed over a node only because it is held.
    pub fn met_held_node(&self, shape: ShapeId) -> bool {
        self.held_nodes.contains_key(&shape)
    }

    /// Ends a round: its holds end with it, and what is kept for shapes that do not wait is dropped
    /// once that has piled up.
    pub fn tidy<'a>(
        &mut self,
        node_cache: &mut NodeCache,
        waiting: impl Iterator<Item = &'a Shape> + Clone,
    ) {
        for node in self.held_nodes.drain().flat_map(|(_, held)| held.nodes) {
            self.finder.freed(node);
        }
        if let Some(in_use) = self.searches.tidy(waiting.clone().map(|shape| shape.id)) {
            node_cache.affinity_index.label_index.keep_cached(|number| in_use.contains(&number));
        }
        node_cache
            .affinity_index
            .tidy(waiting.filter_map(|shape| Some(shape.affinity_terms.as_ref()?.number)));
    }

    pub(super) fn book(&mut self, Assignment { node, shape, devices }: &Assignment) {
        self.finder.book(node.id, &shape.demand, devices);
        self.note_booked(shape, node.id);
    }

    pub(super) fn release(&mut self, Assignment { node, shape, devices }: &Assignment) {
        self.finder.release(node.id, &shape.demand, devices);
        self.booked.remove(node.id, &shape.demand);
        if let Some(packer) = &mut self.packer {
            packer.touch(node.id);
            packer.tally.note_unplaced(shape);
        }
    }

    /// The node's actor has released a guaranteed task in the index.
    pub fn task_ended(&mut self, node: NodeId, demand: &Demand) {
        self.booked.remove(node, demand);
    }

    /// A node whose record differs from what has been booked on it. Between steps there is none.
    pub fn misbooked_node(&self, node_cache: &NodeCache) -> Option<NodeId> {
        let mut nodes = node_cache.nodes().map(|node| node.id);
        nodes.find(|&id| {
            node_cache.resources(id).is_some_and(|record| !self.booked.matches(id, &record))
        })
    }

    /// The node's actor has changed its record in the index.
    pub(super) fn freed(&mut self, node: NodeId) {
        self.booked.add_node(node);
        self.search_again(node);
        if let Some(packer) = &mut self.packer {
            packer.touch(node);
        }
    }

    /// Has every search ask the node again.
    pub(super) fn search_again(&mut self, node: NodeId) {
        self.finder.freed(node);
    }

    #[inline]
    fn note_booked(&mut self, shape: &Shape, node: NodeId) {
        self.booked.add(node, &shape.demand);
        if let Some(packer) = &mut self.packer {
            packer.touch(node);
            packer.tally.note_placed(shape);
        }
    }
}
