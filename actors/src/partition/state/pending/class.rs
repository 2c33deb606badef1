//! The waiting requests of one leaf that the same things block.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::filing::Filing;
use super::history::{ClassHistory, HoldHistory};
use super::runs::{LocalityPreference, TaskRanges};
use super::sizing::Sizing;
use super::{Ask, BlockedOn, DelayClock};
use crate::model::{App, AppId, AppOrder, ExternalLimit, QueueId, Shape, ShapeId, TaskId, Time};
use crate::partition::state::accounting::{AccountId, Accounting, AppInfo, ChainId};
use crate::policy::app_order::{Rank, responsiveness};

/// Where a request stands in its leaf: by its app's rank, then by its task's number.
pub(in crate::partition) type Place = (Rank, u32);

/// What decides, beside the tasks themselves, whether an app's requests may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition) struct AdmissionTerms {
    pub leaf: QueueId,
    pub chain: ChainId,
    /// The account of the app's user, in a `fair` leaf.
    pub user: Option<AccountId>,
    pub has_budget: bool,
    /// The app's, or in a class of an app with none, the external limit of the class's tasks.
    pub time_limit: Option<Duration>,
    /// The deadline of the tasks' external limit, or [`Time::NEVER`].
    pub deadline: Time,
    pub has_app_limit: bool,
    /// The app is charged for no task yet, and some `max_apps` counts it once it is.
    pub adds_an_app: bool,
    pub never_preempts: bool,
    /// The app's predicted length, in a `responsive` leaf. Apps with the same one never change places, so
    /// inside a class they are filed first come, first served.
    pub predicted: Option<Duration>,
}

impl AdmissionTerms {
    pub fn of(info: &AppInfo, accounting: &Accounting) -> Self {
        let request = &info.app.request;
        Self {
            leaf: info.app.queue_id,
            chain: info.chain,
            user: accounting.accounts().user_of(info.chain),
            has_budget: accounting.accounts().has_budget(info.chain),
            time_limit: request.time_limit,
            deadline: Time::NEVER,
            has_app_limit: request.time_limit.is_some(),
            never_preempts: request.never_preempts,
            predicted: (info.order == AppOrder::Responsive).then_some(info.predicted),
            adds_an_app: info.charged == 0
                && accounting.accounts().counts_apps(info.chain)
                && info.app.counts_towards_max_apps(),
        }
    }

    /// The terms of a class whose requests have this external limit.
    #[inline]
    pub(super) fn with_external_limit(self, limit: Option<ExternalLimit>) -> Self {
        if self.has_app_limit {
            return self;
        }
        let deadline = limit.map_or(Time::NEVER, |limit| limit.deadline);
        Self { time_limit: limit.map(|limit| limit.length), deadline, ..self }
    }

    /// By when a task that starts then has been stopped.
    #[inline]
    pub fn end(self, start: Time) -> Option<Time> {
        self.time_limit.map(|limit| (start + limit).min(self.deadline))
    }

    /// The time that a budget must cover before a request starts.
    pub fn budgeted_time(self) -> Option<Duration> {
        self.time_limit.filter(|_| self.has_app_limit)
    }

    /// The rank in its leaf of an app that is `filed` so, but for that of its user.
    pub fn present_rank(self, filed: Rank, eligible_since: Time, now: Time) -> Rank {
        self.predicted.map_or(filed, |predicted| {
            filed.with_score(responsiveness(eligible_since, now, predicted))
        })
    }
}

/// What the requests of a class have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ClassKey {
    pub terms: AdmissionTerms,
    pub shape: ShapeId,
    pub sharing: Sharing,
}

/// Whose requests a class has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sharing {
    Everyone,
    /// A gang's minimum.
    Gang(AppId),
    /// One group with a preference.
    Aside(AppId),
    /// An app's groups that hold out, while they fit no node.
    Resting(AppId),
}

#[derive(Clone, Debug)]
pub(in crate::partition) struct RequestClass {
    pub terms: AdmissionTerms,
    pub ask: Arc<Ask>,
    /// Set if its requests are exclusive or have fallbacks.
    pub sizing: Option<Box<Sizing>>,
    pub(super) key: ClassKey,
    pub(super) members: BTreeMap<Rank, AppRequests>,
    /// As filed in its leaf or under its user, if it is not parked.
    pub(super) place: Option<Place>,
    pub(super) blocked_on: Option<BlockedOn>,
    /// If it is in the backlog.
    pub(super) filing: Option<Filing>,
    /// No request has waited since before this.
    pub oldest: Time,
    pub history: ClassHistory,
}

/// One app's requests in a class. A gang's minimum stands as its lowest task.
#[derive(Clone, Debug)]
pub(in crate::partition) struct AppRequests {
    pub app: Arc<App>,
    pub(super) tasks: TaskRanges,
    pub since: Time,
    /// That of the whole app, which orders it in a `responsive` leaf.
    pub(super) eligible_since: Time,
    pub(super) holds: Option<Box<HoldHistory>>,
}

/// A request that is no longer pending.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Request {
    pub app: Arc<App>,
    pub ask: Arc<Ask>,
    /// For a gang, the lowest of its core.
    pub task: TaskId,
    pub preference: Option<Box<LocalityPreference>>,
    pub(super) clock: Option<DelayClock>,
    pub since: Time,
}

impl RequestClass {
    pub fn blocked_on(&self) -> Option<BlockedOn> {
        self.blocked_on
    }

    /// The class's `ask`, before a node's size or a fallback was put in the place of any task's.
    pub fn asked(&self) -> &Arc<Ask> {
        self.sizing.as_ref().map_or(&self.ask, |sizing| &sizing.asked)
    }

    /// The class's request at each size, if it has fallbacks, and otherwise its `ask`.
    pub fn sizes(&self) -> &[Arc<Ask>] {
        let with_fallbacks = self.sizing.as_ref().filter(|sizing| sizing.sizes.len() > 1);
        with_fallbacks.map_or(std::slice::from_ref(&self.ask), |sizing| &sizing.sizes)
    }

    /// The plain shapes of its tasks, at each of [`RequestClass::sizes`].
    pub fn shapes(&self) -> impl Iterator<Item = &Arc<Shape>> + Clone {
        self.sizes().iter().flat_map(|ask| &ask.kinds).map(|(shape, _)| shape)
    }

    /// The class of its tasks while they are not set aside.
    pub(super) fn home(&self) -> ClassKey {
        ClassKey { shape: self.asked().kinds[0].0.id, sharing: Sharing::Everyone, ..self.key }
    }

    pub fn first(&self) -> &AppRequests {
        self.members.first_key_value().expect("no class is empty").1
    }

    pub(super) fn first_mut(&mut self) -> &mut AppRequests {
        self.members.first_entry().expect("no class is empty").into_mut()
    }

    pub fn requests_of(&self, rank: Rank) -> &AppRequests {
        &self.members[&rank]
    }

    pub(super) fn requests_of_mut(&mut self, rank: Rank) -> &mut AppRequests {
        self.members.get_mut(&rank).expect("the app is in this class")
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
        *self.members.keys().next().expect("no class is empty")
    }

    /// With the rank that its first app is filed under.
    pub(super) fn first_place(&self) -> Place {
        let (&rank, member) = self.members.first_key_value().expect("no class is empty");
        (rank, member.tasks.first_end().expect("no app in a class is empty"))
    }

    pub(super) fn first_waiting_for(&mut self, wait: Duration, now: Time) -> Option<Rank> {
        (self.oldest + wait <= now).then_some(())?;
        let senior = self.members.iter().find(|(_, member)| member.since + wait <= now);
        if senior.is_none() {
            self.oldest = self.members().map(|member| member.since).min()?;
        }
        senior.map(|(&rank, _)| rank)
    }

    pub fn members(&self) -> impl Iterator<Item = &AppRequests> {
        self.members.values()
    }
}

impl Request {
    /// Of a request for one task.
    pub fn shape(&self) -> &Arc<Shape> {
        self.preference.as_ref().map_or(&self.ask.kinds[0].0, |preference| &preference.shape)
    }

    /// Has a request for one task take the size of this plain shape.
    pub fn resize(&mut self, shape: &Arc<Shape>) {
        if self.ask.kinds[0].0.id != shape.id {
            self.ask = Arc::new(Ask::task(Arc::clone(shape)));
            self.size_preference();
        }
    }

    /// A waiting task's preference has its first size, whichever its class has tried.
    pub(super) fn size_preference(&mut self) {
        if let Some(preference) = self.preference.as_mut().filter(|_| self.ask.gang.is_none()) {
            preference.shape = preference.shape.at_size(self.ask.kinds[0].0.size()).into_owned();
        }
    }

    pub fn clock(&self) -> Option<DelayClock> {
        self.clock
    }
}

impl AppRequests {
    pub(super) fn new(app: Arc<App>, since: Time, eligible_since: Time) -> Self {
        Self { app, tasks: TaskRanges::default(), since, eligible_since, holds: None }
    }

    pub(super) fn add(
        &mut self,
        tasks: Range<u32>,
        preference: Option<Box<LocalityPreference>>,
        since: Time,
    ) {
        self.tasks.insert(tasks, preference);
        self.since = self.since.min(since);
    }

    /// Of its next request.
    pub fn preference(&self) -> Option<&LocalityPreference> {
        self.tasks.preference()
    }

    pub(super) fn preference_mut(&mut self) -> Option<&mut LocalityPreference> {
        self.tasks.preference_mut()
    }

    /// How many requests it has here.
    pub fn len(&self) -> u64 {
        self.tasks.len()
    }

    /// The end of the task's run, and how many of that run come before the task.
    pub fn position_of(&self, task: TaskId) -> Option<(u32, u32)> {
        self.tasks.run_with(task).map(|run| (run.end, task.0 - run.start))
    }

    pub fn next_task(&self) -> TaskId {
        self.tasks.lowest().expect("no app in a class is empty")
    }
}
