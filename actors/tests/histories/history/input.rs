//! Draws inputs, and turns them into commands. An input names an app or a running task by its
//! position among those that there are by then, so it stays valid when earlier inputs are dropped.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::*;
use proptest::bool;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::apps::{app, group};
use super::changes::{Change, change};
use super::config::config;
use super::constraints::node_labels;
use super::{Features, NODE_NAMES, node_name, only_if, partition_of, pick, seconds, sometimes};
use crate::mirror::Mirror;

#[derive(Clone, Debug)]
pub enum Input {
    /// A command that names no app.
    Command(Command),
    Submit(Vec<AppRequest>),
    AddTasks(Index, Box<TaskGroup>),
    Close(Index),
    Cancel(Index, ManagedTasks),
    /// For one of the apps that have not ended.
    Suspend(Index, bool),
    Report(Vec<End>),
    Change(Change),
    /// It begins so long after the instant before, and lasts so long.
    PlanWindow(Vec<Arc<str>>, Duration, Duration),
}

#[derive(Clone, Debug)]
pub struct End {
    task: Index,
    outcome: Outcome,
    /// It is for one of the last attempts that are over already.
    is_late: bool,
    /// If the task is opportunistic, its node has evicted it instead.
    is_evicted: bool,
}

/// For each node, the share of their requests that its tasks use, unless it sends no sample.
#[derive(Clone, Debug)]
pub struct Samples(Vec<Option<f64>>);

impl Input {
    /// `apps` counts the apps that have been named. `None` if there is no task to report on.
    pub fn to_command(&self, mirror: &Mirror, apps: &mut usize) -> Option<Command> {
        let name = |number: usize| Arc::<str>::from(format!("app{number}"));
        // `app0` is never submitted, so some commands name an unknown app.
        let known = *apps + 1;
        let name_at = |app: &Index| name(app.index(known));
        Some(match self {
            Self::Command(command) => command.clone(),
            Self::Change(change) => change.to_command(mirror)?,
            Self::Submit(requests) => {
                *apps += requests.len();
                let named = |(number, request): (usize, &AppRequest)| AppRequest {
                    name: name(number),
                    after: request.after.iter().map(|one| bind(one, number, mirror)).collect(),
                    ..request.clone()
                };
                Command::Submit((known..).zip(requests).map(named).collect())
            }
            Self::AddTasks(app, group) => {
                let group = TaskGroup::clone(group);
                Command::AddTasks(vec![TaskRequest { app: name_at(app), first: None, group }])
            }
            Self::PlanWindow(nodes, wait, length) => {
                let from = mirror.now + *wait;
                let window =
                    MaintenanceWindow { from, until: from + *length, reason: "firmware".into() };
                let nodes =
                    nodes.iter().filter(|&node| mirror.nodes.contains_key(node)).cloned().collect();
                Command::ChangeAvailability {
                    nodes,
                    change: AvailabilityChange::PlanWindow(window),
                }
            }
            Self::Close(app) => Command::Close(name_at(app)),
            Self::Cancel(app, managed) => Command::Cancel { app: name_at(app), managed: *managed },
            Self::Suspend(app, suspended) => {
                let live: Vec<_> = mirror.eligibility.live_apps().collect();
                // The latest few, so that a resumption often meets a suspended app.
                let app = live.iter().rev().nth(app.index(live.len().clamp(1, 4)))?;
                Command::Suspend { app: app.name().clone(), suspended: *suspended }
            }
            Self::Report(ends) => Command::Report(
                ends.iter().map(|end| end.to_report(mirror)).collect::<Option<_>>()?,
            ),
        })
    }
}

/// Names the app at the dependency's distance from the app of this number. Every third goes by its id.
fn bind(dependency: &Dependency, number: usize, mirror: &Mirror) -> Dependency {
    let other = number.saturating_add_signed(dependency.app.parse().expect("a distance"));
    let name = format!("app{other}");
    let live = mirror.eligibility.live_apps().find(|app| **app.name() == name);
    let id = live.filter(|_| other.is_multiple_of(3)).map(|app| app.number.to_string());
    Dependency { app: id.unwrap_or(name).into(), on: dependency.on }
}

impl End {
    fn to_report(&self, mirror: &Mirror) -> Option<TaskEnd> {
        let among = |count: usize| self.task.index(count.max(1));
        if self.is_late {
            return mirror.past.iter().rev().nth(among(mirror.past.len().min(8))).cloned();
        }
        let run = mirror.running.values().nth(among(mirror.running.len()))?;
        if self.is_evicted && run.task.is_opportunistic() {
            let observed = Some(Usage { cpu: 0, memory: 2 }.into());
            return Some(TaskEnd { observed, ..run.end(Outcome::Evicted) });
        }
        Some(run.end(self.outcome))
    }
}

impl Samples {
    pub fn to_command(&self, mirror: &Mirror) -> Command {
        let sample = |(node, busy): (&Arc<str>, &Option<f64>)| {
            let busy = (*busy)?;
            let here = mirror.running.values().filter(|run| run.task.node.name == *node);
            let tasks: Vec<_> = here
                .map(|run| {
                    (run.placement, Usage::of(run.task.shape.demand.resources()).times(busy))
                })
                .collect();
            let total = tasks.iter().map(|&(_, used)| used).fold(Usage::default(), Usage::plus);
            Some(Measurement { node: node.clone(), total, tasks })
        };
        Command::Measure(mirror.nodes.keys().zip(&self.0).filter_map(sample).collect())
    }
}

/// Nodes are mostly idle, but at times far too busy.
pub fn samples() -> impl Strategy<Value = Samples> {
    vec(sometimes(0.9, &[0.0, 0.0, 0.0, 0.0, 0.1, 0.3, 1.5]), NODE_NAMES).prop_map(Samples)
}

pub fn input(features: Features) -> BoxedStrategy<Input> {
    if features.changes {
        let others = input_without_changes(features);
        return prop_oneof![3 => others, 1 => change().prop_map(Input::Change)].boxed();
    }
    input_without_changes(features)
}

fn input_without_changes(features: Features) -> BoxedStrategy<Input> {
    let managed = pick(&[ManagedTasks::ReleaseNow, ManagedTasks::AwaitReport]);
    let usual = prop_oneof![
        5 => any::<Index>().prop_map(Input::Close),
        5 => (any::<Index>(), managed).prop_map(|(app, managed)| Input::Cancel(app, managed)),
        35 => node_command(features).prop_map(Input::Command),
        58 => arrival_or_end(features),
        2 => reload(features),
    ];
    let usual = if features.windows {
        prop_oneof![7 => usual, 1 => maintenance()].boxed()
    } else {
        usual.boxed()
    };
    if !features.withholds {
        return usual;
    }
    let suspend = (any::<Index>(), bool::weighted(0.35));
    prop_oneof![8 => usual, 1 => suspend.prop_map(|(app, is_on)| Input::Suspend(app, is_on))]
        .boxed()
}

fn maintenance() -> impl Strategy<Value = Input> {
    use AvailabilityChange::{CallOff, Drain, Health, Undrain};
    let window = (vec(node_name(), 1..6), seconds(&[0, 5, 30, 100, 400]), seconds(&[5, 40, 300]));
    let others = [
        CallOff(None),
        Undrain,
        Drain("fan".into()),
        Health(Some("disk".into())),
        Health(None),
        Health(None),
    ];
    let other =
        |(node, change)| Input::Command(Command::ChangeAvailability { nodes: vec![node], change });
    prop_oneof![
        3 => window.prop_map(|(nodes, wait, length)| Input::PlanWindow(nodes, wait, length)),
        1 => (node_name(), pick(&others)).prop_map(other),
    ]
}

/// The inputs that a round may run beside.
pub fn arrival_or_end(features: Features) -> BoxedStrategy<Input> {
    let add_tasks = |(app, group)| Input::AddTasks(app, Box::new(group));
    prop_oneof![
        33 => vec(end(), 1..8).prop_map(Input::Report),
        5 => (any::<Index>(), group(features)).prop_map(add_tasks),
        20 => vec(app(features), 1..=3).prop_map(Input::Submit),
    ]
    .boxed()
}

pub fn reload(features: Features) -> impl Strategy<Value = Input> {
    config(features).prop_map(|config| Input::Command(Command::Reload(Box::new(config))))
}

fn end() -> impl Strategy<Value = End> {
    use Outcome::{Failed, Finished, Lost};
    let outcome = pick(&[Finished, Finished, Finished, Failed, Lost]);
    (any::<Index>(), outcome, bool::weighted(0.1), bool::weighted(0.2))
        .prop_map(|(task, outcome, is_late, is_evicted)| End { task, outcome, is_late, is_evicted })
}

fn node_command(features: Features) -> BoxedStrategy<Command> {
    let resize = |(node, capacity)| Command::ResizeNode { node, capacity };
    let drain = |(node, drained)| Command::DrainNode { node, drained };
    prop_oneof![
        4 => node(features).prop_map(|node| Command::AddNodes(vec![node])),
        1 => node_name().prop_map(Command::RemoveNode),
        1 => (node_name(), capacity()).prop_map(resize),
        1 => (node_name(), bool::weighted(0.4)).prop_map(drain),
    ]
    .boxed()
}

fn node(features: Features) -> impl Strategy<Value = NodeRequest> {
    (node_name(), capacity(), node_labels(), only_if(features.lends, bool::weighted(0.1))).prop_map(
        |(name, capacity, labels, opts_out)| NodeRequest {
            partition: partition_of(&name).into(),
            name,
            capacity,
            labels,
            runs_commands: false,
            overcommit: !opts_out,
        },
    )
}

fn capacity() -> impl Strategy<Value = Resources> {
    let slots = pick(&[UNLIMITED, UNLIMITED, 3]);
    (pick(&[2000, 4000, 8000]), pick(&[8, 16]), pick(&[0, 0, 1000, 4000]), slots).prop_map(
        |(cpu, memory, gpu, slots)| {
            Resources::ZERO
                .with(ResourceId::CPU, cpu)
                .with(ResourceId::MEMORY, memory)
                .with(ResourceId::GPU, gpu)
                .with(ResourceId::SLOTS, slots)
        },
    )
}
