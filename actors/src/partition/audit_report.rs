//! What the Partition tells the audit.

use rustc_hash::FxHashMap;

use super::checks::filter;
use super::explain::{Censuses, first_blocker};
use super::state::{Occupancy, Partition, QuotaAccount, RequestClass};
use crate::audit::{Booking, PartitionReport, QuotaReport};
use crate::model::{AppId, NodeId, NodeResources, ResourceId, Resources, Time};

pub(super) fn audit_report(state: &Partition, now: Time) -> PartitionReport {
    let mut waiting: FxHashMap<AppId, u64> = FxHashMap::default();
    for class in state.pending.classes() {
        class.members().for_each(|requests| {
            *waiting.entry(requests.app.id).or_default() += class.ask.tasks_behind(requests.len())
        });
    }
    for gang in state.accounting.open_gangs().iter() {
        *waiting.entry(gang.app.id).or_default() += u64::from(gang.withheld_count());
    }
    let mut bookings = Vec::new();
    for (_, nomination) in state.preemptions.nominations().iter() {
        let app = &nomination.request.app;
        *waiting.entry(app.id).or_default() += nomination.request.ask.tasks_behind(1);
        bookings.extend(nomination.assignments.iter().map(|assignment| Booking {
            app: app.id,
            node: assignment.node.id,
            shape: assignment.shape.clone(),
            devices: assignment.devices.clone(),
        }));
    }
    let settled = !state.wants_round() && now < state.alarm().next();
    let mut censuses = Censuses::with_budget(usize::MAX);
    let open_nodes = nodes_with_capacity(state);
    let mut classes =
        state.pending.classes().filter(|class| settled && may_fit(state, class, &open_nodes));
    let overlooked = classes
        .find(|class| first_blocker(state, class, class.first(), &mut censuses, now).is_none());
    let account = |account: &QuotaAccount| QuotaReport {
        name: account.name.clone(),
        used: account.used,
        leaving: account.leaving,
        apps: account.apps,
        loans: account.loans.clone(),
        borrowers: account.borrowers,
    };
    let running =
        state.accounting.running().iter().map(|(_, running_task)| &running_task.allocation);
    let running = running.map(|task| (&*task.shape, task.node.id, Occupancy::of(task)));
    let nominated = bookings
        .iter()
        .map(|assignment| (&*assignment.shape, assignment.node, Occupancy::Nominated));
    let tasks = running.chain(nominated).collect::<Vec<_>>();
    let accounts = || state.accounting.accounts().iter();
    let misranked_user = state
        .pending
        .user_shares()
        .find(|&(_, user, share)| share != state.accounting.user_share(user, &Resources::ZERO));
    PartitionReport {
        misbooked: state.claims.misbooked_node(&state.node_cache),
        miscounted: !state.node_cache.affinity_index().agree_with(tasks.iter().copied())
            || !state
                .node_cache
                .replicas()
                .agree_with(tasks.iter().map(|&(shape, node, _)| (shape, node))),
        accounts: accounts().filter(|one| !one.is_for_share).map(account).collect(),
        shares: accounts()
            .filter(|one| one.is_for_share)
            .map(|one| (one.name.clone(), one.used))
            .collect(),
        co_owners: state.accounting.accounts().co_owners().clone(),
        waiting,
        bookings,
        running_tasks: state.accounting.running().len(),
        capacity: if settled {
            state.accounting.capacity().total
        } else {
            state.node_cache.capacity()
        },
        misranked: state
            .pending
            .backlog()
            .misranked(&state.accounting, state.accounting.changed_queues())
            .or(misranked_user.map(|(leaf, ..)| leaf))
            .filter(|_| settled)
            .map(|queue| state.accounting.tree()[queue].config.path.clone()),
        overlooked: overlooked.map(|class| class.first().app.id),
    }
}

/// The nodes that have free at least the least that any waiting task asks of each resource. A full
/// cluster has few, so most classes are ruled out without a look at every node.
fn nodes_with_capacity(state: &Partition) -> Vec<(NodeId, NodeResources)> {
    let mut least = Resources::UNLIMITED;
    for (shape, _) in state.pending.classes().flat_map(|class| &class.ask.kinds) {
        for resource in ResourceId::all() {
            least[resource] = least[resource].min(shape.demand.resources()[resource]);
        }
    }
    let has_least = |resources: &NodeResources| {
        least.iter().all(|(resource, amount)| resources.free()[resource] >= amount)
    };
    let nodes = state.node_cache.nodes();
    let nodes = nodes.filter_map(|node| Some((node.id, state.node_cache.resources(node.id)?)));
    nodes.filter(|(_, resources)| has_least(resources)).collect()
}

/// False if these nodes lack the resources for some kind of the class's tasks.
fn may_fit(state: &Partition, class: &RequestClass, nodes: &[(NodeId, NodeResources)]) -> bool {
    class.ask.kinds.iter().all(|(shape, needed)| {
        let mut fitting: u32 = 0;
        nodes.iter().any(|(id, resources)| {
            fitting =
                fitting.saturating_add(filter::copies(&state.node_cache, shape, *id, resources));
            fitting >= *needed
        })
    })
}
