//! What will happen in a simulation, whichever kind of file it came from.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{AppRequest, Command, Identity, TaskId, Time};

use super::expect::Expectation;
use crate::spec::Settings;

#[derive(Debug)]
pub struct Plan {
    pub settings: Settings,
    /// In order of time, and within an instant in the order of the file.
    pub(super) steps: Vec<Step>,
    /// In order of time.
    pub(super) expectations: Vec<Expectation>,
    /// What the user should know about how the input was taken.
    pub notices: Vec<String>,
}

impl Plan {
    /// How many arrivals and events it has.
    pub fn steps(&self) -> usize {
        self.steps.len()
    }
}

#[derive(Debug)]
pub(super) struct Step {
    pub at: Time,
    pub action: Action,
}

#[derive(Debug)]
pub(super) enum Action {
    /// A change to the nodes. `path` says where the file asks for it.
    Change {
        command: Box<Command>,
        path: String,
    },
    Submit(Arrival),
    /// A submission that is placed before the next step, or dropped.
    Offer(Arrival),
    Cancel(Arc<str>),
}

#[derive(Debug)]
pub(super) struct Arrival {
    pub name: Arc<str>,
    pub script: Rc<Script>,
}

/// What an app asks for and how its tasks behave. Copies of an app share one.
#[derive(Debug)]
pub(super) struct Script {
    /// Or why it is rejected.
    pub request: Result<AppRequest, String>,
    /// For each group, the number after its last task, and its timing.
    timings: Vec<(u64, Timing)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Timing {
    /// From each start. For ever if `None`.
    pub duration: Option<Duration>,
    /// How long it keeps its room once told to stop.
    pub stop_time: Duration,
}

impl Script {
    /// `timings` has one entry for each of the request's groups.
    pub fn new(request: Result<AppRequest, String>, timings: Vec<Timing>) -> Rc<Self> {
        let ends = request.iter().flat_map(|request| &request.groups).scan(0, |end, group| {
            *end += u64::from(group.count);
            Some(*end)
        });
        Rc::new(Self { timings: ends.zip(timings).collect(), request })
    }

    pub fn tasks(&self) -> u64 {
        self.timings.last().map_or(0, |&(end, _)| end)
    }

    pub fn timing(&self, task: TaskId) -> Timing {
        self.timings[self.timings.partition_point(|&(end, _)| end <= task.0.into())].1
    }
}

/// Who submits where the input does not say.
pub(super) fn nobody() -> Identity {
    Identity { user: "nobody".into(), groups: Vec::new() }
}
