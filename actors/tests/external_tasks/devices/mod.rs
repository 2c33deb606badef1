//! Tasks that need certain devices of a node. Every device is one GPU.

mod fallbacks;
mod histories;

use super::open_gangs::{member_of, set_gang, without_placeholders};
use super::*;

/// In the inventory [`MIXED`], the devices 0 and 1 are small, and 2 and 3 are large.
const MIXED: u64 = 1;
const SMALL: DeviceSet = 0b0011;
const LARGE: DeviceSet = 0b1100;
const ANY: DeviceSet = 0b1111;
/// Each has a small and a large one.
const SOCKETS: [DeviceSet; 2] = [0b0101, 0b1010];
/// An inventory whose four devices are all small.
const ALL_SMALL: u64 = 2;

fn described() -> ResourceId {
    ResourceId::new(ResourceId::BUILT_IN).unwrap()
}

fn amounts(devices: u32) -> Resources {
    let devices = i64::from(devices);
    cpus(1).with(described(), devices).with(ResourceId::GPU, devices * WHOLE_DEVICE)
}

/// Each request is a count, and what its options match in [`MIXED`].
fn size(requests: &[(u8, &[DeviceSet])], shares_a_socket: bool) -> Fallback {
    let constraints = Vec::from_iter(shares_a_socket.then_some(0));
    let options = |&(count, options): &(u8, &[DeviceSet])| {
        vec![DeviceOption { count, constraints: constraints.clone() }; options.len()]
    };
    let all = DeviceRequests::new(requests.iter().map(options).collect());
    let candidates = |matching: fn(&DeviceSet) -> DeviceSet| Candidates {
        options: requests.iter().map(|one| one.1.iter().map(matching).collect()).collect(),
        groups: vec![SOCKETS.into()],
    };
    all.offer(MIXED, candidates(|&devices| devices));
    all.offer(ALL_SMALL, candidates(|&devices| if devices & SMALL == SMALL { ANY } else { 0 }));
    Fallback {
        resources: amounts(requests.iter().map(|one| u32::from(one.0)).sum()),
        devices: DeviceSelection { resource: described(), pinned: 0, requests: Some(all.into()) },
    }
}

fn some(count: u8, matching: DeviceSet) -> Fallback {
    size(&[(count, &[matching])], false)
}

fn pinned(pinned: DeviceSet) -> Fallback {
    let devices = DeviceSelection { resource: described(), pinned, requests: None };
    Fallback { resources: amounts(pinned.count_ones()), devices }
}

fn constrained(sizes: &[Fallback], rest: Constraints) -> TaskGroup {
    let (devices, fallbacks) = (Some(sizes[0].devices.clone()), sizes[1..].to_vec());
    let constraints = Some(Arc::new(Constraints { devices, fallbacks, ..rest }));
    TaskGroup { constraints, ..TaskGroup::new(1, sizes[0].resources) }
}

fn task(size: Fallback) -> TaskGroup {
    constrained(&[size], Constraints::default())
}

fn describe(node: &str, number: u64, withheld: DeviceSet) -> Command {
    let inventory = Inventory { resource: described(), number, withheld };
    Command::DescribeDevices { node: node.into(), inventory }
}

/// As under Kubernetes, where `gpu` is a plain amount.
fn config() -> Config {
    Config { device_kinds: ResourceSet::EMPTY, ..Config::default() }
}

fn gpus(count: i64) -> Quota {
    [(ResourceId::GPU, Bound::Amount(count * WHOLE_DEVICE))].into_iter().collect()
}

/// `a` is guaranteed so many GPUs, and `b` may have so many. Holds and evictions wait for nothing.
fn quotas(guaranteed_to_a: i64, max_of_b: i64) -> Command {
    let queue = |name| QueueConfig::new(QueuePath::new(name));
    let guaranteed = if guaranteed_to_a > 0 { gpus(guaranteed_to_a) } else { Quota::default() };
    let queues = vec![
        QueueConfig { guaranteed, ..queue("root.a") },
        QueueConfig { max: gpus(max_of_b), ..queue("root.b") },
    ];
    let mut partition = PartitionConfig::new("default", queues);
    partition.contention.preemption_delay = Duration::ZERO;
    partition.contention.hold_after = Duration::ZERO;
    Command::Reload(Box::new(Config { partitions: vec![partition], ..config() }))
}

impl Cluster {
    /// Each node is a zone, and has four devices of an inventory.
    fn with_devices(nodes: &[(&str, u64)]) -> Self {
        let zones: Vec<_> = nodes.iter().map(|&(name, _)| (name, Some(name))).collect();
        let mut cluster = Self::configured(config(), &zones, 0);
        let capacity = amounts(4).max_each(&cpus(8)).with(ResourceId::SLOTS, UNLIMITED);
        let equip = |&(node, inventory): &(&str, u64)| {
            [Command::ResizeNode { node: node.into(), capacity }, describe(node, inventory, 0)]
        };
        cluster.run(nodes.iter().flat_map(equip).chain([quotas(0, 99)]));
        cluster
    }

    /// The node and the devices of each running task of the app.
    fn devices_of(&self, app: &str) -> Vec<(&str, DeviceSet)> {
        let own = self.running.values().filter(|task| **task.app.name() == *app);
        own.map(|task| (&*task.node.name, devices_in(task))).collect()
    }

    fn census_of(&mut self, app: &str, task: u32) -> NodeCensus {
        match self.engine.task_blockers(&[(app.into(), TaskId(task))]).remove(0) {
            Some(Blocker::NoNodeFits(Some(census))) => *census,
            other => panic!("{other:?}"),
        }
    }
}

fn devices_in(task: &Allocation) -> DeviceSet {
    assert!(task.devices.iter().all(|device| device.resource == described()));
    task.devices.iter().fold(0, |set, device| set | 1 << device.number)
}

#[test]
fn a_task_gets_only_devices_that_match() {
    let mut cluster = Cluster::with_devices(&[("n1", ALL_SMALL), ("n2", MIXED)]);
    cluster.run([add("b", TaskGroup { count: 3, ..task(some(1, LARGE)) })]);
    assert_eq!(cluster.devices_of("b"), [("n2", 0b0100), ("n2", 0b1000)]);
    let (census, index) = (cluster.census_of("b", 2), described().index());
    assert_eq!((census.too_small[index], census.short[index]), (1, 1));
    cluster.run([drop_task("b", 0)]);
    assert_eq!(cluster.devices_of("b"), [("n2", 0b1000), ("n2", 0b0100)]);
}

#[test]
fn a_constraint_binds_devices_across_requests() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    let pair = || task(size(&[(1, &[SMALL]), (1, &[LARGE])], true));
    cluster.run([adopt("a", "n", task(pinned(0b0100))), adopt("a", "n", task(pinned(0b0010)))]);
    cluster.run([add("b", pair())]);
    assert_eq!(cluster.devices_of("b"), [], "the two that are free are on different sockets");
    cluster.run([drop_task("a", 1)]);
    assert_eq!(cluster.devices_of("b"), [("n", SOCKETS[1])]);
}

#[test]
fn an_early_request_gives_up_its_first_option_for_a_later_request() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    cluster.run([add("b", task(size(&[(1, &[LARGE, SMALL]), (2, &[LARGE])], false)))]);
    assert_eq!(cluster.devices_of("b"), [("n", 0b1101)]);
}

#[test]
fn a_waiting_task_starts_when_a_device_is_no_longer_withheld_or_comes_to_match() {
    let mut cluster = Cluster::with_devices(&[("n", ALL_SMALL)]);
    cluster.run([add("b", TaskGroup { count: 2, ..task(some(1, LARGE)) })]);
    assert_eq!(cluster.census_of("b", 0).too_small[described().index()], 1);
    cluster.run([describe("n", MIXED, 0b0100)]);
    assert_eq!(cluster.devices_of("b"), [("n", 0b1000)]);
    assert_eq!(cluster.census_of("b", 1).short[described().index()], 1);
    cluster.run([describe("n", MIXED, 0)]);
    assert_eq!(cluster.devices_of("b"), [("n", 0b1000), ("n", 0b0100)]);
}

#[test]
fn withholding_a_device_gives_no_turn_to_tasks_that_it_cannot_help() {
    let mut cluster = Cluster::with_devices(&[("n", ALL_SMALL)]);
    cluster.run((0..100).map(|_| add("b", task(some(1, LARGE)))).collect::<Vec<_>>());
    let before = cluster.engine.work().turns;
    for withheld in [0b0001, 0b0011, 0] {
        cluster.run([describe("n", ALL_SMALL, withheld)]);
    }
    assert_eq!(cluster.engine.work().turns, before);
    cluster.run([describe("n", MIXED, 0)]);
    assert_eq!(cluster.devices_of("b").len(), 2);
}

#[test]
fn pinned_devices_may_be_withheld_but_only_an_adopted_task_shares_them() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    cluster.run([describe("n", MIXED, 0b0100), add("a", task(pinned(0b0100)))]);
    cluster.run([adopt("a", "n", task(pinned(0b0100))), add("b", task(pinned(0b0100)))]);
    assert_eq!(cluster.devices_of("a"), [("n", 0b0100); 2]);
    cluster.run([drop_task("a", 0)]);
    assert_eq!(cluster.devices_of("b"), []);
    cluster.run([drop_task("a", 1)]);
    assert_eq!(cluster.devices_of("b"), [("n", 0b0100)]);
}

#[test]
fn a_gang_starts_when_every_member_has_its_devices() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    let members = [some(1, ANY), some(2, SMALL), some(1, LARGE)].map(task);
    cluster.run([adopt("a", "n", task(pinned(0b0001))), without_placeholders(3)]);
    cluster.run(members.map(|member| member_of(0, member)));
    assert_eq!(cluster.devices_of("b"), []);
    cluster.run([drop_task("a", 0)]);
    assert_eq!(cluster.devices_of("b"), [("n", 0b0100), ("n", SMALL), ("n", 0b1000)]);
}

#[test]
fn a_hold_keeps_the_devices_that_match_and_no_others() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    cluster.run([adopt("b", "n", task(pinned(0b0001))), add("a", task(some(2, SMALL)))]);
    cluster.run([add("b", task(some(1, SMALL))), add("b", task(some(1, ANY)))]);
    assert_eq!(cluster.devices_of("b"), [("n", 0b0001), ("n", 0b0100)]);
    assert_eq!(cluster.census_of("b", 1).held.len(), 1);
    cluster.run([drop_task("b", 0)]);
    assert_eq!(cluster.devices_of("a"), [("n", SMALL)]);
}

#[test]
fn only_the_tasks_with_matching_devices_are_evicted() {
    // With the last device free, the node has a GPU to spare, but not the one that is wanted.
    for running in [3, 4] {
        let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
        cluster.run((0..running).map(|number| adopt("b", "n", task(pinned(1 << number)))));
        cluster.run([quotas(2, 99), add("a", task(some(1, 0b0010)))]);
        assert_eq!(cluster.victims(), [1]);
        cluster.run([add("b", task(some(1, SMALL))), drop_task("b", 1)]);
        assert_eq!(cluster.devices_of("a"), [("n", 0b0010)]);
    }
}

#[test]
fn a_task_waits_a_while_for_its_victims_withheld_device_before_it_evicts_another() {
    for is_released in [true, false] {
        let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
        cluster.run((0..4).map(|number| adopt("b", "n", task(pinned(1 << number)))));
        cluster.run([quotas(2, 99), add("a", task(some(1, SMALL)))]);
        cluster.run([drop_task("b", 1), describe("n", MIXED, 0b0010)]);
        cluster.engine.advance(Time::ZERO + Duration::from_secs(59));
        cluster.run([]);
        assert_eq!((cluster.victims(), cluster.devices_of("a")), (vec![1], vec![]));
        cluster.run(is_released.then(|| describe("n", MIXED, 0)));
        cluster.engine.advance(Time::ZERO + Duration::from_secs(60));
        cluster.run([]);
        if is_released {
            assert_eq!(
                (cluster.victims(), cluster.devices_of("a")),
                (vec![1], vec![("n", 0b0010)])
            );
        } else {
            assert_eq!(cluster.victims(), [0, 1]);
        }
    }
}

#[test]
fn a_disruption_budget_is_spent_on_the_tasks_with_matching_devices() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    cluster.run((0..4).map(|number| adopt("b", "n", task(pinned(1 << number)))));
    cluster.run((0..4).map(|task| under_budget("b", task)).chain([set_budget(2)]));
    cluster.run([quotas(2, 99), add("a", task(some(2, SMALL)))]);
    assert_eq!(cluster.victims(), [0, 1]);
}

#[test]
fn a_failed_plan_says_nothing_of_a_task_that_selects_other_devices() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    cluster.run([adopt("b", "n", task(pinned(SMALL))), adopt("b", "n", task(pinned(LARGE)))]);
    cluster.run([protect("b", 1, Protection::Full), quotas(2, 99)]);
    cluster.run([add("a", task(some(1, LARGE))), add("a", task(some(1, SMALL)))]);
    assert_eq!(cluster.victims(), [0]);
}
