//! What the Partition tells the audit.

use rustc_hash::FxHashMap;

use super::explain::{Censuses, first_blocker};
use super::state::{Occupancy, Partition, QuotaAccount};
use crate::audit::{Booking, PartitionReport, QuotaReport};
use crate::model::{AppId, Time};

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
    for nomination in state.preemptions.nominations() {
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
    let mut classes = state.pending.classes().filter(|_| settled);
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
    PartitionReport {
        misbooked: state.claims.misbooked_node(&state.node_cache),
        miscounted: !state.node_cache.affinity_index().agree_with(running.chain(nominated)),
        accounts: state.accounting.accounts().iter().map(account).collect(),
        waiting,
        bookings,
        running_tasks: state.accounting.running().len(),
        capacity: if settled {
            state.accounting.capacity().total
        } else {
            state.node_cache.capacity()
        },
        overlooked: overlooked.map(|class| class.first().app.id),
    }
}
