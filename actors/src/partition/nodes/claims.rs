//! Takes assignments in the index, and gives them back.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::packer::{NodeView, steer};
use super::{AffinityOverlay, Assignment, NodeCache, Occupancy};
use crate::model::{Allocation, Demand, Devices, NodeId, NodeResources, Shape, ShapeId};
use crate::policy::fragmentation::Rank;
use crate::policy::node_score;

/// The holds that bind a request, each by its number and with what it leaves of its nodes.
pub(in crate::partition) type Spares<'a> =
    SmallVec<[(usize, &'a FxHashMap<NodeId, NodeResources>); 2]>;

/// Nodes that a shape's search has passed over only because they are held.
#[derive(Clone)]
pub(super) struct Veto {
    holds: SmallVec<[usize; 2]>,
    nodes: Vec<NodeId>,
}

/// The devices for a demand that fits `resources` and what the holds leave of it. `Err` if it fits only
/// the former.
fn fit_unheld(
    demand: &Demand,
    (id, resources): (NodeId, &NodeResources),
    spares: &Spares,
) -> Option<Result<Devices, ()>> {
    let devices = resources.fit(demand).ok()?;
    let mut held = spares.iter().filter_map(|(_, spare)| spare.get(&id)).peekable();
    if held.peek().is_none() {
        return Some(Ok(devices));
    }
    let mut left = resources.clone();
    held.for_each(|spare| left.narrow(spare));
    Some(left.fit(demand).map_err(drop))
}

/// On a held node, only the devices that [`fit_unheld`] gave are known to be spare.
fn steer_unheld(
    devices: Devices,
    (id, resources): (NodeId, &NodeResources),
    rank: Rank,
    spares: &Spares,
) -> Devices {
    let held = spares.iter().any(|(_, spare)| spare.contains_key(&id));
    if held { devices } else { steer(devices, resources, rank) }
}

impl NodeCache {
    /// Books the best node for a task, in room that `spares` leave.
    pub fn claim(&mut self, shape: &Arc<Shape>, spares: &Spares) -> Option<Assignment> {
        let holds = || spares.iter().map(|&(number, _)| number);
        if self.vetoes.get(&shape.id).is_some_and(|veto| !holds().eq(veto.holds.iter().copied())) {
            let lifted = self.vetoes.remove(&shape.id).into_iter().flat_map(|veto| veto.nodes);
            lifted.for_each(|node| self.finder.freed(node));
        }
        shape.require.iter().for_each(|require| self.affinity_index.label_index.cache(require));
        let (search, among) = self.searches.of(shape, &self.finder, &self.affinity_index);
        let affinity = AffinityOverlay::default();
        let mut choose = |id: NodeId, resources: &NodeResources| {
            let member = self.members.get(id.index())?.as_ref()?;
            (member.runs_commands == shape.has_command).then_some(())?;
            (!self.set_aside.excludes(shape, id)).then_some(())?;
            affinity.check(&self.affinity_index, shape, id).ok()?;
            let devices = fit_unheld(&shape.demand, (id, resources), spares)?.ok();
            if devices.is_none() {
                let veto = || Veto { holds: holds().collect(), nodes: Vec::new() };
                self.vetoes.entry(shape.id).or_insert_with(veto).nodes.push(id);
            }
            devices
        };
        let (finder, demand) = (&mut self.finder, &shape.demand);
        let mut found = finder.claim_among(search, demand, among, &mut choose);
        // The index says whether any node fits, so a miss scores nothing.
        if let Some(packer) = &mut self.packer {
            let survey = NodeView {
                index: &self.index,
                members: &self.members,
                label_index: &self.affinity_index.label_index,
            };
            if found.is_none() {
                packer.tally.missed(shape);
            } else if let Some((id, devices)) =
                found.take_if(|(id, _)| !survey.is_harmless(demand, *id))
            {
                finder.release(id, demand, &devices);
                let ranked = packer.find(shape, survey, |id, rank| {
                    among.is_none_or(|nodes| nodes.contains(id)).then_some(())?;
                    let choose = |id, resources: &NodeResources| {
                        Some(steer_unheld(choose(id, resources)?, (id, resources), rank, spares))
                    };
                    Some((id, finder.claim_on(id, demand, choose)?))
                });
                found = ranked.or_else(|| finder.claim_among(search, demand, among, choose));
            }
        }
        let (id, devices) = found?;
        self.note_placed(shape, id, devices)
    }

    /// As [`NodeCache::claim`], among a few nodes.
    pub fn claim_among(
        &mut self,
        shape: &Arc<Shape>,
        nodes: &[NodeId],
        spares: &Spares,
    ) -> Option<Assignment> {
        let (affinity, bucket_of) =
            (AffinityOverlay::default(), node_score::bucket_of(self.policy));
        let choose = |id, resources: &NodeResources| {
            fit_unheld(&shape.demand, (id, resources), spares)?.ok()
        };
        let rank = |&id: &NodeId| {
            let resources =
                self.resources(id).filter(|resources| resources.covers(&shape.demand))?;
            self.eligible(shape, self.node(id)?).ok()?;
            affinity.check(&self.affinity_index, shape, id).ok()?;
            choose(id, &resources).map(|_| (bucket_of(&resources), id))
        };
        // Only releases race with this, so the room is still there.
        let fitting = nodes.iter().filter_map(rank);
        let (id, rank) = if self.packer.is_some() {
            self.least_fragmenting(&shape.demand, fitting.collect())?
        } else {
            (fitting.min()?.1, None)
        };
        let choose = |id, resources: &NodeResources| {
            let devices = choose(id, resources)?;
            Some(match rank {
                Some(rank) => steer_unheld(devices, (id, resources), rank, spares),
                None => devices,
            })
        };
        let devices = self.finder.claim_on(id, &shape.demand, choose)?;
        self.note_placed(shape, id, devices)
    }

    /// Books guaranteed room for an opportunistic task where it runs. It is within the rules already.
    pub fn claim_in_place(&mut self, task: &Allocation, spares: &Spares) -> Option<Assignment> {
        let (shape, id) = (&task.shape, task.node.id);
        let choose = |id, resources: &NodeResources| {
            fit_unheld(&shape.demand, (id, resources), spares)?.ok()
        };
        let devices = self.finder.claim_on(id, &shape.demand, choose)?;
        self.depart(shape, id, Occupancy::Lent);
        self.note_placed(shape, id, devices)
    }

    /// A task counts for the rules, although it has no assignment.
    pub fn arrive(&mut self, shape: &Shape, node: NodeId, occupancy: Occupancy) {
        self.affinity_index.add(shape, node, occupancy, 1);
    }

    /// Of nodes that fit, each with its bucket. One whose room the packer has yet to hear of has no rank.
    fn least_fragmenting(
        &mut self,
        demand: &Demand,
        fitting: Vec<(usize, NodeId)>,
    ) -> Option<(NodeId, Option<Rank>)> {
        let &(_, fullest) = fitting.iter().min()?;
        let survey = NodeView {
            index: &self.index,
            members: &self.members,
            label_index: &self.affinity_index.label_index,
        };
        let best = self.packer.as_mut()?.best_of(demand, survey, fitting.iter().map(|&(_, id)| id));
        Some(best.map_or((fullest, None), |(rank, id)| (id, Some(rank))))
    }

    fn note_booked(&mut self, shape: &Shape, node: NodeId) {
        if let Some(packer) = &mut self.packer {
            packer.touch(node);
            packer.tally.note_placed(shape);
        }
    }

    fn note_placed(
        &mut self,
        shape: &Arc<Shape>,
        id: NodeId,
        devices: Devices,
    ) -> Option<Assignment> {
        self.note_booked(shape, id);
        self.affinity_index.add(shape, id, Occupancy::Placed, 1);
        Some(Assignment { node: Arc::clone(self.node(id)?), shape: Arc::clone(shape), devices })
    }

    /// Whether the shape's last claim passed over a node only because it is held.
    pub fn was_vetoed(&self, shape: ShapeId) -> bool {
        self.vetoes.contains_key(&shape)
    }

    /// The holds of a round end with it.
    pub fn lift_vetoes(&mut self) {
        let lifted = self.vetoes.drain().flat_map(|(_, veto)| veto.nodes);
        lifted.for_each(|node| self.finder.freed(node));
    }

    /// Books an assignment that a plan chose, even if its room is not free yet.
    pub fn book(&mut self, assignment: &Assignment, occupancy: Occupancy) {
        self.finder.book(assignment.node.id, &assignment.shape.demand, &assignment.devices);
        self.note_booked(&assignment.shape, assignment.node.id);
        self.affinity_index.add(&assignment.shape, assignment.node.id, occupancy, 1);
    }

    pub fn unbook(&mut self, assignment: &Assignment, occupancy: Occupancy) {
        self.finder.release(assignment.node.id, &assignment.shape.demand, &assignment.devices);
        if let Some(packer) = &mut self.packer {
            packer.touch(assignment.node.id);
            packer.tally.note_unplaced(&assignment.shape);
        }
        self.depart(&assignment.shape, assignment.node.id, occupancy);
    }

    /// A reserved assignment's task starts.
    pub fn confirm(&mut self, assignment: &Assignment) {
        if assignment.shape.affinity_terms.is_some() {
            self.affinity_index.add(&assignment.shape, assignment.node.id, Occupancy::Placed, 1);
            self.depart(&assignment.shape, assignment.node.id, Occupancy::Nominated);
            self.finder.freed(assignment.node.id);
        }
    }

    /// A task no longer counts for the rules. Those of a node that has left stopped counting then.
    pub fn depart(&mut self, shape: &Shape, node: NodeId, occupancy: Occupancy) {
        if shape.affinity_terms.is_some() && self.node(node).is_some() {
            self.affinity_index.add(shape, node, occupancy, -1);
        }
    }
}
