//! Turns a real cluster's trace into a plan. Each format has a reader that gives a `Workload`.

mod alibaba;
mod sheet;

use std::path::Path;

use allotter_actors::model::{Command, NodeRequest, Time};

use super::plan::{Action, Arrival, Plan, Step};
use crate::spec::{Limits, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    /// Each job comes and goes by the trace's own times.
    Timed,
    /// One by one in file order. Nothing ends, and what does not fit at once is dropped.
    Fill,
}

struct Workload {
    nodes: Vec<NodeRequest>,
    /// In file order.
    jobs: Vec<(Time, Arrival)>,
    notices: Vec<String>,
}

pub fn read(
    trace: &Path,
    nodes: Option<&Path>,
    settings: Settings,
    replay: Replay,
) -> miette::Result<Plan> {
    let Workload { nodes, jobs, mut notices } = alibaba::read(trace, nodes, &settings, replay)?;
    let catalog = &settings.catalog;
    if catalog.ids().any(|id| *catalog.limits(id) != Limits::default()) {
        notices
            .push("a trace's amounts are taken as they are, without `min`, `max` or `step`".into());
    }
    let join = Action::Change { command: Box::new(Command::AddNodes(nodes)), path: "nodes".into() };
    let submit = |(at, arrival)| match replay {
        Replay::Timed => Step { at, action: Action::Submit(arrival) },
        Replay::Fill => Step { at: Time::ZERO, action: Action::Offer(arrival) },
    };
    let mut steps = vec![Step { at: Time::ZERO, action: join }];
    steps.extend(jobs.into_iter().map(submit));
    steps.sort_by_key(|step| step.at);
    Ok(Plan { settings, steps, expectations: Vec::new(), notices })
}
