//! Whether an app's running and nominated tasks may have a longer time limit.
//!
//! They started on the strength of the old limit, which a budget covered and which may have let them
//! pass a backfill hold or start before a maintenance window.
//! An extension must not win what asking for it at first would not have.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{App, Demand, Fault, NodeId, ResourceId, Resources, RunningTaskId, Time};
use crate::partition::state::{BackfillHold, ChainId, Partition};

/// A request for a longer time limit.
#[derive(Debug)]
pub(crate) struct Extension {
    /// As it is now.
    pub app: Arc<App>,
    pub running: Vec<RunningTaskId>,
    pub by: Duration,
    pub may_delay_holds: bool,
}

/// A task that would run longer. One that is nominated is taken to start now.
struct Extended<'a> {
    node: NodeId,
    demand: &'a Demand,
    since: Time,
    end: Time,
    is_opportunistic: bool,
}

impl Extension {
    pub fn check(&self, state: &Partition, now: Time) -> Result<(), Fault> {
        let Some(info) = state.accounting.find_app(self.app.id) else { return Ok(()) };
        let tasks = self.tasks(state, now);
        self.check_budgets(state, info.chain, &tasks)?;
        if !self.may_delay_holds {
            self.check_windows(state, &tasks)?;
        }
        let mut holds = state.holds.iter().map(|(_, hold)| hold).filter(|_| !self.may_delay_holds);
        match holds.find(|hold| self.delays(state, info.chain, hold, &tasks)) {
            Some(hold) => Err(Fault::ExtensionDelays(Arc::clone(hold.app.name()))),
            None => Ok(()),
        }
    }

    fn tasks<'a>(&self, state: &'a Partition, now: Time) -> Vec<Extended<'a>> {
        let limit = self.app.request.time_limit.unwrap_or_default();
        let running = self.running.iter().map(|&id| (id, &state.accounting.running()[id]));
        let running = running.filter(|(_, task)| !task.stopping).map(|(id, task)| Extended {
            node: task.allocation.node.id,
            demand: &task.allocation.shape.demand,
            since: task.since,
            // A pause has put its end off.
            end: state.accounting.running().end_of(id).map_or(task.since + limit, |(end, _)| end),
            is_opportunistic: task.allocation.is_opportunistic(),
        });
        let nominations = state.preemptions.nominations();
        let nominated = nominations.of_app(self.app.id).flat_map(|id| &nominations[id].assignments);
        let nominated = nominated.map(|assignment| Extended {
            node: assignment.node.id,
            demand: &assignment.shape.demand,
            since: now,
            end: now + limit,
            is_opportunistic: false,
        });
        running.chain(nominated).collect()
    }

    fn check_windows(&self, state: &Partition, tasks: &[Extended]) -> Result<(), Fault> {
        let maintenance = state.node_cache.maintenance();
        let barred = tasks
            .iter()
            .find(|task| maintenance.bars(maintenance.overlap(task.end, Some(self.by)), task.node));
        match barred.and_then(|task| state.node_cache.node(task.node)) {
            Some(node) => Err(Fault::ExtensionIntoMaintenance(Arc::clone(&node.name))),
            None => Ok(()),
        }
    }

    fn check_budgets(
        &self,
        state: &Partition,
        chain: ChainId,
        tasks: &[Extended],
    ) -> Result<(), Fault> {
        let mut total = Resources::ZERO;
        for task in tasks {
            task.demand.add_to(&mut total);
        }
        for (_, account) in state.accounting.accounts().of(chain) {
            for balance in state.accounting.balances(account) {
                let needed = total[balance.resource] as f64 * self.by.as_secs_f64();
                if needed > 0.0 && !balance.covers(Some(needed)) {
                    let (limit, resource) = (account.name.clone(), balance.resource);
                    return Err(Fault::ExtensionOverBudget { limit, resource });
                }
            }
        }
        Ok(())
    }

    /// A task that was there before the holder came could have had any limit, so it may be extended.
    fn delays(
        &self,
        state: &Partition,
        chain: ChainId,
        hold: &BackfillHold,
        tasks: &[Extended],
    ) -> bool {
        let Some(start) = hold.start.filter(|_| hold.app.id != self.app.id) else { return false };
        let (mut total, mut by_node) = (Resources::ZERO, FxHashMap::default());
        for task in tasks.iter().filter(|task| !task.is_opportunistic) {
            let came_later = (task.since, self.app.id) > (hold.app.submitted_at, hold.app.id);
            if came_later && task.end <= start && start < task.end + self.by {
                task.demand.add_to(&mut total);
                task.demand.add_to(by_node.entry(task.node).or_default());
            }
        }
        let exceeds = |taken: &Resources, spare: &Resources| {
            ResourceId::all().any(|id| taken[id] > 0 && taken[id] > spare[id])
        };
        let mut accounts = state.accounting.accounts().of(chain);
        accounts.any(|(id, _)| hold.spare_under(id).is_some_and(|spare| exceeds(&total, spare)))
            || by_node.iter().any(|(&node, taken)| {
                hold.spare_resources(node).is_some_and(|spare| exceeds(taken, spare.free()))
            })
    }
}
