//! Translates a pod into a task.

use std::collections::{BTreeSet, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use allotter_actors::model::{
    Constraints, Labels, ResourceId, Resources, Rule, Selector, TaskGroup,
};

use super::conditions::{PodCondition, REJECTED};
use super::resources::ResourceNames;
use super::{delay, node_rules, pod_rules};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::interner::Interner;
use crate::kubernetes::keys;
use crate::kubernetes::objects::{Amounts, Node, Opportunistic, Pod, PodTemplate};
use crate::spec::Catalog;
use crate::spec::pods::CLAIMED_DEVICES;

/// A node offers no devices while their plugin restarts, though its pods keep theirs. So a pod counts
/// for up to this much of an extended resource, in base units, whatever its node offers.
const COUNTED_WITHOUT_CAPACITY_MAX: i64 = 1 << 32;

/// The resources and constraints of a pod's task. Identical pods share one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskSpec {
    pub resources: Resources,
    preemptible: bool,
    pub opportunistic: bool,
    pub constraints: Arc<Constraints>,
}

impl Hash for TaskSpec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Constraints {
            require,
            labels,
            rules,
            soft_rules,
            preference,
            replica_set,
            compact,
            external_limit,
            devices,
            fallbacks,
        } = &*self.constraints;
        (self.resources, require, labels, rules, soft_rules, preference, replica_set, compact)
            .hash(state);
        (external_limit, devices, fallbacks).hash(state);
    }
}

impl TaskSpec {
    pub fn tasks(&self, count: u32) -> TaskGroup {
        TaskGroup {
            preemptible: self.preemptible,
            opportunistic: self.opportunistic,
            constraints: Some(Arc::clone(&self.constraints)),
            ..TaskGroup::new(count, self.resources)
        }
    }

    pub fn admits(&self, node: &Node) -> bool {
        self.constraints.require.as_ref().is_none_or(|require| require.matches(&node.labels))
    }

    /// Whether the two have the same effect on other tasks once they run.
    pub fn runs_as(&self, other: &Self) -> bool {
        (self.resources, self.preemptible, &self.constraints.labels)
            == (other.resources, other.preemptible, &other.constraints.labels)
            && self.opportunistic == other.opportunistic
            && self.constraints.replica_set == other.constraints.replica_set
            && self.symmetric_rules().eq(other.symmetric_rules())
    }

    /// Whether the two would be given, and charged for, the same devices.
    pub fn has_same_devices(&self, other: &Self) -> bool {
        let (own, others) = (&self.constraints, &other.constraints);
        (self.resources, &own.devices, &own.fallbacks)
            == (other.resources, &others.devices, &others.fallbacks)
    }

    /// Whether one of its anti-affinity or spread rules counts the other task.
    pub fn may_conflict_with(&self, other: &Self) -> bool {
        let rules = self.constraints.rules.iter().filter(|rule| !matches!(rule, Rule::Near { .. }));
        let mut selectors = rules.filter_map(pod_rules::pod_selector);
        selectors.any(|among| among.matches(&other.constraints.labels))
    }

    fn symmetric_rules(&self) -> impl Iterator<Item = &Rule> {
        self.constraints.rules.iter().filter(|rule| matches!(rule, Rule::Repel { .. }))
    }
}

/// What a node has brought that no earlier node had.
#[derive(Debug, Default)]
pub struct NodeNovelties {
    pub resources: Vec<String>,
    pub soft_taint: bool,
}

/// Translates pods, and knows which resources, labels and taints are in use in the cluster.
#[derive(Debug, Default)]
pub struct Translator {
    catalog: Catalog,
    resources: ResourceNames,
    specs: Interner<TaskSpec>,
    /// The label keys that some rule selects by. Tasks carry no others, so that pods that differ
    /// only in an index or a hash are identical to the scheduler.
    selected_keys: HashSet<String>,
    /// The selected keys that the tasks of known pods may still lack.
    new_keys: Vec<String>,
    any_soft_taint: bool,
}

impl Translator {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, ..Self::default() }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn resources(&self) -> &ResourceNames {
        &self.resources
    }

    /// Returns the kinds of GPU that the new catalog declares, which no longer count as `gpu`.
    pub fn reload(&mut self, catalog: Catalog) -> Vec<String> {
        self.catalog = catalog;
        self.resources.separate_declared_gpus(&self.catalog)
    }

    /// The resource names that need an id, each of which is to be passed to [`Self::declare`].
    pub fn take_undeclared(&mut self) -> BTreeSet<String> {
        self.resources.take_wanted()
    }

    pub fn declare(&mut self, name: String, id: Option<ResourceId>, catalog: Catalog) {
        self.resources.declare(name, id);
        self.catalog = catalog;
    }

    pub fn take_new_keys(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_keys)
    }

    pub fn register_node(&mut self, node: &Node, novelties: &mut NodeNovelties) {
        novelties.resources.extend(self.resources.offer(&node.allocatable, &self.catalog));
        if !self.any_soft_taint && node_rules::has_soft_taint(&node.labels) {
            (self.any_soft_taint, novelties.soft_taint) = (true, true);
        }
    }

    /// Notes what a node offers to resource claims. Other schedulers' pods take devices too, so those are counted at once.
    pub fn register_devices(&mut self, offered: &Amounts, novelties: &mut NodeNovelties) {
        novelties.resources.extend(self.resources.offer(offered, &self.catalog));
        self.resources.want(&vec![(CLAIMED_DEVICES.into(), 1)]);
    }

    /// Notes the label keys and resources that the scheduler must know of for such a pod.
    pub fn register_pod(&mut self, template: &PodTemplate) {
        if !template.is_ours {
            return self.register_rules(&pod_rules::symmetric(template));
        }
        self.register_rules(&pod_rules::required(template));
        self.register_rules(&pod_rules::preferred(template));
        self.resources.want(&template.request);
        for group in template.task_groups.iter().flatten().flat_map(|gang| &gang.groups) {
            self.register_pod(&group.template);
        }
    }

    fn register_rules(&mut self, rules: &[Rule]) {
        for among in rules.iter().filter_map(pod_rules::pod_selector) {
            // The namespace gives every task a label, so that a pod with none can be matched too.
            let used = pod_rules::keys_in(among).into_iter().map(String::as_str);
            for key in used.chain([keys::NAMESPACE]) {
                let is_always_set = key.starts_with(keys::PORT) || key == keys::TERMINATING;
                if !is_always_set && !self.selected_keys.contains(key) {
                    self.selected_keys.insert(key.into());
                    self.new_keys.push(key.into());
                }
            }
        }
    }

    /// The task of a pod that has no node. `node_selectors` narrow the nodes that its spec allows.
    pub fn pending(
        &mut self,
        template: &PodTemplate,
        node_selectors: Vec<Selector>,
        cache: &ClusterCache,
    ) -> Result<Arc<TaskSpec>, PodCondition> {
        let name = &*template.namespace;
        if let Some(Err(fault)) = cache.namespaces.get(name).map(|namespace| &namespace.quota) {
            let message = format!("the quota of the namespace {name} cannot be used: {fault}");
            return Err(PodCondition::new(REJECTED, message));
        }
        let required = node_rules::required(template).into_iter().chain(node_selectors);
        let constraints = Constraints {
            require: Some(Selector::All(required.collect())),
            labels: self.labels(template, cache),
            rules: pod_rules::required(template),
            soft_rules: pod_rules::preferred(template),
            preference: delay::preference(template, self.any_soft_taint, cache)?,
            replica_set: pod_rules::replica_set(template),
            compact: Vec::new(),
            external_limit: None,
            devices: None,
            fallbacks: Vec::new(),
        };
        let spec = TaskSpec {
            resources: self.resources.asked(&template.request)?,
            preemptible: is_preemptible(template, cache),
            opportunistic: template.opportunistic == Opportunistic::Yes,
            constraints: constraints.into(),
        };
        Ok(self.specs.intern(spec))
    }

    /// The task of a pod on a node of this capacity. It has only the rules that bind other pods.
    pub fn running(
        &mut self,
        pod: &Pod,
        capacity: &Resources,
        cache: &ClusterCache,
    ) -> Arc<TaskSpec> {
        let mut labels = self.labels(&pod.template, cache);
        labels.extend(pod.is_terminating.then(|| (keys::TERMINATING.into(), String::new())));
        let rules = pod_rules::symmetric(&pod.template);
        let is_replica = pod.template.is_ours && !pod.is_terminating;
        let replica_set = pod_rules::replica_set(&pod.template).filter(|_| is_replica);
        // Anyone can bind a pod of any size. Capped, it still fills its node, and no total overflows.
        let asked = self.resources.counted(&pod.template.request);
        let most = |id| match id {
            ResourceId::CPU | ResourceId::MEMORY => capacity[id],
            _ => capacity[id].max(COUNTED_WITHOUT_CAPACITY_MAX),
        };
        let spec = TaskSpec {
            resources: asked.iter().map(|(id, amount)| (id, amount.min(most(id)))).collect(),
            preemptible: pod.is_terminating || is_preemptible(&pod.template, cache),
            opportunistic: pod.template.opportunistic == Opportunistic::Yes,
            constraints: Constraints { labels, rules, replica_set, ..Constraints::default() }
                .into(),
        };
        self.specs.intern(spec)
    }

    pub fn intern(&mut self, spec: TaskSpec) -> Arc<TaskSpec> {
        self.specs.intern(spec)
    }

    /// The same task, which is lent nothing.
    pub fn guaranteed(&mut self, spec: &TaskSpec) -> Arc<TaskSpec> {
        self.specs.intern(TaskSpec { opportunistic: false, ..spec.clone() })
    }

    /// The task with what its template does not say: its gang's topology, or its own deadline.
    pub fn amend(
        &mut self,
        spec: &TaskSpec,
        change: impl FnOnce(&mut Constraints),
    ) -> Arc<TaskSpec> {
        let mut constraints = Constraints::clone(&spec.constraints);
        change(&mut constraints);
        self.specs.intern(TaskSpec { constraints: constraints.into(), ..*spec })
    }

    fn labels(&self, template: &PodTemplate, cache: &ClusterCache) -> Labels {
        let mut labels: Labels =
            pod_rules::port_labels(template).map(|key| (key, String::new())).collect();
        if !self.selected_keys.is_empty() {
            let namespace = cache.namespaces.get(&*template.namespace).into_iter();
            let inherited = namespace.flat_map(|namespace| &namespace.labels);
            let all = inherited
                .map(|(key, value)| (format!("{}{key}", keys::OF_NAMESPACE), value))
                .chain(template.labels.iter().map(|(key, value)| (key.clone(), value)))
                .chain([(keys::NAMESPACE.into(), &template.namespace)]);
            let selected = all.filter(|(key, _)| self.selected_keys.contains(key));
            labels.extend(selected.map(|(key, value)| (key, value.clone())));
        }
        labels
    }
}

fn is_preemptible(template: &PodTemplate, cache: &ClusterCache) -> bool {
    let by_class = || cache.priority_classes.get(&*template.priority_class)?.allow_preemption;
    template.scheduling.allow_preemption.or_else(by_class).unwrap_or(true)
}
