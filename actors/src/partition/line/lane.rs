//! The waiting requests of one leaf that the same things block.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::runs::{Runs, Wish};
use super::{Ask, Berth, Clock};
use crate::model::{App, AppId, QueueId, Shape, ShapeId, TaskId, Time};
use crate::partition::books::PayerId;
use crate::partition::holds::HoldHistory;
use crate::partition::nodes::Stamp;
use crate::partition::preemption::HuntHistory;
use crate::policy::app_order::Rank;

/// Where a request stands in its leaf: by its app's rank, then by its task's number.
pub(in crate::partition) type Place = (Rank, u32);

/// What decides, beside the tasks themselves, whether an app's requests may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition) struct Terms {
    pub leaf: QueueId,
    pub payer: PayerId,
    pub time_limit: Option<Duration>,
    /// The app holds no room yet, and some `max_apps` counts it once it does.
    pub adds_an_app: bool,
    pub never_preempts: bool,
}

/// What the requests of a lane have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub terms: Terms,
    pub shape: ShapeId,
    pub sharing: Sharing,
}

/// Whose requests a lane has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sharing {
    Everyone,
    /// A gang's minimum.
    Gang(AppId),
    /// One group with a preference.
    Aside(AppId),
    /// An app's groups that hold out, while they have no room at all.
    Resting(AppId),
}

#[derive(Clone, Debug)]
pub(in crate::partition) struct Lane {
    pub terms: Terms,
    pub ask: Arc<Ask>,
    pub(super) class: Class,
    pub(super) members: BTreeMap<Rank, Member>,
    /// As filed in its leaf, if it is not parked.
    pub(super) place: Option<Place>,
    pub(super) berth: Option<Berth>,
    /// How many holds were ahead of it when it was parked.
    pub holds_ahead: usize,
    /// No member has waited since before this.
    pub oldest: Time,
    /// When it last failed to start.
    pub tried: Stamp,
    /// When its rules were last found to keep it off the nodes, whatever room they had.
    pub shut_out: Option<Stamp>,
    /// Whether it has been found to fit empty nodes since they last changed.
    pub viable: bool,
    pub hunts: HuntHistory,
}

/// One app's requests in a lane. A gang's minimum stands as its lowest task.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Member {
    pub app: Arc<App>,
    pub(super) tasks: Runs,
    pub since: Time,
    pub holds: Option<Box<HoldHistory>>,
}

/// A request that has left the line.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Request {
    pub app: Arc<App>,
    pub ask: Arc<Ask>,
    /// For a gang, the lowest of its core.
    pub task: TaskId,
    pub wish: Option<Box<Wish>>,
    pub(super) clock: Option<Clock>,
    pub since: Time,
}

impl Lane {
    pub fn berth(&self) -> Option<Berth> {
        self.berth
    }

    /// The class of its tasks while they are not set aside.
    pub(super) fn home(&self) -> Class {
        Class { shape: self.ask.kinds[0].0.id, sharing: Sharing::Everyone, ..self.class }
    }

    pub fn first(&self) -> &Member {
        self.members.values().next().expect("no lane is empty")
    }

    pub fn first_mut(&mut self) -> &mut Member {
        self.members.values_mut().next().expect("no lane is empty")
    }

    pub fn member(&self, rank: Rank) -> &Member {
        &self.members[&rank]
    }

    pub fn member_mut(&mut self, rank: Rank) -> &mut Member {
        self.members.get_mut(&rank).expect("the member is in this lane")
    }

    pub fn ranks(&self) -> impl Iterator<Item = Rank> {
        self.members.keys().copied()
    }

    pub fn rank_after(&self, rank: Rank) -> Option<Rank> {
        self.members.range(rank..).map(|(&other, _)| other).find(|&other| other != rank)
    }

    /// The lowest task of a member, if it is one, that is not below `from`.
    pub fn task_from(&self, rank: Rank, from: TaskId) -> Option<TaskId> {
        self.members.get(&rank)?.tasks.lowest_from(from)
    }

    pub fn first_rank(&self) -> Rank {
        *self.members.keys().next().expect("no lane is empty")
    }

    /// The first member that has waited this long. Newcomers ahead of it do not stop it from holding
    /// or evicting.
    pub fn senior(&mut self, wait: Duration, now: Time) -> Option<Rank> {
        (self.oldest + wait <= now).then_some(())?;
        let senior = self.members.iter().find(|(_, member)| member.since + wait <= now);
        if senior.is_none() {
            self.oldest = self.members().map(|member| member.since).min()?;
        }
        senior.map(|(&rank, _)| rank)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    /// Each request in order, with its place.
    pub fn requests(&self) -> impl Iterator<Item = (Place, &Member)> {
        self.members
            .iter()
            .flat_map(|(&rank, member)| member.tasks.ends().map(move |end| ((rank, end), member)))
    }
}

impl Request {
    /// Of a request for one task.
    pub fn shape(&self) -> &Arc<Shape> {
        self.wish.as_ref().map_or(&self.ask.kinds[0].0, |wish| &wish.shape)
    }

    pub fn clock(&self) -> Option<Clock> {
        self.clock
    }
}

impl Member {
    pub(super) fn new(app: Arc<App>, since: Time) -> Self {
        Self { app, tasks: Runs::default(), since, holds: None }
    }

    pub(super) fn add(&mut self, tasks: Range<u32>, wish: Option<Box<Wish>>, since: Time) {
        self.tasks.insert(tasks, wish);
        self.since = self.since.min(since);
    }

    /// Of its next request.
    pub fn wish(&self) -> Option<&Wish> {
        self.tasks.wish()
    }

    pub(super) fn wish_mut(&mut self) -> Option<&mut Wish> {
        self.tasks.wish_mut()
    }

    /// How many requests it has here.
    pub fn len(&self) -> u64 {
        self.tasks.len()
    }

    pub fn next_task(&self) -> TaskId {
        self.tasks.lowest().expect("no member is empty")
    }
}
