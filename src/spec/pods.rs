//! What a configuration becomes when pods are the work, and the names that their world goes by.
//!
//! The labels and queues have a character that neither Kubernetes nor a configuration allows there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppBounds, Identity, NAMESPACE_TAG, NodePolicy, PartitionConfig, People, Per, PlacementRule,
    QueueConfig, QueuePath, QueueSource, ReplicaSpread, ResourceId, ResourceSet,
};
pub use allotter_actors::model::{CORDONED_LABEL, NODE_NAME_LABEL};

use super::partitions::GivenKeys;
use super::{Catalog, FieldError, Kind, Settings, Within};

/// A node's taint is a label: this, the effect, `:` and the key.
pub const TAINT_PREFIX: &str = "taint:";
/// Begins the labels of the pods that must stay within one topology domain together.
pub const TOGETHER_PREFIX: &str = "together:";
pub const NAMESPACE_LABEL: &str = "pod:namespace";
/// The prefix of each label that a pod inherits from its namespace.
pub const OF_NAMESPACE_PREFIX: &str = "namespace:";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const OS_LABEL: &str = "kubernetes.io/os";
/// A pod's host port is a label that starts with this.
pub const PORT_PREFIX: &str = "port:";

/// The label over whose values kube-scheduler spreads replicas by default.
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Other schedulers' pods. It is two levels down, where no rule can derive a queue from a name.
pub const OTHERS_QUEUE: &str = "root.@kubernetes.others";
/// Running pods that their own queue does not take.
pub const RECOVERY_QUEUE: &str = "root.@kubernetes.recovery";

/// The cluster has the record of its pods, so little of the past is worth its memory.
const ENDED_APPS_KEPT_MAX: usize = 1000;
const ENDED_TASKS_KEPT_MAX: usize = 20_000;

/// metrics-server has a new sample every 15 to 60 s, as it is set up.
pub(super) const METRICS_INTERVAL_MAX: Duration = Duration::from_secs(60);
/// The default of `overcommit.stale_after`, which must outlast that.
const STALE_AFTER: Duration = Duration::from_secs(90);

/// Kubernetes' names for resources that are built in under another.
const RENAMED: [(&str, &str); 2] = [("nvidia.com/gpu", "gpu"), ("pods", "slots")];

/// The device plugins' names for GPUs. Each MIG profile has a name too, with [`MIG_PREFIX`].
const GPU_NAMES: [&str; 5] = [
    "nvidia.com/gpu",
    "nvidia.com/gpu.shared",
    "amd.com/gpu",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
];
const MIG_PREFIX: &str = "nvidia.com/mig-";

/// Counts the devices of ResourceSlices, of any driver.
pub const CLAIMED_DEVICES: &str = "resource.k8s.io/devices";
/// Stands for the GPUs among those, as one more kind of GPU. It is never shown.
pub const CLAIMED_GPUS: &str = "resource.k8s.io/gpus";

/// The owner of the apps in [`OTHERS_QUEUE`] and [`RECOVERY_QUEUE`].
pub fn system_identity() -> Arc<Identity> {
    Arc::new(Identity { user: Identity::SYSTEM_USER.into(), groups: Vec::new() })
}

pub(super) fn is_reserved(queue: &QueuePath) -> bool {
    [OTHERS_QUEUE, RECOVERY_QUEUE].contains(&queue.as_str())
}

impl Settings {
    /// Reloads of the result stay in this form.
    pub fn for_pods(mut self) -> Result<Self, FieldError> {
        check_resources(&self.catalog).within("resources")?;
        self.schedules_pods = true;
        self.catalog.is_for_pods = true;
        // The kubelet chooses a pod's devices, so GPUs are only counted, and a node may have any number.
        self.scheduler.device_kinds = ResourceSet::EMPTY;
        let tuning = &mut self.scheduler.tuning;
        tuning.ended_apps_kept = tuning.ended_apps_kept.min(ENDED_APPS_KEPT_MAX);
        tuning.ended_tasks_kept = tuning.ended_tasks_kept.min(ENDED_TASKS_KEPT_MAX);
        for partition in &mut self.scheduler.partitions {
            if &*partition.name == PartitionConfig::DEFAULT_NAME {
                let mut queues = partition.queues().to_vec();
                self.bounds_ignored_in = remove_bounds(&mut queues);
                *partition = with_queues_for_pods(partition, queues, self.given_keys);
            }
        }
        Ok(self)
    }
}

impl Catalog {
    /// The id of a resource that the cluster has, which is added if it is new and there is room.
    pub fn discover(&mut self, name: &str) -> Option<ResourceId> {
        if RENAMED.iter().any(|&(_, own)| own == name) {
            return None;
        }
        let is_bytes = name == "ephemeral-storage" || name.starts_with("hugepages-");
        let kind = if is_bytes { Kind::Bytes } else { Kind::Count };
        self.find(name).or_else(|| self.add_undeclared(name, kind))
    }

    /// Whether the cluster's resource counts as `gpu`. One that is declared has quotas of its own.
    pub fn counts_as_gpu(&self, name: &str) -> bool {
        name == CLAIMED_GPUS
            || is_gpu_name(name) && self.find(name).is_none_or(|id| self.is_undeclared(id))
    }
}

/// Whether it is a device plugin's name for a GPU.
pub fn is_gpu_name(name: &str) -> bool {
    GPU_NAMES.contains(&name) || name.starts_with(MIG_PREFIX)
}

/// The error for a name of Kubernetes' that is built in under another.
pub(super) fn renamed(name: &str) -> Option<FieldError> {
    let (_, own) = RENAMED.iter().find(|(theirs, _)| *theirs == name)?;
    let error = FieldError::new(format!("`{name}` is built in, as `{own}`"));
    Some(error.with_help(format!("write `{own}` in its place, which needs no declaration")))
}

fn check_resources(catalog: &Catalog) -> Result<(), FieldError> {
    for id in catalog.ids().skip(ResourceId::BUILT_IN).filter(|&id| !catalog.is_undeclared(id)) {
        let name = catalog.name(id);
        if let Some(error) = renamed(name) {
            return Err(error.within(name));
        }
        if catalog.kind(id) == Kind::Device {
            let error = FieldError::new("Kubernetes counts extended resources whole");
            return Err(error.with_help("write kind = \"count\"").within("kind").within(name));
        }
    }
    Ok(())
}

/// A pod cannot ask for a time limit, so a queue's would stop every service in it, and a `max_priority`
/// would refuse the cluster's own critical pods. Returns the queues that had bounds.
fn remove_bounds(queues: &mut [QueueConfig]) -> Vec<QueuePath> {
    let remove =
        |queue: &mut QueueConfig| std::mem::take(&mut queue.bounds) != AppBounds::default();
    let mut paths = Vec::new();
    for queue in queues {
        if remove(queue) | queue.template.as_mut().map(Arc::make_mut).is_some_and(remove) {
            paths.push(queue.path.clone());
        }
    }
    paths
}

fn with_queues_for_pods(
    declared: &PartitionConfig,
    mut queues: Vec<QueueConfig>,
    given: GivenKeys,
) -> PartitionConfig {
    let mut rules = declared.placement().to_vec();
    let untouched = QueueConfig::new(QueuePath::default_leaf());
    let mut node_policy = declared.node_policy;
    if rules.is_empty() && queues == PartitionConfig::new(&declared.name, Vec::new()).queues() {
        if !given.node_policy {
            node_policy = NodePolicy::Even;
        }
        act_as_kube_scheduler(&mut queues[0], node_policy, given);
    }
    // A `root.default` with terms of its own is meant for the pods that name no queue.
    let is_catch_all = |queue: &QueueConfig| queue.path == untouched.path && *queue != untouched;
    if rules.is_empty() && !queues.iter().any(is_catch_all) {
        if queues[1..] == [untouched] {
            queues.truncate(1);
        } else {
            rules.push(PlacementRule::new(QueueSource::Named));
        }
        let source = QueueSource::Tag { tag: NAMESPACE_TAG.into(), parent: queues[0].path.clone() };
        rules.push(PlacementRule { create: true, ..PlacementRule::new(source) });
        rules.extend(rules_for_parent_namespaces(&queues));
    }
    let system = People { users: vec![Identity::SYSTEM_USER.into()], groups: Vec::new() };
    // With no rules, every app goes to the queue that it names already.
    if !rules.is_empty() {
        let only = Some(system.clone());
        rules.insert(0, PlacementRule { only, ..PlacementRule::new(QueueSource::Named) });
    }
    let reserved = |path, min_runtime| QueueConfig {
        submit: Some(system.clone()),
        preempt_lower_priority: Some(false),
        // Their apps do not have the priorities of their pods.
        share_priorities: Some(false),
        min_runtime,
        ..QueueConfig::new(QueuePath::new(path))
    };
    queues.extend([reserved(OTHERS_QUEUE, Some(Duration::MAX)), reserved(RECOVERY_QUEUE, None)]);
    let mut partition = PartitionConfig::with_placement(&declared.name, queues, rules);
    partition.node_policy = node_policy;
    partition.contention = declared.contention;
    partition.fair_share = declared.fair_share;
    partition.delay.clone_from(&declared.delay);
    partition.overcommit = declared.overcommit;
    if !given.stale_after {
        partition.overcommit.stale_after = STALE_AFTER;
    }
    partition
}

/// For a configuration with no queue or placement rule of its own.
fn act_as_kube_scheduler(root: &mut QueueConfig, node_policy: NodePolicy, given: GivenKeys) {
    root.share_priorities = Some(true);
    root.preempt_lower_priority = Some(true);
    root.preemption_delay = (!given.preemption_delay).then_some(Duration::ZERO);
    // Whoever has chosen to pack wants nodes to empty.
    root.spread_replicas = matches!(node_policy, NodePolicy::Spread | NodePolicy::Even)
        .then(|| ReplicaSpread::Over(Per::Label(ZONE_LABEL.into())));
}

/// A parent takes no pods, so a namespace that has the name of one gets a leaf below it.
fn rules_for_parent_namespaces(queues: &[QueueConfig]) -> impl Iterator<Item = PlacementRule> {
    let root = &queues[0].path;
    let above_others = queues.iter().filter_map(|queue| queue.path.parent());
    let templated = queues.iter().filter(|queue| queue.template.is_some());
    let parents: BTreeSet<_> =
        above_others.chain(templated.map(|queue| queue.path.clone())).collect();
    parents.into_iter().filter(move |path| path.parent().as_ref() == Some(root)).map(|parent| {
        let (_, namespace) = parent.as_str().split_once('.').expect("it is below root");
        PlacementRule {
            create: true,
            if_tagged: Some((NAMESPACE_TAG.into(), namespace.into())),
            ..PlacementRule::new(QueueSource::Fixed(parent.child("default")))
        }
    })
}
