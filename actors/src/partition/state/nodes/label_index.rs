//! The nodes by name and by label, and the bitmaps of the selectors in use.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::model::{Labels, Node, NodeId, NodeSet, Numbered, Per, Selector};

/// What a rule counts tasks in: one node, or the nodes that share a label's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::partition) enum Domain {
    Node(NodeId),
    Value(u32),
}

/// Each of a node's labels, with the number of its value.
type NumberedLabels = Box<[(Arc<str>, u32)]>;

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct LabelIndex {
    by_name: HashMap<Arc<str>, NodeId>,
    present: NodeSet,
    /// By key and value, a place in `members`.
    values: HashMap<Arc<str>, HashMap<String, u32>>,
    members: Slab<BTreeSet<NodeId>>,
    /// For each node, its keys in order with their places in `members`.
    of_node: Vec<NumberedLabels>,
    selected: FxHashMap<u64, (Arc<Numbered<Selector>>, NodeSet)>,
}

impl LabelIndex {
    pub(super) fn add(&mut self, node: &Node) {
        self.by_name.insert(Arc::clone(&node.name), node.id);
        self.present.set(node.id, true);
        let labels =
            node.labels.iter().map(|(key, value)| self.file(node.id, key, value)).collect();
        if self.of_node.len() <= node.id.index() {
            self.of_node.resize_with(node.id.index() + 1, Box::default);
        }
        self.of_node[node.id.index()] = labels;
        for (selector, nodes) in self.selected.values_mut() {
            nodes.set(node.id, selector.selects(node));
        }
    }

    fn file(&mut self, node: NodeId, key: &str, value: &str) -> (Arc<str>, u32) {
        let key = self.values.get_key_value(key).map_or_else(|| key.into(), |(key, _)| key.clone());
        let values = self.values.entry(Arc::clone(&key)).or_default();
        let place = values.get(value).copied().unwrap_or_else(|| {
            let place = self.members.insert(BTreeSet::new()) as u32;
            values.insert(value.to_owned(), place);
            place
        });
        self.members[place as usize].insert(node);
        (key, place)
    }

    pub(super) fn remove(&mut self, node: &Node) {
        // A new node of the same name may have been heard of first.
        if self.named(&node.name) == Some(node.id) {
            self.by_name.remove(&node.name);
        }
        self.present.set(node.id, false);
        self.selected.values_mut().for_each(|(_, nodes)| nodes.set(node.id, false));
        let labels = std::mem::take(&mut self.of_node[node.id.index()]);
        for ((key, place), value) in labels.into_iter().zip(node.labels.values()) {
            self.members[place as usize].remove(&node.id);
            if self.members[place as usize].is_empty() {
                self.members.remove(place as usize);
                let values = self.values.get_mut(&key).expect("the label was filed");
                values.remove(value);
                if values.is_empty() {
                    self.values.remove(&key);
                }
            }
        }
    }

    pub fn nodes(&self) -> &NodeSet {
        &self.present
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.present.contains(node)
    }

    pub fn named(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// `None` if the node lacks the label.
    pub fn domain(&self, node: NodeId, key: &str) -> Option<Domain> {
        let labels = self.of_node.get(node.index())?;
        let position = labels.binary_search_by(|(other, _)| (**other).cmp(key)).ok()?;
        Some(Domain::Value(labels[position].1))
    }

    pub fn domains_of(&self, per: &Per) -> usize {
        match per {
            Per::Node => self.by_name.len(),
            Per::Label(key) => self.values.get(&**key).map_or(0, HashMap::len),
        }
    }

    pub fn members(&self, domain: Domain) -> impl Iterator<Item = NodeId> {
        let (alone, sharing) = match domain {
            Domain::Node(node) => (Some(node), None),
            Domain::Value(place) => (None, self.members.get(place as usize)),
        };
        alone.into_iter().chain(sharing.into_iter().flatten().copied())
    }

    /// Keeps the selector's bitmap up to date from now on.
    pub(super) fn cache(&mut self, selector: &Arc<Numbered<Selector>>) {
        if !self.selected.contains_key(&selector.number) {
            let nodes = self.select(selector);
            self.selected.insert(selector.number, (Arc::clone(selector), nodes));
        }
    }

    pub fn cached(&self, selector: &Numbered<Selector>) -> Option<&NodeSet> {
        self.selected.get(&selector.number).map(|(_, nodes)| nodes)
    }

    pub fn keep_cached(&mut self, keep: impl Fn(u64) -> bool) {
        self.selected.retain(|&number, _| keep(number));
    }

    /// The id is given apart, so that a selector with a bitmap need not fetch the node.
    pub fn admits(&self, selector: &Numbered<Selector>, id: NodeId, node: &Node) -> bool {
        let cached = self.cached(selector);
        cached.map_or_else(|| selector.selects(node), |nodes| nodes.contains(id))
    }

    pub(super) fn select(&self, selector: &Selector) -> NodeSet {
        if let Some(names) = selector.node_names() {
            return names.iter().filter_map(|name| self.named(name)).collect();
        }
        let members = |&place: &u32| self.members(Domain::Value(place));
        match selector {
            Selector::All(parts) => parts.iter().fold(self.present.clone(), |mut all, part| {
                all.intersect(&self.select(part));
                all
            }),
            Selector::Any(parts) => parts.iter().fold(NodeSet::default(), |mut any, part| {
                any.unite(&self.select(part));
                any
            }),
            Selector::In { key, values } => {
                let known = self.values.get(key.as_str());
                values.iter().filter_map(|value| known?.get(value)).flat_map(members).collect()
            }
            Selector::Not(part) => self.all_but(&self.select(part)),
            Selector::Between { key, .. } => {
                self.carrying(|other| other == key, |label| selector.matches(label))
            }
            Selector::Only { prefix, allowed } => self.all_but(
                &self.carrying(|key| key.starts_with(prefix), |label| !allowed.matches(label)),
            ),
            Selector::Has(key) => {
                let known = self.values.get(key.as_str());
                known.into_iter().flat_map(HashMap::values).flat_map(members).collect()
            }
        }
    }

    fn all_but(&self, these: &NodeSet) -> NodeSet {
        self.present.iter().filter(|&node| !these.contains(node)).collect()
    }

    /// The nodes with a label under one of some keys that passes a test by itself.
    fn carrying(&self, keyed: impl Fn(&str) -> bool, test: impl Fn(&Labels) -> bool) -> NodeSet {
        let labels = self.values.iter().filter(|(key, _)| keyed(key)).flat_map(|(key, values)| {
            values
                .iter()
                .map(|(value, &place)| (Labels::from([(key.to_string(), value.clone())]), place))
        });
        labels
            .filter(|(label, _)| test(label))
            .flat_map(|(_, place)| self.members(Domain::Value(place)))
            .collect()
    }
}
