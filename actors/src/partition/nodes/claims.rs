//! Takes seats in the index, and gives them back.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::packer::{Survey, steer};
use super::{Crowd, Fleet, Seat, Standing};
use crate::model::{Allocation, Demand, Devices, NodeId, Room, Shape, ShapeId};
use crate::policy::fragmentation::Rank;
use crate::policy::node_score;

/// The holds that bind a request, each by its number and with what it leaves of its nodes.
pub(in crate::partition) type Spares<'a> = SmallVec<[(usize, &'a FxHashMap<NodeId, Room>); 2]>;

/// Nodes that a shape's search has passed over only because they are held.
#[derive(Clone)]
pub(super) struct Veto {
    holds: SmallVec<[usize; 2]>,
    nodes: Vec<NodeId>,
}

/// The devices for a demand that fits `room` and what the holds leave of it. `Err` if it fits only
/// the former.
fn fit_unheld(
    demand: &Demand,
    (id, room): (NodeId, &Room),
    spares: &Spares,
) -> Option<Result<Devices, ()>> {
    let devices = room.fit(demand).ok()?;
    let mut held = spares.iter().filter_map(|(_, spare)| spare.get(&id)).peekable();
    if held.peek().is_none() {
        return Some(Ok(devices));
    }
    let mut left = room.clone();
    held.for_each(|spare| left.narrow(spare));
    Some(left.fit(demand).map_err(drop))
}

/// On a held node, only the devices that [`fit_unheld`] gave are known to be spare.
fn steer_unheld(
    devices: Devices,
    (id, room): (NodeId, &Room),
    rank: Rank,
    spares: &Spares,
) -> Devices {
    let held = spares.iter().any(|(_, spare)| spare.contains_key(&id));
    if held { devices } else { steer(devices, room, rank) }
}

impl Fleet {
    /// Books the best node for a task, in room that `spares` leave.
    pub fn claim(&mut self, shape: &Arc<Shape>, spares: &Spares) -> Option<Seat> {
        let holds = || spares.iter().map(|&(number, _)| number);
        if self.vetoes.get(&shape.id).is_some_and(|veto| !holds().eq(veto.holds.iter().copied())) {
            let lifted = self.vetoes.remove(&shape.id).into_iter().flat_map(|veto| veto.nodes);
            lifted.for_each(|node| self.finder.freed(node));
        }
        shape.require.iter().for_each(|require| self.neighbours.atlas.cache(require));
        let (search, among) = self.searches.of(shape, &self.finder, &self.neighbours);
        let crowd = Crowd::default();
        let mut choose = |id: NodeId, room: &Room| {
            let member = self.members.get(id.index())?.as_ref()?;
            (member.runs_commands == shape.has_command).then_some(())?;
            (!self.set_aside.excludes(shape, id)).then_some(())?;
            crowd.check(&self.neighbours, shape, id).ok()?;
            let devices = fit_unheld(&shape.demand, (id, room), spares)?.ok();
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
            let survey = Survey {
                index: &self.index,
                members: &self.members,
                atlas: &self.neighbours.atlas,
            };
            if found.is_none() {
                packer.tally.missed(shape);
            } else if let Some((id, devices)) =
                found.take_if(|(id, _)| !survey.is_harmless(demand, *id))
            {
                finder.release(id, demand, &devices);
                let ranked = packer.find(shape, survey, |id, rank| {
                    among.is_none_or(|nodes| nodes.contains(id)).then_some(())?;
                    let choose = |id, room: &Room| {
                        Some(steer_unheld(choose(id, room)?, (id, room), rank, spares))
                    };
                    Some((id, finder.claim_on(id, demand, choose)?))
                });
                found = ranked.or_else(|| finder.claim_among(search, demand, among, choose));
            }
        }
        let (id, devices) = found?;
        self.seated(shape, id, devices)
    }

    /// As [`Fleet::claim`], among a few nodes.
    pub fn claim_among(
        &mut self,
        shape: &Arc<Shape>,
        nodes: &[NodeId],
        spares: &Spares,
    ) -> Option<Seat> {
        let (crowd, bucket_of) = (Crowd::default(), node_score::bucket_of(self.policy));
        let choose = |id, room: &Room| fit_unheld(&shape.demand, (id, room), spares)?.ok();
        let rank = |&id: &NodeId| {
            let room = self.room(id).filter(|room| room.covers(&shape.demand))?;
            self.eligible(shape, self.node(id)?).ok()?;
            crowd.check(&self.neighbours, shape, id).ok()?;
            choose(id, &room).map(|_| (bucket_of(&room), id))
        };
        // Only releases race with this, so the room is still there.
        let fitting = nodes.iter().filter_map(rank);
        let (id, rank) = if self.packer.is_some() {
            self.least_fragmenting(&shape.demand, fitting.collect())?
        } else {
            (fitting.min()?.1, None)
        };
        let choose = |id, room: &Room| {
            let devices = choose(id, room)?;
            Some(match rank {
                Some(rank) => steer_unheld(devices, (id, room), rank, spares),
                None => devices,
            })
        };
        let devices = self.finder.claim_on(id, &shape.demand, choose)?;
        self.seated(shape, id, devices)
    }

    /// Books guaranteed room for an opportunistic task where it runs. It is within the rules already.
    pub fn claim_in_place(&mut self, task: &Allocation, spares: &Spares) -> Option<Seat> {
        let (shape, id) = (&task.shape, task.node.id);
        let choose = |id, room: &Room| fit_unheld(&shape.demand, (id, room), spares)?.ok();
        let devices = self.finder.claim_on(id, &shape.demand, choose)?;
        self.depart(shape, id, Standing::Lent);
        self.seated(shape, id, devices)
    }

    /// A task counts for the rules, although it has no seat.
    pub fn arrive(&mut self, shape: &Shape, node: NodeId, standing: Standing) {
        self.neighbours.add(shape, node, standing, 1);
    }

    /// Of nodes that fit, each with its bucket. One whose room the packer has yet to hear of has no rank.
    fn least_fragmenting(
        &mut self,
        demand: &Demand,
        fitting: Vec<(usize, NodeId)>,
    ) -> Option<(NodeId, Option<Rank>)> {
        let &(_, fullest) = fitting.iter().min()?;
        let survey =
            Survey { index: &self.index, members: &self.members, atlas: &self.neighbours.atlas };
        let best = self.packer.as_mut()?.best_of(demand, survey, fitting.iter().map(|&(_, id)| id));
        Some(best.map_or((fullest, None), |(rank, id)| (id, Some(rank))))
    }

    fn note_seat(&mut self, shape: &Shape, node: NodeId) {
        if let Some(packer) = &mut self.packer {
            packer.touch(node);
            packer.tally.seated(shape);
        }
    }

    fn seated(&mut self, shape: &Arc<Shape>, id: NodeId, devices: Devices) -> Option<Seat> {
        self.note_seat(shape, id);
        self.neighbours.add(shape, id, Standing::Placed, 1);
        Some(Seat { node: Arc::clone(self.node(id)?), shape: Arc::clone(shape), devices })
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

    /// Books a seat that a plan chose, even if its room is not free yet.
    pub fn book(&mut self, seat: &Seat, standing: Standing) {
        self.finder.book(seat.node.id, &seat.shape.demand, &seat.devices);
        self.note_seat(&seat.shape, seat.node.id);
        self.neighbours.add(&seat.shape, seat.node.id, standing, 1);
    }

    pub fn unbook(&mut self, seat: &Seat, standing: Standing) {
        self.finder.release(seat.node.id, &seat.shape.demand, &seat.devices);
        if let Some(packer) = &mut self.packer {
            packer.touch(seat.node.id);
            packer.tally.unseated(&seat.shape);
        }
        self.depart(&seat.shape, seat.node.id, standing);
    }

    /// A reserved seat's task starts.
    pub fn confirm(&mut self, seat: &Seat) {
        if seat.shape.company.is_some() {
            self.neighbours.add(&seat.shape, seat.node.id, Standing::Placed, 1);
            self.depart(&seat.shape, seat.node.id, Standing::Reserved);
            self.finder.freed(seat.node.id);
        }
    }

    /// A task no longer counts for the rules. Those of a node that has left stopped counting then.
    pub fn depart(&mut self, shape: &Shape, node: NodeId, standing: Standing) {
        if shape.company.is_some() && self.node(node).is_some() {
            self.neighbours.add(shape, node, standing, -1);
        }
    }
}
