//! An event costs what it changes, whatever is waiting. These count the scheduler's work, and use no clock.

use std::sync::Arc;

use allotter_actors::model::*;

use crate::cluster::{Cluster, GIB, assert_grows_at_most, queue, size};
use crate::mix::{Cost, EventKind, Feature, Mix, Size};

const NODES: usize = 40;
const ENDS: usize = 150;

/// Less than this varies with which request happens to hold. One pass over the larger backlog is 3,000.
const WORK_MIN: u64 = 100;

/// For each kind of event but a reload, the mean of all the work that is counted.
fn work(features: &[Feature], size: Size) -> Vec<(EventKind, u64)> {
    let mut mix = Mix::new(1, features, size);
    let costs = mix.play(ENDS);
    mix.audit();
    let mean = |cost: Cost| {
        println!("{features:?} at {size:?}: {cost:?}");
        (cost.turns + cost.summaries_tested + cost.nodes_read) / u64::from(cost.events)
    };
    costs
        .into_iter()
        .filter(|&(kind, _)| kind != EventKind::Reload)
        .map(|(kind, cost)| (kind, mean(cost)))
        .collect()
}

#[track_caller]
fn assert_grows_less_than(factor: u64, features: &[Feature], sizes: [Size; 2]) {
    let [small, large] = sizes.map(|size| work(features, size));
    for (kind, large) in large {
        let (_, small) =
            small.iter().find(|&&(other, _)| other == kind).expect("both had such events");
        assert!(
            large < factor * WORK_MIN.max(*small),
            "{features:?}, {kind:?}: from {small} to {large}"
        );
    }
}

const BACKLOGS: [Size; 2] =
    [Size { nodes: NODES, waiting: 300 }, Size { nodes: NODES, waiting: 3000 }];

const WITH_FAILED_PLANS: [Feature; 2] = [Feature::Priorities, Feature::UnevenGuarantees];

#[test]
fn ten_times_the_backlog_costs_little_more() {
    for feature in Feature::ALL.into_iter().filter(|feature| !WITH_FAILED_PLANS.contains(feature)) {
        assert_grows_less_than(3, &[feature], BACKLOGS);
    }
}

/// Each request whose plan to evict has failed plans again every 30 s, so this part grows with them.
#[test]
fn where_plans_to_evict_fail_it_costs_no_more_than_in_proportion() {
    for feature in WITH_FAILED_PLANS {
        assert_grows_less_than(12, &[feature], BACKLOGS);
    }
    assert_grows_less_than(12, &Feature::ALL, BACKLOGS);
}

#[test]
fn users_at_their_caps_cost_nothing_when_others_end() {
    let sizes = [NODES, 10 * NODES].map(|nodes| Size { nodes, waiting: 10 * nodes });
    assert_grows_less_than(
        3,
        &[Feature::UserLimits, Feature::TimeLimits, Feature::Responsive],
        sizes,
    );
}

#[test]
fn users_who_are_out_of_budget_cost_nothing_when_others_end() {
    let work = |users: usize| {
        let budget = Budget { period: Period::Day, amounts: vec![(ResourceId::CPU, 1.0)] };
        let people = People { users: vec![People::ANY.into()], groups: Vec::new() };
        let limits = vec![Limit { people, budget: Some(budget), ..Limit::default() }];
        let queues = vec![QueueConfig { limits, ..queue("root.a") }, queue("root.b")];
        let mut cluster = Cluster::new(queues, NodePolicy::Spread);
        cluster.add_nodes("all", users + 1, size(2, GIB));
        for _ in 0..2 {
            let app = |user| AppRequest {
                owner: Arc::new(Identity { user: format!("u{user}"), groups: Vec::new() }),
                ..cluster.app("root.a", TaskGroup::new(1, size(1, 1)))
            };
            let apps = (0..users).map(app).collect();
            cluster.run(Command::Submit(apps));
            cluster.wait(60);
        }
        cluster.submit("root.b", TaskGroup::new(1, size(1, 1)));
        assert_eq!(cluster.placed.len(), users + 1);
        let before = cluster.engine.work().summaries_tested;
        cluster.end(&cluster.placed[users].clone());
        cluster.engine.work().summaries_tested - before
    };
    assert_grows_at_most(2, 50, work);
}
