//! Keeps the scheduler's nodes in step with the cluster's.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::{Command, NodeRequest, PartitionConfig, ResourceId, Resources};

use super::State;
use super::plan::Purpose;
use crate::kubernetes::multimap::MultiMap;
use crate::kubernetes::objects::{Change, Name, Node};
use crate::kubernetes::rules::{keys, nodes};

#[derive(Debug, Default)]
pub(super) struct Nodes {
    pub known: BTreeMap<Name, Node>,
    /// Those that the scheduler has, with their capacities.
    pub joined: HashMap<Name, Resources>,
    /// Each with whether its labels have.
    changed: BTreeMap<Name, bool>,
    /// By node, which need not exist.
    pub residents: MultiMap<Name>,
    /// The pods whose node can still be taken back.
    pub tentative: HashSet<Name>,
    /// Pods that have come to a node, or changed on it, by no decision of ours.
    pub intruders: Vec<Name>,
    /// Those that may have less room than was counted on.
    crowded: BTreeSet<Name>,
    pub any_soft_taint: bool,
}

impl Nodes {
    pub fn have_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn resize_all(&mut self) {
        self.known.keys().for_each(|name| _ = self.changed.entry(name.clone()).or_default());
    }
}

impl State {
    pub(super) fn see_nodes(&mut self, change: Change<Node>) {
        let (soft_taints, mut is_novel) = (keys::taints(nodes::SOFT_EFFECT), false);
        let mut new_resources = Vec::new();
        for (name, old) in change.apply(&mut self.nodes.known) {
            let new = self.nodes.known.get(&name);
            if let Some(Node { labels, allocatable }) = new {
                let is_soft = labels.keys().any(|key| key.starts_with(&soft_taints));
                new_resources.extend(self.resources.offer(allocatable, &self.catalog));
                is_novel |= is_soft && !self.nodes.any_soft_taint;
                self.nodes.any_soft_taint |= is_soft;
            }
            let relabelled = old.as_ref().map(|old| &old.labels) != new.map(|new| &new.labels);
            *self.nodes.changed.entry(name).or_default() |= relabelled;
        }
        new_resources.iter().for_each(|name| self.recount(name));
        if is_novel || !new_resources.is_empty() {
            let ours = self.pods.values().filter(|entry| self.is_ours(&entry.pod));
            let template: Vec<_> = ours.map(|entry| Arc::clone(&entry.pod.template)).collect();
            template.iter().for_each(|template| self.prepare_for(template, true));
            self.touch_unplaced();
        }
    }

    /// The scheduler's nodes keep their labels for life, so one with new labels leaves and joins again.
    pub(super) fn plan_nodes(&mut self) {
        for (name, relabelled) in std::mem::take(&mut self.nodes.changed) {
            let node = self.nodes.known.get(&name);
            let capacity = node.map(|node| self.resources.capacity(&node.allocatable));
            let before = match capacity {
                Some(capacity) => self.nodes.joined.insert(name.clone(), capacity),
                None => self.nodes.joined.remove(&name),
            };
            let residents: Vec<_> = self.nodes.residents.of(&name).cloned().collect();
            if let (Some(before), Some(capacity), false) = (before, capacity, relabelled) {
                if before != capacity {
                    let resize = Command::ResizeNode { node: name.clone(), capacity };
                    self.plan.push(resize, Purpose::Other);
                    self.nodes.crowded.insert(name);
                    self.changed.extend(residents);
                }
                continue;
            }
            residents.iter().for_each(|uid| _ = self.with_pod(uid, Self::reconsider));
            if before.is_some() {
                self.give_up_seats_on(&name);
                self.plan.push(Command::RemoveNode(name.clone()), Purpose::Other);
            }
            if let Some(capacity) = capacity {
                let request = NodeRequest {
                    name: name.clone(),
                    partition: PartitionConfig::DEFAULT_NAME.into(),
                    capacity,
                    labels: self.nodes.known[&name].labels.clone(),
                    runs_commands: false,
                    overcommit: false,
                };
                self.plan.push(Command::AddNodes(vec![request]), Purpose::Node(name));
            }
        }
    }

    /// Takes back the choices, not yet bound, that other schedulers' pods may have made wrong. It
    /// comes once the scheduler knows of them, since it goes on choosing until then.
    pub fn make_way(&mut self) {
        let mut nodes = std::mem::take(&mut self.nodes.crowded);
        let intruders = std::mem::take(&mut self.nodes.intruders);
        if self.nodes.tentative.is_empty() {
            return;
        }
        let mut presences = HashSet::new();
        for uid in intruders {
            self.with_pod(&uid, |this, entry| {
                nodes.extend(this.counted_on(&entry.pod).cloned());
                presences.insert(this.presence(&entry.pod, &Resources::ZERO));
                if !entry.pod.template.claims.is_empty() {
                    // The volumes of each are checked again.
                    this.changed.extend(this.nodes.tentative.iter().cloned());
                }
            });
        }
        nodes.iter().for_each(|node| self.relieve(node));
        presences.retain(|presence| *presence.constraints != Default::default());
        if presences.is_empty() {
            return;
        }
        let clashes = |uid: &&Name| {
            let ask = self.pods[*uid].task.as_ref().map(|task| &task.ask);
            ask.is_some_and(|ask| presences.iter().any(|it| it.minds(ask) || ask.minds(it)))
        };
        let clashing: Vec<_> = self.nodes.tentative.iter().filter(clashes).cloned().collect();
        clashing.iter().for_each(|uid| _ = self.with_pod(uid, Self::reconsider));
    }

    /// Whether this fits beside the pods that have the node.
    pub(super) fn has_room(&self, node: &Name, more: Resources) -> bool {
        let residents = self.nodes.residents.of(node).filter_map(|uid| self.pods.get(uid));
        let used = residents.fold(more, |used, entry| {
            let request = self.resources.counted(&entry.pod.template.request);
            used.saturating_add(&request.with(ResourceId::SLOTS, 1))
        });
        let capacity = self.nodes.joined.get(node).unwrap_or(&Resources::ZERO);
        used.iter().all(|(id, amount)| amount <= capacity[id])
    }

    /// If the node's pods no longer fit on it, those that are not bound yet are placed anew.
    fn relieve(&mut self, node: &Name) {
        if !self.has_room(node, Resources::ZERO) {
            let residents = self.nodes.residents.of(node);
            let movable = residents.filter(|&uid| self.nodes.tentative.contains(uid));
            let movable: Vec<_> = movable.cloned().collect();
            movable.iter().for_each(|uid| _ = self.with_pod(uid, Self::reconsider));
        }
    }
}
