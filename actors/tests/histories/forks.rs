//! Tries a change on a fork, then makes it, and compares every decision.

use std::ops::ControlFlow;
use std::time::Duration;

use allotter_actors::model::*;
use allotter_actors::{Engine, PartitionUsage};

use crate::mirror::{Checked, require};
use crate::runner::Coverage;
use crate::trace;

const AHEAD: Duration = Duration::from_secs(900);

pub fn check_prediction(mut engine: Engine, change: &[Command]) -> Checked<Coverage> {
    let (fork, before) = (engine.fork(), engine.queue_usage());
    let run_on_copy = || fork.run_on_copy(|copy| make(copy, change));
    let (predicted, foreseen) =
        std::thread::scope(|scope| scope.spawn(run_on_copy).join().unwrap())?;
    engine.audit().map_err(|fault| format!("after the prediction, {fault}"))?;
    require(
        engine.queue_usage() == before && engine.take_events().is_empty(),
        "the fork changed the original",
    )?;

    let (decisions, queue_usage) = make(&mut engine, change)?;
    // Several arbiters log the decisions of one instant in any order.
    let [predicted, made] = [&predicted, &decisions].map(|all| {
        let mut lines: Vec<_> = all.iter().map(|one| (one.at, trace::line(one))).collect();
        lines.sort();
        lines
    });
    let differs = predicted.iter().zip(&made).find(|(a, b)| a != b);
    if let Some((predicted, decision)) = differs {
        return Err(format!("predicted {}, but then {}", predicted.1, decision.1));
    }
    require(predicted.len() == decisions.len() && foreseen == queue_usage, "it ended otherwise")?;

    let mut coverage = Coverage::default();
    for decision in decisions {
        match decision.kind {
            DecisionKind::Placed(task) => {
                let (app, node) = (task.app.name().to_string(), task.node.name.to_string());
                coverage.placements.push((app, task.task.0, node));
            }
            DecisionKind::Stopping { eviction: Some(_), .. } => coverage.evictions += 1,
            _ => {}
        }
    }
    Ok(coverage)
}

fn make(engine: &mut Engine, change: &[Command]) -> Checked<(Vec<Decision>, Vec<PartitionUsage>)> {
    // Some are refused on purpose.
    change.iter().for_each(|command| _ = engine.execute(command.clone()));
    let mut decisions = Vec::new();
    let run = engine.run_ahead(engine.now() + AHEAD, |event| {
        if let Event::Decision(decision) = event {
            decisions.push(decision.clone());
        }
        ControlFlow::Continue(())
    });
    assert!(run.is_continue());
    engine.audit().map_err(|fault| fault.to_string())?;
    Ok((decisions, engine.queue_usage()))
}
