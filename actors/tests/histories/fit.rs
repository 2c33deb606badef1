//! Whether work fits its nodes and its quotas. Every total is summed afresh when asked for, and none
//! of the scheduler's own arithmetic is used.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::*;

use crate::mirror::{Checked, Mirror, MirrorNode, Request, require};
use crate::{past, rules};

pub fn is_within(leaf: &QueuePath, queue: &QueuePath) -> bool {
    leaf.as_str()
        .strip_prefix(queue.as_str())
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The mirror's nodes and queues, with tasks that may be hypothetical.
#[derive(Clone)]
pub struct Cluster<'a> {
    mirror: &'a Mirror,
    pub tasks: Vec<Arc<Allocation>>,
    /// How long before a maintenance window a task must end.
    margin: Duration,
}

impl<'a> Cluster<'a> {
    /// Leaves out the opportunistic tasks.
    pub fn new(mirror: &'a Mirror, mut tasks: Vec<Arc<Allocation>>) -> Self {
        tasks.retain(|task| !task.is_opportunistic());
        Self { mirror, tasks, margin: Duration::ZERO }
    }

    pub fn when_evicting(self) -> Self {
        Self { margin: EVICTION_MARGIN, ..self }
    }

    fn is_barred(&self, app: &App, node: &MirrorNode) -> bool {
        node.has_window_in(self.mirror.now, app.request.time_limit.map(|limit| limit + self.margin))
    }

    /// Adds the opportunistic tasks, which then count for quotas and rules.
    pub fn with_loans(mut self) -> Self {
        let running = self.mirror.running.values().map(|run| run.task.clone());
        self.tasks.extend(running.filter(|task| task.is_opportunistic()));
        self
    }

    pub fn fits_on_its_node(&self, task: &Allocation) -> bool {
        self.within_quota(&task.app, &task.shape)
            && self.fit(&self.mirror.nodes[&task.node.name], &task.shape).is_some()
    }

    pub fn capacity(&self, partition: &str, resource: ResourceId) -> i64 {
        self.nodes(partition).fold(0, |sum: i64, node| sum.saturating_add(node.capacity[resource]))
    }

    /// The resources that a share can be had of.
    pub fn shared(&self, partition: &str) -> impl Iterator<Item = ResourceId> {
        let built_in = ResourceId::all().take(ResourceId::BUILT_IN);
        built_in.filter(move |&r| (1..UNLIMITED).contains(&self.capacity(partition, r)))
    }

    pub fn sum(&self, resource: ResourceId, counts: impl Fn(&Allocation) -> bool) -> i64 {
        let tasks = self.tasks.iter().filter(|task| counts(task));
        tasks.map(|task| task.shape.demand.resources()[resource]).sum()
    }

    pub fn used(&self, partition: &str, queue: &QueuePath, resource: ResourceId) -> i64 {
        self.sum(resource, |t| &*t.node.partition == partition && is_within(&t.app.queue, queue))
    }

    /// Of the nodes that have `among`. A node that is drained or in maintenance counts only for what still runs on it.
    fn usable(&self, partition: &str, resource: ResourceId, among: ResourceId) -> i64 {
        let usable = |node: &MirrorNode| {
            let used =
                || self.mirror.cluster().sum(resource, |task| task.node.name == node.node.name);
            if node.is_drained()
                || node.has_window_in(self.mirror.now, Some(Duration::from_nanos(1)))
            {
                used().min(node.capacity[resource])
            } else {
                node.capacity[resource]
            }
        };
        self.nodes(partition).filter(|node| node.capacity[among] > 0).map(usable).sum()
    }

    pub fn guarantee(&self, partition: &str, queue: &QueueConfig) -> Vec<(ResourceId, i64)> {
        let resolve = |(r, bound): (_, Bound)| (r, bound.resolve(self.usable(partition, r, r)));
        queue.guaranteed.bounds().map(resolve).collect()
    }

    /// How much of the resource the guarantee has left for work that does or does not ask for a GPU, if it
    /// lists the resource for that.
    pub fn guarantee_left(
        &self,
        partition: &str,
        queue: &QueueConfig,
        resource: ResourceId,
        asks_for_gpu: bool,
    ) -> Option<i64> {
        let (owed, gpu) = (self.guarantee(partition, queue), ResourceId::GPU);
        let of = |wanted| owed.iter().find(|&&(r, _)| r == wanted).map(|&(_, amount)| amount);
        if let Some(amount) = of(resource) {
            return Some(amount - self.used(partition, &queue.path, resource));
        }
        let is_brought = asks_for_gpu && [ResourceId::CPU, ResourceId::MEMORY].contains(&resource);
        let (gpus, all) = (of(gpu).filter(|_| is_brought)?, self.usable(partition, gpu, gpu));
        let used = self.sum(resource, |task| {
            &*task.node.partition == partition
                && is_within(&task.app.queue, &queue.path)
                && (task.shape.demand.resources()[gpu] > 0
                    || task.app.request.gang
                        && task.app.request.groups.iter().any(|group| group.resources[gpu] > 0))
        });
        Some(self.usable(partition, resource, gpu) * gpus.min(all) / all.max(1) - used)
    }

    pub fn check_placement(&self, task: &Allocation) -> Checked {
        let node = &self.mirror.nodes[&task.node.name];
        require(self.within_quota(&task.app, &task.shape), "a quota was passed")?;
        require(!self.is_barred(&task.app, node), "a task could run into a maintenance window")?;
        let has_it_all = *task.shape.demand.resources() == node.capacity.with(ResourceId::SLOTS, 1)
            && task.devices.len() as i64 * 1000 == node.capacity[ResourceId::GPU];
        require(
            has_it_all || !task.app.request.exclusive,
            "an exclusive task was not given its whole node",
        )?;
        require(
            task.is_opportunistic() || self.fit(node, &task.shape).is_some(),
            "a node was overbooked",
        )?;
        let slots = self.sum(ResourceId::SLOTS, |other| other.node.name == task.node.name);
        require(slots < node.capacity[ResourceId::SLOTS], "a slot was given twice")?;
        let allowed = self.obeys_rules(task);
        require(allowed, &format!("{}/{} broke a rule", task.app.name(), task.task))?;
        require(
            self.locality(task, &task.node) == task.locality,
            "the wrong locality was recorded",
        )?;
        let free = self.free_devices(node);
        let each = task.shape.demand.resources()[ResourceId::GPU].min(1000);
        let fits = |device: &Device| free[usize::from(device.number)] >= each;
        require(task.devices.iter().all(fits), "a device was overbooked")
    }

    /// The log has a round's promotions before its placements, whichever was decided first. So the
    /// last promotions may have come after this placement, and are undone one by one.
    fn obeys_rules(&self, task: &Allocation) -> bool {
        let (mut others, mut promoted) = (self.tasks.clone(), self.mirror.promoted.iter().rev());
        while !rules::allow(&task.app, task.task, &task.node, &others) {
            let Some(loan) = promoted.next() else { return false };
            let is_same = |other: &&mut Arc<Allocation>| {
                (other.app.id, other.task) == (loan.app.id, loan.task)
            };
            if let Some(other) = others.iter_mut().find(is_same) {
                *other = Arc::clone(loan);
            }
        }
        true
    }

    fn locality(&self, task: &Allocation, node: &Node) -> Option<Locality> {
        let nodes = self.nodes(&node.partition).map(|other| &*other.node);
        rules::locality((&task.app, task.task), node, nodes)
    }

    /// Whether a task that is about to be placed could have had an earlier tier.
    pub fn has_better_place_for(&self, task: &Allocation) -> bool {
        self.nodes(&task.node.partition).any(|other| {
            self.locality(task, &other.node) < task.locality
                && !self.is_barred(&task.app, other)
                && self.fit(other, &task.shape).is_some()
                && rules::allow(&task.app, task.task, &other.node, &self.tasks)
        })
    }

    /// Whether a task that is about to be placed could have had a node of the same tier that its replicas crowd
    /// less. `None` if it is not spread, or may have had to choose a domain for others.
    pub fn has_less_crowded_place_for(&self, task: &Allocation) -> Option<bool> {
        let name = rules::replica_set(task)?;
        let spread = self.mirror.path(&task.app).find_map(|queue| queue.spread_replicas.as_ref());
        let ReplicaSpread::Over(per) = spread? else { return None };
        let mut own_rules = task.shape.affinity_terms.iter().flat_map(|terms| &terms.rules);
        (!own_rules.any(|rule| matches!(rule, Rule::Within(_) | Rule::Near { .. })))
            .then_some(())?;
        let nodes = || self.nodes(&task.node.partition);
        let replicas = || {
            self.tasks.iter().filter(|other| {
                (&other.node.partition, &other.app.queue) == (&task.node.partition, &task.app.queue)
                    && rules::replica_set(other) == Some(name)
            })
        };
        let weight = |places: usize| (places as f64 + 2.0).ln();
        let crowding = |node: &Node| {
            let on_node = replicas().filter(|other| other.node.name == node.name).count();
            let of_node = on_node as f64 * weight(nodes().count());
            let Per::Label(key) = per else { return of_node };
            let domains: BTreeSet<_> = nodes().map(|one| one.node.labels.get(key)).collect();
            let beside =
                replicas().filter(|other| other.node.labels.get(key) == node.labels.get(key));
            of_node + beside.count() as f64 * weight(domains.len())
        };
        // The scheduler's weights are rounded.
        let bound = crowding(&task.node) * 0.999;
        Some(nodes().any(|other| {
            crowding(&other.node) < bound
                && self.locality(task, &other.node) == task.locality
                && !self.is_barred(&task.app, other)
                && self.fit(other, &task.shape).is_some()
                && rules::allow(&task.app, task.task, &other.node, &self.tasks)
        }))
    }

    pub fn may_start(&self, request: &Request) -> bool {
        past::affords(self.mirror, request, true)
            && self.clone().place_all(&request.app, &request.tasks, 0, &|cluster| {
                let placed = &cluster.tasks[cluster.tasks.len() - request.tasks.len()..];
                let tasks = placed.iter().map(|one| (one.task, one.shape.clone())).collect();
                past::affords(self.mirror, &Request { app: request.app.clone(), tasks }, true)
            })
    }

    /// Whatever the budgets say.
    pub fn fits(&self, request: &Request) -> bool {
        self.clone().place_all(&request.app, &request.tasks, 0, &|_| true)
    }

    /// Tries every node for every task. Identical tasks take their nodes in order, from `first`.
    fn place_all(
        &mut self,
        app: &Arc<App>,
        tasks: &[(TaskId, Arc<Shape>)],
        first: usize,
        will_do: &dyn Fn(&Self) -> bool,
    ) -> bool {
        let Some(((task, shape), rest)) = tasks.split_first() else { return will_do(self) };
        self.within_quota(app, shape)
            && self.nodes(&app.request.partition).enumerate().skip(first).any(|(number, node)| {
                let is_next_alike = rest.first().is_some_and(|next| Arc::ptr_eq(&next.1, shape));
                let shape = if app.request.exclusive {
                    node.whole(shape).filter(|whole| self.within_quota(app, whole))
                } else {
                    Some(shape.clone())
                };
                let Some(shape) = shape.filter(|_| !self.is_barred(app, node)) else {
                    return false;
                };
                let Some(devices) = self.fit(node, &shape) else { return false };
                let node = node.node.clone();
                if !rules::allow(app, *task, &node, &self.tasks) {
                    return false;
                }
                let next = if is_next_alike { number } else { 0 };
                let placed = Allocation {
                    app: app.clone(),
                    attempt: 1,
                    task: *task,
                    node,
                    shape,
                    devices,
                    locality: None,
                    loan: None,
                };
                self.tasks.push(Arc::new(placed));
                let all_placed = self.place_all(app, rest, next, will_do);
                self.tasks.pop();
                all_placed
            })
    }

    fn nodes<'p>(&self, partition: &'p str) -> impl Iterator<Item = &'a MirrorNode> + use<'a, 'p> {
        self.mirror.nodes.values().filter(move |node| &*node.node.partition == partition)
    }

    pub fn within_quota(&self, app: &App, shape: &Shape) -> bool {
        let (partition, owner) = (&app.request.partition, &app.request.owner);
        self.mirror.path(app).all(|queue| {
            let allows = |max: &Quota, max_apps: Option<u32>, whose: &dyn Fn(&Identity) -> bool| {
                let counts = |task: &Allocation| {
                    task.node.partition == *partition
                        && is_within(&task.app.queue, &queue.path)
                        && whose(&task.app.request.owner)
                };
                let apps: BTreeSet<_> =
                    self.tasks.iter().filter(|task| counts(task)).map(|task| task.app.id).collect();
                (apps.contains(&app.id) || max_apps.is_none_or(|max| apps.len() < max as usize))
                    && max.bounds().all(|(r, bound)| {
                        let asked = shape.demand.resources()[r];
                        let max = bound.resolve(self.capacity(partition, r));
                        asked == 0 || self.sum(r, counts) + asked <= max
                    })
            };
            // A history gives a queue one limit at most for users, and one for groups.
            allows(&queue.max, queue.max_apps, &|_| true)
                && queue.limits.iter().filter(|limit| limit.people.include(owner)).all(|limit| {
                    allows(&limit.max, limit.max_apps, &|other| match limit.people.groups.first() {
                        Some(group) => other.groups.contains(group),
                        None => other.user == owner.user,
                    })
                })
        })
    }

    fn fit(&self, node: &MirrorNode, shape: &Shape) -> Option<Devices> {
        let has_enough = |(resource, asked): (ResourceId, i64)| {
            let used =
                self.sum(resource, |t| t.node.name == node.node.name && !t.is_opportunistic());
            used + asked <= node.capacity[resource]
        };
        let mut beside = self.tasks.iter().filter(|task| task.node.name == node.node.name);
        let is_shut_out =
            beside.any(|other| shape.demand.is_exclusive() || other.shape.demand.is_exclusive());
        (!node.is_drained() && !is_shut_out && shape.demand.amounts().all(has_enough))
            .then_some(())?;
        let gpu = shape.demand.resources()[ResourceId::GPU];
        let large_enough =
            (0..).zip(self.free_devices(node)).filter(|&(_, free)| free >= gpu.min(1000));
        let wanted = (gpu as usize).div_ceil(1000);
        let devices: Devices = large_enough
            .take(wanted)
            .map(|(number, _)| Device { resource: ResourceId::GPU, number })
            .collect();
        (devices.len() == wanted).then_some(devices)
    }

    fn free_devices(&self, node: &MirrorNode) -> Vec<i64> {
        let free = |number| {
            let on_it = self.tasks.iter().filter(|task| {
                task.node.name == node.node.name
                    && task.devices.iter().any(|device| i64::from(device.number) == number)
            });
            1000 - on_it.map(|t| t.shape.demand.resources()[ResourceId::GPU].min(1000)).sum::<i64>()
        };
        (0..node.capacity[ResourceId::GPU] / 1000).map(free).collect()
    }
}
