//! Keeps autoscalers from removing the nodes that have a gang's placeholders, and may look empty.

use std::collections::HashMap;

use allotter_actors::model::Time;

use super::Notice;
use super::pacer::Pacer;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{HELD_ANNOTATION, KEEP_ANNOTATIONS, Name, ScaleDown};

#[derive(Debug, Default)]
pub struct HeldNodes {
    /// The number of placeholders on each node that has any.
    placeholders: HashMap<Name, usize>,
    pub(super) pacer: Pacer,
}

impl HeldNodes {
    pub fn hold(&mut self, node: &Name, now: Time) {
        *self.placeholders.entry(node.clone()).or_default() += 1;
        self.pacer.mark(node, now);
    }

    pub fn release(&mut self, node: &Name, now: Time) {
        let count = self.placeholders.get_mut(node).expect("the placeholder was counted");
        *count -= 1;
        if *count == 0 {
            self.placeholders.remove(node);
            self.pacer.mark(node, now);
        }
    }

    /// The node is new or has changed, and may have the annotations of an earlier leader.
    pub fn note_change(&mut self, node: &Name, now: Time) {
        self.pacer.mark(node, now);
    }

    pub(super) fn next(&mut self, cache: &ClusterCache, now: Time) -> Option<Notice> {
        self.pacer.next(now, |name| {
            let is_held = self.placeholders.contains_key(name);
            let annotations = changes(&cache.nodes.get(name)?.scale_down, is_held);
            (!annotations.is_empty())
                .then(|| Notice::AnnotateNode { node: name.clone(), annotations })
        })
    }
}

/// An annotation that somebody else has set is left as it is.
fn changes(node: &ScaleDown, is_held: bool) -> Vec<(String, Option<String>)> {
    let is_ours = |key: &&str| node.ours.iter().flat_map(|it| it.split(',')).any(|own| own == *key);
    let ours = KEEP_ANNOTATIONS.into_iter().filter(is_ours);
    if !is_held {
        let removed = ours.chain(node.ours.as_ref().map(|_| HELD_ANNOTATION));
        return removed.map(|key| (key.into(), None)).collect();
    }
    let missing: Vec<_> =
        KEEP_ANNOTATIONS.into_iter().filter(|it| !node.present.contains(it)).collect();
    if missing.is_empty() {
        return Vec::new();
    }
    let listed: Vec<_> = ours.filter(|key| !missing.contains(key)).chain(missing.clone()).collect();
    let set = missing.into_iter().map(|key| (key.into(), Some("true".into())));
    set.chain([(HELD_ANNOTATION.into(), Some(listed.join(",")))]).collect()
}
