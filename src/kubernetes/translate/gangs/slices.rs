//! Placeholders for the part of `minResources` whose pods do not exist yet.
//!
//! Nothing says how large those pods will be or where they may run. So the total is cut into slices that
//! are no larger than a usual pod, and which therefore fit wherever the pods would.

use std::collections::BTreeSet;
use std::sync::Arc;

use allotter_actors::model::Selector;

use super::layout::Group;
use super::totals::{PODS, Totals, is_device};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::keys;
use crate::kubernetes::objects::{Amounts, Node, PodConstraints, PodTemplate, Toleration};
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
    groups: Vec<Group>,
}

impl SliceCache {
    /// One group for each of `devices`, and then one for all other resources. `first` is a pod of the gang.
    pub(super) fn groups(
        &mut self,
        left: &Totals,
        devices: &[&String],
        first: &PodTemplate,
        cache: &ClusterCache,
    ) -> Vec<Group> {
        if left.is_used_up() {
            return vec![Group::default(); devices.len() + 1];
        }
        if self.left != *left {
            let mut rest = left.clone();
            self.groups = devices.iter().map(|it| of_device(it, &mut rest, first, cache)).collect();
            self.groups.push(of_others(&rest, first, cache));
            self.left = left.clone();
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

fn of_others(left: &Totals, first: &PodTemplate, cache: &ClusterCache) -> Group {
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
    let count = count.min(if has_room { slots / 2 } else { i64::MAX }).clamp(1, SLICES_MAX);
    let request = total.into_iter().map(|(name, amount)| (name, amount / count)).collect();
    group(count, request, constraints, first)
}

/// The nodes of the first pod, if they are large enough. Otherwise the missing pods are meant for
/// others, which may be tainted.
fn constraints(total: &Amounts, first: &PodTemplate, cache: &ClusterCache) -> PodConstraints {
    let mut own = PodConstraints {
        node_selector: first.constraints.node_selector.clone(),
        tolerations: first.constraints.tolerations.clone(),
        ..PodConstraints::default()
    };
    own.affinity.node_affinity.required = first.constraints.affinity.node_affinity.required.clone();
    if could_hold(&own, total, cache) {
        return own;
    }
    let labels = cache.nodes.values().flat_map(|node| node.labels.keys());
    let taints =
        labels.filter_map(|key| Some(key.strip_prefix(keys::TAINT_PREFIX)?.split_once(':')?.1));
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
    constraints: PodConstraints,
    first: &PodTemplate,
) -> Group {
    request.retain(|(_, amount)| *amount > 0);
    let namespace = first.namespace.clone();
    let template =
        PodTemplate { namespace, is_ours: true, request, constraints, ..PodTemplate::default() };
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
