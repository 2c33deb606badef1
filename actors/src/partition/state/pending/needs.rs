//! What a parked class needs before its turn could change anything, and the least that many need.

use std::time::Duration;

use super::{Place, RequestClass};
use crate::model::{ResourceId, ResourceSet, Shape, Time};
use crate::partition::state::accounting::QueueTree;
use crate::partition::state::nodes::{Freed, Wanted};
use crate::partition::state::rounded::Rounded;
use crate::partition::state::summary_tree::Summary;
use crate::partition::state::task_sizes::TaskSizes;
use crate::policy::app_order::responsiveness;

/// Of one class, or the easiest to meet of several in each respect.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Needs {
    pub may: Abilities,
    /// Of the first request, as it is filed.
    pub first: Place,
    /// In a `responsive` leaf, the first app's predicted length and when it became eligible.
    pub drift: Option<(Duration, Time)>,
    /// Of the smallest task.
    pub task: Rounded,
    /// Of the requests for one task.
    pub single_tasks: TaskSizes,
    /// How many tasks the smallest of the other requests has.
    pub gang_tasks: Option<u32>,
    pub total: Rounded,
    /// The largest total of those that may hold.
    pub largest: Rounded,
    pub asks_for: ResourceSet,
    pub time_limit: Option<Duration>,
    pub deadline: Time,
    /// For how many seconds a budget must last, which is 0 without a time limit.
    pub budgeted_seconds: f32,
    /// The round in which it found no nodes, unless that no longer tells anything.
    pub missed_in: Option<u64>,
    /// A [`selector_bit`] for each kind of task.
    pub selectors: u64,
}

/// What at least one of the classes may do, if its needs are met.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::partition) struct Abilities {
    pub start: bool,
    /// Its app runs already, or no `max_apps` counts it.
    pub pass_max_apps: bool,
    pub hold_nodes: bool,
    pub hold_quota: bool,
    pub evict: bool,
    pub start_a_gang: bool,
    /// It is not exclusive.
    pub share_a_node: bool,
    /// The rest are set for whole queues. A guarantee of one of them covers it wholly.
    pub claim_guarantee: bool,
    /// One covers it in some resource, but not in these.
    pub reclaim: Option<ResourceSet>,
    /// Its leaf lets it evict some task there.
    pub outrank: bool,
    /// Its leaf lets it evict in other queues, below this priority. What runs there changes without its being
    /// filed again, so a search makes the comparison.
    pub outrank_below: Option<i32>,
}

impl Abilities {
    pub fn outrank_any(&self, tree: &QueueTree) -> bool {
        self.outrank
            || self.outrank_below.is_some_and(|priority| tree.outranks_in_any_scope(priority))
    }

    #[inline]
    pub fn add_reclaim(&mut self, passed: Option<ResourceSet>) {
        self.reclaim = self.reclaim.into_iter().chain(passed).reduce(ResourceSet::intersection);
    }
}

/// Selectors share bits if there are many, which costs only needless turns.
pub(super) fn selector_bit(number: u64) -> u64 {
    1 << (2 + number % 62)
}

/// The bit of the tasks with no selector, which go by whether a node runs commands.
pub(super) fn command_bit(has_command: bool) -> u64 {
    1 << u8::from(has_command)
}

fn bit_of(shape: &Shape) -> u64 {
    shape
        .require
        .as_ref()
        .map_or(command_bit(shape.has_command), |require| selector_bit(require.number))
}

impl Needs {
    /// Of a class that may neither hold nor evict.
    pub(super) fn to_start(class: &RequestClass) -> Self {
        let (terms, ask) = (class.terms, class.asked());
        let (mut task, mut selectors) = (Rounded::INFINITE, 0);
        for (shape, _) in &ask.kinds {
            task.lower_to(&Rounded::down(&shape.least()));
            selectors |= bit_of(shape);
        }
        let mut needs = Self {
            may: Abilities {
                start: true,
                pass_max_apps: !terms.adds_an_app,
                start_a_gang: ask.gang.is_some(),
                share_a_node: !ask.is_exclusive(),
                ..Abilities::default()
            },
            first: class.first_place(),
            drift: terms.predicted.map(|predicted| (predicted, class.first().eligible_since)),
            task,
            single_tasks: if ask.tasks == 1 { TaskSizes::of(&task) } else { TaskSizes::NONE },
            gang_tasks: (ask.tasks > 1).then_some(ask.tasks),
            total: Rounded::down(ask.total.resources()),
            largest: Rounded::ZERO,
            asks_for: ask.total.amounts().map(|(resource, _)| resource).collect(),
            time_limit: terms.time_limit,
            deadline: terms.deadline,
            budgeted_seconds: terms.budgeted_time().map_or(0.0, |limit| limit.as_secs_f32()),
            missed_in: class.history.missed_in,
            selectors,
        };
        if let Some(sizing) = &class.sizing {
            needs.total = Rounded::down(&sizing.range.least);
            needs.asks_for = ResourceId::all().collect();
            needs.missed_in.take_if(|_| sizing.was_denied);
        }
        needs
    }

    /// No task here that starts then is stopped earlier.
    #[inline]
    pub fn end(&self, start: Time) -> Option<Time> {
        self.time_limit.map(|limit| (start + limit).min(self.deadline))
    }

    pub fn of_nodes(&self, is_bound_by_holds: bool, now: Time) -> Wanted<'_> {
        Wanted {
            task: &self.task,
            single_tasks: &self.single_tasks,
            gang_tasks: self.gang_tasks,
            since: self.missed_in.map(|round| Freed { round, selectors: self.selectors }),
            is_bound_by_holds,
            runs_until: self.end(now).unwrap_or(Time::NEVER),
            may_share: self.may.share_a_node,
        }
    }

    /// No request here has an earlier place in its leaf, with the ranks of this time.
    pub fn earliest(&self, ranked_at: Time) -> Place {
        let (rank, task) = self.first;
        let drifted = |(predicted, eligible_since)| {
            rank.with_score(responsiveness(eligible_since, ranked_at, predicted))
        };
        (self.drift.map_or(rank, drifted), task)
    }

    /// For classes of which a quota lets only the `admitted` ones start.
    pub(super) fn deny(&mut self, admitted: Option<&Self>, may_evict: bool) {
        let nothing = Self {
            may: Abilities::default(),
            task: Rounded::INFINITE,
            single_tasks: TaskSizes::NONE,
            gang_tasks: None,
            time_limit: None,
            deadline: Time::NEVER,
            missed_in: Some(u64::MAX),
            selectors: 0,
            ..*self
        };
        let admitted = admitted.unwrap_or(&nothing);
        let may = Abilities {
            start: admitted.may.start,
            hold_nodes: admitted.may.hold_nodes,
            evict: if may_evict { self.may.evict } else { admitted.may.evict },
            ..self.may
        };
        // A class that is not admitted may yet evict.
        let task = if may_evict && self.may.evict { self.task } else { admitted.task };
        let Self { first, drift, total, largest, asks_for, budgeted_seconds, .. } = *self;
        *self = Self {
            may,
            first,
            drift,
            total,
            largest,
            asks_for,
            budgeted_seconds,
            task,
            ..*admitted
        };
    }

    pub fn forbid_holds(&mut self) {
        (self.may.hold_nodes, self.may.hold_quota, self.largest) = (false, false, Rounded::ZERO);
    }
}

impl Summary for Needs {
    #[inline]
    fn merge(&mut self, other: &Self) {
        let (mine, theirs) = (&mut self.may, other.may);
        mine.start |= theirs.start;
        mine.pass_max_apps |= theirs.pass_max_apps;
        mine.hold_nodes |= theirs.hold_nodes;
        mine.hold_quota |= theirs.hold_quota;
        mine.evict |= theirs.evict;
        mine.claim_guarantee |= theirs.claim_guarantee;
        mine.start_a_gang |= theirs.start_a_gang;
        mine.share_a_node |= theirs.share_a_node;
        mine.add_reclaim(theirs.reclaim);
        mine.outrank |= theirs.outrank;
        mine.outrank_below = mine.outrank_below.max(theirs.outrank_below);
        self.first = self.first.min(other.first);
        self.drift = self
            .drift
            .zip(other.drift)
            .map(|(mine, theirs)| (mine.0.min(theirs.0), mine.1.min(theirs.1)));
        self.task.lower_to(&other.task);
        self.single_tasks.merge(&other.single_tasks);
        self.gang_tasks = self.gang_tasks.into_iter().chain(other.gang_tasks).min();
        self.total.lower_to(&other.total);
        self.largest.raise_to(&other.largest);
        self.asks_for = self.asks_for.union(other.asks_for);
        self.time_limit = self.time_limit.into_iter().chain(other.time_limit).min();
        self.deadline = self.deadline.min(other.deadline);
        self.budgeted_seconds = self.budgeted_seconds.min(other.budgeted_seconds);
        self.missed_in = self.missed_in.min(other.missed_in);
        self.selectors |= other.selectors;
    }
}
