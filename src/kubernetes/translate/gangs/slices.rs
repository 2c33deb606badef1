//! Placeholders for the part of `minResources` whose pods do not exist yet.
//!
//! Nothing says how large those pods will be or where they may run. So the total is cut into slices that
//! are no larger than a usual pod, and which therefore fit wherever the pods would.

use std::collections::BTreeSet;
use std::sync::Arc;

use allotter_actors::model::{Labels, Selector};

use super::layout::Group;
use super::totals::{PODS, Totals, is_device};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::keys;
use crate::kubernetes::objects::{
    Amounts, GroupName, LabelSelector, Node, PodConstraints, PodTemplate, PodTerm, Toleration,
    Weighted,
};
use crate::kubernetes::translate::node_rules;

const SLICES_MAX: i64 = 4096;
const CORE: i64 = 1000;
/// A first pod of less than a core makes the slices as small, but no more than this many.
const SMALL_SLICES_MAX: i64 = 64;
/// The size of a slice that has no cpu.
const MEMORY_PER_SLICE: i64 = 1 << 30;

/// The taints of nodes that are unwell, leaving, or kept for the control plane.
const SYSTEM_TAINTS: [&str; 5] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node-role.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
];

/// Cutting reads every node, and slices that followed the nodes would change a waiting gang's request.
/// So a gang keeps them until what is left changes.
#[derive(Debug, Default)]
pub struct SliceCache {
    left: Totals,
    devices: Vec<String>,
    groups: Vec<Group>,
    /// Set once a quota has been found to have too few slots for the usual number.
    count_max: Option<i64>,
}

impl SliceCache {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Has the slices cut anew, for the nodes that there are then.
    pub fn clear(&mut self) {
        self.groups.clear();
    }

    /// Each slice takes a slot, of which the real pods may need far fewer. Takes what the gang has `asked` of
    /// a quota that has only `max`, and returns whether it then has fewer slices. It leaves half for other pods.
    pub fn fit_slots(&mut self, asked: i64, max: i64) -> bool {
        let count = self.groups.last().map_or(0, |others| i64::from(others.min));
        let fewer = ((max - (asked - count)) / 2).max(1);
        // The answer may be about the slices before the last cut.
        let helps = asked > max && fewer < count && self.count_max.is_none_or(|old| old >= max);
        if helps {
            self.count_max = Some(fewer);
            self.clear();
        }
        helps
    }

    /// One group for each of `devices`, and then one for all other resources. `first` is a pod of the gang.
    pub(super) fn groups(
        &mut self,
        left: &Totals,
        devices: &[&String],
        first: &PodTemplate,
        cache: &ClusterCache,
    ) -> Vec<Group> {
        if left.is_used_up() {
            self.clear();
            return vec![Group::default(); devices.len() + 1];
        }
        if self.is_empty() || self.left != *left || !self.devices.iter().eq(devices.iter().copied())
        {
            let mut rest = left.clone();
            self.groups = devices.iter().map(|it| of_device(it, &mut rest, first, cache)).collect();
            self.groups.push(of_others(&rest, self.count_max.unwrap_or(SLICES_MAX), first, cache));
            self.left = left.clone();
            self.devices = devices.iter().copied().cloned().collect();
        }
        self.groups.clone()
    }
}

/// Each slice also has its part of the cpu and memory, which its pod will need on the same node.
fn of_device(name: &str, left: &mut Totals, first: &PodTemplate, cache: &ClusterCache) -> Group {
    let total = left.get(name);
    if total == 0 {
        return Group::default();
    }
    let count = total.min(SLICES_MAX);
    let mut request = vec![(name.to_owned(), total / count)];
    for other in ["cpu", "memory"] {
        // The total may include pods with no device, so a slice gets at most half of a node's share.
        let having = cache.nodes.values().filter(|node| offered(node, name) > 0);
        let share = having.map(|node| offered(node, other) / offered(node, name) / 2).min();
        request.push((other.into(), (left.get(other) / count).min(share.unwrap_or(0))));
    }
    let mut constraints = constraints(&vec![(name.to_owned(), total)], first, cache);
    constraints.tolerations.push(tolerate(name));
    left.take(&request, count);
    group(count, request, constraints, first)
}

fn of_others(left: &Totals, count_max: i64, first: &PodTemplate, cache: &ClusterCache) -> Group {
    let others = left.left().filter(|(name, _)| !is_device(name));
    let total: Amounts = others.map(|(name, amount)| (name.clone(), amount)).collect();
    if total.is_empty() {
        return Group::default();
    }
    let parts = |total: i64, size: i64| (total + size - 1) / size;
    let count = match (left.get(PODS), left.get("cpu")) {
        (0, 0) => parts(left.get("memory"), MEMORY_PER_SLICE),
        (0, cpu) => {
            let small = amount(&first.request, "cpu").map_or(1, |own| parts(cpu, own));
            parts(cpu, CORE).max(small.min(SMALL_SLICES_MAX))
        }
        (pods, _) => pods,
    };
    let constraints = constraints(&total, first, cache);
    // Each slice counts as a pod, of which large nodes take fewer than they have cores.
    let slots: i64 = nodes_for(&constraints, cache).map(|node| offered(node, PODS)).sum();
    let has_room = could_hold(&constraints, &total, cache);
    let count = count.min(if has_room { slots / 2 } else { i64::MAX }).clamp(1, count_max);
    let request = total.into_iter().map(|(name, amount)| (name, amount / count)).collect();
    group(count, request, constraints, first)
}

/// The nodes of the first pod, if they are large enough for it and the total. Otherwise the missing pods are meant for
/// others, which may be tainted.
fn constraints(total: &Amounts, first: &PodTemplate, cache: &ClusterCache) -> PodConstraints {
    let mut own = PodConstraints {
        node_selector: first.constraints.node_selector.clone(),
        tolerations: first.constraints.tolerations.clone(),
        ..PodConstraints::default()
    };
    own.affinity.node_affinity.required = first.constraints.affinity.node_affinity.required.clone();
    let with_first = |(name, sum): &(String, i64)| {
        (name.clone(), sum.saturating_add(amount(&first.request, name).unwrap_or(0)))
    };
    if could_hold(&own, &total.iter().map(with_first).collect(), cache) {
        return own;
    }
    let taints = cache.nodes.values().flat_map(|node| keys::taints_in(&node.labels));
    let usual = taints.filter(|key| !SYSTEM_TAINTS.iter().any(|prefix| key.starts_with(prefix)));
    let mut any = PodConstraints { tolerations: own.tolerations, ..PodConstraints::default() };
    any.tolerations.extend(usual.collect::<BTreeSet<_>>().into_iter().map(tolerate));
    any
}

/// Whether the nodes would have the total if they were empty.
fn could_hold(constraints: &PodConstraints, total: &Amounts, cache: &ClusterCache) -> bool {
    let mut left = Totals::new(total);
    nodes_for(constraints, cache).any(|node| {
        left.take(&node.allocatable, 1);
        left.is_used_up()
    })
}

fn nodes_for<'a>(
    constraints: &PodConstraints,
    cache: &'a ClusterCache,
) -> impl Iterator<Item = &'a Node> + use<'a> {
    let tests = [node_rules::selected(constraints), node_rules::untainted(constraints)].concat();
    let selector = Selector::All(tests);
    cache.nodes.values().filter(move |node| selector.matches(&node.labels))
}

fn group(
    count: i64,
    mut request: Amounts,
    mut constraints: PodConstraints,
    first: &PodTemplate,
) -> Group {
    request.retain(|(_, amount)| *amount > 0);
    let namespace = first.namespace.clone();
    // Slices keep together, since a pod that is as large as several needs them on one node.
    let gang = first.grouping.group.as_ref().map_or("", GroupName::own);
    let labels = Labels::from([(keys::SLICE.into(), gang.into())]);
    let term = PodTerm {
        label_selector: Some(LabelSelector::of(labels.clone())),
        topology_key: keys::NODE_NAME.into(),
        ..PodTerm::default()
    };
    constraints.affinity.pod_affinity.preferred.push(Weighted { weight: 1, term });
    let template = PodTemplate {
        namespace,
        labels,
        is_ours: true,
        request,
        constraints,
        ..PodTemplate::default()
    };
    Group { min: count as u32, placeholder: Some(Arc::new(template)) }
}

fn tolerate(key: &str) -> Toleration {
    Toleration { key: key.into(), operator: "Exists".into(), ..Toleration::default() }
}

fn offered(node: &Node, name: &str) -> i64 {
    amount(&node.allocatable, name).unwrap_or(0)
}

fn amount(amounts: &Amounts, name: &str) -> Option<i64> {
    amounts.iter().find(|(own, amount)| own == name && *amount > 0).map(|(_, amount)| *amount)
}
