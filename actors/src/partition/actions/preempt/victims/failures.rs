//! What failed plans have shown, so that the requests which ask for no less make no plans of their own.

use std::collections::HashSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{DeviceSelection, Program, ResourceSet, Resources, Shape};
use crate::partition::state::{ChainId, GroupKey};

/// For one selector. The oldest is dropped first.
const SHORTFALLS_KEPT_MAX: usize = 64;

/// No plan finds nodes for so many tasks that each ask for at least so much.
#[derive(Debug)]
pub(super) struct Shortfall {
    amounts: Resources,
    /// If set, it says nothing of tasks that select other devices.
    selection: Option<DeviceSelection>,
    tasks: u32,
    has_command: bool,
    /// Set if it may hold only because nodes are set aside for this program.
    program: Option<Arc<Program>>,
}

impl Shortfall {
    /// The plan would have gone the same way with any less of the resources that it never `lacked`.
    pub fn new(shape: &Shape, tasks: u32, lacked: ResourceSet, met_a_node_set_aside: bool) -> Self {
        Self {
            amounts: shape.demand.amounts().filter(|&(r, _)| lacked.contains(r)).collect(),
            selection: shape.demand.selection().cloned(),
            tasks,
            has_command: shape.has_command,
            program: shape.program.clone().filter(|_| met_a_node_set_aside),
        }
    }

    fn rules_out(&self, shape: &Shape, tasks: u32) -> bool {
        self.tasks <= tasks
            && self.has_command == shape.has_command
            && (self.program.is_none() || self.program == shape.program)
            && (self.selection.is_none() || self.selection.as_ref() == shape.demand.selection())
            && self.amounts.iter().all(|(r, amount)| amount <= shape.demand.resources()[r])
    }
}

/// All that decides whether a plan is found for an app's first request.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct RequestKey {
    pub groups: Vec<GroupKey>,
    /// Set if it needs victims for its quota.
    pub chain: Option<ChainId>,
}

/// Of one scope, in one version of the Partition's state.
#[derive(Debug, Default)]
pub(super) struct Failures {
    version: u64,
    pub found_no_victim_queue: bool,
    /// By the number of the tasks' selector.
    shortfalls: FxHashMap<Option<u64>, Vec<Shortfall>>,
    pub requests: HashSet<RequestKey>,
}

fn selector_of(shape: &Shape) -> Option<u64> {
    shape.require.as_ref().map(|require| require.number)
}

impl Failures {
    pub fn keep_only_for(&mut self, version: u64) {
        if self.version != version {
            *self = Self { version, ..Self::default() };
        }
    }

    pub fn add(&mut self, shape: &Shape, shortfall: Shortfall) {
        let known = self.shortfalls.entry(selector_of(shape)).or_default();
        if known.len() == SHORTFALLS_KEPT_MAX {
            known.remove(0);
        }
        known.push(shortfall);
    }

    /// What found no nodes without a selector finds none with one.
    pub fn rule_out(&self, shape: &Shape, tasks: u32) -> bool {
        let selectors = [None].into_iter().chain(selector_of(shape).map(Some));
        let mut known = selectors.filter_map(|selector| self.shortfalls.get(&selector)).flatten();
        known.any(|shortfall| shortfall.rules_out(shape, tasks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Demand, Numbered, ResourceId, Selector};
    use crate::partition::state::fixture::{cpu, shape};

    fn task(cpus: i64, memory: i64) -> Shape {
        let amounts = cpu(cpus).with(ResourceId::MEMORY, memory);
        Shape { demand: Demand::new(amounts, ResourceSet::EMPTY), ..shape(cpus) }
    }

    fn after_failure(shape: &Shape, tasks: u32) -> Failures {
        let (mut failures, lacked) =
            (Failures::default(), ResourceSet::EMPTY.with(ResourceId::CPU));
        failures.add(shape, Shortfall::new(shape, tasks, lacked, false));
        failures
    }

    #[test]
    fn a_failure_holds_for_more_tasks_and_for_more_of_what_it_lacked() {
        let failures = after_failure(&task(4, 100), 3);
        assert!(failures.rule_out(&task(4, 1), 3) && failures.rule_out(&task(5, 100), 4));
        assert!(!failures.rule_out(&task(3, 100), 3) && !failures.rule_out(&task(4, 100), 2));
    }

    #[test]
    fn a_failure_under_a_selector_holds_for_no_other() {
        let selecting = |number| {
            let require = Numbered { number, value: Selector::Has("ssd".into()) };
            Shape { require: Some(Arc::new(require)), ..task(4, 1) }
        };
        let failures = after_failure(&selecting(1), 1);
        assert!(failures.rule_out(&selecting(1), 1));
        assert!(!failures.rule_out(&selecting(2), 1) && !failures.rule_out(&task(4, 1), 1));
        assert!(after_failure(&task(4, 1), 1).rule_out(&selecting(2), 1));
    }

    #[test]
    fn a_change_of_state_ends_what_is_known() {
        let mut failures = after_failure(&task(4, 1), 1);
        failures.keep_only_for(1);
        assert!(!failures.rule_out(&task(4, 1), 1));
    }
}
