//! Gangs whose members come and go. The gang is the app `b`'s. The app `a` has a guarantee of one cpu.

mod histories;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn set_gang(
    groups: impl IntoIterator<Item = GangGroup>,
    start: Option<Duration>,
) -> Command {
    let timeouts = GangTimeouts { placeholders: TIMEOUT, start };
    let groups = groups.into_iter().collect();
    Command::SetGang(Box::new(GangRequest { app: "b".into(), groups, timeouts }))
}

/// A group with placeholders of one cpu. They are the tasks from 0 in a new app.
fn places(min: u32) -> GangGroup {
    GangGroup { min, placeholder: Some(millicores(1000)) }
}

pub(super) fn with_placeholders(min: u32) -> Command {
    set_gang([places(min)], None)
}

pub(super) fn without_placeholders(min: u32) -> Command {
    set_gang([GangGroup { min, placeholder: None }], None)
}

pub(super) fn member_of(gang_group: usize, group: TaskGroup) -> Command {
    let owner = Arc::new(Identity { user: "u".into(), groups: Vec::new() });
    Command::AddMember(Box::new(MemberRequest { app: "b".into(), gang_group, group, owner }))
}

pub(super) fn member() -> Command {
    member_of(0, millicores(1000))
}

pub(super) fn adopt_member(node: &str) -> Command {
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

/// Guarantees `a` and `b` so many cpus.
fn guarantees(a: i64, b: i64) -> Command {
    let queue = |name, cpus: i64| QueueConfig {
        guaranteed: [(ResourceId::CPU, Bound::Amount(cpus * 1000))].into_iter().collect(),
        ..QueueConfig::new(QueuePath::new(name))
    };
    let mut partition =
        PartitionConfig::new("default", vec![queue("root.a", a), queue("root.b", b)]);
    partition.contention.preemption_delay = Duration::ZERO;
    Command::Reload(Box::new(Config { partitions: vec![partition], ..Config::default() }))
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
fn new_terms_trade_placeholders_for_larger_ones_whatever_else_waits() {
    let first = || GangGroup { min: 1, placeholder: None };
    let none = || GangGroup { min: 0, placeholder: None };
    let large = || member_of(2, millicores(2000));
    for exist_at_once in [false, true] {
        let mut cluster = Cluster::new(&[("n", None)], 5);
        cluster.run([set_gang([first(), places(4)], None), member()]);
        cluster.run([rival()]);
        let placeholder = (!exist_at_once).then(|| millicores(2000));
        let terms = set_gang([first(), none(), GangGroup { min: 2, placeholder }], None);
        if exist_at_once {
            cluster.run([terms, large(), large()]);
        } else {
            cluster.run([terms, large()]);
            cluster.run([large()]);
        }
        let members = if exist_at_once { [4, 5, 6] } else { [4, 7, 8] };
        assert_eq!(cluster.gang_tasks(), members);
        assert!(cluster.nodes_of("rival").is_empty() && cluster.victims().is_empty());
    }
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

/// A gang of three that may give up, and has evicted the three tasks of `a`.
fn nominated_gang() -> Cluster {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([guarantees(0, 3)]);
    cluster.run([0, 1, 2].map(|_| add("a", millicores(1000))));
    cluster.run([set_gang([places(3)], Some(TIMEOUT)), member()]);
    assert_eq!(cluster.victims(), [0, 1, 2]);
    cluster
}

#[test]
fn a_gang_that_has_evicted_does_not_give_up() {
    for victims_are_late in [false, true] {
        let mut cluster = nominated_gang();
        cluster.engine.advance(Time::ZERO + TIMEOUT);
        if victims_are_late {
            cluster.run([]);
            assert!(cluster.engine.next_alarm().is_none_or(|at| at > Time::ZERO + TIMEOUT));
        }
        cluster.run([0, 1, 2].map(|task| drop_task("a", task)));
        assert_eq!(cluster.gang_tasks(), [0, 1, 3]);
    }
}

#[test]
fn a_gang_gives_up_late_if_its_nomination_fails_after_its_timeout() {
    let mut cluster = nominated_gang();
    cluster.wait(TIMEOUT);
    cluster.run([Command::RemoveNode("n".into()), add_node("small", 1)]);
    cluster.run([0, 1, 2].map(|task| drop_task("a", task)));
    assert_eq!(cluster.gang_tasks(), [3]);
}

#[test]
fn a_gang_that_has_evicted_keeps_its_nomination_under_terms_that_ask_no_more() {
    for (min, running) in [(3, vec![0, 1, 3]), (2, vec![0, 3])] {
        let mut cluster = nominated_gang();
        cluster.run([rival(), set_gang([places(min)], Some(TIMEOUT))]);
        cluster.run([0, 1, 2].map(|task| drop_task("a", task)));
        assert_eq!(cluster.gang_tasks(), running);
    }
}

/// A task that must be on the node of one that is labelled `web`.
fn worker() -> TaskGroup {
    let rules = vec![near_web(Per::Node)];
    let constraints = Some(Arc::new(Constraints { rules, ..Constraints::default() }));
    TaskGroup { constraints, ..millicores(1000) }
}

#[test]
fn a_member_takes_its_place_when_a_task_of_another_app_that_it_must_be_near_starts() {
    let mut cluster = Cluster::new(&[("n", None)], 2);
    cluster.run([with_placeholders(2), member()]);
    cluster.run([rival(), member_of(0, worker())]);
    assert_eq!(cluster.gang_tasks(), [0, 2]);
    cluster.run([add("a", TaskGroup { constraints: web(vec![]).constraints, ..millicores(0) })]);
    assert_eq!(cluster.gang_tasks(), [2, 3]);
}

#[test]
fn members_keep_their_places_until_the_member_that_they_must_be_near_runs() {
    for (mins, launchers, workers) in [([1, 1, 2], 1, 2), ([1, 2, 1], 2, 1)] {
        for launcher_is_late in [false, true] {
            let mut cluster = Cluster::new(&[("n", None)], 4);
            cluster.run([set_gang(mins.map(places), None), member()]);
            cluster.run([rival()]);
            for _ in 0..2 {
                cluster.engine.execute(member_of(workers, worker())).unwrap();
            }
            if launcher_is_late {
                cluster.run([]);
            }
            cluster.run([member_of(launchers, web(vec![]))]);
            assert_eq!(cluster.gang_tasks(), [4, 5, 6, 7], "{mins:?}, {launcher_is_late}");
        }
    }
}

#[test]
fn the_next_members_start_whole_although_places_of_the_last_ones_are_left() {
    let terms = || set_gang([places(1), places(3)], None);
    let executor = || member_of(1, millicores(1000));
    for now in [Duration::ZERO, TIMEOUT] {
        let mut cluster = Cluster::new(&[("n", None)], 5);
        cluster.run([terms(), member(), executor(), executor()]);
        assert_eq!(cluster.gang_tasks(), [1, 4, 5, 6]);
        cluster.engine.advance(Time::ZERO + now);
        let terminating =
            (4..7).flat_map(|task| [drop_task("b", task), adopt("b", "n", millicores(1000))]);
        cluster.run(terminating.chain([terms(), member()]));
        assert_eq!(cluster.gang_tasks(), [7, 8, 9]);
        cluster.run((7..10).map(|task| drop_task("b", task)));
        assert_eq!(cluster.gang_tasks(), [11, 12, 13, 14]);
    }
}

#[test]
fn a_gang_whose_placeholders_timed_out_unused_starts_whole_with_new_ones() {
    for start in [None, Some(TIMEOUT)] {
        let mut cluster = Cluster::new(&[("n", None)], 2);
        cluster.run([set_gang([places(2)], start), member_of(0, millicores(3000))]);
        assert_eq!(cluster.gang_tasks(), [0]);
        cluster.wait(TIMEOUT);
        cluster.run([drop_task("b", 2), add("a", millicores(1000))]);
        cluster.run([set_gang([places(2)], start), member()]);
        assert!(cluster.gang_tasks().is_empty());
        cluster.run([drop_task("a", 0)]);
        assert_eq!(cluster.gang_tasks(), [3, 5]);
    }
}

#[test]
fn a_gang_that_starts_again_keeps_its_places_if_it_can_be_whole_at_once() {
    let terms = || set_gang([places(1), places(2)], None);
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([terms(), member()]);
    cluster.run([rival()]);
    cluster.wait(TIMEOUT / 2);
    cluster.run([terms(), drop_task("b", 3), member()]);
    assert_eq!(cluster.gang_tasks(), [1, 2, 7]);
    cluster.wait(TIMEOUT);
    assert_eq!(cluster.gang_tasks(), [1, 2, 7], "the timeout counts from the new start");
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

#[test]
fn a_gang_counts_towards_the_limits_of_its_co_owners_while_it_has_them() {
    let mut cluster = Cluster::new(&[("n", None)], 8);
    let limit = Limit {
        people: People { users: vec!["ann".into()], ..People::default() },
        max: [(ResourceId::CPU, Bound::Amount(2000))].into_iter().collect(),
        ..Limit::default()
    };
    let b = QueueConfig { limits: vec![limit], ..QueueConfig::new(QueuePath::new("root.b")) };
    let queues = vec![QueueConfig::new(QueuePath::new("root.a")), b];
    let config =
        Config { partitions: vec![PartitionConfig::new("default", queues)], ..Config::default() };
    let reload = || Command::Reload(Box::new(config.clone()));
    let co_owners = |users| Command::SetCoOwners { app: "b".into(), users };
    let ann = Arc::new(Identity { user: "ann".into(), groups: Vec::new() });
    cluster.run([reload(), without_placeholders(1), member()]);
    cluster.run([co_owners(vec![ann.clone()]), member(), member()]);
    assert_eq!(cluster.gang_tasks(), [0, 1]);
    assert!(matches!(cluster.blocker_of(2), Some(Blocker::Max { .. })));

    let own = AppRequest::new("own".into(), ann, vec![TaskGroup::new(2, cpus(1))]);
    let own = AppRequest { queue: Some(QueuePath::new("root.b")), ..own };
    cluster.run([reload(), Command::Submit(vec![own])]);
    assert!(cluster.nodes_of("own").is_empty());
    cluster.run([co_owners(Vec::new())]);
    assert_eq!((cluster.gang_tasks(), cluster.nodes_of("own").len()), (vec![0, 1, 2], 2));
}

fn sorted_nodes(cluster: &Cluster) -> Vec<&str> {
    let mut nodes = cluster.nodes_of("b");
    nodes.sort_unstable();
    nodes
}

#[test]
fn a_compact_gang_keeps_its_placeholders_and_later_members_in_one_rack() {
    let mut cluster = Cluster::new(&[], 1);
    let node = |name: &str| NodeRequest {
        name: name.into(),
        partition: "default".into(),
        capacity: cpus(1).with(ResourceId::SLOTS, UNLIMITED),
        labels: [(RACK.into(), name[..1].into())].into(),
        runs_commands: false,
        overcommit: false,
    };
    cluster.run([Command::AddNodes(
        ["a1", "b1", "b2", "b3", "b4", "c1", "c2", "c3"].map(node).into(),
    )]);
    let constraints =
        Constraints { compact: vec![Per::Label(RACK.into())], ..Constraints::default() };
    let task =
        || TaskGroup { constraints: Some(Arc::new(constraints.clone())), ..millicores(1000) };
    cluster.run([
        set_gang([GangGroup { min: 2, placeholder: Some(task()) }], None),
        member_of(0, task()),
    ]);
    assert_eq!(sorted_nodes(&cluster), ["c1", "c2"]);
    cluster.run([(); 2].map(|()| member_of(0, task())));
    assert_eq!(
        sorted_nodes(&cluster),
        ["c1", "c2", "c3"],
        "rack a is tighter for the third member alone"
    );
}
