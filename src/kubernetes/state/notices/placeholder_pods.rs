//! Keeps a pending pod in Allotter's namespace for each missing member of a gang, since autoscalers see
//! only pods. One that has no node makes them add a node. One that is nominated tells them that its room is taken.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::Time;

use super::pacer::Pacer;
use super::{Notice, PlaceholderAction};
use crate::kubernetes::objects::{Name, Pod};
use crate::kubernetes::translate::PlaceholderPod;

/// The members of further gangs are shown as earlier ones start.
const PODS_MAX: usize = 5000;

/// How often the missing members are counted.
const COUNT_EVERY: Duration = Duration::from_secs(1);

/// An earlier leader's pods stay until this one has had time to find which it wants.
const INHERITED_FOR: Duration = Duration::from_secs(15);

/// A member of a gang that does not exist yet.
#[derive(Debug)]
pub struct Missing {
    /// Its name among its group's.
    pub suffix: String,
    pub pod: Arc<PlaceholderPod>,
    /// The node that is held for it.
    pub node: Option<Name>,
}

#[derive(Debug)]
pub struct PlaceholderPods {
    namespace: Name,
    wanted: HashMap<Name, (Arc<PlaceholderPod>, Option<Name>)>,
    /// By name, those that the watch has shown.
    seen: HashMap<Name, Seen>,
    names_by_uid: HashMap<Name, Name>,
    next_count: Time,
    pub(super) pacer: Pacer,
}

#[derive(Debug)]
struct Seen {
    uid: Name,
    is_unschedulable: bool,
    node: Option<Name>,
}

impl PlaceholderPods {
    pub(super) fn new(namespace: &str) -> Self {
        let (wanted, seen, names_by_uid, next_count, pacer) = Default::default();
        Self { namespace: namespace.into(), wanted, seen, names_by_uid, next_count, pacer }
    }

    pub fn uids(&self) -> impl Iterator<Item = &Name> {
        self.names_by_uid.keys()
    }

    /// Takes any pod as it now is, or `None` if it has gone.
    pub fn update(&mut self, uid: &Name, pod: Option<&Pod>, now: Time) {
        if let Some(name) = self.names_by_uid.remove(uid) {
            // A list may show a later pod of that name first.
            if self.seen.get(&name).is_some_and(|seen| seen.uid == *uid) {
                self.seen.remove(&name);
            }
            self.pacer.mark(&name, now);
        }
        if let Some(pod) =
            pod.filter(|it| it.is_placeholder && *it.template.namespace == *self.namespace)
        {
            let (name, node) = (Name::from(&*pod.name), pod.nominated.clone());
            let seen = Seen { uid: uid.clone(), is_unschedulable: pod.condition.is_some(), node };
            let is_inherited = !self.wanted.contains_key(&name);
            self.pacer.mark(&name, if is_inherited { now + INHERITED_FOR } else { now });
            self.seen.insert(name.clone(), seen);
            self.names_by_uid.insert(uid.clone(), name);
        }
    }

    /// Takes all the members that are missing now, unless it has just done so. The groups that wait have
    /// turns, so that a large one leaves pods for the others.
    pub fn want(
        &mut self,
        held: impl Iterator<Item = Missing>,
        waiting: impl Iterator<Item = impl Iterator<Item = Missing>>,
        now: Time,
    ) {
        if now < self.next_count {
            return;
        }
        self.next_count = now + COUNT_EVERY;
        let mut old = std::mem::take(&mut self.wanted);
        let mut turns: VecDeque<_> = waiting.take(PODS_MAX).collect();
        let in_turn = std::iter::from_fn(|| {
            loop {
                let mut group = turns.pop_front()?;
                if let Some(member) = group.next() {
                    turns.push_back(group);
                    return Some(member);
                }
            }
        });
        let missing = held.take(PODS_MAX / 2).chain(in_turn);
        for Missing { suffix, pod, node } in missing.take(PODS_MAX) {
            let name = Name::from(format!("{}-{suffix}", pod.name_prefix));
            if old.remove(&name).is_none_or(|(_, before)| before != node) {
                self.pacer.mark(&name, now);
            }
            self.wanted.insert(name, (pod, node));
        }
        for name in old.keys() {
            self.pacer.mark(name, now);
        }
    }

    pub(super) fn next(&mut self, now: Time) -> Option<Notice> {
        self.pacer.next(now, |name| {
            let action = match (self.wanted.get(name), self.seen.get(name)) {
                (None, None) => return None,
                (None, Some(_)) => PlaceholderAction::Delete,
                (Some((_, node)), Some(seen)) if seen.is_unschedulable && seen.node == *node => {
                    return None;
                }
                (Some((pod, node)), seen) => {
                    let new = seen.is_none().then(|| Arc::clone(pod));
                    PlaceholderAction::Show { new, node: node.clone() }
                }
            };
            Some(Notice::Placeholder {
                namespace: self.namespace.clone(),
                name: name.clone(),
                action,
            })
        })
    }
}
