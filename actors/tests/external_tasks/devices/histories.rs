//! Random histories of tasks with devices and fallbacks, under the audit.

use super::*;

const NODES: [&str; 3] = ["n1", "n2", "n3"];

#[derive(Clone, Debug)]
enum Step {
    /// `kind` is a position in [`kinds`].
    Add {
        app: usize,
        kind: usize,
        is_member: bool,
    },
    Drop(Index),
    Describe {
        node: usize,
        inventory: u64,
        withheld: DeviceSet,
    },
    Quotas(i64, i64),
    Wait,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => (0..2usize, 0..KINDS, any::<bool>())
            .prop_map(|(app, kind, is_member)| Step::Add { app, kind, is_member }),
        4 => any::<Index>().prop_map(Step::Drop),
        1 => (0..NODES.len(), MIXED..=ALL_SMALL, 0..4 as DeviceSet)
            .prop_map(|(node, inventory, withheld)| Step::Describe { node, inventory, withheld }),
        1 => (0..6i64, 4..12i64).prop_map(|(a, b)| Step::Quotas(a, b)),
        1 => Just(Step::Wait),
    ];
    vec(step, 1..60)
}

const KINDS: usize = 7;
/// The first so many have no preference or rule.
const UNCONSTRAINED_KINDS: usize = 5;

fn kinds() -> [TaskGroup; KINDS] {
    let pair = || size(&[(1, &[ANY]), (1, &[LARGE, SMALL])], true);
    let in_n2 = Some(Selector::In { key: ZONE.into(), values: ["n2".into()].into() });
    let tiers = vec![Tier::new(in_n2, Duration::from_secs(2)), Tier::new(None, Duration::ZERO)];
    let preferring =
        Constraints { preference: Some(Preference::Tiers(tiers)), ..Constraints::default() };
    let apart = Constraints {
        labels: [("web".into(), String::new())].into(),
        rules: vec![Rule::Avoid { among: Selector::Has("web".into()), per: Per::Node }],
        ..Constraints::default()
    };
    [
        task(some(1, LARGE)),
        task(some(2, SMALL)),
        task(pair()),
        constrained(&[some(1, LARGE), some(2, SMALL)], Constraints::default()),
        constrained(&[some(4, ANY), pair(), some(1, SMALL)], Constraints::default()),
        constrained(&[some(2, LARGE), some(1, SMALL)], preferring),
        constrained(&[some(3, SMALL), some(1, LARGE)], apart),
    ]
}

/// As [`quotas`], with no holds and no evictions.
fn plain_quotas(max_of_b: i64) -> Command {
    let Command::Reload(mut config) = quotas(0, max_of_b) else { unreachable!() };
    config.partitions[0].contention.max_holds = 0;
    Command::Reload(config)
}

/// Whether a task of the group fits the free devices at some size of so many GPUs at most.
fn fits(cluster: &Cluster, inventories: &[(u64, DeviceSet)], group: &TaskGroup, gpus: i64) -> bool {
    let own = group.constraints.as_deref().unwrap();
    let first = Fallback { resources: group.resources, devices: own.devices.clone().unwrap() };
    let sizes = [&first].into_iter().chain(&own.fallbacks);
    sizes.filter(|size| size.resources[described()] <= gpus).any(|size| {
        NODES.iter().zip(inventories).any(|(name, &(inventory, withheld))| {
            let there = cluster.running.values().filter(|task| *task.node.name == **name);
            let free = there.fold(ANY & !withheld, |free, task| free & !devices_in(task));
            size.devices.requests.as_ref().unwrap().assign(inventory, free).is_some()
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn without_holds_no_task_waits_while_one_of_its_sizes_could_start(steps in steps()) {
        let mut cluster = Cluster::with_devices(&NODES.map(|node| (node, MIXED)));
        let (kinds, mut inventories, mut max) = (kinds(), [(MIXED, 0); NODES.len()], 6);
        let (mut next, mut live) = ([0, 0], Vec::new());
        cluster.run([plain_quotas(max)]);
        for step in steps {
            cluster.run([match step {
                Step::Add { app, kind, .. } => {
                    let (name, group) = (["a", "b"][app], &kinds[kind % UNCONSTRAINED_KINDS]);
                    live.push((name, next[app], group));
                    next[app] += 1;
                    add(name, group.clone())
                }
                Step::Drop(which) if !live.is_empty() => {
                    let (app, task, _) = live.remove(which.index(live.len()));
                    drop_task(app, task)
                }
                Step::Describe { node, inventory, withheld } => {
                    inventories[node] = (inventory, withheld);
                    describe(NODES[node], inventory, withheld)
                }
                Step::Quotas(_, of_b) => {
                    max = of_b;
                    plain_quotas(max)
                }
                Step::Drop(_) | Step::Wait => continue,
            }]);
            let used: u32 = cluster.devices_of("b").iter().map(|one| one.1.count_ones()).sum();
            for &(app, task, group) in &live {
                let headroom = if app == "b" { max - i64::from(used) } else { i64::MAX };
                let runs = cluster.running.contains_key(&(app.into(), TaskId(task)));
                prop_assert!(runs || !fits(&cluster, &inventories, group, headroom), "{app} {task}");
            }
        }
    }

    #[test]
    fn every_task_gets_devices_that_match_and_in_the_end_every_task_runs(
        min in 1..4u32,
        has_placeholders: bool,
        steps in steps(),
    ) {
        let (kinds, mut now) = (kinds(), Time::ZERO);
        let mut cluster = Cluster::with_devices(&NODES.map(|node| (node, MIXED)));
        let mut inventories = [(MIXED, 0); NODES.len()];
        let placeholder = has_placeholders.then(|| kinds[3].clone());
        let first_member = if has_placeholders { min } else { 0 };
        cluster.run([set_gang([GangGroup { min, placeholder }], None)]);
        let (mut next, mut live) = ([0, first_member], Vec::new());
        for step in steps {
            let command = match step {
                Step::Add { app, kind, is_member } => {
                    let (name, group) = (["a", "b"][app], kinds[kind].clone());
                    live.push((name, next[app]));
                    next[app] += 1;
                    Some(if is_member && app == 1 { member_of(0, group) } else { add(name, group) })
                }
                Step::Drop(_) if live.is_empty() => None,
                Step::Drop(which) => {
                    let (app, task) = live.remove(which.index(live.len()));
                    Some(drop_task(app, task))
                }
                Step::Describe { node, inventory, withheld } => {
                    inventories[node] = (inventory, withheld);
                    Some(describe(NODES[node], inventory, withheld))
                }
                Step::Quotas(a, b) => Some(quotas(a, b)),
                Step::Wait => {
                    now = now + Duration::from_secs(3);
                    cluster.engine.advance(now);
                    None
                }
            };
            cluster.run(command);
            for task in cluster.last_placed.iter().filter_map(|key| cluster.running.get(key)) {
                let node = NODES.iter().position(|name| **name == *task.node.name).unwrap();
                let ((inventory, withheld), demand) = (inventories[node], &task.shape.demand);
                let requests = demand.selection().unwrap().requests.as_ref().unwrap();
                prop_assert!(requests.assign(inventory, devices_in(task) & !withheld).is_some());
                prop_assert_eq!(task.devices.len() as i64, demand.resources()[described()]);
            }
        }
        let reset = NODES.map(|node| describe(node, MIXED, 0));
        cluster.run(reset.into_iter().chain([Command::EndGang("b".into())]));
        while !live.is_empty() {
            now = now + Duration::from_secs(3);
            cluster.engine.advance(now);
            cluster.run([]);
            let runs = |&(app, task): &(&str, u32)| {
                cluster.running.contains_key(&(app.into(), TaskId(task)))
            };
            let position = live.iter().position(runs);
            prop_assert!(position.is_some(), "{live:?} wait on an idle cluster");
            let (app, task) = live.remove(position.unwrap());
            cluster.run([drop_task(app, task)]);
        }
    }
}
