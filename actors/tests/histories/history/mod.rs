//! A history: a cluster's configuration, and what happens to it at each instant. proptest draws it,
//! and shrinks one that fails by dropping instants and inputs and by simplifying what is left.

mod apps;
mod changes;
mod config;
mod constraints;
mod input;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::{bool, option};

pub use self::input::{Input, Samples};

const PARTITIONS: [&str; 2] = ["default", "other"];
const LEAVES: [&str; 5] = ["root.a.x", "root.a.y.p", "root.a.y.q", "root.b", "root.c"];
const NODE_NAMES: usize = 8;
const INSTANTS_MAX: usize = 80;

pub fn partition_of(node: &str) -> &'static str {
    PARTITIONS[usize::from(node == "n0" || node == "n1")]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Nothing holds or evicts, so the fair order alone decides every pick.
    FairOrder,
    Contended,
}

/// What a history may contain.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub mode: Mode,
    pub constraints: bool,
    /// Queues may share priorities, spread replicas and have their own delays.
    pub as_for_pods: bool,
    /// Nodes are measured, and some tasks may be opportunistic.
    pub lends: bool,
    /// Apps have dependencies, `max_running` and retry policies, and are suspended.
    pub withholds: bool,
    /// Whether a dependency may be on a start.
    pub awaits_starts: bool,
    pub crashes: bool,
    /// Tasks arrive and end before an instant has settled.
    pub late_input: bool,
    /// Apps are updated and run again, single tasks are cancelled, and queues have bounds.
    pub changes: bool,
    /// Nodes have maintenance windows and health checks.
    pub windows: bool,
    /// Some apps are exclusive.
    pub exclusive: bool,
}

impl Features {
    /// Every second seed has constraints, two in five the keys that pods have by default, and about a
    /// third those that withhold tasks. Three in
    /// seven have changes.
    pub fn new(mode: Mode, seed: u64) -> Self {
        let constraints = !seed.is_multiple_of(2);
        let as_for_pods = seed % 5 >= 3;
        let withholds = seed % 11 >= 7;
        Self {
            changes: [1, 3, 6].contains(&(seed % 7)),
            mode,
            constraints,
            as_for_pods,
            withholds,
            awaits_starts: true,
            lends: false,
            crashes: false,
            late_input: false,
            windows: false,
            exclusive: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct History {
    pub features: Features,
    pub config: Config,
    pub instants: Vec<Instant>,
    /// A new configuration and an app, for a fork to try afterwards.
    pub change: Vec<Input>,
}

#[derive(Clone, Debug)]
pub struct Instant {
    /// The time since the instant before.
    pub gap: Duration,
    pub samples: Option<Samples>,
    pub inputs: Vec<Input>,
    /// One more batch after each of the first steps.
    pub late_inputs: Vec<Vec<Input>>,
    pub victims_leave_promptly: bool,
    /// The engine crashes, and loses the step that follows so many stored ones.
    pub crash_after: Option<usize>,
    /// The stored records are condensed after so many more batches.
    pub condense_after: Option<usize>,
    /// Which of the waiting apps is asked why it waits.
    pub explained: Index,
}

pub fn history(features: Features) -> impl Strategy<Value = History> {
    let change = (input::reload(features), apps::app(features));
    // The instants come first so that they shrink first, which makes every later attempt cheaper.
    (vec(instant(features), 0..=INSTANTS_MAX), config::config(features), change).prop_map(
        move |(instants, config, (reload, app))| History {
            features,
            config,
            instants,
            change: vec![reload, Input::Submit(vec![app])],
        },
    )
}

fn instant(features: Features) -> BoxedStrategy<Instant> {
    let late_batches = if features.late_input { 3 } else { 0 };
    (
        vec(input::input(features), 1..5),
        vec(vec(input::arrival_or_end(features), 1..3), 0..=late_batches),
        seconds(&[1, 1, 5, 40]),
        only_if(features.lends, input::samples().prop_map(Some)),
        bool::weighted(0.7),
        only_if(features.crashes, option::weighted(0.2, 0..3usize)),
        only_if(features.crashes, option::weighted(0.2, 0..3usize)),
        any::<Index>(),
    )
        .prop_map(
            |(inputs, late_inputs, gap, samples, leave, crash_after, condense_after, explained)| {
                Instant {
                    gap,
                    samples,
                    inputs,
                    late_inputs,
                    victims_leave_promptly: leave,
                    crash_after,
                    condense_after,
                    explained,
                }
            },
        )
        .boxed()
}

fn node_name() -> impl Strategy<Value = Arc<str>> {
    (0..NODE_NAMES).prop_map(|number| format!("n{number}").into())
}

/// One of the choices. It shrinks towards the first.
fn pick<T: Clone + Debug + 'static>(choices: &[T]) -> impl Strategy<Value = T> + use<T> {
    select(choices.to_vec())
}

fn sometimes<T: Clone + Debug + 'static>(
    chance: f64,
    choices: &[T],
) -> impl Strategy<Value = Option<T>> + use<T> {
    option::weighted(chance, pick(choices))
}

fn seconds(choices: &[u64]) -> impl Strategy<Value = Duration> + use<> {
    pick(choices).prop_map(Duration::from_secs)
}

/// Gives the type's default where a feature is off.
fn only_if<T: Clone + Debug + Default + 'static>(
    is_on: bool,
    strategy: impl Strategy<Value = T> + 'static,
) -> BoxedStrategy<T> {
    if is_on { strategy.boxed() } else { Just(T::default()).boxed() }
}
