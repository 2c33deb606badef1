//! Allocate: starts a class's first request, if admission and placement both let it.

pub(in crate::partition) mod locality_wait;

use std::sync::Arc;

use super::Round;
use super::preempt::{nominations, recall};
use crate::messages::ExternalTask;
use crate::model::{Allocation, App, AppOrder, GangRole, Shape, Time, Usage};
use crate::partition::checks::admission;
use crate::partition::checks::admission::{Applicant, Denial, DenialReason};
use crate::partition::placement::request::Unplaced;
use crate::partition::placement::{request, task, topology};
use crate::partition::state::{
    Accounting, Arrival, Assignment, Assignments, BackfillHolds, BlockedOn, Claims, ClassId,
    NodeCache, Nomination, Partition, QueueTree, RequestClass, RetryReason, Spares, Wait,
};

/// The first test that a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Miss {
    Denied(Denial),
    /// Opportunistic tasks have its quota, and it could not count on starting once they had left.
    Lent,
    Unplaced(Unplaced),
}

impl Miss {
    pub fn blocked_on(self) -> BlockedOn {
        match self {
            Self::Lent | Self::Denied(Denial { is_for_loans: true, .. }) => BlockedOn::Lent,
            Self::Denied(Denial { account, reason, .. }) => match reason {
                DenialReason::Budget { renews_at: Some(_), .. } => BlockedOn::Budget,
                DenialReason::Budget { renews_at: None, .. } => BlockedOn::Never,
                DenialReason::MaxApps { .. } => BlockedOn::Apps(account),
                DenialReason::Max { .. } => BlockedOn::Quota(account),
                DenialReason::Held { .. } => BlockedOn::BackfillHold,
            },
            Self::Unplaced(Unplaced::NoResources) => BlockedOn::Resources,
            Self::Unplaced(Unplaced::Held) => BlockedOn::BackfillHold,
            Self::Unplaced(Unplaced::Declined | Unplaced::Yields(_)) => BlockedOn::LocalityDelay,
        }
    }

    pub fn lacks_nodes(self) -> bool {
        matches!(self, Self::Unplaced(Unplaced::NoResources | Unplaced::Held))
    }

    /// Whether holding or evicting could help.
    pub fn may_contend(self) -> bool {
        self.lacks_nodes() || matches!(self.blocked_on(), BlockedOn::Quota(_))
    }
}

/// A request that did not start. Its class may be another than was tried, if that yielded its turn.
pub(in crate::partition) struct Missed {
    pub class: ClassId,
    pub miss: Miss,
}

pub(in crate::partition) fn allocate(
    state: &mut Partition,
    round: &mut Round,
    id: ClassId,
) -> Result<(), Missed> {
    let (class, claimed) = match admit_and_place(state, id, round.now) {
        Err(Miss::Unplaced(Unplaced::Yields(sibling))) => {
            (sibling, admit_and_place(state, sibling, round.now))
        }
        claimed => (id, claimed),
    };
    let assignments = claimed.map_err(|miss| Missed { class, miss })?;
    let request = round.take(state, class, None);
    if state.accounting.running().has_loans()
        && (recall::is_quota_lent(&state.accounting, &request)
            || recall::is_node_lent(state, &assignments))
    {
        state.give_back(&assignments);
        nominations::nominate(state, round, Nomination::new(request, assignments));
    } else {
        round.start(state, request, assignments);
    }
    Ok(())
}

/// Claims nodes for the class's first request, or changes nothing.
fn admit_and_place(state: &mut Partition, id: ClassId, now: Time) -> Result<Assignments, Miss> {
    let (class, any_lent) = (&state.pending[id], state.accounting.running().has_loans());
    let terms = class.terms;
    let applicant = Applicant {
        app: class.first().app.id,
        terms,
        demand: &class.ask.total,
        counts_loans: any_lent && class.ask.is_opportunistic(),
        has_begun: false,
    };
    admission::admit(&state.accounting, &state.holds, applicant, now).map_err(Miss::Denied)?;
    let assignments = request::place(state, id, now).map_err(Miss::Unplaced)?;
    if any_lent && !recall::survives_recall(state, &state.pending[id], &assignments) {
        state.give_back(&assignments);
        return Err(Miss::Lent);
    }
    for assignment in &assignments {
        state.holds.debit_node(terms, assignment, now);
    }
    Ok(assignments)
}

/// A shorter way than [`allocate`] for the commonest request: one task with no preference, soft rule, replica to
/// keep away from or domain to choose, while nothing is held or lent. It has the same checks, and gives the same node.
/// If it returns false, nothing has changed.
#[inline]
pub(in crate::partition) fn start_plain_task(
    state: &mut Partition,
    round: &mut Round,
    id: ClassId,
) -> bool {
    let Partition { accounting, holds, node_cache, claims, pending, .. } = state;
    let Some(assignment) =
        claim_plain(accounting, holds, node_cache, claims, &pending[id], round.now)
    else {
        return false;
    };
    let (app, task) = state.pop_plain(id);
    if state.accounting.charge(app.id, &assignment.shape.demand, 1).order == AppOrder::Fair {
        state.refresh_pending(app.id);
    }
    state.preemptions.note_change();
    round.start_task(state, app, task, assignment, false);
    round.picks += 1;
    true
}

/// `None` unless the class's first request is plain, is admitted and finds a node.
#[inline]
fn claim_plain(
    accounting: &Accounting,
    holds: &BackfillHolds,
    node_cache: &mut NodeCache,
    claims: &mut Claims,
    class: &RequestClass,
    now: Time,
) -> Option<Assignment> {
    let (terms, shape, first) = (class.terms, &class.ask.kinds[0].0, class.first());
    let is_plain = class.ask.gang.is_none()
        && class.sizing.is_none()
        && !topology::chooses_domain(node_cache, shape)
        && shape.with_soft_rules.is_empty()
        && shape.compact.is_none()
        && !node_cache.replicas().spreads(shape)
        && !shape.opportunistic
        && !terms.adds_an_app
        && holds.len() == 0
        && !accounting.running().has_loans()
        && !claims.counts_misses()
        && first.preference().is_none();
    let applicant = Applicant {
        app: first.app.id,
        terms,
        demand: &shape.demand,
        counts_loans: false,
        has_begun: false,
    };
    if !is_plain || admission::admit(accounting, holds, applicant, now).is_err() {
        return None;
    }
    let windows = node_cache.maintenance().overlap(now, terms.time_limit);
    task::claim_with(node_cache, claims, shape, &Spares { windows, ..Spares::default() })
}

/// Takes on the tasks that run although no round placed them. No quota or filter is checked.
/// A task that may be opportunistic is adopted last, and as a loan if its node then lacks capacity.
pub(in crate::partition) fn adopt_arrivals(state: &mut Partition, round: &mut Round) {
    let tree = state.accounting.tree();
    state.arrivals.sort_by_key(|arrival| may_be_lent(tree, &arrival.app, &arrival.task.shape));
    for Arrival { app, predicted, task: ExternalTask { task, shape, node, since, gang_group } } in
        std::mem::take(&mut state.arrivals)
    {
        let is_there =
            state.node_cache.node(node.id).is_some_and(|known| Arc::ptr_eq(known, &node));
        let Some(resources) = state.node_cache.resources(node.id).filter(|_| is_there) else {
            let tasks = (shape, task.0..task.0 + 1);
            if let Some(group) = gang_group {
                state.queue_gang_tasks(app.id, tasks, GangRole::member(group), round.now);
            } else {
                state.accounting.open(&app, predicted);
                state.queue_tasks(&app, tasks, Wait::since(round.now));
            }
            continue;
        };
        state.accounting.open(&app, predicted);
        let devices =
            resources.fit(&shape.demand).unwrap_or_else(|_| resources.nearest_fit(&shape.demand));
        let is_lent =
            may_be_lent(state.accounting.tree(), &app, &shape) && !resources.covers(&shape.demand);
        let loan = is_lent.then(|| Box::new(Usage::of(shape.demand.resources())));
        let allocation = Arc::new(Allocation {
            app,
            task,
            attempt: 1,
            node,
            shape,
            devices,
            locality: None,
            loan,
        });
        let id = state.book_running(&allocation, since);
        if let Some(group) = gang_group {
            state.accounting.open_gangs_mut().note_adopted(allocation.app.id, task, id, group);
        }
        state.refresh_pending(allocation.app.id);
        round.decided.place(id, allocation);
        state.retry.note(RetryReason::ExternalTask);
        state.preemptions.note_change();
    }
}

fn may_be_lent(tree: &QueueTree, app: &App, shape: &Shape) -> bool {
    shape.opportunistic && tree.overcommits(app.queue_id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{NodeId, QueueConfig, QueueId, ResourceId};
    use crate::partition::state::fixture::{Nodes, Queues, queue, quota, shape};

    fn claim(queues: &Queues, nodes: &mut Nodes, class: &RequestClass) -> Option<NodeId> {
        let claimed = claim_plain(
            &queues.accounting,
            &queues.holds,
            &mut nodes.cache,
            &mut nodes.claims,
            class,
            Time::ZERO,
        );
        claimed.map(|assignment| assignment.node.id)
    }

    #[test]
    fn tasks_take_the_best_node_until_none_fits() {
        let (mut queues, mut nodes) =
            (Queues::with_leaves(vec![queue("root.a")]), Nodes::of(&[4, 4]));
        nodes.occupy(1, shape(2));
        let app = queues.open(1, |_| {});
        let class = queues.class(&app, 2);
        let claimed = [(); 4].map(|()| claim(&queues, &mut nodes, &class));
        assert_eq!(claimed, [Some(NodeId(1)), Some(NodeId(0)), Some(NodeId(0)), None]);
    }

    #[test]
    fn a_denied_request_claims_nothing() {
        let mut queues =
            Queues::with_leaves(vec![QueueConfig { max: quota(1), ..queue("root.a") }]);
        let (app, mut nodes) = (queues.open(1, |_| {}), Nodes::of(&[4]));
        let class = queues.class(&app, 2);
        assert_eq!(claim(&queues, &mut nodes, &class), None);
        assert!(nodes.cache.resources(NodeId(0)).unwrap().is_empty());
    }

    #[test]
    fn only_a_lack_of_nodes_or_of_quota_is_worth_holding_or_evicting_for() {
        let account = Queues::with_leaves(Vec::new()).accounting.tree()[QueueId::ROOT].account;
        let denied = |reason, is_for_loans| Miss::Denied(Denial { account, reason, is_for_loans });
        let over_max = DenialReason::Max { resource: ResourceId::CPU, used: 1 };
        let cases = [
            (denied(over_max, false), BlockedOn::Quota(account), true),
            (denied(over_max, true), BlockedOn::Lent, false),
            (
                denied(DenialReason::MaxApps { running: 1, max: 1 }, false),
                BlockedOn::Apps(account),
                false,
            ),
            (denied(DenialReason::Held { hold: 0 }, false), BlockedOn::BackfillHold, false),
            (Miss::Unplaced(Unplaced::NoResources), BlockedOn::Resources, true),
            (Miss::Unplaced(Unplaced::Held), BlockedOn::BackfillHold, true),
            (Miss::Unplaced(Unplaced::Declined), BlockedOn::LocalityDelay, false),
        ];
        for (miss, blocked_on, may_contend) in cases {
            assert_eq!(
                (miss.blocked_on(), miss.may_contend()),
                (blocked_on, may_contend),
                "{miss:?}"
            );
        }
    }
}
