//! How a gang's pods take the room that its stand-ins hold.

use std::sync::Arc;

use allotter_actors::model::{Command, ResourceId};

use super::State;
use super::asks::TaskSpec;
use super::entry::{PodState, Stage};
use super::gangs::{Gang, Phase, Seat};
use super::plan::Purpose;
use crate::kubernetes::objects::Name;

impl State {
    /// Whether the pod is to wait as a task of its own. If not, it waits with its gang or has a node.
    pub(super) fn goes_alone(&mut self, entry: &mut PodState, ask: &Arc<TaskSpec>) -> bool {
        let Some(gang) = entry.gang.as_ref().and_then(|key| self.gangs.all.get(key)) else {
            return true;
        };
        match gang.phase {
            Phase::Gathering => {
                entry.waits_with_gang = gang.condition.is_none();
                match gang.condition.clone() {
                    Some(condition) => entry.notify(condition, None),
                    None => self.reviews.ask_about(&entry.pod.uid, false),
                }
                entry.had_seat = false;
                self.drop_task(entry);
                false
            }
            Phase::Seated if !entry.had_seat => {
                self.take_seat(entry, ask);
                entry.place.is_none()
            }
            Phase::Seated | Phase::Dispersed => true,
        }
    }

    /// A pod that cannot simply have a seat frees one, and is placed in the same round as any other.
    fn take_seat(&mut self, entry: &mut PodState, ask: &Arc<TaskSpec>) {
        let key = entry.gang.clone().expect("it is in a gang");
        let gang = &self.gangs.all[&key];
        let is_its_kind = |seat: &Seat| {
            let part = &gang.parts[seat.part];
            match &part.task_group {
                Some(name) => entry.pod.template.scheduling.task_group.as_ref() == Some(name),
                None => part.ask == *ask,
            }
        };
        let queue = entry.app.as_ref().and_then(|app| self.apps.open[app].queue.as_ref());
        let is_free = ask.constraints.rules.is_empty()
            && !self.by_aversion.keys().any(|among| among.matches(&ask.constraints.labels));
        let will_do = |seat: &Seat| {
            let held = &gang.parts[seat.part].ask;
            is_its_kind(seat)
                && queue == gang.queue.as_ref()
                // A PodGroup takes its seats at once. Others may have had neighbours arrive since.
&& (is_free || held == ask && gang.definition.is_none())
&& self.has_room(&seat.node, ask.resources.with(ResourceId::SLOTS, 1))
                && ask.resources.iter().all(|(id, amount)| amount <= held.resources[id])
                && self.nodes.known.get(&seat.node).is_some_and(|node| ask.admits(&node.labels))
        };
        let direct = gang.seats.iter().rposition(will_do);
        let Some(position) = direct.or_else(|| gang.seats.iter().rposition(is_its_kind)) else {
            return;
        };
        let Gang { app, seats, .. } = self.gangs.all.get_mut(&key).expect("it was just read");
        let Seat { task, node, .. } = seats.swap_remove(position);
        let app = app.clone().expect("a gang with seats has an app");
        self.plan.push(Command::Drop { app, task }, Purpose::Other);
        self.gangs.touch(Some(&key));
        entry.had_seat = true;
        if direct.is_some() {
            self.occupy(entry, node, Stage::Chosen);
            self.advance(entry);
        }
    }

    /// As if they had been taken, so that the gang keeps its other seats.
    pub(super) fn give_up_seats_on(&mut self, node: &Name) {
        let mut touched = Vec::new();
        for (key, Gang { app, seats, .. }) in &mut self.gangs.all {
            let Some(app) = app else { continue };
            for Seat { task, .. } in seats.extract_if(.., |seat| seat.node == *node) {
                self.plan.push(Command::Drop { app: app.clone(), task }, Purpose::Other);
                touched.push(key.clone());
            }
        }
        touched.iter().for_each(|key| self.gangs.touch(Some(key)));
    }
}
