//! What keeps a node from taking tasks: an operator's drain, a failing health check, and maintenance windows.

use std::sync::Arc;
use std::time::Duration;

use super::Time;

/// A node that would have more windows that have not ended is refused another.
pub const WINDOWS_PER_NODE_MAX: usize = 64;

/// Victims take time to stop. So a request evicts only where it would end this long before a maintenance window.
pub const EVICTION_MARGIN: Duration = Duration::from_secs(60);

/// Each part is set and undone apart from the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Availability {
    /// The reason for an operator's drain, which is empty if none was given.
    pub drain: Option<Arc<str>>,
    /// What the node's health check said, while that fails.
    pub failed_check: Option<Arc<str>>,
    /// In order of time. Those that have ended stay until the next change.
    pub windows: Vec<MaintenanceWindow>,
}

/// No task starts on the node that could still run between `from` and `until`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MaintenanceWindow {
    pub from: Time,
    /// Later than `from`, and no part of the window.
    pub until: Time,
    /// Empty if none was given.
    pub reason: Arc<str>,
}

#[derive(Clone, Debug)]
pub enum AvailabilityChange {
    /// Drains the node for this reason. An empty one leaves an earlier drain's reason as it is.
    Drain(Arc<str>),
    /// Undoes an operator's drain, and ends the windows that have begun.
    Undrain,
    /// Takes the place of a window with the same times.
    PlanWindow(MaintenanceWindow),
    /// Calls off the windows that begin at this time, or all.
    CallOff(Option<Time>),
    /// The health check has failed with these words, or has passed.
    Health(Option<Arc<str>>),
    Replace(Arc<Availability>),
}

impl Availability {
    /// Whether by an operator or by the health check.
    pub fn is_drained(&self) -> bool {
        self.drain.is_some() || self.failed_check.is_some()
    }

    /// The windows that have not ended.
    pub fn windows_after(&self, now: Time) -> impl Iterator<Item = &MaintenanceWindow> {
        self.windows.iter().filter(move |window| now < window.until)
    }

    /// Whether it is neither drained nor in maintenance.
    pub fn is_open(&self, now: Time) -> bool {
        !self.is_drained() && self.windows_after(now).all(|window| now < window.from)
    }

    pub(crate) fn changed(&self, change: &AvailabilityChange, now: Time) -> Self {
        let mut new = self.clone();
        new.windows.retain(|window| now < window.until);
        match change {
            AvailabilityChange::Drain(reason) if reason.is_empty() && self.drain.is_some() => {}
            AvailabilityChange::Drain(reason) => new.drain = Some(Arc::clone(reason)),
            AvailabilityChange::Undrain => {
                new.drain = None;
                new.windows.retain(|window| now < window.from);
            }
            AvailabilityChange::PlanWindow(planned) => {
                let times = |window: &MaintenanceWindow| (window.from, window.until);
                match new.windows.binary_search_by_key(&times(planned), times) {
                    Ok(same) => new.windows[same] = planned.clone(),
                    Err(position) => new.windows.insert(position, planned.clone()),
                }
            }
            AvailabilityChange::CallOff(from) => {
                new.windows.retain(|window| from.is_some_and(|from| from != window.from));
            }
            AvailabilityChange::Health(failure) => new.failed_check.clone_from(failure),
            AvailabilityChange::Replace(other) => new.clone_from(other),
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::AvailabilityChange::*;
    use super::*;

    fn at(seconds: u64) -> Time {
        Time::ZERO + Duration::from_secs(seconds)
    }

    fn plan(from: u64, until: u64) -> AvailabilityChange {
        PlanWindow(MaintenanceWindow { from: at(from), until: at(until), reason: "".into() })
    }

    fn after(changes: &[AvailabilityChange], now: u64) -> Availability {
        changes.iter().fold(Availability::default(), |all, change| all.changed(change, at(now)))
    }

    fn starts(availability: &Availability) -> Vec<Time> {
        availability.windows.iter().map(|window| window.from).collect()
    }

    #[test]
    fn a_health_check_and_an_operator_each_undo_only_their_own_drain() {
        let both = [Drain("fan".into()), Health(Some("disk".into()))];
        let recovered = after(&both, 0).changed(&Health(None), at(0));
        assert_eq!((recovered.drain.as_deref(), recovered.failed_check), (Some("fan"), None));
        let undrained = after(&both, 0).changed(&Undrain, at(0));
        assert!(undrained.drain.is_none() && undrained.is_drained());
    }

    #[test]
    fn undraining_ends_the_window_under_way_and_keeps_later_ones() {
        let planned = [plan(30, 40), plan(10, 20), plan(30, 40)];
        assert_eq!(starts(&after(&planned, 15)), [at(10), at(30)]);
        assert_eq!(starts(&after(&planned, 15).changed(&Undrain, at(15))), [at(30)]);
        assert_eq!(starts(&after(&planned, 15).changed(&CallOff(Some(at(30))), at(15))), [at(10)]);
        assert_eq!(starts(&after(&planned, 15).changed(&CallOff(None), at(15))), []);
    }
}
