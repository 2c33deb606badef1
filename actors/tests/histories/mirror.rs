//! The cluster as its events tell it. Every total is summed afresh when asked for, and none of the
//! scheduler's own arithmetic is used.

use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::*;

pub struct Mirror {
    pub config: Config,
    pub nodes: BTreeMap<Arc<str>, MirrorNode>,
    pub waiting: BTreeMap<(AppId, TaskId), (Arc<App>, Arc<Shape>)>,
    pub running: BTreeMap<(AppId, TaskId), Arc<Allocation>>,
    cancelled: Vec<AppId>,
    last: Seq,
}

pub struct MirrorNode {
    node: Arc<Node>,
    capacity: Resources,
    drained: bool,
}

pub fn is_within(leaf: &QueuePath, queue: &QueuePath) -> bool {
    leaf.as_str()
        .strip_prefix(queue.as_str())
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn require(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

impl Mirror {
    pub fn new(config: Config) -> Self {
        let (nodes, waiting, running, cancelled, last) = Default::default();
        Self { config, nodes, waiting, running, cancelled, last }
    }

    pub fn apply(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Decision(Decision { seq, kind, .. }) => {
                require(seq.0 == self.last.0 + 1, "a gap in the log")?;
                self.last = seq;
                self.decide(kind)?;
            }
            Event::TasksAdded { app, group } => {
                let entry = |task| ((app.id, TaskId(task)), (app.clone(), group.shape.clone()));
                self.waiting.extend(group.tasks.clone().map(entry));
            }
            Event::AppCancelled(app) => {
                self.waiting.retain(|&(other, _), _| other != app.id);
                self.cancelled.push(app.id);
            }
            Event::AppEnded { app, .. } => {
                let mut tasks = self.waiting.keys().chain(self.running.keys());
                require(tasks.all(|&(other, _)| other != app.id), "an app ended before its tasks")?;
            }
            Event::NodeChanged { node, capacity, drained } => {
                self.nodes
                    .insert(node.name.clone(), MirrorNode { node, capacity: *capacity, drained });
            }
            Event::NodeRemoved(node) => drop(self.nodes.remove(&node.name)),
            _ => {}
        }
        Ok(())
    }

    fn decide(&mut self, decision: DecisionKind) -> Result<(), String> {
        match decision {
            DecisionKind::Placed(task) => {
                let key = (task.app.id, task.task);
                let node = &self.nodes[&task.node.name];
                require(self.waiting.remove(&key).is_some(), "placed a task that did not wait")?;
                require(self.within_quota(&task.app, &task.shape), "a quota was passed")?;
                require(self.fits(node, &task.shape), "a node was overbooked")?;
                let free = self.free_devices(node);
                let each = task.shape.demand.resources()[ResourceId::GPU].min(1000);
                let fits = |device: &Device| free[usize::from(device.number)] >= each;
                require(task.devices.iter().all(fits), "a device was overbooked")?;
                self.running.insert(key, task);
            }
            DecisionKind::Released { allocation: task, cause, .. } => {
                let key = (task.app.id, task.task);
                require(self.running.remove(&key).is_some(), "released a task that did not run")?;
                if cause == Cause::NodeLost && !self.cancelled.contains(&task.app.id) {
                    self.waiting.insert(key, (task.app.clone(), task.shape.clone()));
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn waiting_apps(&self) -> impl Iterator<Item = &Arc<App>> {
        self.waiting.values().map(|(app, _)| app)
    }

    pub fn queues(&self, partition: &str) -> &[QueueConfig] {
        self.config.partitions.iter().find(|p| &*p.name == partition).unwrap().queues()
    }

    pub fn capacity(&self, partition: &str, resource: ResourceId) -> i64 {
        let nodes = self.nodes.values().filter(|node| &*node.node.partition == partition);
        nodes.fold(0, |sum: i64, node| sum.saturating_add(node.capacity[resource]))
    }

    pub fn used(&self, partition: &str, queue: &QueuePath, resource: ResourceId) -> i64 {
        let counts =
            |app: &App| &*app.request.partition == partition && is_within(&app.queue, queue);
        let tasks = self.running.values().filter(|task| counts(&task.app));
        tasks.map(|task| task.shape.demand.resources()[resource]).sum()
    }

    pub fn may_run(&self, app: &App, shape: &Shape) -> bool {
        let mut nodes = self.nodes.values().filter(|n| n.node.partition == app.request.partition);
        nodes.any(|node| self.fits(node, shape)) && self.within_quota(app, shape)
    }

    fn within_quota(&self, app: &App, shape: &Shape) -> bool {
        let partition = &app.request.partition;
        let mut path = self.queues(partition).iter().filter(|q| is_within(&app.queue, &q.path));
        path.all(|queue| {
            queue.max.bounds().all(|(resource, bound)| {
                let asked = shape.demand.resources()[resource];
                let max = bound.resolve(self.capacity(partition, resource));
                asked == 0 || self.used(partition, &queue.path, resource) + asked <= max
            })
        })
    }

    fn tasks_on<'a>(&'a self, node: &'a MirrorNode) -> impl Iterator<Item = &'a Arc<Allocation>> {
        self.running.values().filter(|task| Arc::ptr_eq(&task.node, &node.node))
    }

    fn fits(&self, node: &MirrorNode, shape: &Shape) -> bool {
        let has_room = |(resource, asked): (ResourceId, i64)| {
            let used: i64 = self.tasks_on(node).map(|t| t.shape.demand.resources()[resource]).sum();
            used + asked <= node.capacity[resource]
        };
        let gpu = shape.demand.resources()[ResourceId::GPU];
        let devices =
            || self.free_devices(node).iter().filter(|&&free| free >= gpu.min(1000)).count();
        !node.drained && shape.demand.amounts().all(has_room) && devices() as i64 * 1000 >= gpu
    }

    fn free_devices(&self, node: &MirrorNode) -> Vec<i64> {
        let free = |number| {
            let on_it = self
                .tasks_on(node)
                .filter(|t| t.devices.iter().any(|d| i64::from(d.number) == number));
            1000 - on_it.map(|t| t.shape.demand.resources()[ResourceId::GPU].min(1000)).sum::<i64>()
        };
        (0..node.capacity[ResourceId::GPU] / 1000).map(free).collect()
    }
}
