//! Admission and eligibility, with no actor and no Partition.

use std::ops::Range;
use std::sync::Arc;

use super::{Destination, Queue, QueueHierarchy};
use crate::messages::{Change, Offer, TaskRange};
use crate::model::*;

fn cpus(count: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, count * 1000)
}

fn shape(resources: Resources) -> Arc<Shape> {
    Arc::new(Shape::unconstrained(ShapeId(1), Demand::new(resources, ResourceSet::EMPTY)))
}

fn request(user: &str, queue: &str) -> AppRequest {
    let owner = Arc::new(Identity { user: user.into(), groups: Vec::new() });
    AppRequest {
        queue: Some(QueuePath::new(queue)),
        ..AppRequest::new("app".into(), owner, vec![])
    }
}

fn queue(path: &str) -> QueueConfig {
    QueueConfig::new(QueuePath::new(path))
}

fn hierarchy(config: &PartitionConfig) -> QueueHierarchy {
    let mut hierarchy = QueueHierarchy::new("default".into());
    hierarchy.configure(config);
    hierarchy
}

fn declared(queues: Vec<QueueConfig>) -> PartitionConfig {
    PartitionConfig::new("default", queues)
}

fn join(hierarchy: &mut QueueHierarchy, request: &AppRequest) -> QueueId {
    let id = hierarchy.open(hierarchy.destination(request).unwrap());
    hierarchy.app_joined(id, None);
    id
}

#[test]
fn a_submit_list_on_a_parent_binds_its_leaves() {
    let submit = Some(People { users: vec!["u1".into()], groups: Vec::new() });
    let hierarchy = hierarchy(&declared(vec![QueueConfig { submit, ..queue("a") }, queue("a.b")]));
    assert!(matches!(hierarchy.destination(&request("u1", "a.b")), Ok(Destination::Existing(_))));
    assert!(matches!(hierarchy.destination(&request("u2", "a.b")), Err(Fault::NotAllowed { .. })));
    assert!(matches!(hierarchy.destination(&request("u1", "a")), Err(Fault::NotALeaf { .. })));
}

#[test]
fn a_queue_that_a_reload_drops_takes_no_app_and_goes_with_its_last() {
    let mut hierarchy = hierarchy(&declared(vec![queue("a"), queue("b")]));
    let id = join(&mut hierarchy, &request("u", "a"));
    hierarchy.configure(&declared(vec![queue("b")]));
    assert!(matches!(hierarchy.destination(&request("u", "a")), Err(Fault::QueueDraining(_))));
    hierarchy.app_left(id);
    assert!(matches!(hierarchy.take_changes().last(), Some((_, Event::QueueRemoved { .. }))));
    assert!(matches!(hierarchy.destination(&request("u", "a")), Err(Fault::UnknownQueue { .. })));
}

#[test]
fn what_could_never_fit_under_a_maximum_is_refused() {
    let max = [(ResourceId::CPU, Bound::Amount(4000))].into_iter().collect();
    let hierarchy = hierarchy(&declared(vec![QueueConfig { max, ..queue("a") }, queue("a.b")]));
    let check = |gang, count, each| {
        let groups = vec![TaskGroup::new(count, cpus(each))];
        let request = AppRequest { gang, groups, ..request("u", "a.b") };
        hierarchy.check_app(
            &hierarchy.destination(&request).unwrap(),
            &request,
            &[shape(cpus(each))],
        )
    };
    assert_eq!([check(false, 9, 4), check(true, 2, 2)], [Ok(()), Ok(())]);
    assert!(matches!(check(false, 1, 5), Err(Fault::AboveMax { group: Some(0), .. })));
    assert!(matches!(check(true, 3, 2), Err(Fault::AboveMax { group: None, asked: 6000, .. })));
}

/// A queue with one app.
struct Leaf {
    queue: Queue,
    app: Arc<App>,
}

impl Leaf {
    fn new(gang: bool) -> Self {
        let (path, queue_id) = (QueuePath::new("a"), QueueId(1));
        let mut queue = Queue::new(queue_id, "default".into(), path.clone());
        let request = AppRequest { gang, ..request("u", "a") };
        let app = App {
            id: AppId(0),
            number: 1,
            request,
            queue: path,
            queue_id,
            submitted_at: Time::ZERO,
        };
        queue.admit(&app);
        Self { queue, app: Arc::new(app) }
    }

    /// Returns what the Partition is told.
    fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> Vec<String> {
        self.queue.apply(&self.app, changes, None, Time::ZERO);
        let numbers =
            |ranges: &[TaskRange]| ranges.iter().map(|one| one.1.clone()).collect::<Vec<_>>();
        let word = |offer: &Offer| match offer {
            Offer::Tasks { tasks, .. } => format!("tasks {:?}", tasks.1),
            Offer::Gang { gang, .. } => {
                format!("gang {:?} and {:?}", numbers(&gang.core), numbers(&gang.elastic))
            }
            Offer::Withdrawn(_) => "withdrawn".into(),
            Offer::GaveUp(_) => "gave up".into(),
            other => format!("{other:?}"),
        };
        self.queue.take_offers().iter().map(word).collect()
    }

    /// Returns the change that releases the task.
    fn grant(&mut self, task: u32) -> Change {
        let node = Arc::new(Node {
            id: NodeId(0),
            name: "n".into(),
            partition: "default".into(),
            labels: Labels::new(),
            runs_commands: false,
            overcommit: false,
        });
        let allocation = Arc::new(Allocation {
            app: Arc::clone(&self.app),
            task: TaskId(task),
            attempt: 1,
            node,
            shape: shape(cpus(1)),
            devices: Devices::new(),
            locality: None,
            loan: None,
        });
        let (placement, running_task) = (Seq(task.into()), RunningTaskId(task));
        let attempt = TaskAttempt {
            placement,
            running_task,
            node_id: allocation.node.id,
            allocation: Arc::clone(&allocation),
        };
        self.queue.commit(&[attempt]);
        Change::Released(allocation)
    }
}

fn waiting(tasks: Range<u32>) -> Change {
    Change::Waiting((shape(cpus(1)), tasks))
}

fn needs(missing: u32) -> Change {
    Change::NeedsMinimum(vec![Shortfall { group: 0..3, missing }])
}

#[test]
fn tasks_outside_a_gang_are_eligible_at_once() {
    assert_eq!(Leaf::new(false).apply([waiting(0..3)]), ["tasks 0..3"]);
}

#[test]
fn a_broken_gang_is_withheld_until_its_last_task_has_stopped() {
    let mut leaf = Leaf::new(true);
    assert_eq!(leaf.apply([needs(2), waiting(0..3)]), ["gang [0..2] and [2..3]"]);
    let [first, second, third] = [0, 1, 2].map(|task| leaf.grant(task));
    assert_eq!(leaf.apply([third, waiting(2..3)]), ["tasks 2..3"], "it still has its minimum");
    assert_eq!(leaf.apply([first, needs(2), waiting(0..1)]), ["withdrawn"]);
    assert_eq!(leaf.queue.usage().waiting, 2, "users see withheld tasks as waiting");
    assert_eq!(leaf.apply([second, waiting(1..2)]), ["gang [0..2] and [2..3]"]);
}

#[test]
fn a_gang_that_gives_up_while_it_is_withheld_is_not_offered_again() {
    let mut leaf = Leaf::new(true);
    leaf.apply([needs(2), waiting(0..3)]);
    let [first, second] = [0, 1].map(|task| leaf.grant(task));
    leaf.apply([first, waiting(0..1), needs(2)]);
    assert_eq!(leaf.apply([Change::GaveUp(2), second]), ["gave up"]);
    assert_eq!(leaf.queue.usage().waiting, 0);
}
