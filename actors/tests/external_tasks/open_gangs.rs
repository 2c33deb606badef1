//! Gangs whose members come and go. The gang is the app `b`'s. The app `a` has a guarantee of one cpu.

use super::*;

const TIMEOUT: Duration = Duration::from_secs(60);

fn set_gang(groups: impl IntoIterator<Item = GangGroup>, start: Option<Duration>) -> Command {
    let timeouts = GangTimeouts { placeholders: TIMEOUT, start };
    let groups = groups.into_iter().collect();
    Command::SetGang(Box::new(GangRequest { app: "b".into(), groups, timeouts }))
}

/// One group, with placeholders of one cpu. They are the tasks from 0 in a new app.
fn with_placeholders(min: u32) -> Command {
    set_gang([GangGroup { min, placeholder: Some(millicores(1000)) }], None)
}

fn without_placeholders(min: u32) -> Command {
    set_gang([GangGroup { min, placeholder: None }], None)
}

fn member_of(gang_group: usize, group: TaskGroup) -> Command {
    let owner = Arc::new(Identity { user: "u".into(), groups: Vec::new() });
    Command::AddMember(Box::new(MemberRequest { app: "b".into(), gang_group, group, owner }))
}

fn member() -> Command {
    member_of(0, millicores(1000))
}

fn adopt_member(node: &str) -> Command {
    Command::Adopt(Box::new(ExternalTaskRequest {
        app: "b".into(),
        node: node.into(),
        group: millicores(1000),
        since: Time::ZERO,
        gang_group: Some(0),
    }))
}

/// An app of the gang's queue that is ahead of the gang in fair order, and wants every cpu.
fn rival() -> Command {
    let owner = Arc::new(Identity { user: "u".into(), groups: Vec::new() });
    let request = AppRequest::new("rival".into(), owner, vec![TaskGroup::new(9, cpus(1))]);
    let queue = Some(QueuePath::new("root.b"));
    Command::Submit(vec![AppRequest { priority: 1, queue, ..request }])
}

fn add_node(name: &str, count: i64) -> Command {
    Command::AddNodes(vec![NodeRequest {
        name: name.into(),
        partition: "default".into(),
        capacity: cpus(count).with(ResourceId::SLOTS, UNLIMITED),
        labels: BTreeMap::new(),
        runs_commands: false,
        overcommit: false,
    }])
}

impl Cluster {
    /// The numbers of the running tasks of `b`.
    fn gang_tasks(&self) -> Vec<u32> {
        self.running.keys().filter(|(app, _)| &**app == "b").map(|(_, task)| task.0).collect()
    }

    fn blocker_of(&mut self, task: u32) -> Option<Blocker> {
        self.engine.task_blockers(&[("b".into(), TaskId(task))]).remove(0)
    }

    fn wait(&mut self, until: Duration) {
        self.engine.advance(Time::ZERO + until);
        self.run([]);
    }
}

#[test]
fn members_wait_until_enough_exist_and_fit_together() {
    let mut cluster = Cluster::new(&[("n1", None)], 2);
    cluster.run([without_placeholders(3), member(), member()]);
    assert_eq!(cluster.blocker_of(1), Some(Blocker::TooFewMembers { members: 2, min: 3 }));
    cluster.run([member(), member()]);
    assert!(matches!(cluster.blocker_of(3), Some(Blocker::GangDoesNotFit { tasks: 3, .. })));
    cluster.run([drop_task("b", 1), add("b", millicores(0))]);
    assert_eq!(cluster.gang_tasks(), [4], "a task that is no member starts by itself");
    cluster.run([add_node("n2", 1)]);
    assert_eq!(cluster.gang_tasks(), [0, 2, 3, 4]);
    cluster.run([add_node("n3", 1), member()]);
    assert_eq!(cluster.gang_tasks(), [0, 2, 3, 4, 5]);
}

#[test]
fn members_replace_placeholders_whatever_else_waits() {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([with_placeholders(3)]);
    assert!(cluster.gang_tasks().is_empty(), "nothing is held until a member waits");
    cluster.run([member()]);
    cluster.run([rival()]);
    assert_eq!(cluster.gang_tasks(), [0, 1, 3]);
    cluster.run([member(), member(), member()]);
    assert_eq!(cluster.gang_tasks(), [3, 4, 5]);
    assert!(cluster.victims().is_empty());
}

#[test]
fn a_member_replaces_a_placeholder_under_a_quota_that_has_been_lowered() {
    let mut cluster = Cluster::new(&[("n", None)], 8);
    cluster.run([with_placeholders(3), member()]);
    let b = QueueConfig {
        max: [(ResourceId::CPU, Bound::Amount(2000))].into_iter().collect(),
        ..QueueConfig::new(QueuePath::new("root.b"))
    };
    let queues = vec![QueueConfig::new(QueuePath::new("root.a")), b];
    let partitions = vec![PartitionConfig::new("default", queues)];
    cluster.run([Command::Reload(Box::new(Config { partitions, ..Config::default() }))]);
    cluster.run([member()]);
    assert_eq!(cluster.gang_tasks(), [0, 3, 4]);
    cluster.run([member_of(0, millicores(1500))]);
    assert_eq!(cluster.gang_tasks(), [3, 4], "a larger member is held to the quota");
}

#[test]
fn a_member_that_does_not_fit_in_place_goes_elsewhere_and_frees_one_placeholder() {
    let mut cluster = Cluster::new(&[("n1", None)], 3);
    cluster.run([with_placeholders(3), member()]);
    cluster.run([add_node("n2", 2), rival(), member_of(0, millicores(2000))]);
    assert_eq!(cluster.gang_tasks(), [0, 3, 4]);
    assert_eq!(cluster.nodes_of("rival"), ["n1"]);
}

#[test]
fn a_member_that_is_added_again_takes_no_second_placeholder() {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([with_placeholders(3), member()]);
    cluster.run([rival(), drop_task("b", 3), member()]);
    assert_eq!(cluster.gang_tasks(), [0, 1, 4]);
}

#[test]
fn placeholders_are_dropped_after_their_timeout() {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([with_placeholders(3), member()]);
    cluster.wait(TIMEOUT / 2);
    assert_eq!(cluster.gang_tasks(), [0, 1, 3]);
    cluster.wait(TIMEOUT);
    assert_eq!(cluster.gang_tasks(), [3]);
}

#[test]
fn only_a_gang_with_a_start_timeout_gives_up_starting_whole() {
    for (start, running) in [(None, vec![]), (Some(TIMEOUT), vec![1_000_000])] {
        let mut cluster = Cluster::new(&[("n", None)], 2);
        let group = GangGroup { min: 1_000_000, placeholder: Some(millicores(1000)) };
        cluster.run([set_gang([group], start), member()]);
        cluster.wait(TIMEOUT);
        assert_eq!(cluster.gang_tasks(), running);
    }
}

#[test]
fn an_adopted_gang_gets_the_rest_of_its_minimum_before_any_other_work() {
    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster.run([rival(), with_placeholders(3), adopt_member("n"), member()]);
    assert_eq!(cluster.gang_tasks(), [2, 3, 4]);

    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster.run([
        rival(),
        without_placeholders(3),
        adopt_member("n"),
        member(),
        member(),
        member(),
    ]);
    assert_eq!(cluster.gang_tasks(), [0, 1, 2], "the elastic member waits for its turn");
}

#[test]
fn an_adopted_gang_whose_placeholders_have_timed_out_gets_none() {
    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster.wait(TIMEOUT);
    cluster.run([with_placeholders(3), adopt_member("n")]);
    assert_eq!(cluster.gang_tasks(), [3]);
}

#[test]
fn a_minimum_that_is_raised_lets_no_member_go_ahead() {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([without_placeholders(1), member()]);
    cluster.run([without_placeholders(3), member(), member(), rival()]);
    assert_eq!(cluster.gang_tasks(), [0]);
}

#[test]
fn a_gang_keeps_what_it_holds_on_a_node_that_is_replaced_and_no_more_than_fits() {
    for (count, running) in [(3, vec![0, 1, 4]), (2, vec![0, 4])] {
        let mut cluster = Cluster::new(&[("n", None)], 3);
        cluster.run([with_placeholders(3), member()]);
        cluster.run([rival()]);
        let replace = [Command::RemoveNode("n".into()), add_node("n", count)];
        cluster.run(replace.into_iter().chain([drop_task("b", 3), adopt_member("n")]));
        assert_eq!(cluster.gang_tasks(), running);
        assert!(cluster.victims().is_empty() && cluster.nodes_of("rival").is_empty());
    }
}

#[test]
fn a_member_keeps_its_room_if_its_node_is_replaced_just_as_it_takes_a_placeholder() {
    let mut cluster = Cluster::new(&[("n", None)], 2);
    cluster.run([with_placeholders(2), member()]);
    cluster.run([rival()]);
    cluster.engine.execute(member()).unwrap();
    cluster.engine.step();
    assert_eq!(cluster.engine.nominated_tasks().len(), 1);
    let replace = [Command::RemoveNode("n".into()), add_node("n", 2)];
    cluster.run(replace.into_iter().chain([drop_task("b", 2), adopt_member("n")]));
    assert_eq!(cluster.gang_tasks(), [3, 4]);
}

#[test]
fn elastic_members_are_evicted_first_and_then_the_gang_whole_but_no_other_task_of_its_app() {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([guarantee_three_cpus(), without_placeholders(2), member(), member(), member()]);
    cluster.run([add("b", millicores(0)), member(), add("a", millicores(1000))]);
    assert_eq!(cluster.victims(), [2]);
    cluster.run([drop_task("b", 2)]);
    cluster.run([add("a", millicores(1000))]);
    assert_eq!(cluster.victims(), [0, 1, 2]);
    cluster.run([drop_task("b", 0), drop_task("b", 1)]);
    assert_eq!(cluster.gang_tasks(), [3], "the member that waited does not start alone");
    cluster.run([add_node("n2", 1), member()]);
    assert_eq!(cluster.gang_tasks(), [3, 4, 5]);
}

#[test]
fn an_evicted_gang_frees_its_placeholders_at_once_and_starts_whole_again() {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([with_placeholders(3), member()]);
    cluster.run([add("a", millicores(1000))]);
    assert_eq!((cluster.victims(), cluster.gang_tasks()), (vec![0, 1, 3], vec![3]));
    assert_eq!(cluster.nodes_of("a"), ["n"]);
    cluster.run([drop_task("b", 3), with_placeholders(3), member()]);
    assert!(cluster.gang_tasks().is_empty());
    cluster.run([drop_task("a", 0)]);
    assert_eq!(cluster.gang_tasks(), [4, 5, 7]);
}

#[test]
fn a_member_that_goes_stops_no_other() {
    let mut cluster = Cluster::new(&[("n", None)], 2);
    cluster.run([without_placeholders(2), member(), member()]);
    cluster.run([drop_task("b", 0)]);
    assert_eq!((cluster.victims(), cluster.gang_tasks()), (vec![], vec![1]));
}

#[test]
fn a_gang_that_ends_leaves_its_members_as_ordinary_tasks() {
    for end in [Command::EndGang("b".into()), Command::Close("b".into())] {
        for size in [2, 3] {
            let mut cluster = Cluster::new(&[("n", None)], size);
            cluster.run([with_placeholders(3), member()]);
            cluster.run([end.clone()]);
            assert_eq!(cluster.gang_tasks(), [3]);
        }
    }
}

#[test]
fn a_member_is_refused_if_its_own_user_may_not_submit_to_the_queue() {
    let mut cluster = Cluster::new(&[("n", None)], 2);
    let submit = Some(People { users: vec!["u".into()], ..People::default() });
    let b = QueueConfig { submit, ..QueueConfig::new(QueuePath::new("root.b")) };
    let queues = vec![QueueConfig::new(QueuePath::new("root.a")), b];
    let partitions = vec![PartitionConfig::new("default", queues)];
    let reload = Command::Reload(Box::new(Config { partitions, ..Config::default() }));
    cluster.run([reload, without_placeholders(2), member()]);
    let owner = Arc::new(Identity { user: "other".into(), groups: Vec::new() });
    let request = MemberRequest { app: "b".into(), gang_group: 0, group: millicores(1), owner };
    let refusal = cluster.engine.execute(Command::AddMember(Box::new(request))).unwrap_err();
    assert!(matches!(refusal.fault, Fault::NotAllowed { .. }), "{refusal:?}");
}

#[derive(Clone, Debug)]
enum Input {
    SetGang { mins: [u32; 2], placeholders: bool, is_soft: bool },
    EndGang,
    Member { group: usize, millicores: i64, repels: bool },
    Adopt(usize),
    Plain { app: &'static str },
    Drop(Index),
    ReplaceNode { node: usize, cpus: i64 },
    Wait,
}

const NODES: [&str; 3] = ["n0", "n1", "n2"];

fn input() -> impl Strategy<Value = Input> {
    let set_gang = |(mins, placeholders, is_soft)| Input::SetGang { mins, placeholders, is_soft };
    let member = |(group, halves, repels): (_, i64, _)| Input::Member {
        group,
        millicores: 500 * halves,
        repels,
    };
    prop_oneof![
        2 => ([0..3u32, 0..4u32], any::<bool>(), any::<bool>()).prop_map(set_gang),
        1 => Just(Input::EndGang),
        8 => (0..3usize, 1..4i64, prop::bool::weighted(0.2)).prop_map(member),
        1 => (0..NODES.len()).prop_map(Input::Adopt),
        3 => prop::sample::select(vec!["a", "b"]).prop_map(|app| Input::Plain { app }),
        9 => any::<Index>().prop_map(Input::Drop),
        2 => (0..NODES.len(), 1..4i64).prop_map(|(node, cpus)| Input::ReplaceNode { node, cpus }),
        1 => Just(Input::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        max_shrink_iters: 1000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_passes_the_audit_and_leaves_nothing_behind(
        steps in vec(vec(input(), 1..5), 1..30),
        is_cancelled: bool,
    ) {
        play(steps, is_cancelled);
    }
}

fn play(steps: Vec<Vec<Input>>, is_cancelled: bool) {
    let mut cluster = Cluster::new(&NODES.map(|node| (node, None)), 2);
    cluster.run([guarantee_three_cpus()]);
    let (mut tasks, mut now) = (Vec::new(), Time::ZERO);
    for inputs in steps {
        for input in inputs {
            let (app, command) = match input {
                Input::SetGang { mins, placeholders, is_soft } => {
                    let group =
                        |min| GangGroup { min, placeholder: placeholders.then(|| web(vec![])) };
                    ("b", set_gang(mins.map(group), is_soft.then_some(TIMEOUT)))
                }
                Input::EndGang => ("b", Command::EndGang("b".into())),
                Input::Member { repels: true, group, .. } => {
                    ("b", member_of(group, web(vec![repel_web(Per::Node)])))
                }
                Input::Member { group, millicores: amount, .. } => {
                    ("b", member_of(group, millicores(amount)))
                }
                Input::Adopt(node) => {
                    // The audit lets only a node that has been resized be overbooked.
                    let capacity = cpus(2).with(ResourceId::SLOTS, UNLIMITED);
                    let resize = Command::ResizeNode { node: NODES[node].into(), capacity };
                    cluster.engine.execute(resize).unwrap();
                    ("b", adopt_member(NODES[node]))
                }
                Input::Plain { app } => (app, add(app, millicores(1000))),
                Input::Drop(_) if tasks.is_empty() => continue,
                Input::Drop(pick) => {
                    let (app, task) = tasks.swap_remove(pick.index(tasks.len()));
                    (app, drop_task(app, task))
                }
                Input::ReplaceNode { node, cpus } => {
                    cluster.engine.execute(Command::RemoveNode(NODES[node].into())).unwrap();
                    ("b", add_node(NODES[node], cpus))
                }
                Input::Wait => {
                    now = now + TIMEOUT / 2;
                    cluster.engine.advance(now);
                    continue;
                }
            };
            let receipt = cluster.engine.execute(command).unwrap();
            tasks.extend(receipt.first_tasks.iter().map(|task| (app, task.0)));
        }
        cluster.run([]);
    }
    let end = |app: &str| match is_cancelled {
        true => vec![Command::Cancel { app: app.into(), managed: ManagedTasks::ReleaseNow }],
        false => {
            let own = tasks.iter().filter(|(own, _)| *own == app);
            own.map(|&(app, task)| drop_task(app, task))
                .chain([Command::Close(app.into())])
                .collect()
        }
    };
    cluster.run(["a", "b"].into_iter().flat_map(end));
    assert!(cluster.running.is_empty());
    assert_eq!(cluster.ended, 2);
}
