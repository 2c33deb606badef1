//! What will happen in a simulation, whichever kind of file it came from.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppChange, AppRequest, AvailabilityChange, Calendar, Command, Event, Identity, Locality,
    NodeRequest, Outcome, Requeue, TaskGroup, TaskId, Time, Usage,
};

use super::expect::Expectation;
use crate::spec::{Amounts, AppSpec, Catalog, FieldError, NodeSpec, Settings, Within, names};

#[derive(Debug)]
pub struct Plan {
    pub settings: Settings,
    /// The dates of the virtual clock, by which budgets renew.
    pub(super) calendar: Calendar,
    /// Only in a replay of a server's history.
    pub(super) past: Option<Past>,
    /// The nodes that are there from the start.
    pub(super) nodes: Vec<NodeRequest>,
    /// What happens, in order of time, and within an instant in the order of the file.
    pub(super) steps: Vec<Step>,
    /// The expectations, in order of time.
    pub(super) expectations: Vec<Expectation>,
    /// What the user should know about how the input was taken.
    pub notices: Vec<String>,
}

impl Plan {
    /// How many arrivals and events it has.
    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    /// How many of its steps are arrivals.
    pub(super) fn arrivals(&self) -> usize {
        let arrives = |step: &&Step| matches!(step.action, Action::Submit(_) | Action::Offer(_));
        self.steps.iter().filter(arrives).count()
    }

    /// Whether any task may be opportunistic, so that the nodes' use matters.
    pub(super) fn lends(&self) -> bool {
        let was_lent = |fact: &Fact| match &fact.event {
            Event::TasksAdded { group, .. } => group.shape.opportunistic,
            _ => fact.arrival.as_ref().is_some_and(|app| app.script.is_opportunistic()),
        };
        self.past.iter().flat_map(|past| &past.facts).any(was_lent)
            || self.steps.iter().any(|step| match &step.action {
                Action::Submit(app) | Action::Offer(app) => app.script.is_opportunistic(),
                Action::AddTasks(_, _, group) => group.opportunistic,
                _ => false,
            })
    }
}

/// What really happened before the scheduler takes over.
#[derive(Debug)]
pub(super) struct Past {
    pub facts: Vec<Fact>,
    /// When the scheduler takes over: at the start of the range, or never if this is its end.
    pub until: Time,
    /// The time that the figures cover.
    pub range: Range<Time>,
}

#[derive(Debug)]
pub(super) struct Fact {
    pub at: Time,
    pub event: Event,
    /// The app that the event accepts.
    pub arrival: Option<Arrival>,
}

#[derive(Debug)]
pub(super) struct Step {
    pub at: Time,
    pub action: Action,
}

#[derive(Debug)]
pub(super) enum Action {
    /// `path` says where the file asks for it.
    Change {
        change: Box<NodeChange>,
        path: String,
    },
    /// A change to a node that is known to be sound.
    Execute(Box<Command>),
    Submit(Arrival),
    /// Gives an open app the tasks of its script from this number on.
    AddTasks(Arc<str>, TaskId, Box<TaskGroup>),
    Close(Arc<str>),
    /// A submission that is placed before the next step, or dropped.
    Offer(Arrival),
    Cancel(Arc<str>),
    Suspend {
        app: Arc<str>,
        suspended: bool,
    },
    CancelTask(Arc<str>, TaskId),
    Requeue(Box<Requeue>),
    Update(Arc<str>, AppChange),
    /// What each of an app's tasks uses from now on.
    Use(Arc<str>, Uses),
    /// The text of a whole configuration.
    Reload(String),
    /// A crash and a recovery, once the instant has settled.
    Restart,
}

/// A change to a node as it was written, since a reload may change what its names mean.
#[derive(Debug)]
pub(super) enum NodeChange {
    Join(NodeSpec),
    Resize(Arc<str>, Amounts),
    Drain(Arc<str>),
    Availability(Vec<Arc<str>>, AvailabilityChange),
    Remove(Arc<str>),
}

impl NodeChange {
    pub fn command(&self, catalog: &Catalog) -> Result<Command, FieldError> {
        Ok(match self {
            Self::Join(spec) => Command::AddNodes(spec.resolve(catalog)?),
            Self::Resize(node, resources) => {
                let capacity = catalog.capacity(resources).within("resources")?;
                Command::ResizeNode { node: node.clone(), capacity }
            }
            Self::Drain(node) => Command::DrainNode { node: node.clone(), drained: true },
            Self::Availability(nodes, change) => {
                Command::ChangeAvailability { nodes: nodes.clone(), change: change.clone() }
            }
            Self::Remove(node) => Command::RemoveNode(node.clone()),
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub name: Arc<str>,
    pub script: Rc<Script>,
}

/// What an app asks for and how its tasks behave. Copies of an app share one.
#[derive(Debug)]
pub(super) struct Script {
    ask: Ask,
    /// How many tasks it comes with.
    tasks: u64,
    behaviour: Behaviour,
    /// The one task that the scheduler is given in place of all of the app's.
    merged: Option<TaskGroup>,
}

#[derive(Debug, Default)]
pub(super) struct Behaviour {
    /// For each range of tasks that behave alike, the number after its last, and its timing.
    pub timings: Vec<(u64, Timing)>,
    /// The attempts that differ from their task, counted from 1.
    pub attempts: HashMap<(TaskId, u32), Timing>,
    /// The app is cancelled this long after its first task starts.
    pub cancel_after: Option<Duration>,
}

#[derive(Debug)]
pub(super) enum Ask {
    /// Read under the configuration in force when it arrives.
    Written(AppSpec, Arc<Identity>),
    Exact(AppRequest),
    /// As a server once accepted it.
    Recorded(AppRequest),
}

/// How a task behaves. The scheduler is not told in advance.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Timing {
    /// How long the task runs from each start, or `None` for ever.
    pub duration: Option<Duration>,
    /// How it then ends, if it does not finish.
    pub outcome: Option<Outcome>,
    /// Its first so many runs that last their `duration` fail instead.
    pub failures: u32,
    /// How long after its start it is requeued, if it still runs then.
    pub requeue_after: Option<Duration>,
    /// How long the task keeps its resources once it is evicted, requeued or cancelled.
    pub stop_time: Duration,
    /// The same, at its time limit.
    pub overrun: Duration,
    /// How much longer it runs on a node that it does not prefer.
    pub remote_extra: Duration,
    pub uses: Uses,
}

/// What a task is measured to use. Where it has `None`, that is its request.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Uses {
    pub cpu: Option<i64>,
    pub memory: Option<i64>,
}

impl Uses {
    pub fn or(self, request: Usage) -> Usage {
        Usage {
            cpu: self.cpu.unwrap_or(request.cpu),
            memory: self.memory.unwrap_or(request.memory),
        }
    }
}

impl From<Usage> for Uses {
    fn from(Usage { cpu, memory }: Usage) -> Self {
        Self { cpu: Some(cpu), memory: Some(memory) }
    }
}

impl Timing {
    pub fn run_time(self, locality: Option<Locality>) -> Option<Duration> {
        let is_remote = matches!(locality, Some(Locality::Rack | Locality::Anywhere));
        self.duration
            .map(|duration| if is_remote { duration + self.remote_extra } else { duration })
    }
}

impl Arrival {
    pub fn request(&self, catalog: &Catalog) -> Result<AppRequest, FieldError> {
        let mut request = match &self.script.ask {
            Ask::Written(spec, owner) => spec.resolve(catalog, owner.clone())?,
            Ask::Exact(request) => request.clone(),
            Ask::Recorded(request) => return Ok(request.clone()),
        };
        names::APP.check(&self.name).within("name")?;
        // Simulated nodes run everything, so a command must not keep a task off them.
        request.groups.iter_mut().for_each(|group| group.launch = None);
        Ok(AppRequest { name: self.name.clone(), ..request })
    }
}

impl Script {
    /// `timings` has one entry for each of the app's groups.
    pub fn new(ask: Ask, timings: Vec<Timing>) -> Rc<Self> {
        let counts: Vec<_> = match &ask {
            Ask::Written(spec, _) => spec.tasks.iter().map(|group| group.count).collect(),
            Ask::Exact(request) | Ask::Recorded(request) => {
                request.groups.iter().map(|group| group.count).collect()
            }
        };
        let ends = counts.into_iter().scan(0, |end, count| {
            *end += u64::from(count);
            Some(*end)
        });
        let timings: Vec<_> = ends.zip(timings).collect();
        let tasks = timings.last().map_or(0, |&(end, _)| end);
        Rc::new(Self {
            ask,
            tasks,
            behaviour: Behaviour { timings, ..Behaviour::default() },
            merged: None,
        })
    }

    /// The behaviour also covers the tasks that an open app is given later.
    pub fn recorded(request: AppRequest, behaviour: Behaviour) -> Rc<Self> {
        let tasks = request.groups.iter().map(|group| u64::from(group.count)).sum();
        Rc::new(Self { ask: Ask::Recorded(request), tasks, behaviour, merged: None })
    }

    /// A gang of one group, which the scheduler is given as the one task `whole`.
    pub fn merged(gang: AppRequest, timing: Timing, whole: TaskGroup) -> Rc<Self> {
        let tasks = gang.groups[0].count.into();
        let behaviour = Behaviour { timings: vec![(tasks, timing)], ..Behaviour::default() };
        Rc::new(Self { ask: Ask::Exact(gang), tasks, behaviour, merged: Some(whole) })
    }

    pub fn merged_task(&self) -> Option<&TaskGroup> {
        self.merged.as_ref()
    }

    /// How many of the app's tasks each task in the scheduler stands for.
    pub fn weight(&self) -> u64 {
        if self.merged.is_some() { self.tasks() } else { 1 }
    }

    pub fn has_dependencies(&self) -> bool {
        match &self.ask {
            Ask::Written(spec, _) => !spec.after.is_empty(),
            Ask::Exact(request) | Ask::Recorded(request) => !request.after.is_empty(),
        }
    }

    fn is_opportunistic(&self) -> bool {
        match &self.ask {
            Ask::Written(spec, _) => spec.tasks.iter().any(|group| group.opportunistic),
            Ask::Exact(request) | Ask::Recorded(request) => {
                request.groups.iter().any(|group| group.opportunistic)
            }
        }
    }

    pub fn tasks(&self) -> u64 {
        self.tasks
    }

    pub fn cancel_after(&self) -> Option<Duration> {
        self.behaviour.cancel_after
    }

    pub fn timing(&self, task: TaskId, attempt: u32) -> Timing {
        let Behaviour { timings, attempts, .. } = &self.behaviour;
        let of_task = || timings[timings.partition_point(|&(end, _)| end <= task.0.into())].1;
        attempts.get(&(task, attempt)).copied().unwrap_or_else(of_task)
    }
}

/// Who submits where the input does not say.
pub(super) fn nobody() -> Identity {
    Identity { user: "nobody".into(), groups: Vec::new() }
}
