//! What the Partition tells the audit.

use rustc_hash::FxHashMap;

use super::accounting::QuotaAccount;
use super::explain::Censuses;
use super::nodes::Occupancy;
use super::state::Partition;
use crate::audit::{Booking, PartitionReport, QuotaReport};
use crate::model::{AppId, Time};

impl Partition {
    pub fn audit_report(&self, now: Time) -> PartitionReport {
        let mut waiting: FxHashMap<AppId, u64> = FxHashMap::default();
        for class in self.pending.classes() {
            class.members().for_each(|member| {
                *waiting.entry(member.app.id).or_default() += class.ask.tasks_behind(member.len())
            });
        }
        let mut bookings = Vec::new();
        for nomination in self.preemptions.nominations() {
            let app = &nomination.request.app;
            *waiting.entry(app.id).or_default() += nomination.request.ask.tasks_behind(1);
            bookings.extend(nomination.assignments.iter().map(|assignment| Booking {
                app: app.id,
                node: assignment.node.id,
                shape: assignment.shape.clone(),
                devices: assignment.devices.clone(),
            }));
        }
        let settled = !self.wants_round() && now < self.alarm().next();
        let mut censuses = Censuses::with_budget(usize::MAX);
        let mut classes = self.pending.classes().filter(|_| settled);
        let overlooked = classes
            .find(|class| self.first_blocker((class, class.first()), &mut censuses, now).is_none());
        let account = |account: &QuotaAccount| QuotaReport {
            name: account.name.clone(),
            used: account.used,
            leaving: account.leaving,
            apps: account.apps,
            loans: account.loans.clone(),
            borrowers: account.borrowers,
        };
        let running =
            self.accounting.running.iter().map(|(_, running_task)| &running_task.allocation);
        let running = running.map(|task| (&*task.shape, task.node.id, Occupancy::of(task)));
        let nominated = bookings
            .iter()
            .map(|assignment| (&*assignment.shape, assignment.node, Occupancy::Nominated));
        PartitionReport {
            miscounted: !self.node_cache.affinity_index.agree_with(running.chain(nominated)),
            accounts: self.accounting.accounts.iter().map(account).collect(),
            waiting,
            bookings,
            running_tasks: self.accounting.running.len(),
            capacity: if settled {
                self.accounting.capacity.total
            } else {
                self.node_cache.capacity()
            },
            overlooked: overlooked.map(|class| class.first().app.id),
        }
    }
}
