//! Applies the `fragmentation` policy. A claim scores a shortlist of the nodes' states, so its cost
//! depends neither on the size of the cluster nor on how many distinct requests there are.

mod groups;
mod shortlists;

use rustc_hash::FxHashMap;

use self::groups::{EqualNodes, NodeStates};
use self::shortlists::StateId;
use crate::index::NodeIndex;
use crate::model::{Demand, Devices, Node, NodeId, NodeResources, NodeSet, ResourceId, Shape};
use crate::partition::state::nodes::{CachedNode, LabelIndex, NodeCache};
use crate::policy::fragmentation::{Audience, Mix, Rank, State, Tally};

/// A revision reads every node, so the mix is revised once in as many requests as half the nodes,
/// or in this many if that is more.
const REVISION_INTERVAL_MIN: usize = 64;

/// How many states a claim takes from each of the two shortlists. It takes the next length only if
/// all their nodes refuse.
const SHORTLIST_LENGTHS: [usize; 3] = [32, 128, 512];

/// One claim tries no more nodes by rank, and then takes the node that `pack` would.
const TRIED_MAX: usize = 1024;

/// Ranks kept for a run of identical tasks.
const RANKS_KEPT_MAX: usize = 4096;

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
    /// `None` until a task first needs a rank.
    mix: Option<Mix>,
    groups: NodeStates,
    /// The nodes that may have changed since they were filed, as a list and as a set.
    stale: (Vec<NodeId>, NodeSet),
    ranks: Ranks,
}

/// The states' ranks for the latest demand. They hold until the mix is revised.
#[derive(Clone, Default)]
struct Ranks {
    demand: Option<Demand>,
    by_state: FxHashMap<StateId, Option<Rank>>,
    scored: u64,
}

impl Ranks {
    fn keep_only_for(&mut self, demand: &Demand) {
        if self.demand.as_ref() != Some(demand) || self.by_state.len() > RANKS_KEPT_MAX {
            self.demand = Some(demand.clone());
            self.by_state.clear();
        }
    }

    fn of(&mut self, id: StateId, group: &EqualNodes, mix: &Mix) -> Option<Rank> {
        let demand = self.demand.as_ref()?;
        *self.by_state.entry(id).or_insert_with(|| {
            self.scored += 1;
            mix.rank(&group.state, group.worth, demand)
        })
    }
}

impl Packer {
    pub fn touch(&mut self, node: NodeId) {
        let (list, set) = &mut self.stale;
        if !set.contains(node) {
            set.set(node, true);
            list.push(node);
        }
    }

    pub fn states_scored(&self) -> u64 {
        self.ranks.scored
    }

    /// The first answer that `claim` gives, asked about the nodes that `passes` from the best down.
    pub fn find<T>(
        &mut self,
        shape: &Shape,
        view: NodeView,
        passes: impl Fn(NodeId) -> bool,
        mut claim: impl FnMut(NodeId, Rank) -> Option<T>,
    ) -> Option<T> {
        self.catch_up(view);
        self.ranks.keep_only_for(&shape.demand);
        let (mix, groups) = (self.mix.as_ref()?, &self.groups);
        let (audience, mut refused) = (mix.audience_of(shape), Vec::new());
        let mut tries = 0..TRIED_MAX;
        let candidates = |id| {
            let nodes = groups.get(id).nodes.iter().take(TRIED_MAX);
            nodes.copied().filter(|&node| passes(node))
        };
        for length in SHORTLIST_LENGTHS {
            let listed = groups.shortlists().first(&shape.demand, audience, length);
            let is_open = |&id: &StateId| {
                refused.binary_search(&id).is_err() && candidates(id).next().is_some()
            };
            let rank = |id| Some((self.ranks.of(id, groups.get(id), mix)?, id));
            let mut ranked: Vec<_> =
                listed.iter().copied().filter(is_open).filter_map(rank).collect();
            ranked.sort_unstable();
            for (rank, id) in ranked {
                for node in candidates(id) {
                    tries.next()?;
                    if let Some(found) = claim(node, rank) {
                        return Some(found);
                    }
                }
            }
            if listed.len() == refused.len() {
                break;
            }
            refused = listed;
        }
        None
    }

    /// The best of a few nodes.
    pub fn best_of(
        &mut self,
        demand: &Demand,
        view: NodeView,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Option<(Rank, NodeId)> {
        self.catch_up(view);
        self.ranks.keep_only_for(demand);
        let mix = self.mix.as_ref()?;
        let ranked = |node| {
            let id = self.groups.of(node)?;
            Some((self.ranks.of(id, self.groups.get(id), mix)?, node))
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
        (self.groups, self.ranks.demand, self.stale) = Default::default();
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
