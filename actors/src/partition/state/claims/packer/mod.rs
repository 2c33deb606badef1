//! Applies the `fragmentation` policy. The mix stands still between revisions, so each demand scores
//! each state once, and keeps the states in order.

mod groups;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use self::groups::{NodeStates, StateId};
use crate::index::NodeIndex;
use crate::model::{
    Demand, Devices, Node, NodeId, NodeResources, NodeSet, ResourceId, Resources, Shape,
};
use crate::partition::state::nodes::{CachedNode, LabelIndex, NodeCache};
use crate::policy::fragmentation::{Audience, Mix, Rank, State, Tally, rounded};

/// A revision reads every node, so the mix is revised once in as many requests as half the nodes,
/// or in this many if that is more.
const REVISION_INTERVAL_MIN: usize = 64;

/// Demands that agree in this many leading bits share a ranking, so that requests which all differ a
/// little do not each score every state.
const LEADING_BITS: u32 = 5;

/// One claim scores no more new states. The rest are left to the next.
const SCORED_MAX: usize = 4096;

/// One claim tries no more nodes by rank, and then takes the node that `pack` would.
const TRIED_MAX: usize = 1024;

/// All rankings are dropped when they have taken this many entries.
const ENTRIES_MAX: usize = 1 << 20;

/// What an empty ranking counts as.
const ENTRIES_PER_RANKING: usize = 16;

/// The nodes as they are.
#[derive(Clone, Copy)]
pub(super) struct NodeView<'a> {
    index: &'a NodeIndex,
    members: &'a [Option<CachedNode>],
    label_index: &'a LabelIndex,
}

#[derive(Clone, Default)]
pub(super) struct Packer {
    pub tally: Tally,
    /// `None` until a task first needs a ranking.
    mix: Option<Mix>,
    groups: NodeStates,
    /// The nodes that may have changed since they were filed, as a list and as a set.
    stale: (Vec<NodeId>, NodeSet),
    /// By rounded demand and audience.
    rankings: FxHashMap<(Resources, Option<usize>), Ranking>,
    entries: usize,
}

#[derive(Clone)]
struct Ranking {
    /// The first of those that share it.
    demand: Demand,
    /// Groups that are gone are dropped when they are met.
    order: BTreeSet<(Rank, StateId)>,
    /// The first group that it has not scored.
    next: StateId,
}

impl Packer {
    pub fn touch(&mut self, node: NodeId) {
        let (list, set) = &mut self.stale;
        if !set.contains(node) {
            set.set(node, true);
            list.push(node);
        }
    }

    /// The first answer that `claim` gives, asked about the nodes from the best down.
    pub fn find<T>(
        &mut self,
        shape: &Shape,
        view: NodeView,
        mut claim: impl FnMut(NodeId, Rank) -> Option<T>,
    ) -> Option<T> {
        self.catch_up(view);
        let mix = self.mix.as_ref()?;
        if self.entries > ENTRIES_MAX {
            (self.rankings, self.entries) = Default::default();
        }
        let audience = mix.audience_of(shape);
        let key = (rounded(&shape.demand, LEADING_BITS), audience);
        let ranking = self.rankings.entry(key).or_insert_with(|| {
            self.entries += ENTRIES_PER_RANKING;
            Ranking { demand: shape.demand.clone(), order: BTreeSet::new(), next: 0 }
        });
        for (id, group) in self.groups.since(ranking.next).take(SCORED_MAX) {
            ranking.next = id + 1;
            if audience.is_none_or(|audience| group.state.admits(audience))
                && let Some(rank) = mix.rank(&group.state, group.worth, &ranking.demand)
            {
                ranking.order.insert((rank, id));
                self.entries += 1;
            }
        }
        let mut gone = Vec::new();
        let members = |&(rank, id): &(Rank, StateId)| {
            let group = self.groups.get(id);
            gone.extend(group.is_none().then_some((rank, id)));
            group.into_iter().flat_map(|group| &group.nodes).map(move |&node| (node, rank))
        };
        let nodes = ranking.order.iter().flat_map(members);
        let found = nodes.take(TRIED_MAX).find_map(|(node, rank)| claim(node, rank));
        for entry in &gone {
            ranking.order.remove(entry);
        }
        found
    }

    /// The best of a few nodes.
    pub fn best_of(
        &mut self,
        demand: &Demand,
        view: NodeView,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Option<(Rank, NodeId)> {
        self.catch_up(view);
        let (mix, mut ranks) = (self.mix.as_ref()?, FxHashMap::default());
        let ranked = |node| {
            let id = self.groups.of(node)?;
            let group = self.groups.get(id)?;
            let rank =
                ranks.entry(id).or_insert_with(|| mix.rank(&group.state, group.worth, demand));
            Some(((*rank)?, node))
        };
        nodes.into_iter().filter_map(ranked).min()
    }

    fn catch_up(&mut self, view: NodeView) {
        let interval = REVISION_INTERVAL_MIN.max(view.members.len() / 2);
        if self.mix.is_none() || self.tally.has_news(interval) {
            self.revise(view);
        }
        let (Some(mix), (list, set)) = (&self.mix, &mut self.stale) else { return };
        // Equal ranks fall to the older group, which must not depend on which node's message came first.
        list.sort_unstable();
        for node in list.drain(..) {
            set.set(node, false);
            self.groups.file(node, view.state(node, mix), mix);
        }
    }

    fn revise(&mut self, view: NodeView) {
        let all = view.gpus(|_| true).max(1.0);
        let share = |audience: &Audience| view.gpus(|node| view.admits(audience, node)) / all;
        self.mix = Some(Mix::new(&self.tally, share));
        self.tally.age();
        (self.groups, self.rankings, self.entries, self.stale) = Default::default();
        view.members.iter().flatten().for_each(|member| self.touch(member.node.id));
    }
}

impl<'a> NodeView<'a> {
    pub fn of(node_cache: &'a NodeCache) -> Self {
        Self {
            index: &node_cache.index,
            members: &node_cache.members,
            label_index: node_cache.affinity_index.label_index(),
        }
    }

    fn admits(&self, audience: &Audience, node: &Node) -> bool {
        audience.has_command == node.runs_commands
            && audience
                .require
                .as_ref()
                .is_none_or(|require| self.label_index.admits(require, node.id, node))
    }

    fn gpus(&self, counts: impl Fn(&Node) -> bool) -> f64 {
        let members = self.members.iter().flatten().filter(|member| counts(&member.node));
        members.map(|member| member.capacity[ResourceId::GPU] as f64).sum()
    }

    fn state(&self, id: NodeId, mix: &Mix) -> Option<State> {
        let node = &self.members.get(id.index())?.as_ref()?.node;
        let resources = self.index.read(id).filter(NodeResources::is_open)?;
        Some(State::new(&resources, mix.audiences(|audience| self.admits(audience, node))))
    }

    /// Whether a task that has just been booked here cost no GPU its use, so that no node is better.
    pub fn is_harmless(&self, demand: &Demand, node: NodeId) -> bool {
        let lacks_gpus = |member: &CachedNode| member.capacity[ResourceId::GPU] == 0;
        demand.resources()[ResourceId::GPU] == 0
            && (self.members[node.index()].as_ref().is_some_and(lacks_gpus)
                || self
                    .index
                    .read(node)
                    .is_some_and(|resources| resources.free()[ResourceId::GPU] <= 0))
    }
}

/// Moves a task that takes one GPU to the one that its rank names, if that is still as it was.
pub(super) fn steer(mut devices: Devices, resources: &NodeResources, rank: Rank) -> Devices {
    let mut gpus = devices.iter_mut().filter(|device| device.resource == ResourceId::GPU);
    let named =
        resources.free_by_device(ResourceId::GPU).find(|&(_, free)| free == i64::from(rank.level));
    if let (Some(only), None, Some((device, _))) = (gpus.next(), gpus.next(), named) {
        *only = device;
    }
    devices
}
