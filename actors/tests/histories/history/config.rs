//! Draws configurations.

use std::ops::Range;
use std::time::Duration;

use allotter_actors::model::*;
use proptest::option;
use proptest::prelude::*;

use super::changes::bounds;
use super::constraints::delay;
use super::{Features, LEAVES, Mode, PARTITIONS, only_if, pick, seconds, sometimes};

const PARENTS: [&str; 3] = ["root", "root.a", "root.a.y"];

/// A day and a week end after 150 s, which most histories reach.
const CALENDAR: Calendar = Calendar {
    origin: Calendar::SIMULATED.origin.saturating_add(Duration::from_secs(7 * 86_400 - 150)),
};

/// It has the default tuning, which the runner replaces.
pub fn config(features: Features) -> BoxedStrategy<Config> {
    Vec::from(PARTITIONS.map(|name| partition(name, features)))
        .prop_map(|partitions| Config { partitions, calendar: CALENDAR, ..Config::default() })
        .boxed()
}

fn partition(name: &'static str, features: Features) -> BoxedStrategy<PartitionConfig> {
    let queues: Vec<_> =
        PARENTS.into_iter().chain(LEAVES).map(|path| queue(path, features)).collect();
    (
        queues,
        // A leaf that is left out drains.
        sometimes(0.33, &LEAVES),
        pick(&[NodePolicy::Spread, NodePolicy::Pack, NodePolicy::Fragmentation]),
        delay(features.mode),
        (contention(features.mode), fair_share()),
        only_if(features.lends, overcommit()),
        only_if(features.as_for_pods, proptest::bool::weighted(0.3)),
    )
        .prop_map(move |(mut queues, dropped, node_policy, delay, sharing, overcommit, is_even)| {
            queues.retain(|queue| Some(queue.path.as_str()) != dropped);
            let mut partition = PartitionConfig::new(name, queues);
            partition.node_policy = if is_even { NodePolicy::Even } else { node_policy };
            partition.delay = Some(delay);
            (partition.contention, partition.fair_share) = sharing;
            partition.overcommit = overcommit;
            partition
        })
        .boxed()
}

fn contention(mode: Mode) -> impl Strategy<Value = Contention> {
    (seconds(&[0, 0, 3, 30]), seconds(&[0, 2]), seconds(&[20, 600]), pick(&[1, 1, 3])).prop_map(
        move |(preemption_delay, hold_after, hold_timeout, max_holds)| {
            let drawn = Contention { preemption_delay, hold_after, hold_timeout, max_holds };
            match mode {
                Mode::FairOrder => {
                    Contention { preemption_delay: Duration::MAX, max_holds: 0, ..drawn }
                }
                Mode::Contended => drawn,
            }
        },
    )
}

fn fair_share() -> impl Strategy<Value = FairShare> {
    (seconds(&[604_800, 600, 60]), pick(&[0.0, 0.0, 0.3, 1.0]))
        .prop_map(|(half_life, history)| FairShare { half_life, history })
}

/// Of cpu or gpu, for from 100 to 3,000 seconds of one.
fn budget(chance: f64) -> impl Strategy<Value = Option<Budget>> {
    let drawn =
        (pick(&Period::ALL), pick(&[ResourceId::CPU, ResourceId::GPU]), pick(&[1e5, 6e5, 3e6]));
    let budget = |(period, resource, amount)| Budget { period, amounts: vec![(resource, amount)] };
    option::weighted(chance, drawn.prop_map(budget))
}

fn overcommit() -> impl Strategy<Value = Overcommit> {
    (seconds(&[0, 0, 3]), seconds(&[0, 0, 20])).prop_map(|(warm_up, window)| Overcommit {
        warm_up,
        window,
        ..Overcommit::default()
    })
}

fn queue(path: &'static str, features: Features) -> BoxedStrategy<QueueConfig> {
    let orders = [AppOrder::Fifo, AppOrder::Fair, AppOrder::Responsive];
    let (guaranteed, max, orders) = match features.mode {
        Mode::FairOrder => (quota([0.35; 3], 1..9), quota([0.15; 3], 3..16), &orders[..2]),
        Mode::Contended => (quota([0.65, 0.3, 0.4], 1..10), quota([0.1; 3], 3..16), &orders[..]),
    };
    let each_user = limit(People { users: vec!["*".into()], groups: Vec::new() });
    let one_group = limit(People { users: Vec::new(), groups: vec!["g".into()] });
    let quotas = (guaranteed, max, sometimes(0.1, &[1, 3]), each_user, one_group, budget(0.07));
    let sharing = (pick(&[1.0, 1.0, 2.0, 3.0]), pick(&[0, 0, 0, 1]), sometimes(0.3, orders));
    let eviction = (
        proptest::bool::weighted(0.1),
        sometimes(0.6, &[true, true, true, false]),
        sometimes(0.15, &[Duration::from_secs(10)]),
        only_if(features.lends, sometimes(0.1, &[true, false])),
    );
    let is_root = path == "root";
    let spreads =
        [Per::Label(RACK.into()), Per::Label(RACK.into()), Per::Node].map(ReplicaSpread::Over);
    let for_pods = (
        sometimes(if is_root { 0.8 } else { 0.2 }, &[true, true, is_root]),
        only_if(features.mode == Mode::Contended, option::weighted(0.2, seconds(&[0, 3, 30]))),
        sometimes(if is_root { 0.8 } else { 0.2 }, &[&spreads[..], &[ReplicaSpread::Off]].concat()),
    );
    (
        quotas,
        sharing,
        eviction,
        only_if(features.as_for_pods, for_pods),
        only_if(features.changes, bounds()),
    )
        .prop_map(move |(quotas, (weight, priority, order), eviction, for_pods, bounds)| {
            let (share_priorities, preemption_delay, spread_replicas) = for_pods;
            let (guaranteed, max, max_apps, each_user, one_group, budget) = quotas;
            let (fence, preempt_lower_priority, min_runtime, overcommit) = eviction;
            QueueConfig {
                guaranteed,
                max,
                weight,
                priority,
                max_apps,
                budget,
                limits: each_user.into_iter().chain(one_group).collect(),
                fence,
                order,
                preempt_lower_priority,
                share_priorities,
                preemption_delay,
                spread_replicas,
                min_runtime,
                overcommit,
                bounds,
                ..QueueConfig::new(QueuePath::new(path))
            }
        })
        .boxed()
}

fn limit(people: People) -> impl Strategy<Value = Option<Limit>> {
    let limit =
        move |(max, max_apps, budget)| Limit { people: people.clone(), max, max_apps, budget };
    option::weighted(
        0.1,
        (quota([0.5; 3], 3..10), sometimes(0.3, &[2]), budget(0.3)).prop_map(limit),
    )
}

/// Lists cpu, memory and gpu with these chances.
fn quota([cpu, memory, gpu]: [f64; 3], size: Range<u32>) -> BoxedStrategy<Quota> {
    let bound = |resource: ResourceId, unit: i64, chance| {
        let bound = move |(size, is_share): (u32, bool)| {
            let amount = Bound::Amount(i64::from(size) * unit);
            (resource, if is_share { Bound::Millionths(size * 60_000) } else { amount })
        };
        option::weighted(chance, (size.clone(), any::<bool>()).prop_map(bound))
    };
    vec![
        bound(ResourceId::CPU, 1000, cpu),
        bound(ResourceId::MEMORY, 2, memory),
        bound(ResourceId::GPU, 500, gpu),
    ]
    .prop_map(|bounds| bounds.into_iter().flatten().collect())
    .boxed()
}
