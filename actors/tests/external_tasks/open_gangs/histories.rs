//! Random histories of one gang. Each step is audited, and checked against the gang's promises.

use std::collections::BTreeSet;

use super::*;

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
    DropMembers,
}

const NODES: [&str; 3] = ["n0", "n1", "n2"];

fn set_gang_input() -> impl Strategy<Value = Input> {
    let set_gang = |(mins, placeholders, is_soft)| Input::SetGang { mins, placeholders, is_soft };
    ([0..3u32, 0..4u32], prop::bool::weighted(0.7), any::<bool>()).prop_map(set_gang)
}

fn member_input() -> impl Strategy<Value = Input> {
    let member = |(group, halves, repels): (_, i64, _)| Input::Member {
        group,
        millicores: 500 * halves,
        repels,
    };
    (0..3usize, 1..4i64, prop::bool::weighted(0.2)).prop_map(member)
}

fn input() -> impl Strategy<Value = Input> {
    prop_oneof![
        2 => set_gang_input(),
        1 => Just(Input::EndGang),
        8 => member_input(),
        1 => (0..NODES.len()).prop_map(Input::Adopt),
        4 => prop::sample::select(vec!["a", "a", "b"]).prop_map(|app| Input::Plain { app }),
        9 => any::<Index>().prop_map(Input::Drop),
        2 => (0..NODES.len(), 1..4i64).prop_map(|(node, cpus)| Input::ReplaceNode { node, cpus }),
        1 => Just(Input::Wait),
    ]
}

/// Timeouts and new starts seldom come about by a mix of single inputs.
fn step() -> impl Strategy<Value = Vec<Input>> {
    let start_again = |(terms, member)| vec![Input::DropMembers, terms, member];
    prop_oneof![
        6 => vec(input(), 1..5),
        1 => Just(vec![Input::Wait, Input::Wait]),
        2 => (set_gang_input(), member_input()).prop_map(start_again),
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
    fn any_history_keeps_the_promises_and_leaves_nothing_behind(
        steps in vec(step(), 1..30),
        is_full: bool,
        is_cancelled: bool,
    ) {
        play(steps, is_full, is_cancelled);
    }
}

/// What the inputs so far say of the gang.
#[derive(Default)]
struct Gang {
    /// `None` while the app has no gang.
    mins: Option<[u32; 2]>,
    /// The group of each member and placeholder.
    groups: BTreeMap<u32, usize>,
    members: BTreeSet<u32>,
    was_soft: bool,
    has_waited: bool,
}

/// The gang's tasks before a step, and what the step's inputs excuse.
struct Step {
    running: BTreeSet<u32>,
    nominated: BTreeSet<u32>,
    dropped: BTreeSet<u32>,
    victims: usize,
    has_new_placeholders: bool,
    has_adoption: bool,
    may_void_nominations: bool,
}

impl Gang {
    fn begin_step(&self, cluster: &mut Cluster) -> Step {
        let stays = |&task: &u32| !cluster.stopping.contains(&("b".into(), TaskId(task)));
        Step {
            running: self.own(cluster.gang_tasks().into_iter().filter(stays)),
            nominated: self.nominated(cluster),
            dropped: BTreeSet::new(),
            victims: cluster.stopping.len(),
            has_new_placeholders: false,
            has_adoption: false,
            may_void_nominations: false,
        }
    }

    fn own(&self, tasks: impl Iterator<Item = u32>) -> BTreeSet<u32> {
        tasks.filter(|task| self.groups.contains_key(task)).collect()
    }

    fn nominated(&self, cluster: &mut Cluster) -> BTreeSet<u32> {
        let nominated = cluster.engine.nominated_tasks().into_iter();
        self.own(nominated.filter(|it| &*it.app == "b").map(|it| it.task.0))
    }

    /// `next` is the number of the app's next task, which this keeps up to date.
    fn note(&mut self, input: &Input, next: &mut u32, step: &mut Step) {
        match *input {
            Input::SetGang { mins, placeholders, is_soft } => {
                step.may_void_nominations |= self.mins.replace(mins) != Some(mins);
                self.was_soft |= is_soft;
                for (group, min) in mins.into_iter().enumerate().filter(|_| placeholders) {
                    self.groups.extend((*next..*next + min).map(|task| (task, group)));
                    step.has_new_placeholders |= min > 0;
                    *next += min;
                }
            }
            Input::EndGang => {
                *self = Self::default();
                step.running.clear();
                step.nominated.clear();
            }
            Input::Member { group, .. } => self.add_member(group, next),
            Input::Adopt(_) => {
                self.add_member(0, next);
                (step.has_adoption, step.may_void_nominations) = (true, true);
            }
            Input::Plain { app } => *next += u32::from(app == "b"),
            Input::Drop(_) | Input::DropMembers => {}
            Input::ReplaceNode { .. } => step.may_void_nominations = true,
            Input::Wait => self.has_waited |= self.mins.is_some(),
        }
    }

    fn add_member(&mut self, group: usize, next: &mut u32) {
        if self.mins.is_some_and(|mins| group < mins.len()) {
            self.groups.insert(*next, group);
            self.members.insert(*next);
        }
        *next += 1;
    }

    /// A gang with no member on a node starts no task unless each group then has its minimum.
    fn check_starts_whole(&self, step: &Step, placed: &BTreeSet<u32>) {
        let mut had_nodes = step.running.union(&step.nominated);
        let has_member = step.has_adoption
            || had_nodes.any(|task| self.members.contains(task) && !step.dropped.contains(task));
        let is_untouched = step.running.is_empty() && !self.has_waited;
        let may_have_given_up = self.was_soft && self.has_waited;
        if has_member
            || may_have_given_up
            || !(is_untouched || step.has_new_placeholders)
            || placed.is_empty()
        {
            return;
        }
        let mut counts = [0; 2];
        for task in step.running.difference(&step.dropped).chain(placed.difference(&step.running)) {
            counts[self.groups[task]] += 1;
        }
        let mins = self.mins.expect("only a gang has tasks");
        assert!(counts[0] >= mins[0] && counts[1] >= mins[1], "{counts:?} of {mins:?} started");
    }

    /// A nomination lasts until it starts, unless its gang, its tasks or its nodes are taken away.
    fn check_nominations_kept(&self, step: &Step, placed: &BTreeSet<u32>, cluster: &mut Cluster) {
        let is_evicted = cluster.stopping[step.victims..].iter().any(|(app, _)| &**app == "b");
        if step.may_void_nominations || is_evicted || !step.dropped.is_empty() {
            return;
        }
        let kept = &self.nominated(cluster) | placed;
        assert!(step.nominated.is_subset(&kept), "{kept:?} is left of {:?}", step.nominated);
    }
}

fn play(steps: Vec<Vec<Input>>, is_full: bool, is_cancelled: bool) {
    let mut cluster = Cluster::new(&NODES.map(|node| (node, None)), 2);
    let (mut tasks, mut now) = (Vec::new(), Time::ZERO);
    if is_full {
        cluster.run([guarantees(1, 5)]);
        tasks.extend((0..6).map(|task| ("a", task)));
        cluster.run(tasks.iter().map(|_| add("a", millicores(1000))));
    } else {
        cluster.run([guarantees(3, 0)]);
    }
    let (mut gang, mut next_task) = (Gang::default(), 0);
    for inputs in steps {
        let mut step = gang.begin_step(&mut cluster);
        for input in inputs {
            gang.note(&input, &mut next_task, &mut step);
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
                    step.dropped.extend(gang.own((app == "b").then_some(task).into_iter()));
                    (app, drop_task(app, task))
                }
                Input::DropMembers => {
                    let is_member =
                        |(app, task): &mut (&str, u32)| *app == "b" && gang.members.contains(task);
                    for (app, task) in tasks.extract_if(.., is_member) {
                        step.dropped.insert(task);
                        cluster.engine.execute(drop_task(app, task)).unwrap();
                    }
                    continue;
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
        let placed = cluster.last_placed.iter().filter(|(app, _)| &**app == "b");
        let placed = gang.own(placed.map(|(_, task)| task.0));
        gang.check_starts_whole(&step, &placed);
        gang.check_nominations_kept(&step, &placed, &mut cluster);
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
