//! The classes that hold out for a better place, by what would make them look again. There may be one
//! for every task, so no event goes through them all.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::ClassId;
use crate::model::Time;
use crate::partition::state::nodes::Domain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::partition) enum WakeEvent {
    At(Time),
    /// Resources free on a node of this domain.
    Freed(Domain),
    /// Resources that it fits free anywhere, or one of its rules eases.
    Anywhere,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct LocalityWaiters {
    by_event: BTreeSet<(WakeEvent, ClassId)>,
    wake_events: FxHashMap<ClassId, Vec<WakeEvent>>,
}

impl LocalityWaiters {
    pub(super) fn insert(&mut self, class: ClassId, wake_events: Vec<WakeEvent>) {
        self.by_event.extend(wake_events.iter().map(|&wake_event| (wake_event, class)));
        self.wake_events.insert(class, wake_events);
    }

    pub(super) fn remove(&mut self, class: ClassId) {
        for wake_event in self.wake_events.remove(&class).unwrap_or_default() {
            self.by_event.remove(&(wake_event, class));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.wake_events.is_empty()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = ClassId> {
        self.wake_events.keys().copied()
    }

    pub fn awaiting(&self, wake_event: WakeEvent) -> impl Iterator<Item = ClassId> {
        self.by_event
            .range((wake_event, ClassId(0))..=(wake_event, ClassId(usize::MAX)))
            .map(|&(_, class)| class)
    }

    /// Soonest first.
    pub fn timers(&self) -> impl Iterator<Item = (Time, ClassId)> {
        self.by_event.iter().map_while(|&(wake_event, class)| match wake_event {
            WakeEvent::At(time) => Some((time, class)),
            _ => None,
        })
    }
}
