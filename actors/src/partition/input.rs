//! How messages from the engine and the other actors change the Partition's state between rounds.

use std::sync::Arc;
use std::time::Duration;

use super::state::{Arrival, Ask, Partition, RetryReason, Wait};
use crate::messages::{Adoptee, Adoption, Offer, PartitionChange};
use crate::model::{
    App, AppId, AppOrder, CORDONED_LABEL, Cause, NamespaceQuota, Node, NodeId, Resources,
    TaskAttempt, TaskId, Time,
};

pub(super) fn offer(state: &mut Partition, offer: Offer, now: Time) {
    // A new request may be ahead of a holder, and one that is withdrawn may be a holder.
    state.note_change();
    match offer {
        Offer::Tasks { app, predicted, eligible_since, since, tasks } => {
            open_for_offer(state, &app, predicted, eligible_since);
            state.queue_tasks(&app, tasks, Wait::since(since.unwrap_or(now)));
        }
        Offer::Gang { app, predicted, eligible_since, since, gang } => {
            open_for_offer(state, &app, predicted, eligible_since);
            state.queue_gang(&app, Arc::new(Ask::gang(gang)), Wait::since(since.unwrap_or(now)));
        }
        Offer::OpenGang { app, predicted, terms } => {
            state.set_open_gang(app, predicted, *terms, now)
        }
        Offer::GangTasks { app, tasks, role } => {
            state.preemptions.note_arrival(app);
            state.queue_gang_tasks(app, tasks, role, now);
        }
        Offer::GangEnded(app) => state.end_open_gang(app, now),
        Offer::Retry(app, retry) => {
            state.accounting.set_next_attempt(app, retry.task, retry.attempt);
            if let Some(floor) = retry.floor {
                state.accounting.set_floor(app, retry.task, floor);
            }
        }
        Offer::ExternalTask { app, predicted, external } => {
            state.arrivals.push(Arrival { app, predicted, task: *external })
        }
        Offer::Dropped(app, task) => drop_waiting(state, app.id, task),
        Offer::Updated { app, predicted, running } => {
            state.update_app(&app, predicted, &running, now);
            note_victims_changed(state);
        }
        Offer::Withdrawn(app) => withdraw(state, app),
        Offer::GaveUp(app) => {
            state.accounting.forget_attempts(app, 0..u32::MAX);
            withdraw(state, app);
        }
    }
}

fn open_for_offer(state: &mut Partition, app: &Arc<App>, predicted: Duration, since: Time) {
    state.preemptions.note_arrival(app.id);
    state.accounting.open(app, predicted).eligible_since = since;
}

fn withdraw(state: &mut Partition, app: AppId) {
    for arrival in state.arrivals.extract_if(.., |arrival| arrival.app.id == app) {
        state.accounting.protections_mut().forget((app, arrival.task.task));
        state.accounting.forget_expected_end((app, arrival.task.task));
    }
    state.withdraw(app);
}

/// Forgets a task that does not run, and is in no gang but an open one.
fn drop_waiting(state: &mut Partition, app: AppId, task: TaskId) {
    state.accounting.take_attempt(app, task);
    state.accounting.protections_mut().forget((app, task));
    state.accounting.forget_expected_end((app, task));
    if let Some(position) =
        state.arrivals.iter().rposition(|one| (one.app.id, one.task.task) == (app, task))
    {
        state.arrivals.remove(position);
        return;
    }
    if let Some(role) =
        state.accounting.open_gangs().get(app).and_then(|it| it.role_of_waiting(task))
    {
        state.remove_gang_tasks(app, task.0..task.0 + 1, role);
    }
    state.take_back(app, task);
}

/// The quota is credited last, when the node's resources are already free, so it never undercounts.
pub(super) fn task_ended(state: &mut Partition, attempt: &TaskAttempt, cause: Cause) {
    if cause != Cause::Evicted {
        state.preemptions.cycles.forget(state.accounting.tree().path(attempt.app.queue_id));
        state.preemptions.allow_all_to_evict();
    }
    let info = state.accounting.end_task(attempt.running_task, cause);
    if info.charged == 0 || info.order == AppOrder::Fair {
        state.refresh_pending(attempt.app.id);
    }
    state.node_cache.note_end(attempt);
    if !attempt.is_opportunistic() {
        state.claims.task_ended(attempt.node_id, &attempt.shape.demand);
        return state.note_node_freed(attempt.node_id);
    }
    // A loan frees no guaranteed resources, so mostly only lending need look again.
    if attempt.shape.affinity_terms.is_some()
        || state.preemptions.any_nominated()
        || state.pending.any_awaits_loans()
        || attempt.app.request.time_limit.is_some() && state.accounting.accounts().has_any_budget()
    {
        state.note_node_freed(attempt.node.id);
    }
    state.idle.freed(attempt.node.id);
    state.note_more_to_lend();
}

/// An app has told its task to stop. The message may come after the task has gone.
pub(super) fn task_stopping(state: &mut Partition, attempt: &TaskAttempt) {
    if state.accounting.running().holds(attempt.running_task, &attempt.allocation)
        && state.accounting.mark_stopping(attempt.running_task)
    {
        state.note_change();
    }
}

/// A node with no capacity has left.
pub(super) fn node_changed(
    state: &mut Partition,
    node: Arc<Node>,
    capacity: Option<Box<Resources>>,
) {
    state.note_node_changed(node.id);
    if capacity.is_none() {
        state.accounting.suspend_time_limits(node.id, false);
    }
    let old = state.node_cache.cached(node.id).map(|cached| &*cached.capacity);
    state.usable.resize(node.id, old, capacity.as_deref());
    let is_cordoned = |node: &Node| node.labels.contains_key(CORDONED_LABEL);
    let was_cordoned = state.node_cache.node(node.id).is_some_and(|node| is_cordoned(node));
    if capacity.is_some() && is_cordoned(&node) != was_cordoned {
        state.usable.set_drained(node.id, !was_cordoned);
    }
    if state.node_cache.free().has_met_exclusive_tasks()
        && capacity.as_ref().is_some_and(|new| !state.node_cache.has_size(new))
    {
        state.pending.wake_exclusive();
    }
    state.node_cache.update(node, capacity);
}

/// The node has written its idle resources to their index.
pub(super) fn node_measured(
    state: &mut Partition,
    node: NodeId,
    fresh_until: Time,
    grew: bool,
    now: Time,
) {
    let was_stale = state.idle.refresh(node, fresh_until) < now;
    if grew || was_stale {
        state.note_more_to_lend();
    }
}

pub(super) fn change(state: &mut Partition, change: PartitionChange, now: Time) {
    match change {
        PartitionChange::Queue { id, parent, config } => {
            let path = config.path.clone();
            state.accounting.configure_queue(id, parent, config);
            state.node_cache.set_replica_spread(
                id,
                path,
                state.accounting.tree().replica_spread(id),
            );
        }
        PartitionChange::GuaranteeEdited(id) => {
            state.preemptions.note_new_rules();
            state.holds.note_due_in_the_way();
            state.note_change();
            state
                .pending
                .wake_under(state.accounting.accounts(), state.accounting.tree()[id].account);
        }
        PartitionChange::Remove(id) => {
            state.node_cache.forget_leaf(id, &state.accounting.tree()[id].config.path);
            state.accounting.remove_queue(id);
            state.preemptions.forget_queue(id);
            if state.holds.release_all_in(id) {
                state.note_change();
            }
        }
        PartitionChange::Drain { node, drained } => state.usable.set_drained(node, drained),
        PartitionChange::Maintenance { node, windows } => state.set_windows(node, windows, now),
        PartitionChange::Suspend { node, suspended } => {
            state.accounting.suspend_time_limits(node, suspended)
        }
        PartitionChange::ExtendTimeLimits { node, pauses } => {
            state.accounting.extend_time_limits(node, &pauses);
            // A hold may have counted on their ends.
            let chains = pauses
                .iter()
                .filter_map(|pause| state.accounting.find_app(pause.app))
                .map(|info| info.chain);
            state
                .holds
                .note_due(chains.flat_map(|chain| state.accounting.accounts().maximums_of(chain)));
            state.note_change();
        }
        PartitionChange::SetAside { node, scope, set_aside } => {
            if state.node_cache.set_aside(node, scope, set_aside) {
                state.note_node_changed(node);
            }
        }
        PartitionChange::Protect { task, protection } => {
            state.accounting.protections_mut().set(task, protection);
            note_victims_changed(state);
        }
        PartitionChange::ExpectEnd { task, node, at } => {
            state.accounting.expect_end(task, node, at);
            // A hold may have counted on its old end, or on none.
            if let Some(info) = state.accounting.find_app(task.0) {
                state.holds.note_due(state.accounting.accounts().maximums_of(info.chain));
            }
            state.note_change();
        }
        PartitionChange::DisruptionBudget { budget, allowed } => {
            state.accounting.protections_mut().set_budget(budget, allowed);
            note_victims_changed(state);
        }
        PartitionChange::CoOwners { app, users } => {
            if state.accounting.set_co_owners(&app, users) {
                reopen_accounts(state);
            }
        }
        PartitionChange::NamespaceQuotas(quotas) => set_namespace_quotas(state, quotas),
        PartitionChange::Meters(readings) => {
            state.accounting.restore_meters(readings);
            state.accounting.set_capacity(state.node_cache.capacity());
            reopen_accounts(state);
        }
        PartitionChange::Rules {
            contention,
            node_policy,
            delay,
            fair_share,
            calendar,
            device_kinds,
        } => {
            state.accounting.set_device_kinds(device_kinds);
            state.accounting.set_fair_share(fair_share, calendar);
            (state.contention, state.delay) = (contention, delay);
            state.claims.set_policy(&state.node_cache, node_policy);
            state.idle.forget_searches();
            reopen_accounts(state);
        }
    }
}

fn set_namespace_quotas(state: &mut Partition, quotas: Vec<(Arc<str>, NamespaceQuota)>) {
    for (namespace, quota) in quotas {
        let Some(account) = state.accounting.set_namespace_quota(namespace, quota) else {
            continue;
        };
        note_victims_changed(state);
        state.retry.note(RetryReason::QuotaEdited);
        state.holds.note_due([account]);
        // Whether a `max_apps` counts an app is among the terms of its classes.
        for app in state.pending.wake_under(state.accounting.accounts(), account) {
            state.refresh_pending(app);
        }
    }
}

/// Every account gets a new id, so no hold or parked class may keep an old one.
fn reopen_accounts(state: &mut Partition) {
    let nominated = state.preemptions.nominations().iter().map(|(_, one)| &one.request);
    state.accounting.reopen(nominated.map(|request| (&*request.app, &request.ask.total)));
    state.release_all_holds();
    state.pending.wake_all();
    state.refresh_all_pending(|_| true);
    state.refresh_users();
    state.retry.note(RetryReason::NodesOrConfig);
}

/// A plan that failed may now succeed, and one that counted on a task that is now protected needs another.
fn note_victims_changed(state: &mut Partition) {
    state.preemptions.allow_all_to_evict();
    state.note_change();
}

/// No quota or filter is checked: what runs is counted, whatever the limits now are.
pub(super) fn adopt(
    state: &mut Partition,
    Adoption { app, predicted, tasks, finished }: Adoption,
) -> Vec<TaskAttempt> {
    state.accounting.open(&app, predicted);
    let staying = tasks.iter().filter(|task| !task.stopping).map(|task| task.allocation.task);
    let counted: Vec<_> = staying.chain(finished).filter(|_| app.request.gang).collect();
    let mut attempts = Vec::with_capacity(tasks.len());
    for Adoptee { allocation, placement, since, stopping } in tasks {
        let running_task = state.book_running(&allocation, since);
        if stopping {
            state.accounting.mark_stopping(running_task);
        }
        let node_id = allocation.node.id;
        attempts.push(TaskAttempt { placement, running_task, node_id, allocation });
    }
    state.accounting.recount_gang(&app, &counted);
    state.refresh_pending(app.id);
    attempts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::{Indexes, NodeIndex};
    use crate::messages::ExternalTask;
    use crate::model::{NAMESPACE_TAG, NodePolicy, PartitionConfig, Protection, Quota};
    use crate::partition::state::BlockedOn;
    use crate::partition::state::fixture::{Queues, node, queue, quota, shape};
    use crate::policy::node_score;

    /// A Partition in which each namespace has an open app.
    fn partition<const N: usize>(namespaces: [&str; N]) -> (Partition, [Arc<App>; N]) {
        let mut queues = Queues::with_leaves(vec![queue("root.a")]);
        let apps = namespaces.map(|name| {
            queues.open(1, |app| app.tags = [(NAMESPACE_TAG.into(), name.into())].into())
        });
        let index = || NodeIndex::new(64, node_score::bucket_of(NodePolicy::Pack));
        let indexes = Indexes { guaranteed: index(), idle: index() };
        let mut state = Partition::new(&PartitionConfig::new("default", Vec::new()), &indexes);
        state.accounting = queues.accounting;
        (state, apps)
    }

    #[test]
    fn a_namespace_quota_wakes_only_its_own_classes() {
        let (mut state, apps) = partition(["team", "other"]);
        let set = |state: &mut Partition, namespace: &str, max| {
            let quota = NamespaceQuota { max, ..NamespaceQuota::default() };
            set_namespace_quotas(state, vec![(namespace.into(), quota)]);
            state
                .pending
                .classes()
                .filter(|class| class.blocked_on().is_some())
                .map(|class| class.first().app.id)
                .collect::<Vec<_>>()
        };
        set(&mut state, "team", quota(1));
        for app in &apps {
            state.queue_tasks(app, (Arc::new(shape(2)), 0..1), Wait::since(Time::ZERO));
            let (class, _) = state.pending.class_with(app.id, TaskId(0)).unwrap();
            state.pending.park(class, BlockedOn::Never);
        }
        for quota in [quota(1), quota(2), Quota::default()] {
            assert_eq!(set(&mut state, "empty", quota).len(), 2);
        }
        for quota in [quota(2), Quota::default(), quota(1)] {
            assert_eq!(set(&mut state, "team", quota), [apps[1].id]);
        }
        assert!(set(&mut state, "other", quota(2)).is_empty());
    }

    #[test]
    fn a_task_that_goes_before_it_is_adopted_leaves_no_protection_behind() {
        for is_withdrawn in [false, true] {
            let (mut state, [app]) = partition(["team"]);
            let (id, task) = (app.id, TaskId(0));
            let (shape, node) = (Arc::new(shape(1)), Arc::new(node(0)));
            let external = ExternalTask { task, shape, node, since: Time::ZERO, gang_group: None };
            let arrival = Arrival { app, predicted: Duration::ZERO, task: external };
            state.arrivals.push(arrival);
            state.accounting.protections_mut().set((id, task), Protection::Full);
            if is_withdrawn {
                withdraw(&mut state, id);
            } else {
                drop_waiting(&mut state, id, task);
            }
            assert!(!state.accounting.protections().forbid((id, task)));
        }
    }
}
