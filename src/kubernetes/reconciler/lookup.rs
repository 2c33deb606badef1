//! Answers the server's questions about single pods.

use super::Reconciler;
use crate::kubernetes::host::{PodQuestion, PodStanding};
use crate::kubernetes::state::{EvictionState, PodState};
use crate::kubernetes::translate::conditions;
use crate::wire::PodStateName;

impl Reconciler {
    pub fn answer(&self, PodQuestion { uid, answer }: PodQuestion) {
        // The caller may have hung up.
        _ = answer.send(self.pods.get(&uid).map(|state| self.standing_of(state)));
    }

    fn standing_of(&self, pod: &PodState) -> PodStanding {
        let status = pod.desired_status.as_deref();
        let nominated = status.and_then(|status| status.nominated.clone());
        let (state, message) = match (&pod.eviction, status) {
            (Some(EvictionState::Decided { why }), _) => {
                (PodStateName::Evicted, Some(why.to_string()))
            }
            (Some(_), _) => (PodStateName::Evicted, None),
            (None, Some(status)) => {
                let state = match status.condition.reason {
                    _ if nominated.is_some() => PodStateName::Nominated,
                    conditions::REJECTED => PodStateName::Rejected,
                    conditions::UNSUPPORTED => PodStateName::Unsupported,
                    conditions::WAITING_FOR_GANG => PodStateName::WaitingForGang,
                    conditions::WAITING_FOR_VOLUME => PodStateName::WaitingForVolume,
                    conditions::WAITING_FOR_DEVICES => PodStateName::WaitingForDevices,
                    _ => PodStateName::Waiting,
                };
                (state, Some(status.condition.message.clone()))
            }
            (None, None) if pod.assignment.is_some() => (PodStateName::Binding, None),
            (None, None) if pod.task.is_some() => (PodStateName::Waiting, None),
            (None, None) => (PodStateName::New, None),
        };
        PodStanding {
            state,
            message,
            node: pod.assignment.as_ref().map(|assigned| assigned.node.clone()).or(nominated),
            app: pod.app.clone(),
            task: pod.task.as_ref().map(|task| task.id),
            queue: self.apps.queue_of(pod).cloned(),
        }
    }
}
