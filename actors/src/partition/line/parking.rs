//! Takes lanes out of the order until something can help them.

use std::sync::Arc;

use super::lane::{Class, Sharing};
use super::{Cue, Lane, LaneId, Line, Member, Place};
use crate::partition::books::MeterId;

/// What a parked lane waits for. It costs nothing until that changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Berth {
    /// Room on nodes that its rules allow.
    Room,
    /// Room under this meter's maximum.
    Quota(MeterId),
    /// One of the apps that this meter counts to end.
    Apps(MeterId),
    /// A hold ahead of it to end or change.
    Held,
    /// Opportunistic tasks to give back quota, which it may not evict them for.
    Lent,
    /// One of its cues: it has declined room, and a tier is still to open.
    HoldsOut,
    /// Other nodes or maximums: it would not fit if nothing ran.
    Never,
}

impl Line {
    pub fn park(&mut self, id: LaneId, berth: Berth) {
        self.unpark(id);
        self.lanes[id.0].berth = Some(berth);
        self.parked.insert(id);
        self.refile(id);
    }

    pub fn hold_out(&mut self, id: LaneId, cues: Vec<Cue>) {
        self.unpark(id);
        self.lanes[id.0].berth = Some(Berth::HoldsOut);
        self.holdouts.insert(id, cues);
        self.refile(id);
    }

    pub fn wake(&mut self, id: LaneId) {
        self.unpark(id);
        self.refile(id);
    }

    pub(super) fn unpark(&mut self, id: LaneId) {
        match self.lanes[id.0].berth.take() {
            Some(Berth::HoldsOut) => self.holdouts.remove(id),
            Some(_) => _ = self.parked.remove(&id),
            None => {}
        }
    }

    /// Wakes every lane, and forgets what was learnt under the old nodes or rules.
    pub fn start_afresh(&mut self) {
        self.lanes.iter_mut().for_each(|(_, lane)| (lane.viable, lane.shut_out) = (false, None));
        let asleep: Vec<_> = self.parked.iter().copied().chain(self.holdouts.all()).collect();
        asleep.into_iter().for_each(|id| self.wake(id));
    }

    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty() || !self.holdouts.is_empty()
    }

    /// Without those that hold out.
    pub fn parked(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.parked.iter().map(|&id| (id, &self[id]))
    }

    /// Gives the lane's first run, which has a wish, its group's own lane, so that it blocks nobody.
    pub fn set_aside(&mut self, id: LaneId) -> LaneId {
        self.set_run_aside(id, self.first_run(id))
    }

    pub(super) fn set_run_aside(&mut self, id: LaneId, (rank, end): Place) -> LaneId {
        let lane = &self[id];
        if matches!(lane.class.sharing, Sharing::Gang(_) | Sharing::Aside(_)) {
            return id;
        }
        let shape = lane.member(rank).tasks.wish_of(end).expect("the run has a wish").shape.id;
        let class = Class { shape, sharing: Sharing::Aside(rank.app), ..lane.class };
        self.move_run(id, (rank, end), class)
    }

    /// Moves the lane's first run, which holds out but has no room at all, away from those that may
    /// hold or evict. Returns whether it was not there yet.
    ///
    /// An app may have thousands that prefer nodes. They share a lane, so that freed room costs
    /// one try, and their waits end in about their order. Those of `delay_or` may end in any.
    pub fn rest(&mut self, id: LaneId) -> bool {
        let (lane, run) = (&self[id], self.first_run(id));
        if matches!(lane.class.sharing, Sharing::Gang(_) | Sharing::Resting(_)) {
            return false;
        }
        let to = if lane.first().wish().is_some_and(|wish| wish.nodes().is_empty()) {
            self.set_aside(id)
        } else {
            self.move_run(id, run, Class { sharing: Sharing::Resting(run.0.app), ..lane.home() })
        };
        self.wake(to);
        to != id
    }

    /// Puts the first run of a lane that was set aside back among its like, and returns their lane.
    pub fn rejoin(&mut self, id: LaneId) -> Option<LaneId> {
        let class = self[id].home();
        matches!(self[id].class.sharing, Sharing::Aside(_) | Sharing::Resting(_))
            .then(|| self.move_run(id, self.first_run(id), class))
    }

    fn first_run(&self, id: LaneId) -> Place {
        (self[id].first_rank(), self[id].first().tasks.first_end().expect("no member is empty"))
    }

    fn move_run(&mut self, from: LaneId, (rank, end): Place, class: Class) -> LaneId {
        let lane = &mut self.lanes[from.0];
        let ask = Arc::clone(&lane.ask);
        let member = lane.member_mut(rank);
        let (tasks, wish) = member.tasks.remove_run(end).expect("the member has this run");
        let (app, since, emptied) =
            (Arc::clone(&member.app), member.since, member.tasks.is_empty());
        if emptied {
            lane.members.remove(&rank);
        }
        let [leaves, enters] =
            [lane.class, class].map(|class| matches!(class.sharing, Sharing::Aside(_)));
        if let Some(wish) = wish.as_ref().filter(|_| enters || leaves && emptied) {
            self.groups_mut(app.id).note_aside(wish, enters);
        }
        let to = self.lane_of(class, || ask);
        let lanes = &mut self.waiters.get_mut(&app.id).expect("a member is a waiter").lanes;
        if emptied {
            lanes.remove(&from);
        }
        lanes.insert(to);
        self[to].oldest = self[to].oldest.min(since);
        let members = &mut self.lanes[to.0].members;
        members.entry(rank).or_insert_with(|| Member::new(app, since)).add(tasks, wish, since);
        self.refile(to);
        self.refile(from);
        to
    }
}
