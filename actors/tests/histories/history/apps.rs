//! Draws apps and their tasks.

use std::sync::Arc;

use allotter_actors::model::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::{bool, option};

use super::constraints::{constraints, delay};
use super::{Features, LEAVES, PARTITIONS, only_if, pick, seconds, sometimes};

/// It has no name until it is submitted.
pub fn app(features: Features) -> BoxedStrategy<AppRequest> {
    if !features.withholds {
        return plain_app(features);
    }
    let after = option::weighted(0.45, vec(dependency(features), 1..3));
    (
        plain_app(features),
        after,
        sometimes(0.4, &[1, 1, 2, 3]),
        retry_policy(),
        (bool::weighted(0.04), option::weighted(0.06, seconds(&[30, 200, 1000]))),
    )
        .prop_map(|(app, after, max_running, retry, (suspended, start))| {
            let minimum = app.groups.iter().filter(|_| app.gang).map(|group| group.min).sum();
            let max_running = max_running.map(|max: u32| max.max(minimum));
            AppRequest {
                after: after.unwrap_or_default(),
                suspended,
                start_after: start.map(|start| Time::ZERO + start),
                max_running,
                retry,
                ..app
            }
        })
        .boxed()
}

/// Until the app is submitted, it has the other app's distance in the order of submission. One that is
/// ahead may be in the same submission, or unknown.
fn dependency(features: Features) -> impl Strategy<Value = Dependency> {
    use Condition::{End, Failure, Start, Success};
    let conditions = [Success, End, End, Failure, Failure, Start, Start];
    let conditions = if features.awaits_starts { &conditions } else { &conditions[..5] };
    (pick(&[-1, -1, -1, -1, -2, -2, -2, -3, -3, -5, -9, 1]), pick(conditions))
        .prop_map(|(distance, on)| Dependency { app: distance.to_string().into(), on })
}

fn retry_policy() -> impl Strategy<Value = RetryPolicy> {
    (pick(&[0, 0, 1, 3]), seconds(&[0, 1, 3, 45]), bool::weighted(0.3), sometimes(0.6, &[1, 2, 3]))
        .prop_map(|(retries, delay, runs_once, crash_limit)| RetryPolicy {
            retries,
            delay,
            rerun: !runs_once,
            crash_limit,
        })
}

fn plain_app(features: Features) -> BoxedStrategy<AppRequest> {
    // A gang's groups start in order, so only the last may have to be near another.
    let first = option::weighted(0.33, app_group(features, false));
    (
        (first, app_group(features, true), bool::weighted(0.3), bool::weighted(0.3)),
        owner(),
        pick(&[0, 0, 0, 1]),
        pick(&LEAVES),
        pick(&[0, 0, 2, 5]),
        option::weighted(0.3, delay(features.mode)),
        option::weighted(if features.windows { 0.7 } else { 0.3 }, seconds(&[10, 60, 300])),
        only_if(features.exclusive, bool::weighted(0.3)),
    )
        .prop_map(
            |(
                (first, last, gang, open),
                owner,
                partition,
                leaf,
                priority,
                delay,
                time_limit,
                exclusive,
            )| {
                let is_mixed = first.is_some();
                let groups = first.into_iter().chain([last]).map(|(group, is_elastic)| {
                    let group =
                        if exclusive { exclusive_group(group, gang && is_mixed) } else { group };
                    if gang { gang_group(group, is_elastic, is_mixed) } else { group }
                });
                AppRequest {
                    partition: PARTITIONS[partition].into(),
                    queue: Some(QueuePath::new(leaf)),
                    priority,
                    open: open && !gang,
                    gang,
                    exclusive,
                    delay,
                    time_limit,
                    // These decide nothing, so they follow from other draws.
                    stop_grace: time_limit,
                    warn: time_limit.map(|before| {
                        Arc::new(Warning { signal: "USR1".into(), before, to: Recipients::Steps })
                    }),
                    ..AppRequest::new("".into(), owner, groups.collect())
                }
            },
        )
        .boxed()
}

fn owner() -> impl Strategy<Value = Arc<Identity>> {
    pick(&[("u1", Some("g")), ("u2", Some("g")), ("u3", None)]).prop_map(|(user, group)| {
        Arc::new(Identity {
            user: user.into(),
            groups: group.into_iter().map(Into::into).collect(),
        })
    })
}

/// A group that may have constraints, and whether it is elastic if its app is a gang.
fn app_group(features: Features, may_be_near: bool) -> BoxedStrategy<(TaskGroup, bool)> {
    let constraints = option::weighted(0.6, constraints(features.mode, may_be_near));
    let replica_set = only_if(features.as_for_pods, sometimes(0.6, &["front", "back"]));
    (group(features), only_if(features.constraints, constraints), bool::weighted(0.33), replica_set)
        .prop_map(|(group, mut constraints, is_elastic, replica_set)| {
            if let Some(name) = replica_set {
                Arc::make_mut(constraints.get_or_insert_default()).replica_set = Some(name.into());
            }
            (TaskGroup { constraints, ..group }, is_elastic)
        })
        .boxed()
}

/// The model tries every mix of nodes for an exclusive gang, so those are small. A node's size decides where such a task
/// goes, and not a preference or its replicas.
fn exclusive_group(mut group: TaskGroup, is_in_mixed_gang: bool) -> TaskGroup {
    group.count = group.count.min(if is_in_mixed_gang { 1 } else { 2 });
    group.min = group.count;
    if let Some(constraints) = group.constraints.as_mut().map(Arc::make_mut) {
        (constraints.preference, constraints.replica_set) = (None, None);
    }
    group
}

fn gang_group(mut group: TaskGroup, is_elastic: bool, is_mixed: bool) -> TaskGroup {
    group.count = group.count.min(4);
    group.min = if is_elastic { group.count.div_ceil(2) } else { group.count };
    // Whether different fractions fit depends on the device that each is given.
    if is_mixed && group.resources[ResourceId::GPU] % WHOLE_DEVICE > 0 {
        group.resources[ResourceId::GPU] = WHOLE_DEVICE;
    }
    // The cpu is drawn at random, so it also decides which half of the groups is compact.
    let levels = match group.resources[ResourceId::CPU] {
        500 => vec![Per::Node, Per::Label(RACK.into())],
        3000 => vec![Per::Label(RACK.into())],
        _ => return group,
    };
    Arc::make_mut(group.constraints.get_or_insert_default()).compact = levels;
    group
}

pub fn group(features: Features) -> BoxedStrategy<TaskGroup> {
    (
        pick(&[1, 1, 2, 6, 6]),
        pick(&[500, 1000, 1000, 3000]),
        pick(&[0, 1, 4]),
        pick(&[0, 0, 0, 0, 0, 400, 600, 1000, 2000]),
        bool::weighted(0.2),
        only_if(features.lends, bool::weighted(0.6)),
    )
        .prop_map(|(count, cpu, memory, gpu, is_protected, opportunistic)| {
            let resources = Resources::ZERO
                .with(ResourceId::CPU, cpu)
                .with(ResourceId::MEMORY, memory)
                .with(ResourceId::GPU, gpu);
            TaskGroup {
                preemptible: !is_protected,
                opportunistic,
                ..TaskGroup::new(count, resources)
            }
        })
        .boxed()
}
