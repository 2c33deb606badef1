//! Chooses the victims for one request. It changes nothing.
//!
//! [`rights`] says whose tasks may be taken, [`candidates`] which of a node's and at what cost, [`guards`]
//! which of those their own guarantees shield, and
//! [`planner`] adds them until the request fits. [`strategies`] tries that in several ways, and
//! [`reprieve`] then spares any victim that is not needed. `policy::victims` picks among one node's
//! candidates, and [`cheapest_node`] among the nodes, for which [`prices`] searches the survey with the
//! bounds of [`pricers`]. [`search`] holds what a round's plans share, such as their [`failures`].
//! [`compact`] plans again in a few domains, for a gang that prefers that.

mod candidates;
mod cheapest_node;
mod compact;
mod failures;
mod guards;
mod planner;
mod pricers;
mod prices;
mod reprieve;
mod rights;
mod search;
mod strategies;

pub(super) use self::planner::{Plan, lacks_any};
pub(super) use self::rights::PreemptionRights;
pub(in crate::partition) use self::search::VictimSearches;
pub(super) use self::strategies::PreemptionRequest;

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::model::{App, QueueConfig, RunningTaskId, Time};
    use crate::partition::state::fixture::{Nodes, Queues, queue, quota, seconds, shape};
    use crate::partition::state::{Overlap, Preemptions, VictimSurvey};

    /// The victims under the first rights that give a plan.
    fn victims(
        queues: &mut Queues,
        nodes: &Nodes,
        app: &Arc<App>,
        amount: i64,
        now: Time,
    ) -> Option<Vec<RunningTaskId>> {
        let class = &queues.class(app, amount);
        let (accounting, preemptions, mut searches) =
            (&queues.accounting, &Preemptions::default(), VictimSearches::default());
        let survey = VictimSurvey::new(accounting, &nodes.cache, now);
        let plan = PreemptionRights::of(accounting, app, &class.ask).find_map(|rights| {
            let search = &searches.search(accounting, &survey, rights, Overlap::NONE, 0);
            PreemptionRequest {
                accounting,
                node_cache: &nodes.cache,
                preemptions,
                class,
                requests: class.first(),
                preferred: &[],
                search,
                after_stops: &Default::default(),
                spares_protected: false,
                now,
            }
            .plan()
        })?;
        Some(plan.victims.into_iter().flat_map(|victim| victim.running_tasks).collect())
    }

    /// A leaf that is guaranteed 4, beside one that fills a node of 4 with two tasks.
    fn borrowed(other: QueueConfig) -> (Queues, Nodes, [RunningTaskId; 2]) {
        let mut queues = Queues::with_leaves(vec![
            QueueConfig { guaranteed: quota(4), ..queue("root.a") },
            other,
        ]);
        let (borrower, mut nodes) = (queues.open(2, |_| {}), Nodes::of(&[4]));
        let tasks = [1, 3].map(|amount| queues.run(&borrower, nodes.occupy(0, shape(amount))));
        (queues, nodes, tasks)
    }

    #[test]
    fn a_guarantee_takes_only_the_tasks_that_it_needs() {
        let (mut queues, nodes, [small, large]) = borrowed(queue("root.b"));
        let app = queues.open(1, |_| {});
        assert_eq!(victims(&mut queues, &nodes, &app, 1, seconds(60)), Some(vec![small]));
        assert_eq!(victims(&mut queues, &nodes, &app, 2, seconds(60)), Some(vec![large]));
    }

    #[test]
    fn a_queue_within_its_own_guarantee_loses_nothing() {
        let (mut queues, nodes, _) =
            borrowed(QueueConfig { guaranteed: quota(4), ..queue("root.b") });
        let app = queues.open(1, |_| {});
        assert_eq!(victims(&mut queues, &nodes, &app, 1, seconds(60)), None);
    }

    #[test]
    fn a_task_is_spared_for_its_min_runtime() {
        let min_runtime = Some(Duration::from_secs(100));
        let (mut queues, nodes, [small, _]) =
            borrowed(QueueConfig { min_runtime, ..queue("root.b") });
        let app = queues.open(1, |_| {});
        assert_eq!(victims(&mut queues, &nodes, &app, 1, seconds(99)), None);
        assert_eq!(victims(&mut queues, &nodes, &app, 1, seconds(100)), Some(vec![small]));
    }

    #[test]
    fn priority_takes_only_from_lower_priorities() {
        let leaf = QueueConfig { preempt_lower_priority: Some(true), ..queue("root.a") };
        let (mut queues, mut nodes) = (Queues::with_leaves(vec![leaf]), Nodes::of(&[4]));
        let [low, equal, app] =
            [0, 5, 5].map(|priority| queues.open(1, |app| app.priority = priority));
        let victim = queues.run(&low, nodes.occupy(0, shape(2)));
        queues.run(&equal, nodes.occupy(0, shape(2)));
        assert_eq!(victims(&mut queues, &nodes, &app, 2, seconds(60)), Some(vec![victim]));
        assert_eq!(victims(&mut queues, &nodes, &app, 3, seconds(60)), None);
    }
}
