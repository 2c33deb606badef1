//! Apps that arrive at one instant and name each other in `after`, whatever their order.

use allotter_actors::model::{AppRequest, Command};

use super::Simulation;
use crate::simulate::plan::{Action, Arrival};
use crate::spec::wording;

impl Simulation {
    /// Whether the action submits an app that depends on one which has not arrived.
    pub(super) fn looks_ahead(&self, action: &Action) -> bool {
        let Action::Submit(arrival) = action else { return false };
        let is_to_come = |request: AppRequest| {
            request.after.iter().any(|dependency| self.cluster.app(&dependency.app).is_none())
        };
        arrival.script.has_dependencies()
            && arrival.request(&self.settings.catalog).is_ok_and(is_to_come)
    }

    /// As one submission, except that an app which is refused does not take the rest with it.
    pub(super) fn submit_together(&mut self, arrivals: Vec<Arrival>) {
        self.note_action();
        let mut accepted = Vec::new();
        for arrival in arrivals {
            match arrival.request(&self.settings.catalog) {
                Ok(request) => accepted.push((arrival, request)),
                Err(reason) => self.engine.reject(arrival.name, reason.to_string()),
            }
        }
        let receipt = loop {
            let requests = accepted.iter().map(|(_, request)| request.clone()).collect();
            match self.engine.execute(Command::Submit(requests)) {
                Ok(receipt) => break receipt,
                Err(refusal) => {
                    let reason = wording::refusal(&refusal, &self.settings.catalog).to_string();
                    self.engine.reject(accepted.remove(refusal.entry).0.name, reason);
                }
            }
        };
        for (entry, (arrival, _)) in accepted.into_iter().enumerate() {
            if receipt.repeated.binary_search(&entry).is_err() {
                self.cluster.admit(arrival);
            }
        }
    }
}
