//! The `PodScheduled=False` condition of a pending pod. Autoscalers add nodes for the reason
//! `Unschedulable`, so it is given only where a new node would help.

use allotter_actors::model::{Blocker, Fault, Refusal, Time};

use crate::spec::{Catalog, wording};

pub const UNSCHEDULABLE: &str = "Unschedulable";
pub const QUOTA_EXCEEDED: &str = "QuotaExceeded";
pub const UNSUPPORTED: &str = "Unsupported";
pub const REJECTED: &str = "Rejected";
pub const WAITING_FOR_DEVICES: &str = "WaitingForDevices";
pub const WAITING_FOR_GANG: &str = "WaitingForGang";
pub const WAITING_FOR_PREFERRED_NODES: &str = "WaitingForPreferredNodes";
pub const WAITING_FOR_VOLUME: &str = "WaitingForVolume";

/// In bytes, as for the note of an Event. A longer message is cut.
const MESSAGE_LENGTH_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodCondition {
    pub reason: &'static str,
    pub message: String,
}

impl PodCondition {
    pub fn new(reason: &'static str, text: String) -> Self {
        Self { reason, message: message(&text) }
    }

    /// The start is given as a time of day, which stays true as the clock goes on.
    pub fn with_expected_start(self, start: Option<Time>) -> Self {
        let seconds = start.map(|start| start.as_secs_f64().ceil() as i64);
        let Some(Ok(start)) = seconds.map(jiff::Timestamp::from_second) else { return self };
        let outlook = format!("expected to start by {start}, if pods run to their deadlines");
        Self::new(self.reason, format!("{}; {outlook}", self.message))
    }
}

/// The text as a condition or an Event can have it.
pub fn message(text: &str) -> String {
    let text = wording::printable(text);
    text[..text.floor_char_boundary(MESSAGE_LENGTH_MAX)].into()
}

pub fn blocked(blocker: &Blocker, is_nominated: bool, catalog: &Catalog) -> PodCondition {
    let reason = match blocker {
        Blocker::Max { .. }
        | Blocker::MaxApps { .. }
        | Blocker::Budget { .. }
        | Blocker::QuotaHeld { .. } => QUOTA_EXCEEDED,
        Blocker::NoNodeFits(_) | Blocker::GangDoesNotFit { .. } => UNSCHEDULABLE,
        Blocker::LocalityDelay { .. } => WAITING_FOR_PREFERRED_NODES,
        // Autoscalers pass over a nominated pod.
        Blocker::Reclaiming { .. } if is_nominated => UNSCHEDULABLE,
        Blocker::Reclaiming { .. }
        | Blocker::Regrouping { .. }
        | Blocker::TooFewMembers { .. }
        | Blocker::BehindGang => WAITING_FOR_GANG,
        // No app of pods has the keys that lead to these.
        Blocker::Suspended
        | Blocker::Dependency { .. }
        | Blocker::MaxRunning(_)
        | Blocker::StartAfter { .. }
        | Blocker::RetryDelay { .. } => UNSCHEDULABLE,
    };
    PodCondition::new(reason, wording::blocker(blocker, catalog))
}

pub fn refused(refusal: &Refusal, catalog: &Catalog) -> PodCondition {
    let error = wording::refusal(refusal, catalog);
    let (reason, subject) = match refusal.fault {
        Fault::AboveMax { group: Some(_), resource, .. } => {
            (QUOTA_EXCEEDED, format!("{}: ", catalog.name(resource)))
        }
        Fault::AboveMax { .. } => (QUOTA_EXCEEDED, String::new()),
        _ => (REJECTED, String::new()),
    };
    let help = error.help.map(|help| format!("; {help}")).unwrap_or_default();
    PodCondition::new(reason, format!("{subject}{}{help}", error.message))
}
