//! A pod's way from the node that was chosen for it to its bind.

use std::time::Duration;

use super::State;
use super::entry::{Place, PodState, Stage};
use super::wording::{PodCondition, WAITING_FOR_VOLUME};
use crate::kubernetes::objects::Name;
use crate::spec::wording::quoted;

/// A pod keeps its room for so long while its claims are bound, and is then placed anew.
const PROVIDING_TIME_MAX: Duration = Duration::from_secs(600);

impl State {
    pub(super) fn occupy(&mut self, entry: &mut PodState, node: Name, stage: Stage) {
        self.nodes.residents.insert(&node, &entry.pod.uid);
        self.reviews.unplaced.remove(&entry.pod.uid);
        entry.notice = None;
        entry.place = Some(Place { node, stage: Stage::Chosen });
        self.set_stage(entry, stage);
    }

    pub(super) fn set_stage(&mut self, entry: &mut PodState, stage: Stage) {
        if let Some(place) = &mut entry.place {
            place.stage = stage;
        }
        if entry.is_tentative() {
            self.nodes.tentative.insert(entry.pod.uid.clone());
        } else {
            self.nodes.tentative.remove(&entry.pod.uid);
        }
    }

    /// The next plan has it wait again.
    pub(super) fn vacate(&mut self, entry: &mut PodState) {
        let Some(Place { node, stage }) = entry.place.take() else { return };
        if let Stage::Providing { unwritten, .. } = stage {
            unwritten.iter().for_each(|binding| self.volumes.assume(binding, false));
        }
        self.nodes.residents.remove(&node, &entry.pod.uid);
        self.nodes.tentative.remove(&entry.pod.uid);
        self.storage_changed |= self.volumes.release(&entry.pod);
        self.charge(entry, None);
        self.gangs.touch(entry.gang.as_ref());
        entry.notice = None;
        entry.mark_stale();
    }

    /// The scheduler is told of it afresh, as waiting if its node can still be taken back.
    pub(super) fn reconsider(&mut self, entry: &mut PodState) {
        if entry.is_tentative() {
            self.vacate(entry);
        }
        entry.mark_stale();
        self.changed.insert(entry.pod.uid.clone());
    }

    /// Takes a pod that has a node and is not bound as far as it can go, or takes the node back.
    pub(super) fn advance(&mut self, entry: &mut PodState) {
        let node = match &entry.place {
            None | Some(Place { stage: Stage::Sent | Stage::Bound, .. }) => return,
            Some(place) => place.node.clone(),
        };
        let ask = self.ask(entry).ok().filter(|_| self.wants_node(&entry.pod));
        let suitable =
            self.nodes.known.get(&node).zip(ask).filter(|(it, ask)| ask.admits(&it.labels));
        let Some((suitable, _)) = suitable else { return self.vacate(entry) };
        match entry.stage() {
            Some(Stage::Chosen) => {
                let Some(unwritten) =
                    self.volumes.assume_bindings(&entry.pod, &node, &suitable.labels)
                else {
                    entry.shunned.insert(node);
                    return self.vacate(entry);
                };
                let until = self.now + PROVIDING_TIME_MAX;
                if self.volumes.unbound_claim(&entry.pod).is_some() {
                    self.alarms.insert((until, entry.pod.uid.clone()));
                }
                self.set_stage(entry, Stage::Providing { unwritten, until });
            }
            Some(Stage::Providing { until, .. }) => {
                if *until <= self.now || !self.volumes.bindings_hold(&entry.pod) {
                    return self.vacate(entry);
                }
            }
            _ => return,
        }
        match self.volumes.unbound_claim(&entry.pod) {
            Some(claim) => {
                let message =
                    format!("it waits for the claim {} to be bound on {node}", quoted(claim));
                entry.notify(PodCondition::new(WAITING_FOR_VOLUME, message), None);
            }
            None => {
                entry.notice = None;
                self.set_stage(entry, Stage::Ready);
            }
        }
    }
}
